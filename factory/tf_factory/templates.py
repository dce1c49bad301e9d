"""Jinja2, for recipes and for the text files that packages carry."""

import functools
import json
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

import jinja2

from tf_factory import resources


def yaml_text(value: str) -> str:
    """A YAML string in which conda-build finds no Jinja and no selector, since it reads both from the raw line."""
    escaped = re.sub(r"[{}\[\]#%]", lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value, ensure_ascii=False))
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in escaped)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(resources.RECIPES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"yaml": yaml_text, "shell": shlex.quote}
    return environment


def render_recipe_file(name: str, context: Mapping[str, object]) -> str:
    return _environment().get_template(name).render(context)


def render_text(template: str, context: Mapping[str, object]) -> str:
    return _environment().from_string(template).render(context)


def render_tree(folder: Path, context: Mapping[str, object]) -> dict[str, str]:
    """Each file under `folder` by its path there. A template that comes out empty gives no file."""
    environment = _environment().overlay(loader=jinja2.FileSystemLoader(folder))
    texts = {path: environment.get_template(path).render(context) for path in environment.list_templates()}
    return {path.removesuffix(".j2"): text for path, text in texts.items() if text.strip()}
