"""Finds the wheels to package as companions, by asking conda-forge what it can solve."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier

from tf_factory.formats.wheel import facts
from tf_factory.formats.wheel.archive import Wheel
from tf_factory.formats.wheel.facts import WheelFacts
from tf_factory.model import requirements, versions, wheel_names
from tf_factory.model.errors import FactoryError
from tf_factory.model.platforms import PLATFORMS, Platform
from tf_factory.model.resources import table
from tf_factory.stages.layout import dependencies
from tf_factory.system import conda, downloads, progress, settings, storage
from tf_factory.system.package_index import Index, WheelFile


def companion_files(wheel: Wheel, found: WheelFacts, system_cuda: bool, index: Index) -> list[WheelFile]:
    platform = PLATFORMS[found.platform]
    declared = facts.requirements(wheel)
    wanted = requirements.for_tensorflow(declared, found.tensorflow, platform, found.python) if found.python else []
    with_ptxas = bool(found.cuda and not system_cuda and dependencies.needs_ptxas(found.cuda))
    question = [list(map(str, wanted)), found.platform, found.python, with_ptxas, table("python")]
    question += [settings.conda_forge_url(), settings.pip_index_url()]
    # Kept, so that packages do not change from one build to the next as conda-forge does.
    answer = storage.cache("work", "companions") / storage.value_digest(question)
    if index.refresh or (pins := storage.read_cached_json(answer)) is None:
        files = _Search(platform, found.python, index).for_requirements(wanted) if wanted else []
        if with_ptxas:
            files.append(_ptxas(platform, index))
        storage.write_json(answer, pins := [file.pin() for file in files])
    return [WheelFile(**pin) for pin in pins]


def _ptxas(platform: Platform, index: Index) -> WheelFile:
    project = table("cuda")["ptxas"]["project"]
    if files := [file for name, file in _offered(project, None, index) if name.platform == platform.name]:
        return files[-1]
    raise FactoryError(f"the package index has no {platform.name} wheel of {project}, which supplies ptxas")


def _offered(project: str, python: str | None, index: Index) -> list[tuple[wheel_names.WheelName, WheelFile]]:
    """Oldest first."""
    offered = []
    for filename, entry in index.files(project).items():
        with contextlib.suppress(InvalidSpecifier):
            fits = not python or versions.within(f"{python}.99", entry["requires_python"] or "")
            if fits and entry["sha256"] and not entry["yanked"] and (name := wheel_names.parse(filename)):
                offered.append((name, WheelFile(filename, entry["sha256"])))
    return sorted(offered, key=lambda pair: (versions.parse(pair[0].version), pair[1].filename))


class _Search:
    def __init__(self, platform: Platform, python: str, index: Index) -> None:
        self._python = python
        self._index = index
        self._target = self._asked = platform
        if not self._solves([], []):
            # Pure Python is much the same everywhere, and a mirror may hold little for other platforms.
            self._asked = PLATFORMS["linux-64"]

    def for_requirements(self, wanted: Sequence[Requirement]) -> list[WheelFile]:
        chosen: dict[str, tuple[WheelFile, list[Requirement]]] = {}
        always = table("python")["companions"]["always"]
        while True:
            everything = [*wanted, *(each for _, needs in chosen.values() for each in needs)]
            rest = requirements.applicable(everything, self._target, self._python)
            rest = [each for each in rest if each.name not in chosen and each.name != "tensorflow"]
            lacking = [each for each in rest if each.name in always]
            if not lacking and self._solves(rest, chosen):
                break
            # First those that fail on their own; then those that fail beside the compiled ones, which cannot give way.
            compiled = [each for each in rest if not self._pure_wheel(each) and self._solves([each], chosen)]
            for beside in ([], compiled):
                candidates = (each for each in rest if self._pure_wheel(each))
                lacking = lacking or [each for each in candidates if not self._solves([each, *beside], chosen)]
            added = self._companions(lacking, chosen)
            if not added:
                unmet = [str(each) for each in rest if not self._solves([each], chosen)] or ["all of them together"]
                progress.note(
                    f"conda-forge as seen here cannot solve these for {self._target.name}: {', '.join(unmet)}"
                )
                break
            chosen |= added
        return [chosen[name][0] for name in sorted(chosen)]

    def _companions(
        self, lacking: Iterable[Requirement], chosen: Mapping[str, object]
    ) -> dict[str, tuple[WheelFile, list[Requirement]]]:
        """A wheel is no help if its own compiled requirements are what conda-forge lacks."""
        added = {}
        for requirement in lacking:
            if file := self._pure_wheel(requirement):
                declared = downloads.peek(file, self._index, facts.requirements)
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
        absent = [f"{name} <0a0" for name in ("tensorflow-base", *map(requirements.conda_name, replaced))]
        try:
            conda.solve(
                specs, platform=self._asked.name, virtual=conda.any_machine(self._asked.name), constraints=absent
            )
        except conda.Unsolvable:
            return False
        return True
