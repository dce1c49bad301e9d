"""Where the data folders are, and what the compatibility tables say."""

import functools
import tomllib
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parent.parent
# A wheel carries the data folders inside the package; a checkout keeps them at its top.
_DATA = PACKAGE / "data" if (PACKAGE / "data").is_dir() else PACKAGE.parent.parent

BINDINGS = _DATA / "bindings"
RECIPES = _DATA / "recipes"
VARIANTS = _DATA / "variants"


@functools.cache
def table(name: str) -> dict[str, Any]:
    return tomllib.loads((VARIANTS / "tables" / f"{name}.toml").read_text(encoding="utf-8"))
