"""Adds packages and their records to a channel. Nothing is lost, and the first file under a name stays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tf_factory.channel.channel import Channel
from tf_factory.model.errors import FactoryError
from tf_factory.model.listing import Listing
from tf_factory.model.records import Bundle, PackageRecord, Records
from tf_factory.model.verification import highest
from tf_factory.model.withdrawals import Decisions
from tf_factory.system import storage


@dataclass(frozen=True)
class Delivery:
    """What a build made, or what another channel holds."""

    records: Records
    listings: Mapping[str, Listing]
    fetch: Callable[[str], Path]

    @classmethod
    def of(cls, channel: Channel, scratch: Path) -> "Delivery":
        listings = channel.listings([*channel.listed(), *channel.records.withdrawn])
        return cls(channel.records, listings, lambda path: channel.fetch(path, scratch))


def add(target: Channel, delivery: Delivery, scratch: Path) -> list[str]:
    """Returns the packages that are new to `target`."""
    theirs, ours = delivery.records, target.records
    added = [path for path in delivery.listings if not target.holds(path)]
    for path in added:
        _add_file(target, delivery, path, scratch)
    packages, cells = dict(ours.packages), dict(ours.cells)
    for path, listing in target.listings(theirs.packages).items():
        packages[path] = _record(packages.get(path), theirs.packages[path], listing)
    for name, cell in theirs.cells.items():
        for build in cell.builds:
            if all(path in packages for path in build.packages):
                cells[name] = cells[name].with_build(build) if name in cells else cell.with_only(build)
    decisions = Decisions([*ours.decisions, *theirs.decisions]).to_keep()
    target.records = ours.replace(
        cells=cells,
        packages=packages,
        decisions=decisions,
        bundle=_bundle(ours.bundle, theirs.bundle),
        corrections=ours.corrections.merged(theirs.corrections),
    )
    return added


def _add_file(target: Channel, delivery: Delivery, path: str, scratch: Path) -> None:
    listing = delivery.listings[path]
    (scratch / "there").mkdir(exist_ok=True)
    # A job that was killed, or that is still running, may have left the file and not yet listed it.
    there = target.store.fetch(path, scratch / "there" / Path(path).name)
    if not there:
        target.add(path, listing, delivery.fetch(path))
    elif (sha256 := storage.file_digest(there)) == listing.sha256:
        target.add(path, listing)
    elif path in delivery.records.packages and not target.listing(path):
        from tf_factory.formats import conda_package

        target.add(path, conda_package.read(there, sha256).listing)
    else:
        raise FactoryError(f"{target} holds another file as {path}, so nothing was changed")


def _record(kept: PackageRecord | None, new: PackageRecord, listing: Listing) -> PackageRecord:
    """A level says how far these very bytes were verified."""
    is_same_file = new.sha256 == listing.sha256
    if kept and kept.sha256 == listing.sha256:
        if not is_same_file:
            return kept
        has_read_gpu_code = new.facts and new.facts.cuda and new.facts.cuda.code
        facts = new.facts if has_read_gpu_code else kept.facts
        return kept.replace(
            verified=highest(kept.verified, new.verified), facts=facts, declared=kept.declared or new.declared
        )
    if is_same_file:
        return new
    number = listing.build_number
    return new.replace(sha256=listing.sha256, verified="static", build_number=number, build_number_in_file=None)


def _bundle(ours: Bundle | None, theirs: Bundle | None) -> Bundle | None:
    if not ours or not theirs:
        return ours or theirs
    extras = tuple(sorted({*theirs.extras, *ours.extras}))
    return Bundle(extras, {**theirs.cells, **ours.cells}, {**theirs.packages, **ours.packages})
