"""Which build the real solvers choose, beside conda-forge's own TensorFlow packages."""

import shutil

import pytest

from tests.support import clients
from tests.support.factory import build_wheels, packages
from tests.support.server import Server
from tests.support.wheels import make_wheel

CASES = [
    ("tensorflow", None, "2.22.1 cpu_"),
    ("tensorflow", "12.4", "2.22.1 cuda12_"),
    ("tensorflow", "10.1", "2.22.1 cpu_"),
    ("tensorflow-gpu", None, "2.22.1 cuda12_"),
    ("tensorflow-gpu", "10.1", "1.13.1 cuda10.0_"),
]


@pytest.mark.parametrize("client", ["conda", "micromamba", "pixi"])
@pytest.mark.parametrize(("name", "driver", "expected"), CASES)
def test_each_client_chooses_by_the_driver(channels, tmp_path, client, name, driver, expected):
    chosen = clients.solve(client, tmp_path, channels, [name], driver)
    for payload in ("tensorflow-base", "libtensorflow-base"):
        assert chosen[payload].startswith(expected)
        assert chosen[payload].endswith("_tff")
    if "cuda12" in expected:
        assert chosen["cudnn"] == "9.10.2.21 tiny"


@pytest.mark.parametrize("priority", ["--strict-channel-priority", "--channel-priority=flexible"])
@pytest.mark.parametrize(
    ("specs", "driver", "expected"),
    [
        (["tensorflow-cpu"], "12.4", "2.22.1 cpu_"),
        (["libtensorflow"], "13.0", "2.22.1 cuda12_"),
        (["libtensorflow-gpu"], "10.0", "1.13.1 cuda10.0_"),
        (["tensorflow", "python 3.7"], "12.4", "1.13.1 cuda10.0_"),
        (["tensorflow-devel", "tensorflow"], None, "2.22.1 cpu_"),
        (["tensorflow-devel", "tensorflow"], "12.4", "2.22.1 cuda12_"),
        (["tensorflow-jl"], "10.1", "1.13.1 cuda10.0_"),
        (["tensorflow-jl"], None, "1.13.1 cpu_"),
    ],
)
def test_a_mixed_channel_under_both_priorities(channels, tmp_path, priority, specs, driver, expected):
    chosen = clients.solve("micromamba", tmp_path, channels, specs, driver, [priority])
    assert chosen["libtensorflow-base"].startswith(expected)
    assert ("python" in chosen) != specs[0].startswith("libtensorflow")


def test_a_driver_too_old_for_every_build_fails_rather_than_give_another(channels, tmp_path):
    assert clients.solve("conda", tmp_path, channels, [f"{channels[0].as_uri()}::tensorflow-gpu"], "9.0") is None


@pytest.mark.parametrize("theirs", ["libtensorflow_cc", "libtensorflow_framework", "conda-forge::libtensorflow"])
def test_conda_forges_libraries_cannot_be_installed_over_ours(channels, tmp_path, theirs):
    assert clients.solve("micromamba", tmp_path, channels, [theirs])
    assert clients.solve("micromamba", tmp_path, channels, [theirs, "libtensorflow-base"]) is None


@pytest.mark.parametrize("client", ["conda", "micromamba", "pixi"])
def test_users_can_lift_the_cudnn_cap_and_narrow_cuda(channels, tmp_path, client):
    chosen = clients.solve(client, tmp_path, channels, ["tensorflow-gpu", "cudnn >=9.11", "cuda-version 12.6.*"])
    assert (chosen["cudnn"], chosen["cuda-version"]) == ("9.14.0 tiny", "12.6 tiny")
    assert chosen["tensorflow-base"].startswith("2.22.1 cuda12_")


def test_a_floor_above_the_cap_stays_solvable(channels, tmp_path):
    wheel = make_wheel(tmp_path, "2.30.0", cuda=True, requires=['nvidia-cudnn-cu12>=9.12; extra == "and-cuda"'])
    build_wheels(tmp_path / "channel", wheel)
    assert (
        clients.solve("micromamba", tmp_path, [tmp_path / "channel", channels[1]], ["tensorflow-gpu"])["cudnn"]
        == "9.14.0 tiny"
    )


