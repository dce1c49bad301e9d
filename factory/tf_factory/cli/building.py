"""The commands that start from a matrix."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tf_factory import report
from tf_factory.cli import options
from tf_factory.cli.results import conclude
from tf_factory.model.errors import FactoryError, InputError

if TYPE_CHECKING:
    from tf_factory.stages.plan.selection import Selection
    from tf_factory.stages.verify.cell import Depth
    from tf_factory.system.package_index import Index


@click.command()
@options.selects_cells
@options.json_option
@click.option("--explain", is_flag=True, help="Say what each source cell answers to ./configure, and why.")
def plan(selection: "Selection", index: "Index", as_json: bool, explain: bool) -> None:
    """Show each cell's route: wheel, source or none."""
    cells = selection.cells(index)
    if as_json:
        click.echo(json.dumps([cell.summary() for cell in cells], indent=1))
    else:
        click.echo(report.table((c.id, c.route, c.wheel.filename if c.wheel else f"{c.reason}") for c in cells))
    if explain:
        click.echo(report.explanations(cells), err=as_json)
    if impossible := [cell for cell in cells if cell.named and cell.route == "none"]:
        others = f" (and {len(impossible) - 1} more)" * (len(impossible) > 1)
        raise FactoryError(f"{impossible[0].id}{others} cannot be built: {impossible[0].reason}")


@click.command()
@options.selects_cells
@click.option("--update", is_flag=True, help="Replace the lock with what the index offers now.")
def lock(selection: "Selection", index: "Index", update: bool) -> None:
    """Pin each cell to file names and hashes."""
    from tf_factory.formats import lock_file as lock_files

    path, matrix = selection.lock_path(), selection.matrix()
    if not path or selection.wheels or selection.libtensorflow or selection.only:
        raise InputError("lock takes a matrix file or --lock FILE, and none of --wheel, --libtensorflow and --only")
    if path.exists() and not update:
        click.echo(f"{path} pins {len(lock_files.read(path, matrix))} cells and stays as it is; --update renews it")
        return
    index.refresh = True
    cells = selection.unlocked_cells(matrix, index)
    lock_files.write(path, matrix, cells, index)
    click.echo(f"{path} pins {len(cells)} cells")


@click.command()
@options.selects_cells
@click.option("--out", required=True, type=options.PATH, help="The folder for the recipes.")
@options.engine
def render(selection: "Selection", index: "Index", out: Path, engine: str) -> None:
    """Write recipes that build without the factory."""
    from tf_factory.stages.build.builders import BUILDERS
    from tf_factory.workflows import pipeline

    cells = selection.cells(index)
    if buildable := [cell for cell in cells if cell.route != "none"]:
        for folder in pipeline.render(buildable, out, index, BUILDERS[engine]):
            click.echo(folder)
    conclude([pipeline.unbuildable(cell) for cell in cells if cell.route == "none"], must_do_something=not buildable)


@click.command()
@options.selects_cells
@options.channel_folder
@click.option("--base", metavar="ADDRESS", help="The channel that this one will be pushed to. Its cells are skipped.")
@options.engine
@options.from_source
@options.verifies
def build(
    selection: "Selection",
    index: "Index",
    folder: Path,
    base: str | None,
    engine: str,
    from_source: bool,
    depth: "Depth",
) -> None:
    """Build, verify and publish the cells."""
    from tf_factory.channel.channel import Channel
    from tf_factory.stages.build.builders import BUILDERS
    from tf_factory.workflows import pipeline

    channel, cells = Channel(folder), selection.cells(index)
    published = Channel(base) if base else None
    outcomes = list(pipeline.build(cells, channel, published, index, BUILDERS[engine], depth, from_source))
    conclude(outcomes)
    ready = {each.cell for each in outcomes if each.status in ("built", "up to date")}
    if done := [cell for cell in channel.live_cells() if cell["id"] in ready]:
        click.echo(f"\n{report.install_command(channel.folder.as_uri(), done, bool(channel.records['bundle']))}")


@click.command()
@options.selects_cells
@click.option("--out", default=".", type=options.PATH, help="The folder for the tarballs.  [default: this one]")
@click.option("--with-cuda", is_flag=True, help="Put the CUDA libraries in too. NVIDIA's licences apply to them.")
@options.from_source
@options.verifies
def export(
    selection: "Selection", index: "Index", out: Path, with_cuda: bool, from_source: bool, depth: "Depth"
) -> None:
    """Write libtensorflow as a tarball that works without conda."""
    from tf_factory.workflows import export as tarballs

    if out.exists() and not out.is_dir():
        raise InputError(f"--out takes a folder, and {out} is not one")
    conclude(list(tarballs.export(tarballs.cells(selection, index), out, index, depth, with_cuda, from_source)))


COMMANDS = [plan, lock, render, build, export]
