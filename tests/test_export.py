"""Tarballs of libtensorflow, unpacked anywhere and used without conda."""

import sys
import tarfile

import pytest
from tf_factory.formats import binaries
from tf_factory.model import resources
from tf_factory.stages.verify.consumers import toolchain
from tf_factory.system.host import this_platform

from tests.support.clients import run
from tests.support.factory import factory, statuses
from tests.support.wheels import elf, make_wheel


def test_each_release_gives_one_tarball_in_upstreams_layout_that_links_anywhere(upstream, tmp_path):
    result = factory(
        "export",
        "--tensorflow",
        "1.13,2.22",
        "--consumers",
        "c,c-build",
        cwd=tmp_path,
        env={"PIP_INDEX_URL": f"{upstream.url}/simple"},
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        f"libtensorflow-{kind}-linux-x86_64-{release}.tar.gz"
        for kind in ("cpu", "gpu")
        for release in ("1.13.1", "2.22.1")
    ]
    assert result.stdout.count("verified: installed") == 4
    root = tmp_path / "some where"
    with tarfile.open(tmp_path / "libtensorflow-gpu-linux-x86_64-2.22.1.tar.gz") as archive:
        assert {member.uname for member in archive} == {""}
        archive.extractall(root, filter="data")
    assert {path.name for path in root.iterdir()} == {"LICENSE", "THIRD_PARTY_TF_C_LICENSES", "include", "lib", "share"}
    assert all(path.exists() for path in root.rglob("*"))
    assert (root / "lib" / "libtensorflow_framework.so").resolve().name == "libtensorflow_framework.so.2.22.1"
    flags = [f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-ltensorflow", "-ldl"]
    run(f"{toolchain(this_platform())[1]}-gcc", resources.BINDINGS / "c" / "example.c", *flags, cwd=tmp_path)
    assert "2.22.1: 7 squared is 49" in run(tmp_path / "a.out", env={})


def test_what_fails_its_check_or_is_not_for_linux_gives_no_tarball(tmp_path):
    out = ["--out", tmp_path / "out"]
    assert "the c check" in factory("export", "--wheel", make_wheel(tmp_path, wrong_by=1), *out, status=1).stderr
    assert "for Linux" in factory("export", "--wheel", make_wheel(tmp_path, platform="win-64"), *out, status=2).stderr
    assert not list(out[1].iterdir())


@pytest.mark.parametrize(("platform", "level"), [("linux-64", "installed"), ("linux-aarch64", "emulated")])
def test_a_tarball_takes_the_cxx_runtime_from_the_machine(tmp_path, platform, level):
    name, runtime = "libtensorflow_framework.so.2", "libstdc++.so.6"
    needs = ((runtime, elf(runtime, platform=platform)),)
    uses_it = "extern char *__cxa_demangle(); void *kept = __cxa_demangle;\n"
    framework = elf(name, ("-DFRAMEWORK", "--version-script=v.map"), needs, platform, uses_it)
    wheel = make_wheel(tmp_path, platform=platform, extra={f"tensorflow/{name}": framework})
    assert f"-2.22.1.tar.gz; verified: {level}" in factory("export", "--wheel", wheel, "--out", tmp_path).stdout


def test_a_cuda_that_no_wheel_has_fails_once_and_stops_no_other(upstream, tmp_path):
    index = {"PIP_INDEX_URL": f"{upstream.url}/simple"}
    result = factory("export", "--cuda", "none,13", "--verify", "static", "--out", tmp_path, env=index, status=1)
    assert list(statuses(result).values()) == ["failed", "built"]
    assert "--from-source" in result.stderr


def test_a_static_export_checks_the_linkage(tmp_path):
    name, unknown = "libtensorflow_framework.so.2", "libunheard.so.1"
    framework = elf(name, ("-DFRAMEWORK", "--version-script=v.map"), ((unknown, elf(unknown)),))
    wheel = make_wheel(tmp_path, extra={f"tensorflow/{name}": framework})
    result = factory("export", "--wheel", wheel, "--verify", "static", "--out", tmp_path / "out", status=1)
    assert f"needs {unknown}" in result.stderr
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("length", [0, 20, 38, 39, 40, 41, 90])
def test_a_symbol_that_shares_the_end_of_the_search_path_survives_relinking(tmp_path, length):
    """The new path takes 39 bytes. The linker keeps the symbol's name inside the old one."""
    name, symbol = "libtensorflow_framework.so.2", "a_symbol_at_the_end_of_the_old_search_path"
    old = ("$ORIGIN" + "x" * length)[: length or None] + "/" * bool(length) + symbol
    framework = elf(name, ("-DFRAMEWORK", "--version-script=v.map", f"-rpath={old}"), source=f"void {symbol}() {{}}\n")
    assert framework.count(symbol.encode(), 0, framework.index(b"physical_device")) == 1
    wheel = make_wheel(tmp_path, extra={f"tensorflow/{name}": framework})
    factory("export", "--wheel", wheel, "--verify", "static", "--out", tmp_path)
    run("tar", "-xf", next(tmp_path.glob("*.tar.gz")), "-C", tmp_path)
    library = tmp_path / "lib" / "libtensorflow_framework.so"
    assert binaries.read(library).search_path == "$ORIGIN:$ORIGIN/../tensorflow/../../.."
    run(sys.executable, "-c", f"import ctypes, sys; ctypes.CDLL(sys.argv[1]).{symbol}", library)
