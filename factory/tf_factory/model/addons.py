"""Add-ons: the projects that are tied to a release of TensorFlow."""

import fnmatch
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from packaging.requirements import Requirement

from tf_factory.model import requirements, versions
from tf_factory.model.corrections import Pin
from tf_factory.model.platforms import Platform
from tf_factory.model.resources import table
from tf_factory.model.values import Value

# Projects that also work without TensorFlow say under one of these extras what they need with it.
_EXTRAS = ("tensorflow", "tf")


class Addon(Value, frozen=True):
    """A row of variants/tables/addons.toml, which says what each field means."""

    fits: Literal["same minor", "same minor or earlier"] | Mapping[str, str] | None = None
    others_work: bool = False
    requires: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()

    def is_optional(self, library: str) -> bool:
        return any(fnmatch.fnmatchcase(library, glob) for glob in self.optional)

    def fitting(self, release: str) -> str:
        if self.fits == "same minor":
            return f"=={versions.leading(release, 2)}.*"
        if self.fits == "same minor or earlier":
            return f"<={versions.leading(release, 2)}.999"
        return str(versions.in_force(self.fits, release)) if isinstance(self.fits, Mapping) else ""


@functools.cache
def known() -> dict[str, Addon]:
    return {name: Addon.from_json(row) for name, row in table("addons").items()}


def of(project: str) -> Addon:
    return known().get(project, Addon())


def narrowed(requirement: Requirement, release: str) -> Requirement:
    """To the versions that fit the release. Where others work too, whoever names a version gets that."""
    addon = of(requirement.name)
    result = Requirement(str(requirement))
    if not (addon.others_work and any(each.operator == "==" for each in requirement.specifier)):
        result.specifier &= addon.fitting(release)
    return result


def needs(
    project: str, declared: Iterable[Requirement], platform: Platform, python: str, is_addon: bool
) -> list[Requirement]:
    """A wheel's requirements there. Those of an add-on include what it needs to work with TensorFlow."""
    if not is_addon:
        return requirements.applicable(declared, platform, python)
    return requirements.applicable([*declared, *map(Requirement, of(project).requires)], platform, python, _EXTRAS)


def ties(release: str) -> Iterator[Pin]:
    for name, addon in known().items():
        if not addon.others_work and (fitting := addon.fitting(release)):
            yield Pin(f"=={release}", name + fitting, "each of its versions is made for certain releases of TensorFlow")
