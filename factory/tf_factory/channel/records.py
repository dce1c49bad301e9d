"""What a channel remembers of each package and cell, and the build numbers that follow from it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tf_factory import __version__
from tf_factory.model import resources

if TYPE_CHECKING:
    from tf_factory.model.cell import Cell
    from tf_factory.model.package import Package

# From least to most.
LEVELS = {
    "static": "Files, links, linkage and metadata were checked. Nothing was run.",
    "emulated": "A C program ran on it under qemu.",
    "installed": "It was installed afresh, and ran on the CPU.",
    "simulated-gpu": "It also loaded every CUDA library and listed a simulated GPU. No kernel ran.",
    "gpu": "Kernels ran on a real GPU, and gave the CPU's results.",
}
_SIBLINGS = 10


def package_record(package: "Package", build_number: int) -> dict[str, Any]:
    return {
        "slot": [package.subdir, package.name, package.version, package.label],
        "build_number": build_number,
        "python": package.python,
        "wheel": package.wheel and package.wheel.pin(),
        "changes": sorted(package.contents.changes),
        "facts": dict(package.facts),
        "factory": {"version": __version__, "digest": resources.factory_digest()[:16]},
        "verified": "static",
    }


def cell_record(cell: "Cell", inputs: str, packages: Sequence["Package"]) -> dict[str, Any]:
    described = {
        key: value for key, value in cell.summary().items() if key not in ("route", "reason", "bazel", "nearest")
    }
    paths = [package.path for package in packages]
    return {
        **described,
        "flavour": cell.flavour,
        "inputs": inputs,
        "install_pins": list(cell.install_pins),
        "packages": paths,
    }


def next_build_number(package: "Package", others: Iterable[Mapping[str, Any]]) -> int:
    """Above every build that it supersedes.

    Libraries that differ only in coming from another Python's wheel are siblings. They count down from the first,
    which so stays the one that C users get.
    """
    new = package_record(package, 0)
    rivals = [record for record in others if record["slot"] == new["slot"]]
    if not rivals:
        return package.rank * 1000 + _SIBLINGS - 1
    generation = int(max(record["build_number"] for record in rivals)) // _SIBLINGS
    current = [record for record in rivals if record["build_number"] // _SIBLINGS == generation]
    siblings = all(each["factory"] == new["factory"] and each["python"] != new["python"] for each in current)
    if siblings and len(current) < _SIBLINGS:
        return int(min(record["build_number"] for record in current)) - 1
    return (generation + 2) * _SIBLINGS - 1


def highest(*levels: str) -> str:
    return max(levels, key=list(LEVELS).index)


def thoroughness(verification: Mapping[str, Any]) -> tuple[int, int]:
    return list(LEVELS).index(verification["level"]), len(verification["consumers"])
