"""libtensorflow-base: the large libraries, once for every language."""

import itertools
import json
from collections.abc import Sequence

from tf_factory.formats import templates
from tf_factory.formats.c_headers import AddedHeaders
from tf_factory.model import bindings, versions
from tf_factory.model.package import Package
from tf_factory.model.package_names import LIBRARIES_PACKAGE
from tf_factory.model.prefix_layout import BUILD_FACTS
from tf_factory.stages.layout import activation, c_headers, dependencies, forwarder, gpu_code, relink, xla_toolkit
from tf_factory.stages.layout.cpp_headers import HEADERS_FOLDER
from tf_factory.stages.layout.draft import Draft
from tf_factory.stages.layout.variant import Variant


def libraries_package(variant: Variant, ptxas: Sequence[Package], added_headers: AddedHeaders) -> Package | None:
    if not variant.shared_libraries:
        return None
    contents = variant.new_contents()
    for path, name in variant.shared_libraries.items():
        relink.add_binary(contents, variant, path, f"lib/{name}")
        contents.changes.add(f"{path}: moved to lib/{name}")
    gpu_code.add_rewrite(contents, variant, {path: f"lib/{name}" for path, name in variant.shared_libraries.items()})
    if not variant.has_own_libtensorflow:
        contents.changes.add("libtensorflow: added, to hand the C API on to the wheel's libraries")
        forwarder.add_forwarder(contents, variant)
    _add_chains(contents, variant)
    has_headers = c_headers.add(contents, variant, added_headers)
    _add_consumer_files(contents, variant, has_headers)
    if variant.bundled_cuda:
        xla_toolkit.add(contents, variant, variant.bundled_cuda)
        _add_names_of_toolkit(contents, variant, variant.bundled_cuda.minor)

    facts = variant.facts(dependencies.loaded_cuda_libraries(variant)).replace(c_headers=has_headers)
    contents.write[BUILD_FACTS] = json.dumps({"tensorflow": variant.version, **facts.to_json()}, indent=1)
    binaries = [variant.inspection.binaries[path] for path in variant.shared_libraries]
    cuda_depends, cuda_constrains = dependencies.cuda_specs(variant)
    return variant.payload(
        LIBRARIES_PACKAGE,
        "TensorFlow's libraries for C and every other language" + ("" if has_headers else " (no C headers)"),
        depends=(*dependencies.c_runtime(binaries), *cuda_depends, *(package.exact for package in ptxas)),
        # conda-forge's packages of these names own the same files.
        constrains=(
            *cuda_constrains, variant.pin("libtensorflow"), "libtensorflow_cc <0a0", "libtensorflow_framework <0a0"
        ),
        run_exports=(variant.pin(LIBRARIES_PACKAGE),),
        contents=contents.finished(),
        facts=facts,
    )  # fmt: skip


def link_names(variant: Variant) -> list[str]:
    """Bazel's own libtensorflow leaves part of the C API to the framework library, which programs then link too."""
    shared = variant.shared_libraries.items()
    split = any(variant.inspection.binaries[path].c_api for path, name in shared if "framework" in name)
    return ["tensorflow", "tensorflow_framework"] if split and variant.has_own_libtensorflow else ["tensorflow"]


def _add_chains(contents: Draft, variant: Variant) -> None:
    for real in {*variant.shared_libraries.values(), variant.versioned_names("libtensorflow")[-1]}:
        if real.startswith("libtensorflow"):
            chain = variant.versioned_names(real.partition(".")[0])
            for name, target in itertools.pairwise(chain):
                contents.add_link(f"lib/{name}", f"lib/{target}")


def _add_names_of_toolkit(contents: Draft, variant: Variant, toolkit: str) -> None:
    """Up to 1.13, TensorFlow opens each library by the toolkit's version, which most no longer bear since CUDA 10.1."""
    if versions.within(variant.version, "<1.14") and versions.within(toolkit, ">=10.1"):
        for name in (each for each in dependencies.loaded_cuda_libraries(variant) if each.endswith(".so.10")):
            contents.add_link(f"lib/{name.removesuffix('10')}{toolkit}", f"lib/{name}")


def _add_consumer_files(contents: Draft, variant: Variant, has_headers: bool) -> None:
    link_name, soname, _ = variant.versioned_names("libtensorflow")
    context = {
        "version": variant.version,
        "library": link_name,
        "soname": soname,
        "link_folder": forwarder.LINK_FOLDER,
        "headers_folder": HEADERS_FOLDER,
        "has_headers": has_headers,
        "link_names": link_names(variant),
        "has_cc": any("libtensorflow_cc" in name for name in variant.shared_libraries.values()),
    }
    for name in (name for stem in link_names(variant) for name in variant.versioned_names(f"lib{stem}")[:2]):
        contents.add_link(f"{forwarder.LINK_FOLDER}/{name}", f"lib/{name}")
    variables: list[bindings.Variable] = []
    for binding in bindings.load().values():
        contents.write |= templates.render_tree(binding.folder / "package", context)
        variables += binding.activation
    contents.write |= activation.scripts("libtensorflow", variables, context)
