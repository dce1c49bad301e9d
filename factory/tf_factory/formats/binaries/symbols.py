"""The symbols that a library offers, and those that it may need from TensorFlow."""

import contextlib
import re
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from tf_factory.model import runtime_libraries
from tf_factory.model.binary import Binary

# C++ outside the standard library, the C API, and the CUDA runtime, which only CUDA builds have inside them.
# Plain C names are the system's, which libraries often use without linking.
_TENSORFLOWS = re.compile(rb"_?(_Z(?!(T[VIS])?N?K?(S[tsoiad]|10__cxxabiv1|9__gnu_cxx)|n[wa]|d[la])|TFE?_|_*cuda)|\?")


class Symbols(NamedTuple):
    offered: set[bytes]
    needed: set[bytes]


def read(path: Path, binary: Binary) -> Symbols:
    with path.open("rb") as stream:
        offered, needed = {"Linux": _elf, "Darwin": _macho, "Windows": _pe}[binary.system](path, stream)
    return Symbols(offered, set(filter(_TENSORFLOWS.match, needed)))


def _comes_with_the_environment(library: str) -> bool:
    return runtime_libraries.is_system_library(library) or bool(runtime_libraries.runtime_packages(library))


def _elf(path: Path, stream: BinaryIO) -> Symbols:
    """The system's libraries give their symbols versions, by which a reference names its library."""
    from elftools.elf.elffile import ELFFile

    elf: Any = ELFFile(stream)
    found = Symbols(set(), set())
    for table in elf.iter_sections("SHT_DYNSYM"):
        strings = table.stringtable.data()
        version_of = next((memoryview(each.data()).cast("H") for each in elf.iter_sections("SHT_GNU_versym")), None)
        of_system = {
            version["vna_other"]
            for section in elf.iter_sections("SHT_GNU_verneed")
            for library, wanted in section.iter_versions()
            for version in wanted
            if _comes_with_the_environment(library.name)
        }
        for index, (start, info, section) in enumerate(struct.iter_unpack("<IBxH16x", table.data())):
            name, is_strong = strings[start : strings.index(0, start)], info >> 4 == 1
            if section:
                found.offered.add(name)
            elif is_strong and not (version_of and version_of[index] in of_system):
                found.needed.add(name)
    return found


def _macho(path: Path, stream: BinaryIO) -> Symbols:
    from macholib import mach_o
    from macholib.MachO import MachO

    header = MachO(str(path), allow_unknown_load_commands=True).headers[0]
    loads = (mach_o.LC_LOAD_DYLIB, mach_o.LC_LOAD_WEAK_DYLIB, mach_o.LC_REEXPORT_DYLIB)
    libraries = [data.partition(b"\0")[0].decode() for load, _, data in header.commands if load.cmd in loads]
    of_system = {number for number, library in enumerate(libraries, 1) if _comes_with_the_environment(library)}
    found = Symbols(set(), set())
    for command in (command for load, command, _ in header.commands if load.cmd == mach_o.LC_SYMTAB):
        stream.seek(header.offset + command.stroff)
        strings = stream.read(command.strsize)
        stream.seek(header.offset + command.symoff)
        for start, kind, flags in struct.iter_unpack("<IBxH8x", stream.read(16 * command.nsyms)):
            name = strings[start : strings.index(0, start)]
            if kind == mach_o.N_SECT | mach_o.N_EXT:
                found.offered.add(name)
            elif kind == mach_o.N_UNDF | mach_o.N_EXT and flags >> 8 not in of_system and not flags & mach_o.N_WEAK_REF:
                found.needed.add(name)
    return found


def _pe(path: Path, stream: BinaryIO) -> Symbols:
    import pefile

    with contextlib.closing(pefile.PE(str(path), fast_load=True, max_symbol_exports=1 << 16)) as image:
        image.parse_data_directories(
            [pefile.DIRECTORY_ENTRY[f"IMAGE_DIRECTORY_ENTRY_{it}"] for it in ("IMPORT", "EXPORT")]
        )
        exports = image.DIRECTORY_ENTRY_EXPORT.symbols if hasattr(image, "DIRECTORY_ENTRY_EXPORT") else []
        libraries = (each for each in getattr(image, "DIRECTORY_ENTRY_IMPORT", []) if b"tensorflow" in each.dll.lower())
        return Symbols(
            {each.name for each in exports}, {it.name for each in libraries for it in each.imports if it.name}
        )
