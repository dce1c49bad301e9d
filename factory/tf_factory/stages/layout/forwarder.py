"""libtensorflow itself, which no wheel has: a small library that hands the C API on to those that implement it.

The API is spread over two libraries, so a symlink to either does not link, and a linker script cannot be dlopened.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tf_factory.stages.layout.draft import Draft
from tf_factory.stages.layout.variant import Variant

# This folder holds links to libtensorflow alone. Compilers are sent here, so no other library shadows the system's.
LINK_FOLDER = "lib/libtensorflow"
# This leads to lib/ when a library is opened through its link there. From lib/ itself it leads nowhere.
FROM_LINK_FOLDER = "$ORIGIN/../libtensorflow/.."
# Upstream's own libtensorflow exported this version, so programs that were linked against it ask for it.
_PUBLIC_VERSION = "VERS_1.0"
_JUMP = {"x86_64": "jmp {}@PLT", "aarch64": "b {}"}
_OLDEST_GLIBC = {"x86_64": "GLIBC_2.2.5", "aarch64": "GLIBC_2.17"}
_TRIPLE = {"x86_64": "x86_64-conda-linux-gnu", "aarch64": "aarch64-conda-linux-gnu"}
_NO_EXECUTABLE_STACK = '.section .note.GNU-stack,"",%progbits'
_IDENTIFIER = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)


def add_forwarder(contents: Draft, variant: Variant) -> None:
    _, soname, real = variant.versioned_names("libtensorflow")
    contents.generated.append(f"lib/{real}")
    add = _add_dylib if variant.platform.system == "Darwin" else _add_elf
    add(contents, variant, soname, f"prefix/lib/{real}")


def _add_dylib(contents: Draft, variant: Variant, soname: str, output: str) -> None:
    floor = max(variant.inspection.binaries[path].os_floor or "11.0" for path in variant.shared_libraries)
    command = ["ld64.lld", "-dylib", "-arch", variant.platform.reported_machine, "-adhoc_codesign", "-o", output]
    command += ["-platform_version", "macos", floor, floor, "-install_name", f"@rpath/{soname}"]
    command += ["-rpath", "@loader_path"]
    for name in sorted(set(variant.shared_libraries.values())):
        command += ["-reexport_library", f"prefix/lib/{name}"]
    contents.commands.append(command)
    contents.tools.add("lld")


def _add_elf(contents: Draft, variant: Variant, soname: str, output: str) -> None:
    machine = variant.platform.machine
    # Small stand-ins with the real sonames and versions spare the linker reading gigabytes.
    stand_ins: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    jumps: dict[str, list[str]] = {}
    for path, name in sorted(variant.shared_libraries.items(), key=lambda item: "framework" in item[0]):
        binary = variant.inspection.binaries[path]
        exports = stand_ins[binary.soname or name]
        for symbol, version in sorted(binary.c_api.items()):
            if symbol in jumps or not all(map(_IDENTIFIER.fullmatch, filter(None, (symbol, version)))):
                continue
            weak = []
            if version:
                exports[version].append(symbol)
            else:
                # A reference without a version would bind to our own jump. One with any other version skips that,
                # and the loader lets an unversioned definition satisfy it. Linkers do not, so it is weak.
                version = _OLDEST_GLIBC[machine]
                stand_ins["libc.so.6"][version].append(symbol)
                weak = [f".weak real_{symbol}"]
            jumps[symbol] = [
                *weak,
                f".symver real_{symbol}, {symbol}@{version}",
                *_function(symbol, _JUMP[machine].format(f"real_{symbol}")),
            ]

    def link(stem: str, lines: Iterable[str], script: str, arguments: Sequence[str]) -> None:
        contents.write[f"work/{stem}.s"] = "\n".join([".text", *lines, _NO_EXECUTABLE_STACK, ""])
        contents.write[f"work/{stem}.map"] = script or "{ local: *; };"
        contents.commands.append([f"{_TRIPLE[machine]}-as", f"{stem}.s", "-o", f"{stem}.o"])
        linker = [f"{_TRIPLE[machine]}-ld", "-shared", "--version-script", f"{stem}.map", f"{stem}.o"]
        contents.commands.append([*linker, *arguments])

    inputs = []
    for number, (name, exports) in enumerate(stand_ins.items()):
        lines = [line for symbols in exports.values() for symbol in symbols for line in _function(symbol, "ret")]
        script = "".join(f"{version} {{ {'; '.join(symbols)}; }};\n" for version, symbols in exports.items())
        inputs.append(f"stand-in-{number}.so")
        link(f"stand-in-{number}", lines, script, [f"-soname={name}", "-o", inputs[-1]])
    link(
        "libtensorflow",
        (line for lines in jumps.values() for line in lines),
        f"{_PUBLIC_VERSION} {{ global: TF_*; TFE_*; }};\n",
        [
            *inputs,
            f"-soname={soname}",
            "--enable-new-dtags",
            "-rpath",
            f"$ORIGIN:{FROM_LINK_FOLDER}",
            "-z",
            "now",
            "-s",
            "-o",
            output,
        ],
    )
    contents.tools.add(f"binutils_impl_{variant.platform.name}")


def _function(name: str, instruction: str) -> list[str]:
    return [f".globl {name}", f".type {name}, %function", f"{name}: {instruction}"]
