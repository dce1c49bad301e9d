"""libtensorflow without conda: a relocatable tarball in the layout of upstream's old downloads."""

import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from isal import igzip_threaded

from tf_factory.formats.matrix import values
from tf_factory.model import cuda
from tf_factory.model.cell import Cell
from tf_factory.model.errors import FactoryError, InputError
from tf_factory.model.outcome import Outcome
from tf_factory.model.package import MARK, Package
from tf_factory.model.platforms import PLATFORMS
from tf_factory.stages import render
from tf_factory.stages.layout.libraries import XLA_TOOLKIT
from tf_factory.stages.plan.selection import Selection
from tf_factory.stages.verify import installed
from tf_factory.stages.verify.cell import Depth
from tf_factory.system import conda, machine, progress, storage, tools
from tf_factory.system.package_index import Index
from tf_factory.workflows import pipeline
from tf_factory.workflows.describe import Description, describe

_UPSTREAM_NAMES = {"THIRD_PARTY_NOTICES.txt": "THIRD_PARTY_TF_C_LICENSES"}
# What is taken from the dependencies: libraries, what XLA compiles with, and licences.
_AT_RUN_TIME = re.compile(
    r"(targets/[^/]+/)?lib/[^/]+\.(so(\.\d+)*|bc)|bin/(ptxas|nvlink)|(nvvm/libdevice|share/licenses)/.+"
)


def cells(selection: Selection, index: Index) -> list[Cell]:
    """Any Python's wheel will do, and an old release has none for this Python. So the default is all of them."""
    axes, lock = selection.matrix().axes, selection.lock_path()
    if "python" in axes or selection.wheels or selection.libtensorflow or (lock and lock.exists()):
        return selection.cells(index)
    named = "cuda" in axes and not any(values.is_range(word.text) for words in axes.values() for word in words)
    planned = dataclasses.replace(selection, axes={**selection.axes, "python": "all"}).cells(index)
    return [dataclasses.replace(cell, named=named) for cell in planned]


def export(
    planned: Sequence[Cell], out: Path, index: Index, depth: Depth, with_cuda: bool, from_source: bool
) -> Iterator[Outcome]:
    """Cells that differ only in their Python give one tarball."""
    by_name: dict[str, Cell] = {}
    impossible: dict[str, Cell] = {}
    for cell in pipeline.newest_python_first(planned):
        possible = cell.wheel or (cell.target and from_source)
        (by_name if possible else impossible).setdefault(_file_name(cell, with_cuda), cell)
    yield from (pipeline.unbuildable(cell) for name, cell in impossible.items() if name not in by_name)
    out.mkdir(parents=True, exist_ok=True)
    for name, cell in by_name.items():
        try:
            with storage.scratch("export") as scratch:
                verification = _write(cell, out / name, index, depth, with_cuda, scratch)
            yield Outcome(
                cell.id, "built", "; ".join([f"{out / name}", f"verified: {verification.level}", *verification.skipped])
            )
        except FactoryError as error:
            yield Outcome(cell.id, "failed", error=error)


def _file_name(cell: Cell, with_cuda: bool) -> str:
    suffix = f"-{'with-' * with_cuda}cuda{cell.cuda}" if cell.cuda and (with_cuda or not cell.wheel) else ""
    kind = "gpu" if cell.cuda else cell.flavour
    return f"libtensorflow-{kind}-linux-{PLATFORMS[cell.platform].machine}-{cell.tensorflow}{suffix}.tar.gz"


