"""A channel that stays right while conda-forge moves on."""

import json
import os
import shutil

import pytest
from tf_factory.channel.channel import Channel

from tests.support import clients
from tests.support.factory import changed_factory, factory, package, records, state, statuses, steps
from tests.support.forge import BROKEN
from tests.support.wheels import PYTHON_PACKAGE, make_wheel

CELL = "tf2.22.1-linux-64-py312-cpu"
BUILD = ["build", "--tensorflow", "2.22.1", "--python", "3.12", "--cuda", "none"]
NEW_PIN = '[[pins]]\ntensorflow = ">=2.22"\nrequirement = "six!=1.16.0"\nwhy = "it breaks"\n\n[entry_points]'


@pytest.fixture
def published(forge, index, tmp_path):
    """It is verified with keras 3.1.0, which is fragile, and six 1.16.0, which is not."""
    forge.release("keras", "3.1.0", "import namex", depends=["namex"])
    forge.release("namex", "0.1.0")
    forge.release("six", "1.16.0")
    source = {"tensorflow/__init__.py": "import keras, six\n" + PYTHON_PACKAGE}
    make_wheel(index.folder, requires=["keras>=3", "six"], extra=source)
    factory(*BUILD, "--channel", tmp_path / "channel")
    return tmp_path / "channel"


def refresh(channel, *options, **keywords):
    return factory("channel", "refresh", "--channel", channel, *options, **keywords)


def users_get(*channels):
    solved = clients.solve_with_rattler(channels, ["tensorflow-cpu"], {})
    return [solved[name].split()[0] for name in ("keras", "six", "namex")]


def files(channel):
    return {path: digest for path, digest in state(channel).items() if path.suffix == ".conda"}


@pytest.mark.slow
def test_a_good_release_is_let_in_and_a_breaking_one_is_kept_out(published, forge, tmp_path):
    before = files(published)
    run = Channel(published).records.cells[CELL].verification.latest_run("tensorflow-base")
    assert run.dependencies["keras"].startswith("3.1.0 h")
    assert statuses(refresh(published)) == {CELL: "up to date"}
    assert Channel(published).records.cells[CELL].verification.latest_run("tensorflow-base") == run

    forge.release("keras", "3.2.0", "import namex", depends=["namex"])
    assert users_get(published) == ["3.1.0", "1.16.0", "0.1.0"]
    assert "tensorflow-base now has keras <3.3a0" in refresh(published).stdout
    assert users_get(published) == ["3.2.0", "1.16.0", "0.1.0"]

    # Two break it, one of them indirectly, and two harmless ones come out on the same day.
    forge.release("keras", "3.3.0", "import namex", depends=["namex"])
    forge.release("keras", "3.4.0", BROKEN, depends=["namex"])
    forge.release("six", "1.17.0")
    forge.release("namex", "0.1.1", BROKEN)
    result = refresh(published)
    assert statuses(result) == {CELL: "corrected"}
    assert "namex 0.1.1 breaks it" in result.stdout and "this release is broken" in result.stdout
    assert users_get(published) == ["3.3.0", "1.17.0", "0.1.0"]
    assert {(each.dependency, each.version) for each in Channel(published).records.corrections.faults} == {
        ("keras", "3.4.0"),
        ("namex", "0.1.1"),
    }
    assert statuses(refresh(published)) == {CELL: "up to date"}

    forge.release("namex", "0.1.2")
    assert users_get(published)[2] == "0.1.0"
    refresh(published)
    for client in ("conda", "micromamba", "pixi"):
        assert clients.solve(client, tmp_path, [published], ["tensorflow-cpu"])["namex"].startswith("0.1.2 ")
    assert clients.solve_with_rattler([published], ["tensorflow-cpu", "namex ==0.1.1"], {}) is None
    assert files(published) == before
    assert statuses(factory(*BUILD, "--channel", published)) == {CELL: "up to date"}
    factory("verify", "--channel", published)


