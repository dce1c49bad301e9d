"""One platform's index: repodata, compressed and plain, and run exports. Other people's entries stay as they are."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import zstandard

from tf_factory.channel.store import Documents, Store
from tf_factory.model.errors import InputError
from tf_factory.model.listing import Listing

_SECTIONS = ("packages", "packages.conda")
_FILE_NAME = re.compile(r"\w[\w.+!=-]*\.(conda|tar\.bz2)")
# Other indexers write these. Clients would prefer them to the repodata that we bring up to date.
_FOREIGN_INDEXES = ("repodata_shards.msgpack.zst", "current_repodata.json", "repodata.json.bz2", "repodata.jlap")
# conda-index applies this file each time that it indexes a folder, so what we took out or corrected stays that way.
_PATCHES = "patch_instructions.json"


def parse(content: bytes | None, where: str) -> dict[str, Any]:
    try:
        return {} if content is None else msgspec.json.decode(content, type=dict)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is damaged, and was left as it is: {error}") from error


def _section(filename: str) -> str:
    return _SECTIONS[filename.endswith(".conda")]


class Index:
    def __init__(self, store: Store, subdir: str) -> None:
        self._store, self.subdir = store, subdir
        # Repodata is written last and read first, so it is never newer than the others.
        self._stored = {
            name: store.read(f"{subdir}/{name}") for name in ("repodata.json", "run_exports.json", _PATCHES)
        }
        parsed = (parse(text, f"{store.name}/{subdir}/{name}") for name, text in self._stored.items())
        repodata, exports, self._patches = parsed
        self._stored["repodata.json.zst"] = store.read(f"{subdir}/repodata.json.zst")
        self._removed = set(repodata.get("removed", ()))
        self._patched_out = set(self._patches.get("remove", ()))
        empty = {"info": {"subdir": subdir}, "repodata_version": 1}
        self._repodata: dict[str, Any] = empty | {section: {} for section in _SECTIONS} | repodata
        self._exports = {name: each for section in _SECTIONS for name, each in exports.get(section, {}).items()}
        self._names_as_read = self.names()
        self.existed = self._stored["repodata.json"] is not None

    def names(self) -> set[str]:
        return {name for section in _SECTIONS for name in self._repodata[section] if _FILE_NAME.fullmatch(name)}

    def is_in_use(self) -> bool:
        return self.existed or bool(self._removed or self.names())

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
        self._removed.discard(filename)
        self._patched_out.discard(filename)

    def remove(self, filename: str) -> None:
        self._repodata[_section(filename)].pop(filename, None)
        self._removed.add(filename)
        self._patched_out.add(filename)

    def patch(self, filename: str, fields: Mapping[str, object]) -> None:
        self._patches.setdefault(_section(filename), {}).setdefault(filename, {}).update(fields)

    def problems(self) -> Iterator[str]:
        try:
            unpacked = zstandard.ZstdDecompressor().decompressobj().decompress(self._stored["repodata.json.zst"] or b"")
            if unpacked and json.loads(unpacked) != json.loads(self._stored["repodata.json"] or "{}"):
                yield f"{self.subdir}/repodata.json.zst does not say what repodata.json says"
        except (zstandard.ZstdError, ValueError):
            yield f"{self.subdir}/repodata.json.zst is damaged"

    def changed_documents(self) -> Documents:
        exports: dict[str, Any] = {"info": {"subdir": self.subdir, "version": 1}} | {each: {} for each in _SECTIONS}
        for name in self.names():
            if known := self._exports.get(name) or _exports_of(self._store.local(f"{self.subdir}/{name}")):
                exports[_section(name)][name] = known
        repodata = msgspec.json.encode(self._repodata | {"removed": sorted(self._removed)}, order="sorted")
        documents = {}
        if self._patches or self._patched_out:
            patches = {"patch_instructions_version": 1} | self._patches | {"remove": sorted(self._patched_out)}
            documents[_PATCHES] = msgspec.json.encode(patches, order="sorted")
        documents |= {
            "run_exports.json": msgspec.json.encode(exports, order="sorted"),
            "repodata.json.zst": zstandard.compress(repodata),
            "repodata.json": repodata,
        }
        changed: Documents = {name: new for name, new in documents.items() if new != self._stored[name]}
        if "repodata.json" in changed:
            changed = dict.fromkeys(_FOREIGN_INDEXES) | changed
        return {f"{self.subdir}/{name}": content for name, content in changed.items()}


def _exports_of(file: Path | None) -> dict[str, Any] | None:
    """Reads them from a package that was indexed without any. One that cannot be read holds up no other."""
    from tf_factory.formats import conda_package

    try:
        return {"run_exports": conda_package.run_exports(file)} if file and file.exists() else None
    except Exception:
        return None
