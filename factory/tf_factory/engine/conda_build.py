"""A pool of conda-build processes, shut off from the user's own conda and its settings."""

import contextlib
import json
import os
import queue
import re
import shutil
import subprocess
from pathlib import Path

from tf_factory import conda, storage
from tf_factory.errors import FactoryError

TOOL = ("conda-build >=26.1", "python 3.13.*", "ripgrep")
# On TensorFlow's libraries, level 6 takes twice as long as 3 and saves 5%; 9 takes three times as long and saves 10%.
ZSTD_LEVEL = 6
_MEMORY_PER_JOB = 2 << 30


def parallel_jobs() -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with contextlib.suppress(OSError, ValueError):  # a container's limit, where there is one
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, memory // _MEMORY_PER_JOB))


class CondaBuild:
    """Workers start when first needed. `build` may be called from several threads, each of which gets its own."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._idle: queue.SimpleQueue[subprocess.Popen[str]] = queue.SimpleQueue()
        self._workers: list[subprocess.Popen[str]] = []
        self._closed = False

    def close(self) -> None:
        self._closed = True
        for worker in self._workers:
            assert worker.stdin
            with contextlib.suppress(BrokenPipeError):
                worker.stdin.close()
        for worker in self._workers:
            worker.wait()

    def _start(self, log: Path) -> subprocess.Popen[str]:
        prefix = conda.tool(TOOL)
        if self._closed:
            raise FactoryError("the build was interrupted")
        environment = {
            "PATH": f"{prefix / 'bin'}:/usr/bin:/bin",
            "HOME": str(self._home),
            "TMPDIR": str(self._home),
            "LC_ALL": "C.UTF-8",
            "CONDA_OFFLINE": "true",
            "CONDA_PKGS_DIRS": str(self._home / "pkgs"),
            "CONDA_OVERRIDE_CUDA": "",
        }
        with log.open("a") as errors:
            worker = subprocess.Popen(
                [prefix / "bin" / "python", "-I", Path(__file__).with_name("worker.py")],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors,
                cwd=self._home, env=environment, text=True, start_new_session=True,
            )  # fmt: skip
        self._workers.append(worker)
        return worker

    def build(self, recipe: Path, path: str, target: Path) -> None:
        """Moves the package, whose place in a channel is `path`, to `target`."""
        log = storage.cache("work", "logs") / f"{path.replace('/', '-').removesuffix('.conda')}.log"
        log.write_text("")
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = self._start(log)
        root = recipe.with_name(f"{recipe.name}.build")
        arguments = [str(recipe), "--croot", str(root / "root"), "--output-folder", str(root / "out")]
        arguments += ["--package-format", "conda", "--zstd-compression-level", str(ZSTD_LEVEL)]
        arguments += ["--no-test", "--no-anaconda-upload", "--no-locking", "--no-activate", "--no-build-id"]
        assert worker.stdin and worker.stdout
        try:
            with contextlib.suppress(BrokenPipeError):
                print(json.dumps({"arguments": arguments, "log": str(log)}), file=worker.stdin, flush=True)
            if status := worker.stdout.readline().strip():
                self._idle.put(worker)
            if status != "0":
                raise FactoryError(f"conda-build failed for {path}: {_cause(log, status)}. Its log is {log}")
            (root / "out" / path).replace(target)
            log.unlink(missing_ok=True)
        finally:
            shutil.rmtree(root, ignore_errors=True)


def _cause(log: Path, status: str) -> str:
    text = log.read_text(errors="replace") if log.exists() else ""
    # A full disk may have kept the log itself from being written.
    if "No space left on device" in text or shutil.disk_usage(log.parent).free < 1 << 20:
        return f"the disk is full (no space left in {storage.cache('work')})"
    errors = re.findall(r"^(?:error|[\w.]*(?:Error|BadZipFile)): (.+)", text, re.MULTILINE)
    return str(errors[0]) if errors else f"exit status {status or 'unknown'}"
