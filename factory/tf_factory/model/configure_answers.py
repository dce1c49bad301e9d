"""Every answer to ./configure and every option to Bazel, each with what it means and why it was chosen.

Values may hold @PYTHON@, @COMPILER@, @TOOLS@ and @TOOLKIT@, which the recipe's script fills in.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tf_factory.model import versions
from tf_factory.model.compile_target import Target
from tf_factory.model.resources import table


class Answer(NamedTuple):
    name: str
    value: str
    means: str
    why: str
    recorded: bool = False  # whether configure must write the value to .tf_configure.bazelrc


class BazelOption(NamedTuple):
    option: str
    why: str


def _asked(condition: object, yes: str, no: str) -> tuple[str, str]:
    return ("1", yes) if condition else ("0", no)


def configure(target: Target) -> Iterator[Answer]:
    options = target.options
    yield Answer("PYTHON_BIN_PATH", "@PYTHON@", "The Python to build for", f"the cell's Python {target.python}", True)
    if target.since("2.14"):
        for name in ("TF_PYTHON_VERSION", "HERMETIC_PYTHON_VERSION"):
            yield Answer(name, target.python, "The Python that Bazel fetches for itself", "it must be the cell's")
    for row in table("configure")["fixed"]:
        if versions.within(target.release, row["releases"]):
            yield Answer(row["name"], row["value"], row["means"], row["why"])

    value, why = _asked(options.rocm, "the matrix asks for it", "the matrix does not ask for it")
    yield Answer("TF_NEED_ROCM", value, "AMD GPUs", why)
    if options.rocm:
        yield Answer("ROCM_PATH", options.rocm, "Where ROCm is", "the matrix says so")
    value, why = _asked(target.cuda, f"the cell has CUDA {target.cuda}", "the cell has no CUDA")
    yield Answer("TF_NEED_CUDA", value, "NVIDIA GPUs", why)
    if target.cuda:
        yield from _cuda(target)
    elif target.since("2.13"):
        yield Answer("TF_NEED_CLANG", str(int(target.uses_clang)), "Compile with Clang", f"it is {target.compiler}")
        yield Answer("CLANG_COMPILER_PATH", "@COMPILER@", "Where Clang is, if it is used", "the chosen compiler")


def _cuda(target: Target) -> Iterator[Answer]:
    cuda, cudnn = str(target.cuda), versions.leading(str(target.cudnn), 1)
    private = "a private folder of links, laid out as this release expects"
    if target.since("2.18"):
        yield Answer("HERMETIC_CUDA_VERSION", f"{cuda}.0", "The CUDA version", "the cell's")
        yield Answer("HERMETIC_CUDNN_VERSION", "@CUDNN@", "The cuDNN version", f"that of the installed cuDNN {cudnn}")
        for part in ("CUDA", "CUDNN", "NCCL"):
            yield Answer(f"LOCAL_{part}_PATH", "@TOOLKIT@", f"Where {part} is, so that none is fetched", private, True)
    else:
        yield Answer("TF_CUDA_VERSION", cuda, "The CUDA version", "the cell's", True)
        yield Answer("TF_CUDNN_VERSION", cudnn, "The cuDNN version", "the cell's, or the newest that fits", True)
        if target.since("1.14"):
            paths = ",".join(filter(None, ["@TOOLKIT@", target.options.tensorrt]))
            yield Answer("TF_CUDA_PATHS", paths, "Where CUDA, cuDNN and NCCL are", private, True)
        else:
            yield Answer("CUDA_TOOLKIT_PATH", "@TOOLKIT@", "Where CUDA is", private, True)
            yield Answer("CUDNN_INSTALL_PATH", "@TOOLKIT@", "Where cuDNN is", private, True)
        if target.since("1.8"):
            yield Answer("TF_NCCL_VERSION", "2", "The NCCL version, for several GPUs", "else Bazel fetches one", True)
            yield Answer("NCCL_INSTALL_PATH", "@TOOLKIT@", "Where NCCL is", private, True)
        value, why = _asked(target.options.tensorrt, "the matrix asks for it", "the matrix does not ask for it")
        yield Answer("TF_NEED_TENSORRT", value, "NVIDIA's TensorRT, for inference", why)
        if target.options.tensorrt:
            yield Answer("TENSORRT_INSTALL_PATH", target.options.tensorrt, "Where TensorRT is", "the matrix says so")

    chosen = "the matrix names them" if target.options.compute_capabilities else f"the usual ones of CUDA {cuda}"
    yield Answer(
        _capabilities_variable(target), capability_list(target), "The GPU generations to compile for", chosen, True
    )
    yield Answer("TF_CUDA_CLANG", str(int(target.uses_clang)), "Use Clang with CUDA", f"it is {target.compiler}")
    name = "CLANG_CUDA_COMPILER_PATH" if target.uses_clang else "GCC_HOST_COMPILER_PATH"
    yield Answer(name, "@COMPILER@", "The compiler for the CPU's part of CUDA code", "the chosen compiler", True)


def _capabilities_variable(target: Target) -> str:
    return f"{'HERMETIC' if target.since('2.18') else 'TF'}_CUDA_COMPUTE_CAPABILITIES"


def capability_list(target: Target) -> str:
    """Machine code for each, and for the newest also PTX, which later cards can compile."""
    if not target.since("2.3"):
        return ",".join(target.capabilities)
    return ",".join(target.gpu_targets)


def bazel_options(target: Target) -> Iterator[BazelOption]:
    options = target.options
    yield BazelOption("--compilation_mode=opt", "optimised; --config=opt would tie the build's tools to one processor")
    for flag in _processor_flags(target):
        yield BazelOption(f"--copt={flag}", f"code for {options.cpu}; the build's own tools do not get it")
    if options.cxx11_abi is not None:
        yield BazelOption(
            f"--cxxopt=-D_GLIBCXX_USE_CXX11_ABI={options.cxx11_abi:d}", "the C++ ABI that the matrix names"
        )
    elif not target.since("2.9"):
        yield BazelOption("--cxxopt=-D_GLIBCXX_USE_CXX11_ABI=0", "the C++ ABI of this release's official wheels")
    if target.since("2.14"):
        for name in ("TF_PYTHON_VERSION", "HERMETIC_PYTHON_VERSION"):
            yield BazelOption(f"--repo_env={name}={target.python}", "the cell's Python")
    if target.since("2.17"):
        yield BazelOption("--repo_env=WHEEL_NAME=tensorflow", "the wheel's name")
    if target.since("2.19"):
        yield BazelOption("--repo_env=ML_WHEEL_TYPE=release", "the wheel's version gets no suffix such as `.dev0`")
        if candidate := versions.parse(target.release).pre:
            yield BazelOption(f"--repo_env=ML_WHEEL_VERSION_SUFFIX=-{candidate[0]}{candidate[1]}", "but for its own")
    if target.since("2.18") and re.fullmatch(r"gcc (\d|1[0-2])", target.compiler):
        yield BazelOption("--define=xnn_enable_avxvnniint8=false", "GCC knows those instructions from 13 on")
    if target.cuda:
        yield BazelOption("--config=cuda", "CUDA kernels")
        yield BazelOption("--action_env=GCC_HOST_COMPILER_PREFIX=@TOOLS@", "the compiler's own linker, not /usr/bin's")
    if target.cuda and target.since("2.18"):
        yield BazelOption("--config=cuda_wheel", "open CUDA's libraries at run time instead of linking them")
        yield BazelOption(
            "--repo_env=TF_NCCL_USE_STUB=1", "open the installed NCCL instead of compiling a downloaded one"
        )
        for host in ("", "host_"):
            yield BazelOption(
                f"--{host}crosstool_top=@local_config_cuda//crosstool:toolchain", "the toolchain that knows nvcc"
            )
            if target.uses_clang:
                yield BazelOption(
                    f"--{host}copt=-Qunused-arguments", "Clang would refuse CUDA's options on other files"
                )
        listed = f"--repo_env={_capabilities_variable(target)}={capability_list(target)}"
        yield BazelOption(listed, "TensorFlow's own list would otherwise override configure's")
    yield from (BazelOption(option, "the matrix adds it") for option in options.bazel_options)


def _processor_flags(target: Target) -> list[str]:
    name = (target.options.cpu or "").replace("_", "-")
    if not target.x86_level:
        return [f"-mcpu={name}"] if name not in ("", "aarch64") else []
    # Spelt out, since GCC knows the levels by name only from 11 on.
    levels = [
        "-march=x86-64",
        "-mcx16 -msahf -mpopcnt -msse4.2",
        "-mavx2 -mfma -mbmi -mbmi2 -mf16c -mlzcnt -mmovbe",
        "-mavx512f -mavx512bw -mavx512cd -mavx512dq -mavx512vl",
    ]
    flags = " ".join(levels[: target.x86_level]).split()
    return flags if name.startswith("x86-64") else [*flags, f"-mtune={name}"]


def explain(target: Target) -> Iterator[tuple[str, str]]:
    """For people: each setting, and a sentence on it."""
    for answer in configure(target):
        yield f"{answer.name}={answer.value}", f"{answer.means}: {answer.why}."
    for option, why in bazel_options(target):
        yield option, f"{why[0].upper()}{why[1:]}."
