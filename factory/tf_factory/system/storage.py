"""The cache folder, and writing files so that no reader sees half of one."""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import filelock
import platformdirs

from tf_factory.system import progress


def cache(area: Literal["downloads", "tools", "work"], *parts: str) -> Path:
    root = os.environ.get("TF_FACTORY_CACHE") or platformdirs.user_cache_dir("tf-factory")
    folder = Path(root, area, *parts).expanduser().resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextlib.contextmanager
def scratch(purpose: str) -> Iterator[Path]:
    """A folder in the cache that goes away afterwards, or with the next run if this one is killed."""
    parent = cache("work", "scratch")
    with filelock.FileLock(parent.with_suffix(".lock")):
        for abandoned in parent.iterdir():
            with contextlib.suppress(filelock.Timeout), filelock.FileLock(abandoned / ".in-use", timeout=0):
                shutil.rmtree(abandoned, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{purpose}-", dir=parent))
        in_use = filelock.FileLock(folder / ".in-use")
        in_use.acquire()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        in_use.release()


@contextlib.contextmanager
def exclusive(lock_file: Path, what: str) -> Iterator[None]:
    lock = filelock.FileLock(lock_file)
    try:
        lock.acquire(timeout=2)
    except filelock.Timeout:
        progress.note(f"Waiting for another job that is using {what}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name to write to, which becomes `path` in one step."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object, indent: int | None = None) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(value, indent=indent, sort_keys=True) + "\n", encoding="utf-8")


def read_cached_json(path: Path) -> Any:
    """None for an entry that is absent or damaged: either way it is made again."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


def value_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
