"""Inspect: reads every binary in a wheel on disk."""

from pathlib import Path

from tf_factory.formats.wheel import facts, native
from tf_factory.formats.wheel.archive import Wheel
from tf_factory.formats.wheel.inspection import Inspection, planning_facts
from tf_factory.model.errors import InputError
from tf_factory.model.platforms import PLATFORMS


def inspect(wheel: Wheel, unpacked: Path) -> Inspection:
    found = planning_facts(wheel, unpacked)
    binaries = native.read_native(wheel, native.native_paths(wheel), PLATFORMS[found.platform], unpacked)
    for path in facts.core_paths(wheel):
        if path not in binaries:
            raise InputError(f"{path} in {wheel.filename} is not native code")
    if found.cuda:
        found = found.replace(cuda=found.cuda.as_in(binaries.values()))
    return Inspection(wheel, found, facts.package_root(wheel), binaries)
