"""Where no official CUDA build fits a machine: why not, and the least change with which one would."""

import dataclasses
from collections.abc import Iterator

from tf_factory.model import card_support, cuda, versions
from tf_factory.stages.plan.catalog import Catalog
from tf_factory.system.host import Host
from tf_factory.workflows.doctor import advice


def what_would_fit(host: Host, consumer: str, catalog: Catalog) -> str:
    for change, changed, user in _changes(host, consumer):
        if (best := advice.best_with_cuda(changed, user, catalog)) and (build := best.build):
            needs = [card_support.verdict(build, gpu.capability, changed.platform).least_cuda for gpu in changed.gpus]
            least = versions.newest([build.driver_floor_minor, *needs])
            driver = cuda.first_driver(str(least), changed.platform)
            return f"TensorFlow {best.release} for CUDA {build.minor} would work {change}, on driver {driver} or later"
    return "No official release would, whatever the driver"


def _changes(host: Host, consumer: str) -> Iterator[tuple[str, Host, str]]:
    """From the smallest. Each includes those before it that only take an update."""
    if host.fixed_cuda or host.fixed_cudnn:
        host = _with_any_toolkit(host)
        yield "with the toolkit that conda installs beside it", host, consumer
    host = dataclasses.replace(host, driver=None, driver_cuda=cuda.known_toolkits()[-1])
    yield "after an update of the driver", host, consumer
    if consumer != "python":
        yield f"from Python, though not from {consumer}", host, "python"
    if host.platform != "linux-64":
        yield "on linux-64, which includes WSL 2", dataclasses.replace(host, platform="linux-64"), consumer
    for gpu in reversed(host.gpus) if len(host.gpus) > 1 else ():
        yield f"for the {gpu.name} alone", dataclasses.replace(host, gpus=(gpu,)), consumer


def _with_any_toolkit(host: Host) -> Host:
    """A machine with a CUDA of its own has a driver for it. A bare major stands for its newest minor."""
    own = (each for each in cuda.known_toolkits() if versions.starts_with(each, host.fixed_cuda or ""))
    driver = host.driver_cuda or versions.newest(own) or host.fixed_cuda
    return dataclasses.replace(host, driver_cuda=driver, fixed_cuda=None, fixed_cudnn=None)


def on_newer_driver(host: Host, consumer: str, catalog: Catalog) -> str | None:
    """People take the CUDA version that nvidia-smi shows for one that their TensorFlow must have."""
    if not host.fixed_cuda:
        return None
    best = advice.best_with_cuda(_with_any_toolkit(host), consumer, catalog)
    if not best or not best.build or best.system_cuda or best.build.serves_cuda(host.fixed_cuda):
        return None
    return (
        f"You may not need to compile: the CUDA {best.build.series} build of {best.release} runs on a driver for CUDA "
        f"{host.fixed_cuda}, and brings its own toolkit. `doctor` without --cuda gives its commands"
    )
