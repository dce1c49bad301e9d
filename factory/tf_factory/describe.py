"""Takes a planned cell through obtain, inspect and lay out."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_factory import console, lacking
from tf_factory.layout.cell import lay_out
from tf_factory.layout.model import Package
from tf_factory.layout.variant import Variant
from tf_factory.plan import Cell
from tf_factory.upstream import download, source_headers
from tf_factory.upstream.index import Index, WheelFile
from tf_factory.wheel.archive import open_wheel
from tf_factory.wheel.inspect import inspect


@dataclass(frozen=True)
class Description:
    packages: Sequence[Package]
    wheels: Mapping[WheelFile, Path]


def describe(cell: Cell, index: Index, unpacked: Path) -> Description:
    assert cell.wheel
    paths = {cell.wheel: download.obtain(cell.wheel, index)}
    with contextlib.ExitStack() as opened, console.step(f"Inspect and lay out {cell.id}"):
        inspection = inspect(opened.enter_context(open_wheel(paths[cell.wheel])), unpacked)
        files = cell.companions
        if files is None:
            files = tuple(lacking.companion_files(inspection.wheel, inspection.facts, cell.system_cuda, index))
        paths |= {file: download.obtain(file, index) for file in files}
        companions = [(file, opened.enter_context(open_wheel(paths[file]))) for file in files]
        variant = Variant(inspection, cell.wheel, cell.system_cuda)
        headers = source_headers.for_wheel(inspection.wheel, inspection.facts, cell.source_headers)
        return Description(lay_out(variant, companions, headers), paths)
