"""The forms in which a binary has its GPU kernels, and which of them a driver can load on a card."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from tf_factory.model import versions
from tf_factory.model.resources import table
from tf_factory.model.values import Value


class Ptx(NamedTuple):
    """Portable code, which the driver compiles for the card on first use."""

    target: str  # such as `80`, or `90a` for that one card only
    version: str

    @property
    def toolkit(self) -> str:
        """The oldest CUDA whose driver can read it."""
        known = table("cards")["ptx_versions"].items()
        readers = (toolkit for toolkit, newest in known if versions.within(self.version, f"<={newest}"))
        major, minor = versions.parse(self.version).release
        return next(readers, f"{major + 4}.{minor}")  # Since CUDA 11, the two have mostly been numbered in step.

    def __str__(self) -> str:
        return f"PTX {self.version} for sm_{self.target}"

    def compiles_for(self, capability: str) -> bool:
        return runs_on(self.target, capability) if self.target[-1] in "af" else int(self.target) <= number(capability)


class ModuleGroup(Value, frozen=True, omit_defaults=True):
    """Modules that have their kernels in the same forms.

    The built-in NCCL is one `linked` module without PTX. Where that has no code for the card, the driver compiles and
    links it afresh from its `part`s.
    """

    machine_code: tuple[str, ...]
    ptx: tuple[Ptx, ...]
    count: int
    role: Literal["whole", "linked", "part"] = "whole"

    def machine_code_for(self, capability: str) -> str | None:
        return next((each for each in reversed(self.machine_code) if runs_on(each, capability)), None)

    def ptx_for(self, capability: str) -> Ptx | None:
        return next((each for each in reversed(self.ptx) if each.compiles_for(capability)), None)


def number(capability: str) -> int:
    """Takes `8.6`, or an architecture such as `86` or `90a`."""
    return int(capability.replace(".", "").rstrip("af"))


def runs_on(architecture: str, capability: str) -> bool:
    """Machine code runs on the later cards of its own generation, unless it is marked `a`."""
    made_for, card = number(architecture), number(capability)
    return made_for == card or (made_for // 10 == card // 10 and made_for < card and not architecture.endswith("a"))


def merged(groups: Iterable[ModuleGroup]) -> tuple[ModuleGroup, ...]:
    counts: Counter[ModuleGroup] = Counter()
    for group in groups:
        counts[group.replace(count=0)] += group.count
    ordered = sorted(counts, key=lambda group: (group.role, group.machine_code, group.ptx))
    return tuple(group.replace(count=counts[group]) for group in ordered)


def needing_ptx(groups: Sequence[ModuleGroup], capability: str) -> list[ModuleGroup]:
    """Those that the driver must compile for the card."""
    lacking = [each for each in groups if each.role != "part" and not each.machine_code_for(capability)]
    if any(each.role == "linked" for each in lacking):
        lacking += [each for each in groups if each.role == "part" and not each.machine_code_for(capability)]
    return [each for each in lacking if each.role != "linked"]


def declared(capabilities: Sequence[str], toolkit: str) -> ModuleGroup:
    """For a binary that has not been read. Where its list does not say which has PTX, the newest has."""
    targets = [each.partition("_") for each in capabilities or table("cuda")["unlisted_targets"]]
    architectures = sorted((each for _, _, each in targets), key=number)
    with_ptx = [each for kind, _, each in targets if kind == "compute"] or architectures[-1:]
    return ModuleGroup(tuple(architectures), tuple(Ptx(each, newest_ptx(toolkit)) for each in with_ptx), 1)


def newest_ptx(toolkit: str) -> str:
    """The newest version that a driver for this CUDA reads."""
    known = table("cards")["ptx_versions"]
    return str(known[versions.newest(each for each in known if versions.within(toolkit, f">={each}")) or "7.0"])
