"""Runs in conda-build's or boa's process. A packaging recipe needs no environment, so nothing is solved."""

import subprocess
from typing import Any
from unittest import mock


def _without_statistics(command: list[str], **options: Any) -> mock.Mock:
    nothing = dict.fromkeys(("elapsed", "disk", "processes", "cpu_user", "cpu_sys", "rss", "vms"), 0)
    return mock.Mock(returncode=subprocess.call(command, **options), **nothing)


def prepare() -> None:
    from conda_build import build, environ, utils

    # boa would load its channels even with nothing to solve.
    solve = environ.get_package_records
    environ.get_package_records = lambda prefix, specs, *more, **rest: specs and solve(prefix, specs, *more, **rest)
    # To gather statistics, it looks in on a script only every two seconds.
    utils.PopenWrapper = _without_statistics
    # The output folder is thrown away, so an index of it has no reader.
    build._delegated_update_index = lambda *_, **__: None
    build.get_build_index = environ.get_build_index = lambda *_, **__: ({}, 0, None)
