"""The rule for whether a build runs on a card, on the official wheels and on made-up ones."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tf_factory.formats import snapshot
from tf_factory.model import card_support, cards, gpu_rewrite, resources, versions
from tf_factory.model.cuda import CudaBuild
from tf_factory.model.gpu_code import ModuleGroup, Ptx

from tests.support import clients
from tests.support.factory import factory

OFFICIAL = {
    (facts.tensorflow, facts.platform): facts.cuda
    for known in snapshot.shipped().values()
    if (facts := known.facts) and facts.cuda
}


def judged(build, capability):
    verdict = card_support.verdict(build, capability, "linux-64")
    return f"{verdict.support} {verdict.least_cuda or verdict.reason}"


@pytest.mark.parametrize(
    ("release", "capability", "upstream", "ours"),
    [
        ("2.18.1", "12.0", "their PTX is for sm_90a", "jit 12.8"),
        ("2.19.1", "10.0", "their PTX is for sm_90a", "jit 12.8"),
        ("2.20.0", "10.3", "1,149 of its", "jit 12.9"),
        ("2.20.0", "9.0", "jit 12.5", "jit 12.0"),
        ("2.22.1", "9.0", "jit 12.5", "jit 12.0"),
        ("2.22.1", "12.0", "jit 12.8", "jit 12.8"),
        ("2.22.1", "10.0", "XLA crashes", "jit 12.8"),
        ("2.22.0", "10.3", "XLA crashes", "jit 12.9"),
        ("2.22.1", "12.1", "XLA crashes", "XLA crashes"),
        ("2.22.1", "8.6", "native 12.0", "native 12.0"),
        ("2.22.1", "5.2", "no machine code for it", "no machine code for it"),
        ("2.17.1", "12.0", "cuDNN 8 does not run on it", "cuDNN 8 does not run on it"),
        ("2.15.1", "9.0", "jit 12.1", "jit 12.0"),
        ("2.14.1", "9.0", "jit 11.8", "jit 11.8"),
        ("2.4.4", "9.0", "cuBLAS of CUDA 11.0", "cuBLAS of CUDA 11.0"),
        ("1.15.5", "8.6", "cuBLAS of CUDA 10.0", "cuBLAS of CUDA 10.0"),
        ("1.7.1", "3.5", "native 9.0", "native 9.0"),
        ("1.15.5", "7.5", "native 10.0", "native 10.0"),
    ],
)
def test_the_official_wheels_before_and_after_packaging(release, capability, upstream, ours):
    build = OFFICIAL[release, "linux-64"]
    assert upstream in judged(build, capability)
    assert ours in judged(gpu_rewrite.as_packaged(build), capability)


def test_every_cuda_12_build_loads_on_each_card_with_code_under_the_oldest_driver_that_it_admits():
    assert all(build.code for build in OFFICIAL.values())
    for build in (gpu_rewrite.as_packaged(each) for each in OFFICIAL.values() if each.series == "12"):
        for capability, verdict in card_support.verdicts(build, "linux-64").items():
            if not card_support.library_obstacle(build, capability) and 6 <= float(capability) < 12.1:
                assert verdict.least_cuda == card_support.oldest_driver(build, capability)


ARCHITECTURES = st.sampled_from(["50", "60", "70", "75", "80", "86", "89", "90", "90a", "100", "120"])
GROUPS = st.builds(
    ModuleGroup,
    st.sets(ARCHITECTURES, max_size=4).map(lambda each: tuple(sorted(each, key=lambda name: int(name.rstrip("a"))))),
    st.tuples(st.builds(Ptx, st.sampled_from(["70", "80", "90", "90a"]), st.sampled_from(["7.8", "8.3", "8.5"]))),
    st.integers(1, 9),
)
BUILDS = st.lists(GROUPS, min_size=1, max_size=3).map(lambda code: CudaBuild("12.5", "9.3", (), tuple(code)))
CARDS = st.sets(st.sampled_from(list(cards.known())), min_size=1, max_size=6).map(
    lambda each: tuple(sorted(each, key=versions.parse))
)


@given(BUILDS)
def test_a_repair_leaves_nothing_to_repair_and_costs_no_card_anything(build):
    repaired = gpu_rewrite.as_packaged(build)
    assert not gpu_rewrite.steps(repaired, retarget=False)
    for capability, before in card_support.verdicts(build, "linux-64").items():
        after = card_support.verdict(repaired, capability, "linux-64")
        if before.support != "unsupported":
            assert after.support == before.support
            assert versions.within(after.least_cuda, f"<={before.least_cuda}")


@given(BUILDS, CARDS)
def test_a_retargeted_build_is_native_on_its_cards_and_claims_no_other_generation(build, wanted):
    wanted = tuple(each for each in wanted if not gpu_rewrite.retarget_obstacle(build, [each], "linux-64"))
    support = card_support.by_card(gpu_rewrite.as_packaged(build, wanted), "linux-64")
    assert all(support[each] == "native" for each in wanted)
    claimed = {versions.leading(each, 1) for each in support if support[each] != "unsupported"}
    assert not wanted or claimed == {versions.leading(each, 1) for each in wanted}


@given(CARDS, CARDS)
def test_builds_for_different_cards_have_different_names(first, second):
    assert (cards.word(first) == cards.word(second)) == (first == second)


NAMES = {
    "3.0": ["GeForce GTX 680", "Quadro K4000", "GRID K520", "GeForce GTX 770"],
    "3.5": ["Tesla K40c", "Tesla K20Xm", "GeForce GTX 780 Ti", "GeForce GTX TITAN Black", "GeForce GT 710"],
    "3.7": ["Tesla K80"],
    "5.0": ["GeForce 940MX", "GeForce GTX 960M", "Quadro K2200", "Quadro M1200", "GeForce GTX 750 Ti"],
    "5.2": ["GeForce GTX TITAN X", "Tesla M40 24GB", "Tesla M60", "GeForce GTX 980 Ti", "Quadro M4000"],
    "6.0": ["Tesla P100-PCIE-16GB", "Tesla P100-SXM2-16GB", "Quadro GP100"],
    "6.1": ["TITAN X (Pascal)", "NVIDIA TITAN Xp", "GeForce GTX 1060 6GB", "GeForce GTX 1050 Ti with Max-Q Design",
            "Tesla P4", "Quadro P620", "GeForce MX150", "GeForce GT 1030"],
    "7.0": ["Tesla V100-SXM2-32GB", "Tesla V100S-PCIE-32GB", "TITAN V", "Quadro GV100", "Tesla V100-DGXS-16GB"],
    "7.5": ["Tesla T4", "NVIDIA GeForce RTX 2070 SUPER", "Quadro RTX 4000", "NVIDIA T1000 8GB", "GeForce GTX 1660 Ti"],
    "8.0": ["NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe", "NVIDIA A30", "NVIDIA A100-SXM4-40GB MIG 1g.5gb"],
    "8.6": ["NVIDIA A10G", "NVIDIA RTX A6000", "NVIDIA RTX A500 Laptop GPU", "NVIDIA GeForce RTX 3050 Ti Laptop GPU",
            "sm_86", "compute_86", "86", " 8.6 "],
    "8.7": ["Orin", "Jetson AGX Orin"],
    "8.9": ["NVIDIA L40S", "NVIDIA L4", "NVIDIA RTX 4000 SFF Ada Generation", "NVIDIA GeForce RTX 4070 Ti SUPER"],
    "9.0": ["NVIDIA H100 80GB HBM3", "NVIDIA H100 NVL", "NVIDIA H100 PCIe", "NVIDIA GH200 480GB", "NVIDIA H20"],
    "10.0": ["NVIDIA B200", "NVIDIA GB200"],
    "10.3": ["B300", "NVIDIA B300 SXM6 AC", "NVIDIA GB300"],
    "12.0": ["NVIDIA GeForce RTX 5080 Laptop GPU", "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition"],
    "12.1": ["GB10", "NVIDIA GB10"],
    None: ["RTX 5095", "Radeon RX 7900", "6.5", "", "NVIDIA"],
}  # fmt: skip


def test_cards_go_by_the_names_that_nvidia_smi_prints():
    expected = {name: capability for capability, names in NAMES.items() for name in names}
    assert {name: cards.capability_named(name) for name in expected} == expected
    assert all(map(cards.capability_named, resources.table("cards")["names"]["examples"]))


def test_a_name_is_suggested_only_when_it_is_close():
    assert "did you mean 'RTX 5090'" in factory("doctor", "--capability", "RXT 5090", status=2).stderr
    assert "did you mean" not in factory("doctor", "--capability", "Radeon RX 7900", status=2).stderr


@pytest.mark.parametrize(
    ("flags", "route", "detail"),
    [
        (["2.22.1", "--compute-capabilities", "RTX 5090"], "retarget", "cuda12-cudnn9-sm120"),
        (["2.10.1", "--compute-capabilities", "A100"], "retarget", "cuda11-cudnn8-sm80"),
        (["2.22.1", "--compute-capabilities", "A100", "--compiler", "clang"], "source", "a build of its own"),
        (["2.22.1", "--compute-capabilities", "A100", "--jobs", "4"], "source", "a build of its own"),
        (["2.22.1", "--compute-capabilities", "5.2"], "source", "the wheel does not serve capability 5.2"),
        (["2.22.1", "--compute-capabilities", "12.0", "--cuda", "12.6"], "none", "needs cuda-version 12.8, not 12.6"),
    ],
)
def test_cards_alone_mean_retargeting_where_the_wheels_code_can_serve(flags, route, detail):
    cuda = [] if "--cuda" in flags else ["--cuda", "auto"]
    result = factory("plan", "--json", "--python", "3.10", *cuda, "--tensorflow", *flags, status=route == "none")
    (cell,) = json.loads(result.stdout)
    assert cell["route"] == route
    assert detail in (cell["reason"] or cell["id"])
    assert route == "none" or set(cell["cards"].values()) == {"native", "unsupported"}


def test_the_manuals_table_is_what_the_binaries_give():
    root = resources.RECIPES.parent
    assert clients.run(sys.executable, root / "scripts" / "card_table.py") in (root / "docs" / "cards.md").read_text()