@pytest.mark.parametrize("client", ["conda", "micromamba", "pixi"])
@pytest.mark.parametrize("over_http", [False, True], ids=["folder", "http"])
@pytest.mark.slow
def test_each_client_installs_a_working_cuda_build_on_a_login_node(channels, tmp_path, client, over_http):
    server = Server(channels[0])
    try:
        # A package that is cached already would not be fetched from this channel.
        for cached in clients.storage.cache("work", "clients").glob("**/pkgs/*tensorflow*"):
            shutil.rmtree(cached) if cached.is_dir() else cached.unlink()
        sources = [server.url if over_http else channels[0], channels[1]]
        prefix = clients.install(client, tmp_path / "env", sources, ["tensorflow-gpu", "python 3.12.*"])
    finally:
        server.close()
    assert over_http == any("libtensorflow-base" in path for path, _, _ in server.requests)
    assert clients.installed(prefix)["tensorflow-base"].startswith("2.22.1 cuda12_cudnn9_py312_")
    assert (
        clients.run(prefix / "bin" / "saved_model_cli", env={"PATH": "/usr/bin:/bin"}) == "usage: started with 2.22.1\n"
    )
    clients.assert_no_file_is_shared(prefix)


@pytest.mark.parametrize("client", ["conda", "micromamba"])
@pytest.mark.slow
def test_an_update_keeps_the_gpu_build_and_the_cap(channels, tmp_path, client):
    prefix = clients.install(client, tmp_path / "env", channels, ["libtensorflow-gpu 1.13.*"])
    clients.install(client, prefix, channels, ["libtensorflow-gpu >=2"], verb="install")
    clients.install(client, prefix, channels, [], verb="update", options=["--all"])
    installed = clients.installed(prefix)
    assert installed["libtensorflow-base"].startswith("2.22.1 cuda12_")
    assert installed["cudnn"] == "9.10.2.21 tiny"


def test_a_system_cuda_build_has_no_toolkit_and_is_chosen_only_by_name(own_channel, channels, tmp_path):
    before = len(packages(own_channel, "tensorflow"))
    result = build_wheels(own_channel, make_wheel(tmp_path, "2.23.0", cuda=True), options=["--system-cuda"])
    assert "'tensorflow-system-cuda=2.23.0=*_tff'" in result.stdout
    assert "this machine has no" in result.stdout
    assert len(packages(own_channel, "tensorflow")) == before
    chosen = clients.solve("micromamba", tmp_path, [own_channel, channels[1]], ["tensorflow-system-cuda"], "12.4")
    assert chosen["tensorflow-base"].startswith("2.23.0 system_cuda12_")
    assert not [name for name in chosen if name.startswith(("cud", "libcu", "nccl"))]


def test_the_newest_toolkit_that_the_driver_can_run_wins_and_plain_tensorflow_keeps_it(own_channel, channels, tmp_path):
    config = '#define TF_CUDA_VERSION "13.0"\n#define TF_CUDNN_VERSION "9"\n'
    header = "tensorflow/include/external/local_config_cuda/cuda/cuda/cuda_config.h"
    build_wheels(own_channel, make_wheel(tmp_path, cuda=True, salt="13", extra={header: config}))
    sources = [own_channel, channels[1]]
    for driver, expected in (("13.1", "2.22.1 cuda13_"), ("12.8", "2.22.1 cuda12_")):
        assert clients.solve("micromamba", tmp_path, sources, ["tensorflow"], driver)["tensorflow-base"].startswith(
            expected
        )
    prefix = clients.install("micromamba", tmp_path / "env", channels, ["libtensorflow 1.13.*"], "13.1")
    clients.install("micromamba", prefix, sources, ["libtensorflow >=2"], "13.1", verb="install")
    assert clients.installed(prefix)["libtensorflow-base"].startswith("2.22.1 cuda13_")
