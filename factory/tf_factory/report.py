"""Results as text for people."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any


def table(rows: Iterable[Sequence[str]]) -> str:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[-1:] = [0]
    return "\n".join(
        "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip() for row in rows
    )


def install_command(channel: Path, cells: Sequence[Mapping[str, Any]]) -> str:
    """For the best of these cells. `CHANNEL::name` fails rather than fall back on conda-forge's old packages."""
    from tf_factory import platforms, versions
    from tf_factory.layout.selectors import install_name

    def merit(cell: Mapping[str, Any]) -> tuple[object, ...]:
        native = cell["platform"] == platforms.host().name
        return native, versions.parse(cell["tensorflow"]), bool(cell["cuda"]), not cell["system_cuda"]

    best = max(cells, key=merit)
    name = install_name("tensorflow", bool(best["cuda"]), best["system_cuda"])
    url = channel.as_uri()
    spec = f"{url}::{name}={best['tensorflow']}"
    return shlex.join(["conda", "install", "-c", url, "-c", "conda-forge", spec, *best["install_pins"]])


def fields(values: Mapping[str, object]) -> str:
    def text(value: object) -> str:
        if isinstance(value, dict):
            return "; ".join(f"{key}: {text(inner)}" for key, inner in value.items() if inner)
        return " ".join(value) if isinstance(value, list) else str(value or "none")

    return table((key, text(value)) for key, value in values.items())
