"""The failures that users can act on. Only the command line turns them into text and an exit status."""

import difflib
from collections.abc import Iterable


class FactoryError(Exception):
    """A job that could not be done."""

    exit_status = 1


class Interrupted(FactoryError):
    """A job that was stopped because the whole command is ending."""


class InputError(FactoryError):
    """A matrix, flag, lock or wheel that is wrong."""

    exit_status = 2


class NetworkError(FactoryError):
    """A package index or channel that did not deliver."""


class Unreachable(NetworkError):
    """A server that did not answer at all."""


class VerificationError(FactoryError):
    """Packages that are not fit to publish."""


def nearest_word(word: str, valid: Iterable[str]) -> str:
    return difflib.get_close_matches(word, list(valid), n=1, cutoff=0)[0]
