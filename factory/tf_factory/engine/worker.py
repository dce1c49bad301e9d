"""Runs in conda-build's environment. Imports it once, which takes seconds, and forks it for each recipe.

Reads one job a line as JSON, and answers each with the exit status. When the input ends, because the factory
finished or was killed, it takes every process that it started along.
"""

import gc
import json
import os
import select
import signal
import sys
import traceback
from typing import NoReturn


def build(arguments: list[str], log: str) -> NoReturn:
    from conda_build.cli.main_build import execute

    status = 1
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 1)
        os.dup2(1, 2)
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        status = execute(arguments) or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def main() -> None:
    import conda_build.build
    import conda_build.cli.main_build  # noqa: F401
    from conda.base.context import context

    context.plugin_manager.get_cached_solver_backend()
    gc.freeze()
    for line in sys.stdin:
        child_gone, held_by_child = os.pipe()
        if (child := os.fork()) == 0:
            build(**json.loads(line))
        os.close(held_by_child)
        if sys.stdin in select.select([sys.stdin, child_gone], [], [])[0]:
            os.killpg(0, signal.SIGKILL)
        os.close(child_gone)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os._exit(0)  # unloading conda-build takes time, and prints warnings


if __name__ == "__main__":
    main()
