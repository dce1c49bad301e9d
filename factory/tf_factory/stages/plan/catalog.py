"""Which TensorFlow wheels exist, and what each is."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tf_factory.formats import snapshot
from tf_factory.formats.snapshot import KnownWheel
from tf_factory.model import versions, wheel_names
from tf_factory.model.errors import InputError, Unreachable
from tf_factory.model.resources import table
from tf_factory.model.values import value_digest
from tf_factory.model.wheel import WheelFacts, WheelFile
from tf_factory.system import progress, storage
from tf_factory.system.package_index import FRESH_SECONDS, IndexEntry, PackageIndex

Place = tuple[str, str]  # platform, Python


class Catalog:
    def __init__(
        self, files: Iterable[WheelFile], index: PackageIndex, yanked: Mapping[str, IndexEntry] | None = None
    ) -> None:
        self._index = index
        self._facts: dict[str, WheelFacts | None] = {}
        self.releases: dict[str, dict[Place, list[WheelFile]]] = defaultdict(lambda: defaultdict(list))
        for file in files:
            name = wheel_names.parse(file.filename)
            if name and name.platform and name.python:
                self.releases[name.version][name.platform, name.python].append(file)
        self.releases = {release: dict(self.releases[release]) for release in sorted(self.releases, key=versions.parse)}
        # For each release and place, a sentence on the wheel that its makers took back.
        self.yanked: dict[str, dict[Place, str]] = defaultdict(dict)
        for filename, entry in (yanked or {}).items():
            if (name := wheel_names.parse(filename)) and name.platform and name.python:
                reason = f" ({entry.yanked_reason})" if entry.yanked_reason else ""
                self.yanked[name.version][name.platform, name.python] = f"was yanked from the package index{reason}"

    def facts(self, file: WheelFile) -> WheelFacts | None:
        """None for a wheel without native code."""
        if file.sha256 not in self._facts:
            known = snapshot.shipped().get(file.sha256)
            self._facts[file.sha256] = (known if known and known.filename == file.filename else self._read(file)).facts
        return self._facts[file.sha256]

    def pythons(self, release: str) -> list[str]:
        return sorted({python for _, python in self.releases[release]}, key=versions.parse)

    def is_known(self, file: WheelFile) -> bool:
        return file.sha256 in self._facts or file.sha256 in snapshot.shipped()

    def _read(self, file: WheelFile) -> KnownWheel:
        cached = storage.downloads("wheel-facts") / value_digest(file.pin().to_json())
        if not (known := storage.read_cached(cached, KnownWheel)):
            from tf_factory.formats.wheel import remote

            known = KnownWheel(file.filename, remote.facts_of(file, self._index))
            storage.write_json(cached, known.to_json())
        return known


def of_local_wheels(paths: Sequence[Path], index: PackageIndex) -> Catalog:
    for path in paths:
        if not path.is_file():
            raise InputError(f"there is no wheel at {path}")
        if not (name := wheel_names.parse(path.name)) or not name.platform or not name.python:
            raise InputError(f"{path.name} is not named like a CPython wheel for a platform that we package")
    return Catalog((WheelFile(path.name, storage.file_digest(path), path.resolve()) for path in paths), index)


def _pages(projects: Sequence[str], index: PackageIndex, max_age: float) -> list[dict[str, IndexEntry]]:
    """With no network, the pages that were last seen will do, or else the snapshot. An index that refuses will not."""
    if not index.unreachable:
        try:
            with ThreadPoolExecutor() as pool:
                return list(
                    pool.map(lambda project: index.files(project, 0 if index.must_answer else max_age), projects)
                )
        except Unreachable as error:
            if index.must_answer:
                raise
            progress.note(f"Planning from the wheels known so far: {error}")
            index.unreachable = True
    known = {entry.filename: IndexEntry(digest) for digest, entry in snapshot.shipped().items()}
    return [known if (cached := index.cached_files(project)) is None else cached for project in projects]


def of_index(index: PackageIndex, max_age: float = FRESH_SECONDS) -> Catalog:
    """The official wheels."""
    upstream = table("upstream")
    projects = upstream["projects"]
    known_hashes = {entry.filename: digest for digest, entry in snapshot.shipped().items()}
    files, yanked, unhashed = [], {}, []
    for (project, releases), page in zip(projects.items(), _pages(list(projects), index, max_age), strict=True):
        for filename, entry in page.items():
            name = wheel_names.parse(filename)
            if (
                name
                and name.project == project
                and name.python
                and versions.within(name.version, f"{releases},>={upstream['oldest_release']}")
                and versions.within(name.python, f">={upstream['oldest_python']}")
            ):
                if entry.yanked:
                    yanked[filename] = entry
                elif digest := entry.sha256 or known_hashes.get(filename):
                    files.append(WheelFile(filename, digest))
                else:
                    unhashed.append(filename)
    if unhashed:
        progress.note(f"Leaving out {len(unhashed)} wheels for which the index gives no sha256, such as {unhashed[0]}")
    return Catalog(files, index, yanked)
