"""Building again, building more, and builds that go wrong."""

import errno
import functools
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tf_factory import cli, resources, storage
from tf_factory import records as channel_records
from tf_factory.layout.model import Package

from tests.support import clients
from tests.support.factory import COMMAND, build_wheels, factory, members, packages, records, state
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


def test_one_failed_cell_does_not_stop_the_others(tmp_path):
    unknown = elf("op.so", (), (("libunheard.so.1", elf("libunheard.so.1")),))
    bad = make_wheel(tmp_path, python="3.11", extra={"tensorflow/op.so": unknown})
    result = build_wheels(tmp_path / "channel", bad, make_wheel(tmp_path), status=1)
    assert "op.so needs libunheard.so.1, which neither" in result.stderr
    assert list(records(tmp_path / "channel")["cells"]) == ["tf2.22.1-linux-64-py312-cpu"]
    assert len(packages(tmp_path / "channel", "tensorflow-base")) == 1


def test_a_full_disk_while_publishing_leaves_the_channel_usable(own_channel, tmp_path, monkeypatch, capsys):
    def no_space(source, target):
        Path(target).write_bytes(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(target))

    wheel, before = make_wheel(tmp_path, python="3.13", salt="full disk"), state(own_channel)
    copy = shutil.copyfile
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="1"):
        patch.setattr(os, "link", no_space)
        patch.setattr(shutil, "copyfile", lambda a, b: (no_space if own_channel in Path(b).parents else copy)(a, b))
        patch.setattr(
            sys, "argv", ["", "build", "--channel", str(own_channel), "--wheel", str(wheel), "--verify", "static"]
        )
        cli.main()
    assert "error: the disk is full" in capsys.readouterr().err
    assert state(own_channel) == before
    assert "Build " not in build_wheels(own_channel, wheel).stderr


def processes_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            found += [link] * os.readlink(link).startswith(str(folder))
        except OSError:
            continue
    return found


@pytest.mark.parametrize("interrupt", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_an_interrupted_build_leaves_no_builder_and_resumes(index, tmp_path, interrupt):
    channel, wheel = tmp_path / "channel", make_wheel(tmp_path)
    command = [*COMMAND, "build", "--channel", channel, "--wheel", wheel, "--verify", "static"]
    # A shell's background jobs inherit an ignored SIGINT, which a terminal's do not.
    as_in_a_terminal = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=as_in_a_terminal) as running:
        next(line for line in running.stderr if line.startswith("Build ") and "done" in line)
        assert processes_in(storage.cache("work"))
        running.send_signal(interrupt)
        assert "Traceback" not in running.stderr.read()
    for _ in range(100):
        if processes_in(storage.cache("work")):
            time.sleep(0.1)
    assert not processes_in(storage.cache("work"))
    assert not packages(channel)
    rebuilt = [
        line
        for line in build_wheels(channel, wheel).stderr.splitlines()
        if line.startswith("Build ") and "done" in line
    ]
    assert len(rebuilt) < len(packages(channel))
    assert not list(storage.cache("work", "scratch").iterdir())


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
