"""Which TensorFlow wheels exist, and what each is."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tf_factory.formats.wheel.archive import Wheel
from tf_factory.formats.wheel.facts import WheelFacts, core_paths
from tf_factory.model import versions, wheel_names
from tf_factory.model.errors import InputError, NetworkError
from tf_factory.model.resources import table
from tf_factory.stages.plan import snapshot
from tf_factory.system import downloads, progress, storage
from tf_factory.system.package_index import FRESH_SECONDS, Index, WheelFile

Place = tuple[str, str]  # platform, Python


class Catalog:
    def __init__(self, files: Iterable[WheelFile], index: Index) -> None:
        self._index = index
        self._facts: dict[str, WheelFacts | None] = {}
        self.releases: dict[str, dict[Place, list[WheelFile]]] = defaultdict(lambda: defaultdict(list))
        for file in files:
            name = wheel_names.parse(file.filename)
            if name and name.platform and name.python:
                self.releases[name.version][name.platform, name.python].append(file)
        self.releases = {release: dict(self.releases[release]) for release in sorted(self.releases, key=versions.parse)}

    def facts(self, file: WheelFile) -> WheelFacts | None:
        """None for a wheel without native code."""
        if file.sha256 not in self._facts:
            known = snapshot.shipped().get(file.sha256)
            if not known or known["filename"] != file.filename:
                known = self._inspect(file)
            self._facts[file.sha256] = known["facts"] and WheelFacts.from_json(known["facts"])
        return self._facts[file.sha256]

    def pythons(self, release: str) -> list[str]:
        return sorted({python for _, python in self.releases[release]}, key=versions.parse)

    def is_known(self, file: WheelFile) -> bool:
        return file.sha256 in self._facts or file.sha256 in snapshot.shipped()

    def _inspect(self, file: WheelFile) -> Any:
        cached = storage.cache("work", "wheels") / storage.value_digest(file.pin())
        if known := storage.read_cached_json(cached):
            return known
        from tf_factory.formats.wheel.inspection import planning_facts

        def read(wheel: Wheel) -> WheelFacts | None:
            if not file.local and not core_paths(wheel):
                return None
            with storage.scratch("inspect") as unpacked:
                return planning_facts(wheel, unpacked)

        known = snapshot.entry(file.filename, downloads.peek(file, self._index, read))
        storage.write_json(cached, known)
        return known

    def write_snapshot(self, path: Path) -> None:
        files = [file for places in self.releases.values() for each in places.values() for file in each]
        files = [file for file in files if not versions.parse(file.filename.split("-")[1]).is_prerelease]
        entries = {}
        with progress.step(f"Inspect {len(files)} wheels", len(files)) as update, ThreadPoolExecutor(3) as pool:
            for file, facts in zip(files, pool.map(self.facts, files), strict=True):
                entries[file.sha256] = snapshot.entry(file.filename, facts)
                update(len(entries))
        snapshot.write(path, entries)


def of_local_wheels(paths: Sequence[Path], index: Index) -> Catalog:
    for path in paths:
        if not path.is_file():
            raise InputError(f"there is no wheel at {path}")
        if not (name := wheel_names.parse(path.name)) or not name.platform or not name.python:
            raise InputError(f"{path.name} is not named like a CPython wheel for a platform that we package")
    return Catalog((WheelFile(path.name, storage.file_digest(path), path.resolve()) for path in paths), index)


def of_index(index: Index, max_age: float = FRESH_SECONDS) -> Catalog:
    """The official wheels. Without an index, those that were last seen there, or else those of the snapshot."""
    upstream = table("upstream")
    projects = upstream["projects"]
    try:
        if index.unreachable:
            raise NetworkError
        with ThreadPoolExecutor() as pool:
            pages: list[Mapping[str, Any]] = list(pool.map(lambda project: index.files(project, max_age), projects))
    except NetworkError as error:
        if not index.unreachable:
            progress.note(f"Planning from the wheels known so far: {error}")
        index.unreachable = True
        known = {entry["filename"]: {"sha256": digest} for digest, entry in snapshot.shipped().items()}
        pages = [known if (cached := index.cached_files(project)) is None else cached for project in projects]

    known_hashes = {entry["filename"]: digest for digest, entry in snapshot.shipped().items()}
    files, unhashed = [], []
    for (project, releases), page in zip(projects.items(), pages, strict=True):
        for filename, entry in page.items():
            name = wheel_names.parse(filename)
            if (
                name
                and name.project == project
                and name.python
                and not entry.get("yanked")
                and versions.within(name.version, f"{releases},>={upstream['oldest_release']}")
                and versions.within(name.python, f">={upstream['oldest_python']}")
            ):
                if digest := entry["sha256"] or known_hashes.get(filename):
                    files.append(WheelFile(filename, digest))
                else:
                    unhashed.append(filename)
    if unhashed:
        progress.note(f"Leaving out {len(unhashed)} wheels for which the index gives no sha256, such as {unhashed[0]}")
    return Catalog(files, index)
