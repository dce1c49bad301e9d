"""Source archives from the Debian mirror that this machine's apt uses."""

import os
import re
import shutil
import subprocess
import tarfile

import pytest
from tf_factory.system import source_archives

ARCHIVES = {
    "tensorflow": (
        "main/t/tensorflow/tensorflow_2.14.1+dfsg.orig.tar.xz",
        "9dfff0627def4e999f66a80d0fb57fd0651d12d525dcd67d6c24f1e9bca72b93",
    ),
    "skylib": (
        "main/b/bazel-skylib/bazel-skylib_1.0.3.orig.tar.xz",
        "b22f0f38d9a1ac565fce8a43df3d284f6b8e5e8775bda54b5cb687bed46b6ea4",
    ),
    "nccl": (
        "contrib/n/nvidia-nccl/nvidia-nccl_2.22.3-1.orig.tar.gz",
        "45151629a9494460e73375281e8b0fe379141528879301899ece9b776faca024",
    ),
}


def _mirror():
    if named := os.environ.get("TF_FACTORY_TEST_DEBIAN"):
        return named.rstrip("/") + "/"
    command = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    listed = subprocess.run(command, capture_output=True, text=True).stdout.split() if shutil.which("apt-get") else []
    return next((each for each in listed if each.endswith("/debian/")), None) or pytest.skip(
        "this is not Debian; name a mirror of it in TF_FACTORY_TEST_DEBIAN"
    )


def unpacked(name, folder, only=".*"):
    """Returns the one folder that the archive holds."""
    path, sha256 = ARCHIVES[name]
    with tarfile.open(source_archives.obtain(f"{_mirror()}pool/{path}", sha256)) as archive:
        archive.extractall(
            folder / name, (each for each in archive if re.match(f"[^/]+/({only})", each.name)), filter="tar"
        )
    (root,) = (folder / name).iterdir()
    return root
