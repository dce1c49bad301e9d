"""Takes planned cells to a verified channel: obtain, inspect, lay out, render, build, verify, publish."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tf_factory import resources, storage, versions
from tf_factory.channel import Channel
from tf_factory.errors import FactoryError
from tf_factory.outcome import Outcome
from tf_factory.plan import Cell
from tf_factory.upstream.index import Index
from tf_factory.verify.cell import Depth


def unbuildable(cell: Cell) -> Outcome:
    reason = f"{cell.reason}" + ("; this release of tf-factory does not compile" if cell.route == "source" else "")
    if cell.named:
        return Outcome(cell.id, "failed", error=FactoryError(reason))
    return Outcome(cell.id, "skipped", reason)


def inputs_digest(cell: Cell) -> str:
    assert cell.wheel
    companions = cell.companions and [file.pin() for file in cell.companions]
    locked = [companions, cell.source_headers]
    return storage.value_digest([cell.wheel.pin(), cell.system_cuda, locked, resources.factory_digest()])


def build(cells: Sequence[Cell], channel: Channel, index: Index, depth: Depth) -> Iterator[Outcome]:
    yield from (unbuildable(cell) for cell in cells if not cell.wheel)
    with channel.exclusive():
        # Cells of one set may share packages, so they are built side by side and published together.
        sets: dict[object, list[Cell]] = defaultdict(list)
        for cell in filter(lambda cell: cell.wheel, cells):
            record = channel.records["cells"].get(cell.id)
            current = record and record["inputs"] == inputs_digest(cell) and all(map(channel.shows, record["packages"]))
            if current and depth.reached_by(record):
                yield Outcome.of(record, "up to date")
            else:
                sets[cell.tensorflow, cell.platform, cell.cuda is None].append(cell)
        if not sets:
            return
        from tf_factory.batch import Batch
        from tf_factory.engine.conda_build import CondaBuild

        with storage.scratch("conda") as home, contextlib.closing(CondaBuild(home)) as engine:
            for members in sets.values():
                members.sort(key=lambda cell: versions.parse(cell.python), reverse=True)
                with storage.scratch("build") as scratch:
                    yield from Batch(channel, index, engine, scratch).run({c: inputs_digest(c) for c in members}, depth)


def render(cells: Sequence[Cell], out: Path, index: Index) -> Iterator[Path]:
    """Yields each recipe's folder, payloads before the packages that choose among them."""
    from tf_factory import records, settings
    from tf_factory import render as recipes
    from tf_factory.describe import describe

    rendered: dict[str, dict[str, object]] = {}
    for cell in sorted(cells, key=lambda cell: versions.parse(cell.python), reverse=True):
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
