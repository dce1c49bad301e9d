"""Runs a private Bazel, with as many jobs as memory allows."""

import functools
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

import machine
import network
import toolchain

# No peak is documented; packagers' reports of what was killed and what finished agree with this.
MEMORY_PER_JOB = 3 << 30
_OUT_OF_MEMORY = re.compile(
    r"Killed signal terminated program|\((Killed|Exit 137)\)|: Killed|virtual memory exhausted|out of memory allocating"
    r"|OutOfMemoryError|Server terminated abruptly"
)
_ERROR = re.compile(r"^ERROR: |^Error in |: (fatal )?error|^nvcc fatal")
_TEN_YEARS = 10 * 365 * 86400


@functools.cache
def version() -> tuple[int, ...]:
    output = subprocess.run(["bazel", "version"], capture_output=True, text=True, check=False)
    if not (match := re.search(r"Build label: (\d+)\.(\d+)\.(\d+)", output.stdout)):
        toolchain.fail(f"Bazel does not start: {output.stderr.strip()[-300:]}")
    return tuple(map(int, match.groups()))


def _accepts(wanted: str, found: tuple[int, ...]) -> bool:
    for operator, text in re.findall(r"([<>=]+)([\d.]+)", wanted):
        bound = (*map(int, text.split(".")), 0, 0)[:3]
        if ("=" if found == bound else "<" if found < bound else ">") not in operator:
            return False
    return True


def install(job: dict[str, Any], prefix: Path, private: Path) -> None:
    """Puts the right Bazel first on the PATH, for configure too."""
    tested, accepted = job["bazel_version"]
    os.environ["USE_BAZEL_VERSION"] = tested  # for a Bazelisk
    # In batch mode no server is left running, whatever becomes of this script.
    startup = ["--batch", f"--output_base={private / 'output'}", *network.java_options(private)]
    real = job["bazel"] or str(
        next(path for name in ("bazel-real", "bazel") if (path := prefix / "bin" / name).exists())
    )
    if not job["bazel"]:
        # conda-forge ships Bazel unpacked, and Bazel calls that corrupt unless its files are dated far ahead.
        for unpacked in prefix.glob("share/bazel/install/*/"):
            copy = shutil.copytree(unpacked, private / unpacked.relative_to(prefix), symlinks=True)
            (private / "lib").symlink_to(prefix / "lib")  # where its programs look, relative to themselves
            for path in copy.rglob("*"):
                os.utime(path, (time.time() + _TEN_YEARS,) * 2, follow_symlinks=False)
            startup.append(f"--install_base={copy}")
    toolchain.script(private / "tools" / "bazel-private", [real, *startup])
    toolchain.script(private / "tools" / "bazel-plain", [real])
    choose = '#!/bin/sh\n[ "$1" = --version ] && exec bazel-plain "$@"\nexec bazel-private "$@"\n'
    (private / "tools" / "bazel").write_text(choose)
    (private / "tools" / "bazel").chmod(0o755)
    if not _accepts(accepted, found := version()):
        toolchain.fail(f"TensorFlow {job['release']} needs Bazel {accepted}, and {real} is {'.'.join(map(str, found))}")


def disk_cache() -> Path:
    return Path(os.environ.get("TF_FACTORY_DISK_CACHE") or Path.cwd().with_name("bazel-cache"))


def is_remote() -> bool:
    return bool(os.environ.get("TF_FACTORY_REMOTE_EXECUTOR"))


def _cache_options(found: tuple[int, ...]) -> list[str]:
    disk = disk_cache()
    remote = {name: os.environ.get(f"TF_FACTORY_{name.upper()}") for name in ("remote_cache", "remote_executor")}
    options = [f"--{name}={address}" for name, address in remote.items() if address]
    # Before 5, Bazel takes one cache only; before 0.14 it has none on disk, and resumes from its output folder alone.
    if found >= (5,) or (found >= (0, 14) and not options):
        options.append(f"--disk_cache={disk}")
    if found >= (0, 12):
        options.append(f"--repository_cache={network.folder() or disk}/repositories")
    return options


def outputs(target: str, options: list[str]) -> list[str]:
    """The files that a target declares."""
    command = ["bazel", "cquery", "--output=files", *_cache_options(version()), *options, target]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        toolchain.fail(f"Bazel cannot say what {target} makes: {_without_passwords(result.stderr.strip())[-300:]}")
    return result.stdout.splitlines()


def _without_passwords(text: str) -> str:
    """Bazel repeats its options, passwords and all."""
    return re.sub(r"://[^/@\s]+@", "://", text)


def build(targets: list[str], options: list[str], verb: str = "builds") -> None:
    jobs = int(os.environ.get("TF_FACTORY_JOBS") or (100 if is_remote() else machine.jobs(MEMORY_PER_JOB)))
    options = ["--curses=no", "--color=no", "--show_progress_rate_limit=5", *_cache_options(version()), *options]
    while True:
        print(f"note: Bazel {verb} {' '.join(targets)} with {jobs} {'job' if jobs == 1 else 'jobs'}")
        command = ["bazel", "build", *options, f"--jobs={jobs}", *targets]
        killed, errors = False, []
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        ) as run:
            for line in run.stdout or ():
                line = _without_passwords(line)
                print(line, end="")
                killed = killed or bool(_OUT_OF_MEMORY.search(line))
                errors += [line.strip()] * bool(_ERROR.search(line))
        if run.returncode == 0:
            return
        if not killed and run.returncode not in (33, 137, -9):
            toolchain.fail(f"Bazel failed: {' '.join(errors[:2]) if errors else f'exit status {run.returncode}'}")
        if jobs == 1:
            toolchain.fail("Bazel ran out of memory with a single job; add swap, or set remote_executor")
        jobs //= 2
        print("note: Out of memory. Resuming with fewer jobs; finished work is kept")


def cross_options(tree: Path, prefix: Path, target: str) -> list[str]:
    """A toolchain for the target alone. The build's own tools keep Bazel's native one, and none of its flags."""
    compiler = toolchain.gnu_tool(prefix, target, "gcc")
    search = subprocess.run(
        [compiler, "-E", "-xc++", "-v", os.devnull], capture_output=True, text=True, check=True
    ).stderr
    includes = search.partition("<...> search starts here:")[2].partition("End of search list")[0].split()
    names = ("gcc", "cpp", "ar", "ld", "nm", "objcopy", "objdump", "strip", "gcov", "dwp")
    tools = {name: str(toolchain.gnu_tool(prefix, target, name)) for name in names} | {"llvm-cov": "/bin/false"}
    (tree / "tf_factory_cross").mkdir(exist_ok=True)
    template = Path(__file__).with_name("cross.BUILD").read_text()
    values = {
        "@TARGET@": target,
        "@TOOLS@": tools,
        "@INCLUDES@": [os.path.normpath(each) for each in includes] + includes,
    }
    (tree / "tf_factory_cross" / "BUILD").write_text(re.sub("@[A-Z]+@", lambda match: repr(values[match[0]]), template))
    return [
        f"--cpu={target}",
        "--crosstool_top=//tf_factory_cross:suite",
        "--host_crosstool_top=@bazel_tools//tools/cpp:toolchain",
        "--noincompatible_enable_cc_toolchain_resolution",
    ]
