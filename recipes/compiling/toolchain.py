"""Presents compilers and CUDA as builds expect them, in private folders of links. It needs no root."""

import platform
import re
import shlex
import sys
from pathlib import Path
from typing import NoReturn

_GNU_TOOLS = ("gcc", "g++", "cpp", "ar", "as", "ld", "nm", "objcopy", "objdump", "ranlib", "strip", "gcov", "dwp")
_CUDA_FILE = re.compile(r"(lib)?(cu(?!rl|rse|ps)|nv|nccl)|ptxas|fatbinary|bin2c|crt$|cicc", re.IGNORECASE)


def fail(message: str) -> NoReturn:
    sys.exit(f"error: {message}")


def script(path: Path, command: list[str]) -> None:
    """Runs `command` with the script's arguments. A link would not do: these find their parts from their own name."""
    path.unlink(missing_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    path.chmod(0o755)


def gnu_tool(prefix: Path, machine: str, name: str) -> Path:
    return prefix / "bin" / f"{machine}-conda-linux-gnu-{name}"


def native_compiler(compiler: str, prefix: Path, tools: Path) -> Path:
    """Also puts conda's binutils in `tools` under their plain names, which is how Bazel looks for them."""
    tools.mkdir(parents=True, exist_ok=True)
    if "/" in compiler:
        return Path(compiler).resolve()
    for name in _GNU_TOOLS:
        if (tool := gnu_tool(prefix, platform.machine(), name)).exists():
            script(tools / name, [str(tool)])
    chosen = prefix / "bin" / "clang" if compiler.startswith("clang") else gnu_tool(prefix, platform.machine(), "gcc")
    return chosen.resolve()


def _merge(source: Path, target: Path, only_cuda: bool) -> None:
    """The first to offer a name keeps it."""
    target.mkdir(parents=True, exist_ok=True)
    for entry in sorted(source.iterdir()) if source.is_dir() else []:
        link = target / entry.name
        if not link.is_symlink() and not link.exists() and (not only_cuda or _CUDA_FILE.match(entry.name)):
            link.symlink_to(entry)


def stage_toolkit(root: Path, prefix: Path, own_toolkit: str | None) -> None:
    """One root that every era accepts: bin, include, lib and lib64, nvvm, CUPTI, and cuDNN and NCCL among them.

    nvcc must be a link too. Started by its real name, it would take headers from outside the root, which Bazel refuses.
    """
    toolkits = [Path(own_toolkit)] if own_toolkit else [*prefix.glob("targets/*"), prefix / "pkgs" / "cuda-toolkit"]
    whole = [(folder, False) for toolkit in toolkits for folder in (toolkit, toolkit / "extras" / "CUPTI")]
    for folder, only_cuda in [*whole, (prefix, True)]:
        for source, target in (
            ("bin", "bin"),
            ("include", "include"),
            ("lib64", "lib"),
            ("lib", "lib"),
            ("nvvm", "nvvm"),
        ):
            _merge(folder / source, root / target, only_cuda and source != "nvvm")
    # CUDA 13 has moved CUB and Thrust into this folder.
    _merge(root / "include" / "cccl", root / "include", only_cuda=False)
    (root / "lib64").symlink_to("lib")
    (root / "extras").mkdir()
    (root / "extras" / "CUPTI").mkdir()
    for name in ("include", "lib64"):
        (root / "extras" / "CUPTI" / name).symlink_to(root / name)
    # Release 1.9 packages NCCL's licence under this name, which NCCL's own source does not use.
    (root / "NCCL-SLA.txt").write_text("NCCL is under the BSD 3-Clause licence; its conda package has the text.\n")
    if not (root / "bin" / "nvcc").exists():
        fail(f"there is no bin/nvcc in {own_toolkit or 'the CUDA packages'}")
    # From 2.22 on, the rules insist on this folder.
    (root / "nvml").mkdir()
    _add_names_of_toolkit(root / "lib")


def _add_names_of_toolkit(folder: Path) -> None:
    """Up to 1.13, each library must bear the toolkit's version. Since CUDA 10.1, most have only a major one."""
    for runtime in folder.glob("libcudart.so.10.?"):
        for library in folder.glob("libcu*.so.10"):
            if not (link := library.with_suffix(f".10{runtime.suffix}")).exists():
                link.symlink_to(library.name)
