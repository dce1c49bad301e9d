"""Reads parts of a wheel on the index without downloading it, where the server takes range requests."""

import contextlib
import zipfile
from collections.abc import Callable
from typing import TypeVar

import remotezip
import requests

from tf_factory.formats.wheel import facts
from tf_factory.formats.wheel.archive import Wheel, open_wheel
from tf_factory.formats.wheel.inspection import planning_facts
from tf_factory.model.errors import InputError
from tf_factory.model.wheel import WheelFacts, WheelFile
from tf_factory.system import downloads, http, storage
from tf_factory.system.package_index import PackageIndex

T = TypeVar("T")


def peek(file: WheelFile, index: PackageIndex, read: Callable[[Wheel], T]) -> T:
    with index.forgetting_on_failure(file.filename):
        if not downloads.is_at_hand(file):
            with http.network_errors(f"read {file.filename}"), contextlib.suppress(remotezip.RangeNotSupported):
                try:
                    url = index.url(file.filename)
                    with remotezip.RemoteZip(url, session=index.session, timeout=http.TIMEOUT) as remote:
                        return read(Wheel(file.filename, remote))
                except remotezip.RemoteIOError as error:
                    raise requests.RequestException from error
                except zipfile.BadZipFile as error:
                    raise InputError(f"{file.filename} is truncated or not a wheel: {error}") from error
        with open_wheel(downloads.obtain(file, index)) as wheel:
            return read(wheel)


def facts_of(file: WheelFile, index: PackageIndex) -> WheelFacts | None:
    """None for a wheel on the index that has no native code. For one of the user's, that is an error."""

    def read(wheel: Wheel) -> WheelFacts | None:
        if not file.local and not facts.core_paths(wheel):
            return None
        with storage.scratch("inspect") as unpacked:
            return planning_facts(wheel, unpacked)

    return peek(file, index, read)
