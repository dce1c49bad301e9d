"""Results as text for people."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tf_factory.model.cell import Cell


def table(rows: Iterable[Sequence[str]]) -> str:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[-1:] = [0]
    return "\n".join(
        "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip() for row in rows
    )


def size(count: int) -> str:
    return (
        f"{count / 1e9:.1f} GB"
        if count >= 1e9
        else f"{count / 1e6:.0f} MB"
        if count >= 1e6
        else f"{count / 1e3:.0f} kB"
    )


def install_specs(cell: Mapping[str, Any], with_python: bool = False) -> list[str]:
    """The first is to be prefixed with `CHANNEL::`, which fails rather than fall back on conda-forge's old packages."""
    name = f"{'tensorflow' if cell['python'] else 'libtensorflow'}-{cell['flavour']}"
    python = [f"python={cell['python']}"] if with_python and cell["python"] else []
    return [f"{name}={cell['tensorflow']}", *python, *cell["install_pins"]]


def channel_options(url: str, bundled: bool) -> list[str]:
    return ["-c", url, *(["--override-channels"] if bundled else ["-c", "conda-forge"])]


def install_command(url: str, cells: Sequence[Mapping[str, Any]], bundled: bool) -> str:
    """For the best of these cells."""
    from tf_factory.model import platforms, versions

    def merit(cell: Mapping[str, Any]) -> tuple[object, ...]:
        native = cell["platform"] == platforms.host().name
        return native, versions.parse(cell["tensorflow"]), bool(cell["cuda"]), not cell["system_cuda"]

    package, *pins = install_specs(max(cells, key=merit))
    return shlex.join(["conda", "install", *channel_options(url, bundled), f"{url}::{package}", *pins])


def fields(values: Mapping[str, object]) -> str:
    def text(value: object) -> str:
        if isinstance(value, dict):
            return "; ".join(f"{key}: {text(inner)}" for key, inner in value.items() if inner)
        return " ".join(value) if isinstance(value, list) else str(value or "none")

    return table((key, text(value)) for key, value in values.items())


def explanations(cells: Iterable["Cell"]) -> str:
    from tf_factory.model import configure_answers

    parts = []
    for cell in cells:
        if target := cell.target:
            settings = "".join(
                f"  {setting}\n      {sentence}\n" for setting, sentence in configure_answers.explain(target)
            )
            parts.append(f"\n{cell.id} is compiled by Bazel {cell.bazel} with {target.compiler}:\n{settings}")
    return "".join(parts) or "\nNo cell is compiled, so there is nothing to answer."
