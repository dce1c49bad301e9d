import contextlib
import io
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tf_factory.formats import binaries
from tf_factory.formats.wheel.archive import Wheel, open_wheel
from tf_factory.model.errors import InputError
from tf_factory.stages.inspect import inspect

from tests.support.factory import build_wheels, factory, packages
from tests.support.wheels import elf, make_wheel, write_wheel

CONFIG = "tensorflow/include/external/local_config_cuda/cuda/cuda/cuda_config.h"
BUILD_INFO = "tensorflow/python/platform/build_info.py"


def summary(path):
    with open_wheel(path) as wheel:
        return inspect(wheel, path.parent).summary()


def test_the_command_reports_what_the_binaries_say(tmp_path):
    reported = json.loads(factory("inspect", make_wheel(tmp_path, cuda=True), "--json").stdout)
    expected = {"tensorflow": "2.22.1", "platform": "linux-64", "python": "3.12", "cuda": "12.5.1", "cudnn": "9"}
    expected |= {"cudnn_floor": "9.10.2.21", "compute_capabilities": ["sm_60", "sm_90"], "glibc": "2.2.5", "cpu": "avx"}
    assert {key: reported[key] for key in expected} == expected
    assert reported["julia"]["support"] == "partial"
    assert "TF_StringEncode" in reported["julia"]["missing_symbols"]
    assert "TF_SessionRun" not in reported["julia"]["missing_symbols"]


def test_julia_support_is_full_or_none(tmp_path):
    assert summary(make_wheel(tmp_path, "1.13.1", "3.7"))["julia"] == {"support": "full", "missing_symbols": []}
    assert summary(make_wheel(tmp_path, platform="win-64"))["julia"]["support"] == "none"


@pytest.mark.parametrize(
    ("build_info", "expected"),
    [
        ("is_cuda_build = True\ncuda_version_number = '10'\ncudnn_version_number = '7'", ("10.0", "7", None)),
        (
            "build_info = {'cuda_version': '10.1', 'cudnn_version': '7', 'is_cuda_build': True,"
            " 'cuda_compute_capabilities': ['sm_35', 'compute_70']}",
            ("10.1", "7", ["sm_35", "compute_70"]),
        ),
        (
            "OrderedDict([('cuda_version', '64_112'), ('cudnn_version', '64_8'), ('is_cuda_build', True)])",
            ("11.2", "8", None),
        ),
        ("is_cuda_build = False\ncuda_version_number = '10'", (None, None, None)),
    ],
)
def test_each_spelling_of_build_info(tmp_path, build_info, expected):
    found = summary(make_wheel(tmp_path, extra={CONFIG: None, BUILD_INFO: build_info}))
    assert (found["cuda"], found["cudnn"], found["compute_capabilities"]) == expected


def test_the_oldest_wheels_show_cuda_only_in_what_they_link(tmp_path):
    linked = tuple((name, elf(name)) for name in ("libcudart.so.8.0", "libcudnn.so.5"))
    pywrap = {"tensorflow/python/_pywrap_tensorflow_internal.so": elf("pywrap", (), linked)}
    linux = summary(write_wheel(tmp_path, "tensorflow-1.2.1-cp36-cp36m-manylinux1_x86_64.whl", pywrap))
    imports = ("cublas64_80.dll", "cudnn64_6.dll")
    windows = summary(make_wheel(tmp_path, platform="win-64", imports=imports, extra={CONFIG: None, BUILD_INFO: None}))
    assert [(each["cuda"], each["cudnn"]) for each in (linux, windows)] == [("8.0", "5"), ("8.0", "6")]


def test_a_changed_byte_breaks_a_macos_signature(tmp_path):
    with zipfile.ZipFile(make_wheel(tmp_path, platform="osx-arm64")) as wheel:
        content = bytearray(wheel.read("tensorflow/libtensorflow_cc.2.dylib"))
    for expected in (True, False):
        (tmp_path / "library").write_bytes(content)
        assert binaries.read(tmp_path / "library").signature_valid is expected
        content[4000] ^= 1


def truncated(folder):
    wheel = make_wheel(folder)
    wheel.write_bytes(wheel.read_bytes()[:3000])
    return wheel


def with_wrong_member(folder, name):
    good = make_wheel(folder / "good", salt="wrong member")
    with zipfile.ZipFile(good) as source, zipfile.ZipFile(folder / good.name, "w", zipfile.ZIP_DEFLATED) as target:
        for member in source.namelist():
            target.writestr(member, source.read(member) + b"\n" * member.endswith(name))
    return folder / good.name


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (truncated, "is truncated or not a wheel"),
        (lambda folder: folder / "absent.whl", "there is no wheel at"),
        (lambda folder: with_wrong_member(folder, "libtensorflow_cc.so.2"), "sha256 that RECORD gives"),
        (lambda folder: make_wheel(folder, tag="manylinux_2_27_aarch64"), "another machine type: Linux on x86_64"),
        (
            lambda folder: make_wheel(folder, platform="osx-arm64", tag="manylinux1_x86_64"),
            "another machine type: Darwin",
        ),
        (lambda folder: make_wheel(folder, extra={"tensorflow/../../escape": ""}), "leaves its folder"),
        (lambda folder: make_wheel(folder, extra={"/etc/escape": ""}), "leaves its folder"),
        (lambda folder: make_wheel(folder, extra={"tensorflow/op.so": b"\x7fELF\x02\x01junk"}), "damaged binary"),
        (lambda folder: make_wheel(folder, requires=["not a requirement"]), "requirement that cannot be read"),
        (
            lambda folder: write_wheel(
                folder, "tensorflow-2.15.1-cp311-cp311-win_amd64.whl", {}, requires=["tensorflow-intel"]
            ),
            "no native code of TensorFlow's, so it cannot be packaged; it only points to tensorflow-intel",
        ),
    ],
)
def test_a_bad_wheel_gets_one_message_and_publishes_nothing(tmp_path, make, cause):
    result = build_wheels(tmp_path / "channel", make(tmp_path), status=2)
    assert result.stderr.count("error: ") == 1
    assert cause in result.stderr
    assert not packages(tmp_path / "channel")


def test_a_member_that_fails_its_hash_in_the_build_names_the_log(tmp_path):
    result = build_wheels(tmp_path / "channel", with_wrong_member(tmp_path, "__init__.py"), status=1)
    assert "the wheel is damaged: tensorflow/__init__.py" in result.stderr
    with open(result.stderr.rpartition("Its log is ")[2].strip()) as log:
        assert "the wheel is damaged" in log.read()
    assert not packages(tmp_path / "channel")


@given(st.text("a./\\:\n", min_size=1, max_size=8))
def test_a_member_is_refused_exactly_if_its_path_could_lead_elsewhere(name):
    parts = name.removesuffix("/").split("/")
    unsafe = bool({"", ".", ".."} & set(parts) or set(name) & set("\\\n")) or name.startswith("a:")
    with zipfile.ZipFile(io.BytesIO(), "w") as archive:
        for member in (name, "a-1.dist-info/METADATA"):
            archive.writestr(member, "")
        with pytest.raises(InputError, match="leaves its folder") if unsafe else contextlib.nullcontext():
            Wheel("a.whl", archive)
