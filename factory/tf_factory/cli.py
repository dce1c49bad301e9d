"""The command line. Stages are imported when a command needs them, so that `--help` is instant."""

import errno
import functools
import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tf_factory import __version__, report
from tf_factory.errors import FactoryError, InputError, nearest_word

if TYPE_CHECKING:
    from tf_factory.outcome import Outcome
    from tf_factory.selection import Selection
    from tf_factory.upstream.index import Index
    from tf_factory.verify.cell import Depth

_PATH = click.Path(path_type=Path)
_AXES = {
    "tensorflow": "Releases: 2.22.1, 2.19 (its newest patch), '>=2.18', latest or all.  [default: latest]",
    "platform": "linux-64, linux-aarch64, osx-arm64, osx-64, win-64 or all.  [default: this one]",
    "python": "Versions such as 3.12, a range, or all.  [default: this one]",
    "cuda": "none, auto (what the official wheel has) or a version.  [default: none,auto]",
    "cudnn": "A version.  [default: the one that fits]",
}
_SOURCE_OPTIONS = {
    "compute_capabilities": "numbers or card names.",
    "cpu": "a level such as x86_64_v3, or a core such as cortex-a53.",
    "cxx11_abi": "true or false.",
    "tensorrt": "true, or where it is.",
    "rocm": "true, or where it is.",
    "compiler": "gcc or clang, with a version if you like, or a path.",
    "patches": "a patch file; repeat for more.",
    "bazel_options": "an option for `bazel build`; repeat for more.",
    "source": "TensorFlow's source, as an archive, a folder or an address.",
    "source_sha256": "its hash.",
    "nccl_source": "NCCL's source, to compile even if conda-forge has one.",
    "bazel": "your own Bazel or Bazelisk.",
    "cuda_path": "your own CUDA toolkit.",
    "jobs": "how many at once.  [default: what memory allows]",
    "remote_cache": "Bazel's remote cache.",
    "remote_executor": "Bazel's remote execution service.",
}
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_only_option = click.option("--only", multiple=True, metavar="GLOB", help="Only the cells whose id matches.")


def _selects_cells(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def with_selection(**given: Any) -> None:
        from tf_factory.selection import Selection
        from tf_factory.upstream.index import Index

        axes = {axis: ",".join(texts) if (texts := given.pop(axis)) else None for axis in _AXES}
        keys = ("matrix_file", "only", "system_cuda", "wheels", "lock_file", "libtensorflow")
        options = {key: given.pop(key) for key in _SOURCE_OPTIONS}
        selection = Selection(axes=axes, options=options, **{key: given.pop(key) for key in keys})
        command(selection, Index(given.pop("refresh")), **given)

    options = [
        click.argument("matrix_file", metavar="[MATRIX.yaml]", required=False, type=_PATH),
        *(click.option(f"--{axis}", multiple=True, metavar="LIST", help=text) for axis, text in _AXES.items()),
        _only_option,
        click.option("--system-cuda", is_flag=True, help="Use the machine's own CUDA and cuDNN, not conda's."),
        click.option("--wheel", "wheels", multiple=True, type=_PATH, help="Package this wheel, not the official one."),
        click.option("--libtensorflow", type=_PATH, help="Package this tarball or bazel-bin folder as libtensorflow."),
        *(
            click.option(f"--{key.replace('_', '-')}", multiple=True, metavar="VALUE", help=f"From source: {text}")
            for key, text in _SOURCE_OPTIONS.items()
        ),
        click.option("--lock", "lock_file", type=_PATH, help="The lock file.  [default: MATRIX.lock]"),
        click.option("--refresh", is_flag=True, help="Ask the package index again, however recent its last answer."),
    ]
    return functools.reduce(lambda function, option: option(function), reversed(options), with_selection)


def _verifies(command: Callable[..., None]) -> Callable[..., None]:
    @click.option("--verify", type=click.Choice(["full", "static"]), default="full", help="static installs nothing.")
    @click.option("--consumers", default="", metavar="LIST", help="Which checks to run, or all.  [default: c,python]")
    @functools.wraps(command)
    def with_depth(*arguments: Any, verify: str, consumers: str, **given: Any) -> None:
        from tf_factory import bindings
        from tf_factory.verify.cell import Depth

        named = consumers.lower().replace(",", " ").split()
        for name in set(named) - {*bindings.load(), "all"}:
            raise InputError(f"{name!r} is not a consumer; did you mean {nearest_word(name, bindings.load())!r}?")
        command(*arguments, depth=Depth.of(verify, named), **given)

    return with_depth


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="tf-factory")
def commands() -> None:
    """Turn a matrix of TensorFlow variants into a verified conda channel."""


