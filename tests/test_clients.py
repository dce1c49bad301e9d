"""The commands that we print, under each client, and what those clients then do with the environment."""

import json
import shlex
import sys

import pytest
from ruamel.yaml import YAML
from tf_factory.system import tools

from tests.support import clients
from tests.support.factory import build_wheels, factory, members, package
from tests.support.server import Server
from tests.support.wheels import make_wheel, write_wheel


def printed(channel, upstream, cuda):
    options = ["--tensorflow", "2.22.1", "--python", "3.12", "--cuda", cuda, "--verify", "static"]
    result = factory("build", *options, "--channel", channel, env={"PIP_INDEX_URL": f"{upstream.url}/simple"})
    return [shlex.split(line, comments=True) for line in result.stdout.splitlines() if line.startswith("conda ")]


@pytest.mark.slow
@pytest.mark.parametrize("client", ["conda", "micromamba"])
def test_the_printed_commands_go_from_cpu_to_gpu_and_back(channels, own_channel, upstream, tmp_path, client):
    prefix = clients.install(client, tmp_path / "env", [own_channel], ["tensorflow-cpu", "python 3.12.*"])
    for cuda, kind in (("auto", "2.22.1 cuda12_"), ("none", "2.22.1 cpu_")):
        remove, install = printed(own_channel, upstream, cuda)
        install[5:5] = ["-c", channels[1].as_uri()]
        install[install.index("conda-forge")] = clients.addresses([])[0]
        for _, *arguments in (remove, [*install, "--yes"]):
            clients.run(clients.executable(client), *arguments, "--prefix", prefix, env=clients.environment())
        assert clients.installed(prefix)["tensorflow-base"].startswith(kind)


@pytest.mark.slow
def test_where_no_build_of_ours_fits_the_printed_spec_fails(channel, upstream, own_channel, tmp_path):
    spec = printed(own_channel, upstream, "none")[-1][-1]
    assert clients.solve("conda", tmp_path, [channel], [spec.replace("2.22.1", "2.18.0").removesuffix("=*_tff")])
    assert clients.solve("conda", tmp_path, [channel], [spec.replace("2.22.1", "2.18.0")]) is None


@pytest.mark.slow
def test_conda_lock_takes_doctors_file_and_asks_no_channel_by_the_folders_name(channel, forge, tmp_path, monkeypatch):
    forge.release("six", "1.16.0")
    (tmp_path / "alias").mkdir()
    (tmp_path / "alias" / "conda-forge").symlink_to(forge.folder)
    alias, safe = Server(tmp_path / "alias"), factory("doctor", "--channel", channel, "--environment").stdout
    monkeypatch.delenv("TF_FACTORY_CONDA_FORGE")
    command = [
        tools.prefix(["conda-lock >=4", "python 3.12.*"]) / "bin" / "conda-lock",
        "lock",
        "--platform",
        "linux-64",
    ]
    command += ["--conda", clients.executable("micromamba"), "--file", "environment.yml"]
    variables = clients.environment() | {"CONDA_CHANNEL_ALIAS": alias.url, "MAMBA_CHANNEL_ALIAS": alias.url}
    alias.refusing = {f"/{channel.name}/*": 404}
    try:
        (tmp_path / "environment.yml").write_text(safe.replace("python=3.11", "python=3.12"))
        clients.run(*command, cwd=tmp_path, env=variables)
        assert alias.refused == []
        locked = {each["name"]: each["url"] for each in YAML(typ="safe").load(tmp_path / "conda-lock.yml")["package"]}
        assert locked["tensorflow-base"].startswith(channel.as_uri())

        unsafe = safe.replace("tensorflow-cpu=2.22.1=*_tff", f"{channel.as_uri()}::tensorflow-cpu")
        (tmp_path / "environment.yml").write_text(unsafe)
        with pytest.raises(AssertionError):
            clients.run(*command, cwd=tmp_path, env=variables)
        assert alias.refused
    finally:
        alias.close()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("required", "is_told"), [("tensorflow", True), ("tensorflow-cpu", True), ("tensorflow", False)]
)
def test_pixi_locks_no_second_tensorflow_for_a_pypi_dependency(own_channel, index, tmp_path, required, is_told):
    channel = own_channel
    if not is_told:
        repodata = channel / "linux-64" / "repodata.json"
        repodata.write_text(repodata.read_text().replace('"purls"', '"other"'))
        repodata.with_suffix(".json.zst").unlink()
    for cuda in (False, True):
        make_wheel(index.folder, cuda=cuda)
    write_wheel(index.folder, "model-1.0-py3-none-any.whl", {"model.py": ""}, requires=[required])
    write_wheel(index.folder, "libclang-18.0-py3-none-any.whl", {"clang.py": ""})
    manifest = clients.pixi_manifest(tmp_path, [channel], ["tensorflow-cpu", "python 3.12.*"], None)
    (tmp_path / "mapping.json").write_text("{}")
    text = (tmp_path / "pixi.toml").read_text()
    # Without these, pixi would ask its makers' service about each package.
    maps = ", ".join(f'"{address}" = "mapping.json"' for address in clients.addresses([channel]))
    text = text.replace("[workspace]", f"[workspace]\nconda-pypi-map = {{ {maps} }}")
    pypi = f'\n[pypi-options]\nindex-url = "{index.url}/simple"\n[pypi-dependencies]\nmodel = "*"\n'
    (tmp_path / "pixi.toml").write_text(text + pypi)
    clients.run(clients.executable("pixi"), "lock", *manifest, env=clients.environment())
    locked = YAML(typ="safe").load(tmp_path / "pixi.lock")["packages"]
    assert ([each["name"] for each in locked if "pypi" in each] == ["model"]) == is_told


