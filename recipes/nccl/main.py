"""Compiles NCCL for the cell's CUDA and capabilities."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import machine
import toolchain

_MEMORY_PER_JOB = 2 << 30


def main() -> None:
    job = json.loads(Path(__file__).with_name("job.json").read_bytes())
    prefix, tools_prefix = Path(os.environ["PREFIX"]), Path(os.environ["BUILD_PREFIX"])
    private = Path.cwd() / ".tf-factory"
    compiler = toolchain.native_compiler(job["compiler"], tools_prefix, private / "tools")
    toolchain.stage_toolkit(private / "cuda", tools_prefix, job["cuda_path"])
    os.environ["PATH"] = f"{private / 'tools'}:{os.environ['PATH']}"

    jobs = os.environ.get("TF_FACTORY_JOBS") or machine.jobs(_MEMORY_PER_JOB)
    variables = {"CUDA_HOME": private / "cuda", "NVCC_GENCODE": job["gencode"], "BUILDDIR": private / "build"}
    variables["CXX"] = compiler.with_name("g++".join(compiler.name.rsplit("gcc", 1)))
    subprocess.run(["make", f"-j{jobs}", "-C", "src", "lib", *(f"{k}={v}" for k, v in variables.items())], check=True)

    for folder in ("include", "lib"):
        (prefix / folder).mkdir(exist_ok=True)
    shutil.copyfile(private / "build" / "include" / "nccl.h", prefix / "include" / "nccl.h")
    library = prefix / "lib" / job["library"]
    shutil.copy(private / "build" / "lib" / job["library"], library)
    # The debugging sections and the compiler's search path hold the build's own paths.
    subprocess.run(["strip", "--strip-debug", library], check=True)
    subprocess.run(["patchelf", "--set-rpath", "$ORIGIN", library], check=True)
    for path, target in job["links"].items():
        (prefix / path).symlink_to(target)


if __name__ == "__main__":
    main()
