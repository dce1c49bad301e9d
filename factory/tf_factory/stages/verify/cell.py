"""Verifies one cell to the depth asked for, and raises the levels in the records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf_factory.channel import records
from tf_factory.model import bindings
from tf_factory.model.errors import VerificationError
from tf_factory.model.platforms import PLATFORMS

if TYPE_CHECKING:
    from tf_factory.formats.conda_package import PackageContents

_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Depth:
    """The consumers to run. With none, the verification is static."""

    consumers: Sequence[str]

    @classmethod
    def of(cls, depth: str, named: Sequence[str] = ()) -> "Depth":
        defaults = [name for name, binding in bindings.load().items() if binding.default]
        return cls([] if depth == "static" else list(bindings.load()) if "all" in named else named or defaults)

    def reached_by(self, cell: Mapping[str, Any]) -> bool:
        return set(self.consumers) <= set(cell["verification"]["consumers"])


def refuse(problems: Sequence[str]) -> None:
    if problems:
        more = [f"and {len(problems) - _PROBLEMS_SHOWN} more"] * (len(problems) > _PROBLEMS_SHOWN)
        raise VerificationError("; ".join([*problems[:_PROBLEMS_SHOWN], *more]))


def verify(
    cell: dict[str, Any],
    packages: Mapping[str, tuple[Path, "PackageContents"]],
    package_records: Mapping[str, dict[str, Any]],
    depth: Depth,
) -> None:
    from tf_factory.stages.verify import installed, static

    contents = [each for _, each in packages.values()]
    refuse(list(static.of_cell(contents, PLATFORMS[cell["platform"]], cell["system_cuda"])))
    result = installed.Verification("static")
    if depth.consumers:
        paths = {each.name: path for path, (_, each) in packages.items()}
        payload = paths.get("tensorflow-base") or paths["libtensorflow-base"]
        result = installed.verify_cell(cell, packages, package_records[payload]["facts"], depth.consumers)
    for path in result.installed:
        package_records[path]["verified"] = records.highest(package_records[path]["verified"], result.level)

    earlier = cell.get("verification", {"level": "static", "consumers": [], "passed": [], "skipped": []})
    not_rerun = tuple(f"{name}: " for name in earlier["consumers"] if name not in depth.consumers)
    if not depth.consumers:
        not_rerun = ("",)

    def renewed(key: str, lines: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*lines, *(line for line in earlier[key] if line.startswith(not_rerun))]))

    cell["verification"] = {
        "level": records.highest(earlier["level"], result.level),
        "consumers": sorted({*earlier["consumers"], *depth.consumers}),
        "passed": renewed("passed", ["static: files, links, linkage and metadata", *result.passed]),
        "skipped": renewed("skipped", result.skipped),
    }
