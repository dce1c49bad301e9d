"""Copies in what a channel's cells need from conda-forge, so that it serves machines with no network."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from rattler import RepoDataRecord

from tf_factory.channel.channel import Channel
from tf_factory.formats import conda_package
from tf_factory.model.errors import FactoryError
from tf_factory.model.listing import Listing
from tf_factory.model.package_names import is_ours
from tf_factory.model.records import BundledPackage, CellRecord
from tf_factory.model.values import value_digest
from tf_factory.system import conda_environments, solver, storage
from tf_factory.system.task_graph import Resources, TaskGraph

_Found = tuple[Listing, Path | None]


def complete(channel: Channel) -> None:
    """Adds what is lacking to the edit that is under way."""
    bundle = channel.records.bundle
    assert bundle
    graph, cells = TaskGraph(), dict(bundle.cells)
    solves = []
    for cell, build in channel.records.offers():
        if cells.get(cell.id) != (digest := value_digest(build.packages)[:16]):
            cells[cell.id] = digest
            solve = partial(_closure, cell, channel.listings(build.packages), bundle.extras)
            solves.append(graph.add(f"Solve what {cell.id} needs", solve, needs=Resources(cores=1)))
    graph.run()
    wanted = {path: record for task in solves for path, record in task.result().items()}
    downloads = {
        path: graph.add(f"Fetch {path}", partial(_obtain, channel, path, record), needs=Resources(downloads=1))
        for path, record in wanted.items()
        if not channel.holds(path)
    }
    graph.run()
    packages = dict(bundle.packages)
    for path, task in downloads.items():
        listing, file = task.result()
        channel.add(path, listing, file)
        packages[path] = BundledPackage(listing.sha256, listing.entry.get("license"))
    channel.records = channel.records.replace(bundle=bundle.replace(cells=cells, packages=packages))


def _closure(cell: CellRecord, listings: Mapping[str, Listing], extras: Sequence[str]) -> dict[str, RepoDataRecord]:
    """Solves against this cell's packages alone: those bundled earlier would hide conda-forge's."""
    names = {listing.name for listing in listings.values()}
    specs = [name for name in (f"tensorflow-{cell.flavour}", f"libtensorflow-{cell.flavour}") if name in names]
    specs += [*cell.install_pins, "pip", *extras] if cell.python else cell.install_pins
    try:
        with storage.scratch("bundle") as trial:
            solved = solver.solve_for_oldest(specs, cell.platform, channel=solver.write_trial_index(trial, listings))
    except solver.Unsolvable as error:
        raise FactoryError(f"cannot bundle {cell.id}, so nothing was changed: {error}") from error
    return {f"{each.subdir}/{each.file_name}": each for each in solved if not is_ours(each.file_name)}


def _obtain(channel: Channel, path: str, record: RepoDataRecord) -> _Found:
    """The entry is conda-forge's, with the corrections to dependencies that it made after the file was built."""
    entry = {key: value for key, value in json.loads(record.to_json()).items() if key not in ("url", "channel", "fn")}
    file = conda_environments.download(record)
    entry["sha256"] = entry.get("sha256") or storage.file_digest(file)  # The oldest packages have only an md5.
    with storage.scratch("bundle") as scratch:
        there = channel.store.fetch(path, scratch / "there")
        if there and storage.file_digest(there) != entry["sha256"]:
            raise FactoryError(f"{channel} holds another file as {path}, so nothing was changed")
    return Listing(entry, conda_package.run_exports(file)), None if there else file
