"""The ranges that follow from the tables and from what a channel has learnt."""

import pytest
import rattler
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from tf_factory.model import addons, requirements
from tf_factory.model.corrections import Corrections, Dependent, Fault, Pin, Proof, table_pins
from tf_factory.model.listing import Needs
from tf_factory.model.ranges import Ranges
from tf_factory.stages.verify import blame

NEWEST = Dependent("tensorflow-base", "2.40.0", "3.12")
NOTHING = Corrections()


def admits(dependency, dependent=NEWEST, learnt=NOTHING, declared=("numpy >=1.13",), with_ceilings=True):
    name, version = dependency.split()
    added = Ranges(learnt.with_table([dependent])).added(dependent, Needs(declared), with_ceilings)
    ranges = (spec.split()[1] for spec in (*added.depends, *added.constrains) if spec.split()[0] == name)
    return all(rattler.VersionSpec(each).matches(rattler.Version(version)) for each in ranges)


@pytest.mark.parametrize(
    ("release", "python", "bad", "good"),
    [
        *((release, "3.12", "numpy 2.6.0", "numpy 2.5.5") for release in ("2.20.0", "2.21.0", "2.22.1")),
        *((release, "3.10", "setuptools 82.0", "setuptools 80.9") for release in ("2.15.1", "2.19.1", "2.20.0")),
        ("1.13.1", "3.7", "markdown 3.6", "markdown 3.4.4"),
        ("1.14.0", "3.7", "numpy 1.20.0", "numpy 1.19.5"),
        ("1.14.0", "3.7", "h5py 3.1.0", "h5py 2.10.0"),
        ("2.6.0", "3.9", "keras 2.7.0", "keras 2.6.0"),
        ("2.22.1", "3.12", "tf-keras 2.15.0", "tf-keras 2.22.0"),
        ("2.22.1", "3.12", "tensorflow-probability 0.23.0", "tensorflow-probability 0.25.0"),
        ("2.4.1", "3.8", "tensorflow-probability 0.13.0", "tensorflow-probability 0.11.1"),
    ],
)
def test_what_breaks_a_release_is_ruled_out_even_from_a_trial(release, python, bad, good):
    dependent = Dependent("tensorflow-base", release, python)
    assert admits(good, dependent)
    assert not admits(bad, dependent, with_ceilings=False)


def test_every_row_of_the_tables_can_be_read():
    for pin in (*table_pins(), *(tie for release in ("1.2.1", "2.9.3", "2.30.0") for tie in addons.ties(release))):
        rattler.MatchSpec(requirements.conda_spec(Requirement(pin.requirement)))
        assert pin.why


def test_the_ceiling_is_the_table_until_a_check_has_run():
    assert (admits("numpy 2.5.9"), admits("numpy 2.6.0rc1")) == (True, False)
    assert admits("numpy 2.6.0", with_ceilings=False)
    assert admits("numpy 2.8.1", declared=("numpy >=2.8",))
    sibling = Corrections(proofs=(Proof(NEWEST._replace(python="3.13"), "numpy", "2.7.0"),))
    assert (admits("numpy 2.7.4", learnt=sibling), admits("numpy 2.8.0", learnt=sibling)) == (True, False)
    own = sibling.merged(Corrections(proofs=(Proof(NEWEST, "numpy", "2.3.1"),)))
    assert (admits("numpy 2.3.4", learnt=own), admits("numpy 2.4.0", learnt=own)) == (True, False)


def test_what_follows_a_broken_version_stays_out_until_it_has_passed():
    broken = Corrections(faults=(Fault(NEWEST, "six", "2.0a0", "2.0.3", "it fails", 1),))
    mended = broken.merged(Corrections(proofs=(Proof(NEWEST, "six", "2.0.4"),)))
    candidates = ["six 1.17.0", "six 2.0.0", "six 2.0.3", "six 2.0.4"]
    assert [admits(each, learnt=broken) for each in candidates] == [True, False, False, False]
    assert [admits(each, learnt=broken, with_ceilings=False) for each in candidates] == [True, False, False, True]
    assert [admits(each, learnt=mended) for each in candidates] == [True, False, False, True]


def test_a_pin_that_the_table_has_lifted_goes_from_the_channels_copy_too():
    kept = Corrections((Pin(">=2", "six<1.16", "it broke"),))
    assert not admits("six 1.17", learnt=kept)
    assert admits("six 1.17", learnt=Corrections((kept.pins[0].replace(lifted=True),)).merged(kept))


VERSIONS = st.sampled_from(["1.9", "1.10", "1.10.0", "2.0rc1", "1.1.1w", "1!0.1"])
NAMES = st.sampled_from(["numpy", "six"])
LEARNT = st.builds(
    Corrections,
    st.lists(st.builds(Pin, st.just(">=2"), NAMES, st.sampled_from("ab"), lifted=st.booleans())).map(tuple),
    st.lists(st.builds(Proof, st.just(NEWEST), NAMES, VERSIONS)).map(tuple),
    st.lists(
        st.builds(Fault, st.just(NEWEST), NAMES, VERSIONS, VERSIONS, st.just(""), st.integers(0, 2), st.booleans())
    ).map(tuple),
)


@given(LEARNT, LEARNT, LEARNT)
def test_copies_of_a_channel_agree_in_whatever_order_they_are_merged(a, b, c):
    whole = a.merged(b).merged(c)
    assert whole == c.merged(a.merged(b)) == b.merged(c).merged(a) == whole.merged(a)


@given(
    st.integers(1, 40).flatmap(lambda count: st.tuples(st.just(count), st.sets(st.integers(0, count - 1), min_size=1)))
)
def test_the_search_for_a_fault_blames_one_that_breaks_it_in_few_runs(case):
    count, broken = case
    names, runs = list(range(count)), []
    held = blame.fewest_to_hold(names, lambda some: runs.append(some) or broken <= set(some))
    assert held[-1] == max(broken)
    assert len(runs) <= count.bit_length()
