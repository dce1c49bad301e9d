"""doctor on the Python packages of an environment, and whether the commands that it gives do mend it."""

import json
import re
import shlex
import zipfile

import pytest

from tests.support import clients
from tests.support.factory import factory
from tests.support.wheels import make_wheel, write_wheel

SITE = "lib/python3.12/site-packages"


def wheel(folder, project, version, *requires):
    module = project.replace("-", "_")
    return write_wheel(folder, f"{module}-{version}-py3-none-any.whl", {f"{module}/__init__.py": ""}, requires=requires)


def put(file, site):
    zipfile.ZipFile(file).extractall(site)
    (site / f"{'-'.join(file.name.split('-')[:2])}.dist-info" / "INSTALLER").write_text("pip")


def wrong(prefix, *flags, status=1, **variables):
    result = factory("doctor", "--json", "--prefix", prefix, *flags, status=status, env=variables)
    return [each.removeprefix("Wrong: ") for each in json.loads(result.stdout)["findings"] if each.startswith("Wrong")]


@pytest.fixture
def prefix(tmp_path):
    """As pip would make it."""
    put(make_wheel(tmp_path, requires=["protobuf>=6.31", "keras", "numpy"]), tmp_path / "env" / SITE)
    for each in (("protobuf", "6.33.0"), ("keras", "3.15.0", "namex"), ("namex", "0.1"), ("numpy", "2.5.0")):
        put(wheel(tmp_path, *each), tmp_path / "env" / SITE)
    return tmp_path / "env"


@pytest.mark.parametrize(
    ("installed", "said"),
    [
        (("protobuf", "4.25.8"), "protobuf 4.25.8 is installed, but tensorflow-cpu 2.22.1 requires protobuf>=6.31"),
        (("keras", "3.16.0", "optree"), "optree is missing, and keras 3.16.0 requires optree"),
        (("numpy", "2.6.0"), r"needs numpy<2.6 \(with NumPy 2.6.0, `import tensorflow` fails"),
        (("tf-keras", "2.15.0"), r"install 'tf-keras==2.22.\*' tensorflow-cpu==2.22.1"),
        (("tensorflow-io", "0.37.1", 'tensorflow<2.17; extra == "tensorflow"'), "made for tensorflow<2.17, not 2.22.1"),
        (("tf-ranking", "0.5", "tensorflow<2.16"), "install 'tf-ranking!=0.5'"),
    ],
)
def test_each_kind_of_misfit_is_named(prefix, tmp_path, installed, said):
    assert wrong(prefix, status=0) == []
    for old in (prefix / SITE).glob(f"{installed[0]}-*.dist-info/METADATA"):
        old.unlink()
    put(wheel(tmp_path, *installed), prefix / SITE)
    (finding,) = wrong(prefix)
    assert re.search(said, finding)


def test_a_copy_that_python_finds_first_is_named(prefix, tmp_path):
    home = {"HOME": str(tmp_path / "home")}
    user = tmp_path / "home" / ".local" / SITE
    put(wheel(tmp_path, "numpy", "2.4.0"), user)
    assert wrong(prefix, status=0, **home) == []
    put(wheel(tmp_path, "protobuf", "3.20.3"), user)
    put(make_wheel(tmp_path, "2.13.0"), user)
    shadowing, outdated = wrong(prefix, **home)
    assert "in your user site, shadows the environment's TensorFlow: `export PYTHONNOUSERSITE=1`" in shadowing
    assert outdated.startswith(f"protobuf 3.20.3 comes from {user}")
    assert wrong(prefix, status=0, PYTHONNOUSERSITE="1", **home) == []
    assert f"take {user} out of PYTHONPATH" in wrong(prefix, PYTHONPATH=str(user))[0]
    (prefix / "pyvenv.cfg").write_text("include-system-site-packages = false")
    assert wrong(prefix, status=0, **home) == []


@pytest.mark.parametrize(("release", "status"), [("2.4.0", 1), ("2.4.1", 0)])
def test_the_floor_of_the_processor_is_by_patch(tmp_path, release, status):
    put(make_wheel(tmp_path, release, requires=[]), tmp_path / SITE)
    assert ["needs AVX2" in each for each in wrong(tmp_path, "--cpu", "ivybridge", status=status)] == [True] * status
    assert wrong(tmp_path, "--cpu", "haswell", status=0) == []


@pytest.mark.slow
def test_the_command_mends_what_pip_has_changed_in_a_conda_environment(channel, tmp_path):
    prefix = clients.install("conda", tmp_path / "env", [channel], ["tensorflow-cpu", "python 3.12.*", "pip"])
    clients.run(prefix / "bin" / "python", "-m", "pip", "install", "--no-index", wheel(tmp_path, "six", "1.5.0"))
    (finding,) = wrong(prefix)
    undo, install = map(shlex.split, re.search(r"`(.+)`", finding)[1].split(" && "))
    install[install.index("conda-forge")] = clients.addresses([])[0]
    clients.run(*undo)
    clients.run(clients.executable("conda"), *install[1:], "--yes", env=clients.environment())
    assert wrong(prefix, status=0) == []
    clients.run(prefix / "bin" / "python", "-c", "import six; six.ensure_str")