def _write(
    cell: Cell, target: Path, index: Index, depth: Depth, with_cuda: bool, scratch: Path
) -> installed.Verification:
    if PLATFORMS[cell.platform].system != "Linux":
        raise InputError(f"export is for Linux, not {cell.platform}")
    if with_cuda and cell.system_cuda:
        raise InputError(
            f"--with-cuda needs a toolkit from conda-forge, and this build uses the machine's CUDA {cell.cuda}"
        )
    with_cuda = with_cuda and bool(cell.cuda)
    (scratch / "unpacked").mkdir()
    cell = dataclasses.replace(cell, system_cuda=bool(cell.cuda) and not with_cuda)
    description = describe(cell, index, scratch / "unpacked", libraries_only=True)
    if not description.packages:
        raise FactoryError("its wheel does not export the C API, so it has no libtensorflow")
    root = scratch / "root"
    root.mkdir()
    with progress.step(f"Lay out {target.name}"):
        for package in description.packages:
            _lay_out(package, description, root, scratch)
    shutil.rmtree(root / "etc")  # conda's activation
    libraries = description.packages[0]
    if with_cuda:
        with progress.step(f"Add the CUDA libraries of {cell.id}"):
            _add_dependencies(libraries, cell, root, scratch / "dependencies")
    # Checked at another path than it was made at, as its users will have it.
    root = root.rename(scratch / "moved")
    verification = installed.verify_tree(root, cell, libraries.facts, depth.consumers)
    with progress.step(f"Pack {target.name}"), storage.replacing(target) as partial:
        _pack(root, partial)
    return verification


def _lay_out(package: Package, description: Description, root: Path, scratch: Path) -> None:
    """By the same script as in a recipe."""
    if package.path in description.compiled:
        from conda_package_streaming.extract import extract

        extract(description.compiled[package.path], root)
        shutil.rmtree(root / "info")
        return
    work = scratch / package.stem
    needed = [tools.prefix([spec]) for spec in sorted(package.contents.tools)]
    render.write_layout(
        package, work, render.Provided(description.wheels.get(package.wheel), scratch / "unpacked", needed)
    )
    environment = {"PREFIX": str(root), "PATH": "/usr/bin:/bin"}
    result = subprocess.run(
        [sys.executable, "-I", "layout.py"], cwd=work, env=environment, capture_output=True, text=True, check=False
    )
    if result.returncode:
        raise FactoryError(f"cannot lay out {package.name}: {result.stderr.strip().rpartition(os.linesep)[2]}")
    folder = root if package is description.packages[0] else root / "licenses" / package.name
    for name in package.contents.licenses:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(work / name, folder / _UPSTREAM_NAMES.get(name, name))


def _add_dependencies(libraries: Package, cell: Cell, root: Path, prefix: Path) -> None:
    """The same packages as a conda install gets, for the oldest system that they allow."""
    specs = [spec for spec in libraries.depends if not spec.endswith(MARK) and not spec.startswith("tensorflow-cudnn")]
    if build := cuda.CudaBuild.from_json(libraries.facts["cuda"]):
        capped = build.needs_cudnn_cap and not any(pin.startswith("cudnn") for pin in cell.install_pins)
        specs += [f"cudnn <{cuda.cudnn_cap()}" if capped else "cudnn"]
    limits = [spec for spec in libraries.constrains if spec.startswith("cudnn ")]
    solved = conda.solve_for_oldest([*specs, *cell.install_pins], cell.platform, constraints=limits)
    conda.install(solved, prefix, cell.platform)
    for record in (json.loads(path.read_bytes()) for path in prefix.glob("conda-meta/*.json")):
        if files := [path for path in record["files"] if _AT_RUN_TIME.fullmatch(path)]:
            for path in files:
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (prefix / path).rename(root / path)
            if (licenses := Path(record["extracted_package_dir"], "info", "licenses")).is_dir():
                shutil.copytree(licenses, root / "licenses" / record["name"])
    if not (root / XLA_TOOLKIT / "nvvm" / "libdevice" / "libdevice.10.bc").exists():
        raise FactoryError("conda-forge's CUDA packages have no libdevice")


def _pack(root: Path, target: Path) -> None:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        mode = 0o755 if member.mode & 0o100 else 0o644
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), mode=mode, deep=False)

    with (
        igzip_threaded.open(target, "wb", threads=machine.cores()) as packed,  # type: ignore[no-untyped-call]
        tarfile.open(fileobj=packed, mode="w|", bufsize=1 << 20, copybufsize=1 << 20) as archive,  # type: ignore[call-overload]
    ):
        for entry in sorted(root.iterdir()):
            archive.add(entry, entry.name, filter=anonymous)
