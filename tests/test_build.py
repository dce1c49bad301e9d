"""Building again and building more."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tf_factory.channel import records as channel_records
from tf_factory.model import resources
from tf_factory.model.package import Package
from tf_factory.system import storage

from tests.support import clients
from tests.support.factory import build_wheels, factory, members, packages, state
from tests.support.wheels import elf, make_wheel


def test_building_again_does_no_work(own_channel, build_mixed, upstream):
    before = state(own_channel)
    upstream.requests.clear()
    result = build_mixed(own_channel)
    assert result.stdout.count("up to date") == 6
    assert (result.stderr, upstream.wheel_bytes_sent(), state(own_channel)) == ("", 0, before)
    assert result.stdout.splitlines()[-1].endswith(f"{own_channel.as_uri()}::tensorflow-gpu=2.22.1")


def test_another_python_adds_one_package_and_leaves_other_peoples_alone(own_channel, tmp_path):
    index = own_channel / "noarch" / "repodata.json"
    theirs = {"theirs-1-0.tar.bz2": {"name": "theirs"}}
    storage.write_json(index, json.loads(index.read_bytes()) | {"packages": theirs})
    before = {each["file"]: each["sha256"] for each in packages(own_channel)}
    build_wheels(own_channel, make_wheel(tmp_path, python="3.13"))
    after = {each["file"]: storage.file_digest(each["file"]) for each in packages(own_channel)}
    (added,) = after.keys() - before.keys()
    assert added.name.startswith("tensorflow-base-2.22.1-cpu_py313_")
    assert before.items() <= after.items()
    assert json.loads(index.read_bytes())["packages"] == theirs


def test_libraries_that_differ_by_python_are_never_swapped_and_one_is_canonical(tmp_path):
    channel = tmp_path / "channel"
    build_wheels(channel, *(make_wheel(tmp_path, "2.19.1", python, salt=python) for python in ("3.11", "3.12")))
    build_wheels(channel, make_wheel(tmp_path, "2.19.1", "3.13", salt="3.13"))
    salts = {}
    for entry in packages(channel, "libtensorflow-base"):
        library = members(entry["file"])["lib/libtensorflow_cc.so.2.19.1"]
        salts[f"2.19.1 {entry['build']}"] = next(
            each for each in ("3.11", "3.12", "3.13") if f"{each}False".encode() in library
        )
    for specs, expected in ((["libtensorflow"], "3.12"), (["libtensorflow", "tensorflow", "python 3.11.*"], "3.11")):
        assert salts[clients.solve("micromamba", tmp_path, [channel], specs)["libtensorflow-base"]] == expected


def test_a_changed_recipe_supersedes_without_replacing(tmp_path):
    changed = tmp_path / "checkout"
    for folder in ("factory", "recipes", "variants", "bindings"):
        shutil.copytree(resources.RECIPES.parent / folder, changed / folder)
    with (changed / "recipes" / "layout.py").open("a") as script:
        script.write("# changed\n")
    channel, wheel = tmp_path / "channel", make_wheel(tmp_path)
    build_wheels(channel, wheel)
    first = packages(channel)
    build_wheels(channel, wheel, env={"PYTHONPATH": str(changed / "factory")})
    for old in first:
        (new,) = (each for each in packages(channel, old["name"]) if each["build"] != old["build"])
        assert new["build_number"] > old["build_number"]
        assert storage.file_digest(old["file"]) == old["sha256"]
    factory("verify", "--channel", channel, "--verify", "static")


@given(st.lists(st.sampled_from(["3.10", "3.11", "3.12"]), min_size=1, max_size=30))
def test_build_numbers_never_tie_and_a_rebuild_outranks_what_it_replaces(pythons):
    published = []
    for python in pythons:
        new = Package("libtensorflow-base", "2.19.1", "cpu", "linux-64", "selector", "", python=python)
        number = channel_records.next_build_number(new, published)
        assert all(number > old["build_number"] for old in published if old["python"] == python)
        assert number >= 0 and number not in [old["build_number"] for old in published]
        published.append(channel_records.package_record(new, number))


def source_archive(folder, declared):
    headers = {
        "c/c_api.h": f'#include "tensorflow/c/tf_status.h"\nTF_CAPI_EXPORT extern void {declared}(void);',
        "c/tf_status.h": "TF_CAPI_EXPORT extern TF_Status* TF_NewStatus(void);",
        "c/env.h": "TF_CAPI_EXPORT extern void TF_NotInThisLibrary(void);",
    }
    with tarfile.open(folder / f"{declared}-1.13.1.tar.gz", "w:gz") as archive:
        for name, text in headers.items():
            info = tarfile.TarInfo(f"tensorflow-1.13.1/tensorflow/{name}")
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))


@pytest.mark.parametrize(
    ("declared", "shipped"), [("TF_Version", ["c_api.h", "tf_status.h"]), ("TF_OfALaterRelease", [])]
)
def test_headers_from_the_source_ship_only_if_the_library_has_all_that_they_declare(index, tmp_path, declared, shipped):
    source_archive(index.folder, declared)
    urls = {"TF_FACTORY_SOURCE_URL": f"{index.url}/absent.tar.gz {index.url}/{declared}-{{version}}.tar.gz"}
    factory("render", "--wheel", make_wheel(tmp_path, "1.13.1", "3.7"), "--out", tmp_path / "out", env=urls)
    layout = json.loads(next(tmp_path.glob("out/*/libtensorflow-base-*/layout.json")).read_bytes())
    assert sorted(Path(path).name for path in layout["write"] if path.startswith("include/")) == shipped


def test_a_library_that_the_wheel_carries_for_its_own_goes_along_to_c_users(tmp_path):
    name = "libgomp-cc9055c7.so.1.0.0"
    framework = elf("libtensorflow_framework.so.2", ("-DFRAMEWORK", "--version-script=v.map"), ((name, elf(name)),))
    extra = {f"tensorflow_cpu.libs/{name}": elf(name), "tensorflow/libtensorflow_framework.so.2": framework}
    result = build_wheels(tmp_path / "channel", make_wheel(tmp_path, extra=extra), options=["--consumers", "c"])
    assert "verified: installed" in result.stdout