@commands.command()
@_selects_cells
@_json_option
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


@commands.command()
@_selects_cells
@click.option("--update", is_flag=True, help="Replace the lock with what the index offers now.")
def lock(selection: "Selection", index: "Index", update: bool) -> None:
    """Pin each cell to file names and hashes."""
    from tf_factory import lock as lock_files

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


@commands.command()
@_selects_cells
@click.option("--out", required=True, type=_PATH, help="The folder for the recipes.")
def render(selection: "Selection", index: "Index", out: Path) -> None:
    """Write recipes that build under plain `conda build`."""
    from tf_factory import pipeline

    cells = selection.cells(index)
    if buildable := [cell for cell in cells if cell.route != "none"]:
        for folder in pipeline.render(buildable, out, index):
            click.echo(folder)
    _conclude([pipeline.unbuildable(cell) for cell in cells if cell.route == "none"], nothing_done=not buildable)


@commands.command()
@_selects_cells
@click.option("--channel", "folder", default="channel", show_default=True, type=_PATH, help="The channel's folder.")
@click.option("--engine", type=click.Choice(["conda-build"]), default="conda-build", expose_value=False)
@click.option("--from-source", is_flag=True, help="Compile the cells that have no wheel, which takes hours.")
@_verifies
def build(selection: "Selection", index: "Index", folder: Path, from_source: bool, depth: "Depth") -> None:
    """Build, verify and publish the cells."""
    from tf_factory import pipeline
    from tf_factory.channel import Channel

    channel = Channel(folder)
    outcomes = list(pipeline.build(selection.cells(index), channel, index, depth, from_source))
    done = [channel.records["cells"][each.cell] for each in outcomes if each.status not in ("failed", "skipped")]
    _conclude(outcomes, nothing_done=not done)
    click.echo(f"\n{report.install_command(channel.folder, done)}")


@commands.command()
@click.argument("wheel", required=False, type=_PATH)
@_json_option
@click.option("--snapshot", type=_PATH, help="Instead, write what planning needs of every official wheel to this file.")
def inspect(wheel: Path | None, as_json: bool, snapshot: Path | None) -> None:
    """Show what a wheel's binaries say: CUDA, cuDNN, GPU targets and floors."""
    from tf_factory import storage
    from tf_factory.wheel import archive
    from tf_factory.wheel import inspect as inspection

    if snapshot:
        from tf_factory.upstream import catalog, index

        catalog.of_index(index.Index(refresh=True)).write_snapshot(snapshot)
        return
    if not wheel:
        raise click.UsageError("Missing argument 'WHEEL'.")
    with archive.open_wheel(wheel) as opened, storage.scratch("inspect") as unpacked:
        summary = inspection.inspect(opened, unpacked).summary()
    click.echo(json.dumps(summary, indent=1) if as_json else report.fields(summary))


