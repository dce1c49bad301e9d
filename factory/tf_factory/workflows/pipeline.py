"""Takes planned cells to a verified channel: obtain, inspect, lay out, render, build, verify, publish."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_factory.channel.channel import Channel
from tf_factory.model import resources, versions
from tf_factory.model.cell import Cell
from tf_factory.model.errors import FactoryError
from tf_factory.model.outcome import Outcome
from tf_factory.stages.build.builders import Builder
from tf_factory.stages.verify.cell import Depth
from tf_factory.system import storage
from tf_factory.system.package_index import Index


@dataclass(frozen=True)
class Work:
    settled: list[Outcome]  # of the cells that need no build, or can have none
    sets: list[list[Cell]]  # cells that may share packages, and so are built side by side and published together


def unbuildable(cell: Cell) -> Outcome:
    reason = f"{cell.reason}" + ("; --from-source compiles it, which takes hours" if cell.target else "")
    if cell.named:
        return Outcome(cell.id, "failed", error=FactoryError(reason))
    return Outcome(cell.id, "skipped", reason)


def inputs_digest(cell: Cell) -> str:
    files = [file.pin() for file in (cell.wheel, cell.library, *(cell.companions or ())) if file]
    compiled = cell.target and cell.target.inputs()
    return storage.value_digest([files, compiled, cell.system_cuda, cell.source_headers, resources.factory_digest()])


def newest_python_first(cells: Iterable[Cell]) -> list[Cell]:
    """Where libraries differ by Python, the first that is built is the one that C users get."""
    return sorted(cells, key=lambda cell: versions.parse(cell.python or "0"), reverse=True)


def _already_in(channels: Sequence[Channel], cell: Cell, depth: Depth) -> Outcome | None:
    for channel in channels:
        record = channel.records["cells"].get(cell.id)
        if record and record["inputs"] == inputs_digest(cell):
            if withdrawn := Outcome.if_withdrawn(cell.id, record["packages"], channels):
                return withdrawn
            if all(map(channel.shows, record["packages"])) and depth.reached_by(record):
                return Outcome.of(record, "up to date")
    return None


def work(cells: Iterable[Cell], channels: Sequence[Channel], depth: Depth, from_source: bool) -> Work:
    settled, sets = [], defaultdict(list)
    for cell in cells:
        if outcome := _already_in(channels, cell, depth):
            settled.append(outcome)
        elif not cell.wheel and not (cell.target and from_source):
            settled.append(unbuildable(cell))
        else:
            sets[cell.tensorflow, cell.platform, cell.cuda is None].append(cell)
    return Work(settled, list(map(newest_python_first, sets.values())))


def build(
    cells: Sequence[Cell],
    channel: Channel,
    base: Channel | None,
    index: Index,
    builder: Builder,
    depth: Depth,
    from_source: bool,
) -> Iterator[Outcome]:
    """`base` is a channel that the result will be added to. What it has already is not built again."""
    with channel.exclusive():
        to_do = work(cells, [channel, base] if base else [channel], depth, from_source)
        yield from to_do.settled
        if not to_do.sets:
            return
        from tf_factory.stages.build.runner import Runner

        with storage.scratch("builder") as home, contextlib.closing(Runner(builder, home)) as runner:
            runner.warm_up()
            from tf_factory.workflows.batch import Batch

            for members in to_do.sets:
                with storage.scratch("build") as scratch:
                    inputs = {cell: inputs_digest(cell) for cell in members}
                    yield from Batch(channel, base, index, runner, scratch).run(inputs, depth)


def render(cells: Sequence[Cell], out: Path, index: Index, builder: Builder) -> Iterator[Path]:
    """Yields each recipe's folder, payloads before the packages that choose among them."""
    from tf_factory.channel import records
    from tf_factory.stages import render as recipes
    from tf_factory.stages.resolve import compile_recipes as source_recipes
    from tf_factory.system import settings
    from tf_factory.workflows.describe import describe

    rendered: dict[str, dict[str, object]] = {}
    for cell in newest_python_first(cells):
        if cell.target:
            nccl = source_recipes.nccl_recipe(cell.target)
            for recipe in filter(None, (nccl, source_recipes.tensorflow_recipe(cell.target, nccl))):
                recipe.write(out / recipe.package.subdir / recipe.package.stem)
                yield out / recipe.package.subdir / recipe.package.stem
            continue
        with storage.scratch("inspect") as unpacked:
            packages = describe(cell, index, unpacked).packages
        for package in packages:
            if package.path not in rendered:
                number = records.next_build_number(package, rendered.values())
                rendered[package.path] = records.package_record(package, number)
                url = None
                if file := package.wheel:
                    url = file.local.as_uri() if file.local else settings.without_credentials(index.url(file.filename))
                recipes.write_recipe(package, number, out / package.subdir / package.stem, url, builder.recipe_file)
                yield out / package.subdir / package.stem
    recipes.write_matrix_config(cells, out)
