"""Runs in conda-build's or boa's process, which would describe the builder's environment and mirrors in about.json."""

from unittest import mock


def prepare() -> None:
    from conda_build import build

    build.PrefixData = lambda _: mock.Mock(iter_records=list)
    build.sanitize_channel = lambda _: "conda-forge"
