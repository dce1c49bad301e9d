"""Each static check can fail."""

import pytest
from tf_factory.formats.binaries import Binary
from tf_factory.formats.conda_package import PackageContents
from tf_factory.model.platforms import PLATFORMS
from tf_factory.stages.verify import static


def contents(name="a", files=("lib/x.so",), links=None, depends=(), **binary):
    entry = {"name": name, "version": "1", "build": "cpu_h1_tff", "depends": list(depends)}
    described = Binary(**{"system": "Linux", "machine": "x86_64", "needed": ["libc.so.6"], **binary})
    return PackageContents(entry, list(files), links or {}, dict.fromkeys(files, described), {}, {})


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
        ([contents(executable_stack=True)], "asks for an executable stack"),
        ([contents(symbol_edits=[(0, "20")])], "without Python"),
        ([contents(needed=["libstdc++.so.6"])], "needs libstdc++.so.6"),
        ([contents(links={"lib/y.so": "./x.so"}, needed=["y.so"], search_path="$ORIGIN/..")], "needs y.so"),
    ],
)
def test_what_is_wrong_is_named(packages, problem):
    found = list(static.of_cell(packages, PLATFORMS["linux-64"], system_cuda=False))
    assert [problem in each for each in found] == [True] * bool(problem)
