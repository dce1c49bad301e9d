"""What a channel offers, a row for each cell. `channel list` and the channel's page both show this."""

from collections.abc import Mapping
from typing import Any

from tf_factory import report
from tf_factory.channel.channel import Channel
from tf_factory.model import versions

_AXES = ("id", "tensorflow", "platform", "python", "cuda", "cudnn", "flavour", "packages")


def rows(channel: Channel) -> list[dict[str, Any]]:
    """The newest release first. `size` is what its user downloads from this channel, dependencies aside."""

    def row(cell: Mapping[str, Any]) -> dict[str, Any]:
        entries = channel.entries(cell["packages"]).values()
        withdrawn = any(map(channel.is_withdrawn, cell["packages"]))
        return {key: cell[key] for key in _AXES} | {
            "size": sum(entry["size"] for entry in entries if entry["name"] != "tensorflow-headers"),
            "verified": cell["verification"]["level"],
            "passed": cell["verification"]["passed"],
            "skipped": cell["verification"]["skipped"],
            "state": "withdrawn" if withdrawn else "listed" if all(map(channel.shows, cell["packages"])) else "damaged",
            "specs": report.install_specs(cell, with_python=True),
        }

    def newest(cell: Mapping[str, Any]) -> list[object]:
        return [versions.parse(cell[axis] or "0") for axis in ("tensorflow", "cuda", "python")]

    by_platform = sorted(channel.records["cells"].values(), key=lambda cell: cell["platform"])
    return [row(cell) for cell in sorted(by_platform, key=newest, reverse=True)]


def package_rows(channel: Channel) -> list[dict[str, Any]]:
    ours, bundled, superseded = channel.records["packages"], channel.bundled(), channel.superseded()

    def state(path: str) -> str:
        if path not in ours:
            return "bundled" if path in bundled else "foreign"
        return "withdrawn" if channel.is_withdrawn(path) else "superseded" if path in superseded else "listed"

    return [
        {
            "path": path,
            "size": entry.get("size"),
            "verified": ours.get(path, {}).get("verified"),
            "state": state(path),
        }
        for path, entry in channel.entries(sorted({*channel.listed(), *ours})).items()
    ]
