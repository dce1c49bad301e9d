"""Asks the driver's CUDA library, which is what TensorFlow talks to. NVML can see a card that this cannot."""

import ctypes
import os
import re
from dataclasses import dataclass
from pathlib import Path

from tf_factory.model import cuda

_NO_DEVICE = 100
_STUB = (34, -1)  # The stubs before CUDA 11.1 answer -1.
_MAJOR, _MINOR = 75, 76


class Unusable(Exception):
    pass


@dataclass(frozen=True)
class Answer:
    cuda: str  # the newest that the driver supports
    gpus: tuple[tuple[str, str], ...]  # each name with its capability


def ask() -> Answer:
    name = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
    try:
        library = ctypes.CDLL(name)
    except OSError as error:
        raise Unusable(
            f"{name} cannot be loaded ({error}). Install the driver's compute libraries; "
            "in a container, NVIDIA_DRIVER_CAPABILITIES must include `compute`"
        ) from error

    def number(function: str, *arguments: int) -> int:
        value = ctypes.c_int()
        if status := getattr(library, function)(ctypes.byref(value), *arguments):
            raise Unusable(_explained(library, status))
        return value.value

    def gpu(device: int) -> tuple[str, str]:
        library.cuDeviceGetName(text := ctypes.create_string_buffer(256), len(text), device)
        major, minor = (number("cuDeviceGetAttribute", each, device) for each in (_MAJOR, _MINOR))
        return text.value.decode(errors="replace"), f"{major}.{minor}"

    try:
        if status := library.cuInit(0):
            raise Unusable(_explained(library, status))
        if not (count := number("cuDeviceGetCount")):
            raise Unusable(_explained(library, _NO_DEVICE))
        version = number("cuDriverGetVersion")
        gpus = tuple(gpu(number("cuDeviceGet", each)) for each in range(count))
    except AttributeError as error:
        raise Unusable(f"{_place()} is not a driver's library: {error}") from error
    return Answer(cuda.toolkit_numbered(version), gpus)


def _explained(library: ctypes.CDLL, status: int) -> str:
    if status in _STUB:
        return f"{_place()} is a toolkit's stub, which is only for linking. Take its folder out of the library path"
    if status == _NO_DEVICE and (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU. Unset it, or name a GPU that is there"
    library.cuGetErrorName(status, ctypes.byref(name := ctypes.c_char_p()))
    error = name.value.decode(errors="replace") if name.value else f"error {status}"
    return f"{_place()} fails to start with {error}. Reboot or reinstall the driver"


def _place() -> str:
    maps = Path("/proc/self/maps")
    loaded = re.search(r"/.*/libcuda\.so.*", maps.read_text(errors="replace")) if maps.exists() else None
    return loaded[0] if loaded else "libcuda"
