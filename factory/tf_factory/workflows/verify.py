"""Proves a published channel against its records."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from tf_factory.channel import withdrawal
from tf_factory.channel.channel import Channel
from tf_factory.formats import conda_package
from tf_factory.formats.conda_package import PackageContents
from tf_factory.model.errors import FactoryError, VerificationError
from tf_factory.model.outcome import Outcome
from tf_factory.model.package import MARK
from tf_factory.stages.verify import cell as cell_verification
from tf_factory.stages.verify.cell import Depth
from tf_factory.system import machine, progress, storage

_CELLS_AHEAD = 5
_INDEXED = ("name", "version", "build", "build_number", "sha256", "md5", "size", "depends", "constrains")


def verify_channel(channel: Channel, cell_ids: Sequence[str], depth: Depth) -> Iterator[Outcome]:
    """With every cell chosen, it also proves the superseded and the bundled packages."""
    cells = channel.records["cells"]
    whole = len(cell_ids) == len(cells)
    groups = {name: cells[name]["packages"] for name in cell_ids}
    groups |= {path: [path] for path in sorted(channel.superseded()) if whole}
    bundled = channel.bundled() if whole else {}
    pool = ThreadPoolExecutor(machine.cores())
    changed = pool.map(lambda path: _file_problem(channel, path, bundled[path]["sha256"]), bundled)
    problems = [*_index_problems(channel), *filter(None, changed)]
    try:
        yield from _verify_groups(channel, groups, depth, pool)
        cell_verification.refuse(problems)
    except VerificationError as error:
        yield Outcome("the channel", "failed", error=error)
    finally:
        pool.shutdown(cancel_futures=True)
        # Even an interrupted run keeps its levels. But publishing would mend an index, and so hide what was found.
        if not problems:
            channel.publish()


def _verify_groups(
    channel: Channel, groups: Mapping[str, Sequence[str]], depth: Depth, pool: ThreadPoolExecutor
) -> Iterator[Outcome]:
    reading: dict[str, Future[tuple[Path, PackageContents]]] = {}
    in_order = list(groups.values())
    for number, (name, paths) in enumerate(groups.items()):
        # Neighbouring cells share their largest packages. Those of cells far ahead would only fill the memory.
        near = dict.fromkeys(path for each in in_order[number : number + _CELLS_AHEAD] for path in each)
        reading = {path: reading.get(path) or pool.submit(_read, channel, path) for path in near}
        try:
            with progress.step(f"Read the packages of {name}"):
                known = {path: reading[path].result() for path in paths}
            if cell := channel.records["cells"].get(name):
                withdrawn = Outcome.if_withdrawn(name, paths, [channel])
                cell_verification.verify(cell, known, channel.records["packages"], Depth([]) if withdrawn else depth)
                yield withdrawn or Outcome.of(cell, "verified")
        except FactoryError as error:
            yield Outcome(name, "failed", error=error)


def _file_problem(channel: Channel, path: str, sha256: str) -> str | None:
    file, listing = channel.folder / path, channel.listing(path)
    if not file.exists():
        return f"{path} is missing"
    if storage.file_digest(file) != sha256:
        return f"{path} is not the file that was published: its sha256 differs"
    return None if listing and listing.entry.get("sha256") == sha256 else f"the index does not list {path} as it is"


def _read(channel: Channel, path: str) -> tuple[Path, PackageContents]:
    file, record = channel.folder / path, channel.records["packages"][path]
    if problem := _file_problem(channel, path, record["sha256"]):
        raise VerificationError(problem)
    found, listing = conda_package.read(file, record["sha256"]), channel.listing(path)
    assert listing
    for key in _INDEXED:
        if listing.entry.get(key) != found.entry.get(key):
            lost = set(found.entry.get(key, [])) ^ set(listing.entry.get(key, [])) if key[-1] == "s" else ""
            raise VerificationError(f"the index does not give the {key} that {path} has {', '.join(lost)}".strip())
    if listing.run_exports not in (None, found.run_exports):
        raise VerificationError(f"run_exports.json does not give the run exports that {path} has")
    for key, stated in found.origin.items():
        if record[key] != stated:
            raise VerificationError(f"the record of {path} does not give the {key} that the package itself states")
    return file, found


def _index_problems(channel: Channel) -> Iterator[str]:
    for subdir in channel.store.subdirs():
        yield from channel.index(subdir).problems()
    listed, needs = set(channel.listed()), withdrawal.own_needs(channel)
    for path in sorted(listed):
        if channel.is_withdrawn(path):
            yield f"{path} was withdrawn, yet the index lists it; `channel withdraw` takes it out again"
        elif path.endswith(f"_{MARK}.conda") and path not in channel.records["packages"]:
            yield f"{path} has no record of where it came from"
        elif not all(choices & listed for choices in needs.get(path, [])):
            yield f"{path} needs a package of ours that the index does not list"
