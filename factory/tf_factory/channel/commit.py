"""Commits an edit to a channel. Every change, by any command, takes this way."""

from collections.abc import Callable
from typing import TypeVar

from tf_factory.channel import corrections, page, withdrawal
from tf_factory.channel.channel import Channel
from tf_factory.channel.store import Conflict
from tf_factory.model.records import Records

T = TypeVar("T")

# Each attempt that is lost means that another job got through, so only a crowd uses them up.
_ATTEMPTS = 30


def commit(channel: Channel, edit: Callable[[], T], complete: Callable[[Channel], None]) -> tuple[T, Records]:
    """Returns what `edit` does, and the new records. `complete` may add to the edit once withdrawals are enforced.

    No lock is held while they run. If another job has changed the channel meanwhile, both run again on what it left.
    """
    attempts = 0
    while True:
        channel.read_whole()
        try:
            result = edit()
            corrections.apply(channel)
            withdrawal.enforce(channel)
            complete(channel)
            change = channel.change(page.changed_documents(channel))
            if change.packages or any(change.steps):
                channel.store.apply(change)
            return result, channel.records
        except Conflict:
            if (attempts := attempts + 1) == _ATTEMPTS:
                raise
        finally:
            channel.reread()
