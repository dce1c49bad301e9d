"""Where a channel's files are kept: what every such place offers, and which one an address means."""

import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from tf_factory.model.errors import FactoryError, InputError
from tf_factory.model.platforms import PLATFORMS

# The pause between two steps of a change. A client reads the index of noarch and that of its platform a moment apart.
SETTLING_SECONDS = 0.5
# Indexes change, so clients must ask each time. micromamba takes that only from max-age.
ALWAYS_ASK = "max-age=0, must-revalidate"


Documents = dict[str, bytes | None]  # None deletes one.


class Conflict(FactoryError):
    """Someone else changed the channel after it was read."""


@dataclass(frozen=True)
class Change:
    """No client knows of the packages until a document lists them."""

    packages: Mapping[str, Path]
    steps: Sequence[Documents]  # in the order in which they must appear


class Store(ABC):
    name: str  # It goes into messages, so it holds no credentials.

    @abstractmethod
    def read(self, path: str) -> bytes | None: ...

    @abstractmethod
    def fetch(self, path: str, target: Path) -> Path | None:
        """The file where it lies, or else downloaded to `target`."""

    def forget(self) -> None:  # noqa: B027
        """`apply` refuses a change if any document that was read since this call has changed."""

    def local(self, path: str) -> Path | None:
        """Where the file would lie on this machine."""
        return None

    def subdirs(self) -> list[str]:
        return ["noarch", *PLATFORMS]

    def exclusive(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def apply(self, change: Change) -> None:
        raise InputError(f"{self.name} can only be read; give the folder or s3:// address behind it")


def at(address: str | Path) -> Store:
    text = str(address)
    if text.startswith("s3://"):
        from tf_factory.channel.bucket import Bucket

        return Bucket(text)
    if text.startswith(("http://", "https://")):
        from tf_factory.channel.web import Web

        return Web(text)
    from tf_factory.channel.folder import Folder

    if text.startswith("file://"):
        return Folder(Path(url2pathname(urlsplit(text).path)))
    if not text or (isinstance(address, str) and re.match(r"[A-Za-z][\w+]+:", text)):
        raise InputError(f"{text.partition(':')[0]!r} is not a folder, nor the start of an s3:// or https:// address")
    return Folder(Path(text).expanduser())
