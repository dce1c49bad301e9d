"""Takes planned cells to a verified channel: obtain, inspect, lay out, render, build, verify, publish."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tf_factory import resources, storage, versions
from tf_factory.cell import Cell
from tf_factory.channel import Channel
from tf_factory.errors import FactoryError
from tf_factory.outcome import Outcome
from tf_factory.upstream.index import Index
from tf_factory.verify.cell import Depth


def unbuildable(cell: Cell) -> Outcome:
    reason = f"{cell.reason}" + ("; --from-source compiles it, which takes hours" if cell.target else "")
    if cell.named:
        return Outcome(cell.id, "failed", error=FactoryError(reason))
    return Outcome(cell.id, "skipped", reason)


def inputs_digest(cell: Cell) -> str:
    files = [file.pin() for file in (cell.wheel, cell.library, *(cell.companions or ())) if file]
    compiled = cell.target and cell.target.inputs()
    return storage.value_digest([files, compiled, cell.system_cuda, cell.source_headers, resources.factory_digest()])


def _newest_python_first(cells: Iterable[Cell]) -> list[Cell]:
    """Where libraries differ by Python, the first that is built is the one that C users get."""
    return sorted(cells, key=lambda cell: versions.parse(cell.python or "0"), reverse=True)


def build(cells: Sequence[Cell], channel: Channel, index: Index, depth: Depth, from_source: bool) -> Iterator[Outcome]:
    with channel.exclusive():
        # Cells of one set may share packages, so they are built side by side and published together.
        sets: dict[object, list[Cell]] = defaultdict(list)
        for cell in cells:
            record = channel.records["cells"].get(cell.id)
            current = record and record["inputs"] == inputs_digest(cell) and all(map(channel.shows, record["packages"]))
            if current and depth.reached_by(record):
                yield Outcome.of(record, "up to date")
            elif not cell.wheel and not (cell.target and from_source):
                yield unbuildable(cell)
            else:
                sets[cell.tensorflow, cell.platform, cell.cuda is None].append(cell)
        if not sets:
            return
        from tf_factory.batch import Batch
        from tf_factory.engine.conda_build import CondaBuild

        with storage.scratch("conda") as home, contextlib.closing(CondaBuild(home)) as engine:
            for members in sets.values():
                inputs = {cell: inputs_digest(cell) for cell in _newest_python_first(members)}
                with storage.scratch("build") as scratch:
                    yield from Batch(channel, index, engine, scratch).run(inputs, depth)


def render(cells: Sequence[Cell], out: Path, index: Index) -> Iterator[Path]:
    """Yields each recipe's folder, payloads before the packages that choose among them."""
    from tf_factory import records, settings
    from tf_factory import render as recipes
    from tf_factory.describe import describe
    from tf_factory.source import recipes as source_recipes

    rendered: dict[str, dict[str, object]] = {}
    for cell in _newest_python_first(cells):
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
                recipes.write_recipe(package, number, out / package.subdir / package.stem, url)
                yield out / package.subdir / package.stem
    recipes.write_matrix_config(cells, out)
