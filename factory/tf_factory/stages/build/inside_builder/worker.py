"""Imports the builder once, which takes seconds, and forks it for each recipe.

Each message on the socket that is its input is a command line, with a log and a pipe for the exit status. When the
input ends, because the factory finished or was killed, it takes every process that it started along.
"""

import contextlib
import gc
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn


def run(builder: Callable[[], int | None], command: list[str], log: int, answer: int) -> NoReturn:
    status: object = 1
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.set_inheritable(answer, False)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        sys.argv = command
        status = builder()
    except SystemExit as stop:
        status = stop.code
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(OSError):
            os.write(answer, str(status or 0).encode())
        os._exit(0)


def replace(owner: object, name: str, replacement: object) -> object:
    """Setting an attribute that is gone would change nothing, and nobody would notice."""
    if not hasattr(owner, name):
        where = getattr(owner, "__name__", owner)
        sys.exit(f"error: this builder has no {where}.{name} for tf-factory to replace, so it is not a tested version")
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    return original


def main(entry_point: str, *replacements: str) -> NoReturn:
    """Without an entry point, the builder is not Python, and each command is a program."""
    gc.set_threshold(100_000)
    builder = pkgutil.resolve_name(entry_point) if entry_point else lambda: subprocess.call(sys.argv)
    sys.path.append(str(Path(__file__).parent))
    for name in replacements:
        pkgutil.resolve_name(name)(replace)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    jobs = socket.socket(fileno=0)
    while True:
        message, files, _, _ = socket.recv_fds(jobs, 1 << 16, 2)
        if not message:
            os.killpg(0, signal.SIGKILL)
        if os.fork() == 0:
            run(builder, json.loads(message), *files)
        for file in files:
            os.close(file)


if __name__ == "__main__":
    main(*sys.argv[1:])
