"""The commands that change a channel. In a bundled one, each brings the dependencies of new cells along."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tf_factory.channel import merge, withdrawal
from tf_factory.channel.channel import Channel
from tf_factory.channel.commit import commit
from tf_factory.channel.merge import Delivery
from tf_factory.model.records import Bundle, Records
from tf_factory.system import storage

T = TypeVar("T")


def change(channel: Channel, edit: Callable[[], T]) -> tuple[T, Records]:
    return commit(channel, edit, _complete_bundle)


def _complete_bundle(channel: Channel) -> None:
    if channel.records.bundle:
        from tf_factory.workflows import bundle

        bundle.complete(channel)


def withdraw(channel: Channel, names: Sequence[str]) -> list[str]:
    """Returns all that this takes out of the index."""
    before, after = _before_and_after(channel, lambda: withdrawal.withdraw(channel, names))
    return sorted(after.withdrawn.keys() - before.withdrawn.keys())


def restore(channel: Channel, names: Sequence[str]) -> list[str]:
    """Returns all that this puts back."""
    before, after = _before_and_after(channel, lambda: withdrawal.restore(channel, names))
    return sorted(before.withdrawn.keys() - after.withdrawn.keys())


def begin_bundle(channel: Channel, extras: Sequence[str]) -> list[str]:
    """Solves each cell afresh, and Python cells with `extras`. Returns the packages that are new."""

    def edit() -> None:
        old = channel.records.bundle or Bundle()
        channel.records = channel.records.replace(
            bundle=Bundle(tuple(sorted({*old.extras, *extras})), {}, old.packages)
        )

    before, after = (each.bundle or Bundle() for each in _before_and_after(channel, edit))
    return sorted(after.packages.keys() - before.packages.keys())


def merge_into(target: Channel, sources: Sequence[Channel]) -> list[str]:
    """Returns the packages that are new to `target`. They all appear in one step."""
    with storage.scratch("merge") as scratch:
        deliveries = [Delivery.of(source, scratch) for source in sources]
        return change(target, lambda: [path for each in deliveries for path in merge.add(target, each, scratch)])[0]


def _before_and_after(channel: Channel, edit: Callable[[], None]) -> tuple[Records, Records]:
    def remembering() -> Records:
        before = channel.records
        edit()
        return before

    return change(channel, remembering)
