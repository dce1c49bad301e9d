"""Makes the index say what has been learnt since each file was built. It is worked out again at each change."""

from collections.abc import Iterator

from tf_factory.channel import build_numbers
from tf_factory.channel.channel import Channel
from tf_factory.model import ranges
from tf_factory.model.corrections import Corrections, Proof
from tf_factory.model.listing import Listing, Needs
from tf_factory.model.package_names import pip_aliases
from tf_factory.model.ranges import Ranges
from tf_factory.model.records import PackageRecord, Records


def learnt(records: Records) -> Corrections:
    """What the records hold, with this factory's pins and with what the cells' checks have proved."""
    dependents = (record.dependent for record in records.packages.values())
    return records.corrections.with_table(dependents).merged(Corrections(proofs=tuple(proofs(records))))


def proofs(records: Records) -> Iterator[Proof]:
    faulted = {(fault.of, fault.dependency) for fault in records.corrections.faults}
    fragile = ranges.fragile()
    watched = {*fragile, *(name for _, name in faulted)}
    for build in (build for cell in records.cells.values() for build in cell.builds if build.verification.runs):
        named = records.named(build)
        for run in (each for each in build.verification.runs if each.package in named):
            dependent = records.packages[named[run.package]].dependent
            for name in watched & run.dependencies.keys():
                if (dependent.python and name in fragile) or (dependent, name) in faulted:
                    yield Proof(dependent, name, run.dependencies[name].split()[0])


def apply(channel: Channel) -> None:
    records = build_numbers.corrected(channel.records.replace(corrections=learnt(channel.records)))
    allowed, packages = Ranges(records.corrections), dict(records.packages)
    for path, listing in channel.listings(records.packages).items():
        record = packages[path]
        fields: dict[str, object] = {}
        declared = record.declared or listing.needs
        if (added := allowed.added(record.dependent, declared)) != Needs() or record.declared:
            packages[path] = record.replace(declared=declared, added=added)
            needs = declared + added
            fields |= {"depends": list(needs.depends), "constrains": list(needs.constrains)}
        if record.build_number_in_file is not None or listing.build_number != record.build_number:
            fields["build_number"] = record.build_number
        if projects := _projects(record, listing):
            fields["purls"] = [f"pkg:pypi/{name}" for name in projects]
        if fields:
            channel.correct(path, listing, fields)
    channel.records = records.replace(packages=packages)


def _projects(record: PackageRecord, listing: Listing) -> list[str]:
    """The Python projects that it holds. Unless pixi is told, it locks a second copy from the package index."""
    if record.dependent.python:
        return ["tensorflow", *pip_aliases(record.slot.subdir)]
    is_for_python = any(spec.startswith("python ") for spec in listing.depends)
    return [record.wheel.project] if record.wheel and is_for_python else []
