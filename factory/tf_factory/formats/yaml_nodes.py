"""Reads YAML that people wrote, within limits. Scalars stay text, so that `3.10` is never taken for a number."""

from pathlib import Path

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import Node

from tf_factory.model.errors import InputError

MAX_BYTES = 256 << 10
MAX_DEPTH = 16
MAX_VALUES = 50_000  # with every alias expanded


def content_of(path: Path, what: str) -> bytes:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"the {what} {path} is past the limit of {MAX_BYTES >> 10} KiB")
    return content


def compose(content: bytes, name: str) -> Node | None:
    """None for an empty file."""
    try:
        _check_limits(content, name)
        root: Node | None = YAML(typ="base").compose(content)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(f"{name}{f':{mark.line + 1}' if mark else ''}: not valid YAML: {problem}") from error
    return root


def _check_limits(content: bytes, name: str) -> None:
    """Counts on the event stream, before anything is built or expanded."""
    sizes: dict[str, int] = {}
    opened: list[tuple[str, int]] = []
    count = 0
    for event in YAML(typ="base").parse(content):
        if isinstance(event, events.AliasEvent):
            count += sizes.get(event.anchor, MAX_VALUES if event.anchor in dict(opened) else 0)
        elif isinstance(event, events.ScalarEvent):
            sizes[event.anchor] = size = 1 + event.value.count(",")
            count += size
        elif isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, count))
            count += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        where = f"{name}:{event.start_mark.line + 1}"
        if len(opened) > MAX_DEPTH:
            raise InputError(f"{where}: past the limit of {MAX_DEPTH} levels of nesting")
        if count > MAX_VALUES:
            raise InputError(f"{where}: past the limit of {MAX_VALUES} values, with aliases expanded")
