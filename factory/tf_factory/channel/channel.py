"""A channel: its records and indexes as they were read, and the changes to them that `publish` makes in one step."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from tf_factory.channel import index, store
from tf_factory.channel.index import Index, Listing
from tf_factory.model.errors import InputError, VerificationError
from tf_factory.system import storage

T = TypeVar("T")

FORMAT = 1
RECORDS = "tf-factory.json"
_PATH = re.compile(r"[a-z][a-z0-9-]*/\w[\w.+!=-]*")
_ATTEMPTS = 8


class Channel:
    def __init__(self, address: str | Path) -> None:
        self.store = store.at(address)
        self.reread()

    def reread(self) -> None:
        """Drops any change that was not published."""
        self._records: dict[str, Any] | None = None
        self._stored_records: bytes | None = None
        self._indexes: dict[str, Index] = {}
        self._files: dict[str, Path] = {}

    def __str__(self) -> str:
        return self.store.name

    @property
    def folder(self) -> Path:
        if not (folder := self.store.local("")):
            raise InputError(f"this needs the channel in a folder; `channel merge {self} --channel DIR` copies it")
        return folder

    @property
    def records(self) -> dict[str, Any]:
        if self._records is None:
            self._stored_records = self.store.read(RECORDS)
            self._records = _checked_records(self._stored_records, f"{self}/{RECORDS}")
        return self._records

    def existing(self) -> "Channel":
        if not self.records["cells"]:
            raise InputError(f"{self} is not a channel that tf-factory has published to")
        return self

    def index(self, subdir: str) -> Index:
        if subdir not in self._indexes:
            self._indexes[subdir] = Index(self.store, subdir)
        return self._indexes[subdir]

    def listed(self) -> list[str]:
        """Every package that clients see, whoever put it there."""
        return [f"{subdir}/{name}" for subdir in self.store.subdirs() for name in sorted(self.index(subdir).names())]

    def listing(self, path: str) -> Listing | None:
        """Also of a package that is withdrawn."""
        subdir, filename = path.split("/")
        kept = self.records["withdrawals"].get(path)
        return self.index(subdir).get(filename) or (Listing(kept["entry"], kept["run_exports"]) if kept else None)

    def entries(self, paths: Iterable[str]) -> dict[str, dict[str, Any]]:
        """The index entries of those that have one."""
        return {path: listing.entry for path in paths if (listing := self.listing(path))}

    def superseded(self) -> set[str]:
        """Our packages that no cell uses any more."""
        in_cells = {path for cell in self.records["cells"].values() for path in cell["packages"]}
        return set(self.records["packages"]) - in_cells

    def bundled(self) -> dict[str, dict[str, Any]]:
        return dict((self.records["bundle"] or {}).get("packages", {}))

    def is_withdrawn(self, path: str) -> bool:
        return path in self.records["withdrawals"] and self.records["withdrawals"][path]["state"] != "restored"

    def shows(self, path: str) -> bool:
        subdir, filename = path.split("/")
        listing, file = self.index(subdir).get(filename), self._files.get(path) or self.store.local(path)
        return bool(listing and (not file or (file.exists() and file.stat().st_size == listing.entry.get("size"))))

    def live_cells(self) -> list[dict[str, Any]]:
        return [cell for cell in self.records["cells"].values() if not any(map(self.is_withdrawn, cell["packages"]))]

    def fetch(self, path: str, folder: Path) -> Path:
        """The package's file, held to the hash in the index. One from another machine is put under `folder`."""
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        listing, file = self.listing(path), self.store.fetch(path, folder / path)
        if not listing or not file:
            raise VerificationError(f"{path} is missing from {self}")
        algorithm = "sha256" if "sha256" in listing.entry else "md5"
        if storage.file_digest(file, algorithm) != listing.entry.get(algorithm):
            raise VerificationError(f"{path} in {self} is not the file that was published: its {algorithm} differs")
        return file

    def add(self, path: str, listing: Listing, file: Path | None) -> None:
        """Without `file`, it is in the channel already."""
        subdir, filename = path.split("/")
        self.index(subdir).add(filename, listing)
        if file:
            self._files[path] = file

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        with self.store.exclusive():
            self.reread()
            yield

    def change(self, edit: Callable[[], T]) -> T:
        """Publishes what `edit` does. If another job came between, it starts again from what that one left."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            with self.exclusive(), contextlib.suppress(*[store.Conflict] * bool(attempts_left)):
                result = edit()
                self.publish()
                break
        return result

    def publish(self) -> None:
        """Call it inside `exclusive`."""
        from tf_factory.channel import page, withdrawal
        from tf_factory.workflows import bundle

        with contextlib.ExitStack() as afterwards:
            afterwards.callback(self.reread)
            withdrawal.enforce(self)
            bundle.complete(self)
            records = (json.dumps(self.records, indent=1, sort_keys=True) + "\n").encode()
            changed: dict[str, bytes | None] = {RECORDS: records} if records != self._stored_records else {}
            steps = self._index_steps()
            steps[0] = changed | steps[0]
            steps[-1] |= page.changed_documents(self)
            if self._files or any(steps):
                self.store.apply(store.Change(self._files, steps))

    def _index_steps(self) -> list[dict[str, bytes | None]]:
        """The platforms depend on noarch, so it gains a package before they do, and loses one after."""
        noarch = self.index("noarch")
        subdirs = {path.partition("/")[0] for path in self.records["packages"]} | self._indexes.keys()
        platforms = [each for each in map(self.index, sorted(subdirs - {"noarch"})) if each.existed or each.names()]
        steps = [noarch.changed_documents(), {}]
        for each in platforms:
            steps[1] |= each.changed_documents()
        if noarch.lost():
            return steps[::-1]
        return steps if noarch.gained() and noarch.existed else [steps[0] | steps[1]]


def _checked_records(content: bytes | None, where: str) -> dict[str, Any]:
    records: dict[str, Any] = index.parse(content, where) if content is not None else {"format": FORMAT}
    if records.get("format") != FORMAT:
        raise InputError(f"{where} has format {records.get('format')}; upgrade tf-factory to use it")
    records = {"cells": {}, "packages": {}, "withdrawals": {}, "bundle": None} | records
    try:
        in_cells = {path for cell in records["cells"].values() for path in cell["packages"]}
        paths = [*records["packages"], *records["withdrawals"], *(records["bundle"] or {}).get("packages", ())]
        wrong = [path for path in paths if not _PATH.fullmatch(path)] + sorted(in_cells - records["packages"].keys())
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{where} is damaged, and was left as it is: {error!r}") from error
    if wrong:
        raise InputError(f"{where} is damaged, and was left as it is: {wrong[0]!r} is not one of its packages")
    return records
