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
import network
import preflight
import toolchain

_PIP_PACKAGE = "tensorflow/tools/pip_package"


def fix_neon(tree: Path) -> None:
    """Old Bazels call aarch64 `arm`, and TensorFlow then passes -mfpu=neon, which only 32-bit compilers have."""
    for name in ("tensorflow/contrib/lite/kernels/internal/BUILD", "tensorflow/lite/kernels/internal/BUILD"):
        if (build := tree / name).exists():
            build.write_text(re.sub(r'(":arm":\s*\[[^\]]*?)\s*"-mfpu=neon",?', r"\1", build.read_text()))


def edit(tree: Path, files: str, old: str, new: str) -> None:
    for path in tree.glob(files):
        path.write_text(re.sub(old, lambda _: new, path.read_text()))


def prepare(job: dict[str, Any], tree: Path, prefix: Path, private: Path) -> dict[str, str]:
    """Sets up the tools and runs configure. Returns what the job's @NAMES@ stand for."""
    compiler = toolchain.native_compiler(job["compiler"], prefix, private / "tools")
    places = {"PYTHON": str(prefix / "bin" / "python"), "COMPILER": str(compiler), "TOOLS": str(private / "tools")}
    if job["cuda"]:
        toolchain.stage_toolkit(private / "cuda", prefix, job["cuda_path"])
        places |= {"TOOLKIT": str(private / "cuda"), "CUDNN": collect.library_version(private / "cuda", "CUDNN")}
    os.environ |= {"PATH": f"{private / 'tools'}:{prefix / 'bin'}:{os.environ['PATH']}", "CC": str(compiler)}
    network.prepare(private)
    bazel.install(job, prefix, private)
    if job["fix_neon"]:
        fix_neon(tree)
    for files, old, new in job["edits"]:
        edit(tree, files, old, fill(new, places | {"PREFIX": str(prefix)}))
    configure.run(tree, {name: fill(value, places) for name, value in job["answers"].items()}, job["recorded"])
    return places


def fill(text: str, places: dict[str, str]) -> str:
    return re.sub(r"@([A-Z]+)@", lambda match: places.get(match[1], match[0]), text)


def build_options(job: dict[str, Any], tree: Path, prefix: Path, places: dict[str, str]) -> list[str]:
    options = [f"--config={name}" for name in job["optional_configs"] if _sets(tree, rf"^\w+:{name}\s")]
    options += bazel.cross_options(tree, prefix, job["machine"]) if job["cross"] else []
    return options + [fill(option, places) for option in job["bazel_options"]]


def _sets(tree: Path, pattern: str) -> bool:
    return (tree / ".bazelrc").exists() and bool(re.search(pattern, (tree / ".bazelrc").read_text(), re.MULTILINE))


def main() -> None:
    job = json.loads(Path(__file__).with_name("job.json").read_bytes())
    tree, prefix = Path.cwd(), Path(os.environ["BUILD_PREFIX"])
    private = tree.with_name("private")
    collect.remove(private)
    if not network.is_filling():
        preflight.resources(tree, bool(job["cuda"]))
    places = prepare(job, tree, prefix, private)
    options = build_options(job, tree, prefix, places)

    wheel = f"//{_PIP_PACKAGE}:{job['wheel_target']}"
    libraries = ["//tensorflow:libtensorflow.so", *["//tensorflow:libtensorflow_framework.so"] * job["has_framework"]]
    builds = [([wheel, *libraries], options)]
    # The "pywrap" rules, which build newer wheels, do not declare the libraries. Those then take a build of their own.
    if _sets(tree, r"^(build|common)\s.*USE_PYWRAP_RULES=\S"):
        builds = [([wheel], options), (libraries, [*options, "--repo_env=USE_PYWRAP_RULES="])]

    network.supply_wheels(tree, job["python"], places["PYTHON"])
    for targets, own_options in builds:
        bazel.build(targets, [*own_options, "--nobuild"], "fetches and analyses")
    preflight.wheel_name(tree, job, wheel, options)
    if job["cuda"]:
        preflight.cuda_file(tree, options)
    if network.is_filling():
        return collect.remove(private)

    results = Path(os.environ["PREFIX"], "share", "tensorflow-source")
    bazel.build(*builds[0])
    wheels = tree / "bazel-bin" / _PIP_PACKAGE / "wheel_house"
    if job["wheel_target"] == "build_pip_package":
        wheels = private / "wheels"
        subprocess.run([f"bazel-bin/{_PIP_PACKAGE}/build_pip_package", wheels], check=True)
    collect.wheel(wheels, results, job, private / "cuda", str(tree.parent))
    for later in builds[1:]:
        bazel.build(*later)
    collect.libraries(tree, results, job["header_folders"])
    collect.remove(private)


if __name__ == "__main__":
    main()
