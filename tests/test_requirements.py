import pytest
import rattler
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from tf_factory.model import requirements
from tf_factory.model.platforms import PLATFORMS

VERSIONS = st.lists(st.integers(0, 3), min_size=2, max_size=3).map(lambda parts: ".".join(map(str, parts)))
CLAUSES = st.one_of(
    st.tuples(st.sampled_from(["==", "!=", "<", "<=", ">", ">=", "~="]), VERSIONS).map("".join),
    st.tuples(st.sampled_from(["==", "!="]), VERSIONS, st.just(".*")).map("".join),
)


@given(st.lists(CLAUSES, min_size=1, max_size=3), st.lists(VERSIONS, min_size=20, max_size=20))
def test_conda_accepts_exactly_the_releases_that_pip_does(clauses, releases):
    requirement = Requirement("x" + ",".join(clauses))
    spec = rattler.VersionSpec(requirements.conda_spec(requirement).split()[1])
    for release in releases:
        assert spec.matches(rattler.Version(release)) == requirement.specifier.contains(release), (spec, release)


def specs(release, platform, *lines, python="3.12"):
    wanted = requirements.for_tensorflow(map(Requirement, lines), release, PLATFORMS[platform], python)
    return list(map(requirements.conda_spec, wanted))


def test_markers_are_those_of_the_target_and_names_are_conda_forges():
    lines = ["ml-dtypes", 'a; sys_platform == "win32"', 'b; python_version < "3"', 'c; extra == "x"', "libclang"]
    assert specs("2.22.1", "linux-64", *lines) == ["ml_dtypes"]
    assert specs("2.22.1", "win-64", *lines, "tensorflow-intel==2.22.1") == ["a", "ml_dtypes"]


def test_known_bad_versions_are_ruled_out():
    assert specs("1.13.1", "linux-64", "numpy>=1.13", "protobuf>=3.6", python="3.7") == [
        "h5py <3a0",
        "markdown <3.5a0",
        "numpy >=1.13,<1.17a0",
        "protobuf >=3.6,<3.21a0",
    ]
    assert specs("2.5.3", "linux-64", "grpcio~=1.34.0", python="3.8") == ["grpcio >=1.32,<2a0"]


@pytest.mark.parametrize(
    ("release", "python", "bad", "good"),
    [
        *((release, "3.12", "numpy 2.6.0", "numpy 2.5.5") for release in ("2.20.0", "2.21.0", "2.22.1")),
        *((release, "3.10", "setuptools 82.0", "setuptools 80.9") for release in ("2.15.1", "2.19.1", "2.20.0")),
        ("1.13.1", "3.7", "markdown 3.6", "markdown 3.4.4"),
    ],
)
def test_a_dependency_that_broke_a_release_is_ruled_out(release, python, bad, good):
    ranges = dict(spec.split() for spec in specs(release, "linux-64", "numpy>=1.26", python=python))
    for dependency, allowed in ((bad, False), (good, True)):
        name, version = dependency.split()
        assert rattler.VersionSpec(ranges[name]).matches(rattler.Version(version)) == allowed
