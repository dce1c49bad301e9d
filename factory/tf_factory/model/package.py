"""The description of a package. Recipes, hashes, records and checks all come from it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tf_factory.model import resources
from tf_factory.system import storage
from tf_factory.system.package_index import WheelFile

# Ends every build string, so that a pin such as `cpu_*_tff` can never match a build of conda-forge's.
MARK = "tff"


class Extract(NamedTuple):
    """A member of the wheel."""

    member: str
    sha256: str
    executable: bool = False
    edits: tuple[tuple[int, str], ...] = ()  # bytes to overwrite, as (offset, hex)


@dataclass
class Contents:
    """Instructions for recipes/layout.py. Paths are relative to the prefix, or with `work/` to the build folder."""

    extract: dict[str, Extract] = field(default_factory=dict)
    write: dict[str, str] = field(default_factory=dict)
    write_hex: dict[str, str] = field(default_factory=dict)
    executables: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    commands: list[list[str]] = field(default_factory=list)  # run in the build folder, where `prefix/` is the prefix
    generated: list[str] = field(default_factory=list)  # what the commands add
    compile_bytecode: list[str] = field(default_factory=list)
    record: str | None = None  # the RECORD file to write last
    licenses: list[str] = field(default_factory=list)  # files in the build folder
    tools: set[str] = field(default_factory=set)  # conda specs that the commands need
    changes: set[str] = field(default_factory=set)  # how the files differ from upstream's, in words

    def instructions(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("tools", "changes")}

    def paths(self) -> set[str]:
        everything = [*self.extract, *self.write, *self.write_hex, *self.links, *self.generated, self.record]
        return {path for path in everything if path and not path.startswith("work/")}


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    label: str  # the build string before its hash
    subdir: str
    recipe: str  # the folder in recipes/
    summary: str
    depends: tuple[str, ...] = ()
    constrains: tuple[str, ...] = ()
    run_exports: tuple[str, ...] = ()
    license: str = "Apache-2.0"
    rank: int = 0  # of two builds of one version, the solver takes that with the higher rank
    noarch_python: bool = False
    contents: Contents = field(default_factory=Contents)
    facts: Mapping[str, Any] = field(default_factory=dict)  # for the channel's records and for verifying
    # Where the bytes came from. Not hashed: several wheels may hold the same ones.
    wheel: WheelFile | None = None
    python: str | None = None

    @functools.cached_property
    def build(self) -> str:
        inputs = {key: value for key, value in vars(self).items() if key not in ("contents", "wheel", "python")}
        recipes = resources.recipes_digest()
        digest = storage.value_digest([inputs, self.contents.instructions(), sorted(self.contents.tools), recipes])
        return f"{self.label}_h{digest[:8]}_{MARK}"

    @property
    def stem(self) -> str:
        return f"{self.name}-{self.version}-{self.build}"

    @property
    def path(self) -> str:
        """Its place in a channel."""
        return f"{self.subdir}/{self.stem}.conda"

    @property
    def exact(self) -> str:
        return f"{self.name} {self.version} {self.build}"
