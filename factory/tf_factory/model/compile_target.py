"""What a source cell is compiled with, and why some cannot be. Pure, so that `plan` can say so at once."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tf_factory.model import cards, versions
from tf_factory.model import cuda as cuda_facts
from tf_factory.model.compile_options import Options
from tf_factory.model.cuda import CudaBuild
from tf_factory.model.platforms import PLATFORMS
from tf_factory.model.resources import table
from tf_factory.model.versions import in_force


@functools.cache
def bazel_for(release: str) -> tuple[str, str]:
    """The version that upstream built with, and the range that works."""
    tested, accepted = in_force(table("source")["bazel"], release)
    return tested, accepted


@dataclass(frozen=True)
class Target:
    release: str
    platform: str
    python: str
    wanted_cuda: str | None
    wanted_cudnn: str | None
    options: Options
    locked_sha256: str | None = None  # of upstream's source archive

    def since(self, release: str) -> bool:
        return versions.within(self.release, f">={release}.dev0")

    @property
    def machine(self) -> str:
        return PLATFORMS[self.platform].machine

    @functools.cached_property
    def cuda(self) -> str | None:
        """A bare major means its oldest minor that the release can use, since that build serves the most toolkits."""
        if not self.wanted_cuda or "." in self.wanted_cuda:
            return self.wanted_cuda
        minors = [each for each in cuda_facts.known_toolkits() if versions.starts_with(each, self.wanted_cuda)]
        within_limits = (each for each in minors if versions.within(each, self._limits["cuda"]))
        usable = [each for each in within_limits if self._compiles_for_all(each) and not self._failures(cuda=each)]
        return (usable or minors or [f"{self.wanted_cuda}.0"])[0]

    @functools.cached_property
    def cudnn(self) -> str | None:
        if not self.cuda or self.wanted_cudnn:
            return self.cuda and self.wanted_cudnn
        made_for = [
            major for major, toolkits in table("source")["cudnn"].items() if versions.within(self.cuda, toolkits)
        ]
        return str(
            ([each for each in made_for if versions.within(each, self._limits["cudnn"])] or made_for or ["5"])[-1]
        )

    @property
    def capabilities(self) -> tuple[str, ...]:
        usual = table("source")["capabilities"]["default"]
        usable = (each for each in usual if _supports(str(self.cuda), each) and not self._failures(capabilities=each))
        return self.options.compute_capabilities or tuple(usable)

    @property
    def gpu_targets(self) -> tuple[str, ...]:
        """Each capability gets machine code, and the newest also PTX."""
        *older, newest = (each.replace(".", "") for each in self.capabilities)
        return *(f"sm_{each}" for each in older), f"compute_{newest}"

    @property
    def expected_cuda(self) -> CudaBuild | None:
        if not self.cuda or not self.cudnn:
            return None
        return CudaBuild(self.cuda, self.cudnn, self.gpu_targets, cards=self.options.compute_capabilities)

    @property
    def compiler(self) -> str:
        """`gcc 11`, `clang 18`, or the user's path."""
        usual = str(in_force(table("source")["compiler"], self.release))
        wanted = self.options.compiler or usual.split()[0]
        if wanted == "gcc":
            version = int(usual.split()[1]) if usual.startswith("gcc") else 12
            return f"gcc {min(version, self._newest_gcc or version)}"
        return f"clang {18 if self.since('2.15') else 16}" if wanted == "clang" else wanted

    @property
    def uses_clang(self) -> bool:
        return "clang" in self.compiler.rpartition("/")[2]

    @property
    def x86_level(self) -> int | None:
        levels = table("source")["x86_levels"]
        return next((int(level) for level, names in levels.items() if self.options.cpu in names), None)

    @property
    def cpu_floor(self) -> list[str]:
        """Conda specs that keep it off machines which lack its instructions."""
        if (self.x86_level or 1) > 1:
            return [f"_x86_64-microarch-level >={self.x86_level}"]
        machines = table("source")["arm_cores"].get(self.options.cpu)
        return [f"__archspec * {machines}"] if machines else []

    @property
    def _limits(self) -> Any:
        return in_force(table("source")["limits"], self.release)

    @property
    def _newest_gcc(self) -> int | None:
        return int(in_force(table("source")["toolkits"], self.cuda)["gcc"]) if self.cuda else None

    @property
    def has_run(self) -> str:
        """How much of its era's recipe."""
        return str(in_force(table("source")["has_run"], self.release)["cuda" if self.cuda else "cpu"])

    def _failures(self, **given: str | None) -> list[Mapping[str, str]]:
        """The rows of the table that hold by what is given."""
        known = {"tensorflow": self.release, **given}
        return [
            row
            for row in table("source")["failures"]
            if all(
                (value := known.get(key)) and versions.within(value, row[key]) for key in row.keys() - {"why", "source"}
            )
        ]

    def _compiles_for_all(self, toolkit: str) -> bool:
        return all(_supports(toolkit, each) for each in self.options.compute_capabilities)

    def obstacles(self) -> Iterator[str]:
        options = self.options
        if options.cpu and (self.x86_level is None) == (self.machine == "x86_64"):
            yield f"{options.cpu} is not a processor of {self.platform}"
        if options.rocm and (self.cuda or self.machine != "x86_64" or not self.since("1.12")):
            yield "ROCm needs `cuda: none`, linux-64, and TensorFlow 1.12 or later"
        if options.tensorrt and (self.since("2.18") or not self.since("1.7")):
            yield "only releases 1.7 to 2.17 can use TensorRT"
        if options.cxx11_abi and self.compiler == "gcc 4":
            yield "GCC 4 does not have the C++11 ABI"
        if not options.patches and not options.source:
            compiler = dict([self.compiler.split()]) if "/" not in self.compiler else {}
            newest = options.compute_capabilities[-1] if options.compute_capabilities else None
            for row in self._failures(cuda=self.cuda, cudnn=self.cudnn, capabilities=newest, **compiler):
                yield f"{row['why']} ({row['source']})"
        if not self.cuda or not self.cudnn:
            return
        major = versions.leading(self.cudnn, 1)
        if not versions.within(self.cuda, self._limits["cuda"]):
            yield f"TensorFlow {self.release} compiles only with CUDA {self._limits['cuda']}"
        elif not versions.within(self.cuda, table("source")["cudnn"].get(major, ">=13")):
            yield f"NVIDIA made no cuDNN {major} for CUDA {self.cuda}"
        elif not versions.within(major, self._limits["cudnn"]):
            yield f"TensorFlow {self.release} compiles only with cuDNN {self._limits['cudnn']}"
        for capability in options.compute_capabilities:
            if not _supports(self.cuda, capability):
                oldest, newest = in_force(table("source")["toolkits"], self.cuda)["capabilities"]
                if versions.within(capability, f">={oldest},<={newest}"):
                    yield f"capability {capability} needs CUDA {cards.of(capability).toolkit}"
                else:
                    yield f"CUDA {self.cuda} compiles for capabilities {oldest} to {newest}, not {capability}"
        if self.compiler.startswith("gcc ") and int(self.compiler.split()[1]) > (self._newest_gcc or 0):
            yield f"the nvcc of CUDA {self.cuda} takes no GCC after {self._newest_gcc}"


def _supports(toolkit: str, capability: str) -> bool:
    oldest, newest = in_force(table("source")["toolkits"], toolkit)["capabilities"]
    knows_it = versions.within(toolkit, f">={cards.of(capability).toolkit}")
    return knows_it and versions.within(capability, f">={oldest},<={newest}")
