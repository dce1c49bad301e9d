"""One wheel as one kind of build: the names and pins that all of its packages share."""

import dataclasses
import functools
import posixpath
import re
from dataclasses import dataclass
from typing import Any

from tf_factory.formats.wheel import facts
from tf_factory.formats.wheel.archive import Wheel
from tf_factory.formats.wheel.inspection import Inspection
from tf_factory.model import resources
from tf_factory.model.compile_target import Target
from tf_factory.model.cuda import CudaBuild
from tf_factory.model.package import MARK, Contents, Extract, Package
from tf_factory.model.platforms import Platform
from tf_factory.system.package_index import WheelFile

_LABEL_LENGTH = 50  # a build string may have 64 characters, hash and mark included
_LICENSE_NAME = re.compile(r"(LICEN[CS]E|NOTICE|THIRD_PARTY_NOTICES|COPYING)[\w.]*", re.IGNORECASE)


@dataclass(frozen=True)
class Variant:
    inspection: Inspection
    file: WheelFile
    system_cuda: bool
    flavour: str
    target: Target | None = None  # how it was compiled, if by us
    own_nccl: Package | None = None
    keeps_libraries: bool = False  # libtensorflow-base comes from elsewhere, so this wheel's libraries stay in it

    @property
    def wheel(self) -> Wheel:
        return self.inspection.wheel

    @property
    def version(self) -> str:
        return self.inspection.facts.tensorflow

    @property
    def python(self) -> str:
        return self.inspection.facts.python

    @property
    def platform(self) -> Platform:
        return self.inspection.platform

    @property
    def cuda(self) -> CudaBuild | None:
        return self.inspection.facts.cuda

    @property
    def bundled_cuda(self) -> CudaBuild | None:
        """The CUDA build, if its toolkit comes from conda."""
        return None if self.system_cuda else self.cuda

    @property
    def label(self) -> str:
        """The kind of build. Packages of one kind can stand in for each other."""
        abi = [f"{word}_" for word in self._tuning if word.startswith("abi")]
        kind = f"cuda{self.cuda.series}_cudnn{self.cuda.cudnn}" if self.cuda else self.flavour
        return "".join([*abi, "system_" * self.system_cuda, kind])

    @property
    def _tuning(self) -> list[str]:
        return self.target.options.tuning if self.target else []

    def payload(self, name: str, summary: str, *, python: bool = False, **rest: Any) -> Package:
        """A tuned build outranks the official one wherever its floor lets the solver take it."""
        words = [self.label, *[f"py{self.python.replace('.', '')}"] * python]
        label = "_".join([*words, *(word for word in self._tuning if word not in self.label)])
        rest["depends"] = (*rest["depends"], *(self.target.cpu_floor if self.target else []))
        return Package(
            name, self.version, label[:_LABEL_LENGTH], self.platform.name, name, summary,
            rank=bool(self._tuning), wheel=self.file, python=self.python, **rest,
        )  # fmt: skip

    @property
    def has_own_libtensorflow(self) -> bool:
        return any(name.startswith("libtensorflow.") for name in self.shared_libraries.values())

    def pin(self, name: str) -> str:
        """Any of our builds of `name` with this version and kind."""
        return f"{name} {self.version} {self.label}_*_{MARK}"

    @functools.cached_property
    def shared_libraries(self) -> dict[str, str]:
        """The members that go to lib/, each with its name there. Empty where C could not use them."""
        cores = facts.core_paths(self.wheel)
        standalone = any("libtensorflow_cc" in path for path in cores)
        chosen = [path for path in cores if not standalone or "/python/" not in path]
        if self.platform.system == "Linux":
            usable = "TF_Version" in self.inspection.c_api
        else:
            usable = self.platform.system == "Darwin" and standalone
        if not usable or self.keeps_libraries:
            return {}
        # With what they link from elsewhere in the wheel, such as the OpenMP runtime that auditwheel copies in.
        binaries = self.inspection.binaries
        vendored = {posixpath.basename(path): path for path in binaries if path not in cores}
        for path in chosen:
            chosen += [vendored.pop(name) for name in binaries[path].needed if name in vendored]
        return {path: self._library_name(path) for path in chosen}

    def _library_name(self, path: str) -> str:
        name = posixpath.basename(path)
        return self.versioned_names(name.partition(".")[0])[-1] if name.startswith("libtensorflow") else name

    def versioned_names(self, stem: str) -> list[str]:
        """From the name that a linker asks for to the real file's."""
        major = self.version.partition(".")[0]
        release = ".".join(re.findall(r"\d+", self.version)[:3])
        if self.platform.system == "Darwin":
            return [f"{stem}.dylib", f"{stem}.{major}.dylib", f"{stem}.{release}.dylib"]
        return [f"{stem}.so", f"{stem}.so.{major}", f"{stem}.so.{release}"]

    def facts(self, **more: object) -> dict[str, Any]:
        build = self.cuda and dataclasses.asdict(self.cuda)
        cpu = self.target.options.cpu if self.target else self.inspection.cpu_floor
        floor = self.target.cpu_floor if self.target else []
        return {
            "flavour": self.flavour,
            "cuda": build,
            "system_cuda": self.system_cuda,
            "cpu": cpu,
            "cpu_floor": floor,
            **more,
        }

    def new_contents(self) -> Contents:
        """Begins with upstream's licences and notices, which travel with each payload."""
        contents = Contents()
        add_licenses(contents, self.wheel, self.inspection.root)
        if "LICENSE" not in contents.licenses:
            contents.licenses.append("LICENSE")
            contents.write["work/LICENSE"] = (resources.RECIPES / "Apache-2.0.txt").read_text("utf-8")
        return contents


def extract(wheel: Wheel, path: str) -> Extract:
    member = wheel.members[path]
    return Extract(member.name, wheel.sha256(path), member.executable)


def add_licenses(contents: Contents, wheel: Wheel, root: str = "") -> None:
    for path in wheel.members:
        folder, _, name = path.rpartition("/")
        if folder in (root, wheel.dist_info, f"{wheel.dist_info}/licenses") and _LICENSE_NAME.fullmatch(name):
            contents.extract[f"work/{name}"] = extract(wheel, path)
            contents.licenses = sorted({*contents.licenses, name})


def add_link(contents: Contents, path: str, target: str) -> None:
    """conda-build flattens a chain of links unless their targets start with a dot."""
    relative = posixpath.relpath(target, posixpath.dirname(path))
    contents.links[path] = relative if relative.startswith("../") else f"./{relative}"
