"""The set that TensorFlow.jl works with, from the official 1.13.1 wheel."""

import pytest

from tests.support.factory import records

pytestmark = pytest.mark.real


def test_julia_runs_a_graph_lists_the_gpu_and_gets_gradients(real_build):
    channel, _ = real_build("variants/julia.yaml", "--only", "*cuda*")
    (cell,) = records(channel)["cells"].values()
    julia = [line for line in cell["verification"]["passed"] if line.startswith("julia: ")]
    assert sum("runs a graph" in line for line in julia) == 2
    for said in ("Julia 1.1.", "GPU:0", "without activation", "takes a gradient"):
        assert any(said in line for line in julia)
