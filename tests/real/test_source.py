"""Source builds, short of compiling TensorFlow: real conda-build, Bazel and compilers on a small workspace."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from tf_factory.model import resources
from tf_factory.model.compile_options import Options
from tf_factory.model.compile_target import Target
from tf_factory.stages import render
from tf_factory.stages.resolve import compile_recipes
from tf_factory.stages.verify.consumers import toolchain
from tf_factory.system import storage, tools
from tf_factory.system.host import this_platform
from tf_factory.workflows import compile

from tests.support import clients, wheels
from tests.support.clients import run
from tests.support.factory import factory, members, package, records, verifications

pytestmark = pytest.mark.real
PATCH = """--- a/tensorflow/BUILD
+++ b/tensorflow/BUILD
@@ -1,5 +1,5 @@
 package(default_visibility = ["//visibility:public"])
 \n-CORE = ["-DCORE", "-DVERSION='\\"2.14.1\\"'", "-DSALT='\\"unpatched\\"'", "-DWRONG_BY=0"]
+CORE = ["-DCORE", "-DVERSION='\\"2.14.1\\"'", "-DSALT='\\"was patched\\"'", "-DWRONG_BY=0"]
 \n cc_binary(name = "generator", srcs = ["generator.c"])
"""


@pytest.fixture
def workspace(tmp_path):
    folder = shutil.copytree(wheels.SOURCE.with_name("workspace"), tmp_path / "workspace")
    shutil.copy(wheels.SOURCE, folder / "tensorflow")
    (folder / "tensorflow" / "c").mkdir()
    shutil.copy(resources.BINDINGS / "c" / "declarations.h", folder / "tensorflow" / "c" / "c_api.h")
    return folder


def build(tmp_path, matrix, *options):
    (tmp_path / "m.yaml").write_text(f"tensorflow: 2.14.1\npython: 3.10\ncuda: none\nsource: workspace\n{matrix}")
    return factory(
        "build", tmp_path / "m.yaml", "--channel", tmp_path / "channel", "--consumers", "c,c-build", *options
    )


def test_a_tuned_build_survives_a_kill_and_ends_as_clean_packages_that_c_links(workspace, tmp_path, monkeypatch):
    # A mirror of conda-forge may not know this very processor.
    monkeypatch.setenv("CONDA_OVERRIDE_ARCHSPEC", "x86_64_v3")
    marker = tmp_path / "was-killed"
    with (workspace / "tensorflow" / "tiny_tensorflow.c").open("a") as source:
        source.write("#ifndef __AVX2__\n#error the library did not get the flags for the target\n#endif\n")
    rules = workspace / "tensorflow" / "BUILD"
    killed_once = f"[ -e {marker} ] || {{ touch {marker}; kill -9 $$$$; }}; "
    rules.write_text(rules.read_text().replace('cmd = "$(location', f'cmd = "{killed_once}$(location'))
    (tmp_path / "salt.patch").write_text(PATCH)
    matrix = "cpu: haswell\npatches: salt.patch\njobs: 4\nbazel_options: [--genrule_strategy=local]"
    result = build(tmp_path, matrix, "--from-source")
    assert "Out of memory" in result.stderr
    assert "with 2 jobs" in result.stderr

    channel = tmp_path / "channel"
    verified = verifications(channel)["tf2.14.1-linux-64-py310-cpu-haswell"]
    assert (verified.level, len(verified.passed)) == ("installed", 4)
    libraries = package(channel, "libtensorflow-base", "2.14.1")
    assert "_x86_64-microarch-level >=3" in libraries["depends"]
    changes = "\n".join(records(channel)["packages"][f"linux-64/{libraries['file'].name}"]["changes"])
    assert "compiled from " in changes and "patched with " in changes and str(tmp_path) not in changes
    files = members(libraries["file"])
    assert b"was patched" in files["lib/libtensorflow.so.2.14.1"]
    for stem in ("libtensorflow.so", "libtensorflow_framework.so"):
        assert (files[f"lib/{stem}"], files[f"lib/{stem}.2"]) == (f"./{stem}.2", f"./{stem}.2.14.1")
    files |= members(package(channel, "tensorflow-base", "2.14.1")["file"])
    assert not [path for path in files if path.endswith(".params")]
    assert not [path for path, content in files.items() if bytes(storage.cache("work")) in os.fsencode(content)]

    prefix = clients.install("micromamba", tmp_path / "env", [channel], ["tensorflow"])
    run(prefix / "bin" / "python", "-c", "import tensorflow; assert tensorflow.core.TF_Version()", env={})
    monkeypatch.setenv("CONDA_OVERRIDE_ARCHSPEC", "nehalem")
    assert clients.solve("micromamba", tmp_path / "older", [channel], [f"{channel.as_uri()}::libtensorflow"]) is None
    assert "up to date" in build(tmp_path, matrix).stdout


def test_a_cross_build_keeps_the_targets_flags_from_its_tools(workspace, tmp_path):
    """As a later release, whose wheel is a target of its own and whose libraries take a second build."""
    for path in filter(Path.is_file, workspace.rglob("*")):
        path.write_text(path.read_text().replace("2.14.1", "2.19.1"))
    with (workspace / ".bazelrc").open("a") as settings:
        settings.write("build --repo_env=USE_PYWRAP_RULES=True\n")
    matrix = "platform: aarch64\ncpu: cortex-a53\ncompiler: gcc 14"
    assert build(tmp_path, matrix, "--tensorflow", "2.19.1", "--from-source").stderr.count("Bazel builds") == 2
    (cell,) = records(tmp_path / "channel")["cells"].values()
    assert cell["verification"]["level"] == "emulated"


PREPARE = """
import json, sys
from pathlib import Path
sys.path.insert(0, sys.argv[1])
import main
main.prepare(json.loads(Path(sys.argv[1], "job.json").read_text()), *map(Path, sys.argv[2:]))
"""


@pytest.mark.skipif("TF_FACTORY_TEST_TREE" not in os.environ, reason="needs the path of a TensorFlow 2.14.1 tree")
@pytest.mark.parametrize("cuda", [None, "12.4"])
def test_the_real_configure_asks_nothing(tmp_path, cuda):
    tree = Path(os.environ["TF_FACTORY_TEST_TREE"])
    options = Options(compute_capabilities=("6.1", "8.6") if cuda else (), cpu="x86_64_v3")
    recipe = compile_recipes.tensorflow_recipe(Target("2.14.1", "linux-64", "3.10", cuda, None, options), None)
    render.write_compile_recipe(recipe, tmp_path / "recipe")
    prefix = tools.prefix(recipe.requirements)

    def configure(folder):
        environment = os.environ | {"JAVA_HOME": f"{prefix}/lib/jvm"}
        return run(sys.executable, "-c", PREPARE, tmp_path / "recipe", tree, prefix, folder, env=environment)

    output = configure(tmp_path)
    assert "Preconfigured Bazel build configs" in output
    written = (tree / ".tf_configure.bazelrc").read_text()
    assert f'PYTHON_BIN_PATH="{prefix}/bin/python"' in written
    assert "march" not in written and "avx" not in written
    expected = [
        "--config=cuda\n",
        'TF_CUDA_COMPUTE_CAPABILITIES="sm_61,compute_86"',
        'TF_CUDA_VERSION="12.4"',
        'TF_NCCL_VERSION="2"',
    ]
    assert [each in written for each in expected] == [bool(cuda)] * 4

    job = json.loads((tmp_path / "recipe" / "job.json").read_text())
    del job["answers"]["TF_NEED_ROCM"]
    (tmp_path / "recipe" / "job.json").write_text(json.dumps(job))
    with pytest.raises(AssertionError, match=r"configure did not accept its answers.*ROCm"):
        configure(tmp_path / "again")


@pytest.mark.skipif("TF_FACTORY_TEST_NCCL" not in os.environ, reason="needs the path of NCCL 2.22.3's source archive")
def test_nccl_compiles_and_a_program_links_it(tmp_path):
    options = Options(compute_capabilities=("6.1",), nccl_source=os.environ["TF_FACTORY_TEST_NCCL"])
    target = Target("2.14.1", "linux-64", "3.10", "12.4", None, options)
    built = compile.build(compile_recipes.nccl_recipe(target), target)
    files = members(built)
    assert (files["lib/libnccl.so"], files["lib/libnccl.so.2"]) == ("./libnccl.so.2", "./libnccl.so.2.22.3")
    prefix = clients.install("micromamba", tmp_path / "env", [built.parent.parent], ["tf-factory-nccl"])
    (tmp_path / "x.c").write_text(
        '#include <stdio.h>\nint ncclGetVersion(int *);\nint main(void) { int v; ncclGetVersion(&v); printf("%d", v); }'
    )
    run(
        f"{toolchain(this_platform())[1]}-gcc",
        "x.c",
        f"-L{prefix}/lib",
        f"-Wl,-rpath,{prefix}/lib",
        "-lnccl",
        cwd=tmp_path,
    )
    assert run(tmp_path / "a.out", env={}) == "22203"
