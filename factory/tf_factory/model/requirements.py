"""A wheel's Python requirements, corrected by the tables, as conda match specs."""

from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tf_factory.model import versions
from tf_factory.model.errors import InputError
from tf_factory.model.platforms import Platform
from tf_factory.model.resources import table


def applicable(requirements: Iterable[Requirement], platform: Platform, python: str) -> list[Requirement]:
    """One requirement for each project that is needed there, without markers."""
    environment = platform.marker_environment(python)
    merged: dict[str, SpecifierSet] = {}
    for requirement in requirements:
        if not requirement.marker or requirement.marker.evaluate(environment):
            name = canonicalize_name(requirement.name)
            merged[name] = merged.get(name, SpecifierSet()) & requirement.specifier
    return [Requirement(f"{name}{specifiers}") for name, specifiers in sorted(merged.items())]


def for_tensorflow(
    requirements: Iterable[Requirement], release: str, platform: Platform, python: str
) -> list[Requirement]:
    # Some real wheels still carry the redirects to tensorflow-intel and its kin.
    omitted = {*table("python")["omitted"], *table("upstream")["projects"]}
    wanted = {each.name: each for each in applicable(requirements, platform, python) if each.name not in omitted}
    for pin in table("python")["pins"]:
        correction = Requirement(pin["requirement"])
        if not (versions.within(release, pin["tensorflow"]) and versions.within(python, pin.get("python", ""))):
            continue
        if correction.name in wanted and not pin.get("replace"):
            correction.specifier &= wanted[correction.name].specifier
        if correction.name in wanted or pin.get("add"):
            wanted[correction.name] = correction
    return [wanted[name] for name in sorted(wanted)]


def conda_name(project: str) -> str:
    name = canonicalize_name(project)
    return str(table("python")["names"].get(name, name))


def conda_spec(requirement: Requirement) -> str:
    clauses = []
    for specifier in sorted(requirement.specifier, key=lambda each: (each.operator[0] != ">", str(each))):
        operator, wildcard = specifier.operator, specifier.version.endswith(".*")
        try:
            version = versions.parse(specifier.version.removesuffix(".*"))
        except ValueError as error:
            raise InputError(f"the requirement {str(requirement)!r} has no version that conda can read") from error
        if operator == "~=":
            clauses += [f">={version.public}", ".".join(map(str, version.release[:-1])) + ".*"]
        elif wildcard:
            clauses.append(f"{operator.replace('==', '')}{version}.*")
        elif operator == "<" and not version.is_prerelease and not version.is_postrelease:
            clauses.append(f"<{version.public}a0")  # for pip, `<2` leaves out 2.0rc1 as well
        else:
            clauses.append(f"{operator[:2]}{version.public}")
    return f"{conda_name(requirement.name)} {','.join(clauses)}".strip()


def python_specs(python: str) -> list[str]:
    tag = python.replace(".", "") + ("m" if versions.within(python, "<3.8") else "")
    major, minor = versions.parse(python).release
    # As conda-build would rewrite it when that Python is among a recipe's build tools.
    return [f"python >={python},<{major}.{minor + 1}.0a0", f"python_abi {python}.* *_cp{tag}"]
