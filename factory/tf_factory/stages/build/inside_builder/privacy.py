"""Keeps conda-build from describing the builder's environment and mirrors in a package's about.json."""

import types
from collections.abc import Callable

from conda_build import build

Replace = Callable[[object, str, object], object]


def hide_environment(replace: Replace) -> None:
    replace(build, "PrefixData", lambda _: types.SimpleNamespace(iter_records=list))
    replace(build, "sanitize_channel", lambda _: "conda-forge")
