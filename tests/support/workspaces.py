"""Bazel workspaces with TensorFlow's target names, which compile in seconds."""

import shutil

from tf_factory.model import resources

from tests.support import debian
from tests.support.wheels import SOURCE

# The rules for NCCL load a file of this folder.
DEFINITIONS = "tensorflow/tsl/platform/default"


def small_workspace(folder):
    shutil.copytree(SOURCE.with_name("workspace"), folder, dirs_exist_ok=True)
    shutil.copy(SOURCE, folder / "tensorflow")
    (folder / "tensorflow" / "c").mkdir()
    shutil.copy(resources.BINDINGS / "c" / "declarations.h", folder / "tensorflow" / "c" / "c_api.h")
    return folder


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def cuda_workspace(folder, upstream):
    """It has the real configure, .bazelrc and CUDA rules of the tree at `upstream`."""
    small_workspace(folder)
    for name in ("configure", "configure.py", ".bazelrc", "BUILD"):
        shutil.copy(upstream / name, folder / name)
    for name in ("gpus", "nccl", "remote_config", "clang_toolchain"):
        shutil.copytree(upstream / "third_party" / name, folder / "third_party" / name)
    shutil.copytree(upstream / DEFINITIONS, folder / DEFINITIONS, ignore=shutil.ignore_patterns("BUILD"))
    for package in ("third_party", DEFINITIONS):
        (folder / package / "BUILD").touch()
    (folder / "tools").mkdir()
    shutil.copytree(SOURCE.with_name("cuda_workspace"), folder, dirs_exist_ok=True)
    debian.unpacked("skylib", folder.parent).rename(folder / "stand_ins" / "skylib")
    edit(folder / "tensorflow" / SOURCE.name, "libcudnn.so.9", "libcudnn.so.8")
    with_kernel = 'deps = ["//tensorflow/cuda:kernel"] if "-DCORE" in flags else [],\n        linkshared'
    edit(folder / "tensorflow" / "BUILD", "linkshared", with_kernel)
    edit(
        folder / "tensorflow/tools/pip_package/build_pip_package.sh",
        "'is_cuda_build': False",
        "'is_cuda_build': True, 'cuda_version': '12.4', 'cudnn_version': '8'",
    )
    return folder
