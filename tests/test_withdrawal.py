"""A withdrawal holds until it is restored, whatever happens to the files."""

import json
import shutil
import signal
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tf_factory.channel import withdrawal
from tf_factory.channel.channel import Channel
from tf_factory.model.records import Decision
from tf_factory.model.withdrawals import Decisions
from tf_factory.system import storage
from tf_factory.workflows import publish

from tests.support import clients
from tests.support.factory import (
    COMMAND,
    assert_whole,
    build_wheels,
    changed_factory,
    factory,
    names,
    packages,
    solved,
    states,
    statuses,
)
from tests.support.wheels import make_wheel

CELL = "tf2.22.1-linux-64-py312-cpu"
OLD = "tf1.13.1-linux-64-py37-cpu"


def command(channel, *arguments, **options):
    return factory("channel", *arguments, "--channel", channel, **options)


def pythons(channel, kind="cpu_py312"):
    return [each for each in packages(channel, "tensorflow-base") if each["build"].startswith(kind)]


@pytest.fixture(scope="module")
def rebuilt_once(channel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rebuilt")
    shutil.copytree(channel, folder / "channel")
    build_wheels(folder / "channel", make_wheel(folder, salt="rebuilt"))
    return folder / "channel"


@pytest.fixture
def rebuilt(rebuilt_once, tmp_path):
    """CELL has two builds."""
    return shutil.copytree(rebuilt_once, tmp_path / "rebuilt")


def test_a_cell_takes_all_its_builds_and_comes_back_with_them(rebuilt):
    before = packages(rebuilt)
    assert len(pythons(rebuilt)) == 2
    command(rebuilt, "withdraw", CELL)
    assert (pythons(rebuilt), states(rebuilt)[CELL]) == ([], "withdrawn")
    assert_whole(rebuilt)
    command(rebuilt, "restore", CELL)
    assert packages(rebuilt) == before


def test_withdrawing_one_file_falls_back_and_list_shows_what_users_get(rebuilt):
    older, newer = sorted(pythons(rebuilt), key=lambda each: each["build_number"])
    command(rebuilt, "withdraw", newer["file"].name)
    (row,) = (each for each in json.loads(command(rebuilt, "list", "--json").stdout) if each["id"] == CELL)
    chosen = solved(rebuilt, "tensorflow-cpu", "python 3.12.*")
    assert row["state"] == "listed"
    assert f"linux-64/{older['file'].name}" in chosen <= set(row["packages"])
    assert statuses(factory("verify", "--channel", rebuilt, "--verify", "static"))[CELL] == "verified"


def test_it_holds_through_a_rebuild_an_upgrade_and_a_new_python_and_ci_leaves_it_out(
    own_channel, upstream, index, tmp_path
):
    shutil.copytree(upstream.folder, index.folder, dirs_exist_ok=True)
    make_wheel(index.folder, "1.13.1", "3.6")
    command(own_channel, "withdraw", "tf1.13*")
    before = names(own_channel)
    upgraded = changed_factory(tmp_path, "factory/tf_factory/model/package.py", 'REVISION = "', 'REVISION = "next')
    axes = ["--tensorflow", "1.13", "--python", "all"]
    result = factory("build", *axes, "--channel", own_channel, env=upgraded)
    assert set(statuses(result).values()) == {"withdrawn"}
    assert statuses(build_wheels(own_channel, make_wheel(tmp_path, "1.13.1", "3.7", salt="own")))[OLD] == "withdrawn"
    assert names(own_channel) == before
    assert "build=[]" in factory("ci", *axes, "--base", own_channel, "--list-jobs", env=upgraded).stdout
    command(own_channel, "restore", OLD)
    assert (states(own_channel)[OLD], len(pythons(own_channel, "cuda10"))) == ("listed", 0)


def test_a_build_from_elsewhere_does_not_bring_it_back(own_channel, rebuilt):
    command(own_channel, "withdraw", CELL)
    command(rebuilt, "push", own_channel)
    command(own_channel, "push", rebuilt)
    assert pythons(own_channel) == pythons(rebuilt) == []


def test_a_package_that_was_withdrawn_by_name_takes_its_later_builds_along(own_channel, rebuilt):
    command(own_channel, "withdraw", "tensorflow-base=2.22.1")
    command(rebuilt, "push", own_channel)
    assert pythons(own_channel) == []
    command(own_channel, "restore", "tensorflow-base")
    assert len(pythons(own_channel)) == 2


def test_conda_index_keeps_a_withdrawal_and_the_users_own_patches(own_channel):
    theirs = {"patch_instructions_version": 1, "remove": ["theirs-1-0.conda"]}
    storage.write_json(own_channel / "linux-64" / "patch_instructions.json", theirs)
    command(own_channel, "withdraw", CELL)
    before = names(own_channel)
    clients.run(clients.executable("conda"), "index", own_channel, env=clients.environment())
    assert (names(own_channel), pythons(own_channel)) == (before, [])
    command(own_channel, "restore", CELL)
    assert json.loads((own_channel / "linux-64" / "patch_instructions.json").read_bytes()).items() >= theirs.items()


def test_cells_that_are_the_same_packages_go_only_together(own_channel, upstream):
    wheel = next(upstream.folder.glob("tensorflow-2.22.1-cp312-*"))
    build_wheels(own_channel, wheel, options=["--cuda", "12.6", "--verify", "static"])
    assert "together with" in command(own_channel, "withdraw", "*py312-cuda12.6-*", status=2).stderr
    command(own_channel, "withdraw", "*py312-cuda12*")
    assert pythons(own_channel, "cuda12_cudnn9_py312") == []


def test_it_does_not_wait_for_a_build_and_holds_for_what_that_one_publishes(own_channel, tmp_path):
    wheel = make_wheel(tmp_path, salt="under way")
    building = [*COMMAND, "build", "--channel", own_channel, "--wheel", wheel, "--verify", "static"]
    with subprocess.Popen(building, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as running:
        next(line for line in running.stderr if "] Lay out" in line)
        running.send_signal(signal.SIGSTOP)
        try:
            subprocess.run([*COMMAND, "channel", "withdraw", CELL, "--channel", own_channel], check=True, timeout=60)
        finally:
            running.send_signal(signal.SIGCONT)
        assert f"{CELL}  withdrawn" in running.communicate()[0]
    assert pythons(own_channel) == []


def test_an_edit_that_another_job_overtakes_is_made_again_on_what_that_one_left(own_channel):
    channel, rivals = Channel(own_channel), [OLD]

    def edit():
        withdrawal.withdraw(channel, [CELL])
        if rivals:
            command(own_channel, "withdraw", rivals.pop())

    publish.change(channel, edit)
    assert [name for name, state in states(own_channel).items() if state == "withdrawn"] == [CELL, OLD]


DECISIONS = st.lists(st.tuples(st.sampled_from(["tf1-*", "tf1-a", "tf1-b"]), st.booleans()), max_size=8)


@given(DECISIONS, st.randoms(use_true_random=False))
def test_the_latest_decision_on_a_cell_holds_in_whatever_order_copies_are_merged(made, random):
    decisions = [Decision("cells", name, "1", withdrawn, time) for time, (name, withdrawn) in enumerate(made)]
    random.shuffle(decisions)
    kept = ()
    for decision in decisions:
        kept = Decisions([*kept, decision]).to_keep()
    expected = next((withdrawn for name, withdrawn in reversed(made) if name != "tf1-b"), False)
    assert bool(Decisions(kept).against_cell("tf1-a", "1")) == expected
    assert not Decisions(kept).against_cell("tf1-a", "2")
