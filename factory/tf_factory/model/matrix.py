"""A matrix with every value in its one spelling."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tf_factory.formats.matrix import options, values
from tf_factory.formats.matrix.options import Options
from tf_factory.formats.matrix.values import Word
from tf_factory.model.errors import InputError

Axes = Mapping[str, tuple[Word, ...]]


@dataclass(frozen=True)
class Matrix:
    """An axis that nobody gave is absent, and planning supplies its default."""

    axes: Axes = field(default_factory=dict)
    excluded_ids: tuple[str, ...] = ()
    excluded_axes: tuple[Axes, ...] = ()
    system_cuda: bool = False
    options: Options = field(default_factory=Options)

    def with_options(self, flags: Mapping[str, Sequence[str]]) -> "Matrix":
        given = {
            key: [Word(text, f"--{key.replace('_', '-')}") for text in texts] for key, texts in flags.items() if texts
        }
        return dataclasses.replace(self, options=options.updated(self.options, given, Path()))

    def with_flags(self, flags: Mapping[str, str | None], system_cuda: bool) -> "Matrix":
        given = {axis: parse_axis(axis, [Word(text, f"--{axis}")]) for axis, text in flags.items() if text is not None}
        return dataclasses.replace(self, axes={**self.axes, **given}, system_cuda=self.system_cuda or system_cuda)

    def meaning(self) -> object:
        """The same for two files that differ only in how they are typed."""

        def plain(axes: Axes) -> object:
            return {axis: sorted(word.text for word in words) for axis, words in axes.items()}

        excluded = [sorted(self.excluded_ids), list(map(plain, self.excluded_axes))]
        return [plain(self.axes), excluded, self.system_cuda, self.options.tuning]


def parse_axis(axis: str, words: Iterable[Word]) -> tuple[Word, ...]:
    parsed: dict[str, Word] = {}
    for word in words:
        if not (parts := values.split(word)):
            raise InputError(f"{word.where}: {axis} has no value")
        for part in parts:
            text = values.AXES[axis](part)
            parsed.setdefault(text, Word(text, part.where))
    return tuple(parsed.values())
