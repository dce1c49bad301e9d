"""Rendered recipes under plain `conda build`, which knows nothing of the factory."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML
from tf_factory.formats import yaml_text

from tests.support import clients
from tests.support.factory import build_wheels, factory, members, package, packages
from tests.support.wheels import make_wheel, write_wheel


def conda_build(recipes, folder, channels=(), cwd=None):
    listed = [argument for address in clients.addresses(channels) for argument in ("-c", address)]
    options = [
        "--override-channels",
        *listed,
        "--no-test",
        "--croot",
        folder / "root",
        "--output-folder",
        folder / "built",
    ]
    clients.run(clients.executable("conda"), "build", *recipes, *options, env=clients.environment(), cwd=cwd)
    return folder / "built"


@pytest.mark.slow
def test_a_rendered_recipe_gives_the_same_files(channel, upstream, tmp_path):
    out = tmp_path / "recipes"
    axes = ["--tensorflow", "1.13,2.22", "--python", "all", "--cuda", "none"]
    factory(
        "render", *axes, "--out", out, env={"PIP_INDEX_URL": upstream.url.replace("//", "//me:hunter2@") + "/simple"}
    )
    assert not any(b"hunter2" in path.read_bytes() for path in out.rglob("*.*") if path.is_file())

    config = YAML().load(out / "conda_build_config.yaml")
    assert list(zip(*(config[key] for key in config["zip_keys"][0]), strict=True)) == [
        (release, "linux-64", python, "None", "None")
        for release, python in (("1.13.1", "3.7"), ("2.22.1", "3.11"), ("2.22.1", "3.12"))
    ]
    cuda = ["--tensorflow", "2.22", "--python", "3.12", "--cuda", "auto"]
    factory("render", *cuda, "--out", out, env={"PIP_INDEX_URL": f"{upstream.url}/simple"})
    ours = [
        package(channel, "libtensorflow-base", "1.13.1", "cpu"),
        package(channel, "libtensorflow-base", kind="cuda"),
        package(channel, "tensorflow-base", kind="cuda12_cudnn9_py312"),
    ]
    built = conda_build([out / "linux-64" / each["file"].stem for each in ours], tmp_path, cwd=out)
    for entry in ours:
        plain, tuned = (members(folder / "linux-64" / entry["file"].name) for folder in (built, channel))
        assert plain.keys() == tuned.keys()
        for path in plain:
            assert comparable(path, plain[path]) == comparable(path, tuned[path]), path


def comparable(path, content):
    """Leaves out the time, and what plain conda-build tells of the machine."""
    if path not in ("info/index.json", "info/about.json"):
        return content
    private = ("timestamp", "root_pkgs", "channels", "env_vars")
    return {
        key: sorted(each) if isinstance(each, list) else each
        for key, each in json.loads(content).items()
        if key not in private
    }


@pytest.mark.slow
def test_a_recipe_that_builds_against_ours_is_pinned_to_its_version_and_kind(channel, tmp_path):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe" / "meta.yaml").write_text(
        "package: {name: app, version: '1'}\nbuild:\n  script: test -f $PREFIX/include/tensorflow/c/c_api.h\n"
        "requirements:\n  host:\n    - libtensorflow\n"
    )
    (app,) = packages(conda_build([tmp_path / "recipe"], tmp_path, [channel]), "app")
    assert app["depends"] == ["libtensorflow-base 2.22.1 cpu_*_tff"]


def test_text_from_a_wheel_stays_text(index, tmp_path):
    text = '{{ 7 * 7 }} $(touch x) `id` "quoted" # [win]'
    odd_name = f"tensorflow/{text}.txt".replace('"', "")
    write_wheel(
        index.folder,
        "tensorflow_estimator-1.0-py3-none-any.whl",
        {"tensorflow_estimator/__init__.py": ""},
        summary=text,
    )
    build_wheels(tmp_path / "channel", make_wheel(tmp_path, requires=["tensorflow-estimator"], extra={odd_name: text}))
    assert packages(tmp_path / "channel", "tensorflow-estimator")[0]["license"] == text
    files = members(package(tmp_path / "channel", "tensorflow-base")["file"])
    assert files[f"lib/python3.12/site-packages/{odd_name}"] == text.encode()


@given(st.text())
def test_any_text_survives_as_one_inert_yaml_line(text):
    line = yaml_text.for_conda_build(text)
    assert YAML(typ="safe").load(line) == text
    assert not set(line) & set("{}[]#%\n\r")
