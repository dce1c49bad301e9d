"""What a built package really holds, read from the file itself."""

import dataclasses
import hashlib
import json
import tarfile
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import zstandard

from tf_factory.channel.index import Listing, as_run_exports
from tf_factory.formats import binaries
from tf_factory.formats.binaries import Binary
from tf_factory.model import resources
from tf_factory.model.errors import VerificationError
from tf_factory.system import storage

_CHUNK = 1 << 18  # stays in the processor's cache
_INFO = ("info/index.json", "info/paths.json", "info/run_exports.json", "info/about.json")


@dataclass(frozen=True)
class PackageContents:
    entry: dict[str, Any]  # as it stands in repodata
    files: list[str]
    links: dict[str, str]
    binaries: dict[str, Binary]
    run_exports: dict[str, list[str]]
    origin: dict[str, Any]  # what the package says of itself, under the keys of its record

    @property
    def listing(self) -> Listing:
        return Listing(self.entry, self.run_exports)

    @property
    def name(self) -> str:
        return str(self.entry["name"])


def read(path: Path, sha256: str | None = None) -> PackageContents:
    """Hashes the file unless the caller just has, and unpacks each distinct one only once."""
    sha256 = sha256 or storage.file_digest(path)
    cached = storage.cache("work", "packages") / f"{sha256}-{resources.factory_digest()[:8]}"
    if known := storage.read_cached_json(cached):
        return PackageContents(
            **known | {"binaries": {key: Binary(**value) for key, value in known["binaries"].items()}}
        )
    try:
        contents = _unpack(path, sha256)
    except (VerificationError, OSError):
        raise
    except Exception as error:  # zip, zstd, tar, JSON and the binaries' parsers each have their own
        raise VerificationError(f"{path.name} is damaged: {error}") from error
    storage.write_json(cached, vars(contents) | {"binaries": _plain(contents.binaries)})
    return contents


def _plain(found: dict[str, Binary]) -> dict[str, Any]:
    return {path: dataclasses.asdict(binary) for path, binary in found.items()}


def _read_and_delete(copy: Path) -> Binary | None:
    try:
        return binaries.read(copy)
    finally:
        copy.unlink()


def _members(path: Path, component: str) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """tarfile's own mode for streams would pass a gigabyte on in pieces of ten kilobytes."""
    with (
        zipfile.ZipFile(path) as package,
        package.open(next(name for name in package.namelist() if name.startswith(f"{component}-"))) as packed,
        zstandard.ZstdDecompressor().stream_reader(packed, _CHUNK, read_across_frames=True) as stream,
        tarfile.TarFile(fileobj=stream) as archive,
    ):
        for member in archive:
            yield member, archive.extractfile(member) if member.isfile() else None


def _unpack(path: Path, sha256: str) -> PackageContents:
    info = {
        member.name: json.load(stream) for member, stream in _members(path, "info") if stream and member.name in _INFO
    }
    promised = {entry["_path"]: entry.get("sha256") for entry in info["info/paths.json"]["paths"]}

    files, links, native = [], {}, {}
    with storage.scratch("contents") as scratch, ThreadPoolExecutor(1) as beside:
        md5 = beside.submit(storage.file_digest, path, "md5")
        for member, stream in _members(path, "pkg"):
            if member.issym():
                links[member.name] = member.linkname
            if not stream or member.name.startswith("info/"):
                continue
            files.append(member.name)
            if "include/" not in member.name and binaries.NATIVE_NAME.search(member.name):
                digest = hashlib.sha256()
                with (copy := scratch / str(len(files))).open("wb") as output:
                    while chunk := stream.read(_CHUNK):
                        digest.update(chunk)
                        output.write(chunk)
                native[member.name] = beside.submit(_read_and_delete, copy)
            else:
                digest = hashlib.sha256(stream.read())
            if digest.hexdigest() != promised.get(member.name):
                raise VerificationError(f"{path.name}: {member.name} is not what the package's own list of files says")
    found = {name: binary for name, reading in native.items() if (binary := reading.result())}
    if missing := promised.keys() - {*files, *links}:
        raise VerificationError(f"{path.name} lacks {min(missing)}, which its own list of files has")
    hashes = {"sha256": sha256, "md5": md5.result(), "size": path.stat().st_size}
    stated = (info.get("info/about.json", {}).get("extra") or {}).get("tf-factory")
    origin = {"wheel": stated.get("wheel"), "changes": stated.get("changes", [])} if stated else {}
    exports = as_run_exports(info.get("info/run_exports.json", {}))
    return PackageContents(info["info/index.json"] | hashes, files, links, found, exports, origin)
