"""The conda commands that we print."""

import shlex

from tf_factory.model.records import CellRecord


def specs(cell: CellRecord, with_python: bool = False) -> list[str]:
    """The first is to be prefixed with `CHANNEL::`, which fails rather than fall back on conda-forge's old packages."""
    python = [f"python={cell.python}"] if with_python and cell.python else []
    return [f"{cell.selector}={cell.tensorflow}", *python, *cell.install_pins]


def channel_options(url: str, bundled: bool) -> list[str]:
    return ["-c", url, *(["--override-channels"] if bundled else ["-c", "conda-forge"])]


def for_cell(url: str, cell: CellRecord, bundled: bool) -> str:
    package, *pins = specs(cell)
    return shlex.join(["conda", "install", *channel_options(url, bundled), f"{url}::{package}", *pins])
