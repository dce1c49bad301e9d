"""All the packages of one cell."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement

from tf_factory.formats.c_headers import AddedHeaders
from tf_factory.model import requirements
from tf_factory.model.package import Package
from tf_factory.stages.layout import dependencies, projects, ptxas
from tf_factory.stages.layout.cpp_headers import headers_package
from tf_factory.stages.layout.libraries import libraries_package
from tf_factory.stages.layout.projects import Project
from tf_factory.stages.layout.python import python_package
from tf_factory.stages.layout.selectors import selectors
from tf_factory.stages.layout.variant import Variant


class LaidOut(NamedTuple):
    packages: list[Package]
    left_out: Mapping[str, str]  # each add-on that cannot work with this build, and why


def lay_out(
    variant: Variant, library: Variant | None, others: Sequence[Project], addons: Sequence[str], headers: AddedHeaders
) -> LaidOut:
    """`library` is a libtensorflow of the cell's own, where it has one. `addons` are those that were asked for."""
    compilers = _ptxas(variant, others)
    libraries = libraries_package(library or variant, compilers, headers)
    cpp_headers = python = None
    beside: list[Package] = []
    left_out: dict[str, str] = {}
    if variant.python:
        by_name = {each.name: each for each in others if not each.file.pin().holds_ptxas}
        pinned = requirements.added_by_pins(variant.version, variant.python)
        direct = {each.name for each in (*variant.requirements, *pinned)} & by_name.keys()
        wanted = _with_needs(direct, by_name, variant)
        for name in (each.name for each in map(Requirement, addons) if each.name in by_name):
            closure = _with_needs([name], by_name, variant)
            if unfit := next((by_name[each] for each in sorted(closure) if by_name[each].missing_symbols), None):
                left_out[name] = (
                    f"this build lacks {len(unfit.missing_symbols)} of the symbols that {unfit.name} "
                    f"{unfit.parsed.version} needs, such as {unfit.missing_symbols[0]}"
                )
            else:
                wanted |= closure
        made = {name: list(projects.packages(by_name[name], variant, by_name)) for name in sorted(wanted)}
        beside = [package for each in made.values() for package in each]
        # An add-on such as TensorBoard is not pinned, so that asking for it does not change the Python package.
        companions = [made[name][0] for name in sorted(direct) if not by_name[name].is_addon]
        cpp_headers = headers_package(variant, libraries is not None)
        python = python_package(variant, libraries, cpp_headers, companions if libraries else companions + compilers)
    build = variant.bundled_cuda
    cudnn = dependencies.cudnn_choices(build, variant.platform) if build and build.needs_cudnn_cap else []
    payloads = [package for package in (libraries, cpp_headers, python) if package]
    chosen = selectors(variant, [package.name for package in payloads])
    return LaidOut([*payloads, *beside, *compilers, *filter(None, [variant.own_nccl]), *cudnn, *chosen], left_out)


def libraries_alone(variant: Variant, others: Sequence[Project], headers: AddedHeaders) -> LaidOut:
    """libtensorflow-base and its companions, or nothing where C could not use the libraries."""
    compilers = _ptxas(variant, others)
    libraries = libraries_package(variant, compilers, headers)
    return LaidOut([libraries, *compilers, *filter(None, [variant.own_nccl])] if libraries else [], {})


def _with_needs(names: Iterable[str], by_name: Mapping[str, Project], variant: Variant) -> set[str]:
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) in by_name and name not in found:
            found.add(name)
            waiting += (each.name for each in by_name[name].needs(variant.platform.name, variant.python))
    return found


def _ptxas(variant: Variant, others: Sequence[Project]) -> list[Package]:
    return [ptxas.package(each.wheel, each.file, variant.platform) for each in others if each.file.pin().holds_ptxas]
