"""`--from-environment`, with files as people publish them."""

import json
import re

import pytest

from tests.support import clients
from tests.support.factory import factory

WHEEL = "https://127.0.0.1/linux/gpu/tensorflow_gpu-1.4.0-cp36-cp36m-linux_x86_64.whl"


def written(folder, *lines, pip=(), channels=("defaults",), encoding="utf-8"):
    parts = ["name: old", "channels:", *(f"- {each}" for each in channels), "dependencies:"]
    parts += [*(f"- {each}" for each in lines), *(["- pip:"] if pip else []), *(f"  - {each}" for each in pip)]
    (folder / "environment.yml").write_text("\r\n".join(parts), encoding=encoding)
    return folder / "environment.yml"


def planned(file, *flags):
    return [cell["id"] for cell in json.loads(factory("plan", "--json", "--from-environment", file, *flags).stdout)]


@pytest.mark.parametrize(
    ("lines", "pip", "cells"),
    [
        (["python=3.6.9=h265db76_0", "tensorflow-gpu=1.15.0"], [], ["1.15.0-linux-64-py36-cuda10.0-cudnn7"]),
        (["tensorflow=2.4", "tensorflow-base=2.4.1=mkl_py38h43e0292_0", "python=3.8"], [], ["2.4.1-linux-64-py38-cpu"]),
        (["anaconda::tensorflow=1.14"], [], ["1.14.0-linux-64-py37-cpu", "1.14.0-linux-64-py37-cuda10.0-cudnn7"]),
        (["tensorflow=*=gpu*", "cudatoolkit=10.1", "python>=3.7,<3.8"], [], ["2.3.4-linux-64-py37-cuda10.1-cudnn7"]),
        (["python=3.7", "pip"], ["Tensorflow_GPU==1.15  # for NeRF"], ["1.15.0-linux-64-py37-cuda10.0-cudnn7"]),
        (["python=3.10"], ["tensorflow-cpu", "tensorflow-text==2.8.2", "-e ."], ["2.8.4-linux-64-py310-cpu"]),
        (["python=3.5"], [WHEEL], ["1.4.0-linux-64-py36-cuda8.0-cudnn6"]),
    ],
)
def test_it_plans_what_the_file_pins(tmp_path, lines, pip, cells):
    assert planned(written(tmp_path, *lines, pip=pip)) == [f"tf{each}" for each in cells]


def test_powershells_export_an_included_file_and_a_flag(tmp_path):
    (tmp_path / "requirements.txt").write_text(
        "-r requirements.txt\ntensorflow[and-cuda]==2.19.0 \\\n  --hash=sha256:00\n"
    )
    file = written(tmp_path, "python=3.10", pip=["-r requirements.txt"], encoding="utf-16")
    assert planned(file, "--python", "3.12") == ["tf2.19.0-linux-64-py312-cuda12-cudnn9"]


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        (["keras"], "does not name TensorFlow"),
        (["tensorflow=1.0.1"], "environment.yml:5: 'tensorflow=1.0.1' is not met by any linux-64 wheel"),
        (["tensorflow >=,,"], "environment.yml:5: .* is not a conda spec"),
        (["pip: [-r absent.txt]"], "cannot read the requirement file"),
    ],
)
def test_a_file_that_gives_no_cell_is_named_with_its_line(tmp_path, lines, problem):
    assert re.search(problem, factory("plan", "--from-environment", written(tmp_path, *lines), status=2).stderr)


def advice(channel, upstream, file):
    index = {"PIP_INDEX_URL": f"{upstream.url}/simple"}
    result = factory("build", "--from-environment", file, "--channel", channel, "--verify", "static", env=index)
    return result.stdout.partition("\n\n")[2].replace(f"{file}", "").splitlines()


@pytest.mark.slow
def test_each_line_that_must_change_is_named_and_the_changed_file_solves(own_channel, upstream, tmp_path):
    lines = ["tensorflow=1.13.1=mkl_py37h54b294f_0", "python=3.7", "tensorflow-estimator=1.13.0", "six=1.12.0=py37_0"]
    lines += ["h5py=3.1.0", "_tflow_select=2.3.0", "pandas", "libtensorflow_cc"]
    said = advice(own_channel, upstream, written(tmp_path, *lines, pip=["numpy==1.21.6", "tqdm"]))
    assert said[1].startswith(f": start `channels` with {own_channel.as_uri()} and conda-forge")
    assert [line.partition(" `")[0] for line in said[2:]] == [
        ":5: change", ":8: change", ":9: change", ":10: remove", ":12: change", ":14: remove",
    ]  # fmt: skip
    assert "since tensorflow-base 1.13.1 needs h5py <3" in said[4]
    for line in said[2:]:
        old, *new = re.findall(r"`(.+?)`", line)
        lines = [each for each in lines if each != old] + new
    file = written(tmp_path, *lines, channels=[own_channel.as_uri(), "conda-forge"])
    assert advice(own_channel, upstream, file)[0] == " solves as it is:"
    solved = clients.solve("conda", tmp_path, [own_channel], lines)
    assert solved["tensorflow-base"].endswith("_tff") and solved["tensorflow-estimator"].endswith("_tff")


def test_the_estimator_goes_by_its_usual_name(channels, tmp_path):
    solved = clients.solve("micromamba", tmp_path, channels, ["tensorflow-gpu", "tensorflow-estimator"])
    assert re.fullmatch(r"1\.13\.0 .*_tff", solved["tensorflow-estimator"])
    assert solved["tensorflow-base"].startswith("1.13.1 cuda")
