"""`lock`: resolves each cell, and pins the result."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tf_factory.formats import lock_file
from tf_factory.model.cell import Cell
from tf_factory.model.matrix import Matrix
from tf_factory.stages.resolve import compile_recipes, inputs
from tf_factory.system.package_index import PackageIndex
from tf_factory.system.task_graph import Resources, TaskGraph


def write(path: Path, matrix: Matrix, cells: Sequence[Cell], index: PackageIndex) -> None:
    """If any cell cannot be resolved, the lock stays as it was."""
    graph = TaskGraph()
    cells = [
        dataclasses.replace(cell, target=compile_recipes.with_pinned_source(cell.target)) if cell.target else cell
        for cell in cells
    ]
    tasks = {
        cell: graph.add(
            f"Resolve {cell.id}" if cell.wheel else None,
            partial(inputs.without_downloading, cell, index),
            needs=Resources(downloads=1),
        )
        for cell in cells
    }
    graph.run()
    lock_file.write(path, matrix, {cell: task.result() for cell, task in tasks.items()})
