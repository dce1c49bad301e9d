"""Cells for binaries that the user already has: wheels, and a libtensorflow tarball or bazel-bin folder."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from tf_factory.formats import snapshot
from tf_factory.formats.libtensorflow import as_wheel
from tf_factory.formats.matrix import flags
from tf_factory.formats.wheel.archive import open_wheel
from tf_factory.formats.wheel.inspection import planning_facts
from tf_factory.model import cuda as cuda_facts
from tf_factory.model import versions
from tf_factory.model.cell import Cell, Request
from tf_factory.model.cuda import CudaBuild
from tf_factory.model.errors import InputError
from tf_factory.model.matrix import Matrix
from tf_factory.stages.plan import catalog, expansion, routing
from tf_factory.system import storage
from tf_factory.system.package_index import PackageIndex


def cells(wheels: Sequence[Path], library: Path | None, matrix: Matrix, index: PackageIndex) -> list[Cell]:
    if matrix.options.tuning and not (wheels and matrix.options.only_name_cards):
        raise InputError("options that change how TensorFlow is compiled do not apply to --wheel or --libtensorflow")
    of_wheels = _of_wheels(wheels, matrix, index) if wheels else []
    if not library:
        return of_wheels

    said = {axis: words[0].text for axis, words in matrix.axes.items() if words[0].text[0].isdigit()}
    release = of_wheels[0].tensorflow if of_wheels else said.get("tensorflow")

    def cuda_of(version: str) -> CudaBuild | None:
        if of_wheels and of_wheels[0].wheel:
            facts = catalog.Catalog([], index).facts(of_wheels[0].wheel)
            return facts.cuda if facts else None
        return _library_cuda(library, version, said.get("cuda"), said.get("cudnn"))

    file = as_wheel(library, release if release and release.count(".") > 1 else None, cuda_of)
    with open_wheel(Path(str(file.local))) as wheel, storage.scratch("inspect") as unpacked:
        facts = planning_facts(wheel, unpacked)
    request = Request(facts.tensorflow, facts.platform, "", "auto", "auto")
    own = routing.wheel_cell(request, file, facts.cuda, matrix.system_cuda)
    if "cuda" in said and not facts.cuda:
        raise InputError(f"{library} is a CPU build, not one for CUDA {said['cuda']}")
    for cell in of_wheels:
        if (cell.tensorflow, cell.platform, bool(cell.cuda)) != (own.tensorflow, own.platform, bool(own.cuda)):
            raise InputError(f"{library} is {own.id}, which does not go with the wheel of {cell.id}")
    return [dataclasses.replace(cell, library=file) for cell in of_wheels] or [dataclasses.replace(own, named=True)]


def _library_cuda(library: Path, release: str, toolkit: str | None, cudnn: str | None) -> CudaBuild:
    """Upstream built its tarballs like its wheels. For any other library, the user must say."""
    if toolkit and cudnn:
        floor = cudnn if "." in cudnn else cuda_facts.tested_cudnn(release, cudnn)
        return CudaBuild(versions.leading(f"{toolkit}.0", 2), floor, ())
    if library.name.startswith("libtensorflow-gpu-") and not toolkit:
        for entry in snapshot.shipped().values():
            facts = entry.facts
            if facts and facts.cuda and (facts.tensorflow, facts.platform) == (release, "linux-64"):
                return facts.cuda
    raise InputError(f"{library} uses CUDA but does not say which; give --cuda and --cudnn")


def _of_wheels(wheels: Sequence[Path], matrix: Matrix, index: PackageIndex) -> list[Cell]:
    """Each wheel is one cell. Axes that are given as well must be met by them."""
    local = catalog.of_local_wheels(wheels, index)
    cells: dict[str, Cell] = {}
    for release, places in local.releases.items():
        for (platform, python), files in places.items():
            for file in files:
                facts = local.facts(file)
                assert facts
                own = {"tensorflow": release, "platform": platform, "python": python}
                own["cuda"] = "auto" if facts.cuda else "none"
                asked = flags.with_axes(Matrix(), {key: own[key] for key in own.keys() - matrix.axes.keys()})
                single = Matrix({**asked.axes, **matrix.axes}, system_cuda=matrix.system_cuda, options=matrix.options)
                planned = expansion.plan(single, local)
                fitting = [cell for cell in planned if cell.wheel == file]
                if not fitting:
                    given = ", ".join(f"{key} {value}" for key, value in own.items())
                    why = f": {planned[0].reason}" if matrix.options.only_name_cards else ""
                    raise InputError(f"{file.filename} ({given}) fits no cell that was asked for{why}")
                cells |= {cell.id: cell for cell in fitting}
    if matrix.axes.keys() >= {"tensorflow", "python", "cuda"}:
        cells |= {cell.id: cell for cell in expansion.plan(matrix, local) if cell.named and not cell.wheel}
    return list(cells.values())
