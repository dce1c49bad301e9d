"""What ELF, Mach-O and PE files need and offer."""

import contextlib
import hashlib
import re
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from tf_factory.model import versions

# Libraries, and programs, which have no suffix.
NATIVE_NAME = re.compile(r"(\.(so(\.\d+)*|dylib|dll|pyd)|/[a-z_][\w-]*)$")
_C_API_PREFIXES = (b"TF_", b"TFE_")
_PYTHON_PREFIXES = (b"Py", b"_Py")
_ELF_SECTIONS = ("SHT_DYNAMIC", "SHT_DYNSYM", "SHT_GNU_verneed", "SHT_GNU_verdef", "SHT_GNU_versym")


@dataclass(frozen=True)
class Binary:
    """Plain values only, so that it can be cached as JSON."""

    system: str
    machine: str
    needed: list[str]
    soname: str | None = None
    os_floor: str | None = None  # glibc or macOS
    glibcxx: str | None = None
    c_api: dict[str, str] = field(default_factory=dict)  # exported function -> symbol version, or ""
    search_path: str | None = None
    search_path_offset: int = 0
    search_path_is_first: bool = False  # an RPATH comes before LD_LIBRARY_PATH, and a RUNPATH after it
    executable_stack: bool = False
    # Edits as [offset, hex] that clear the executable stack, and that let it load without Python.
    stack_edits: list[tuple[int, str]] = field(default_factory=list)
    symbol_edits: list[tuple[int, str]] = field(default_factory=list)
    signature_valid: bool = False


class UnreadableBinary(Exception):
    pass


