"""Copies in what a channel's cells need from conda-forge, so that it serves machines with no network.

Once a channel is bundled, every later change brings the dependencies of its new cells along.
"""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf_factory.channel import index
from tf_factory.channel.channel import Channel
from tf_factory.model.errors import FactoryError
from tf_factory.system import progress, storage

if TYPE_CHECKING:
    from rattler import RepoDataRecord

NVIDIA_TERMS = (
    "The CUDA and cuDNN packages are NVIDIA's. Their licences, which are inside each package, limit who may pass them "
    "on: read those terms before you offer this channel outside your organisation."
)
_DOWNLOADS_AT_ONCE = 6


def begin(channel: Channel, extras: Sequence[str]) -> set[str]:
    """Has the next `publish` solve each cell afresh, Python cells with `extras`. Returns what is bundled so far."""
    from tf_factory.system import conda

    bundle = channel.records["bundle"] or {"with": [], "packages": {}}
    channel.records["bundle"] = bundle | {"with": sorted({*bundle["with"], *map(conda.spec, extras)}), "cells": {}}
    return set(bundle["packages"])


def has_cuda(channel: Channel) -> bool:
    return any(cell["cuda"] and not cell["system_cuda"] for cell in channel.records["cells"].values())


def complete(channel: Channel) -> None:
    """Adds what is lacking to the channel's next change."""
    bundle = channel.records["bundle"]
    wanted: dict[str, RepoDataRecord] = {}
    for cell in channel.live_cells() if bundle else []:
        if bundle["cells"].get(cell["id"]) != _digest(cell):
            with progress.step(f"Solve what {cell['id']} needs"), storage.scratch("bundle") as trial:
                wanted |= _closure(channel, cell, bundle["with"], trial)
            bundle["cells"][cell["id"]] = _digest(cell)
    if not (lacking := [path for path in wanted if not channel.shows(path)]):
        return
    with (
        progress.step(f"Download {len(lacking)} packages from conda-forge", len(lacking)) as update,
        ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool,
    ):
        obtained = pool.map(lambda path: _obtain(channel, path, wanted[path]), lacking)
        for done, (path, (listing, file)) in enumerate(zip(lacking, obtained, strict=True), 1):
            channel.add(path, listing, file)
            bundle["packages"][path] = {key: listing.entry.get(key) for key in ("sha256", "license")}
            update(done)


def _digest(cell: Mapping[str, Any]) -> str:
    return storage.value_digest(cell["packages"])[:16]


def _closure(channel: Channel, cell: Mapping[str, Any], extras: Sequence[str], trial: Path) -> dict[str, Any]:
    """Solves against this cell's packages alone: those bundled earlier would hide conda-forge's."""
    from tf_factory.system import conda

    entries = channel.entries(cell["packages"])
    index.write_for_solving(trial, entries)
    families = {entry["name"] for entry in entries.values()}
    specs = [f"{family}-{cell['flavour']}" for family in ("tensorflow", "libtensorflow")]
    specs = [spec for spec in specs if spec in families] + cell["install_pins"]
    specs += ["pip", *extras] if cell["python"] else []
    try:
        solved = conda.solve_for_oldest(specs, cell["platform"], channel=trial)
    except conda.Unsolvable as error:
        raise FactoryError(f"cannot bundle {cell['id']}, so nothing was changed: {error}") from error
    return {f"{each.subdir}/{each.file_name}": each for each in solved if not each.url.startswith(trial.as_uri())}


def _obtain(channel: Channel, path: str, record: "RepoDataRecord") -> tuple[index.Listing, Path | None]:
    """The entry is conda-forge's, with the corrections to dependencies that it made after the file was built."""
    from tf_factory.system import conda

    entry = {key: value for key, value in json.loads(record.to_json()).items() if key not in ("url", "channel", "fn")}
    file = conda.download(record)
    entry["sha256"] = entry.get("sha256") or storage.file_digest(file)  # the oldest packages have only an md5
    with storage.scratch("bundle") as scratch:
        there = channel.store.fetch(path, scratch / "there")
        if there and storage.file_digest(there) != entry["sha256"]:
            raise FactoryError(f"{channel} holds another file as {path}, so nothing was changed")
    return index.Listing(entry, index.run_exports(file)), None if there else file
