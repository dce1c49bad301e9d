"""Makes up a wheel around files that came some other way, so that one reader serves them too."""

import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO


def write(target: Path | BinaryIO, members: Mapping[str, str | Path]) -> None:
    """Each member is a text or a file. None gets a date, so the same members give the same wheel."""
    with zipfile.ZipFile(target, "w") as wheel:
        for name, content in members.items():
            if isinstance(content, str):
                wheel.writestr(zipfile.ZipInfo(name), content)
                continue
            with content.open("rb") as source, wheel.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                shutil.copyfileobj(source, member, 1 << 20)
