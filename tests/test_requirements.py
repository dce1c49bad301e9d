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


def test_a_row_can_widen_what_the_wheel_declares():
    assert specs("2.5.3", "linux-64", "grpcio~=1.34.0", python="3.8") == ["grpcio >=1.32,<2a0"]
