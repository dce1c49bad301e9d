"""Reads matrix files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from tf_factory.formats import yaml_nodes
from tf_factory.formats.matrix import options, values
from tf_factory.formats.matrix.values import parse_axis
from tf_factory.model import resources
from tf_factory.model.compile_options import Options
from tf_factory.model.errors import InputError
from tf_factory.model.matrix import Axes, Matrix, Word

_BARE_RANGE = re.compile(rb"(?m)^([^'\"#\n>!]*(?:[:,-][ \t]|\[))((?:>=?|!=) ?\d[\d.,<>=!~* ]*)")


def locate(name: Path) -> Path:
    """A file, or one of the matrices that ship with the factory, from any folder."""
    shipped = resources.VARIANTS / f"{name.name.removesuffix('.yaml')}.yaml"
    if not name.exists() and name.parent in (Path(), Path("variants")) and shipped.is_file():
        return shipped
    return name


def read(path: Path) -> Matrix:
    return parse(yaml_nodes.content_of(path, "matrix"), str(path))


def parse(content: bytes, name: str) -> Matrix:
    # YAML would take `>=2.18` for the start of a folded block, and `!=2.19` for a tag.
    content = _BARE_RANGE.sub(rb'\1"\2"', content.replace("\N{NO-BREAK SPACE}".encode(), b" "))
    if (root := yaml_nodes.compose(content, name)) is None:
        raise InputError(f"{name} is empty; a matrix has the keys {', '.join(values.AXES)}")
    return _Reader(name).matrix(root)


class _Reader:
    def __init__(self, name: str) -> None:
        self._name = name

    def matrix(self, root: Node) -> Matrix:
        entries = self._entries(root, [*values.AXES, "exclude", "system_cuda", "addons", *options.KEYS])
        excluded = list(self._items(entries["exclude"])) if "exclude" in entries else []
        globs = (self._word(node).text.lower() for node in excluded if isinstance(node, ScalarNode))
        rules = (self._entries(node, list(values.AXES)) for node in excluded if not isinstance(node, ScalarNode))
        given = {key: list(map(self._word, self._items(entries[key]))) for key in options.KEYS if key in entries}
        return Matrix(
            options=options.updated(Options(), given, Path(self._name).parent),
            axes=self._axes(entries),
            addons=values.addons(map(self._word, self._items(entries["addons"]))) if "addons" in entries else (),
            excluded_ids=tuple(filter(None, globs)),
            excluded_axes=tuple(self._axes(rule) for rule in rules if rule),
            system_cuda="system_cuda" in entries and values.switch(self._word(entries["system_cuda"])),
        )

    def _where(self, node: Node) -> str:
        return f"{self._name}:{node.start_mark.line + 1}"

    def _word(self, node: Node) -> Word:
        if not isinstance(node, ScalarNode):
            raise InputError(f"{self._where(node)}: expected a single value here")
        return Word(node.value, self._where(node))

    def _items(self, node: Node) -> Iterator[Node]:
        if isinstance(node, SequenceNode):
            for item in node.value:
                yield from self._items(item)
        else:
            yield node

    def _entries(self, node: Node, keys: Sequence[str]) -> dict[str, Node]:
        if not isinstance(node, MappingNode):
            raise InputError(f"{self._where(node)}: expected lines such as 'tensorflow: 2.19', with a space after ':'")
        entries = {}
        for key_node, value in node.value:
            word = self._word(key_node)
            key = word.text.strip().lower().replace("-", "_")
            if key not in keys:
                raise values.misfit(word, "a key of a matrix", keys)
            if key in entries:
                raise InputError(f"{word.where}: {key} is given twice; put both values in one list")
            if isinstance(value, ScalarNode) and not value.value:
                value.start_mark = key_node.start_mark  # the parser dates an empty value to the next line
            entries[key] = value
        return entries

    def _axes(self, entries: dict[str, Node]) -> Axes:
        axes = {}
        for axis in values.AXES.keys() & entries.keys():
            words = [self._word(item) for item in self._items(entries[axis])]
            # In `[">=2.18", "<2.21"]` and `[>=2.18,<2.21]` alike, the list is read as the flag would be.
            if len(words) > 1 and any(word.text.startswith(("<", "!")) for word in words[1:]):
                words = [Word(",".join(word.text for word in words), words[0].where)]
            axes[axis] = parse_axis(axis, words or [Word("", self._where(entries[axis]))])
        return axes
