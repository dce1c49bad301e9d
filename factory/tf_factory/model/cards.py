"""NVIDIA's cards: their names, what each needs, and the names of builds that are for some of them only."""

import difflib
import functools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tf_factory.model import versions
from tf_factory.model.gpu_code import number
from tf_factory.model.resources import table
from tf_factory.model.values import value_digest

_MOST_IN_A_NAME = 4
_LONGEST_NAME = 100


class Card(NamedTuple):
    generation: str
    toolkit: str  # the first CUDA whose driver and ptxas know it
    cudnn: str


@functools.cache
def known() -> dict[str, Card]:
    """By compute capability, from the oldest."""
    return {capability: Card(**row) for capability, row in table("cards")["capabilities"].items()}


def of(capability: str) -> Card:
    """A card that is newer than the table needs at least what the one before it does."""
    earlier = [each for each in known() if number(each) <= number(capability)]
    return known()[earlier[-1] if earlier else next(iter(known()))]


def capability_named(name: str) -> str | None:
    """Takes a capability, as in `8.6` or `sm_86`, or a card's name as nvidia-smi prints it."""
    text = _bare(name)
    digits = re.fullmatch(r"(?:sm|compute)?(\d{1,2})\.?(\d)", text)
    if digits and (capability := f"{digits[1]}.{digits[2]}") in known():
        return capability
    patterns = table("cards")["names"]["patterns"].items()
    return next((capability for pattern, capability in patterns if re.fullmatch(pattern, text)), None)


def close_name(name: str) -> str | None:
    examples = {_bare(each): each for each in table("cards")["names"]["examples"]}
    return next((examples[each] for each in difflib.get_close_matches(_bare(name), examples, 1, 0.8)), None)


def _bare(name: str) -> str:
    words = re.sub(table("cards")["names"]["ignored"], "", name[:_LONGEST_NAME].lower().replace("_", " "))
    return re.sub(r"[\s()-]", "", words)


def word(capabilities: Sequence[str]) -> str:
    """Stands for these cards in the names and build strings of packages, as in `sm120` or `sm80.90`."""
    numbers = [str(number(each)) for each in capabilities]
    if len(numbers) <= _MOST_IN_A_NAME:
        return f"sm{'.'.join(numbers)}"
    return f"sm{numbers[0]}to{numbers[-1]}.{value_digest(numbers)[:4]}"


def suffixed(name: str, capabilities: Sequence[str]) -> str:
    return f"{name}-{word(capabilities)}" if capabilities else name


def architecture_spec(capabilities: Iterable[str]) -> str:
    """Admits these cards, and the later ones of their generations, which run the same machine code."""
    oldest = {versions.parse(each).major: each for each in sorted(capabilities, key=number, reverse=True)}
    return "__cuda_arch " + "|".join(versions.below_next_major(oldest[major]) for major in sorted(oldest))
