"""Checks of a cell's files, links and metadata that need no installation. Each gathers all that it finds wrong."""

import posixpath
from collections.abc import Iterator, Sequence

from tf_factory.channel import needs
from tf_factory.formats.binaries import Binary
from tf_factory.formats.conda_package import PackageContents
from tf_factory.model.package import MARK, Package
from tf_factory.model.platforms import Platform
from tf_factory.stages.layout import dependencies
from tf_factory.stages.layout.libraries import XLA_TOOLKIT

_MAX_LINK_HOPS = 20


def against_description(package: Package, built: PackageContents) -> Iterator[str]:
    """Whether the builder made what the recipe asked for."""
    expected = package.contents.paths()
    actual = {*built.files, *built.links}
    for path in sorted(expected - actual):
        yield f"{package.name} lacks {path}"
    for path in sorted(actual - expected):
        if not path.endswith(".pyc") and not package.noarch_python:
            yield f"{package.name} has the stray file {path}"
    if package.contents.compile_bytecode and not any(path.endswith(".pyc") for path in actual):
        yield f"{package.name} has no bytecode"
    for path, target in package.contents.links.items():
        if path in actual and built.links.get(path) != target:
            yield f"{package.name}: {path} should be a link to {target}"
    for key, wanted in (("depends", package.depends), ("constrains", package.constrains)):
        # conda-build writes `==1.2` as `1.2`, which means the same.
        kept = {spec.replace(" ==", " ") for spec in built.entry.get(key, [])}
        if lost := [spec for spec in wanted if spec.replace(" ==", " ") not in kept]:
            yield f"{package.name}: its {key} lack {', '.join(sorted(lost))}"


def of_cell(packages: Sequence[PackageContents], platform: Platform, system_cuda: bool) -> Iterator[str]:
    """Whether the packages make a whole: as if installed together, without what conda-forge supplies."""
    prefix = _Prefix(packages)
    yield from prefix.collisions
    declared = {spec.split()[0] for package in packages for spec in package.entry.get("depends", [])}
    for package in packages:
        for spec in package.entry.get("depends", []):
            if spec.endswith(f"_{MARK}") and not any(needs.satisfies(other.entry, spec) for other in packages):
                yield f"{package.name} depends on {spec}, which is not in its set"
        for path, target in package.links.items():
            end = prefix.resolve(path)
            from_toolkit = any(step.startswith(f"{XLA_TOOLKIT}/") for step in prefix.chain(path))
            if target.startswith("/") or not (end in prefix.files or from_toolkit or prefix.is_folder(end)):
                yield f"{package.name}: the link {path} leads nowhere in the prefix"
    for path, binary in prefix.binaries.items():
        if (binary.system, binary.machine) != (platform.system, platform.machine):
            yield f"{path} is built for {binary.system} on {binary.machine}, not for {platform.name}"
        if binary.executable_stack:
            yield f"{path} asks for an executable stack"
        if binary.symbol_edits and posixpath.dirname(path) == "lib":
            yield f"{path} has symbols that would keep a program without Python from linking or loading it"
        if platform.name == "osx-arm64" and not binary.signature_valid:
            yield f"{path} has no valid code signature"
        for library in binary.needed:
            provider = dependencies.provider(library)
            supplied = provider in declared or (system_cuda and provider in dependencies.CUDA_PROVIDERS)
            supplied = supplied or (provider == "cudnn" and dependencies.CUDNN_CHOICE in declared)
            supplied = supplied or (provider == "cudatoolkit" and "cuda-version" in declared)
            if not (supplied or dependencies.is_system_library(library) or prefix.finds(path, binary, library)):
                yield f"{path} needs {library}, which neither the packages nor their dependencies supply"


class _Prefix:
    def __init__(self, packages: Sequence[PackageContents]) -> None:
        self.collisions = []
        owners: dict[str, str] = {}
        for package in packages:
            for path in (*package.files, *package.links):
                if owners.setdefault(path, package.name) != package.name:
                    self.collisions.append(f"{path} is in both {owners[path]} and {package.name}")
        self.links = {path: target for package in packages for path, target in package.links.items()}
        self.files = owners.keys() - self.links.keys()
        self.binaries = {path: binary for package in packages for path, binary in package.binaries.items()}

    def chain(self, path: str) -> list[str]:
        steps = [posixpath.normpath(path)]
        while steps[-1] in self.links and len(steps) < _MAX_LINK_HOPS:
            steps.append(posixpath.normpath(posixpath.join(posixpath.dirname(steps[-1]), self.links[steps[-1]])))
        return steps

    def resolve(self, path: str) -> str:
        return self.chain(path)[-1]

    def is_folder(self, path: str) -> bool:
        return any(file.startswith(f"{path}/") for file in self.files)

    def finds(self, path: str, binary: Binary, library: str) -> bool:
        name = posixpath.basename(library)
        folder = posixpath.dirname(path)
        entries = (binary.search_path or "").replace("@loader_path", "$ORIGIN").split(":")
        candidates = [f"{entry.replace('$ORIGIN', folder)}/{name}" for entry in entries if entry.startswith("$")]
        if any(self.resolve(candidate) in self.files for candidate in candidates):
            return True
        # Python's modules count on a library that is loaded before them, which the loader then knows by its name.
        loaded = (each.soname or posixpath.basename(other) for other, each in self.binaries.items())
        return "site-packages" in path and name.lower() in (posixpath.basename(each).lower() for each in loaded)
