"""Solving and installing with rattler, so that the user's own conda is never touched."""

import asyncio
import contextlib
import functools
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import rattler
import rattler.exceptions
from rattler import package_streaming

from tf_factory.model.errors import FactoryError, InputError, NetworkError
from tf_factory.system import logs, progress, settings, storage

_SYSTEMS = {"__glibc": ("2.17", "2.28", "2.34"), "__osx": ("11.0", "12.0", "14.0"), "__win": ()}


class Unsolvable(FactoryError):
    pass


@functools.cache
def _conda_forge() -> rattler.Channel:
    return rattler.Channel(settings.conda_forge_url() or "conda-forge")


@functools.cache
def _gateway() -> rattler.Gateway:
    return rattler.Gateway(storage.cache("downloads", "repodata"), client=rattler.Client.default_client())


def solve(
    specs: Iterable[str],
    *,
    platform: str,
    virtual: Mapping[str, str] | None = None,
    channel: Path | None = None,
    constraints: Iterable[str] = (),
    with_conda_forge: bool = True,
) -> list[rattler.RepoDataRecord]:
    """`virtual` describes the machine, and defaults to this one. `channel` has strict priority over conda-forge."""
    subdirs = [rattler.Subdir(platform), rattler.Subdir("noarch")]
    sources: list[rattler.Channel | rattler.SparseRepoData] = [_conda_forge()] if with_conda_forge else []
    if channel:
        # Read afresh each time: the gateway would remember a folder's earlier index.
        ours = rattler.Channel(channel.resolve().as_uri())
        indexes = (channel / str(subdir) / "repodata.json" for subdir in subdirs)
        sources[:0] = [rattler.SparseRepoData(ours, path.parent.name, path) for path in indexes if path.exists()]
    packages = (
        _host_virtual_packages()
        if virtual is None
        else [
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
            for name, version in virtual.items()
        ]
    )
    specs = list(specs)
    try:
        solving = rattler.solve(
            sources, specs, _gateway(), subdirs, virtual_packages=packages, constraints=list(constraints)
        )
        return asyncio.run(solving)
    except rattler.exceptions.SolverError as error:
        raise Unsolvable(f"cannot solve {', '.join(specs)} for {platform}: {error}") from error
    except rattler.exceptions.GatewayError as error:
        raise NetworkError(
            f"cannot reach conda-forge; check the network and conda's mirror: {logs.scrubbed(str(error))}"
        ) from error


def solve_for_oldest(
    specs: Sequence[str], platform: str, channel: Path | None = None, constraints: Iterable[str] = ()
) -> list[rattler.RepoDataRecord]:
    """For packages that go to other machines: clusters run old systems."""
    machine = any_machine(platform)
    (system,) = machine.keys() & _SYSTEMS.keys()

    def solve_for(version: str) -> list[rattler.RepoDataRecord]:
        virtual = machine | {system: version}
        return solve(specs, platform=platform, virtual=virtual, channel=channel, constraints=constraints)

    for version in _SYSTEMS[system]:
        with contextlib.suppress(Unsolvable):
            return solve_for(version)
    return solve_for(machine[system])


def spec(text: str) -> str:
    try:
        rattler.MatchSpec(text)
    except rattler.exceptions.InvalidMatchSpecError as error:
        raise InputError(f"{text!r} is not a conda spec: {error}") from error
    return text.strip()


def download(record: rattler.RepoDataRecord) -> Path:
    """The package's own file, which installing does not keep."""
    file = storage.cache("downloads", "conda-files") / Path(record.file_name).name
    algorithm, expected = ("sha256", record.sha256) if record.sha256 else ("md5", record.md5 or b"")
    if not file.exists() or storage.file_digest(file, algorithm) != expected.hex():
        with storage.replacing(file) as partial:
            try:
                if record.url.startswith("file:"):
                    shutil.copyfile(url2pathname(urlsplit(record.url).path), partial)
                else:
                    client = rattler.Client.default_client()
                    asyncio.run(package_streaming.download_to_path(client, record.url, partial))
            except Exception as error:  # rattler has no class of its own for these
                raise NetworkError(f"cannot download {record.file_name}: {logs.scrubbed(str(error))}") from error
            if storage.file_digest(partial, algorithm) != expected.hex():
                raise NetworkError(f"{record.file_name} arrived with another {algorithm} than conda-forge's index has")
    return file


def any_machine(platform: str) -> dict[str, str]:
    """The virtual packages of a machine new enough for anything, so that an answer does not depend on this one."""
    linux = {"__unix": "0", "__linux": "99", "__glibc": "2.99"}
    return {"linux": linux, "osx": {"__unix": "0", "__osx": "99"}, "win": {"__win": "99"}}[platform.partition("-")[0]]


def _host_virtual_packages() -> list[rattler.GenericVirtualPackage]:
    """Without `__cuda`: nothing that the factory installs depends on having a driver."""
    overrides = rattler.VirtualPackageOverrides.from_env()
    detected = (package.into_generic() for package in rattler.VirtualPackage.detect(overrides))
    return [each for each in detected if "cuda" not in each.name.normalized]


def install(records: Sequence[rattler.RepoDataRecord], prefix: Path, platform: str) -> None:
    cache = storage.cache("downloads", "conda")
    # Packages from a folder are ours: gigabytes once unpacked, and not needed again.
    ours = [record for record in records if record.url.startswith("file:")]
    with contextlib.ExitStack() as stack:
        if ours:
            stack.enter_context(storage.exclusive(cache.with_suffix(".lock"), "the package cache"))
            stack.enter_context(_evicting(cache, ours))
        try:
            asyncio.run(
                rattler.install(
                    list(records), prefix, cache, platform=rattler.Subdir(platform),
                    client=rattler.Client.default_client(), show_progress=False, execute_link_scripts=False,
                )
            )  # fmt: skip
        except rattler.exceptions.InstallerError as error:
            raise FactoryError(f"cannot install into {prefix}: {logs.scrubbed(str(error))}") from error


@contextlib.contextmanager
def _evicting(cache: Path, records: Iterable[rattler.RepoDataRecord]) -> Iterator[None]:
    try:
        yield
    finally:
        for record in records:
            _evict(cache / f"{record.name.normalized}-{record.version}-{record.build}")


def _evict(unpacked: Path) -> None:
    shutil.rmtree(unpacked, ignore_errors=True)
    unpacked.with_name(f"{unpacked.name}.lock").unlink(missing_ok=True)


def evict_damaged(prefix: Path) -> bool:
    """Whether any of conda-forge's packages there has a file that is not as it was. The cache drops its copy too."""
    found = False
    for path in prefix.glob("conda-meta/*.json"):
        record = storage.read_cached_json(path)
        if not record or (not record["url"].startswith("file:") and not _intact(record["paths_data"]["paths"], prefix)):
            progress.note(f"The cached {path.stem} is damaged; fetching it again")
            _evict(storage.cache("downloads", "conda") / path.stem)
            found = True
    return found


def _intact(files: Iterable[Mapping[str, str]], prefix: Path) -> bool:
    """Bytecode aside, which Python rewrites."""
    plain = (each for each in files if each["path_type"] == "hardlink" and not each["_path"].endswith(".pyc"))
    expected = {prefix / each["_path"]: each.get("sha256_in_prefix") or each.get("sha256") for each in plain}
    return all(file.is_file() and sha256 in (None, storage.file_digest(file)) for file, sha256 in expected.items())
