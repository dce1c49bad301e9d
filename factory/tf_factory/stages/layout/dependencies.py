"""Dependencies on the C runtime and on CUDA, derived from a wheel's binaries and metadata."""

import fnmatch
from collections.abc import Collection, Mapping

from tf_factory.formats.binaries import Binary
from tf_factory.formats.wheel import facts
from tf_factory.formats.wheel.inspection import newest
from tf_factory.model import cuda, versions
from tf_factory.model.cuda import CudaBuild
from tf_factory.model.package import Package
from tf_factory.model.platforms import Platform
from tf_factory.model.resources import table
from tf_factory.stages.layout.variant import Variant

CUDNN_CHOICE = "tensorflow-cudnn"
CUDA_PROVIDERS = ("cudatoolkit", "cudnn", "nccl")


def provider(library: str) -> str | None:
    patterns = table("runtime")["provided_by"]
    return next((str(name) for glob, name in patterns.items() if fnmatch.fnmatch(library.lower(), glob)), None)


def is_system_library(library: str) -> bool:
    return any(fnmatch.fnmatch(library.lower(), glob) for glob in table("runtime")["system"]["libraries"])


def c_runtime(binaries: Collection[Binary]) -> list[str]:
    providers = {provider(library) for binary in binaries for library in binary.needed}
    specs = {name: name for name in providers if name and name not in (*CUDA_PROVIDERS, "python")}
    if "libstdcxx" in specs and (glibcxx := newest(binary.glibcxx for binary in binaries)):
        gccs = [gcc for since, gcc in table("runtime")["glibcxx"].items() if versions.within(glibcxx, f">={since}")]
        specs["libstdcxx"] += f" >={gccs[-1]}" if gccs else ""
    if floor := newest(binary.os_floor for binary in binaries):
        virtual = "__osx" if any(binary.system == "Darwin" for binary in binaries) else "__glibc"
        # The virtual package has no third part, so GLIBC_2.2.5 means 2.2.
        specs[virtual] = f"{virtual} >={versions.leading(floor, 2)}"
    return sorted(specs.values())


def cuda_specs(variant: Variant) -> tuple[list[str], list[str]]:
    """Depends and constrains. The driver is only constrained, so that a login node can install it."""
    if not variant.cuda:
        return [], []
    build = variant.cuda
    constrains = [f"__cuda >={build.driver_floor}"]
    if variant.system_cuda:
        return [variant.own_nccl.exact] if variant.own_nccl else [], constrains
    floors = {_conda_name(project): floor for project, floor in facts.nvidia_floors(variant.wheel, build.minor).items()}
    floors.pop("cudnn", None)
    if cuda.is_split(build.minor):
        floors = dict.fromkeys(table("cuda")["always"]["packages"]) | floors
        depends = [f"cuda-version {build.toolkit_range}"]
    else:
        floors = {name: floor for name, floor in floors.items() if name == "nccl"}
        depends = [f"cudatoolkit {build.toolkit_range}"]
    if variant.own_nccl:
        floors.pop("nccl", None)
        depends.append(variant.own_nccl.exact)
    elif _loads_nccl(variant):
        floors.setdefault("nccl", "2")
    depends += [f"{name} {versions.below_next_major(at)}" if at else name for name, at in floors.items() if name]

    cudnn = f"cudnn {versions.below_next_major(build.cudnn_floor)}"
    if build.needs_cudnn_cap:
        # Were cuDNN a direct dependency, a solver could take the newest before it had seen the cap.
        return [*depends, f"{CUDNN_CHOICE} {build.cudnn}.*"], [*constrains, cudnn]
    return [*depends, cudnn], constrains


def cudnn_choices(build: CudaBuild, platform: Platform) -> list[Package]:
    """Two builds of one name. Solvers take the capped one unless the user asks for a later cuDNN.

    They are not noarch, so that a cell and all that it needs appear in one index, and so at one moment.
    """
    cap = cuda.cudnn_cap()
    choices = [
        ("1", "capped", f">={build.cudnn},<{cap}", f"Keeps cuDNN below {cap}, which crashes on cards before Turing"),
        ("0", "any", versions.below_next_major(build.cudnn), "Allows every cuDNN, for Turing and later cards"),
    ]
    return [
        Package(
            CUDNN_CHOICE, f"{build.cudnn}.{order}", label, platform.name, "selector", summary, (f"cudnn {allowed}",)
        )
        for order, label, allowed, summary in choices
    ]


def cuda_library_names(build: CudaBuild, config: Mapping[str, str], platform: Platform) -> list[str]:
    """Those without which TensorFlow lists no GPU. `config` is the wheel's cuda_config.h."""
    if platform.system == "Windows":
        stated = {
            key.removesuffix("_VERSION").lower(): value for key, value in config.items() if value.startswith("64_")
        }
        return [
            f"{name}{value}.dll"
            for name, value in ({"cudnn": f"64_{build.cudnn}"} | stated).items()
            if not name.startswith(("cuda_", "cupti")) and name != "cuda"
        ]
    defaults = dict.fromkeys(("cudart", "cublas", "cufft", "curand", "cusolver", "cusparse"), build.series)
    defaults |= table("cuda")["sonames"].get(build.series, {}) | {"cudnn": build.cudnn}
    return [f"lib{name}.so.{config.get(f'{name.upper()}_VERSION') or other}" for name, other in defaults.items()]


def loaded_cuda_libraries(variant: Variant) -> list[str]:
    """The sonames that TensorFlow links or opens once it sees a GPU."""
    if not variant.cuda or variant.platform.system != "Linux":
        return []
    names = cuda_library_names(variant.cuda, facts.cuda_config(variant.wheel), variant.platform)
    if not variant.system_cuda:
        # Before CUDA 12 its soname changes with each minor, and TensorFlow falls back on the bare name.
        names.append(f"libcupti.so.{variant.cuda.series}" if cuda.is_split(variant.cuda.minor) else "libcupti.so")
    return sorted(names + ["libnccl.so.2"] * _loads_nccl(variant))


def xla_toolkit_links(build: CudaBuild) -> dict[str, str]:
    """What XLA looks for in a toolkit, and where conda has it."""
    libdevice = "nvvm/libdevice/libdevice.10.bc"
    if cuda.is_split(build.minor):
        return {path: path for path in ("bin/ptxas", "bin/nvlink", libdevice)}
    if needs_ptxas(build):
        return {path: path for path in ("bin/ptxas", libdevice)}
    return {libdevice: "lib/libdevice.10.bc"}


def needs_ptxas(build: CudaBuild) -> bool:
    return versions.within(build.minor, table("cuda")["ptxas"]["toolkits"])


def _loads_nccl(variant: Variant) -> bool:
    if not variant.bundled_cuda or variant.platform.system != "Linux":
        return False
    linked = any(provider(name) == "nccl" for each in variant.inspection.binaries.values() for name in each.needed)
    compiled_with = variant.target is not None and variant.target.since("1.8")
    return (
        linked
        or compiled_with
        or cuda.is_split(variant.bundled_cuda.minor)
        or "nccl" in facts.nvidia_floors(variant.wheel, variant.bundled_cuda.minor)
    )


def _conda_name(project: str) -> str:
    return str(table("cuda")["packages"].get(project, project if project.startswith("cuda-") else f"lib{project}"))
