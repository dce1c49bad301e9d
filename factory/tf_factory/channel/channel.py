"""A channel: its records and indexes as they were read, with any edits that are not committed yet."""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from tf_factory.channel import index, migration, store
from tf_factory.channel.index import Index
from tf_factory.model.errors import InputError, VerificationError
from tf_factory.model.listing import Listing
from tf_factory.model.records import FORMAT, Records
from tf_factory.system import storage

RECORDS = "tf-factory.json"


class Channel:
    def __init__(self, address: str | Path) -> None:
        self.store = store.at(address)
        self.reread()

    def reread(self) -> None:
        """Drops any edit that was not committed."""
        self.store.forget()
        vars(self).pop("records", None)
        self.is_migrated = False  # whether the records were read from an earlier format
        self._stored_records: bytes | None = None
        self._indexes: dict[str, Index] = {}
        self._new_files: dict[str, Path] = {}

    def read_whole(self) -> "Channel":
        """Reads the records and all indexes at a moment when no other job is changing them."""
        with self.store.exclusive():
            self.reread()
            self.records  # noqa: B018
            for subdir in self.store.subdirs():
                self.index(subdir)
        return self

    def __str__(self) -> str:
        return self.store.name

    @property
    def folder(self) -> Path:
        if not (folder := self.store.local("")):
            raise InputError(f"this needs the channel in a folder; `channel merge {self} --channel DIR` copies it")
        return folder

    @functools.cached_property
    def records(self) -> Records:
        """An edit assigns new records."""
        where = f"{self}/{RECORDS}"
        self._stored_records = self.store.read(RECORDS)
        if self._stored_records is None:
            return Records()
        parsed = index.parse(self._stored_records, where)
        if parsed.get("format") not in range(1, FORMAT + 1):
            raise InputError(f"{where} has format {parsed.get('format')}; upgrade tf-factory to use it")
        self.is_migrated = parsed["format"] != FORMAT
        try:
            # Format 2 only lacks keys that have defaults.
            current = parsed | {"format": FORMAT}
            records = (
                migration.from_format_1(parsed, self.in_index) if parsed["format"] == 1 else Records.from_json(current)
            )
            if problem := next(records.problems(), None):
                raise ValueError(problem)
        except ValueError as error:
            raise InputError(f"{where} is damaged, and was left as it is: {error}") from error
        return records

    def existing(self) -> "Channel":
        if not self.records.cells:
            raise InputError(f"{self} is not a channel that tf-factory has published to")
        return self

    def index(self, subdir: str) -> Index:
        if subdir not in self._indexes:
            self._indexes[subdir] = Index(self.store, subdir)
        return self._indexes[subdir]

    def listed(self) -> list[str]:
        """Every package that clients see, whoever put it there."""
        return [f"{subdir}/{name}" for subdir in self.store.subdirs() for name in sorted(self.index(subdir).names())]

    def in_index(self, path: str) -> Listing | None:
        subdir, filename = path.split("/")
        return self.index(subdir).get(filename)

    def listing(self, path: str) -> Listing | None:
        """A package that is withdrawn has one too."""
        return self.in_index(path) or self.records.withdrawn.get(path)

    def listings(self, paths: Iterable[str]) -> dict[str, Listing]:
        """Leaves out those that have none."""
        return {path: listing for path in paths if (listing := self.listing(path))}

    def holds(self, path: str) -> bool:
        """Whether it has the package, listed or withdrawn. In a folder, the file must be there at its full size."""
        listing, file = self.listing(path), self._new_files.get(path) or self.store.local(path)
        return bool(listing and (not file or (file.exists() and file.stat().st_size == listing.size)))

    def fetch(self, path: str, folder: Path) -> Path:
        """The package's file, held to the hash in the index. One from another machine is put under `folder`."""
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        listing, file = self.listing(path), self.store.fetch(path, folder / path)
        if not listing or not file:
            raise VerificationError(f"{path} is missing from {self}")
        algorithm = "sha256" if listing.sha256 else "md5"
        if storage.file_digest(file, algorithm) != listing.entry.get(algorithm):
            raise VerificationError(f"{path} in {self} is not the file that was published: its {algorithm} differs")
        return file

    def add(self, path: str, listing: Listing, file: Path | None = None) -> None:
        """Lists a package. Without `file`, the file is in the channel already."""
        subdir, filename = path.split("/")
        self.index(subdir).add(filename, listing)
        if file:
            self._new_files[path] = file

    def correct(self, path: str, listing: Listing, fields: Mapping[str, object]) -> None:
        """Lists a package with other fields than its file has, in a way that outlasts a run of conda-index."""
        subdir, filename = path.split("/")
        self.add(path, listing.with_fields(**fields))
        self.index(subdir).patch(filename, fields)

    def remove(self, path: str) -> None:
        """Takes a package out of the index. Its file stays."""
        subdir, filename = path.split("/")
        self.index(subdir).remove(filename)

    def change(self, last: store.Documents) -> store.Change:
        """What the edits come to. `last` are further documents, which appear with the final step."""
        records = msgspec.json.format(msgspec.json.encode(self.records, order="sorted"), indent=1) + b"\n"
        steps = self._index_steps()
        if records != self._stored_records:
            steps[0] = {RECORDS: records} | steps[0]
        steps[-1] |= last
        return store.Change(self._new_files, steps)

    def _index_steps(self) -> list[store.Documents]:
        """The platforms depend on noarch, so it gains a package before they do, and loses one after."""
        noarch = self.index("noarch")
        indexes = map(self.index, sorted(self._indexes.keys() - {"noarch"}))
        steps = [noarch.changed_documents(), {}]
        for each in indexes:
            if each.is_in_use():
                steps[1] |= each.changed_documents()
        if noarch.lost():
            return steps[::-1]
        return steps if noarch.gained() and noarch.existed else [steps[0] | steps[1]]
