"""Checks of files, links and metadata that run nothing. Each gathers all that it finds wrong."""

import hashlib
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tf_factory.formats.conda_package import PackageContents
from tf_factory.model import addons, card_support, cards, gpu_rewrite, runtime_libraries
from tf_factory.model.binary import Binary
from tf_factory.model.dependency_graph import DependencyGraph
from tf_factory.model.errors import VerificationError
from tf_factory.model.package import BuildFacts, Package
from tf_factory.model.package_names import COMPANION_PREFIX, LIBRARIES_PACKAGE, PAYLOADS, PYTHON_PACKAGE
from tf_factory.model.platforms import Platform
from tf_factory.model.verification import STATIC, Check

_MAX_LINK_HOPS = 20
_PROBLEMS_SHOWN = 10


def refuse(problems: Iterable[str]) -> None:
    if found := list(dict.fromkeys(problems)):
        more = f"; and {len(found) - _PROBLEMS_SHOWN} more" if len(found) > _PROBLEMS_SHOWN else ""
        raise VerificationError("; ".join(found[:_PROBLEMS_SHOWN]) + more)


def against_description(package: Package, built: PackageContents) -> Iterator[str]:
    """Whether the builder made what the recipe asked for."""
    yield from files_against_description(package, built)
    if lost := package.declared.lacking_from(built.listing.needs):
        yield f"{package.name}: its dependencies lack {', '.join(lost)}"


def files_against_description(package: Package, built: PackageContents) -> Iterator[str]:
    """A file from the wheel must have the wheel's hash. One that was relinked must have the wheel's code and data."""
    contents, actual = package.contents, built.files.keys() | built.links.keys()
    for path in sorted(contents.paths - actual):
        yield f"{package.name} lacks {path}"
    for path in sorted(actual - contents.paths):
        if not path.endswith(".pyc") and not package.noarch_python:
            yield f"{package.name} has the stray file {path}"
    if contents.compile_bytecode and not any(path.endswith(".pyc") for path in actual):
        yield f"{package.name} has no bytecode"
    for path in sorted(contents.links.keys() & actual):
        if built.links.get(path) != contents.links[path]:
            yield f"{package.name}: {path} should be a link to {contents.links[path]}"
    for path in sorted(contents.extract.keys() & actual):
        if path in contents.relinked:
            if (
                path not in built.binaries
                or not contents.relinked[path].items() <= built.binaries[path].checksums.items()
            ):
                yield f"{package.name}: {path} does not have the code and data that it has in the wheel"
        elif built.files.get(path) != contents.extract[path].sha256:
            yield f"{package.name}: {path} does not have the sha256 that it has in the wheel"
    # rattler-build ends INSTALLER with a newline.
    for path in sorted(path for path in contents.write.keys() & actual if not path.endswith("/INSTALLER")):
        if built.files.get(path) != hashlib.sha256(contents.write[path].encode()).hexdigest():
            yield f"{package.name}: {path} does not have the text that the recipe gives it"


def of_cell(packages: Mapping[str, PackageContents], platform: Platform, facts: BuildFacts) -> Iterator[str]:
    """`packages` go by their places in a channel. Each must work with only what it depends on."""
    owners: dict[str, str] = {}
    for package in packages.values():
        for path in (*package.files, *package.links):
            if owners.setdefault(path, package.name) != package.name:
                yield f"{path} is in both {owners[path]} and {package.name}"
    yield from of_gpu_code(with_gpu_code(facts, packages.values()), platform)
    graph = DependencyGraph.of({place: package.listing for place, package in packages.items()})
    for place, package in packages.items():
        for spec in (spec for spec, choices in graph.needs[place].items() if not choices):
            yield f"{package.name} depends on {spec}, which is not in its set"
        if package.links or package.binaries:
            prefix = _Prefix([packages[each] for each in graph.closure(place)], facts.system_cuda)
            yield from _links(package, prefix)
            yield from _binaries(package, prefix, platform)
            if package.name in (LIBRARIES_PACKAGE, PYTHON_PACKAGE):
                for library in facts.cuda_libraries:
                    if not prefix.supplies(library) and not prefix.has(f"lib/{library}"):
                        yield f"{package.name} opens {library}, which none of its dependencies supplies"


def with_gpu_code(facts: BuildFacts, packages: Iterable[PackageContents]) -> BuildFacts:
    """A description cannot know what fitted into each module, so that is read from the packages."""
    binaries = (binary for each in packages if each.name in PAYLOADS.values() for binary in each.binaries.values())
    return facts.replace(cuda=facts.cuda.as_in(binaries)) if facts.cuda else facts


