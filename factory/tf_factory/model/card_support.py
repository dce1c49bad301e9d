"""Whether a build runs on a card. This is the one rule for inspect, plan, the records, the page and doctor."""

import functools
import itertools
from collections.abc import Sequence
from typing import Literal

from tf_factory.model import cards, cuda, gpu_code, versions
from tf_factory.model.cuda import CudaBuild
from tf_factory.model.gpu_code import ModuleGroup
from tf_factory.model.resources import table
from tf_factory.model.values import Value

Support = Literal["native", "jit", "unsupported"]


class Verdict(Value, frozen=True):
    support: Support
    reason: str
    least_cuda: str | None = None  # that the driver must support
    least_driver: str | None = None


def library_obstacle(build: CudaBuild, capability: str) -> str | None:
    """Why the card cannot work whatever kernels TensorFlow has."""
    if not versions.within(capability, versions.in_force(table("cards")["toolkit_libraries"], build.minor)):
        return f"the cuBLAS of CUDA {build.series} does not run on it"
    if not versions.within(capability, versions.in_force(table("cards")["cudnn"], build.cudnn)):
        return f"cuDNN {build.cudnn} does not run on it"
    if cuda.cudnn_crashes(build.cudnn_floor, capability):
        return f"cuDNN {build.cudnn_floor} crashes on it"
    return None


def is_meant_for(build: CudaBuild, capability: str) -> bool:
    return not build.cards or any(gpu_code.runs_on(each, capability) for each in build.cards)


def oldest_driver(build: CudaBuild, capability: str) -> str:
    """The CUDA of the oldest driver that both knows the card and passes the build's `__cuda` floor."""
    return max(cards.of(capability).toolkit, build.driver_floor_minor, key=versions.parse)


@functools.cache
def verdict(build: CudaBuild, capability: str, platform: str) -> Verdict:
    if not is_meant_for(build, capability):
        return Verdict("unsupported", f"the build is only for capability {', '.join(build.cards)}")
    if obstacle := library_obstacle(build, capability):
        return Verdict("unsupported", obstacle)
    if capability in build.xla_crashes_on:
        return Verdict("unsupported", "XLA crashes when it compiles for it")
    lacking = gpu_code.needing_ptx(build.modules, capability)
    compiled, nccl = ([each for each in lacking if each.role == role] for role in ("whole", "part"))
    if stuck := [each for each in compiled if not each.ptx_for(capability)]:
        targets = sorted({f"sm_{ptx.target}" for each in stuck for ptx in each.ptx})
        why = f"their PTX is for {' and '.join(targets)}" if targets else "they have no PTX"
        return Verdict("unsupported", f"{_share(stuck, build)} have no machine code for it, and {why}")
    toolkits = (ptx.toolkit for each in (*compiled, *nccl) if (ptx := each.ptx_for(capability)))
    least = max([oldest_driver(build, capability), *toolkits], key=versions.parse)
    reason = "all its modules have machine code for it"
    if compiled:
        reason = f"the driver compiles {_share(compiled, build)} on first use"
    if any(each.role == "linked" and not each.machine_code_for(capability) for each in build.modules):
        works = nccl and all(each.ptx_for(capability) for each in nccl)
        reason += "; the driver must first compile its built-in NCCL" if works else "; its built-in NCCL cannot load"
    if not build.code:
        reason += ", going by the targets that it declares"
    return Verdict("jit" if compiled else "native", reason, least, cuda.first_driver(least, platform))


def _share(groups: Sequence[ModuleGroup], build: CudaBuild) -> str:
    count, total = (sum(each.count for each in some if each.role == "whole") for some in (groups, build.modules))
    return "its modules" if count == total else f"{count:,} of its {total:,} modules"


@functools.cache
def verdicts(build: CudaBuild, platform: str) -> dict[str, Verdict]:
    return {capability: verdict(build, capability, platform) for capability in cards.known()}


@functools.cache
def by_card(build: CudaBuild | None, platform: str) -> dict[str, Support] | None:
    return {capability: each.support for capability, each in verdicts(build, platform).items()} if build else None


@functools.cache
def in_short(build: CudaBuild | None, platform: str) -> str:
    """As in `6.0-8.9 native, 9.0-10.3 jit`."""
    runs = itertools.groupby((by_card(build, platform) or {}).items(), key=lambda item: item[1])
    spans = [(support, [capability for capability, _ in items]) for support, items in runs if support != "unsupported"]
    return ", ".join(f"{'-'.join(dict.fromkeys([each[0], each[-1]]))} {support}" for support, each in spans) or "none"
