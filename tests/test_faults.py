"""Builds and publishes that fail, are killed or run at once. The channel is never wrong."""

import errno
import functools
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tf_factory import cli
from tf_factory.channel.channel import Channel
from tf_factory.model.errors import FactoryError
from tf_factory.system import logs, storage, tools
from tf_factory.workflows import publish

from tests.support import clients
from tests.support.factory import (
    COMMAND,
    STORED,
    assert_whole,
    build_wheels,
    factory,
    names,
    packages,
    records,
    state,
    statuses,
    steps,
)
from tests.support.services import serving
from tests.support.wheels import elf, make_wheel


def test_one_failed_cell_does_not_stop_the_others(tmp_path):
    unknown = elf("op.so", (), (("libunheard.so.1", elf("libunheard.so.1")),))
    bad = make_wheel(tmp_path, python="3.11", extra={"tensorflow/op.so": unknown})
    result = build_wheels(tmp_path / "channel", bad, make_wheel(tmp_path), status=1)
    assert statuses(result) == {"tf2.22.1-linux-64-py311-cpu": "failed", "tf2.22.1-linux-64-py312-cpu": "built"}
    assert "op.so needs libunheard.so.1, which neither" in result.stderr
    assert list(records(tmp_path / "channel")["cells"]) == ["tf2.22.1-linux-64-py312-cpu"]
    assert len(packages(tmp_path / "channel", "tensorflow-base")) == 1


def test_a_full_disk_while_publishing_leaves_the_channel_usable(own_channel, tmp_path, monkeypatch, capsys):
    def no_space(source, target):
        Path(target).write_bytes(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(target))

    wheel, before = make_wheel(tmp_path, python="3.13", salt="full disk"), state(own_channel)
    copy, link = shutil.copyfile, os.link
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="1"):
        patch.setattr(os, "link", lambda a, b: (no_space if own_channel in Path(b).parents else link)(a, b))
        patch.setattr(shutil, "copyfile", lambda a, b: (no_space if own_channel in Path(b).parents else copy)(a, b))
        patch.setattr(
            sys, "argv", ["", "build", "--channel", str(own_channel), "--wheel", str(wheel), "--verify", "static"]
        )
        cli.run()
    assert "error: the disk is full" in capsys.readouterr().err
    assert state(own_channel) == before
    assert "Build " not in build_wheels(own_channel, wheel).stderr


def test_a_crash_in_the_interpreters_shutdown_cannot_change_the_exit_status():
    program = "import atexit, os; from tf_factory import cli; atexit.register(os.abort); cli.main()"
    assert clients.run(sys.executable, "-c", program, "--version").startswith("tf-factory, version")


def processes_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            found += [link] * os.readlink(link).startswith(str(folder))
        except OSError:
            continue
    return found


def assert_nothing_runs_for_long():
    for _ in range(50):
        if processes_in(storage.cache("work")):
            time.sleep(0.1)
    assert not processes_in(storage.cache("work"))


def test_a_check_that_hangs_does_not_outlive_a_killed_build(index, tmp_path):
    hanging = {"tensorflow/__init__.py": "import time\nopen('started', 'w')\ntime.sleep(600)", "numpy.py": ""}
    command = [*COMMAND, "build", "--channel", tmp_path, "--wheel", make_wheel(tmp_path, extra=hanging)]
    with subprocess.Popen([*command, "--consumers", "python"], stderr=subprocess.DEVNULL) as running:
        while not list(storage.cache("work").glob("scratch/check-*/started")):
            assert running.poll() is None
            time.sleep(0.1)
        running.kill()
    assert_nothing_runs_for_long()
    assert not packages(tmp_path)


