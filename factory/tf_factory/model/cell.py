"""One cell of a matrix: as it was asked for, and as it was planned."""

from dataclasses import dataclass
from typing import Literal

from tf_factory.model.compile_target import Target
from tf_factory.system.package_index import WheelFile


@dataclass(frozen=True)
class Cell:
    id: str
    tensorflow: str
    platform: str
    python: str
    cuda: str | None
    cudnn: str | None
    route: Literal["wheel", "source", "none"]
    reason: str | None = None
    bazel: str | None = None
    nearest: str | None = None
    system_cuda: bool = False
    named: bool = False  # asked for by name, so that failing to build it fails the command
    install_pins: tuple[str, ...] = ()  # narrow the binary's CUDA and cuDNN ranges to what was asked
    wheel: WheelFile | None = None
    library: WheelFile | None = None  # a libtensorflow of its own, to use instead of one derived from the wheel
    target: Target | None = None  # what to compile, on the source route
    companions: tuple[WheelFile, ...] | None = None  # fixed by a lock, or else still to be found
    source_headers: str | None = None  # likewise: the digest of C headers that the wheel lacks, or "" for none

    def summary(self) -> dict[str, object]:
        keys = ("id", "tensorflow", "platform", "python", "cuda", "cudnn", "route", "reason", "bazel", "nearest")
        return {key: getattr(self, key) or None for key in keys} | {"system_cuda": self.system_cuda}

    @property
    def flavour(self) -> str:
        """What to put after `tensorflow-` or `libtensorflow-` to get this kind of build."""
        if self.target and self.target.options.rocm:
            return "rocm"
        return "system-cuda" if self.system_cuda else "gpu" if self.cuda else "cpu"


@dataclass(frozen=True)
class Request:
    tensorflow: str
    platform: str
    python: str
    cuda: str
    cudnn: str


def cell_id(release: str, platform: str, python: str, cuda: str | None, cudnn: str | None) -> str:
    kind = "cpu" if cuda is None else f"cuda{cuda}".removesuffix("auto") + (f"-cudnn{cudnn}" if cudnn else "")
    return f"tf{release}-{platform}-{'py' + python.replace('.', '') if python else 'lib'}-{kind}"
