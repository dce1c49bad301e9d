"""Tries one setup with the newest dependencies, and steps back from those that break it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tf_factory.model import ranges, versions
from tf_factory.model.corrections import Corrections, Fault
from tf_factory.model.errors import VerificationError
from tf_factory.model.ranges import Ranges
from tf_factory.model.verification import Run, Verification
from tf_factory.stages.verify import blame
from tf_factory.stages.verify.environment import Environment, Solution
from tf_factory.stages.verify.setups import Setup
from tf_factory.system import progress, solver

_MOST_FAULTS = 12  # The next refresh goes on from there, and the index is safe meanwhile.


@dataclass
class Trial:
    environment: Environment
    setup: Setup
    corrections: Corrections
    earlier: Run | None  # the last that passed
    built: int  # when the cell was built
    time: int
    faults: list[Fault] = field(default_factory=list)  # They are kept even if it then fails.
    _results: dict[tuple[tuple[str, str], ...], Verification | VerificationError] = field(default_factory=dict)

    def run(self, again: bool) -> Verification | None:
        """None if the solve is the one that passed last time."""
        while len(self.faults) < _MOST_FAULTS:
            newest = self._solve()
            covered = self.earlier and set(self.setup.consumers) <= set(self.earlier.consumers)
            if not again and covered and self.earlier and self.earlier.dependencies == newest.dependencies:
                return None
            if isinstance(result := self._check(newest), Verification):
                return result
            if fault := self._fault(newest, result):
                progress.note(f"{self.environment.label} fails with {fault.dependency} {fault.version}")
                self.faults.append(fault)
        raise VerificationError(f"{len(self.faults)} versions in a row have failed; refresh again to go on")

    def _solve(self, held: Sequence[str] = (), as_of: int | None = None) -> Solution:
        allowed = Ranges(self.corrections.merged(Corrections(faults=tuple(self.faults))))
        # Only the Python check can show that a newer series works.
        with_ceilings = bool(self.environment.dependent(self.setup).python) and "python" not in self.setup.consumers
        return self.environment.solve(self.setup, allowed, with_ceilings or bool(as_of), held, as_of)

    def _check(self, solution: Solution, afresh: bool = False) -> Verification | VerificationError:
        key = tuple(solution.dependencies.items())
        if afresh or key not in self._results:
            try:
                self._results[key] = self.environment.check(self.setup, solution)
            except VerificationError as error:
                self._results[key] = error
        return self._results[key]

    def _last_good(self) -> Solution:
        """Where no run is recorded, or its packages are gone or ruled out, it takes what conda-forge had then."""
        try:
            if self.earlier:
                return self._solve([f"{name} =={each}" for name, each in self.earlier.dependencies.items()])
        except solver.Unsolvable:
            pass
        return self._solve(as_of=self.earlier.time if self.earlier else self.built)

    def _fault(self, newest: Solution, error: VerificationError) -> Fault | None:
        """None if the failure does not happen a second time, and the solution has now passed."""
        if isinstance(self._check(newest, afresh=True), Verification):
            return None
        try:
            last_good = self._last_good()
        except solver.Unsolvable:
            raise error from None
        good = last_good.dependencies
        direct = [spec.split()[0] for each in self.environment.listings.values() for spec in each.depends]
        names = blame.suspects(good, newest.dependencies, direct)

        def holding(some: Sequence[str]) -> Solution:
            return self._solve([f"{name} =={good[name]}" for name in some])

        if not names or not isinstance(self._check(holding(names)), Verification):
            raise VerificationError(
                f"no newer dependency is at fault, since it fails with the earlier ones too: {error}"
            )
        *others, name = blame.fewest_to_hold(names, lambda some: isinstance(self._check(holding(some)), Verification))
        failing = holding(others)
        if failing.dependencies.get(name, good[name]) == good[name]:
            raise error
        version, passed = failing.dependencies[name].split()[0], good[name].split()[0]
        series = ranges.series(name, version)
        is_later_series = versions.conda_order(series) > versions.conda_order(ranges.series(name, passed))
        cause = str(self._check(failing)).partition(". Its log is ")[0]
        first = f"{series}a0" if is_later_series else version
        return Fault(self.environment.dependent(self.setup), name, first, version, cause, self.time)
