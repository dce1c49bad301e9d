"""Progress on stderr: live bars on a terminal, plain lines in a log."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_HEARTBEAT_SECONDS = 20
_bars_lock = threading.Lock()


def note(message: str) -> None:
    sys.stderr.write(message + "\n")
    sys.stderr.flush()


@functools.cache
def _bars() -> "Progress":
    from rich import console, progress

    columns = [progress.TextColumn("{task.description}", markup=False), progress.BarColumn()]
    return progress.Progress(*columns, progress.TimeElapsedColumn(), console=console.Console(stderr=True))


@contextlib.contextmanager
def _terminal_bar(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    with _bars_lock:
        bars = _bars()
        bars.start()
        task = bars.add_task(title, total=total)
    try:
        yield lambda done: bars.update(task, completed=done)
    finally:
        with _bars_lock:
            bars.remove_task(task)
            if not bars.tasks:
                bars.stop()


@contextlib.contextmanager
def _log_heartbeat(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    finished = threading.Event()
    done = 0

    def update(amount: int) -> None:
        nonlocal done
        done = amount

    def beat() -> None:
        pause = 2
        while not finished.wait(pause):
            note(f"{title} ..." + (f" {done / total:.0%}" if total else ""))
            pause = _HEARTBEAT_SECONDS

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield update
    finally:
        finished.set()


@contextlib.contextmanager
def step(title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Shows a long step. Yields a function that takes how much of `total` is done."""
    started = time.monotonic()
    with (_terminal_bar if sys.stderr.isatty() else _log_heartbeat)(title, total) as update:
        yield update
    note(f"{title}: done in {time.monotonic() - started:.1f} s")
