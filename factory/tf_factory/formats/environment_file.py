"""Reads conda's environment.yml, with its pip part."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import rattler
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from rattler.exceptions import InvalidMatchSpecError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from tf_factory.formats import yaml_nodes
from tf_factory.model import wheel_names
from tf_factory.model.errors import InputError

_MOST_REQUIREMENT_FILES = 16


@dataclass(frozen=True)
class Line:
    text: str
    where: str
    name: str
    version: str = ""  # a range as conda or pip spells it
    build: str = ""
    channel: str = ""
    for_pip: bool = False
    extras: frozenset[str] = frozenset()

    def admits(self, version: str) -> bool:
        if self.for_pip:
            return Requirement(f"x{self.version}").specifier.contains(version, prereleases=True)
        return rattler.VersionSpec(self.version or "*").matches(rattler.Version(version))

    @property
    def exact(self) -> str | None:
        match = re.fullmatch(r"(?:===?)?(\d+(?:\.\d+)*)(?:\.\*)?", self.version)
        return match[1] if match else None

    @property
    def requirement(self) -> Requirement:
        """As pip would spell it, or without its range where pip has no such one."""
        try:
            return Requirement(self.name + re.sub(r"(^|,)(?=\d)", r"\1==", self.version))
        except InvalidRequirement:
            return Requirement(self.name)


@dataclass(frozen=True)
class EnvironmentFile:
    path: Path
    channels: tuple[str, ...]
    lines: tuple[Line, ...]


def read(path: Path) -> EnvironmentFile:
    root = yaml_nodes.compose(yaml_nodes.content_of(path, "environment file"), str(path))
    entries = _entries(root)
    if not isinstance(entries.get("dependencies"), SequenceNode):
        raise InputError(f"{path} has no list of `dependencies`, so it is not a conda environment file")
    lines: list[Line] = []
    for node in entries["dependencies"].value:
        if isinstance(node, MappingNode):
            for text, where in _texts(_entries(node).get("pip"), path):
                lines += _pip_lines(text, where, path.parent, set())
        else:
            lines += (_conda_line(text, where) for text, where in _texts(node, path))
    return EnvironmentFile(path, tuple(text for text, _ in _texts(entries.get("channels"), path)), tuple(lines))


def _entries(node: Node | None) -> dict[str, Node]:
    pairs = node.value if isinstance(node, MappingNode) else ()
    return {key.value: value for key, value in pairs if isinstance(key, ScalarNode)}


def _texts(node: Node | None, path: Path) -> Iterator[tuple[str, str]]:
    for item in node.value if isinstance(node, SequenceNode) else filter(None, [node]):
        where = f"{path}:{item.start_mark.line + 1}"
        if not isinstance(item, ScalarNode):
            raise InputError(f"{where}: expected a single value here")
        if item.value.strip():
            yield item.value.strip(), where


def _conda_line(text: str, where: str) -> Line:
    channel, _, rest = text.rpartition("::")
    try:
        spec = rattler.MatchSpec(rest)
    except InvalidMatchSpecError as error:
        raise InputError(f"{where}: {text!r} is not a conda spec: {error}") from error
    version, build = ("" if each in (None, "*") else str(each) for each in (spec.version, spec.build))
    return Line(text, where, re.split(r"[^\w.-]", str(spec))[0].lower(), version, build, channel)


def _pip_lines(text: str, where: str, folder: Path, included: set[Path]) -> Iterator[Line]:
    """It passes over pip's options, and over addresses other than those of wheels, which pin nothing that we know."""
    bare = re.split(r"\s+(?:#|--hash|\\$)", text)[0]
    if match := re.fullmatch(r"(?:-r|--requirement)[\s=]*(?:file:)?(.+)", bare):
        if (path := folder / match[1]).resolve() not in included and "://" not in match[1]:
            included.add(path.resolve())
            if len(included) > _MOST_REQUIREMENT_FILES:
                raise InputError(f"{where}: past the limit of {_MOST_REQUIREMENT_FILES} requirement files")
            content = yaml_nodes.content_of(path, "requirement file").decode("utf-8-sig", errors="replace")
            for number, line in enumerate(content.splitlines(), 1):
                yield from _pip_lines(line.strip(), f"{path}:{number}", path.parent, included)
    elif wheel := wheel_names.parse(unquote(bare.rpartition("/")[2].partition("#")[0])):
        yield Line(text, where, wheel.project, f"=={wheel.version}", for_pip=True)
    elif bare and bare[0] not in "-#." and "/" not in bare:
        try:
            given = Requirement(bare)
        except InvalidRequirement as error:
            raise InputError(f"{where}: {text!r} is not a requirement that pip takes") from error
        name = canonicalize_name(given.name)
        yield Line(text, where, name, str(given.specifier), for_pip=True, extras=frozenset(given.extras))
