"""The consumers in bindings/: one folder each, described by its binding.toml."""

import functools
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tf_factory import resources


@dataclass(frozen=True)
class Binding:
    folder: Path
    needs: Literal["libtensorflow", "tensorflow", "tensorflow-devel"]  # what must be installed for its check
    tools: Sequence[str] = ()  # conda specs, installed apart from the environment under test
    default: bool = False  # whether every full verification runs it
    activation: Mapping[str, str] = field(default_factory=dict)  # variable -> path in the prefix


@functools.cache
def load() -> dict[str, Binding]:
    return {
        path.parent.name: Binding(path.parent, **tomllib.loads(path.read_text("utf-8")))
        for path in sorted(resources.BINDINGS.glob("*/binding.toml"))
    }
