"""An input that cannot be had fails the cell, and one that appears later makes it due."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import pytest
from tf_factory.formats import c_headers
from tf_factory.system import storage

from tests.support.factory import build_wheels, factory, members, packages, solved, statuses
from tests.support.wheels import make_wheel, write_wheel

CELL = "tf1.13.1-linux-64-py37-cpu"
HEADER = """#include "tensorflow/c/tf_status.h"
TF_CAPI_EXPORT extern const char* TF_Version(void);  // {origin}
TF_CAPI_EXPORT extern void TF_OfALaterRelease(
    int first,  // a comment; with a semicolon
    int second);
"""
STATUS = "TF_CAPI_EXPORT extern TF_Status* TF_NewStatus(void);"


def write_source_archive(folder):
    headers = {
        "c_api.h": HEADER.format(origin="from the source"),
        "tf_status.h": STATUS,
        "env.h": "TF_CAPI_EXPORT extern void TF_NotInThisLibrary(void);",
    }
    with tarfile.open(folder / "source-1.13.1.tar.gz", "w:gz") as archive:
        for name, text in headers.items():
            info = tarfile.TarInfo(f"tensorflow-1.13.1/tensorflow/c/{name}")
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))


def write_lender(folder):
    headers = {"c_api.h": HEADER.format(origin="from a later wheel"), "tf_status.h": STATUS, "eager/c_api.h": ""}
    make_wheel(
        folder,
        "2.3.4",
        "3.7",
        extra={f"tensorflow/include/tensorflow/c/{name}": text for name, text in headers.items()},
    )


@pytest.fixture
def old_wheel(index, tmp_path, monkeypatch):
    monkeypatch.setenv("TF_FACTORY_SOURCE_URL", f"{index.url}/absent.tar.gz {index.url}/source-{{version}}.tar.gz")
    return make_wheel(tmp_path, "1.13.1", "3.7")


def rendered_headers(wheel, out):
    factory("render", "--wheel", wheel, "--out", out)
    layout = json.loads(next(out.glob("*/libtensorflow-base-*/layout.json")).read_bytes())
    return {Path(path).name: text for path, text in layout["write"].items() if path.startswith("include/")}


def test_headers_come_from_the_source_despite_a_passing_failure_and_declare_only_what_links(index, old_wheel, tmp_path):
    write_source_archive(index.folder)
    index.busy, index.cut_after = 1, [100]
    headers = rendered_headers(old_wheel, tmp_path / "out")
    assert sorted(headers) == ["c_api.h", "tf_status.h"]
    assert c_headers.declared(headers["c_api.h"]) == {"TF_Version"}
    assert "from the source" in headers["c_api.h"] and "int second" not in headers["c_api.h"]


@pytest.mark.slow
def test_an_archive_that_keeps_failing_fails_the_cell_and_nothing_sticks(index, old_wheel, tmp_path):
    write_source_archive(index.folder)
    write_lender(index.folder)
    index.refusing = {"/source-*": 503}
    assert "the server answered 503" in build_wheels(tmp_path / "channel", old_wheel, status=1).stderr
    assert not packages(tmp_path / "channel")
    index.refusing = {}
    assert "from the source" in rendered_headers(old_wheel, tmp_path / "out")["c_api.h"]


@pytest.mark.slow
def test_with_no_archive_a_later_wheel_lends_headers_until_one_appears(index, old_wheel, tmp_path):
    def header():
        (path,) = (each for each in solved(channel, "libtensorflow-cpu") if "-base-" in each)
        files = members(channel / path)
        assert "include/tensorflow/c/eager/c_api.h" not in files
        return files["include/tensorflow/c/c_api.h"].decode()

    channel = tmp_path / "channel"
    assert "name one in TF_FACTORY_SOURCE_URL" in build_wheels(channel, old_wheel, status=1).stderr
    write_lender(index.folder)
    assert (
        "C headers from tensorflow_cpu-2.3.4"
        in build_wheels(channel, old_wheel, options=["--refresh", "--verify", "static"]).stdout
    )
    assert "from a later wheel" in header() and c_headers.declared(header()) == {"TF_Version"}
    assert statuses(build_wheels(channel, old_wheel))[CELL] == "up to date"
    write_source_archive(index.folder)
    assert statuses(build_wheels(channel, old_wheel))[CELL] == "built"
    assert "from the source" in header()


def test_a_requirement_that_nothing_supplies_fails_the_cell_until_something_does(index, tmp_path):
    command = [
        "render",
        "--wheel",
        make_wheel(tmp_path, requires=["tensorflow-estimator>=99"]),
        "--out",
        tmp_path / "out",
    ]
    assert "no pure-Python wheel can stand in: tensorflow-estimator>=99" in factory(*command, status=1).stderr
    write_wheel(index.folder, "tensorflow_estimator-99.0-py3-none-any.whl", {"tensorflow_estimator/__init__.py": ""})
    shutil.rmtree(storage.cache("downloads", "index"))  # as after ten minutes
    assert "tensorflow-estimator-99.0" in factory(*command).stdout


@pytest.mark.parametrize("status", [401, 403, 503])
def test_an_index_that_refuses_is_a_failure_even_with_old_pages_at_hand(index, tmp_path, status):
    make_wheel(index.folder)
    axes, lock = ["--tensorflow", "2.22.1", "--python", "3.12"], tmp_path / "m.lock"
    factory("lock", *axes, "--lock", lock)
    before, index.refusing = lock.stat().st_mtime_ns, {"*": status}
    commands = [["lock", "--lock", lock, "--update"], ["ci", "--list-jobs", "--refresh"], ["plan", "--refresh"]]
    for command in commands[: 1 if status == 503 else None]:
        result = factory(*command, *axes, status=1)
        assert (result.stdout, f"the server answered {status}" in result.stderr) == ("", True)
    assert lock.stat().st_mtime_ns == before


def test_with_no_network_plan_answers_but_ci_and_lock_do_not(tmp_path):
    assert "Planning from the wheels known so far" in factory("plan").stderr
    for command in (["ci", "--list-jobs"], ["lock", "--lock", tmp_path / "m.lock"]):
        assert "the network connection failed" in factory(*command, status=1).stderr


def test_a_yanked_release_is_named_and_not_planned_from_an_old_page(index):
    wheels = [
        make_wheel(index.folder, *place) for place in (("2.22.0", "3.12"), ("2.22.1", "3.12"), ("2.22.1", "3.11"))
    ]
    axes = ["--tensorflow", "2.22.1", "--python", "3.12", "--cuda", "none"]
    assert wheels[1].name in factory("plan", *axes).stdout

    def yank(wheel):
        index.yanked.add(wheel.name)
        for page in storage.cache("downloads", "index").iterdir():
            storage.write_json(page, json.loads(page.read_bytes()) | {"time": 0})

    yank(wheels[1])
    assert "for Python 3.12 was yanked from the package index (it is broken)" in factory("plan", *axes).stdout
    yank(wheels[2])
    assert (
        "TensorFlow 2.22.1 was yanked from the package index (it is broken)" in factory("plan", *axes, status=2).stderr
    )
    assert wheels[0].name in factory("plan", *axes[2:]).stdout


@pytest.mark.slow
def test_refresh_takes_up_a_companion_that_has_come_out_since(index, old_wheel, tmp_path):
    def estimator(version):
        write_wheel(index.folder, f"tensorflow_estimator-{version}-py3-none-any.whl", {"tensorflow_estimator/a.py": ""})

    wheel = make_wheel(tmp_path, "1.13.1", "3.7", requires=["tensorflow-estimator>=1.13.5,<1.14"])
    write_source_archive(index.folder)
    estimator("1.13.5")
    build_wheels(tmp_path / "channel", wheel)
    estimator("1.13.6")
    result = build_wheels(tmp_path / "channel", wheel, options=["--verify", "static", "--refresh"])
    assert list(statuses(result).values()) == ["built"]
    assert "1.13.6" in {each["version"] for each in packages(tmp_path / "channel", "tensorflow-estimator")}
