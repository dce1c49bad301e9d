"""Adds one channel to another. Nothing is lost, and the first file under a name stays."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_factory.channel import records
from tf_factory.channel.channel import Channel
from tf_factory.model.errors import FactoryError
from tf_factory.system import storage


def merge(sources: Sequence[Channel], target: Channel) -> list[str]:
    """Returns the packages that are new to `target`. They all appear in one step."""
    with storage.scratch("merge") as scratch:
        return target.change(lambda: [path for source in sources for path in _add(source, target, scratch)])


def _add(source: Channel, target: Channel, scratch: Path) -> list[str]:
    theirs, ours = copy.deepcopy(source.records), target.records
    paths = dict.fromkeys([*source.listed(), *theirs["withdrawals"]])
    added = [path for path in paths if not target.listing(path)]
    for path in added:
        _add_file(source, target, path, scratch)
    for path, record in theirs["packages"].items():
        if listing := target.listing(path):
            _add_record(ours["packages"], path, record, listing.entry)
    for name, cell in theirs["cells"].items():
        if all(map(target.listing, cell["packages"])):
            ours["cells"][name] = _better(ours["cells"].get(name), cell, target)
    for path, decision in theirs["withdrawals"].items():
        listing = target.listing(path)
        if listing and decision["time"] > ours["withdrawals"].get(path, {}).get("time", 0):
            ours["withdrawals"][path] = decision | listing._asdict()
    if bundle := theirs["bundle"]:
        own = ours["bundle"] or bundle
        merged = {key: bundle[key] | own[key] for key in ("packages", "cells")}
        ours["bundle"] = merged | {"with": sorted({*bundle["with"], *own["with"]})}
    return added


def _add_file(source: Channel, target: Channel, path: str, scratch: Path) -> None:
    listing = source.listing(path)
    assert listing
    (scratch / "there").mkdir(exist_ok=True)
    # A job that was killed, or that is still running, may have left the file and not yet listed it.
    there = target.store.fetch(path, scratch / "there" / Path(path).name)
    if not there:
        target.add(path, listing, source.fetch(path, scratch))
    elif (sha256 := storage.file_digest(there)) == listing.entry.get("sha256"):
        target.add(path, listing, None)
    elif path in source.records["packages"]:
        from tf_factory.formats import conda_package

        target.add(path, conda_package.read(there, sha256).listing, None)
    else:
        raise FactoryError(f"{target} holds another file as {path}, so nothing was changed")


def _add_record(known: dict[str, Any], path: str, record: dict[str, Any], entry: Mapping[str, Any]) -> None:
    """A level says how far these very bytes were verified."""
    level = record["verified"] if record["sha256"] == entry["sha256"] else "static"
    kept = known.get(path, {})
    if kept.get("sha256") == entry["sha256"]:
        record, level = kept, records.highest(level, kept["verified"])
    known[path] = record | {"verified": level, "sha256": entry["sha256"], "build_number": entry["build_number"]}


def _better(old: dict[str, Any] | None, new: dict[str, Any], channel: Channel) -> dict[str, Any]:
    """Of two builds of a cell, the later one, which must also be the one that solvers take."""
    if not old:
        return new
    if old["packages"] == new["packages"]:
        ranked = max((new["verification"], old["verification"]), key=records.thoroughness)
        return new | {"verification": ranked}

    def own_entries(cell: Mapping[str, Any], other: Mapping[str, Any]) -> dict[tuple[str, ...], dict[str, Any]]:
        entries = channel.entries(path for path in cell["packages"] if path not in other["packages"])
        return {tuple(channel.records["packages"][path]["slot"]): entry for path, entry in entries.items()}

    before, after = own_entries(old, new), own_entries(new, old)
    times = [max((entry.get("timestamp", 0) for entry in each.values()), default=0) for each in (before, after)]
    if times[0] > times[1]:
        return old
    for slot in before.keys() & after.keys():
        if after[slot]["build_number"] < before[slot]["build_number"]:
            raise FactoryError(
                f"{channel} has an older build of {new['id']} that solvers would still prefer, so nothing was "
                f"changed. Build it into a new folder with `--base {channel}`, which numbers it above that one"
            )
    return new
