"""What a channel's index says of one package."""

from collections.abc import Mapping
from typing import Any

from tf_factory.model.values import Value


class Listing(Value, frozen=True):
    entry: Mapping[str, Any]  # as it stands in repodata, with any keys that other indexers add
    run_exports: Mapping[str, list[str]] | None  # None where nobody has read them

    @property
    def name(self) -> str:
        return str(self.entry["name"])

    @property
    def version(self) -> str:
        return str(self.entry["version"])

    @property
    def build(self) -> str:
        return str(self.entry["build"])

    @property
    def build_number(self) -> int:
        return int(self.entry["build_number"])

    @property
    def depends(self) -> list[str]:
        return list(self.entry.get("depends", ()))

    @property
    def constrains(self) -> list[str]:
        return list(self.entry.get("constrains", ()))

    @property
    def size(self) -> int:
        return int(self.entry.get("size", 0))

    @property
    def sha256(self) -> str:
        """Empty for the oldest packages, which have only an md5."""
        return str(self.entry.get("sha256", ""))

    def with_build_number(self, number: int) -> "Listing":
        return self.replace(entry={**self.entry, "build_number": number})
