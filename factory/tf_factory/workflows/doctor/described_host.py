"""The machine that doctor is asked about: this one, or another as flags describe it."""

import dataclasses
import re
from collections.abc import Sequence

from tf_factory.formats.matrix import options, values
from tf_factory.model import cuda, processors
from tf_factory.model.errors import InputError
from tf_factory.model.matrix import Word
from tf_factory.model.resources import table
from tf_factory.system.host import Gpu, Host, probe, this_platform


def described(
    driver: str | None,
    cards: Sequence[str],
    platform: str | None,
    cpu: str | None,
    toolkit: str | None,
    cudnn: str | None,
) -> Host:
    """With a driver, card or platform given it is another machine, and nothing is taken from this one."""
    place = values.platform(Word(platform, "--platform")) if platform else this_platform().name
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
        has = processors.instructions(level := options.processor(Word(cpu, "--cpu")))
        if level not in table("source")["arm_cores"]:
            host = dataclasses.replace(host, has_avx=bool(has), has_avx2=has == "avx2")
    fixed_cuda = values.cuda_version(Word(toolkit, "--cuda")) if toolkit else "auto"
    fixed_cudnn = values.cudnn(Word(cudnn, "--cudnn")) if cudnn else "auto"
    return dataclasses.replace(
        host,
        gpus=gpus or host.gpus,
        fixed_cuda=None if fixed_cuda in ("auto", "none") else fixed_cuda,
        fixed_cudnn=None if fixed_cudnn == "auto" else fixed_cudnn,
    )