@commands.command()
@click.option("--channel", "folder", default="channel", show_default=True, type=_PATH, help="The channel's folder.")
@_only_option
@click.option("--prefix", type=_PATH, help="Check this environment, installed from the channel, not a fresh one.")
@_verifies
def verify(folder: Path, only: tuple[str, ...], prefix: Path | None, depth: "Depth") -> None:
    """Check a channel's packages, then install and use them."""
    from tf_factory import plan as planning
    from tf_factory.channel import Channel
    from tf_factory.verify import installed
    from tf_factory.verify.channel import verify_channel

    channel = Channel(folder)
    if not channel.records["cells"]:
        raise InputError(f"{folder} is not a channel that tf-factory has published to")
    if prefix:
        result = installed.verify_prefix(prefix, channel, depth.consumers)
        click.echo("\n".join([*result.passed, *(f"skipped {each}" for each in result.skipped)]))
        click.echo(f"verified: {result.level}")
        return
    channel = Channel(folder)  # read again under the lock
    with channel.exclusive():
        outcomes = list(verify_channel(channel, planning.matching(list(channel.records["cells"]), only), depth))
    _conclude(outcomes, nothing_done=False)


@commands.command()
@click.option("--channel", type=_PATH, help="Choose from this channel, not from upstream's releases.")
@click.option("--driver", metavar="V", help="Another machine's NVIDIA driver, or none.")
@click.option("--capability", multiple=True, metavar="X.Y", help="Its GPUs, as capabilities or card names.")
@click.option("--platform", metavar="P", help="Its platform.")
@click.option("--cpu", metavar="NAME", help="Its processor, such as no-avx or haswell.")
@click.option("--cuda", metavar="V", help="A CUDA version that may not change.")
@click.option("--cudnn", metavar="V", help="A cuDNN version that may not change.")
@click.option("--for", "consumer", type=click.Choice(["python", "c", "julia"], case_sensitive=False), default="python")
@click.option("--prefix", type=_PATH, help="Examine this environment, ours or made by pip.")
@click.option("--benchmark", is_flag=True, help="Train a small CNN on the CPU and the GPU, and show the ratio.")
@click.option("--environment", is_flag=True, help="Print an environment.yml.")
@_json_option
def doctor(
    channel: Path | None,
    prefix: Path | None,
    consumer: str,
    benchmark: bool,
    environment: bool,
    as_json: bool,
    **machine: Any,
) -> None:
    """Say which build fits a machine, or why an environment fails on it."""
    from tf_factory.doctor import host, visit

    if environment and (prefix or benchmark):
        raise InputError("--environment is for advice on what to install, so not with --prefix or --benchmark")
    described = host.described(*(machine[key] for key in ("driver", "capability", "platform", "cpu", "cuda", "cudnn")))
    prefix = prefix or (visit.active_environment() if benchmark else None)
    result = visit.examine(described, prefix) if prefix else visit.recommend(described, consumer, channel)
    if benchmark and prefix:
        result.findings += visit.benchmark(prefix)
    click.echo(result.as_json() if as_json else result.as_environment_file() if environment else result.as_text())
    if environment and result.build_command:
        click.echo(f"First build the channel: {result.build_command}", err=True)
    if not result.healthy:
        sys.exit(1)


def _conclude(outcomes: Iterable["Outcome"], nothing_done: bool) -> None:
    outcomes = list(outcomes)
    if outcomes:
        click.echo(report.table((each.cell, each.status, each.detail) for each in outcomes))
    if failed := [each for each in outcomes if each.error]:
        cells_by_cause: dict[str, list[str]] = {}
        for each in failed:
            cells_by_cause.setdefault(str(each.error), []).append(each.cell)
        kind = InputError if all(isinstance(each.error, InputError) for each in failed) else FactoryError
        raise kind("\n".join(f"{', '.join(cells)}: {cause}" for cause, cells in cells_by_cause.items()))
    if nothing_done:
        raise FactoryError(f"no cell has a wheel to build from: {outcomes[0].detail}")


def main() -> None:
    try:
        commands(prog_name="tf-factory")
    except FactoryError as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(error.exit_status)
    except OSError as error:
        cause = "the disk is full (no space left on device)" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error
        where = f", writing {error.filename2 or error.filename}" if cause is not error and error.filename else ""
        click.echo(f"error: {cause}{where}", err=True)
        sys.exit(1)