def test_what_someone_indexes_while_a_build_runs_stays(own_channel, tmp_path):
    index, theirs = own_channel / "linux-64" / "repodata.json", {"theirs-1-0.tar.bz2": {"name": "theirs"}}
    wheel = make_wheel(tmp_path, salt="meanwhile")
    command = [*COMMAND, "build", "--channel", own_channel, "--wheel", wheel, "--verify", "static"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
        next(line for line in running.stderr if "] Inspect" in line)
        storage.write_json(index, json.loads(index.read_bytes()) | {"packages": theirs})
        running.communicate()
    assert (running.returncode, json.loads(index.read_bytes())["packages"]) == (0, theirs)


@pytest.mark.parametrize("interrupt", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
@pytest.mark.slow
def test_an_interrupted_build_leaves_no_builder_and_resumes(index, tmp_path, interrupt):
    channel, wheel = tmp_path / "channel", make_wheel(tmp_path)
    command = [*COMMAND, "build", "--channel", channel, "--wheel", wheel, "--verify", "static"]
    # A shell's background jobs inherit an ignored SIGINT, which a terminal's do not.
    as_in_a_terminal = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=as_in_a_terminal) as running:
        next(line for line in running.stderr if "] Build " in line)
        assert processes_in(storage.cache("work"))
        running.send_signal(interrupt)
        assert "Traceback" not in running.stderr.read()
    assert_nothing_runs_for_long()
    assert not packages(channel)
    rebuilt = steps(build_wheels(channel, wheel), "Build")
    assert len(rebuilt) < len(packages(channel))
    assert not list(storage.cache("work", "scratch").iterdir())


# Merges two channels, and dies or finds the disk full just before its Nth change to the target.
FAULTY_MERGE = """
import errno, os, signal, sys
from pathlib import Path
from tf_factory.channel import folder
from tf_factory.workflows import publish
from tf_factory.channel.channel import Channel

folder.SETTLING_SECONDS = 0
source, target, fault = sys.argv[1:]

def inject(event, arguments):
    global left
    writes = event == "os.link" or (event == "open" and arguments[2] & os.O_CREAT)
    changes = writes or (fault == "kill" and event in ("os.rename", "os.remove"))
    if changes and str(arguments[event == "os.link"]).startswith(target) and (left := left - 1) == 0:
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise OSError(errno.ENOSPC, "No space left on device")

for line in sys.stdin:
    if (child := os.fork()) == 0:
        left = int(line)
        sys.addaudithook(inject)
        try:
            publish.merge_into(Channel(target), [Channel(source)])
        finally:
            os._exit(left <= 0)
    print(os.waitpid(child, 0)[1], flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["kill", "full disk"])
def test_a_publish_stopped_at_any_step_leaves_the_channel_as_it_was_or_complete(channel, tmp_path, fault, monkeypatch):
    monkeypatch.setattr("tf_factory.channel.folder.SETTLING_SECONDS", 0)
    target, seen = tmp_path / "target", []
    before, after = names(STORED), names(STORED) | names(channel)
    command = [sys.executable, "-c", FAULTY_MERGE, channel, target, fault]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as publisher:
        for step in itertools.count(1):
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(STORED, target)
            print(step, file=publisher.stdin, flush=True)
            stopped = int(publisher.stdout.readline())
            assert_whole(target)
            of_platform = {path for path in names(target) if not path.startswith("noarch")}
            assert of_platform in (before, {path for path in after if not path.startswith("noarch")})
            with Channel(target).store.exclusive():
                seen.append(names(target))
            assert seen[-1] in (before, after)
            assert seen[-1] == after or state(STORED).items() <= state(target).items()
            assert set(records(target)["packages"]) == seen[-1]
            if stopped:
                publish.merge_into(Channel(target), [Channel(channel)])
                assert names(target) == after
            assert [path.name for path in target.glob(".*")] == [".lock"]
            if not stopped:
                break
    assert (seen[0], seen[-1]) == (before, after)
    assert seen.count(after) > 10 or fault != "kill"


def test_a_client_never_finds_half_of_a_publish(channel, tmp_path):
    target = shutil.copytree(STORED, tmp_path / "target")
    with ThreadPoolExecutor() as pool, serving(target) as url:
        installing = pool.submit(clients.install, "micromamba", tmp_path / "env", [url], ["libtensorflow-cpu"])
        publishing = pool.submit(factory, "channel", "push", target, "--channel", channel)
        seen = set()
        while not publishing.done():
            assert_whole(target)
            seen.add(len(names(target)))
        publishing.result()
        assert (installing.result() / "lib" / "libtensorflow.so").exists()
    assert len(seen) > 1


def test_that_check_notices_a_missing_dependency(own_channel):
    storage.write_json(own_channel / "noarch" / "repodata.json", {"packages.conda": {}})
    with pytest.raises(AssertionError, match="needs tensorflow-estimator"):
        assert_whole(own_channel)


@pytest.mark.slow
def test_builds_that_share_a_channel_or_a_cache_lose_nothing(index, tmp_path):
    for python in ("3.11", "3.12"):
        make_wheel(index.folder, python=python)

    def build(channel, python):
        factory("build", "--python", python, "--cuda", "none", "--channel", tmp_path / channel, "--verify", "static")

    with ThreadPoolExecutor() as pool:
        list(pool.map(build, ["one", "one", "two"], ["3.11", "3.12", "3.12"]))
    assert [len(records(tmp_path / name)["cells"]) for name in ("one", "two")] == [2, 1]
    assert names(tmp_path / "two") < names(tmp_path / "one")
    # Each job may read parts of a wheel as it plans, but only one downloads it.
    downloaded = [path for path, headers, _ in index.requests if path.endswith(".whl") and "Range" not in headers]
    assert sorted(downloaded) == sorted(f"/{wheel.name}" for wheel in index.folder.iterdir())
    for name in ("one", "two"):
        factory("verify", "--channel", tmp_path / name, "--verify", "static")


@pytest.mark.slow
def test_damaged_entries_of_the_cache_are_made_again(index, tmp_path):
    channel, wheel = tmp_path / "channel", make_wheel(tmp_path, wrong_by=1)
    build_wheels(channel, wheel, options=["--consumers", "c"], status=1)
    for file in storage.cache("work").rglob("*"):
        if file.is_file() and file.stat().st_size > 100:
            with file.open("r+b") as damaged:
                damaged.seek(file.stat().st_size // 2)
                damaged.write(bytes(20))
    assert "is damaged; building it again" in build_wheels(channel, wheel).stderr
    factory("verify", "--channel", channel, "--verify", "static")


def test_a_damaged_tool_is_fetched_again(tmp_path, monkeypatch):
    (tmp_path / "downloads").mkdir()
    (tmp_path / "downloads" / "repodata").symlink_to(storage.cache("downloads", "repodata"))
    monkeypatch.setenv("TF_FACTORY_CACHE", str(tmp_path))

    def job():
        if subprocess.run([tools.prefix(["patchelf"]) / "bin" / "patchelf", "--version"], check=False).returncode:
            raise FactoryError("it failed")

    def failing():
        attempts.append(None)
        raise FactoryError("for a reason of its own")

    # Through the hard link, this damages the cached package too.
    (tools.prefix(["patchelf"]) / "bin" / "patchelf").write_text("#!/bin/sh\nexit 1")
    tools.run_with([["patchelf"]], job)
    attempts = []
    with pytest.raises(FactoryError, match="of its own"):
        tools.run_with([["patchelf"]], failing)
    assert len(attempts) == 1


def test_the_log_of_a_failed_build_holds_nothing_private(tmp_path):
    wheel = make_wheel(tmp_path, salt="log")
    with zipfile.ZipFile(wheel) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in (contents | {"tensorflow/__init__.py": b"changed"}).items():
            archive.writestr(name, content)
    home = {"HOME": str(storage.cache("work").parent), "MY_TOKEN": "hunter2-token", "MY_SETTING": "my-own-setting"}
    result = build_wheels(tmp_path / "channel", wheel, status=1, env=home)
    log = Path(result.stderr.split()[-1]).read_text()
    assert "the wheel is damaged" in log and "~/work/scratch" in log
    assert not [value for value in home.values() if value in log]


@given(st.text("abcXYZ019-_.!$%:", min_size=8), st.sampled_from(["", "see ", "a\n", "URL='"]))
def test_no_form_of_a_credential_survives_in_a_log(secret, lead):
    secret = f"q{secret}q"
    for text in (f"https://me:{secret}@host/a", f"https://{secret}@host", f"http://host/a?Signature={secret}&b=1"):
        assert secret not in logs.scrubbed(lead + text, {})
        assert "host" in logs.scrubbed(lead + text, {})
    assert logs.scrubbed(f"{lead}{secret}", {"NPM_TOKEN": secret}) == f"{lead}***"
    kept = "/home/meg /x/home/me"
    assert logs.scrubbed(f"{lead}/home/me/a -I/home/me {kept}", {"HOME": "/home/me"}) == f"{lead}~/a -I~ {kept}"
