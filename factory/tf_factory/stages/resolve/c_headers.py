"""C headers for the releases whose wheels have none, from that release's source archive or libtensorflow tarball."""

import functools
import os
import re
import tarfile

from tf_factory.formats.wheel import facts
from tf_factory.formats.wheel.archive import Wheel
from tf_factory.formats.wheel.facts import WheelFacts
from tf_factory.model.errors import NetworkError
from tf_factory.model.resources import table
from tf_factory.system import progress, storage
from tf_factory.system.package_index import TIMEOUT, network_errors

# Under `tensorflow-1.13.1/` in a source archive, and under `include/` in a tarball.
_HEADER = re.compile(r"(?:\./)?[^/]+/(tensorflow/(?:c|core/platform)/(?:\w+/)*\w+\.h)", re.ASCII)
_MAX_HEADER_BYTES = 1 << 20


def digest(headers: dict[str, str]) -> str:
    return storage.value_digest(headers) if headers else ""


def for_wheel(wheel: Wheel, found: WheelFacts, locked: str | None) -> dict[str, str]:
    """Each header's text by its path. Empty if the wheel has its own, or if no archive is within reach."""
    has_own = f"{facts.package_root(wheel)}/include/tensorflow/c/c_api.h" in wheel.members
    if has_own or locked == "" or not found.platform.startswith("linux"):
        return {}
    chosen = os.environ.get("TF_FACTORY_SOURCE_URL")
    headers = _fetch(
        found.tensorflow, tuple(table("upstream")["headers"]["archives"] if chosen is None else chosen.split())
    )
    if locked and digest(headers) != locked:
        raise NetworkError(f"cannot get the C headers of {found.tensorflow} that the lock pins")
    return headers


@functools.cache
def _fetch(version: str, urls: tuple[str, ...]) -> dict[str, str]:
    cached = storage.cache("downloads", "headers") / f"{version}-{storage.value_digest(urls)[:12]}.json"
    if headers := storage.read_cached_json(cached):
        return dict(headers)
    for url in urls:
        try:
            if headers := _read_archive(url.replace("{version}", version)):
                storage.write_json(cached, headers)
                return dict(headers)
        except (NetworkError, tarfile.TarError, EOFError):
            continue
    progress.note(f"No source archive of {version} is within reach, so its libtensorflow will have no C headers")
    return {}


def _read_archive(url: str) -> dict[str, str]:
    import requests

    headers = {}
    with network_errors("download the headers"), requests.get(url, stream=True, timeout=TIMEOUT) as response:
        response.raise_for_status()
        with tarfile.open(fileobj=response.raw, mode="r|gz") as archive:
            for member in archive:
                match = member.isfile() and member.size <= _MAX_HEADER_BYTES and _HEADER.fullmatch(member.name)
                if match and (stream := archive.extractfile(member)):
                    headers[match[1]] = stream.read().decode(errors="replace")
    return headers
