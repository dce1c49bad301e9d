"""One thing that doctor has to say of an environment."""

from typing import NamedTuple


class Finding(NamedTuple):
    text: str
    wrong: bool = True
