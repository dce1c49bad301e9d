"""Takes a planned cell through obtain, inspect and lay out."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tf_factory.formats.wheel.archive import Wheel, open_wheel
from tf_factory.formats.wheel.inspection import inspect, planning_facts
from tf_factory.model.cell import Cell
from tf_factory.model.package import Package
from tf_factory.stages.layout import packages as layout
from tf_factory.stages.layout.variant import Variant
from tf_factory.stages.resolve import c_headers, companions
from tf_factory.system import downloads, progress
from tf_factory.system.package_index import Index, WheelFile


@dataclass(frozen=True)
class Description:
    packages: Sequence[Package]
    wheels: Mapping[WheelFile | None, Path]
    compiled: Mapping[str, Path]  # packages that a recipe of their own has made already, by their place in a channel


def describe(cell: Cell, index: Index, unpacked: Path, libraries_only: bool = False) -> Description:
    """With `libraries_only`, libtensorflow-base and then its companions."""
    own_nccl, compiled = None, {}
    origin: Set[str] = set()
    if cell.target:
        from tf_factory.workflows.compile import compile_cell

        made = compile_cell(cell.target)
        cell = dataclasses.replace(cell, wheel=made.wheel, library=made.library)
        origin = made.origin
        if made.nccl:
            own_nccl, compiled = made.nccl[0], {made.nccl[0].path: made.nccl[1]}
    assert cell.wheel
    packages, wheels = downloads.using(
        cell.wheel, index, lambda path: _from_wheel(cell, path, own_nccl, index, unpacked, libraries_only)
    )
    for package in packages:
        if package.wheel and package.wheel in (cell.wheel, cell.library):
            package.contents.changes |= origin
    return Description(packages, dict(wheels.items()), compiled)


def _from_wheel(
    cell: Cell, path: Path, own_nccl: Package | None, index: Index, unpacked: Path, libraries_only: bool
) -> tuple[list[Package], dict[WheelFile, Path]]:
    assert cell.wheel
    paths = {cell.wheel: path} | ({cell.library: downloads.obtain(cell.library, index)} if cell.library else {})
    with contextlib.ExitStack() as opened, progress.step(f"Inspect and lay out {cell.id}"):
        wheels = {file: opened.enter_context(open_wheel(path)) for file, path in paths.items()}
        facts = planning_facts(wheels[cell.wheel], unpacked)

        def variant_of(file: WheelFile) -> Variant:
            inspection, keeps_libraries = inspect(wheels[file], unpacked), cell.library not in (None, file)
            return Variant(inspection, file, cell.system_cuda, cell.flavour, cell.target, own_nccl, keeps_libraries)

        def companion_files(wheel: Wheel) -> Sequence[WheelFile]:
            if cell.companions is not None and not libraries_only:
                return cell.companions
            needing = dataclasses.replace(facts, python="") if libraries_only else facts
            return companions.companion_files(wheel, needing, cell.system_cuda, index)

        # The search mostly waits for conda-forge, and inspecting keeps the cores busy.
        with ThreadPoolExecutor(1) as beside:
            search = beside.submit(companion_files, wheels[cell.wheel])
            variant, library = variant_of(cell.wheel), variant_of(cell.library) if cell.library else None
            files = search.result()
        paths |= {file: downloads.obtain(file, index) for file in files}
        companion_wheels = [(file, opened.enter_context(open_wheel(paths[file]))) for file in files]
        headers = c_headers.for_wheel((library or variant).wheel, facts, cell.source_headers)
        arrange = layout.libraries_alone if libraries_only else layout.lay_out
        return arrange(variant, library, companion_wheels, headers), paths
