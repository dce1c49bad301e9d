"""Where the data folders are, and what the compatibility tables say."""

import functools
import hashlib
import tomllib
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the data folders inside the package; a checkout keeps them at its top.
_DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent.parent

BINDINGS = _DATA / "bindings"
RECIPES = _DATA / "recipes"
VARIANTS = _DATA / "variants"


@functools.cache
def table(name: str) -> dict[str, Any]:
    return tomllib.loads((VARIANTS / "tables" / f"{name}.toml").read_text(encoding="utf-8"))


@functools.cache
def folder_digest(*folders: Path, ignored: tuple[str, ...] = ()) -> str:
    digest = hashlib.sha256()
    for folder in folders:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and not {"__pycache__", ".git", *ignored} & set(path.relative_to(folder).parts):
                digest.update(f"{path.relative_to(folder).as_posix()}\0".encode() + path.read_bytes())
    return digest.hexdigest()


def factory_digest() -> str:
    """Changes whenever this factory might make other packages from the same wheel."""
    return folder_digest(_PACKAGE, RECIPES, BINDINGS, VARIANTS / "tables", ignored=("README.md",))


def recipes_digest() -> str:
    return folder_digest(RECIPES, ignored=("README.md",))
