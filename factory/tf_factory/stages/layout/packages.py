"""All the packages of one cell."""

from collections.abc import Sequence

from tf_factory.formats.c_headers import AddedHeaders
from tf_factory.formats.wheel.archive import Wheel
from tf_factory.model import wheel_names
from tf_factory.model.package import Package
from tf_factory.model.requirements import conda_name
from tf_factory.model.wheel import WheelFile
from tf_factory.stages.layout import companions as companion_layout
from tf_factory.stages.layout import dependencies
from tf_factory.stages.layout.cpp_headers import headers_package
from tf_factory.stages.layout.libraries import libraries_package
from tf_factory.stages.layout.python import python_package
from tf_factory.stages.layout.selectors import selectors
from tf_factory.stages.layout.variant import Variant


def lay_out(
    variant: Variant,
    library: Variant | None,
    companion_wheels: Sequence[tuple[WheelFile, Wheel]],
    added_headers: AddedHeaders,
) -> list[Package]:
    """`library` is a libtensorflow of the cell's own, where it has one."""
    parsed = [(name, file, wheel) for file, wheel in companion_wheels if (name := wheel_names.parse(file.filename))]
    replaced = {conda_name(name.project) for name, _, _ in parsed if name.pure}
    pure = [
        companion_layout.python_companion(wheel, file, variant.platform, variant.python, replaced)
        for name, file, wheel in parsed
        if name.pure
    ]
    ptxas = _ptxas(variant, companion_wheels)
    libraries = libraries_package(library or variant, ptxas, added_headers)
    headers = python = None
    if variant.python:
        headers = headers_package(variant, libraries is not None)
        python = python_package(variant, libraries, headers, pure if libraries else pure + ptxas)
    build = variant.bundled_cuda
    cudnn = dependencies.cudnn_choices(build, variant.platform) if build and build.needs_cudnn_cap else []
    payloads = [package for package in (libraries, headers, python) if package]
    chosen = selectors(variant, [package.name for package in payloads])
    return [*payloads, *pure, *ptxas, *filter(None, [variant.own_nccl]), *cudnn, *chosen]


def libraries_alone(
    variant: Variant,
    library: Variant | None,
    companion_wheels: Sequence[tuple[WheelFile, Wheel]],
    added_headers: AddedHeaders,
) -> list[Package]:
    """libtensorflow-base and its companions, or nothing where C could not use the libraries."""
    ptxas = _ptxas(variant, companion_wheels)
    libraries = libraries_package(library or variant, ptxas, added_headers)
    return [libraries, *ptxas, *filter(None, [variant.own_nccl])] if libraries else []


def _ptxas(variant: Variant, companion_wheels: Sequence[tuple[WheelFile, Wheel]]) -> list[Package]:
    native = [
        (file, wheel)
        for file, wheel in companion_wheels
        if (name := wheel_names.parse(file.filename)) and not name.pure
    ]
    return [companion_layout.ptxas_companion(wheel, file, variant.platform) for file, wheel in native]
