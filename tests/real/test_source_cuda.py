"""CUDA from source: TensorFlow 2.14.1's own configure and CUDA rules, with real Bazel and conda-forge's toolkit."""

import json
import os
import sys

import pytest
from tf_factory.formats import binaries
from tf_factory.formats.gpu_code import fatbin
from tf_factory.model.compile_options import Options
from tf_factory.model.compile_target import Target
from tf_factory.stages import render
from tf_factory.stages.resolve import compile_recipes
from tf_factory.system import tools

from tests.support import clients, debian
from tests.support.clients import run
from tests.support.factory import changed_factory, factory, members, package, statuses, verifications
from tests.support.workspaces import DEFINITIONS, cuda_workspace, edit

pytestmark = pytest.mark.real
FIRST_STEPS = """
import json, sys
from pathlib import Path
recipe, prefix, private = map(Path, sys.argv[1:])
sys.path.insert(0, str(recipe))
import main, preflight
job, tree = json.loads((recipe / "job.json").read_text()), Path.cwd()
places = main.prepare(job, tree, prefix, private)
if job["cuda"]:
    preflight.cuda_file(tree, main.build_options(job, tree, prefix, places))
"""
AS_A_SCRIPT = '    script(root / "bin" / "nvcc", [str((root / "bin" / "nvcc").resolve())])\n    (root / "nvml")'


@pytest.fixture(scope="module")
def upstream_tree(tmp_path_factory):
    return debian.unpacked(
        "tensorflow", tmp_path_factory.mktemp("debian"), only=rf"[^/]+$|tools/|third_party/|{DEFINITIONS}/"
    )


def rendered(folder, cuda):
    options = Options(compute_capabilities=("6.1", "8.6") if cuda else (), cpu="x86_64_v3")
    recipe = compile_recipes.tensorflow_recipe(Target("2.14.1", "linux-64", "3.10", cuda, None, options), None)
    render.write_compile_recipe(recipe, folder)
    return folder


def first_steps(recipe, tree, private):
    with_cuda = Target("2.14.1", "linux-64", "3.10", "12.4", None, Options())
    prefix = tools.prefix(compile_recipes.tensorflow_recipe(with_cuda, None).requirements)
    environment = os.environ | {"JAVA_HOME": f"{prefix}/lib/jvm", "TF_FACTORY_DISK_CACHE": str(private / "cache")}
    return run(sys.executable, "-c", FIRST_STEPS, recipe, prefix, private, cwd=tree, env=environment)


def test_the_real_configure_asks_nothing_and_a_missing_answer_is_noticed(upstream_tree, tmp_path):
    recipe = rendered(tmp_path / "recipe", None)
    assert "Preconfigured Bazel build configs" in first_steps(recipe, upstream_tree, tmp_path / "private")
    written = (upstream_tree / ".tf_configure.bazelrc").read_text()
    assert "march" not in written and "avx" not in written and "cuda" not in written
    job = json.loads((recipe / "job.json").read_text())
    del job["answers"]["TF_NEED_ROCM"]
    (recipe / "job.json").write_text(json.dumps(job))
    with pytest.raises(AssertionError, match=r"configure did not accept its answers.*ROCm"):
        first_steps(recipe, upstream_tree, tmp_path / "again")


def test_a_kernel_has_exactly_the_capabilities_asked_for_unless_nvcc_is_a_script(upstream_tree, tmp_path):
    recipe, tree = rendered(tmp_path / "recipe", "12.4"), cuda_workspace(tmp_path / "tree", upstream_tree)
    first_steps(recipe, tree, tmp_path / "private")
    (compiled,) = tree.glob("bazel-bin/tf_factory_probe/_objs/kernel/*.pic.o")
    with compiled.open("rb") as stream:
        (module,) = fatbin.find(stream.fileno(), 0, compiled.stat().st_size)
        forms = fatbin.forms(fatbin.read(stream.fileno(), module))
    assert (forms.machine_code, [target for target, _ in forms.ptx]) == (("61", "86"), ["86"])

    edit(recipe / "toolchain.py", '    (root / "nvml")', AS_A_SCRIPT)
    with pytest.raises(AssertionError, match=r"(?s)targets/x86_64-linux/include.*Bazel failed"):
        first_steps(recipe, tree, tmp_path / "with-script")


def test_a_cuda_cell_goes_from_the_matrix_to_an_installed_package(upstream_tree, tmp_path):
    cuda_workspace(tmp_path / "workspace", upstream_tree)
    nccl = debian.unpacked("nccl", tmp_path)
    # One collective of the real NCCL compiles in two minutes, and all of them in eighteen.
    edit(nccl / "src" / "device" / "Makefile", '"$(ONLY_FUNCS)"', '"AllReduce Sum f32 RING SIMPLE"')
    (tmp_path / "m.yaml").write_text(
        "tensorflow: 2.14.1\npython: 3.10\ncuda: 12.4\ncompute_capabilities: [GTX 1050 Ti]\n"
        f"source: workspace\nnccl_source: {nccl}"
    )
    channel = tmp_path / "channel"
    command = ["build", tmp_path / "m.yaml", "--channel", channel, "--consumers", "c", "--from-source"]
    notes = [line.split(" //")[0] for line in factory(*command).stderr.splitlines() if line.startswith("Bazel ")]
    assert notes == ["Bazel fetches and analyses", "Bazel compiles one CUDA file in", "Bazel builds"]
    (verification,) = verifications(channel).values()
    assert verification.level == "simulated-gpu"
    assert "6.1-6.2 native" in " ".join(verification.passed)
    files = members(package(channel, "libtensorflow-base", "2.14.1")["file"])
    files |= members(package(channel, "tf-factory-nccl", "2.22.3")["file"])
    for stem, version in (("libtensorflow.so", "14.1"), ("libtensorflow_framework.so", "14.1"), ("libnccl.so", "22.3")):
        assert (files[f"lib/{stem}"], files[f"lib/{stem}.2"]) == (f"./{stem}.2", f"./{stem}.2.{version}")

    prefix = clients.install("micromamba", tmp_path / "env", [channel], ["tensorflow-gpu-sm61"])
    assert "nccl" not in clients.installed(prefix)
    ask = "import tensorflow; print(tensorflow.core.tiny_nccl_version())"
    assert run(prefix / "bin" / "python", "-c", ask, env={}) == "22203\n"
    for library in ("libtensorflow.so", "libnccl.so"):
        assert {each.machine_code for each in binaries.read(prefix / "lib" / library).gpu_code} == {("61",)}

    # After an upgrade, the cell is laid out again from what was unpacked before.
    for result in clients.storage.cache("work", "compiled").glob("*/tensorflow-source-*cuda*.conda"):
        result.write_bytes(b"")
    upgraded = changed_factory(tmp_path / "factory", "factory/tf_factory/__init__.py", '"""\n', '"""\n# Changed.\n')
    again = factory(*command, env=upgraded)
    assert (list(statuses(again).values()), "Bazel" in again.stderr) == (["up to date"], False)
