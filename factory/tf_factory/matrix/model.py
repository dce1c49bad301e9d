"""A matrix with every value in its one spelling."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tf_factory.errors import InputError
from tf_factory.matrix import values
from tf_factory.matrix.values import Word

Axes = Mapping[str, tuple[Word, ...]]


@dataclass(frozen=True)
class Matrix:
    """An axis that nobody gave is absent, and planning supplies its default."""

    axes: Axes = field(default_factory=dict)
    excluded_ids: tuple[str, ...] = ()
    excluded_axes: tuple[Axes, ...] = ()
    system_cuda: bool = False

    def with_flags(self, flags: Mapping[str, str | None], system_cuda: bool) -> "Matrix":
        given = {axis: parse_axis(axis, [Word(text, f"--{axis}")]) for axis, text in flags.items() if text is not None}
        return dataclasses.replace(self, axes={**self.axes, **given}, system_cuda=self.system_cuda or system_cuda)

    def meaning(self) -> object:
        """The same for two files that differ only in how they are typed."""

        def plain(axes: Axes) -> object:
            return {axis: sorted(word.text for word in words) for axis, words in axes.items()}

        return [plain(self.axes), sorted(self.excluded_ids), list(map(plain, self.excluded_axes)), self.system_cuda]


def parse_axis(axis: str, words: Iterable[Word]) -> tuple[Word, ...]:
    parsed: dict[str, Word] = {}
    for word in words:
        if not (parts := values.split(word)):
            raise InputError(f"{word.where}: {axis} has no value")
        for part in parts:
            text = values.AXES[axis](part)
            parsed.setdefault(text, Word(text, part.where))
    return tuple(parsed.values())
