"""`tf-factory channel`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tf_factory.cli import options, text
from tf_factory.cli.results import conclude
from tf_factory.model.sizes import size_text

if TYPE_CHECKING:
    from tf_factory.channel.channel import Channel
    from tf_factory.model.verification import Depth

_names = click.argument("names", metavar="CELL|PACKAGE...", nargs=-1, required=True)


def _open(address: str | Path) -> "Channel":
    from tf_factory.channel.channel import Channel

    return Channel(address).existing()


def _tell(verb: str, paths: Sequence[str], where: object) -> None:
    click.echo("\n".join([*paths, f"{verb} {text.count(len(paths), 'package')}: {where}"]))


@click.group()
def channel() -> None:
    """List, change, serve and push a channel."""


@channel.command("list")
@options.channel_address
@click.option("--packages", is_flag=True, help="A row for each package, not for each cell.")
@options.json_option
def list_(address: str, packages: bool, as_json: bool) -> None:
    """Show the cells, with their sizes and how far they were verified."""
    from tf_factory.channel import summary

    rows = summary.package_rows(_open(address)) if packages else summary.cell_rows(_open(address))
    if as_json:
        return click.echo(json.dumps([row.to_json() for row in rows], indent=1))
    lines = (
        (
            row.path if isinstance(row, summary.PackageRow) else row.id,
            size_text(row.size),
            row.verified or "-",
            row.state,
        )
        for row in rows
    )
    click.echo(text.table(("Package" if packages else "Cell", "Size", "Verified", "State"), lines))


@channel.command()
@_names
@options.channel_address
def withdraw(names: Sequence[str], address: str) -> None:
    """Take cells or packages out of the index, with all that need them.

    Name them by cell id, package name, NAME=VERSION or file name, or by a glob on those. The files stay.
    """
    from tf_factory.workflows import publish

    opened = _open(address)
    _tell("withdrew", publish.withdraw(opened, names), opened)


@channel.command()
@_names
@options.channel_address
def restore(names: Sequence[str], address: str) -> None:
    """Put back what was withdrawn, with what it needs and what went along."""
    from tf_factory.workflows import publish

    opened = _open(address)
    _tell("restored", publish.restore(opened, names), opened)


@channel.command()
@options.channel_address
@options.only_option
@click.option("--base", metavar="ADDRESS", help="Check that channel's cells. This one gets what to merge into it.")
@click.option("--again", is_flag=True, help="Run cells whose solve has not changed, and retry versions that failed.")
@options.verifies
def refresh(address: str, only: Sequence[str], base: str | None, again: bool, depth: "Depth") -> None:
    """Check the cells with today's dependencies, and correct their ranges in the index.

    With `--verify static`, it only applies the known-bad versions, which takes seconds.
    """
    from tf_factory.channel.channel import Channel
    from tf_factory.stages.plan import expansion
    from tf_factory.workflows import refresh as refreshing

    source = _open(base or address)
    cell_ids = expansion.matching(list(source.records.cells), only)
    outcomes = refreshing.refresh(Channel(address), source if base else None, cell_ids, depth, again)
    conclude(outcomes, must_do_something=False)


@channel.command()
@options.channel_address
@click.option("--with", "extras", multiple=True, metavar="SPEC", help="A further package; repeat for more.")
def bundle(address: str, extras: Sequence[str]) -> None:
    """Copy in the dependencies from conda-forge, for machines with no network."""
    from tf_factory.model.records import NVIDIA_TERMS
    from tf_factory.system import solver
    from tf_factory.workflows import publish

    opened = _open(address)
    _tell("bundled", publish.begin_bundle(opened, list(map(solver.spec, extras))), opened)
    if opened.records.bundles_cuda():
        click.echo(NVIDIA_TERMS)


@channel.command()
@options.channel_folder
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 serves every machine that can reach it.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535), help="0 takes a free one.")
def serve(folder: Path, host: str, port: int) -> None:
    """Serve the channel and its page over HTTP."""
    from tf_factory.channel.serve import serve as run_server

    run_server(_open(folder).folder, host, port, lambda url: click.echo(f"Serving {folder} at {url}"))


@channel.command()
@click.argument("destination")
@options.channel_address
def push(destination: str, address: str) -> None:
    """Add the channel to another: a folder, s3://BUCKET/PREFIX or anaconda:OWNER[/LABEL]."""
    from tf_factory.channel.channel import Channel
    from tf_factory.workflows import publish

    source = _open(address)
    if not destination.startswith("anaconda:"):
        target = Channel(destination)
        return _tell("pushed", publish.merge_into(target, [source]), target)
    from tf_factory.channel import anaconda

    _tell("uploaded or found", anaconda.push(source, destination), destination)
    if specs := anaconda.corrections_not_in_files(source):
        click.echo(f"Its index takes no corrections, so its users must add these themselves: {'; '.join(specs)}")
    if hidden := anaconda.to_remove(source):
        click.echo(f"Only deleting hides a file there. If it has these, use `anaconda remove`: {' '.join(hidden)}")


@channel.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@options.channel_address
def merge(sources: Sequence[str], address: str) -> None:
    """Add other channels to this one. A folder of channels means all of them."""
    from tf_factory.channel.channel import RECORDS, Channel
    from tf_factory.workflows import publish

    def channels_in(source: str) -> list[Channel]:
        inside = [] if Path(source, RECORDS).exists() else sorted(Path(source).glob(f"*/{RECORDS}"))
        return [_open(records.parent) for records in inside] or [_open(source)]

    target = Channel(address)
    _tell("merged", publish.merge_into(target, [each for source in sources for each in channels_in(source)]), target)
