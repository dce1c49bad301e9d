"""From what the command line gives (a matrix file, flags, wheels, a lock) to planned cells."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_factory.formats import lock_file
from tf_factory.formats.matrix import flags
from tf_factory.model.cell import Cell
from tf_factory.model.matrix import Matrix
from tf_factory.stages.plan import catalog, expansion
from tf_factory.system.package_index import PackageIndex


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
        return flags.with_options(flags.with_axes(base, self.axes, self.system_cuda), self.options)

    def lock_path(self) -> Path | None:
        return self.lock_file or (lock_file.beside(self.matrix_file) if self.matrix_file else None)

    def cells(self, index: PackageIndex) -> list[Cell]:
        matrix, lock_path = self.matrix(), self.lock_path()
        if self.wheels or self.libtensorflow:
            from tf_factory.stages.plan import own_binaries

            cells = own_binaries.cells(self.wheels, self.libtensorflow, matrix, index)
        elif lock_path and (self.lock_file or lock_path.exists()):
            cells = lock_file.read(lock_path, None if matrix == Matrix() else matrix)
        else:
            cells = self.unlocked_cells(matrix, index)
        return expansion.only(cells, self.only)

    def unlocked_cells(self, matrix: Matrix, index: PackageIndex) -> list[Cell]:
        try:
            return expansion.plan(matrix, catalog.of_index(index))
        except expansion.UnknownRelease:
            # It may have come out in the last few minutes.
            return expansion.plan(matrix, catalog.of_index(index, 0))
