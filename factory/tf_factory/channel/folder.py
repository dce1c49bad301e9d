"""A channel in a folder. A change is written aside in full, and takes effect by renames alone."""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from tf_factory.channel.store import SETTLING_SECONDS, Change, Conflict, Store
from tf_factory.model.errors import InputError
from tf_factory.system import storage

_STAGING = ".tf-factory-staging"


class Folder(Store):
    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"the channel {folder} is not a folder")
        self.path = folder.resolve()
        self.name = str(self.path)
        self._lock_file = self.path / ".lock"
        self._as_read: dict[str, bytes | None] = {}
        self._committed = self.path / ".committed"

    def forget(self) -> None:
        self._as_read = {}

    def read(self, path: str) -> bytes | None:
        self._as_read[path] = self._content(path)
        return self._as_read[path]

    def _content(self, path: str) -> bytes | None:
        return file.read_bytes() if (file := self.path / path).exists() else None

    def fetch(self, path: str, target: Path) -> Path | None:
        return file if (file := self.path / path).exists() else None

    def local(self, path: str) -> Path:
        return self.path / path

    def subdirs(self) -> list[str]:
        indexes = self.path.glob("[!.]*/repodata.json")
        return sorted({"noarch", *(index.parent.name for index in indexes)})

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """It also completes the change of a job that was killed, and clears away what that job left."""
        self.path.mkdir(parents=True, exist_ok=True)
        with storage.exclusive(self._lock_file, f"the channel {self.path}"):
            self._complete()
            storage.remove_abandoned(self.path, f"{_STAGING}-*")
            yield

    def apply(self, change: Change) -> None:
        """The lock is held only for the renames, since copying the packages may take minutes."""
        with storage.temporary_folder(self.path, f"{_STAGING}-", f"{_STAGING}-*", self._lock_file) as folder:
            self._stage(change, folder / "change")
            with self.exclusive():
                if any(self._content(path) != content for path, content in self._as_read.items()):
                    raise Conflict(f"{self.name} keeps being changed by another job")
                (folder / "change").rename(self._committed)
                self._complete()

    def _stage(self, change: Change, staged: Path) -> None:
        documents = {path: content for step in change.steps for path, content in step.items() if content is not None}
        for path in (*change.packages, *documents):
            (target := staged / path).parent.mkdir(parents=True, exist_ok=True)
            if path in documents:
                target.write_bytes(documents[path])
            else:
                _place(change.packages[path], target)
            target.chmod(0o644)
        for folder in filter(Path.is_dir, staged.iterdir()):
            (self.path / folder.name).mkdir(exist_ok=True)
        steps = [{path: content is not None for path, content in step.items()} for step in change.steps]
        steps[0] = dict.fromkeys(change.packages, True) | steps[0]
        (staged / ".steps").write_text(json.dumps(steps), encoding="utf-8")

    def _complete(self) -> None:
        for number, step in enumerate(storage.read_cached_json(self._committed / ".steps") or []):
            time.sleep(SETTLING_SECONDS if number else 0)
            for path, stays in step.items():
                if not stays:
                    (self.path / path).unlink(missing_ok=True)
                elif (self._committed / path).exists():
                    (self._committed / path).replace(self.path / path)
        shutil.rmtree(self._committed, ignore_errors=True)


def _place(source: Path, target: Path) -> None:
    """Only what lies in the cache is linked: two channels that shared a file would also share any damage to it."""
    with contextlib.suppress(OSError):  # The cache may be on another file system.
        if source.is_relative_to(storage.cache("work")):
            return os.link(source, target)
    shutil.copyfile(source, target)
