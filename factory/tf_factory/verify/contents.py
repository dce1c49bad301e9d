"""What a built package really holds, read from the file itself."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conda_package_streaming.package_streaming import stream_conda_component

from tf_factory import resources, storage
from tf_factory.channel.index import Listing, as_run_exports
from tf_factory.errors import VerificationError
from tf_factory.wheel import binaries
from tf_factory.wheel.binaries import Binary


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


def _unpack(path: Path, sha256: str) -> PackageContents:
    info = {}
    for archive, member in stream_conda_component(path, component="info"):
        if member.name in ("info/index.json", "info/paths.json", "info/run_exports.json", "info/about.json"):
            info[member.name] = json.load(archive.extractfile(member))
    promised = {entry["_path"]: entry.get("sha256") for entry in info["info/paths.json"]["paths"]}

    files, links, found = [], {}, {}
    with storage.scratch("contents") as scratch:
        for archive, member in stream_conda_component(path, component="pkg"):
            if member.name.startswith("info/"):
                continue
            if member.issym():
                links[member.name] = member.linkname
                continue
            files.append(member.name)
            stream = archive.extractfile(member)
            if binaries.NATIVE_NAME.search(member.name) and "include/" not in member.name:
                digest = hashlib.sha256()
                with (scratch / "binary").open("wb") as copy:
                    while chunk := stream.read(1 << 16):
                        digest.update(chunk)
                        copy.write(chunk)
                if binary := binaries.read(scratch / "binary"):
                    found[member.name] = binary
            else:
                digest = hashlib.sha256(stream.read())
            if digest.hexdigest() != promised.get(member.name):
                raise VerificationError(f"{path.name}: {member.name} is not what the package's own list of files says")
    if missing := promised.keys() - {*files, *links}:
        raise VerificationError(f"{path.name} lacks {min(missing)}, which its own list of files has")
    hashes = {"sha256": sha256, "md5": storage.file_digest(path, "md5"), "size": path.stat().st_size}
    stated = (info.get("info/about.json", {}).get("extra") or {}).get("tf-factory")
    origin = {"wheel": stated.get("wheel"), "changes": stated.get("changes", [])} if stated else {}
    exports = as_run_exports(info.get("info/run_exports.json", {}))
    return PackageContents(info["info/index.json"] | hashes, files, links, found, exports, origin)
