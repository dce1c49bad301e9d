"""One parser for each key of a matrix that is not an axis."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_factory.formats.matrix import values
from tf_factory.model import cards, versions
from tf_factory.model.compile_options import Options
from tf_factory.model.errors import InputError
from tf_factory.model.matrix import Word
from tf_factory.model.resources import table


def capabilities(words: Sequence[Word]) -> tuple[str, ...]:
    found = set()
    for word in (part for each in words for part in values.split(each)):
        if not (capability := cards.capability_named(word.text)):
            close = cards.close_name(word.text)
            tip = f"did you mean {close!r}?" if close else "`nvidia-smi --query-gpu=compute_cap --format=csv` shows it"
            raise InputError(f"{word.where}: {word.text!r} is not a compute capability or a card that we know; {tip}")
        found.add(capability)
    return tuple(sorted(found, key=versions.parse))


def processor(word: Word) -> str:
    known = [
        *(name for names in table("source")["x86_levels"].values() for name in names),
        *table("source")["arm_cores"],
    ]
    text = re.sub(r"[\s-]", "_", word.text.strip().lower())
    text = {"x86_64_v1": "x86_64", "no_avx": "x86_64_v2", "avx2": "x86_64_v3", "avx512": "x86_64_v4"}.get(text, text)
    if text not in known:
        raise values.misfit(word, "a processor level or core", known)
    return text


def _path(word: Word, base: Path) -> str:
    path = base / Path(word.text).expanduser()
    if not word.text or not path.exists():
        raise InputError(f"{word.where}: there is nothing at {path}")
    return str(path.absolute())


def _installation(word: Word, base: Path, usual: str) -> str | None:
    """A folder on the machines that build and run it, which need not be this one."""
    if "/" in word.text:
        return str((base / word.text).absolute())
    return usual if values.switch(word) else None


def _compiler(word: Word, base: Path) -> str:
    if "/" in word.text:
        return _path(word, base)
    if not (match := re.fullmatch(r"(gcc|clang)[\s=-]*(\d{1,2})?(\.\d+)*", word.text.strip().lower())):
        raise values.misfit(word, "a compiler or a path to one", ["gcc", "clang", "gcc 11", "clang 18"])
    return " ".join(filter(None, match.group(1, 2)))


def _matching(pattern: str, what: str) -> Callable[[Word, Path], str]:
    def parse(word: Word, _: Path) -> str:
        if not re.fullmatch(pattern, word.text.strip(), re.DOTALL):
            raise InputError(f"{word.where}: expected {what}")
        return word.text.strip()

    return parse


_address = _matching(r"\S+", "an address")
_ONE_VALUE: dict[str, Callable[[Word, Path], Any]] = {
    "cpu": lambda word, _: processor(word),
    "cxx11_abi": lambda word, _: word.text == "1" if word.text in ("0", "1") else values.switch(word),
    "tensorrt": lambda word, base: _installation(word, base, "/usr"),
    "rocm": lambda word, base: _installation(word, base, "/opt/rocm"),
    "compiler": _compiler,
    "source": lambda word, base: (_address if "://" in word.text else _path)(word, base),
    "source_sha256": _matching(r"[0-9a-f]{64}", "a sha256 of 64 hex digits"),
    "nccl_source": _path,
    "bazel": _path,
    "cuda_path": _path,
    "jobs": lambda word, base: int(_matching(r"[1-9]\d{0,3}", "a number of jobs")(word, base)),
    "remote_cache": _address,
    "remote_executor": _address,
}
_bazel_option = _matching(r"-.+", "a Bazel option, which starts with --")
_LISTS: dict[str, Callable[[Sequence[Word], Path], Any]] = {
    "compute_capabilities": lambda words, _: capabilities(words),
    "patches": lambda words, base: tuple(_path(word, base) for word in words),
    "bazel_options": lambda words, base: tuple(_bazel_option(word, base) for word in words),
}
KEYS = (*_LISTS, *_ONE_VALUE)


def updated(options: Options, given: Mapping[str, Sequence[Word]], base: Path) -> Options:
    """Relative paths start at `base`."""
    parsed = {}
    for key, words in given.items():
        if key in _LISTS:
            parsed[key] = _LISTS[key](words, base)
        elif len(words) > 1:
            raise InputError(f"{words[1].where}: {key} takes one value; use one matrix for each")
        elif words:
            parsed[key] = _ONE_VALUE[key](words[0], base)
    return dataclasses.replace(options, **parsed)
