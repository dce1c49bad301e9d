"""The machine in question: this one as probed, or another as flags describe it."""

import contextlib
import dataclasses
import os
import platform as running
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tf_factory.formats.matrix import options, values
from tf_factory.formats.matrix.values import Word
from tf_factory.model import cuda, platforms
from tf_factory.model.errors import InputError
from tf_factory.model.resources import table


class Gpu(NamedTuple):
    name: str
    capability: str


@dataclass(frozen=True)
class Host:
    """None means unknown, and rules nothing out."""

    platform: str
    driver: str | None = None
    driver_cuda: str | None = None
    gpus: tuple[Gpu, ...] = ()
    driver_fault: str | None = None
    has_avx: bool | None = None
    glibc: str | None = None
    system_cuda: str | None = None
    system_cudnn: str | None = None
    # Versions that may not change.
    fixed_cuda: str | None = None
    fixed_cudnn: str | None = None

    @property
    def wants_gpu(self) -> bool:
        return bool(self.driver or self.gpus or self.fixed_cuda or self.fixed_cudnn)


def from_nvml(host: Host) -> Host:
    import pynvml

    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        gpus = tuple(
            Gpu(pynvml.nvmlDeviceGetName(each), "{}.{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(each)))
            for each in handles
        )
        driver = pynvml.nvmlSystemGetDriverVersion()
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            return host
        return dataclasses.replace(host, driver_fault=str(error))
    supported = cuda.newest_for_driver(driver, host.platform)
    with contextlib.suppress(pynvml.NVMLError):  # drivers before 410 cannot say
        number = pynvml.nvmlSystemGetCudaDriverVersion()
        supported = f"{number // 1000}.{number % 1000 // 10}"
    return dataclasses.replace(host, driver=driver, driver_cuda=supported, gpus=gpus)


def system_toolkit() -> Path:
    return Path(os.environ.get("CUDA_PATH") or os.environ.get("CUDA_HOME") or "/usr/local/cuda")


def _defined(headers: Sequence[Path], *macros: str) -> list[int]:
    text = "".join(path.read_text(errors="replace") for path in headers if path.is_file())
    return [int(match[1]) for macro in macros if (match := re.search(rf"#define {macro} +(\d+)", text))]


def probe() -> Host:
    import archspec.cpu

    here = platforms.host()
    folders = [system_toolkit() / "include", Path("/usr/include")]
    toolkit = _defined([folder / "cuda_runtime_api.h" for folder in folders], "CUDART_VERSION")
    cudnn = _defined(
        [each / name for each in folders for name in ("cudnn_version.h", "cudnn.h")], "CUDNN_MAJOR", "CUDNN_MINOR"
    )
    return from_nvml(
        Host(
            here.name,
            has_avx="avx" in archspec.cpu.host().features if here.machine == "x86_64" else None,
            glibc=running.libc_ver()[1] or None,
            system_cuda=f"{toolkit[0] // 1000}.{toolkit[0] % 1000 // 10}" if toolkit else None,
            system_cudnn=".".join(map(str, cudnn)) or None,
        )
    )


def described(
    driver: str | None,
    cards: Sequence[str],
    platform: str | None,
    cpu: str | None,
    toolkit: str | None,
    cudnn: str | None,
) -> Host:
    """With a driver, card or platform given it is another machine, and nothing is taken from this one."""
    place = values.platform(Word(platform, "--platform")) if platform else platforms.host().name
    if place == "all":
        raise InputError("--platform: doctor takes one platform")
    host = Host(place) if driver or cards or platform else probe()
    if driver and driver.lower() != "none":
        if not re.fullmatch(r"\d{3}(\.\d+){0,2}", driver):
            raise InputError(
                f"--driver: {driver!r} is not a driver's version such as 535.54.03, which nvidia-smi shows"
            )
        host = dataclasses.replace(host, driver=driver, driver_cuda=cuda.newest_for_driver(driver, place))
    words = [part for card in cards for part in values.split(Word(card, "--capability"))]
    gpus = tuple(Gpu(word.text, *options.capabilities([word])) for word in words)
    if cpu:
        level = options.processor(Word(cpu, "--cpu"))
        host = dataclasses.replace(host, has_avx=level not in table("source")["without_avx"])
    fixed_cuda = values.cuda_version(Word(toolkit, "--cuda")) if toolkit else "auto"
    fixed_cudnn = values.cudnn(Word(cudnn, "--cudnn")) if cudnn else "auto"
    return dataclasses.replace(
        host,
        gpus=gpus or host.gpus,
        fixed_cuda=None if fixed_cuda in ("auto", "none") else fixed_cuda,
        fixed_cudnn=None if fixed_cudnn == "auto" else fixed_cudnn,
    )
