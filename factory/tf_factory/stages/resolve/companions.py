"""Finds the wheels to package as companions, by asking conda-forge what it can solve."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier

from tf_factory.formats.wheel import facts, remote
from tf_factory.formats.wheel.archive import Wheel
from tf_factory.model import cuda, requirements, versions, wheel_names
from tf_factory.model.errors import FactoryError
from tf_factory.model.package_names import PYTHON_PACKAGE
from tf_factory.model.platforms import PLATFORMS, Platform
from tf_factory.model.resources import table
from tf_factory.model.values import Value, value_digest
from tf_factory.model.wheel import WheelFacts, WheelFile, WheelPin
from tf_factory.system import settings, solver, storage
from tf_factory.system.package_index import PackageIndex

_BEST_SUPPLIED = PLATFORMS["linux-64"]


class Companions(Value, frozen=True):
    wheels: tuple[WheelPin, ...] = ()
    substitute: str | None = None  # set if the answer is another platform's


def for_wheel(wheel: Wheel, found: WheelFacts, system_cuda: bool, index: PackageIndex) -> Companions:
    platform = PLATFORMS[found.platform]
    declared = facts.requirements(wheel)
    wanted = requirements.for_tensorflow(declared, found.tensorflow, platform, found.python) if found.python else []
    with_ptxas = bool(found.cuda and not system_cuda and cuda.needs_ptxas(found.cuda))
    question = [list(map(str, wanted)), found.platform, found.python, with_ptxas, table("python")["companions"]]
    question += [settings.conda_forge_url(), settings.pip_index_url()]
    cached = storage.cache("work", "companion-wheels") / value_digest(question)
    if not index.refresh and (known := storage.read_cached(cached, Companions)):
        return known
    files, substitute = _search(wanted, platform, found.python, index) if wanted else ([], None)
    if with_ptxas:
        files.append(_ptxas(platform, index))
    answer = Companions(tuple(file.pin() for file in files), substitute)
    # Only a true answer is kept. It spares packages changing from one build to the next as conda-forge does.
    if not substitute:
        storage.write_json(cached, answer.to_json())
    return answer


def _search(
    wanted: Sequence[Requirement], platform: Platform, python: str, index: PackageIndex
) -> tuple[list[WheelFile], str | None]:
    try:
        return _Search(platform, platform, python, index).for_requirements(wanted), None
    except solver.Unsolvable:
        if platform == _BEST_SUPPLIED:
            raise
    # Pure Python is much the same everywhere, and a mirror may hold little for other platforms.
    files = _Search(platform, _BEST_SUPPLIED, python, index).for_requirements(wanted)
    return (
        files,
        f"companions as for {_BEST_SUPPLIED.name}, since conda-forge as seen here lacks {platform.name} packages",
    )


def _ptxas(platform: Platform, index: PackageIndex) -> WheelFile:
    project = table("cuda")["ptxas"]["project"]
    if files := [file for name, file in _offered(project, None, index) if name.platform == platform.name]:
        return files[-1]
    raise FactoryError(f"the package index has no {platform.name} wheel of {project}, which supplies ptxas")


def _offered(project: str, python: str | None, index: PackageIndex) -> list[tuple[wheel_names.WheelName, WheelFile]]:
    """The oldest comes first."""
    offered = []
    for filename, entry in index.files(project).items():
        with contextlib.suppress(InvalidSpecifier):
            fits = not python or versions.within(f"{python}.99", entry.requires_python or "")
            if fits and entry.sha256 and not entry.yanked and (name := wheel_names.parse(filename)):
                offered.append((name, WheelFile(filename, entry.sha256)))
    return sorted(offered, key=lambda pair: (versions.parse(pair[0].version), pair[1].filename))


class _Search:
    def __init__(self, target: Platform, asked: Platform, python: str, index: PackageIndex) -> None:
        """The requirements' markers are those of `target`, and conda-forge's packages those of `asked`."""
        self._target, self._asked, self._python, self._index = target, asked, python, index

    def for_requirements(self, wanted: Sequence[Requirement]) -> list[WheelFile]:
        if not self._solves([], []):
            raise solver.Unsolvable(f"conda-forge as seen here has no Python {self._python} for {self._asked.name}")
        chosen: dict[str, tuple[WheelFile, list[Requirement]]] = {}
        always = table("python")["companions"]["always"]
        while True:
            everything = [*wanted, *(each for _, needs in chosen.values() for each in needs)]
            rest = requirements.applicable(everything, self._target, self._python)
            rest = [each for each in rest if each.name not in chosen and each.name != "tensorflow"]
            lacking = [each for each in rest if each.name in always]
            if not lacking and self._solves(rest, chosen):
                break
            # Those that fail on their own go first. Then go those that fail beside the compiled ones, which must stay.
            compiled = [each for each in rest if not self._pure_wheel(each) and self._solves([each], chosen)]
            for beside in ([], compiled):
                candidates = (each for each in rest if self._pure_wheel(each))
                lacking = lacking or [each for each in candidates if not self._solves([each, *beside], chosen)]
            added = self._companions(lacking, chosen)
            if not added:
                unmet = [str(each) for each in rest if not self._solves([each], chosen)] or ["all of them together"]
                raise solver.Unsolvable(
                    f"conda-forge as seen here cannot solve these for {self._asked.name} and Python {self._python}, "
                    f"and no pure-Python wheel can stand in: {', '.join(unmet)}"
                )
            chosen |= added
        return [chosen[name][0] for name in sorted(chosen)]

    def _companions(
        self, lacking: Iterable[Requirement], chosen: Mapping[str, object]
    ) -> dict[str, tuple[WheelFile, list[Requirement]]]:
        """A wheel is no help if its own compiled requirements are what conda-forge lacks."""
        added = {}
        for requirement in lacking:
            if file := self._pure_wheel(requirement):
                declared = remote.peek(file, self._index, facts.requirements)
                needs = requirements.applicable(declared, self._target, self._python)
                if all(self._pure_wheel(each) or self._solves([each], chosen) for each in needs):
                    added[requirement.name] = file, needs
        return added

    def _pure_wheel(self, requirement: Requirement) -> WheelFile | None:
        if requirement.name in table("python")["companions"]["never"]:
            return None
        pure = {name.version: file for name, file in _offered(requirement.name, self._python, self._index) if name.pure}
        fitting = list(requirement.specifier.filter(pure))
        final = [version for version in fitting if not versions.parse(version).is_prerelease]
        return pure[(final or fitting)[-1]] if fitting else None

    def _solves(self, wanted: Iterable[Requirement], replaced: Iterable[str]) -> bool:
        specs = [*requirements.python_specs(self._python), *map(requirements.conda_spec, wanted)]
        # What drags in conda-forge's TensorFlow does not fit ours.
        absent = [f"{name} <0a0" for name in (PYTHON_PACKAGE, *map(requirements.conda_name, replaced))]
        try:
            solver.solve(
                specs, platform=self._asked.name, virtual=solver.any_machine(self._asked.name), constraints=absent
            )
        except solver.Unsolvable:
            return False
        return True
