"""How a cell fared."""

from dataclasses import dataclass
from typing import Literal

from tf_factory.model.cell import Cell
from tf_factory.model.errors import FactoryError

Status = Literal["built", "verified", "corrected", "fetched", "up to date", "withdrawn", "skipped", "failed"]


@dataclass(frozen=True)
class Outcome:
    cell: str
    status: Status
    detail: str = ""
    error: FactoryError | None = None

    @classmethod
    def failed(cls, cell: str, error: FactoryError) -> "Outcome":
        return cls(cell, "failed", error=error)

    @classmethod
    def withdrawn(cls, cell: str, what: str) -> "Outcome":
        return cls(cell, "withdrawn", f"{what} is withdrawn until `channel restore` brings it back")

    @classmethod
    def unbuildable(cls, cell: Cell) -> "Outcome":
        reason = f"{cell.reason}" + ("; --from-source compiles it, which takes hours" if cell.target else "")
        return cls.failed(cell.id, FactoryError(reason)) if cell.named else cls(cell.id, "skipped", reason)
