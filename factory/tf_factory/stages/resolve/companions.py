"""Finds the wheels to package beside TensorFlow's: its companions, and the add-ons that were asked for."""

from collections.abc import Sequence

from packaging.requirements import Requirement

from tf_factory.formats.wheel import facts
from tf_factory.formats.wheel.archive import Wheel
from tf_factory.model import cuda, requirements
from tf_factory.model.cuda import CudaBuild
from tf_factory.model.errors import FactoryError
from tf_factory.model.platforms import PLATFORMS, Platform
from tf_factory.model.resources import table
from tf_factory.model.values import Value, value_digest
from tf_factory.model.wheel import WheelFacts, WheelPin
from tf_factory.stages.resolve import projects
from tf_factory.stages.resolve.search import Misfit, Search, Supply
from tf_factory.system import settings, solver, storage
from tf_factory.system.package_index import PackageIndex

_BEST_SUPPLIED = PLATFORMS["linux-64"]


class Companions(Value, frozen=True):
    """`Inputs` says what the fields mean."""

    wheels: tuple[WheelPin, ...] = ()
    substitute: str | None = None  # set if the answer is another platform's
    addons: tuple[WheelPin, ...] = ()
    through_extras: tuple[tuple[str, str], ...] = ()
    left_out: tuple[tuple[str, str], ...] = ()


def for_wheel(
    wheel: Wheel, found: WheelFacts, system_cuda: bool, addons: Sequence[str], index: PackageIndex
) -> Companions:
    platform = PLATFORMS[found.platform]
    wanted, pins = [], []
    if found.python:
        pins = requirements.known_bad(found.tensorflow, found.python)
        own = requirements.for_tensorflow(facts.requirements(wheel), found.tensorflow, platform, found.python)
        added = requirements.added_by_pins(found.tensorflow, found.python)
        wanted = requirements.applicable([*own, *added], platform, found.python)
    with_ptxas = _needs_ptxas(found.cuda, system_cuda)
    question: list[object] = [list(map(str, wanted)), [pin.requirement for pin in pins], found.platform, found.python]
    question += [with_ptxas, table("python")["companions"], settings.conda_forge_url(), settings.pip_index_url()]
    question += [addons, found.tensorflow, table("addons")] if addons else []
    cached = storage.cache("work", "companion-wheels") / value_digest(question)

    def listed(answer: Companions) -> str:
        """An add-on that was left out may have come out since."""
        return value_digest([sorted(index.files(name)) for name, _ in answer.left_out])

    if not index.refresh and (kept := storage.read_cached(cached, _Kept)) and kept.listed == listed(kept.answer):
        return kept.answer
    answer = _search(wanted, addons, found, index) if found.python and (wanted or addons) else Companions()
    answer = answer.replace(wheels=(*answer.wheels, *ptxas_for(found.cuda, system_cuda, platform, index)))
    # Only a true answer is kept. It spares packages changing from one build to the next as conda-forge does.
    if not answer.substitute:
        storage.write_json(cached, _Kept(answer, listed(answer)).to_json())
    return answer


class _Kept(Value, frozen=True):
    answer: Companions
    listed: str


def _search(wanted: Sequence[Requirement], addons: Sequence[str], found: WheelFacts, index: PackageIndex) -> Companions:
    platform = PLATFORMS[found.platform]
    search, substitute = Search(found.tensorflow, found.python, platform, platform, index), None
    try:
        supply = search.for_tensorflow(wanted)
    except solver.Unsolvable:
        if platform == _BEST_SUPPLIED:
            raise
        # Pure Python is much the same everywhere, and a mirror may hold little for other platforms.
        search = Search(found.tensorflow, found.python, platform, _BEST_SUPPLIED, index)
        supply = search.for_tensorflow(wanted)
        substitute = (
            f"companions as for {_BEST_SUPPLIED.name}, since conda-forge as seen here lacks {platform.name} packages"
        )
    left_out = []
    # Those with a version go first, so that another which needs one does not take its newest.
    for addon in sorted(map(Requirement, addons), key=lambda each: not each.specifier):
        try:
            supply = search.with_addon(supply, addon)
        except Misfit as error:
            left_out.append((addon.name, str(error)))
    return _as_pins(supply).replace(substitute=substitute, left_out=tuple(left_out))


def _as_pins(supply: Supply) -> Companions:
    chosen = sorted(supply.from_wheels.items())
    return Companions(
        wheels=tuple(each.offer.file.pin() for _, each in chosen if not each.is_addon),
        addons=tuple(each.offer.file.pin() for _, each in chosen if each.is_addon),
        through_extras=tuple((name, str(need)) for name, each in chosen for need in each.through_extras),
    )


def _needs_ptxas(build: CudaBuild | None, system_cuda: bool) -> bool:
    return bool(build and not system_cuda and cuda.needs_ptxas(build))


def ptxas_for(build: CudaBuild | None, system_cuda: bool, platform: Platform, index: PackageIndex) -> list[WheelPin]:
    if not _needs_ptxas(build, system_cuda):
        return []
    project = table("cuda")["ptxas"]["project"]
    if offers := [each for each in projects.offers(Requirement(project), platform, "3.12", index) if not each.pure]:
        return [offers[0].file.pin()]
    raise FactoryError(f"the package index has no {platform.name} wheel of {project}, which supplies ptxas")
