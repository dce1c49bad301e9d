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
from tf_factory.system.host import this_platform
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
    addons: Sequence[str] = ()
    environment_file: Path | None = None

    def matrix(self, index: PackageIndex) -> Matrix:
        """Flags replace what the environment file says, and that replaces what the matrix file says."""
        matrix = Matrix()
        if self.matrix_file:
            from tf_factory.formats.matrix import file

            matrix = file.read(file.locate(self.matrix_file))
        if self.environment_file:
            matrix = self._with_environment(matrix, self.environment_file, index)
        matrix = flags.with_options(flags.with_axes(matrix, self.axes, self.system_cuda), self.options)
        return flags.with_addons(matrix, self.addons)

    def _with_environment(self, matrix: Matrix, path: Path, index: PackageIndex) -> Matrix:
        from tf_factory.formats import environment_file
        from tf_factory.stages.plan import from_environment

        file = environment_file.read(path)
        if not self.wheels:
            named = [
                word.text for word in flags.with_axes(matrix, self.axes).axes.get("platform", ()) if word.text != "all"
            ]
            platform = named[0] if named else this_platform().name
            matrix = from_environment.with_axes(matrix, file, platform, catalog.of_index(index))
        return from_environment.with_addons(matrix, file)

    def lock_path(self) -> Path | None:
        return self.lock_file or (lock_file.beside(self.matrix_file) if self.matrix_file else None)

    def cells(self, index: PackageIndex) -> list[Cell]:
        matrix, lock_path = self.matrix(index), self.lock_path()
        if self.wheels or self.libtensorflow:
            from tf_factory.stages.plan import own_binaries

            cells = _with_addons(own_binaries.cells(self.wheels, self.libtensorflow, matrix, index), matrix)
        elif lock_path and (self.lock_file or lock_path.exists()):
            cells = lock_file.read(lock_path, None if matrix == Matrix() else matrix)
        else:
            cells = self.unlocked_cells(matrix, index)
        return expansion.only(cells, self.only)

    def unlocked_cells(self, matrix: Matrix, index: PackageIndex) -> list[Cell]:
        try:
            return _with_addons(expansion.plan(matrix, catalog.of_index(index)), matrix)
        except expansion.UnknownRelease:
            # It may have come out in the last few minutes.
            return _with_addons(expansion.plan(matrix, catalog.of_index(index, 0)), matrix)


def _with_addons(cells: list[Cell], matrix: Matrix) -> list[Cell]:
    return [
        dataclasses.replace(cell, addons=matrix.addons) if cell.python and matrix.addons else cell for cell in cells
    ]
