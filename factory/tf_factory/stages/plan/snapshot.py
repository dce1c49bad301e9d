"""What is known about official wheels, by sha256, so that planning need not open them."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tf_factory.formats.wheel.facts import WheelFacts
from tf_factory.model import resources
from tf_factory.system import storage

SHIPPED = resources.VARIANTS / "tables" / "wheels.json"


@functools.cache
def shipped() -> dict[str, Any]:
    """sha256 -> {filename, facts}. The facts are null for a wheel without native code."""
    return dict(json.loads(SHIPPED.read_bytes()))


def entry(filename: str, facts: WheelFacts | None) -> dict[str, Any]:
    return {"filename": filename, "facts": facts and dataclasses.asdict(facts)}


def write(path: Path, entries: Mapping[str, Any]) -> None:
    """One wheel a line, so that a new release is a small diff."""
    ordered = sorted(entries.items(), key=lambda item: item[1]["filename"])
    lines = [f'"{digest}":{json.dumps(value, separators=(",", ":"))}' for digest, value in ordered]
    with storage.replacing(path) as partial:
        partial.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
