"""What each kind of task needs of the machine."""

from tf_factory.model.package import Package
from tf_factory.model.sizes import GIB
from tf_factory.model.verification import Depth
from tf_factory.system import host, machine
from tf_factory.system.task_graph import Resources

DOWNLOAD = Resources(downloads=1, disk=GIB)
ONE_CORE = Resources(cores=1, memory=GIB)
BUILDING = Resources(cores=1, memory=GIB, disk=GIB)


def for_building(package: Package) -> Resources:
    """ptxas runs on every core, and takes up to a gigabyte on each."""
    if not package.contents.rewrites_gpu_code:
        return BUILDING
    return Resources(cores=1, memory=min(machine.cores() * GIB, machine.memory() // 2), disk=GIB)


def for_checks(with_cuda: bool, depth: Depth) -> Resources:
    """An environment with CUDA takes gigabytes, and TensorFlow takes all of a real GPU's memory."""
    if not depth.consumers:
        return ONE_CORE
    on_gpu = bool(with_cuda and host.with_gpus().gpus)
    return Resources(cores=1, memory=2 * GIB, disk=(12 if with_cuda else 3) * GIB, gpus=int(on_gpu))
