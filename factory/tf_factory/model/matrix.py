"""A matrix with every value in its one spelling."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tf_factory.model.compile_options import Options


@dataclass(frozen=True)
class Word:
    text: str
    where: str  # file and line, or the flag


Axes = Mapping[str, tuple[Word, ...]]


@dataclass(frozen=True)
class Matrix:
    """An axis that nobody gave is absent, and planning supplies its default."""

    axes: Axes = field(default_factory=dict)
    excluded_ids: tuple[str, ...] = ()
    excluded_axes: tuple[Axes, ...] = ()
    system_cuda: bool = False
    options: Options = field(default_factory=Options)
    addons: tuple[str, ...] = ()  # requirements

    def meaning(self) -> list[object]:
        """The same for two files that differ only in how they are typed."""

        def plain(axes: Axes) -> object:
            return {axis: sorted(word.text for word in words) for axis, words in axes.items()}

        excluded = [sorted(self.excluded_ids), list(map(plain, self.excluded_axes))]
        return [plain(self.axes), excluded, self.system_cuda, self.options.tuning, *self.addons]
