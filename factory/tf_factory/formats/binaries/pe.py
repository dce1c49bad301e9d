"""PE files: the libraries of Windows."""

import contextlib
from pathlib import Path

import pefile

from tf_factory.model.binary import Binary


def read(path: Path) -> Binary:
    with contextlib.closing(pefile.PE(str(path), fast_load=True)) as image:
        imports = pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]
        image.parse_data_directories([imports], import_dllnames_only=True)
        needed = [entry.dll.decode() for entry in getattr(image, "DIRECTORY_ENTRY_IMPORT", [])]
        machine = {0x8664: "x86_64", 0xAA64: "aarch64"}.get(image.FILE_HEADER.Machine, "another processor")
    return Binary("Windows", machine, tuple(needed))
