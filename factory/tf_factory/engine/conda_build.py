"""A pool of conda-build processes, shut off from the user's own conda and its settings."""

import contextlib
import json
import queue
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from tf_factory import conda, machine, settings, storage
from tf_factory.errors import FactoryError

TOOL = ("conda-build >=26.1", "python 3.13.*", "ripgrep")
# On TensorFlow's libraries, level 6 takes twice as long as 3 and saves 5%; 9 takes three times as long and saves 10%.
ZSTD_LEVEL = 6
_MEMORY_PER_JOB = 2 << 30


def parallel_jobs() -> int:
    return machine.jobs(_MEMORY_PER_JOB)


def log_file(path: str) -> Path:
    return storage.cache("work", "logs") / f"{path.replace('/', '-').removesuffix('.conda')}.log"


class CondaBuild:
    """Workers start when first needed. `build` may be called from several threads, each of which gets its own."""

    def __init__(self, home: Path, online: Mapping[str, str] | None = None) -> None:
        """`online` is the environment for recipes that solve and download. Without it, conda-build gets neither."""
        self._online = online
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
        if self._online is not None:
            inherited = {name: value for name, value in self._online.items() if not name.startswith("CONDA")}
            environment = inherited | environment | {"CONDA_OFFLINE": "false"}
            environment["CONDA_PKGS_DIRS"] = str(storage.cache("downloads", "conda-build"))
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
        root = recipe.with_name(f"{recipe.name}.build")
        try:
            self._run(recipe, path, ["--croot", root / "root", "--output-folder", root / "out", "--no-activate"])
            (root / "out" / path).replace(target)
        finally:
            shutil.rmtree(root, ignore_errors=True)

    def compile(self, recipe: Path, path: str, output: Path) -> None:
        """Builds into the channel `output`, whose packages the recipe may need."""
        channels = ["--override-channels", "--channel", settings.conda_forge_url() or "conda-forge"]
        self._run(recipe, path, ["--croot", self._home / "root", "--output-folder", output, *channels])

    def _run(self, recipe: Path, path: str, options: Sequence[str | Path]) -> None:
        log = log_file(path)
        log.write_text("")
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = self._start(log)
        arguments = [recipe, *options, "--package-format", "conda", "--zstd-compression-level", str(ZSTD_LEVEL)]
        arguments += ["--no-test", "--no-anaconda-upload", "--no-locking", "--no-build-id"]
        assert worker.stdin and worker.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps({"arguments": list(map(str, arguments)), "log": str(log)}), file=worker.stdin, flush=True)
        if status := worker.stdout.readline().strip():
            self._idle.put(worker)
        if status != "0":
            raise FactoryError(f"conda-build failed for {path}: {_cause(log, status)}. Its log is {log}")
        log.unlink(missing_ok=True)


def _cause(log: Path, status: str) -> str:
    text = log.read_text(errors="replace") if log.exists() else ""
    # A full disk may have kept the log itself from being written.
    if "No space left on device" in text or shutil.disk_usage(log.parent).free < 1 << 20:
        return f"the disk is full (no space left in {storage.cache('work')})"
    errors = re.findall(r"^(?:error|[\w.]*(?:Error|BadZipFile)): (.+)", text, re.MULTILINE)
    return str(errors[0]) if errors else f"exit status {status or 'unknown'}"
