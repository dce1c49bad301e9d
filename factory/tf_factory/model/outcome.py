"""How a cell fared."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from tf_factory.model.errors import FactoryError

if TYPE_CHECKING:
    from tf_factory.channel.channel import Channel

Status = Literal["built", "verified", "up to date", "withdrawn", "skipped", "failed"]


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

    @classmethod
    def if_withdrawn(cls, cell: str, paths: Iterable[str], channels: Sequence["Channel"]) -> "Outcome | None":
        gone = next((path for path in paths if any(channel.is_withdrawn(path) for channel in channels)), None)
        return cls(cell, "withdrawn", f"it needs {gone}, which `channel restore` brings back") if gone else None
