"""tf-factory-NAME: what TensorFlow needs and conda-forge lacks, packaged from its own wheel."""

import re
from collections.abc import Collection

from tf_factory.formats.wheel import facts
from tf_factory.formats.wheel.archive import Wheel
from tf_factory.model import requirements, wheel_names
from tf_factory.model.errors import InputError
from tf_factory.model.package import CompanionFacts, Package
from tf_factory.model.package_names import COMPANION_PREFIX
from tf_factory.model.platforms import Platform
from tf_factory.model.wheel import WheelFile
from tf_factory.stages.layout import entry_points
from tf_factory.stages.layout.draft import Draft


def python_companion(
    wheel: Wheel, file: WheelFile, platform: Platform, python: str, replaced: Collection[str]
) -> Package:
    """`replaced` are the conda names that come as companions too."""
    name = wheel_names.parse(file.filename)
    assert name
    contents = Draft()
    contents.add_licenses(wheel)
    for path in wheel.members:
        if not path.partition("/")[0].endswith(".data"):
            contents.add_member(f"site-packages/{path}", wheel, path)
    contents.write[f"site-packages/{wheel.dist_info}/INSTALLER"] = "conda"
    needed = requirements.applicable(facts.requirements(wheel), platform, python)
    depends = [
        COMPANION_PREFIX + spec if spec.split()[0] in replaced else spec
        for spec in map(requirements.conda_spec, needed)
        if not spec.startswith("tensorflow ")
    ]
    original = requirements.conda_name(name.project)
    # keras-nightly, for one, holds the files of keras.
    modules = {
        path.removesuffix("/__init__.py") for path in wheel.members if re.fullmatch(r"[a-z]\w*/__init__\.py", path)
    }
    excluded = sorted({original, *map(requirements.conda_name, modules)} - {"tensorflow"})
    return Package(
        name=COMPANION_PREFIX + original,
        version=name.version,
        label="py",
        subdir="noarch",
        recipe="companion",
        summary=f"{name.project} {name.version} from its own wheel, for TensorFlow",
        depends=("python >=3", *depends),
        constrains=tuple(f"{other} <0a0" for other in excluded),
        license=_license(wheel),
        noarch_python=True,
        contents=contents.finished(),
        companion=CompanionFacts(original, tuple(map(str, entry_points.of_wheel(wheel)))),
        wheel=file,
    )


def ptxas_companion(wheel: Wheel, file: WheelFile, platform: Platform) -> Package:
    """It is laid out like the package that conda-forge has from CUDA 12 on."""
    name = wheel_names.parse(file.filename)
    assert name
    contents = Draft()
    contents.add_licenses(wheel)
    for path in wheel.members:
        if match := re.search(r"/(bin/ptxas(\.exe)?|nvvm/libdevice/libdevice\.10\.bc)$", path):
            target = ("Library/" if platform.system == "Windows" else "") + match[1]
            contents.add_member(target, wheel, path, executable="ptxas" in target)
    if sum(not path.startswith("work/") for path in contents.extract) != 2:
        raise InputError(f"{file.filename} does not hold ptxas and libdevice")
    return Package(
        name=f"{COMPANION_PREFIX}cuda-nvcc-tools",
        version=name.version,
        label="ptxas",
        subdir=platform.name,
        recipe="companion",
        summary="NVIDIA's ptxas and libdevice, which XLA compiles with",
        constrains=tuple(f"{other} <0a0" for other in ("cuda-nvcc-tools", "cuda-nvcc", "cudatoolkit-dev")),
        license="LicenseRef-NVIDIA-End-User-License-Agreement",
        contents=contents.finished(),
        companion=CompanionFacts("cuda-nvcc-tools"),
        wheel=file,
    )


def _license(wheel: Wheel) -> str:
    stated = wheel.metadata.get("License-Expression") or wheel.metadata.get("License") or "see its licence file"
    return str(stated).splitlines()[0][:80]
