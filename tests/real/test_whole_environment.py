"""The official 2.20.0 with compiled add-ons, beside another library that has an LLVM of its own."""

import json

import pytest
from tf_factory.formats.wheel.archive import open_wheel
from tf_factory.model.package_names import is_ours

from tests.support import clients
from tests.support.factory import factory, packages, verifications

pytestmark = pytest.mark.real
GLOBAL_FLAGS = "tensorflow/python/pywrap_dlopen_global_flags.py"


@pytest.fixture(scope="module")
def with_addons(real_build):
    axes = ["--tensorflow", "2.20.0", "--python", "3.12", "--cuda", "none"]
    return real_build(*axes, "--addons", "tensorflow-text,tf-keras", "--consumers", "python")[0]


@pytest.fixture(scope="module")
def prefix(with_addons):
    specs = ["tensorflow-cpu", "tensorflow-text", "pip"]
    return clients.install("micromamba", with_addons.parent / "env", [with_addons], specs)


def test_the_add_ons_do_real_work(with_addons):
    (verification,) = verifications(with_addons).values()
    assert {"its ops tokenise a sentence", "a Keras 2 model trains"} <= {check.text for check in verification.checks}
    assert [each["version"][:5] for each in packages(with_addons, "tf-keras") if is_ours(each["build"])] == ["2.20."]


def test_doctor_finds_nothing_wrong_with_it(prefix):
    assert json.loads(factory("doctor", "--prefix", prefix, "--json").stdout)["healthy"]


def test_triton_imports_after_it_and_not_with_upstreams_global_symbols(real_build, isolated, prefix):
    # The wheels of 3.7 and later export their LLVM.
    clients.run(prefix / "bin" / "python", "-m", "pip", "install", "--no-deps", "triton==3.7.1", env=isolated)
    both = [prefix / "bin" / "python", "-c", "import tensorflow, triton, tensorflow_text; print('imported')"]
    assert clients.run(*both) == "imported\n"
    with open_wheel(next(real_build.downloads.glob("*/tensorflow_cpu-2.20.0-cp312-*x86_64.whl"))) as wheel:
        wheel.unpack(GLOBAL_FLAGS, prefix / "lib" / "python3.12" / "site-packages" / GLOBAL_FLAGS)
    with pytest.raises(AssertionError):
        clients.run(*both)
