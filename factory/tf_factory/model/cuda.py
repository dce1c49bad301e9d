"""Which CUDA and cuDNN versions a binary serves. Planning, packaging and verifying all ask here."""

from typing import Literal

from tf_factory.model import platforms, versions
from tf_factory.model.resources import table
from tf_factory.model.values import Value


class CudaBuild(Value, frozen=True):
    """What a GPU binary was compiled against."""

    version: str
    cudnn_floor: str
    capabilities: tuple[str, ...]

    @property
    def minor(self) -> str:
        return versions.leading(self.version, 2)

    @property
    def cudnn(self) -> str:
        return versions.leading(self.cudnn_floor, 1)

    @property
    def series(self) -> str:
        return series_of(self.minor)

    @property
    def toolkit_range(self) -> str:
        return f"{self.minor}.*" if self.series == self.minor else versions.below_next_major(self.minor)

    @property
    def driver_floor(self) -> str:
        """The least `__cuda` that runs it."""
        major = versions.parse(self.version).major
        return str(major) if major >= table("cuda")["driver_major_suffices_from"] else self.minor

    @property
    def on_conda_forge(self) -> bool:
        return on_conda_forge(self.minor)

    @property
    def needs_cudnn_cap(self) -> bool:
        """Whether it claims cards on which the later cuDNNs of its major version crash, and can avoid those."""
        cap = table("cuda")["cudnn_cap"]
        oldest = min((int(target.partition("_")[2].rstrip("af")) for target in self.capabilities), default=0)
        allowed = f">={versions.leading(cap['below'], 1)},<{cap['below']}"
        return oldest < cap["cards_before"] and versions.within(self.cudnn_floor, allowed)

    def runs_on_driver(self, driver_cuda: str | None) -> bool:
        return driver_cuda is not None and versions.parse(driver_cuda) >= versions.parse(self.driver_floor)

    def support_for(self, capability: str) -> Literal["native", "jit", "unsupported"]:
        """Machine code runs on later minors of its generation. PTX is compiled on first use by any later card."""
        card = int(capability.replace(".", ""))
        targets = self.capabilities or table("cuda")["unlisted_targets"]
        numbers = {target: int(target.partition("_")[2].rstrip("af")) for target in targets}
        if cudnn_crashes(self.cudnn_floor, capability):
            return "unsupported"
        if any(number // 10 == card // 10 and number <= card for number in numbers.values()):
            return "native"
        # A list of bare numbers does not say which has PTX; upstream has always given it to the newest.
        ptx = [number for target, number in numbers.items() if target.startswith("compute")] or [max(numbers.values())]
        return "jit" if min(ptx) <= card else "unsupported"

    def serves_cuda(self, wanted: str) -> bool:
        if "." not in wanted:
            return versions.starts_with(self.minor, wanted)
        return series_of(wanted) == self.series and versions.parse(wanted) >= versions.parse(self.minor)

    def serves_cudnn(self, wanted: str) -> bool:
        floor = versions.leading(self.cudnn_floor, wanted.count(".") + 1)
        return versions.starts_with(wanted, self.cudnn) and versions.parse(wanted) >= versions.parse(floor)


def series_of(minor: str) -> str:
    """Toolkits of one series have the same sonames, so that one binary serves them all."""
    return versions.leading(minor, 1) if versions.within(minor, table("cuda")["sonames_stable"]) else minor


def on_conda_forge(toolkit: str) -> bool:
    return versions.within(toolkit, table("cuda")["toolkits_on_conda_forge"])


def is_split(toolkit: str) -> bool:
    """Whether conda-forge has it as one package for each library."""
    return versions.within(toolkit, table("cuda")["toolkits_split"])


def toolkit_package(toolkit: str) -> str:
    """The package whose version pins the toolkit's."""
    return "cuda-version" if is_split(toolkit) else "cudatoolkit"


def cudnn_cap() -> str:
    return str(table("cuda")["cudnn_cap"]["below"])


def cudnn_crashes(cudnn: str, capability: str) -> bool:
    too_old = int(capability.replace(".", "")) < table("cuda")["cudnn_cap"]["cards_before"]
    return too_old and versions.within(cudnn, f">={cudnn_cap()}")


def newest_for_driver(driver: str, platform: str) -> str | None:
    """The CUDA that a driver supports. `580` is taken for the newest of its branch."""
    column = platform == "win-64"
    least = {
        toolkit: versions.leading(each[column], driver.count(".") + 1)
        for toolkit, each in table("cuda")["drivers"].items()
    }
    return max(
        (each for each in least if versions.within(driver, f">={least[each]}")), key=versions.parse, default=None
    )


def official_needs_avx(release: str, platform: str) -> bool:
    return platforms.PLATFORMS[platform].machine == "x86_64" and versions.within(
        release, table("runtime")["cpu"]["avx"]
    )


def known_toolkits() -> list[str]:
    return sorted(table("cuda")["drivers"], key=versions.parse)


def tested_cudnn(release: str, major: str) -> str:
    """The cuDNN compiled against, for wheels that give only its major version."""
    tested = str(table("cuda")["tested_cudnn"].get(versions.leading(release, 2), major))
    return tested if versions.starts_with(tested, major) else major


def needs_ptxas(build: CudaBuild) -> bool:
    return versions.within(build.minor, table("cuda")["ptxas"]["toolkits"])


def system_library_folders(build: CudaBuild) -> list[str]:
    """Where a build that uses the machine's own CUDA looks for it, before the system's library path."""
    return [f"/usr/local/cuda-{build.minor}/lib64", "/usr/local/cuda/lib64"]
