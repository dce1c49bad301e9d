"""Other platforms, packaged on this one."""

import io
import zipfile

from tf_factory.formats import binaries

from tests.support.factory import build_wheels, members, package, packages, verifications
from tests.support.wheels import make_wheel


def verification(channel):
    (only,) = verifications(channel).values()
    return only


def test_aarch64_runs_under_emulation(tmp_path):
    build_wheels(tmp_path / "channel", make_wheel(tmp_path, platform="linux-aarch64", requires=()), options=())
    verified = verification(tmp_path / "channel")
    assert verified.level == "emulated"
    assert "c: links with -ltensorflow and runs a graph on an emulated cortex-a53" in verified.passed
    assert verified.skipped == ["python: cannot run under emulation"]


def test_macos_keeps_its_libraries_untouched_and_gets_a_signed_libtensorflow(tmp_path):
    wheel = make_wheel(tmp_path, platform="osx-arm64", requires=())
    build_wheels(tmp_path / "channel", wheel, options=())
    entry = package(tmp_path / "channel", "libtensorflow-base")
    files = members(entry["file"])
    assert (entry["subdir"], entry["depends"]) == ("osx-arm64", ["__osx >=12.0"])
    assert files["lib/libtensorflow_cc.2.22.1.dylib"] == zipfile.ZipFile(wheel).read(
        "tensorflow/libtensorflow_cc.2.dylib"
    )
    assert files["lib/libtensorflow.dylib"] == "./libtensorflow.2.dylib"
    (tmp_path / "ours").write_bytes(files["lib/libtensorflow.2.22.1.dylib"])
    ours = binaries.read(tmp_path / "ours")
    assert (ours.soname, ours.signature_valid) == ("@rpath/libtensorflow.2.dylib", True)
    assert set(ours.needed) == {"@rpath/libtensorflow_cc.2.dylib", "@rpath/libtensorflow_framework.2.dylib"}
    assert verification(tmp_path / "channel").level == "static"
    assert "cannot run osx-arm64 programs" in verification(tmp_path / "channel").skipped[0]


def test_windows_has_the_python_packages_with_cuda_and_launchers(tmp_path):
    imports = ("KERNEL32.dll", "MSVCP140.dll", "python37.dll", "nvcuda.dll", "cublas64_100.dll", "cudnn64_7.dll")
    build_wheels(
        tmp_path / "channel", make_wheel(tmp_path, "1.13.1", "3.7", cuda=True, platform="win-64", imports=imports)
    )
    assert not packages(tmp_path / "channel", "libtensorflow-base")
    entry = package(tmp_path / "channel", "tensorflow-base", "1.13.1")
    assert entry["subdir"] == "win-64"
    assert {"vc14_runtime", "cudatoolkit 10.0.*", "cudnn >=7.4,<8.0a0"} <= set(entry["depends"])
    files = members(entry["file"])
    assert not [path for path, content in files.items() if isinstance(content, str)]
    assert "Lib/site-packages/tensorflow/__pycache__/__init__.cpython-37.pyc" in files
    launcher = files["Scripts/saved_model_cli.exe"]
    assert launcher.startswith(b"MZ")
    assert b"from tensorflow import main" in zipfile.ZipFile(io.BytesIO(launcher)).read("__main__.py")


def test_a_dll_that_no_dependency_supplies_fails_the_cell(tmp_path):
    wheel = make_wheel(tmp_path, platform="win-64", imports=("KERNEL32.dll", "cudnn64_8.dll"), requires=())
    assert "needs cudnn64_8.dll" in build_wheels(tmp_path / "channel", wheel, status=1).stderr
