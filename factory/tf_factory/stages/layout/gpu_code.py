"""Has a recipe repair and retarget the GPU code of the binaries that it extracts."""

import json
from collections.abc import Iterator, Mapping

from tf_factory.model import gpu_rewrite
from tf_factory.model.binary import Binary
from tf_factory.model.gpu_code import ModuleGroup
from tf_factory.model.gpu_rewrite import Step
from tf_factory.model.package import GPU_CODE_JOB
from tf_factory.stages.layout.draft import Draft
from tf_factory.stages.layout.variant import Variant

# Stands for formats/gpu_code/. Change it when that would make other modules from the same job.
GPU_CODE_REVISION = 1


def add_rewrite(contents: Draft, variant: Variant, targets: Mapping[str, str]) -> None:
    """`targets` gives each binary's place in the package."""
    if not (build := variant.cuda):
        return
    jobs: dict[str, object] = {}
    every_step: dict[ModuleGroup, Step] = {}
    for path, target in targets.items():
        binary = variant.inspection.binaries[path]
        if steps := gpu_rewrite.steps(build.as_in([binary]), variant.is_retargeted):
            jobs[target] = gpu_rewrite.job(binary.gpu_spans, steps)
            every_step |= steps
            contents.relinked[target] = _unchanged(binary, steps)
            contents.extract[target] = contents.extract[target]._replace(executable=True)
            contents.changes |= {f"{path}: {each}" for item in steps.items() for each in _in_words(*item)}
    if jobs:
        contents.write[GPU_CODE_JOB] = json.dumps({"revision": GPU_CODE_REVISION, "files": jobs})
        # It goes by offsets in the files, so it must come before patchelf.
        contents.commands.insert(0, ["python", "-B", "-m", "gpu_code", GPU_CODE_JOB.removeprefix("work/")])
        contents.tools.add("lz4")
        if toolkit := gpu_rewrite.assembler(build, every_step):
            contents.tools.add(f"cuda-nvcc-tools {toolkit}.*")


def _unchanged(binary: Binary, steps: Mapping[ModuleGroup, Step]) -> dict[str, int]:
    """The checksums that the static check holds the result to."""
    changed = {"ptx"} if any(step.repair or step.assemble for step in steps.values()) else set()
    for group, step in steps.items():
        changed |= {f"sm_{each}" for each in {*group.machine_code} ^ {*step.applied_to(group).machine_code}}
    return {name: checksum for name, checksum in binary.checksums.items() if name not in changed}


def _in_words(group: ModuleGroup, step: Step) -> Iterator[str]:
    modules, after = f"{group.count:,} GPU module{'' if group.count == 1 else 's'}", step.applied_to(group)
    for old, new in zip(group.ptx, after.ptx, strict=True):
        if old != new:
            yield f"{modules} repaired, from {old} to {new}"
    if step.assemble:
        yield f"{modules} given machine code for {', '.join(f'sm_{each}' for each in step.assemble)}"
    if dropped := [f"sm_{each}" for each in group.machine_code if each not in after.machine_code]:
        yield f"{modules} without the machine code for {', '.join(dropped)}"
