"""Takes or refuses one GPU module as a driver would."""

import struct
from pathlib import Path

from tf_factory.formats.gpu_code import fatbin
from tf_factory.formats.gpu_code.fatbin import GpuCodeError
from tf_factory.formats.gpu_code.ptxas import Ptxas
from tf_factory.model import gpu_code, versions
from tf_factory.model.gpu_code import Ptx
from tf_factory.system import storage, tools

_OLDEST_PTXAS = "12.0"  # conda-forge has none before it.
_ELF_ABI_VERSION, _ELF_FLAGS = 8, 48


def ptxas_spec(toolkit: str) -> str:
    return f"cuda-nvcc-tools {versions.newest([toolkit, _OLDEST_PTXAS])}.*"


def ptxas(toolkit: str) -> Ptxas:
    prefix = tools.prefix([ptxas_spec(toolkit)])
    return Ptxas(str(storage.cache("work", "gpu-code")), str(prefix / "bin"))


def load(module: Path, capability: str, driver: str) -> None:
    """`driver` is the CUDA that it supports. Without machine code for the card, that CUDA's ptxas must take the PTX."""
    image = module.read_bytes()
    if image.startswith(fatbin.MAGIC):
        entries = fatbin.entries_in(str(module))
        machine_code = [_architecture(each.content()) for each in entries if each.kind == fatbin.MACHINE_CODE]
        texts = [each.content() for each in entries if each.kind == fatbin.PTX]
    else:
        machine_code, texts = ([_architecture(image)], []) if image.startswith(b"\x7fELF") else ([], [image])
    if any(gpu_code.runs_on(each, capability) for each in machine_code):
        return
    heads = {Ptx(head[2].decode(), head[1].decode()): text for text in texts if (head := fatbin.PTX_HEAD.search(text))}
    usable = [each for each in heads if gpu_code.number(each.target) <= gpu_code.number(capability)]
    if not usable:
        forms = [*(f"machine code for sm_{each}" for each in machine_code), *map(str, heads)]
        raise GpuCodeError(f"it has only {', '.join(forms) or 'code that no driver knows'}")
    chosen = max(usable, key=lambda each: gpu_code.number(each.target))
    # For PTX that names the very card, the driver turns on that card's own features.
    card = gpu_code.number(capability)
    ptxas(driver).check([heads[chosen]], chosen.target if gpu_code.number(chosen.target) == card else str(card))
    if versions.within(driver, f"<{chosen.toolkit}"):
        raise GpuCodeError(f"a CUDA {driver} driver does not read {chosen}")


def _architecture(elf: bytes) -> str:
    """By the code's own header, whatever its container says. The number moved up a byte with ABI version 8."""
    if not elf.startswith(b"\x7fELF") or len(elf) < _ELF_FLAGS + 4:
        raise GpuCodeError("its machine code is not an ELF file")
    (flags,) = struct.unpack_from("<I", elf, _ELF_FLAGS)
    return str(flags >> 8 & 0xFF if elf[_ELF_ABI_VERSION] >= 8 else flags & 0xFF)
