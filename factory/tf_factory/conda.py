"""Solving and installing with rattler, so that the user's own conda is never touched."""

import asyncio
import contextlib
import functools
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import rattler
import rattler.exceptions

from tf_factory import console, settings, storage
from tf_factory.errors import FactoryError, NetworkError

_installing_tool = threading.Lock()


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
) -> list[rattler.RepoDataRecord]:
    """`virtual` describes the machine, and defaults to this one. `channel` has strict priority over conda-forge."""
    subdirs = [rattler.Subdir(platform), rattler.Subdir("noarch")]
    sources: list[rattler.Channel | rattler.SparseRepoData] = [_conda_forge()]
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
        raise NetworkError(f"cannot reach conda-forge; check the network and conda's mirror: {error}") from error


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
            raise FactoryError(f"cannot install into {prefix}: {error}") from error


@contextlib.contextmanager
def _evicting(cache: Path, records: Iterable[rattler.RepoDataRecord]) -> Iterator[None]:
    try:
        yield
    finally:
        for record in records:
            name = f"{record.name.normalized}-{record.version}-{record.build}"
            shutil.rmtree(cache / name, ignore_errors=True)
            (cache / f"{name}.lock").unlink(missing_ok=True)


def tool(specs: Sequence[str]) -> Path:
    """The prefix of an environment with these packages for this machine, made on first use."""
    name = rattler.MatchSpec(specs[0]).name.normalized
    prefix = storage.cache("tools") / f"{name}-{storage.value_digest(sorted(specs))[:8]}"
    ready = prefix / ".ready"
    if not ready.exists():
        with _installing_tool, storage.exclusive(prefix.with_name(f"{prefix.name}.lock"), f"the tool {name}"):
            if not ready.exists():
                with console.step(f"Install {', '.join(specs)} from conda-forge"):
                    shutil.rmtree(prefix, ignore_errors=True)
                    platform = str(rattler.Subdir.current())
                    install(solve(specs, platform=platform), prefix, platform)
                ready.touch()
    return prefix
