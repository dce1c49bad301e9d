"""The base of every value that is stored as JSON, and the digest that names a value."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, Self

import msgspec


class Value(msgspec.Struct, frozen=True):
    """Immutable, and held to its annotations when it is parsed."""

    @classmethod
    def from_json(cls, parsed: object) -> Self:
        """Raises a ValueError that names the key at fault."""
        return msgspec.convert(parsed, cls, dec_hook=lambda _, text: Path(text))

    def to_json(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self, enc_hook=os.fspath))

    def replace(self, **changes: object) -> Self:
        return msgspec.structs.replace(self, **changes)


def value_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
