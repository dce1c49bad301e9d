"""Wheels from the index: whole, resumable and hash-checked, or only the parts that are read."""

import contextlib
import time
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from tf_factory.formats.wheel.archive import Wheel, open_wheel
from tf_factory.model.errors import InputError
from tf_factory.system import progress, storage
from tf_factory.system.package_index import TIMEOUT, Index, WheelFile, network_errors

T = TypeVar("T")

_FRUITLESS_ATTEMPTS = 4


def _cached_path(file: WheelFile) -> Path:
    return storage.cache("downloads") / file.sha256 / file.filename


def obtain(file: WheelFile, index: Index) -> Path:
    if file.local:
        return file.local
    path = _cached_path(file)
    path.parent.mkdir(exist_ok=True)
    with storage.exclusive(path.with_name(".lock"), file.filename), index.forgetting_on_failure(file.filename):
        if path.exists():
            if storage.file_digest(path) == file.sha256:
                return path
            progress.note(f"The cached {file.filename} is damaged; fetching it again")
            path.unlink()
        partial = path.with_suffix(".partial")
        url = index.url(file.filename)
        # What an earlier run left may be the damaged part, so a resumed download gets a second chance.
        for _ in range(2 if partial.exists() else 1):
            with network_errors(f"download {file.filename}"), progress.step(f"Download {file.filename}", 100) as update:
                for percent in _transfer(url, partial, index):
                    update(percent)
            if (actual := storage.file_digest(partial)) == file.sha256:
                return partial.replace(path)
            partial.unlink()
        raise InputError(f"{file.filename} arrived with sha256 {actual}, not the expected hash {file.sha256}")


def using(file: WheelFile, index: Index, work: Callable[[Path], T]) -> T:
    """A cached wheel is hashed while `work` reads it. What came of a damaged one is thrown away."""
    if not file.local and (path := _cached_path(file)).exists():
        with ThreadPoolExecutor(1) as beside:
            digest = beside.submit(storage.file_digest, path)
            try:
                result = work(path)
            except Exception:
                if not digest.exception() and digest.result() == file.sha256:
                    raise
            if not digest.exception() and digest.result() == file.sha256:
                return result
    return work(obtain(file, index))


def _transfer(url: str, partial: Path, index: Index) -> Iterator[int]:
    import requests

    fruitless = furthest = 0
    with partial.open("ab") as output:
        while True:
            headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={output.tell()}-"} if output.tell() else {})
            with index.session.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
                if response.status_code == requests.codes.range_not_satisfiable:
                    return
                response.raise_for_status()
                if response.status_code != requests.codes.partial_content:
                    output.truncate(output.seek(0))
                total = output.tell() + int(response.headers.get("Content-Length", 0))
                try:
                    for chunk in response.iter_content(1 << 16):
                        output.write(chunk)
                        yield 100 * output.tell() // max(total, output.tell())
                    return
                except requests.RequestException:
                    fruitless = 0 if output.tell() > furthest else fruitless + 1
                    furthest = max(furthest, output.tell())
                    if fruitless == _FRUITLESS_ATTEMPTS:
                        raise
            time.sleep(0.2 * fruitless)


def peek(file: WheelFile, index: Index, read: Callable[[Wheel], T]) -> T:
    """Reads from a wheel without downloading it, where the server takes range requests."""
    import remotezip

    with index.forgetting_on_failure(file.filename):
        if not file.local and not _cached_path(file).exists():
            try:
                with (
                    network_errors(f"read {file.filename}"),
                    contextlib.suppress(remotezip.RangeNotSupported),
                    remotezip.RemoteZip(index.url(file.filename), session=index.session, timeout=TIMEOUT) as remote,
                ):
                    return read(Wheel(file.filename, remote))
            except zipfile.BadZipFile as error:
                raise InputError(f"{file.filename} is truncated or not a wheel: {error}") from error
        with open_wheel(obtain(file, index)) as wheel:
            return read(wheel)
