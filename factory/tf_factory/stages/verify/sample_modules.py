"""Takes one small kernel out of an installed TensorFlow, as it was packaged and retargeted, for a real GPU to run."""

import re
from collections.abc import Iterator
from pathlib import Path

from tf_factory.formats import binaries
from tf_factory.formats.gpu_code import fatbin, rewrite
from tf_factory.model import gpu_rewrite
from tf_factory.model.binary import Span
from tf_factory.model.cuda import CudaBuild
from tf_factory.model.gpu_code import ModuleGroup, Ptx
from tf_factory.stages.verify import driver_judge
from tf_factory.stages.verify.consumers import Subject

# bindings/cards/launch.py launches this one, which must have the eleven parameters that it passes.
_KERNEL = re.compile(rb"\.entry (Abs_GPU_DT_FLOAT_DT_FLOAT_kernel)\([^)]*\1_param_10\s*\)")
_LARGEST = 1 << 16


def write(subject: Subject, capability: str, folder: Path) -> list[str]:
    """Returns the names of the files. There are none for a release without small kernels."""
    build, module = subject.facts.cuda, next(_modules_with_kernel(subject.prefix), None)
    if not build or not module:
        return []
    names = ["packaged.fatbin", "retargeted.fatbin"]
    for name in names:
        (folder / name).write_bytes(module)
    return names if _retarget(folder / names[1], build, capability, subject.platform.name) else names[:1]


def _modules_with_kernel(prefix: Path) -> Iterator[bytes]:
    patterns = ("libtensorflow_cc.so.2", "python/_pywrap_tensorflow_internal.so")
    for path in (path for each in patterns for path in prefix.glob(f"lib/python3.*/site-packages/tensorflow/{each}")):
        binary = binaries.read(path)
        with path.open("rb") as stream:
            spans = binary.gpu_spans if binary else ()
            for place in (each for span in spans for each in fatbin.find(stream.fileno(), span.start, span.end)):
                entries = fatbin.read(stream.fileno(), place) if place.size < _LARGEST else []
                if any(_KERNEL.search(each.content()) for each in entries if each.kind == fatbin.PTX):
                    stream.seek(place.start)
                    yield stream.read(place.size)


def _retarget(module: Path, build: CudaBuild, capability: str, platform: str) -> bool:
    """It takes the same steps as a recipe does."""
    forms = fatbin.forms(fatbin.entries_in(str(module)))
    group = ModuleGroup(forms.machine_code, tuple(Ptx(*each) for each in forms.ptx), 1)
    build = build.replace(code=(group,), cards=())
    if gpu_rewrite.retarget_obstacle(build, [capability], platform):
        return False
    steps = gpu_rewrite.steps(gpu_rewrite.for_cards(build, (capability,)), retarget=True)
    job = gpu_rewrite.job([Span(0, module.stat().st_size, False)], steps)
    rewrite.rewrite(str(module), job, lambda: driver_judge.ptxas(str(gpu_rewrite.assembler(build, steps))), 1)
    return True