@pytest.mark.slow
def test_corrections_survive_a_push_a_merge_a_bundle_and_another_indexer(published, forge, tmp_path):
    stale, pushed, bundled = (shutil.copytree(published, tmp_path / name) for name in ("stale", "pushed", "bundled"))
    forge.release("six", "1.17.0", BROKEN)
    factory("channel", "bundle", "--channel", bundled)
    assert [path.name[:10] for path in bundled.glob("*/six-*")] == ["six-1.17.0"]
    # This is how CI does it: the job that runs the checks cannot write to the channel.
    refresh(tmp_path / "learnt", "--base", published)
    assert users_get(published)[1] == "1.17.0"
    factory("channel", "merge", tmp_path / "learnt", "--channel", published)
    factory("channel", "merge", stale, "--channel", published)
    for target in (pushed, bundled, tmp_path / "new"):
        factory("channel", "push", target, "--channel", published)
        factory("verify", "--channel", target, "--verify", "static")
    clients.run(clients.executable("conda"), "index", pushed, env=clients.environment())
    for channel in (published, pushed, bundled, tmp_path / "new"):
        assert users_get(channel)[1] == "1.16.0"
    assert statuses(refresh(published)) == {CELL: "up to date"}


@pytest.mark.slow
def test_a_failure_that_no_dependency_causes_changes_nothing_and_a_false_one_can_be_retried(published, forge, tmp_path):
    switch = tmp_path / "the machine is broken"
    switch.touch()
    example = tmp_path / "factory" / "bindings" / "python" / "example.py"
    working = example.read_text()
    example.write_text("raise SystemExit('failed: no memory')")
    forge.release("six", "1.17.0", f"import os; assert not os.path.exists({str(switch)!r})")
    assert "no newer dependency is at fault" in refresh(published, status=1).stderr
    assert records(published)["corrections"]["faults"] == []

    example.write_text(working)
    refresh(published)
    switch.unlink()
    assert (statuses(refresh(published)), users_get(published)[1]) == ({CELL: "up to date"}, "1.16.0")
    refresh(published, "--again")
    assert users_get(published)[1] == "1.17.0"


@pytest.mark.slow
def test_a_cell_that_never_ran_is_compared_with_what_there_was_when_it_was_built(forge, index, tmp_path):
    forge.release("six", "1.16.0")
    make_wheel(index.folder, extra={"tensorflow/__init__.py": "import six\n" + PYTHON_PACKAGE})
    factory(*BUILD, "--channel", tmp_path / "channel", "--verify", "static")
    forge.release("six", "1.17.0", BROKEN)
    assert "six 1.17.0 breaks it" in refresh(tmp_path / "channel").stdout


@pytest.mark.slow
def test_a_dependencys_program_that_does_not_start_is_a_failure(published, forge):
    forge.release("six", "1.17.0", program="#!/usr/bin/env python\nimport pkg_resources_that_is_gone")
    assert "six does not start: ModuleNotFoundError" in refresh(published).stdout


def test_a_new_pin_reaches_published_packages_and_stays_with_an_older_factory(own_channel, build_mixed, tmp_path):
    before = files(own_channel)
    upgraded = changed_factory(tmp_path / "factory", "variants/tables/python.toml", "[entry_points]", NEW_PIN)
    result = refresh(own_channel, "--verify", "static", env=upgraded)
    assert sorted(statuses(result).values()) == ["corrected"] * 4 + ["up to date"] * 2
    factory("channel", "push", tmp_path / "copy", "--channel", own_channel)
    for channel in (own_channel, tmp_path / "copy"):
        assert "six !=1.16.0" in package(channel, "tensorflow-base", kind="cpu_py312")["depends"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", upgraded["PYTHONPATH"])
        assert steps(build_mixed(own_channel), "Build") == []
    assert files(own_channel) == before


def test_verify_notices_an_index_that_has_lost_a_range(own_channel):
    file = own_channel / "linux-64" / "repodata.json"
    file.write_text(json.dumps(json.loads(file.read_bytes())).replace(', "numpy <2.6a0"', ""))
    os.remove(file.with_suffix(".json.zst"))
    assert "numpy <2.6a0" in factory("verify", "--channel", own_channel, "--verify", "static", status=1).stderr