def passed(facts: BuildFacts, platform: Platform) -> list[Check]:
    """What to record once the static checks have found nothing."""
    checks = [Check(STATIC, "passed", "files, links, linkage and metadata")]
    if facts.cuda and facts.cuda.code:
        count = sum(group.count for group in facts.cuda.code)
        support = card_support.in_short(facts.cuda, platform.name)
        checks.append(Check(STATIC, "passed", f"an audit of all {count:,} GPU modules gives {support}"))
    return checks


def of_gpu_code(facts: BuildFacts, platform: Platform) -> Iterator[str]:
    """Holds every module to each card that the build is meant for, under the oldest driver that it admits."""
    if not (build := facts.cuda) or not build.code:
        return
    meant = [each for each in cards.known() if card_support.is_meant_for(build, each)]
    if mendable := set(build.xla_crashes_on) - set(gpu_rewrite.as_packaged(build).xla_crashes_on):
        yield f"XLA crashes on capability {', '.join(sorted(mendable))}"
    for group, failing in gpu_rewrite.failing_cards(build, meant).items():
        forms = " and ".join(map(str, group.ptx))
        driver = card_support.oldest_driver(build, failing[0])
        yield f"{group.count:,} GPU modules have {forms}, which a CUDA {driver} driver cannot load on {failing[0]}"
    for capability in build.cards:
        if (verdict := card_support.verdict(build, capability, platform.name)).support == "unsupported":
            yield f"it is made for capability {capability}, yet {verdict.reason}"


class _Prefix:
    """An environment with one package and its dependencies. Of other people's packages it knows only the names."""

    def __init__(self, packages: Sequence[PackageContents], system_cuda: bool) -> None:
        self._system_cuda = system_cuda
        self._declared = {spec.split()[0] for package in packages for spec in package.listing.depends}
        self._links = {path: target for package in packages for path, target in package.links.items()}
        self._files = {path for package in packages for path in package.files}
        binaries = (item for package in packages for item in package.binaries.items())
        self._sonames = {posixpath.basename(binary.soname or path).lower() for path, binary in binaries}

    def resolve(self, path: str) -> str:
        path = posixpath.normpath(path)
        for _ in range(_MAX_LINK_HOPS):
            if path in self._links:
                path = posixpath.normpath(posixpath.join(posixpath.dirname(path), self._links[path]))
        return path

    def has(self, path: str) -> bool:
        end = self.resolve(path)
        is_declared = self._declares(end) or self._declares(end.removeprefix("lib/"))
        return end in self._files or is_declared or any(file.startswith(f"{end}/") for file in self._files)

    def supplies(self, library: str) -> bool:
        """Whether someone else's package or the machine has it."""
        from_machine = self._system_cuda and bool(runtime_libraries.cuda_packages(library))
        return from_machine or self._declares(library) or runtime_libraries.is_system_library(library)

    def loads(self, path: str, binary: Binary, library: str) -> bool:
        name = posixpath.basename(library)
        if any(
            self.resolve(f"{folder}/{name}") in self._files for folder in binary.search_folders(posixpath.dirname(path))
        ):
            return True
        # Python's modules count on a library that is loaded before them, which the loader then knows by its name.
        return self.supplies(library) or ("site-packages" in path and name.lower() in self._sonames)

    def _declares(self, file: str) -> bool:
        suppliers = [*runtime_libraries.runtime_packages(file), *runtime_libraries.cuda_packages(file)]
        return not self._declared.isdisjoint(suppliers)


def _links(package: PackageContents, prefix: _Prefix) -> Iterator[str]:
    for path, target in package.links.items():
        if target.startswith("/") or not prefix.has(path):
            yield f"{package.name}: the link {path} leads nowhere in the prefix"


def _binaries(package: PackageContents, prefix: _Prefix, platform: Platform) -> Iterator[str]:
    for path, binary in package.binaries.items():
        if (binary.system, binary.machine) != (platform.system, platform.machine):
            yield f"{path} is built for {binary.system} on {binary.machine}, not for {platform.name}"
        if binary.stack_edits:
            yield f"{path} asks for an executable stack"
        if binary.symbol_edits and posixpath.dirname(path) == "lib":
            yield f"{path} has symbols that would keep a program without Python from linking or loading it"
        if platform.name == "osx-arm64" and not binary.signature_valid:
            yield f"{path} has no valid code signature"
        if addons.of(package.name.removeprefix(COMPANION_PREFIX)).is_optional(path):
            continue
        for library in (each for each in binary.needed if not prefix.loads(path, binary, each)):
            yield f"{path} needs {library}, which neither {package.name} nor its dependencies supply"
