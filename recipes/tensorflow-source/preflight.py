"""Makes what would fail after hours fail in the first minutes."""

import re
import shutil
from pathlib import Path
from typing import Any

import bazel
import machine
from toolchain import fail

# For each C++ file of the tree, with Bazel's cache. Packagers report 16 GB without that for the 8,000 files of 2.15.
_DISK_PER_FILE = {False: 3 << 20, True: 5 << 20}
_PROBE = "tf_factory_probe"
_PROBE_RULES = """load("@local_config_cuda//cuda:build_defs.bzl", "cuda_default_copts")

cc_library(
    name = "kernel",
    srcs = ["kernel.cu.cc"],
    copts = cuda_default_copts(),
    linkstatic = 1,
    deps = ["@local_config_cuda//cuda:cuda_headers"],
)
"""
_PROBE_KERNEL = """#include <vector>

__global__ void twice(float* values) { values[threadIdx.x] *= 2; }

void launch(float* values, const std::vector<int>& shape) { twice<<<1, shape[0]>>>(values); }
"""


def resources(tree: Path, with_cuda: bool, memory: int | None = None, free: int | None = None) -> None:
    if (memory := memory or machine.memory() + _swap()) < bazel.MEMORY_PER_JOB and not bazel.is_remote():
        amounts = f"{bazel.MEMORY_PER_JOB >> 30} GiB of memory, and this machine has {memory / (1 << 30):.1f}"
        fail(f"compiling takes {amounts}; add swap, or set remote_executor")
    needed = _DISK_PER_FILE[with_cuda] * sum(1 for _ in tree.rglob("*.cc"))
    # What an earlier run has put into the cache is not written again.
    needed -= min(needed // 2, sum(path.stat().st_size for path in bazel.disk_cache().glob("cas/*/*")))
    if (free := free or shutil.disk_usage(tree).free) < needed:
        fail(f"compiling takes about {needed / 1e9:.0f} GB of disk, and {tree.parent} has {free / 1e9:.0f} GB free")


def _swap() -> int:
    match = re.search(r"SwapTotal: +(\d+)", Path("/proc/meminfo").read_text())
    return int(match[1]) << 10 if match else 0


def cuda_file(tree: Path, options: list[str]) -> None:
    """It goes through the tree's own CUDA rules, with the options of the real build."""
    (tree / _PROBE).mkdir(exist_ok=True)
    (tree / _PROBE / "BUILD").write_text(_PROBE_RULES)
    (tree / _PROBE / "kernel.cu.cc").write_text(_PROBE_KERNEL)
    bazel.build([f"//{_PROBE}:kernel"], options, "compiles one CUDA file in")


def wheel_name(tree: Path, job: dict[str, Any], target: str, options: list[str]) -> None:
    """Where the rule does not declare the file, its name follows from setup.py."""
    declared = bazel.outputs(target, options) if job["wheel_target"] == "wheel" else []
    wanted = f"-{job['release']}-cp{job['python'].replace('.', '')}-"
    if names := [Path(path).name for path in declared if path.endswith(".whl")]:
        if wanted not in names[0]:
            fail(f"the wheel would be {names[0]}, and the cell asks for {job['release']} with Python {job['python']}")
    elif (setup := tree / "tensorflow" / "tools" / "pip_package" / "setup.py").exists():
        stated = re.search(r"^_VERSION = ['\"](\d[^'\"]*)", setup.read_text(errors="replace"), re.MULTILINE)
        if stated and stated[1].replace("-", "") not in (job["release"], "0.0.0"):
            fail(f"the wheel would be for TensorFlow {stated[1]}, and the cell asks for {job['release']}")
