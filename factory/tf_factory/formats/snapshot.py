"""What is known about official wheels, by sha256, so that planning need not open them."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path

import msgspec

from tf_factory.model import resources
from tf_factory.model.cuda import CudaBuild
from tf_factory.model.values import Value
from tf_factory.model.wheel import WheelFacts
from tf_factory.system import storage

SHIPPED = resources.VARIANTS / "tables" / "wheels.json"


class KnownWheel(Value, frozen=True):
    filename: str
    facts: WheelFacts | None  # None for a wheel without native code


@functools.cache
def shipped() -> dict[str, KnownWheel]:
    return msgspec.json.decode(SHIPPED.read_bytes(), type=dict[str, KnownWheel])


def cuda_of(sha256: str) -> CudaBuild | None:
    known = shipped().get(sha256)
    return known.facts.cuda if known and known.facts else None


def write(path: Path, entries: Mapping[str, KnownWheel]) -> None:
    """It writes one wheel a line, so that a new release is a small diff."""
    ordered = sorted(entries.items(), key=lambda item: item[1].filename)
    lines = [f'"{digest}":{json.dumps(value.to_json(), separators=(",", ":"))}' for digest, value in ordered]
    with storage.replacing(path) as partial:
        partial.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
