"""The scripts that the compiling recipes run."""

import importlib
import re
import sys

import pytest
from tf_factory.model import resources
from tf_factory.system import machine

from tests.support.factory import build_wheels, members, package
from tests.support.wheels import make_wheel

GIB = 1 << 30


def test_jobs_follow_memory_and_the_containers_limits(tmp_path):
    assert machine.jobs(3 * GIB, 24, 4 * 10**9) == 1
    assert machine.jobs(3 * GIB, 4, 256 * GIB) == 4
    (tmp_path / "memory.max").write_text(f"{GIB}\n")
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    assert (machine.memory(tmp_path), machine.cores(tmp_path)) == (GIB, 1)


@pytest.fixture
def script(monkeypatch):
    """Imports the scripts of the recipe that compiles, as they import each other."""
    monkeypatch.setitem(sys.modules, "machine", machine)
    for folder in ("compiling", "tensorflow-source"):
        monkeypatch.syspath_prepend(resources.RECIPES / folder)
    return importlib.import_module


def test_only_the_branch_that_aarch64_takes_loses_the_neon_flag(script, tmp_path):
    build = tmp_path / "tensorflow/contrib/lite/kernels/internal/BUILD"
    build.parent.mkdir(parents=True)
    branches = [
        f'    "{name}": [\n        "-O3",\n        "-mfpu=neon",\n    ],\n'
        for name in (":arm", ":armeabi-v7a", ":armv7a")
    ]
    build.write_text("".join(branches))
    for _ in range(2):
        script("main").fix_neon(tmp_path)
        assert build.read_text() == '    ":arm": [\n        "-O3",\n    ],\n' + "".join(branches[1:])


@pytest.mark.parametrize(
    ("configure", "cause"),
    [
        ("echo 'Do you wish to build with MPI? [y/N]: '; touch .tf_configure.bazelrc", "and asked: Do you wish"),
        ("echo 'Cannot find bazel'; exit 0", "without writing its settings: Cannot find bazel"),
        ("echo 'build --action_env CARDS=\"3.5,7.0\"' > .tf_configure.bazelrc", "did not record CARDS=3.5"),
    ],
)
def test_a_configure_that_fails_in_silence_is_caught(script, tmp_path, configure, cause):
    (tmp_path / "configure").write_text(configure)
    with pytest.raises(SystemExit, match=re.escape(cause)):
        script("configure").run(tmp_path, {"CARDS": "3.5"}, ["CARDS"])


def test_too_little_memory_or_disk_is_named_before_anything_starts(script, tmp_path, monkeypatch):
    monkeypatch.setenv("TF_FACTORY_DISK_CACHE", str(tmp_path / "cache"))
    for number in range(1000):
        (tmp_path / f"{number}.cc").touch()
    check = script("preflight").resources
    check(tmp_path, False, memory=4 * GIB, free=4 * GIB)
    with pytest.raises(SystemExit, match=r"takes about 5 GB of disk, and .* has 4 GB free"):
        check(tmp_path, True, memory=4 * GIB, free=4 * GIB)
    with pytest.raises(SystemExit, match=r"takes 3 GiB of memory, and this machine has 2\.0"):
        check(tmp_path, False, memory=2 * GIB, free=4 * GIB)


def test_an_old_tree_of_another_release_is_noticed_by_its_setup(script, tmp_path):
    (setup := tmp_path / "tensorflow/tools/pip_package/setup.py").parent.mkdir(parents=True)
    setup.write_text("_VERSION = '2.14.0-rc1'\n")
    job = {"wheel_target": "build_pip_package", "python": "3.10"}
    script("preflight").wheel_name(tmp_path, job | {"release": "2.14.0rc1"}, "", [])
    with pytest.raises(SystemExit, match=r"would be for TensorFlow 2\.14\.0-rc1"):
        script("preflight").wheel_name(tmp_path, job | {"release": "2.14.1"}, "", [])


def test_1_13_finds_cuda_10_1_by_the_names_that_it_asks_for(script, index, tmp_path):
    names = [f"libcu{each}.so.10" for each in ("blas", "fft", "rand", "solver")]
    for path in ("bin/nvcc", "lib64/libcudart.so.10.1", *(f"lib64/{name}" for name in names)):
        (tmp_path / "cuda" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "cuda" / path).touch()
    script("toolchain").stage_toolkit(tmp_path / "root", tmp_path / "prefix", str(tmp_path / "cuda"))
    assert all((tmp_path / "root" / "lib64" / f"{name}.1").exists() for name in names)

    header = "tensorflow_gpu-1.13.1.data/purelib/tensorflow/include/external/local_config_cuda/cuda/cuda/cuda_config.h"
    config = '#define TF_CUDA_VERSION "10.1"\n#define TF_CUDNN_VERSION "7"\n'
    wheel = make_wheel(tmp_path, "1.13.1", "3.7", cuda=True, extra={header: config})
    make_wheel(index.folder, "2.3.0", "3.7")
    build_wheels(tmp_path / "channel", wheel)
    files = members(package(tmp_path / "channel", "libtensorflow-base", "1.13.1")["file"])
    assert all(files[f"lib/{name}.1"] == f"./{name}" for name in names)


def test_one_toolkit_root_serves_every_era(script, tmp_path):
    present = [
        "targets/x86_64-linux/bin/nvcc",
        "targets/x86_64-linux/include/cuda.h",
        "targets/x86_64-linux/lib/libcudart.so.12",
    ]
    for path in [
        *present,
        "bin/ptxas",
        "include/nccl.h",
        "lib/libnccl.so.2",
        "lib/libcurl.so",
        "nvvm/libdevice/libdevice.10.bc",
    ]:
        (tmp_path / "prefix" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "prefix" / path).touch()
    script("toolchain").stage_toolkit(tmp_path / "root", tmp_path / "prefix", None)
    expected = [
        "bin/nvcc",
        "bin/ptxas",
        "include/cuda.h",
        "include/nccl.h",
        "lib64/libcudart.so.12",
        "lib/libnccl.so.2",
        "NCCL-SLA.txt",
    ]
    assert all((tmp_path / "root" / path).exists() for path in [*expected, "nvvm/libdevice/libdevice.10.bc"])
    assert (tmp_path / "root/bin/nvcc").is_symlink() and (tmp_path / "root/nvml").is_dir()
    assert not (tmp_path / "root/lib/libcurl.so").exists()
    assert (tmp_path / "prefix" / present[0]).stat().st_size == 0
