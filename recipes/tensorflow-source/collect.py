"""Takes from Bazel's output what is to be packaged."""

import os
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

from toolchain import fail

_HOLDS_BUILD_PATHS = ("/build_info.py", "/cuda_config.h", "/cuda_config.py")


def remove(folder: Path) -> None:
    """Bazel takes away the permission to write."""
    for parent, _, _ in os.walk(folder):
        os.chmod(parent, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def library_version(toolkit: Path, name: str) -> str:
    """Of CUDNN or NCCL, from its headers."""
    headers = [toolkit / "include" / f"{name.lower()}{suffix}.h" for suffix in ("_version", "")]
    text = "".join(header.read_text(errors="replace") for header in headers if header.exists())
    parts = [re.search(rf"#define {name}_{part}\w* +(\d+)", text) for part in ("MAJOR", "MINOR", "PATCH")]
    return ".".join(part[1] for part in parts if part)


def wheel(folder: Path, results: Path, job: dict[str, Any], toolkit: Path, build_root: str) -> None:
    """Names the wheel for its target, and makes its text true of this build and free of this build's paths."""
    if len(found := list(folder.glob("*.whl"))) != 1:
        fail(f"Bazel left {len(found)} wheels in {folder}")
    results.mkdir(parents=True, exist_ok=True)
    name = f"{found[0].name.rpartition('-')[0]}-linux_{job['machine']}.whl"
    with zipfile.ZipFile(found[0]) as source, zipfile.ZipFile(results / name, "w") as target:
        for entry in source.infolist():
            member = zipfile.ZipInfo(entry.filename)
            member.external_attr = entry.external_attr
            if entry.filename.endswith(".dist-info/METADATA"):
                target.writestr(member, _metadata(source.read(entry).decode(), toolkit))
            elif entry.filename.endswith(_HOLDS_BUILD_PATHS):
                target.writestr(member, re.sub(re.escape(build_root) + r"[^'\"\s]*", "", source.read(entry).decode()))
            elif entry.filename.endswith(".dist-info/RECORD"):
                rows = source.read(entry).decode().splitlines()
                changed = (*_HOLDS_BUILD_PATHS, ".dist-info/METADATA")
                target.writestr(member, "\n".join(row for row in rows if not row.partition(",")[0].endswith(changed)))
            else:
                with source.open(entry) as stream, target.open(member, "w", force_zip64=True) as output:
                    shutil.copyfileobj(stream, output, 1 << 20)


def _metadata(text: str, toolkit: Path) -> str:
    """The tree lists the NVIDIA packages of upstream's own build. Ours are what it was compiled against."""
    head, separator, description = text.partition("\n\n")
    lines = [line for line in head.splitlines() if not re.match(r"Requires-Dist: (nvidia-|tensorrt)", line)]
    for name in ("CUDNN", "NCCL"):
        if version := library_version(toolkit, name):
            lines.append(f'Requires-Dist: nvidia-{name.lower()}>={version}; extra == "and-cuda"')
    return "\n".join(lines) + separator + description


def libraries(tree: Path, results: Path, header_folders: list[str]) -> None:
    """Real files only, with the tree's headers and licence."""
    (results / "lib").mkdir()
    for stem in ("libtensorflow", "libtensorflow_framework"):
        if (library := tree / "bazel-bin" / "tensorflow" / f"{stem}.so").exists():
            shutil.copyfile(library, results / "lib" / library.name)
    for path in [tree / "LICENSE", *(header for folder in header_folders for header in (tree / folder).rglob("*.h"))]:
        (results / path.relative_to(tree)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, results / path.relative_to(tree))
