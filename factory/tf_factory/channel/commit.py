"""Commits an edit to a channel. Every change, by any command, takes this way."""

from collections.abc import Callable
from typing import TypeVar

from tf_factory.channel import build_numbers, page, withdrawal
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
            _correct_build_numbers(channel)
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


def _correct_build_numbers(channel: Channel) -> None:
    channel.records = build_numbers.corrected(channel.records)
    for path, record in channel.records.packages.items():
        listing = channel.listing(path)
        if listing and (record.build_number_in_file is not None or listing.build_number != record.build_number):
            subdir, filename = path.split("/")
            channel.add(path, listing.with_build_number(record.build_number))
            channel.index(subdir).pin_build_number(filename, record.build_number)
