"""Where the dynamic loader looks for a library on this machine."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from tf_factory.model.binary import Binary


class Folder(NamedTuple):
    path: Path
    reason: str  # what sends the loader there


def named_by(variable: str, environment: Mapping[str, str]) -> list[Folder]:
    return [Folder(Path(each), variable) for each in environment.get(variable, "").split(os.pathsep) if each]


@functools.cache
def _system_folders() -> list[Folder]:
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin")
    listed = subprocess.run([ldconfig, "-p"], capture_output=True, text=True, check=False).stdout if ldconfig else ""
    return [Folder(Path(each), "the system") for each in dict.fromkeys(re.findall(r"=> (.*)/", listed))]


def search_order(opener: Binary, opened_from: Path, environment: Mapping[str, str]) -> list[Folder]:
    """The folders that Linux tries when `opener` asks for a library."""
    own = [Folder(Path(each), "its own search path") for each in opener.search_folders(str(opened_from))]
    variable = named_by("LD_LIBRARY_PATH", environment)
    return [*(own + variable if opener.search_path_is_first else variable + own), *_system_folders()]


def find(library: str, order: Iterable[Folder]) -> Folder | None:
    return next((folder for folder in order if (folder.path / library).exists()), None)