def read(path: Path) -> Binary | None:
    """None for a file that is not native code."""
    with path.open("rb") as stream:
        magic = stream.read(4)
        try:
            if magic == b"\x7fELF":
                return _read_elf(stream)
            if magic in (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"):
                return _read_macho(path, stream)
            return _read_pe(path) if magic.startswith(b"MZ") else None
        except (OSError, MemoryError):
            raise
        except Exception as error:  # the three parsers raise all sorts on a damaged file
            raise UnreadableBinary(str(error)) from error


def _read_elf(stream: BinaryIO) -> Binary:
    from elftools.elf.elffile import ELFFile

    elf: Any = ELFFile(stream)
    machine = elf["e_machine"].removeprefix("EM_").lower()
    # Making a section parses it, which for the hash table of half a million symbols takes long.
    kinds = (elf._get_section_header(number)["sh_type"] for number in range(elf.num_sections()))
    sections = {kind: elf.get_section(number) for number, kind in enumerate(kinds) if kind in _ELF_SECTIONS}
    if elf.elfclass != 64 or not elf.little_endian or "SHT_DYNAMIC" not in sections:
        return Binary("Linux", machine, [])
    tags = list(sections["SHT_DYNAMIC"].iter_tags())
    values = {tag.entry.d_tag: tag for tag in tags}
    strings = elf.get_section(sections["SHT_DYNAMIC"]["sh_link"])
    search = values.get("DT_RUNPATH") or values.get("DT_RPATH")

    wanted = []
    if "SHT_GNU_verneed" in sections:
        wanted = [version.name for _, each in sections["SHT_GNU_verneed"].iter_versions() for version in each]

    def newest(family: str) -> str | None:
        found = [match[1] for name in wanted if (match := re.fullmatch(family + r"_([\d.]+)", name))]
        return max(found, key=versions.parse, default=None)

    stack_edits = [
        (elf["e_phoff"] + index * elf["e_phentsize"] + 4, struct.pack("<I", segment["p_flags"] & ~1).hex())
        for index, segment in enumerate(map(elf._get_segment_header, range(elf.num_segments())))
        if segment["p_type"] == "PT_GNU_STACK" and segment["p_flags"] & 1
    ]
    c_api, symbol_edits = _scan_symbols(sections, strings.data())
    return Binary(
        system="Linux",
        machine=machine,
        needed=[tag.needed for tag in tags if tag.entry.d_tag == "DT_NEEDED"],
        soname=values["DT_SONAME"].soname if "DT_SONAME" in values else None,
        os_floor=newest("GLIBC"),
        glibcxx=newest("GLIBCXX"),
        c_api=c_api,
        search_path=strings.get_string(search.entry.d_val) if search else None,
        search_path_offset=strings["sh_offset"] + search.entry.d_val if search else 0,
        search_path_is_first="DT_RUNPATH" not in values,
        executable_stack=bool(stack_edits),
        stack_edits=stack_edits,
        symbol_edits=symbol_edits,
    )


def _scan_symbols(sections: dict[str, Any], strings: bytes) -> tuple[dict[str, str], list[tuple[int, str]]]:
    """Unpacks the table itself: pyelftools needs a minute for the half million symbols of TensorFlow."""
    table = sections["SHT_DYNSYM"]
    version_names, version_of = {}, memoryview(b"").cast("H")
    if "SHT_GNU_verdef" in sections:
        version_of = memoryview(sections["SHT_GNU_versym"].data()).cast("H")
        definitions = sections["SHT_GNU_verdef"].iter_versions()
        version_names = {entry["vd_ndx"]: next(names).name for entry, names in definitions if entry["vd_ndx"] > 1}
    local, strong, weak, function, hidden = 0, 1, 2, 2, 2
    first_global = table["sh_info"]
    c_api, edits = {}, []
    for index, (name, info, section) in enumerate(struct.iter_unpack("<IBxH16x", table.data())):
        binding, kind = info >> 4, info & 15
        if binding == local:
            if index >= first_global:  # a stray that makes ld warn
                edits.append((table["sh_offset"] + 24 * index + 4, bytes([strong << 4 | kind, hidden]).hex()))
        elif section == 0:
            if binding == strong and strings.startswith(_PYTHON_PREFIXES, name):
                edits.append((table["sh_offset"] + 24 * index + 4, bytes([weak << 4 | kind]).hex()))
        elif kind == function and strings.startswith(_C_API_PREFIXES, name):
            symbol = strings[name : strings.index(0, name)].decode(errors="replace")
            c_api[symbol] = version_names.get(version_of[index], "") if version_names else ""
    return c_api, edits


def _read_macho(path: Path, stream: BinaryIO) -> Binary:
    from macholib import mach_o
    from macholib.MachO import MachO

    header = MachO(str(path), allow_unknown_load_commands=True).headers[0]
    needed, search, soname, floor, signed, c_api = [], [], None, None, False, {}
    for load, command, data in header.commands:
        if load.cmd in (mach_o.LC_LOAD_DYLIB, mach_o.LC_REEXPORT_DYLIB):
            needed.append(data.partition(b"\0")[0].decode())
        elif load.cmd == mach_o.LC_RPATH:
            search.append(data.partition(b"\0")[0].decode())
        elif load.cmd == mach_o.LC_ID_DYLIB:
            soname = data.partition(b"\0")[0].decode()
        elif load.cmd in (mach_o.LC_BUILD_VERSION, mach_o.LC_VERSION_MIN_MACOSX):
            packed = command.minos if load.cmd == mach_o.LC_BUILD_VERSION else command.version
            floor = f"{packed >> 16}.{packed >> 8 & 255}"
        elif load.cmd == mach_o.LC_SYMTAB:
            stream.seek(header.offset + command.stroff)
            strings = stream.read(command.strsize)
            stream.seek(header.offset + command.symoff)
            for name, kind in struct.iter_unpack("<IB11x", stream.read(16 * command.nsyms)):
                if kind == mach_o.N_SECT | mach_o.N_EXT and strings.startswith(_C_API_PREFIXES, name + 1):
                    c_api[strings[name + 1 : strings.index(0, name)].decode(errors="replace")] = ""
        elif load.cmd == mach_o.LC_CODE_SIGNATURE:
            stream.seek(header.offset + command.dataoff)
            signature = stream.read(command.datasize)
            stream.seek(header.offset)
            signed = _pages_match(signature, stream)
    machine = {0x0100000C: "aarch64", 0x01000007: "x86_64"}.get(header.header.cputype, "another processor")
    return Binary(
        "Darwin", machine, needed, soname, floor, c_api=c_api, search_path=":".join(search), signature_valid=signed
    )


def _pages_match(signature: bytes, code: BinaryIO) -> bool:
    """Whether each page has the hash that the code directory holds, which is what the kernel checks."""
    (count,) = struct.unpack_from(">I", signature, 8)
    directory = signature[dict(struct.iter_unpack(">II", signature[12 : 12 + 8 * count]))[0] :]
    start, _, _, pages, limit, size, kind, _, page_shift = struct.unpack_from(">5I4B", directory, 16)
    algorithm = hashlib.sha1 if kind == 1 else hashlib.sha256
    return all(
        algorithm(code.read(min(1 << page_shift, limit - (page << page_shift)))).digest()[:size]
        == directory[start + page * size : start + (page + 1) * size]
        for page in range(pages)
    )


def _read_pe(path: Path) -> Binary:
    import pefile

    with contextlib.closing(pefile.PE(str(path), fast_load=True)) as image:
        imports = pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]
        image.parse_data_directories([imports], import_dllnames_only=True)
        needed = [entry.dll.decode() for entry in getattr(image, "DIRECTORY_ENTRY_IMPORT", [])]
        machine = {0x8664: "x86_64", 0xAA64: "aarch64"}.get(image.FILE_HEADER.Machine, "another processor")
    return Binary("Windows", machine, needed)
