"""The set that TensorFlow.jl works with, from the official 1.13.1 wheel."""

import json
import shutil

import pytest
from tf_factory.model.package import BuildFacts
from tf_factory.stages.verify import consumers
from tf_factory.system import storage
from tf_factory.system.host import this_platform

from tests.support import clients
from tests.support.factory import verifications

pytestmark = pytest.mark.real


def test_julia_runs_a_graph_lists_the_gpu_and_gets_gradients(real_build):
    channel, _ = real_build("variants/julia.yaml", "--only", "*cuda*")
    (verified,) = verifications(channel).values()
    julia = [line for line in verified.passed if line.startswith("julia: ")]
    assert sum("runs a graph" in line for line in julia) == 2
    for said in ("Julia 1.1.", "GPU:0", "without activation", "takes a gradient"):
        assert any(said in line for line in julia)


def test_a_tarball_with_its_cuda_libraries_serves_c_and_julia_wherever_it_is_unpacked(real_build, tmp_path):
    out, _ = real_build(
        "variants/julia.yaml", "--only", "*cuda*", command=("export", "--with-cuda", "--out", "channel")
    )
    (tarball,) = out.iterdir()
    clients.run("tar", "-xf", tarball, "-C", tmp_path)
    facts = json.loads((tmp_path / "share" / "libtensorflow" / "build.json").read_bytes())
    subject = consumers.Subject(tmp_path, this_platform(), facts["tensorflow"], BuildFacts.from_json(facts))
    checks = []
    for name in ("c", "julia"):
        with storage.scratch("check") as folder:
            checks += consumers.run(name, subject, "the tarball", folder)
    shutil.rmtree(tmp_path)
    assert sum(check.proves == "gpu-listed" for check in checks) >= 3