@pytest.mark.slow
def test_an_export_and_an_explicit_lock_recreate_the_environment(channel, tmp_path):
    def conda(*arguments):
        return clients.run(clients.executable("conda"), *arguments, env=clients.environment())

    prefix = clients.install("conda", tmp_path / "env", [channel], ["tensorflow-cpu=1.13", "pip"])
    (tmp_path / "environment.yml").write_text(conda("env", "export", "--prefix", prefix))
    assert "pip:" not in (tmp_path / "environment.yml").read_text()
    conda("env", "create", "--prefix", tmp_path / "exported", "--file", tmp_path / "environment.yml")
    (tmp_path / "explicit.txt").write_text(conda("list", "--explicit", "--sha256", "--prefix", prefix))
    conda("create", "--yes", "--prefix", tmp_path / "locked", "--file", tmp_path / "explicit.txt")
    assert (
        clients.installed(prefix) == clients.installed(tmp_path / "exported") == clients.installed(tmp_path / "locked")
    )


@pytest.mark.slow
def test_a_pip_package_that_requires_tensorflow_cpu_does_not_overwrite_ours(channels, tmp_path):
    prefix = clients.install("micromamba", tmp_path / "env", channels, ["tensorflow-gpu", "python 3.12.*"])
    for version in ("2.22.1", "2.21.0"):
        make_wheel(tmp_path, version, tag="linux_x86_64")
    write_wheel(tmp_path, "model-1.0-py3-none-any.whl", {"model.py": ""}, requires=["tensorflow-cpu>=2"])
    pip = [sys.executable, "-m", "pip", "--python", prefix / "bin" / "python", "install", "--no-index", "-f", tmp_path]
    assert "Successfully installed model-1.0\n" in clients.run(*pip, "model")
    with pytest.raises(AssertionError, match=r"installed\s+by\s+conda"):
        clients.run(*pip, "--no-deps", "tensorflow-cpu==2.21.0")
    factory("verify", "--channel", channels[0], "--prefix", prefix, "--verify", "static")


def test_the_module_that_makes_every_symbol_global_is_left_out(tmp_path):
    module = "tensorflow/python/pywrap_dlopen_global_flags.py"
    build_wheels(tmp_path / "channel", make_wheel(tmp_path, extra={module: ""}))
    held = members(package(tmp_path / "channel", "tensorflow-base")["file"])
    assert not [path for path in held if "dlopen_global" in path]
    assert any(module in each for each in json.loads(held["info/about.json"])["extra"]["tf-factory"]["changes"])
