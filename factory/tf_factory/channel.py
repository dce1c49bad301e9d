"""Publish: a channel folder, its index, and the records beside its packages."""

import contextlib
import functools
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tf_factory import storage
from tf_factory.errors import InputError

FORMAT = 1
RECORDS = "tf-factory.json"
# Other indexers write these. Clients would prefer them to the repodata that we bring up to date.
_FOREIGN_INDEXES = ("repodata_shards.msgpack.zst", "current_repodata.json", "repodata.json.bz2", "repodata.jlap")


def _read_json(path: Path, otherwise: dict[str, Any]) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return otherwise
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged, and was left as it is: {error}") from error


class Channel:
    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"the channel {folder} is not a folder")
        self.folder = folder.resolve()
        self._indexes: dict[str, dict[str, Any]] = {}

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with storage.exclusive(self.folder / ".lock", f"the channel {self.folder}"):
            for abandoned in (*self.folder.glob(".*.partial"), *self.folder.glob("*/.*.partial")):
                abandoned.unlink()
            yield

    @functools.cached_property
    def records(self) -> dict[str, Any]:
        records = _read_json(self.folder / RECORDS, {"format": FORMAT, "cells": {}, "packages": {}})
        if records.get("format") != FORMAT:
            raise InputError(
                f"{self.folder / RECORDS} has format {records.get('format')}; upgrade tf-factory to use it"
            )
        return records

    def _index(self, subdir: str) -> dict[str, Any]:
        if subdir not in self._indexes:
            empty = {"info": {"subdir": subdir}, "packages": {}, "removed": [], "repodata_version": 1}
            self._indexes[subdir] = {"packages.conda": {}} | _read_json(self.folder / subdir / "repodata.json", empty)
        return self._indexes[subdir]

    def index_entry(self, path: str) -> dict[str, Any] | None:
        subdir, filename = path.split("/")
        entry: dict[str, Any] | None = self._index(subdir)["packages.conda"].get(filename)
        return entry

    def shows(self, path: str) -> bool:
        entry, file = self.index_entry(path), self.folder / path
        return entry is not None and file.exists() and file.stat().st_size == entry["size"]

    def add_files(self, sources: Mapping[str, Path]) -> None:
        """All or none. No client sees them until they are indexed. A file that is there already stays."""
        with contextlib.ExitStack() as copies:
            for path, source in sources.items():
                if not (target := self.folder / path).exists():
                    target.parent.mkdir(exist_ok=True)
                    partial = copies.enter_context(storage.replacing(target))
                    try:
                        os.link(source, partial)
                    except OSError:  # another file system
                        shutil.copyfile(source, partial)
                    partial.chmod(0o644)

    def write_records(self) -> None:
        storage.write_json(self.folder / RECORDS, self.records, indent=1)

    def add_to_index(self, entries: Mapping[str, Mapping[str, Any]]) -> None:
        """Each subdir's packages appear in one step; noarch goes first, since the others depend on it."""
        import zstandard

        subdirs = {path.partition("/")[0] for path in entries} - {"noarch"}
        for subdir in ("noarch", *sorted(subdirs)):
            index, folder = self._index(subdir), self.folder / subdir
            added = {path.partition("/")[2]: entry for path, entry in entries.items() if path.startswith(f"{subdir}/")}
            index["packages.conda"] |= added
            content = json.dumps(index, sort_keys=True).encode()
            folder.mkdir(exist_ok=True)
            with (
                storage.replacing(folder / "repodata.json") as plain,
                storage.replacing(folder / "repodata.json.zst") as compressed,
            ):
                plain.write_bytes(content)
                compressed.write_bytes(zstandard.compress(content))
            for name in _FOREIGN_INDEXES:
                (folder / name).unlink(missing_ok=True)
