"""Compiles TensorFlow's wheel and libtensorflow in the tree that conda-build has unpacked, as job.json says."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import bazel
import collect
import configure
import toolchain

_PIP_PACKAGE = "tensorflow/tools/pip_package"


def fix_neon(tree: Path) -> None:
    """Old Bazels call aarch64 `arm`, and TensorFlow then passes -mfpu=neon, which only 32-bit compilers have."""
    for name in ("tensorflow/contrib/lite/kernels/internal/BUILD", "tensorflow/lite/kernels/internal/BUILD"):
        if (build := tree / name).exists():
            build.write_text(re.sub(r'(":arm":\s*\[[^\]]*?)\s*"-mfpu=neon",?', r"\1", build.read_text()))


def prepare(job: dict[str, Any], tree: Path, prefix: Path, private: Path) -> dict[str, str]:
    """Sets up the tools and runs configure. Returns what the job's @NAMES@ stand for."""
    compiler = toolchain.native_compiler(job["compiler"], prefix, private / "tools")
    places = {"PYTHON": str(prefix / "bin" / "python"), "COMPILER": str(compiler), "TOOLS": str(private / "tools")}
    if job["cuda"]:
        toolchain.stage_toolkit(private / "cuda", prefix, job["cuda_path"])
        places |= {"TOOLKIT": str(private / "cuda"), "CUDNN": collect.library_version(private / "cuda", "CUDNN")}
    os.environ |= {"PATH": f"{private / 'tools'}:{prefix / 'bin'}:{os.environ['PATH']}", "CC": str(compiler)}
    os.environ["HOME"] = str(private)  # so that nobody's own .bazelrc is read
    bazel.install(job, prefix, private)
    if job["fix_neon"]:
        fix_neon(tree)
    configure.run(tree, {name: fill(value, places) for name, value in job["answers"].items()}, job["recorded"])
    return places


def fill(text: str, places: dict[str, str]) -> str:
    return re.sub(r"@([A-Z]+)@", lambda match: places.get(match[1], match[0]), text)


def main() -> None:
    job = json.loads(Path(__file__).with_name("job.json").read_bytes())
    tree, prefix = Path.cwd(), Path(os.environ["BUILD_PREFIX"])
    private = tree.with_name("private")
    collect.remove(private)
    places = prepare(job, tree, prefix, private)

    defaults = (tree / ".bazelrc").read_text() if (tree / ".bazelrc").exists() else ""
    options = [f"--config={name}" for name in job["optional_configs"] if re.search(rf"^\w+:{name}\s", defaults, re.M)]
    options += bazel.cross_options(tree, prefix, job["machine"]) if job["cross"] else []
    options += [fill(option, places) for option in job["bazel_options"]]
    libraries = ["//tensorflow:libtensorflow.so", *["//tensorflow:libtensorflow_framework.so"] * job["has_framework"]]
    # The "pywrap" rules, which build newer wheels, do not declare the libraries. Those then take a build of their own.
    apart = bool(re.search(r"^(build|common)\s.*USE_PYWRAP_RULES=\S", defaults, re.M))

    results = Path(os.environ["PREFIX"], "share", "tensorflow-source")
    bazel.build([f"//{_PIP_PACKAGE}:{job['wheel_target']}", *([] if apart else libraries)], options)
    wheels = tree / "bazel-bin" / _PIP_PACKAGE / "wheel_house"
    if job["wheel_target"] == "build_pip_package":
        wheels = private / "wheels"
        subprocess.run([f"bazel-bin/{_PIP_PACKAGE}/build_pip_package", wheels], check=True)
    collect.wheel(wheels, results, job, private / "cuda", str(tree.parent))
    if apart:
        bazel.build(libraries, [*options, "--repo_env=USE_PYWRAP_RULES="])
    collect.libraries(tree, results, job["header_folders"])
    collect.remove(private)


if __name__ == "__main__":
    main()
