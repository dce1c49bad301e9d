"""What a wheel's file name says."""

import functools
import re
from dataclasses import dataclass

from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from tf_factory.model import platforms


@dataclass(frozen=True)
class WheelName:
    project: str
    version: str
    python: str | None
    platform: str | None
    pure: bool


def installs_on(filename: str, platform: platforms.Platform, python: str) -> bool:
    """Whether pip would take the wheel there."""
    major, minor = map(int, python.split("."))
    interpreter = f"cp{major}{minor}"
    for tag in parse_wheel_filename(filename)[3]:
        is_universal = platform.system == "Darwin" and tag.platform.endswith("_universal2")
        if tag.platform == "any" or is_universal or platforms.for_wheel_tag(tag.platform) == platform:
            own = cpython_tags((major, minor), [interpreter + "m" * (minor < 8)], [tag.platform])
            if tag in {*own, *compatible_tags((major, minor), interpreter, [tag.platform])}:
                return True
    return False


@functools.cache
def parse(filename: str) -> WheelName | None:
    if not re.fullmatch(r"[\w.+!-]+", filename, re.ASCII):
        return None
    try:
        project, version, _, tags = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return None
    tag = max(tags, key=str)
    # Free-threaded and UCS-2 builds have other ABI tags, and conda's default Python cannot load them.
    cpython = re.fullmatch(r"cp(\d)(\d+)m?u?", tag.abi)
    platform = platforms.for_wheel_tag(tag.platform)
    return WheelName(
        project=project,
        version=version.public,
        python=f"{cpython[1]}.{cpython[2]}" if cpython else None,
        platform=platform.name if platform else None,
        pure=tag.platform == "any" and tag.interpreter.startswith("py3"),
    )
