"""Takes packages out of the index and puts them back. Their files stay, so locked environments still install.

The records hold what people decided, and when. What goes along with that is worked out again at each change.
"""

import fnmatch
import time
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from tf_factory.channel import needs
from tf_factory.channel.channel import Channel
from tf_factory.model.errors import InputError, nearest_word


def own_needs(channel: Channel) -> needs.Needs:
    return needs.among(channel.entries(channel.records["packages"]))


def withdraw(channel: Channel, names: Sequence[str]) -> list[str]:
    """Returns all that this takes out of the index. Of a cell, that is what no other cell uses."""
    cells, paths = _chosen(channel, names)
    others = [cell for cell in channel.live_cells() if cell["id"] not in cells]
    shared = {path for cell in others for path in cell["packages"]}
    for name in cells:
        packages = set(channel.records["cells"][name]["packages"])
        if packages <= shared:
            users = ", ".join(cell["id"] for cell in others if packages & set(cell["packages"]))
            raise InputError(f"{name} has no package of its own; withdraw it together with those of {users}")
        paths |= packages - shared
    before = _withdrawn(channel)
    _decide(channel, paths, "withdrawn")
    enforce(channel)
    return sorted(_withdrawn(channel) - before)


def restore(channel: Channel, names: Sequence[str]) -> list[str]:
    """Returns all that this puts back: these, what they need, and what went along with them."""
    cells, paths = _chosen(channel, names)
    paths.update(*(channel.records["cells"][name]["packages"] for name in cells))
    before = _withdrawn(channel)
    _decide(channel, needs.with_dependencies(paths & before, before, own_needs(channel)), "restored")
    enforce(channel)
    return sorted(before - _withdrawn(channel))


def enforce(channel: Channel) -> None:
    """Makes the index agree with the decisions, even after another indexer has listed every file again."""
    withdrawals = channel.records["withdrawals"]
    if not withdrawals:
        return
    named = {path for path, each in withdrawals.items() if each["state"] == "withdrawn"}
    gone = needs.with_dependents(named, own_needs(channel))
    for path in gone | withdrawals.keys():
        subdir, filename = path.split("/")
        if path not in named:
            _record(
                channel, path, "dependent" if path in gone else "restored", withdrawals.get(path, {}).get("time", 0)
            )
        if path in gone:
            channel.index(subdir).remove(filename)
        elif listing := channel.listing(path):
            channel.index(subdir).add(filename, listing)


def _withdrawn(channel: Channel) -> set[str]:
    return set(filter(channel.is_withdrawn, channel.records["withdrawals"]))


def _decide(channel: Channel, paths: Iterable[str], state: str) -> None:
    for path in paths:
        earlier = channel.records["withdrawals"].get(path, {}).get("time", 0)
        _record(channel, path, state, max(time.time_ns() // 1_000_000, earlier + 1))


def _record(channel: Channel, path: str, state: str, decided: int) -> None:
    if listing := channel.listing(path):
        channel.records["withdrawals"][path] = {"state": state, "time": decided, **listing._asdict()}


def _chosen(channel: Channel, names: Sequence[str]) -> tuple[set[str], set[str]]:
    """Cells by id, and packages by name, NAME=VERSION, file name or place in the channel. Each may be a glob."""
    spellings = {}
    for path, record in channel.records["packages"].items():
        file, (_, package, version, _) = PurePosixPath(path), record["slot"]
        spellings[path] = [path, file.name, file.stem, package, f"{package}={version}", f"{package}-{version}"]
    cells: set[str] = set()
    paths: set[str] = set()
    for name in names:
        glob = name.strip().lower().replace("==", "=")
        found = fnmatch.filter(channel.records["cells"], glob)
        files = [] if found else [path for path, words in spellings.items() if fnmatch.filter(words, glob)]
        if not found and not files:
            known = [*channel.records["cells"], *(words[-2] for words in spellings.values())]
            raise InputError(
                f"{name!r} is no cell or package of ours in {channel}; did you mean {nearest_word(glob, set(known))!r}?"
            )
        cells.update(found)
        paths.update(files)
    return cells, paths
