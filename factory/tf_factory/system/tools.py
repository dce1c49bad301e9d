"""Builders, compilers and other programs from conda-forge, each in an environment of its own in the cache."""

import shutil
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tf_factory.model.errors import FactoryError, Interrupted
from tf_factory.system import progress, storage

_installing = threading.Lock()


def _place(specs: Sequence[str]) -> Path:
    return storage.cache("tools") / f"{specs[0].split()[0]}-{storage.value_digest(sorted(specs))[:8]}"


def is_installed(specs: Sequence[str]) -> bool:
    return (_place(specs) / ".ready").exists()


def prefix(specs: Sequence[str]) -> Path:
    """Of an environment with these packages for this machine, made on first use."""
    folder = _place(specs)
    ready = folder / ".ready"
    if not ready.exists():
        from tf_factory.model import platforms
        from tf_factory.system import conda

        with _installing, storage.exclusive(folder.with_name(f"{folder.name}.lock"), f"the tool {specs[0]}"):
            if not ready.exists():
                with progress.step(f"Install {', '.join(specs)} from conda-forge"):
                    shutil.rmtree(folder, ignore_errors=True)
                    platform = platforms.host().name
                    conda.install(conda.solve(specs, platform=platform), folder, platform)
                ready.touch()
    return folder


def mending(used: Iterable[Sequence[str]], job: Callable[[], None]) -> None:
    """Runs `job`, and once more if it failed with a damaged tool. Hashing the tools each time would take seconds."""
    from tf_factory.system import conda

    def installed(specs: Sequence[str]) -> int | None:
        return ready.stat().st_mtime_ns if (ready := _place(specs) / ".ready").exists() else None

    before = {tuple(specs): prefix(specs) and installed(specs) for specs in used}
    try:
        job()
    except Interrupted:
        raise
    except (FactoryError, FileNotFoundError, PermissionError):
        with _installing:
            for specs, when in before.items():
                if installed(specs) == when and conda.evict_damaged(_place(specs)):
                    (_place(specs) / ".ready").unlink()
        # Another job may have been the one to notice.
        if all(installed(specs) == when for specs, when in before.items()):
            raise
        job()
