"""The wheels that the package index has of the projects beside TensorFlow."""

import contextlib
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier

from tf_factory.formats.wheel import facts, remote
from tf_factory.model import versions, wheel_names
from tf_factory.model.platforms import Platform
from tf_factory.model.values import Value
from tf_factory.model.wheel import WheelFile
from tf_factory.system import storage
from tf_factory.system.package_index import PackageIndex


class Offer(NamedTuple):
    version: str
    file: WheelFile
    pure: bool


class _Declared(Value, frozen=True):
    requirements: tuple[str, ...]


def offers(
    requirement: Requirement, platform: Platform, python: str, index: PackageIndex, only_pure: bool = False
) -> list[Offer]:
    """One wheel for each version that fits, from the newest. Pre-releases count only where there is nothing else."""
    found = []
    for filename, entry in sorted(index.files(requirement.name).items(), reverse=True):
        name = wheel_names.parse(filename)
        if name and entry.sha256 and not entry.yanked and (name.pure or not only_pure):
            with contextlib.suppress(InvalidSpecifier):
                wanted = requirement.specifier.contains(name.version, prereleases=True)
                if wanted and versions.within(f"{python}.99", entry.requires_python or ""):
                    found.append(Offer(name.version, WheelFile(filename, entry.sha256), name.pure))
    usable = (each for each in found if wheel_names.installs_on(each.file.filename, platform, python))
    by_version = {each.version: each for each in sorted(usable, key=lambda each: not each.pure)}
    final = [version for version in by_version if not versions.parse(version).is_prerelease]
    return [by_version[version] for version in sorted(final or by_version, key=versions.parse, reverse=True)]


def declared(file: WheelFile, index: PackageIndex) -> list[Requirement]:
    cached = storage.cache("work", "requirements") / file.sha256
    if not (known := storage.read_cached(cached, _Declared)):
        known = _Declared(tuple(map(str, remote.peek(file, index, facts.project_requirements))))
        storage.write_json(cached, known.to_json())
    return list(map(Requirement, known.requirements))
