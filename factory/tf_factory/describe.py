"""Takes a planned cell through obtain, inspect and lay out."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_factory import console, lacking
from tf_factory.cell import Cell
from tf_factory.layout import cell as layout
from tf_factory.layout.model import Package
from tf_factory.layout.variant import Variant
from tf_factory.upstream import download, source_headers
from tf_factory.upstream.index import Index, WheelFile
from tf_factory.wheel.archive import open_wheel
from tf_factory.wheel.inspect import inspect


@dataclass(frozen=True)
class Description:
    packages: Sequence[Package]
    wheels: Mapping[WheelFile | None, Path]
    compiled: Mapping[str, Path]  # packages that a recipe of their own has made already, by their place in a channel


def describe(cell: Cell, index: Index, unpacked: Path, libraries_only: bool = False) -> Description:
    """With `libraries_only`, libtensorflow-base and then its companions."""
    own_nccl, compiled = None, {}
    if cell.target:
        from tf_factory.source.compile import compile_cell

        made = compile_cell(cell.target)
        cell = dataclasses.replace(cell, wheel=made.wheel, library=made.library)
        if made.nccl:
            own_nccl, compiled = made.nccl[0], {made.nccl[0].path: made.nccl[1]}
    assert cell.wheel
    paths = {file: download.obtain(file, index) for file in (cell.wheel, cell.library) if file}
    with contextlib.ExitStack() as opened, console.step(f"Inspect and lay out {cell.id}"):

        def variant_of(file: WheelFile) -> Variant:
            inspection = inspect(opened.enter_context(open_wheel(paths[file])), unpacked)
            keeps_libraries = cell.library not in (None, file)
            return Variant(inspection, file, cell.system_cuda, cell.flavour, cell.target, own_nccl, keeps_libraries)

        variant, library = variant_of(cell.wheel), variant_of(cell.library) if cell.library else None
        facts, files = variant.inspection.facts, cell.companions
        if files is None or libraries_only:
            needing = dataclasses.replace(facts, python="") if libraries_only else facts
            files = tuple(lacking.companion_files(variant.wheel, needing, cell.system_cuda, index))
        paths |= {file: download.obtain(file, index) for file in files}
        companions = [(file, opened.enter_context(open_wheel(paths[file]))) for file in files]
        headers = source_headers.for_wheel((library or variant).wheel, facts, cell.source_headers)
        arrange = layout.libraries_alone if libraries_only else layout.lay_out
        return Description(arrange(variant, library, companions, headers), dict(paths.items()), compiled)
