"""From what the command line gives (a matrix file, flags, wheels, a lock) to planned cells."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_factory.formats import lock_file
from tf_factory.model.cell import Cell
from tf_factory.model.matrix import Matrix
from tf_factory.stages.plan import catalog, expansion
from tf_factory.system.package_index import FRESH_SECONDS, Index


@dataclass(frozen=True)
class Selection:
    matrix_file: Path | None
    axes: Mapping[str, str | None]
    only: Sequence[str] = ()
    system_cuda: bool = False
    wheels: Sequence[Path] = ()
    lock_file: Path | None = None
    libtensorflow: Path | None = None
    options: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    def matrix(self) -> Matrix:
        base = Matrix()
        if self.matrix_file:
            from tf_factory.formats.matrix import file

            base = file.read(file.locate(self.matrix_file))
        return base.with_flags(self.axes, self.system_cuda).with_options(self.options)

    def lock_path(self) -> Path | None:
        return self.lock_file or (lock_file.beside(self.matrix_file) if self.matrix_file else None)

    def cells(self, index: Index) -> list[Cell]:
        matrix, lock_path = self.matrix(), self.lock_path()
        if self.wheels or self.libtensorflow:
            from tf_factory.stages.plan import own_binaries

            cells = own_binaries.cells(self.wheels, self.libtensorflow, matrix, index)
        elif lock_path and (self.lock_file or lock_path.exists()):
            cells = lock_file.read(lock_path, None if matrix == Matrix() else matrix)
        else:
            cells = self.unlocked_cells(matrix, index)
        return expansion.only(cells, self.only)

    def unlocked_cells(self, matrix: Matrix, index: Index) -> list[Cell]:
        """The index is asked only if it could change the answer."""
        words = matrix.axes.get("tensorflow", ())
        exact = words and all(re.fullmatch(r"\d+\.\d+\.\d+\S*", word.text) for word in words)
        max_age = float("inf") if exact else FRESH_SECONDS
        try:
            cells = expansion.plan(matrix, catalog.of_index(index, max_age))
            if max_age > FRESH_SECONDS and not all(cell.wheel for cell in cells):
                return expansion.plan(matrix, catalog.of_index(index))
            return cells
        except expansion.UnknownRelease:
            return expansion.plan(matrix, catalog.of_index(index, 0))
