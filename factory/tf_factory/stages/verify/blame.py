"""Finds the dependency that breaks an environment, by holding back more and more of what has changed."""

import bisect
from collections.abc import Callable, Mapping, Sequence

from tf_factory.model import ranges


def suspects(good: Mapping[str, str], bad: Mapping[str, str], direct: Sequence[str]) -> list[str]:
    """Holding one package back takes along what is built against it. Of such a set, the first gets the blame."""
    changed = (name for name in sorted(good.keys() & bad.keys()) if good[name] != bad[name])
    return sorted(changed, key=lambda name: (name not in ranges.fragile(), name not in direct, name.startswith("lib")))


def fewest_to_hold(names: Sequence[str], passes_holding: Callable[[Sequence[str]], bool]) -> Sequence[str]:
    """The shortest start of `names` that mends it, given that none does not and all do. Its last is at fault."""
    counts = range(1, len(names))
    return names[: 1 + bisect.bisect_left(counts, True, key=lambda count: passes_holding(names[:count]))]
