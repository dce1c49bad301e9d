"""Repair and retargeting, from a small wheel with real GPU modules to what the solvers choose."""

import json
import shutil

import pytest
from tf_factory.channel.channel import Channel
from tf_factory.formats import binaries
from tf_factory.formats.gpu_code import fatbin
from tf_factory.model import resources
from tf_factory.model.platforms import PLATFORMS
from tf_factory.stages.verify import consumers, sample_modules
from tf_factory.system import host

from tests.support import clients, gpu_modules
from tests.support.factory import build_wheels, changed_factory, factory, members, package, packages, payload, statuses
from tests.support.gpu_modules import listed
from tests.support.wheels import make_wheel

LIBRARY = "lib/libtensorflow_cc.so.2.20.0"
CELL = "tf2.20.0-linux-64-py312-cuda12-cudnn9"
FOR_5090 = ["--verify", "static", "--compute-capabilities", "RTX 5090"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return make_wheel(tmp_path_factory.mktemp("wheel"), "2.20.0", cuda=True, gpu_code=gpu_modules.like_2_20())


@pytest.fixture(scope="module")
def retargeted(wheel, tmp_path_factory):
    build_wheels(channel := tmp_path_factory.mktemp("retargeted"), wheel, options=FOR_5090)
    return channel


@pytest.fixture(scope="module")
def both(wheel, retargeted, tmp_path_factory):
    build_wheels(channel := shutil.copytree(retargeted, tmp_path_factory.mktemp("both") / "channel"), wheel)
    return channel


def library(channel, kind, folder):
    (folder / "library").write_bytes(members(package(channel, "libtensorflow-base", "2.20.0", kind)["file"])[LIBRARY])
    return folder / "library"


def test_inspect_judges_the_wheel_as_it_is_and_as_it_will_be(wheel):
    found = json.loads(factory("inspect", wheel, "--json").stdout)
    assert found["cards"]["12.0"]["support"] == "unsupported"
    assert "3 of its 4 modules" in found["cards"]["12.0"]["reason"]
    assert [found[key]["9.0"]["least_driver"] for key in ("cards", "cards_once_packaged")] == ["555.42.02", "525.60.13"]
    assert "once packaged, jit from driver 570.26" in factory("inspect", wheel).stdout


def test_the_default_build_is_repaired_and_the_records_and_the_page_say_so(both, tmp_path):
    groups = binaries.read(library(both, "cuda12", tmp_path)).gpu_code
    assert {str(ptx) for group in groups for ptx in group.ptx} == {"PTX 8.0 for sm_90", "PTX 8.3 for sm_90"}
    records = Channel(both).records
    changes = records.packages[records.named(records.cells[CELL])["libtensorflow-base"]].changes
    assert any("3 GPU modules repaired, from PTX 8.5 for sm_90a to PTX 8.0 for sm_90" in each for each in changes)
    rows = {row["id"]: row for row in json.loads(factory("channel", "list", "--json", "--channel", both).stdout)}
    assert [rows[each]["cards"]["12.0"] for each in (CELL, f"{CELL}-sm120")] == ["jit", "native"]
    assert rows[f"{CELL}-sm120"]["cards"]["8.0"] == "unsupported"
    page = (both / "index.html").read_text()
    assert "12.0-12.1 native" in page and "tensorflow-gpu-sm120=2.20.0=*_tff" in page


def test_a_retargeted_library_has_its_cards_code_and_floors(both, tmp_path):
    # Besides the large module, cuobjdump sees the least that NCCL's linked one may hold.
    assert listed(library(both, "sm120", tmp_path)) == ["sm_120", "sm_60", "sm_90.ptx"]
    entry = package(both, "libtensorflow-base", "2.20.0", "sm120")
    assert "cuda-version >=12.8,<13.0a0" in entry["depends"]
    assert {"__cuda >=12.8", "__cuda_arch >=12.0,<13.0a0"} <= set(entry["constrains"])


@pytest.mark.slow
def test_the_audit_refuses_a_build_that_was_not_repaired(wheel, tmp_path):
    skipping = changed_factory(tmp_path, "factory/tf_factory/stages/layout/gpu_code.py", "if jobs:", "if False:")
    result = build_wheels(tmp_path / "channel", wheel, env=skipping, status=1)
    assert "3 GPU modules have PTX 8.5 for sm_90a, which a CUDA 12.0 driver cannot load on 9.0" in result.stderr
    assert not packages(tmp_path / "channel")


@pytest.mark.slow
def test_a_module_that_cannot_be_repaired_or_read_publishes_nothing(tmp_path):
    needs_hopper = gpu_modules.module("k", extra=gpu_modules.ONLY_ON_HOPPER)
    wheel = make_wheel(tmp_path, "2.20.0", cuda=True, gpu_code=gpu_modules.like_2_20(needs_hopper))
    assert "cannot be rewritten: ptxas refuses it" in build_wheels(tmp_path / "channel", wheel, status=1).stderr
    damaged = needs_hopper[:20] + b"\0" + needs_hopper[21:]
    wheel = make_wheel(tmp_path, "2.20.0", cuda=True, gpu_code=gpu_modules.like_2_20(damaged))
    assert "the sizes of one of its entries" in build_wheels(tmp_path / "channel", wheel, status=2).stderr
    assert not packages(tmp_path / "channel")


def chosen(client, folder, channel, channels, spec, card, monkeypatch):
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA_ARCH", card)
    specs = [spec if client == "pixi" else f"{channel.as_uri()}::{spec}"]
    solved = clients.solve(client, folder, [channel, channels[1]], specs, "12.9")
    return solved and solved["tensorflow-base"].split()[1].partition("_")[0]


@pytest.mark.parametrize("client", [pytest.param("conda", marks=pytest.mark.slow), "micromamba", "pixi"])
def test_it_is_never_given_to_someone_who_did_not_ask(both, retargeted, channels, tmp_path, client, monkeypatch):
    assert chosen(client, tmp_path, both, channels, "tensorflow-gpu", "12.0", monkeypatch) == "cuda12"
    assert chosen(client, tmp_path, retargeted, channels, "tensorflow-gpu", "8.6", monkeypatch) is None
    assert chosen(client, tmp_path, both, channels, "tensorflow-gpu-sm120", "12.0", monkeypatch) == "sm120"


def test_a_client_that_knows_the_card_takes_a_build_string_and_refuses_another_card(both, channels, tmp_path):
    def solve(spec, card):
        sources = [both, channels[1]]
        return clients.solve_with_rattler(sources, [spec], {"__cuda": "12.9", "__cuda_arch": card})

    assert "sm120" in solve("tensorflow-gpu[build=*sm120*]", "12.1")["tensorflow-base"]
    assert "sm120" not in solve("tensorflow", "12.0")["tensorflow-base"]
    assert solve("tensorflow-gpu-sm120", "9.0") is None


def test_doctor_names_it_for_its_card_only(both):
    def package_for(*flags):
        return json.loads(factory("doctor", "--json", "--channel", both, "--driver", "580", *flags).stdout)["specs"][0]

    assert package_for("--capability", "RTX 5090") == "tensorflow-gpu-sm120=2.20.0=*_tff"
    for others in (["--capability", "RTX 5090,H100"], []):
        assert package_for(*others) == "tensorflow-gpu=2.20.0=*_tff"


@pytest.mark.slow
def test_a_lock_pins_the_cards_and_a_second_build_does_nothing(index, wheel, retargeted, tmp_path):
    shutil.copy(wheel, index.folder)
    (matrix := tmp_path / "m.yaml").write_text(
        "{tensorflow: 2.20.0, python: 3.12, cuda: auto, compute_capabilities: 12.0}"
    )
    factory("lock", matrix)
    channel = shutil.copytree(retargeted, tmp_path / "channel")
    result = factory("build", "--lock", tmp_path / "m.lock", "--channel", channel, "--verify", "static")
    assert (statuses(result), result.stderr) == ({f"{CELL}-sm120": "up to date"}, "")


def test_the_kernels_for_a_real_gpu_come_from_the_installed_library(both, channels, tmp_path):
    prefix = clients.install("micromamba", tmp_path / "env", [both, channels[1]], ["tensorflow-gpu=2.20"])
    records = Channel(both).records
    subject = consumers.Subject(prefix, PLATFORMS["linux-64"], "2.20.0", records.facts(records.cells[CELL]))
    packaged, for_h100 = (tmp_path / name for name in sample_modules.write(subject, "9.0", tmp_path))
    assert fatbin.forms(fatbin.entries_in(str(packaged))) == (gpu_modules.OLDER_CARDS, (("90", "8.0"),))
    assert listed(for_h100) == ["sm_90", "sm_90.ptx"]
    assert "jit; the driver compiles" in factory("doctor", "--prefix", prefix, "--capability", "B200").stdout


@pytest.mark.slow
def test_the_rendered_recipe_does_the_same_under_plain_conda_build(wheel, retargeted, tmp_path):
    folders = factory("render", "--wheel", wheel, *FOR_5090[2:], "--out", tmp_path / "recipes").stdout.split()
    command = [clients.executable("conda"), "build", folders[0], "--croot", tmp_path / "root", "--no-test"]
    clients.run(*command, "--override-channels", "-c", *clients.addresses([]), env=clients.environment())
    (built,) = (tmp_path / "root" / "linux-64").glob("libtensorflow-base-*.conda")
    ours = package(retargeted, "libtensorflow-base", "2.20.0")["file"]
    assert (built.name, payload(built)[LIBRARY]) == (ours.name, payload(ours)[LIBRARY])


@pytest.mark.slow
def test_rattler_build_also_makes_it_a_last_resort(wheel, retargeted, tmp_path):
    build_wheels(tmp_path, wheel, options=[*FOR_5090, "--engine", "rattler-build"])
    for channel in (tmp_path, retargeted):
        assert all(package(channel, name, "2.20.0")["track_features"] for name in ("tensorflow", "tensorflow-base"))


@pytest.mark.parametrize(("capability", "gpu"), [("12.1", "real"), ("9.0", "simulated")])
def test_only_a_card_that_the_build_claims_is_used_for_its_checks(retargeted, monkeypatch, capability, gpu):
    monkeypatch.setattr(host, "with_gpus", lambda: host.Host("linux-64", gpus=(host.Gpu("A card", capability),)))
    records = Channel(retargeted).records
    subject = consumers.Subject(
        retargeted, PLATFORMS["linux-64"], "2.20.0", records.facts(records.cells[f"{CELL}-sm120"])
    )
    assert subject.gpu == gpu


def test_the_fault_in_xla_is_mended_where_its_bytes_are_found(tmp_path):
    fault = resources.table("cards")["xla_ptx_version"]
    parts = "".join(
        f".org 1b + {at}; .byte {','.join(map(str, bytes.fromhex(text)))};"
        for at, text in fault["faulty"]["bytes"].items()
    )
    name = fault["function"]
    source = f'__asm__(".text; .globl {name}; .type {name}, %function; {name}: 1: {parts} .size {name}, . - 1b");'
    wheel = make_wheel(tmp_path, "2.20.0", cuda=True, gpu_code=source)
    assert "XLA crashes" in json.loads(factory("inspect", wheel, "--json").stdout)["cards"]["10.0"]["reason"]
    build_wheels(tmp_path / "channel", wheel)
    mended = binaries.read(library(tmp_path / "channel", "cuda12", tmp_path))
    assert (mended.xla_crashes_on, mended.xla_edits) == (("12.1",), ())
