"""A package's contents while they are being put together."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tf_factory.formats.wheel.archive import Wheel
from tf_factory.model.binary import Edit
from tf_factory.model.package import Contents, Extract

_LICENSE_NAME = re.compile(r"(LICEN[CS]E|NOTICE|THIRD_PARTY_NOTICES|COPYING)[\w.]*", re.IGNORECASE)


@dataclass
class Draft:
    """`Contents` says what each field means."""

    extract: dict[str, Extract] = field(default_factory=dict)
    write: dict[str, str] = field(default_factory=dict)
    write_hex: dict[str, str] = field(default_factory=dict)
    executables: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    commands: list[list[str]] = field(default_factory=list)
    generated: list[str] = field(default_factory=list)
    compile_bytecode: list[str] = field(default_factory=list)
    record: str | None = None
    licenses: list[str] = field(default_factory=list)
    tools: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)
    relinked: dict[str, Mapping[str, int]] = field(default_factory=dict)

    def add_member(
        self, target: str, wheel: Wheel, path: str, executable: bool | None = None, edits: Sequence[Edit] = ()
    ) -> None:
        """Unless `executable` says otherwise, the file keeps the mode that it has in the wheel."""
        member = wheel.members[path]
        mode = member.executable if executable is None else executable
        self.extract[target] = Extract(member.name, wheel.sha256(path), mode, tuple(edits))

    def add_link(self, path: str, target: str) -> None:
        """conda-build flattens a chain of links unless their targets start with a dot."""
        relative = posixpath.relpath(target, posixpath.dirname(path))
        self.links[path] = relative if relative.startswith("../") else f"./{relative}"

    def add_licenses(self, wheel: Wheel, root: str = "") -> None:
        folders = (root, wheel.dist_info, f"{wheel.dist_info}/licenses")
        for path in wheel.members:
            folder, _, name = path.rpartition("/")
            if folder in folders and _LICENSE_NAME.fullmatch(name):
                self.add_member(f"work/{name}", wheel, path)
                self.licenses = sorted({*self.licenses, name})

    def finished(self) -> Contents:
        return Contents(
            extract=self.extract,
            write=self.write,
            write_hex=self.write_hex,
            executables=tuple(self.executables),
            links=self.links,
            commands=tuple(map(tuple, self.commands)),
            generated=tuple(self.generated),
            compile_bytecode=tuple(self.compile_bytecode),
            record=self.record,
            licenses=tuple(self.licenses),
            tools=frozenset(self.tools),
            changes=frozenset(self.changes),
            relinked=self.relinked,
        )
