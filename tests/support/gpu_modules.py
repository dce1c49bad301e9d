"""GPU modules shaped like those in the official wheels, made by NVIDIA's own ptxas and fatbinary."""

import functools
import re
import subprocess
import tempfile
from pathlib import Path

from tf_factory.system import tools

OLDER_CARDS = ("60", "70", "80", "89")
ABS = "Abs_GPU_DT_FLOAT_DT_FLOAT_kernel"
ONLY_ON_HOPPER = "wgmma.fence.sync.aligned;"


def ptx(name, version="8.5", target="90a", extra=""):
    """It writes the absolute values of one array to another, and takes TensorFlow's eleven parameters."""
    widths = (32, 64, 64, 32, 32, 32, 64, 64, 32, 32, 32)
    parameters = ",\n".join(f".param .u{width} {name}_param_{number}" for number, width in enumerate(widths))
    load = "ld.param::entry" if version == "8.5" else "ld.param"
    return f"""// fatbinary drops the first line.
.version {version}
.target sm_{target}
.address_size 64
.visible .entry {name}(
{parameters}
) {{
.reg .b32 %r<3>; .reg .b64 %rd<4>;
{load}.b64 %rd1, [{name}_param_2]; {load}.b64 %rd2, [{name}_param_7];
mov.u32 %r1, %tid.x; mul.wide.u32 %rd3, %r1, 4; add.s64 %rd1, %rd1, %rd3; add.s64 %rd2, %rd2, %rd3;
ld.f32 %r2, [%rd1]; abs.f32 %r2, %r2; st.f32 [%rd2], %r2;
{extra}
ret;
}}
"""


def nvidia(program, *arguments, folder=None):
    package = "cuda-cuobjdump" if program == "cuobjdump" else "cuda-nvcc-tools"
    command = [tools.prefix([f"{package} 12.9.*"]) / "bin" / program, *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@functools.cache
def module(name, machine_code=OLDER_CARDS, version="8.5", target="90a", extra="", options=("--compress-all",)):
    """By default it is like a small kernel of 2.20. With no version, it has no PTX."""
    with tempfile.TemporaryDirectory() as folder:
        images = []
        for each in machine_code:
            Path(folder, "code.ptx").write_text(ptx(name, "8.8", each))
            nvidia("ptxas", f"-arch=sm_{each}", "code.ptx", "-o", each, folder=folder)
            images.append(f"--image3=kind=elf,sm={each},file={each}")
        if version:
            Path(folder, "kept.ptx").write_text(ptx(name, version, target, extra))
            images.append(f"--image3=kind=ptx,sm={target},file=kept.ptx")
        nvidia("fatbinary", "-64", *options, "--create=module", *images, folder=folder)
        return Path(folder, "module").read_bytes()


def large():
    return module("large", (*OLDER_CARDS, "90"), "8.3", "90")


def as_c(constants=(), registered=(), parts=()):
    """The source of a library that has these modules where TensorFlow's have them."""
    sections = {".rodata": constants, ".nv_fatbin": registered, "__nv_relfatbin": parts}
    return "".join(
        f'__attribute__((used, aligned(8), section("{section}"))) static const unsigned char '
        f"module_{kind}_{number}[] = {{{','.join(map(str, content))}}};\n"
        for kind, (section, modules) in enumerate(sections.items())
        for number, content in enumerate(modules)
    )


def like_2_20(*more):
    """Two of the small kernels have one name, as upstream's do. The rest is a large module and the built-in NCCL."""
    small = [module(ABS), module("twice"), module("twice", extra="// another"), *more]
    return as_c(small, [large(), module("nccl", (*OLDER_CARDS, "90"), None)], [module("nccl", (), "8.3", "90")])


def listed(path):
    """What cuobjdump finds in a module or in a library's own section for them, as in `sm_80` and `sm_90.ptx`."""
    found = re.findall(r"(sm_\w+(?:\.ptx)?)", nvidia("cuobjdump", "--list-elf", "--list-ptx", path))
    return sorted(found)
