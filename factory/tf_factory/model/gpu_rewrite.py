"""What to change in a build's GPU code, so that it loads on every card that it is meant for.

A repair relabels PTX that claims more than it needs. Retargeting gives each module machine code for some cards only.
"""

import functools
from collections.abc import Mapping, Sequence

from tf_factory.model import card_support, cards, gpu_code, versions
from tf_factory.model.binary import Span
from tf_factory.model.cuda import CudaBuild
from tf_factory.model.gpu_code import ModuleGroup, Ptx, number
from tf_factory.model.platforms import PLATFORMS
from tf_factory.model.resources import table
from tf_factory.model.values import Value

_REPAIRED_FROM = ">=12"
# What our ptxas makes needs a CUDA 12 driver, which the machines that older builds are for do not have.
_ASSEMBLED_FROM = ">=11"


class Step(Value, frozen=True, omit_defaults=True):
    """formats/gpu_code/rewrite.py says what each field means."""

    repair: str | None = None
    check_for: str = ""
    keep: tuple[str, ...] | None = None
    assemble: tuple[str, ...] = ()

    def applied_to(self, group: ModuleGroup) -> ModuleGroup:
        kept = (each for each in group.machine_code if self.keep is None or each in self.keep)
        machine_code = tuple(sorted((*kept, *self.assemble), key=number))
        return group.replace(machine_code=machine_code, ptx=_repaired(group.ptx, self.repair))


def _repaired(ptx: Sequence[Ptx], newest: str | None) -> tuple[Ptx, ...]:
    if not newest:
        return tuple(ptx)
    return tuple(Ptx(each.target.rstrip("af"), min(each.version, newest, key=versions.parse)) for each in ptx)


def failing_cards(build: CudaBuild, capabilities: Sequence[str]) -> dict[ModuleGroup, list[str]]:
    """The groups that have PTX which would serve one of these cards, but for how it is labelled."""
    failing: dict[ModuleGroup, list[str]] = {}
    usable = (each for each in capabilities if not card_support.library_obstacle(build, each))
    for capability in usable if versions.within(build.minor, _REPAIRED_FROM) else ():
        driver = card_support.oldest_driver(build, capability)
        for group in gpu_code.needing_ptx(build.code, capability):
            ptx = group.ptx_for(capability)
            loads = ptx and versions.within(ptx.toolkit, f"<={driver}")
            if not loads and any(number(each.target) <= number(capability) for each in group.ptx):
                failing.setdefault(group, []).append(capability)
    return failing


def steps(build: CudaBuild, retarget: bool) -> dict[ModuleGroup, Step]:
    """Leaves out the groups that stay as they are. A retargeted build keeps its PTX fit for later cards too."""
    meant = [each for each in cards.known() if card_support.is_meant_for(build, each)]
    if retarget:
        meant = [each for each in cards.known() if number(each) >= number(build.cards[0])]
    planned = {}
    for group, failing in failing_cards(build, meant).items():
        driver = min((card_support.oldest_driver(build, each) for each in failing), key=versions.parse)
        planned[group] = Step(gpu_code.newest_ptx(driver), str(number(failing[0])))
    for group in build.code if retarget else ():
        planned[group] = _retargeting(group, planned.get(group, Step()), build.cards)
    return {group: step for group, step in planned.items() if step.applied_to(group) != group}


def _retargeting(group: ModuleGroup, repair: Step, capabilities: Sequence[str]) -> Step:
    keep = {each for capability in capabilities if (each := group.machine_code_for(capability))}
    assemble: list[str] = []
    for capability in capabilities if group.role == "whole" else ():
        if not any(gpu_code.runs_on(each, capability) for each in (*keep, *assemble)):
            assemble.append(str(number(capability)))
    if not keep and not group.ptx:
        keep = set(group.machine_code[:1])  # A module may not be empty.
    return repair.replace(keep=tuple(sorted(keep, key=number)), assemble=tuple(assemble))


def job(spans: Sequence[Span], planned: Mapping[ModuleGroup, Step]) -> dict[str, object]:
    """For formats/gpu_code/rewrite.py."""
    groups = [
        {"forms": [group.machine_code, group.ptx], "relocatable": group.role == "part", "step": step.to_json()}
        for group, step in planned.items()
    ]
    return {"spans": spans, "groups": groups}


def assembler(build: CudaBuild, planned: Mapping[ModuleGroup, Step]) -> str | None:
    """The CUDA whose ptxas the steps need. A repair alone is judged by that of the oldest driver which it is for."""
    if any(step.assemble for step in planned.values()):
        return str(table("cards")["assembler"])
    repaired_for = [f"{step.check_for[:-1]}.{step.check_for[-1]}" for step in planned.values() if step.repair]
    return versions.newest(card_support.oldest_driver(build, each) for each in repaired_for)


@functools.cache
def as_packaged(build: CudaBuild, retarget_to: tuple[str, ...] = ()) -> CudaBuild:
    """What a wheel's build is once the factory has packaged it."""
    build = for_cards(build, retarget_to) if retarget_to else build
    if build.xla_crashes_on:
        build = build.replace(xla_crashes_on=tuple(table("cards")["xla_ptx_version"]["mended"]["crashes_on"]))
    planned = steps(build, bool(retarget_to))
    return build.replace(code=gpu_code.merged(planned.get(each, Step()).applied_to(each) for each in build.code))


def for_cards(build: CudaBuild, capabilities: tuple[str, ...]) -> CudaBuild:
    """The build with the floors that retargeting gives it, and its code still as it is."""
    lacking = (group for each in capabilities for group in gpu_code.needing_ptx(build.code, each))
    assembled = any(group.role == "whole" for group in lacking)
    driver = versions.leading(table("cards")["assembler"], 1) if assembled else None
    return build.replace(cards=capabilities, assembled_for_driver=driver)


def retarget_obstacle(build: CudaBuild, capabilities: Sequence[str], platform: str) -> str | None:
    """Why the wheel's code cannot serve these cards."""
    for capability in capabilities:
        found = card_support.verdict(as_packaged(build), capability, platform)
        if found.support == "unsupported":
            return f"the wheel does not serve capability {capability}, since {found.reason}"
        assembler_knows = versions.within(cards.of(capability).toolkit, f"<={table('cards')['assembler']}")
        assembler_fits = versions.within(build.minor, _ASSEMBLED_FROM) and PLATFORMS[platform].system == "Linux"
        if found.support == "jit" and not (assembler_knows and assembler_fits):
            return f"the wheel has only PTX for capability {capability}, and we have no ptxas that fits it"
    return None
