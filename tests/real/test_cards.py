"""The official 2.20.0 wheel, which crashes on Blackwell as upstream has it."""

import shutil

import pytest
from tf_factory.channel.channel import Channel
from tf_factory.formats import snapshot
from tf_factory.formats.wheel.archive import open_wheel
from tf_factory.model.errors import VerificationError
from tf_factory.stages.verify import card_checks, static
from tf_factory.stages.verify.consumers import Subject
from tf_factory.system import storage
from tf_factory.system.host import this_platform

from tests.support import clients

pytestmark = pytest.mark.real


def test_ours_loads_on_a_simulated_12_0_card_and_upstreams_library_does_not(real_build, tmp_path):
    channel, _ = real_build("--tensorflow", "2.20.0", "--python", "3.12", "--cuda", "auto", "--verify", "static")
    records = Channel(channel).records
    (cell,) = records.cells.values()
    prefix = clients.install("micromamba", channel.parent / "env", [channel], ["tensorflow-gpu=2.20.0"])
    assert clients.run(prefix / "bin" / "tensorboard", "--version").startswith("2.20")
    facts = records.facts(cell)
    subject = Subject(prefix, this_platform(), "2.20.0", facts.replace(cuda=facts.cuda.replace(cards=("12.0",))))

    def simulate(name):
        # The cache goes by the records of the packages, which the edit below leaves as they are.
        shutil.rmtree(storage.cache("work", "simulated"))
        (tmp_path / name).mkdir()
        return card_checks.run(card_checks.NAME, subject, "2.20.0", tmp_path / name)

    assert "12.0" in {check.simulated_card for check in simulate("ours")}

    pin = cell.inputs.origin.wheel
    library = prefix / "lib" / "libtensorflow_cc.so.2.20.0"
    library.unlink()
    with open_wheel(real_build.downloads / pin.sha256 / pin.filename) as wheel:
        wheel.unpack("tensorflow/libtensorflow_cc.so.2", library)
    with pytest.raises(VerificationError, match=r"capability 12\.0 .* cannot load small kernels: ptxas refuses"):
        simulate("upstream")
    untouched = facts.replace(cuda=snapshot.cuda_of(pin.sha256))
    assert "1,149 GPU modules have PTX 8.5 for sm_90a" in "".join(static.of_gpu_code(untouched, this_platform()))
    shutil.rmtree(channel.parent / "env")
