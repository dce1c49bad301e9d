"""Entry points, as scripts that work wherever the prefix is."""

import configparser
import importlib.resources
import io
import re
import zipfile
from collections.abc import Iterator

from installer.utils import parse_entrypoints

from tf_factory.formats.wheel.archive import Wheel
from tf_factory.model.errors import InputError
from tf_factory.model.package import Contents
from tf_factory.model.platforms import Platform
from tf_factory.model.resources import table

# A shebang cannot be relative, so sh starts the Python that lies beside the script. Python sees a string.
_POSIX_HEAD = """#!/bin/sh
'''exec' "$(dirname -- "$(readlink -f -- "$0")")/python" "$0" "$@"
' '''
"""


def entry_points(wheel: Wheel) -> Iterator[tuple[str, str, str]]:
    """Name, module and function of each script. Those of other projects' modules belong to those projects."""
    path = f"{wheel.dist_info}/entry_points.txt"
    try:
        listed = list(parse_entrypoints(wheel.text(path))) if path in wheel.members else []
    except (AssertionError, configparser.Error) as error:
        raise InputError(f"{wheel.filename} has an entry_points.txt that cannot be read") from error
    for name, module, function, _ in listed:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise InputError(f"{wheel.filename} has an entry point whose name is not a file name: {name!r}")
        if f"{module.partition('.')[0]}/__init__.py" in wheel.members:
            yield name, module, function


def add_script(contents: Contents, platform: Platform, name: str, module: str, function: str) -> None:
    body = f"import sys\n\nfrom {module} import {function.partition('.')[0]}\n\nsys.exit({function}())\n"
    if name in table("python")["entry_points"]["run_as_module"]:
        body = f"import runpy\n\nrunpy.run_module({module!r}, run_name='__main__')\n"
    if platform.system != "Windows":
        contents.write[f"bin/{name}"] = _POSIX_HEAD + body
        contents.executables.append(f"bin/{name}")
        return
    # This launcher reads a shebang and a zip archive from its own end, and fills in <launcher_dir> itself.
    launcher = importlib.resources.files("installer").joinpath("_scripts", "t64.exe").read_bytes()
    shebang = b"#!<launcher_dir>\\..\\python.exe\r\n"
    contents.write_hex[f"Scripts/{name}.exe"] = (launcher + shebang + _zipped_main(body)).hex()


def _zipped_main(body: str) -> bytes:

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("__main__.py"), body)  # a fixed date keeps the hash fixed
    return buffer.getvalue()
