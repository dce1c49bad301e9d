"""How a cell fared."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tf_factory.errors import FactoryError

Status = Literal["built", "verified", "up to date", "skipped", "failed"]


@dataclass(frozen=True)
class Outcome:
    cell: str
    status: Status
    detail: str = ""
    error: FactoryError | None = None

    @classmethod
    def of(cls, record: Mapping[str, Any], status: Status) -> "Outcome":
        verification = record["verification"]
        return cls(record["id"], status, "; ".join([f"verified: {verification['level']}", *verification["skipped"]]))
