"""Gives XLA the environment's ptxas and libdevice, whether or not the environment has been activated."""

from tf_factory.formats.wheel import facts
from tf_factory.model import cuda, resources
from tf_factory.model.binary import LIBDL
from tf_factory.model.cuda import CudaBuild
from tf_factory.model.package_names import LIBRARIES_PACKAGE
from tf_factory.model.prefix_layout import XLA_TOOLKIT, XLA_TOOLKIT_LIBRARY
from tf_factory.stages.layout.draft import Draft
from tf_factory.stages.layout.variant import Variant


def links(build: CudaBuild) -> dict[str, str]:
    """What XLA looks for in a toolkit, and where conda has it."""
    libdevice = "nvvm/libdevice/libdevice.10.bc"
    if cuda.is_split(build.minor):
        return {path: path for path in ("bin/ptxas", "bin/nvlink", libdevice)}
    if cuda.needs_ptxas(build):
        return {path: path for path in ("bin/ptxas", libdevice)}
    return {libdevice: "lib/libdevice.10.bc"}


def add(contents: Draft, variant: Variant, build: CudaBuild) -> None:
    for inside, actual in links(build).items():
        contents.add_link(f"{XLA_TOOLKIT}/{inside}", actual)
    contents.write["work/xla_toolkit.c"] = (resources.RECIPES / LIBRARIES_PACKAGE / "xla_toolkit.c").read_text("utf-8")
    tool = f"{variant.platform.machine}-conda-linux-gnu"
    # The compiler would link its own folder and glibc's symbol versions into it. So ld links it, to an empty libdl.
    contents.write["work/empty.s"] = ""
    contents.commands += [
        [f"{tool}-gcc", "-c", "-fPIC", "-Os", "-fno-ident", "-fno-stack-protector", "xla_toolkit.c"],
        [f"{tool}-as", "--noexecstack", "empty.s", "-o", "empty.o"],
        [f"{tool}-ld", "-shared", f"-soname={LIBDL}", "empty.o", "-o", LIBDL],
        [
            f"{tool}-ld",
            "-shared",
            "-s",
            f"-soname={XLA_TOOLKIT_LIBRARY}",
            "--enable-new-dtags",
            "-rpath=$ORIGIN",
            "xla_toolkit.o",
            LIBDL,
            "-o",
            f"prefix/lib/{XLA_TOOLKIT_LIBRARY}",
        ],
    ]
    contents.generated.append(f"lib/{XLA_TOOLKIT_LIBRARY}")
    # The ptxas that repairs GPU code cannot be installed beside a later GCC.
    contents.tools.add(f"gcc_impl_{variant.platform.name} 12.*")


def is_loaded_by(variant: Variant, path: str) -> bool:
    """Every way into TensorFlow goes through the framework library, or through the only one where there is none."""
    if not variant.bundled_cuda or not (variant.shared_libraries or variant.keeps_libraries):
        return False
    cores = facts.core_paths(variant.wheel)
    return path in ([each for each in cores if "framework" in each] or cores)
