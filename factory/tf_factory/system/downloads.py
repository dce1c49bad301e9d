"""Downloads wheels from the index into the cache. A download is resumed, and held to its hash."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import requests

from tf_factory.model.errors import InputError
from tf_factory.model.wheel import WheelFile
from tf_factory.system import progress, storage
from tf_factory.system.http import TIMEOUT, network_errors
from tf_factory.system.package_index import PackageIndex

_FRUITLESS_ATTEMPTS = 4


def _cached_path(file: WheelFile) -> Path:
    return storage.downloads() / file.sha256 / file.filename


def is_at_hand(file: WheelFile) -> bool:
    return bool(file.local) or _cached_path(file).exists()


def obtain(file: WheelFile, index: PackageIndex) -> Path:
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
            with network_errors(f"download {file.filename}"):
                transfer(url, partial, index.session)
            if (actual := storage.file_digest(partial)) == file.sha256:
                return partial.replace(path)
            partial.unlink()
        raise InputError(f"{file.filename} arrived with sha256 {actual}, not the expected hash {file.sha256}")


@contextlib.contextmanager
def borrowed(file: WheelFile, index: PackageIndex) -> Iterator[Path]:
    """For one look at a wheel. It stays in the cache only if it was there before."""
    keep, path = is_at_hand(file), obtain(file, index)
    try:
        yield path
    finally:
        if not keep:
            path.unlink()


def transfer(url: str, partial: Path, session: requests.Session) -> None:
    """It goes on from what `partial` holds."""
    report = progress.reporter()
    fruitless = furthest = 0
    with partial.open("ab") as output:
        while True:
            headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={output.tell()}-"} if output.tell() else {})
            with session.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
                if response.status_code == requests.codes.range_not_satisfiable:
                    return
                response.raise_for_status()
                if response.status_code != requests.codes.partial_content:
                    output.truncate(output.seek(0))
                total = output.tell() + int(response.headers.get("Content-Length", 0))
                try:
                    for chunk in response.iter_content(1 << 16):
                        output.write(chunk)
                        report(output.tell() / max(total, output.tell()))
                    return
                except requests.RequestException:
                    fruitless = 0 if output.tell() > furthest else fruitless + 1
                    furthest = max(furthest, output.tell())
                    if fruitless == _FRUITLESS_ATTEMPTS:
                        raise
            time.sleep(0.2 * fruitless)
