"""Each static check can fail."""

import hashlib

import pytest
from tf_factory.formats import binaries
from tf_factory.formats.conda_package import PackageContents
from tf_factory.model.binary import Binary
from tf_factory.model.listing import Listing
from tf_factory.model.package import BuildFacts, Contents, Extract, Package
from tf_factory.model.platforms import PLATFORMS
from tf_factory.stages.verify import static

from tests.support.wheels import BAZEL_PATH, elf

CPU = BuildFacts(flavour="cpu", cuda=None, system_cuda=False, cpu=None, cpu_floor=(), cuda_libraries=())


def contents(name="a", files=("lib/x.so",), links=None, depends=(), **binary):
    entry = {"name": name, "version": "1", "build": "cpu_h1_tff", "depends": list(depends)}
    described = Binary(**{"system": "Linux", "machine": "x86_64", "needed": ["libc.so.6"], **binary})
    return PackageContents(Listing(entry, {}), dict.fromkeys(files, ""), links or {}, dict.fromkeys(files, described))


def problems(packages, facts=CPU):
    return list(static.of_cell({f"linux-64/{each.name}": each for each in packages}, PLATFORMS["linux-64"], facts))


CXX, BLAS = ["libstdc++.so.6"], ["libcublas.so.12"]


@pytest.mark.parametrize(
    ("packages", "problem"),
    [
        ([contents(links={"lib/y.so": "./x.so"}, needed=["y.so"], search_path="$ORIGIN")], None),
        ([contents(), contents("b")], "lib/x.so is in both a and b"),
        ([contents(links={"lib/y.so": "./absent"})], "lib/y.so leads nowhere"),
        ([contents(links={"lib/y.so": "./y.so"})], "lib/y.so leads nowhere"),
        ([contents(links={"lib/y.so": "/lib/x.so"})], "lib/y.so leads nowhere"),
        ([contents(depends=["b 1 cpu_*_tff"])], "which is not in its set"),
        ([contents(machine="aarch64")], "built for Linux on aarch64"),
        ([contents(stack_edits=[(0, "06")])], "asks for an executable stack"),
        ([contents(symbol_edits=[(0, "20")])], "without Python"),
        ([contents(needed=CXX)], "needs libstdc++.so.6"),
        ([contents(links={"lib/y.so": "./x.so"}, needed=["y.so"], search_path="$ORIGIN/..")], "needs y.so"),
        # Only what a package itself depends on counts.
        ([contents(needed=CXX), contents("b", [], depends=["libstdcxx", "a 1 cpu_*_tff"])], "needs libstdc++.so.6"),
        ([contents(needed=CXX, depends=["b 1 cpu_*_tff"]), contents("b", [], depends=["libstdcxx"])], None),
        ([contents(needed=["y.so"], search_path="$ORIGIN"), contents("b", ["lib/y.so"])], "needs y.so"),
        ([contents(links={"lib/z.so": "./y.so"}), contents("b", ["lib/y.so"])], "lib/z.so leads nowhere"),
        ([contents(needed=BLAS, depends=["cuda-version 12.*", "libcufft"])], "needs libcublas.so.12"),
        ([contents(needed=BLAS, depends=["libcublas >=12"])], None),
        ([contents(links={"lib/cuda/bin/ptxas": "../../../bin/ptxas"})], "ptxas leads nowhere"),
        ([contents(links={"lib/cuda/bin/ptxas": "../../../bin/ptxas"}, depends=["cuda-nvcc-tools"])], None),
    ],
)
def test_what_is_wrong_is_named(packages, problem):
    assert [problem in each for each in problems(packages)] == [True] * bool(problem)


def test_a_library_that_is_only_opened_needs_a_dependency_too():
    facts = CPU.replace(cuda_libraries=("libcublas.so.12",))
    assert "opens libcublas.so.12" in problems([contents("libtensorflow-base", depends=["cuda-version"])], facts)[0]
    assert not problems([contents("libtensorflow-base", depends=["libcublas"])], facts)
    assert not problems([contents("libtensorflow-base")], facts.replace(system_cuda=True))


def test_a_file_is_held_to_the_wheels_hash_and_a_relinked_one_to_its_code(tmp_path):
    library = bytearray(elf("x.so", ("-DFRAMEWORK", f"-rpath={BAZEL_PATH}")))

    def read(content):
        (tmp_path / "x.so").write_bytes(content)
        return binaries.read(tmp_path / "x.so")

    members = {"a.py": Extract("a.py", "1" * 64), "x.so": Extract("x.so", "2" * 64)}
    described = Contents(extract=members, write={"b": "text"}, relinked={"x.so": read(library).checksums})
    package = Package("a", "1", "cpu", "linux-64", "selector", "", contents=described)
    files = {"a.py": "1" * 64, "x.so": "3" * 64, "b": hashlib.sha256(b"text").hexdigest()}

    def found(**changed):
        built = PackageContents(Listing({}, {}), files | changed, {}, {"x.so": read(library)})
        return "; ".join(static.against_description(package, built))

    library[library.index(b"_solib")] = 0
    assert not found()
    assert "a.py does not have the sha256 that it has in the wheel" in found(**{"a.py": "0" * 64})
    assert "b does not have the text" in found(b="0" * 64)
    library[library.index(b"physical_device")] ^= 1
    assert "x.so does not have the code and data" in found()
