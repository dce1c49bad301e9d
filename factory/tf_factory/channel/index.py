"""One platform's index: repodata, compressed and plain, and run exports. Other people's entries stay as they are."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tf_factory.channel.store import Store
from tf_factory.model.errors import InputError
from tf_factory.system import storage

_SECTIONS = ("packages", "packages.conda")
_FILE_NAME = re.compile(r"\w[\w.+!=-]*\.(conda|tar\.bz2)")
# Other indexers write these. Clients would prefer them to the repodata that we bring up to date.
_FOREIGN_INDEXES = ("repodata_shards.msgpack.zst", "current_repodata.json", "repodata.json.bz2", "repodata.jlap")


class Listing(NamedTuple):
    entry: dict[str, Any]  # as it stands in repodata
    run_exports: dict[str, list[str]] | None  # None where nobody has read them


def parse(content: bytes | None, where: str) -> dict[str, Any]:
    try:
        return {} if content is None else {**json.loads(content)}
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{where} is damaged, and was left as it is: {error}") from error


def _section(filename: str) -> str:
    return _SECTIONS[filename.endswith(".conda")]


class Index:
    def __init__(self, store: Store, subdir: str) -> None:
        self._store, self.subdir = store, subdir
        # Repodata is written last. Read first, it is never newer than the other two.
        self._stored = {name: store.read(f"{subdir}/{name}") for name in ("repodata.json", "run_exports.json")}
        repodata, exports = (parse(text, f"{store.name}/{subdir}/{name}") for name, text in self._stored.items())
        self._stored["repodata.json.zst"] = store.read(f"{subdir}/repodata.json.zst")
        empty = {"info": {"subdir": subdir}, "repodata_version": 1, "removed": []}
        self._repodata: dict[str, Any] = empty | {section: {} for section in _SECTIONS} | repodata
        self._exports = {name: each for section in _SECTIONS for name, each in exports.get(section, {}).items()}
        self._names_as_read = self.names()
        self.existed = self._stored["repodata.json"] is not None

    def names(self) -> set[str]:
        return {name for section in _SECTIONS for name in self._repodata[section] if _FILE_NAME.fullmatch(name)}

    def gained(self) -> bool:
        return bool(self.names() - self._names_as_read)

    def lost(self) -> bool:
        return bool(self._names_as_read - self.names())

    def get(self, filename: str) -> Listing | None:
        entry = self._repodata[_section(filename)].get(filename)
        return None if entry is None else Listing(entry, self._exports.get(filename, {}).get("run_exports"))

    def add(self, filename: str, listing: Listing) -> None:
        self._repodata[_section(filename)][filename] = listing.entry
        if listing.run_exports is not None:
            self._exports[filename] = {"run_exports": listing.run_exports}
        if filename in self._repodata["removed"]:
            self._repodata["removed"].remove(filename)

    def remove(self, filename: str) -> None:
        self._repodata[_section(filename)].pop(filename, None)
        self._repodata["removed"] = sorted({*self._repodata["removed"], filename})

    def problems(self) -> Iterator[str]:
        import zstandard

        try:
            unpacked = zstandard.ZstdDecompressor().decompressobj().decompress(self._stored["repodata.json.zst"] or b"")
            if unpacked and json.loads(unpacked) != json.loads(self._stored["repodata.json"] or "{}"):
                yield f"{self.subdir}/repodata.json.zst does not say what repodata.json says"
        except (zstandard.ZstdError, ValueError):
            yield f"{self.subdir}/repodata.json.zst is damaged"

    def changed_documents(self) -> dict[str, bytes | None]:
        import zstandard

        exports: dict[str, Any] = {"info": {"subdir": self.subdir, "version": 1}} | {each: {} for each in _SECTIONS}
        for name in self.names():
            if known := self._exports.get(name) or _exports_of(self._store.local(f"{self.subdir}/{name}")):
                exports[_section(name)][name] = known
        repodata = json.dumps(self._repodata, sort_keys=True).encode()
        documents = {
            "run_exports.json": json.dumps(exports, sort_keys=True).encode(),
            "repodata.json.zst": zstandard.compress(repodata),
            "repodata.json": repodata,
        }
        changed: dict[str, bytes | None] = {name: new for name, new in documents.items() if new != self._stored[name]}
        if "repodata.json" in changed:
            changed = dict.fromkeys(_FOREIGN_INDEXES) | changed
        return {f"{self.subdir}/{name}": content for name, content in changed.items()}


def run_exports(file: Path) -> dict[str, list[str]]:
    from conda_package_streaming.package_streaming import stream_conda_info

    for archive, member in stream_conda_info(file):
        if member.name == "info/run_exports.json":
            return as_run_exports(json.load(archive.extractfile(member)))
    return {}


def as_run_exports(stated: list[str] | dict[str, list[str]]) -> dict[str, list[str]]:
    return {"weak": stated} if isinstance(stated, list) else stated


def _exports_of(file: Path | None) -> dict[str, Any] | None:
    """For a package that was indexed without them. One that cannot be read is no reason to hold up the others."""
    try:
        return {"run_exports": run_exports(file)} if file and file.exists() else None
    except Exception:
        return None


def write_for_solving(folder: Path, entries: Mapping[str, Mapping[str, Any]]) -> Path:
    """An index of just these packages, by their places in a channel."""
    by_subdir: dict[str, dict[str, Any]] = {"noarch": {}}
    for path, entry in entries.items():
        subdir, filename = path.split("/")
        by_subdir.setdefault(subdir, {})[filename] = entry
    for subdir, packages in by_subdir.items():
        (folder / subdir).mkdir(parents=True, exist_ok=True)
        storage.write_json(folder / subdir / "repodata.json", {"info": {"subdir": subdir}, "packages.conda": packages})
    return folder
