"""libtensorflow-base: the large libraries, once for every language."""

import posixpath
import re
from collections.abc import Sequence

from tf_factory import bindings, resources, templates
from tf_factory.layout import forwarder, relink, runtime
from tf_factory.layout.model import Contents, Package
from tf_factory.layout.variant import Variant, add_link, extract

XLA_TOOLKIT = "lib/cuda"
_C_API_HEADERS = (
    "c_api.h", "c_api_experimental.h", "env.h", "kernels.h", "ops.h", "eager/c_api.h", "eager/c_api_experimental.h",
    "eager/dlpack.h",
)  # fmt: skip


def libraries_package(variant: Variant, ptxas: Sequence[Package]) -> Package:
    contents = variant.new_contents()
    for path, name in variant.shared_libraries.items():
        relink.add_binary(contents, variant, path, f"lib/{name}")
    forwarder.add_forwarder(contents, variant)
    _add_chains(contents, variant)
    has_headers = _add_c_headers(contents, variant)
    _add_consumer_files(contents, variant, has_headers)
    if variant.bundled_cuda:
        for inside, actual in runtime.xla_toolkit_links(variant.bundled_cuda).items():
            add_link(contents, f"{XLA_TOOLKIT}/{inside}", actual)

    binaries = [variant.inspection.binaries[path] for path in variant.shared_libraries]
    cuda_depends, cuda_constrains = runtime.cuda_specs(variant)
    return Package(
        name="libtensorflow-base",
        version=variant.version,
        label=variant.label,
        subdir=variant.platform.name,
        recipe="libtensorflow-base",
        summary="TensorFlow's libraries for C and every other language" + ("" if has_headers else " (no C headers)"),
        depends=(*runtime.c_runtime(binaries), *cuda_depends, *(package.exact for package in ptxas)),
        # conda-forge's packages of these names own the same files.
        constrains=(
            *cuda_constrains, variant.pin("libtensorflow"), "libtensorflow_cc <0a0", "libtensorflow_framework <0a0"
        ),
        run_exports=(variant.pin("libtensorflow-base"),),
        contents=contents,
        facts=variant.facts(c_headers=has_headers, cuda_libraries=runtime.loaded_cuda_libraries(variant)),
        wheel=variant.file,
        python=variant.python,
    )  # fmt: skip


def _add_chains(contents: Contents, variant: Variant) -> None:
    for real in {*variant.shared_libraries.values(), variant.versioned_names("libtensorflow")[-1]}:
        if real.startswith("lib"):
            chain = variant.versioned_names(real.partition(".")[0])
            for name, target in zip(chain, chain[1:], strict=False):
                add_link(contents, f"lib/{name}", f"lib/{target}")


def _add_c_headers(contents: Contents, variant: Variant) -> bool:
    """The C API's headers and all that they include, some of which lie outside tensorflow/c."""
    include = f"{variant.inspection.root}/include"
    members = variant.wheel.members
    if f"{include}/tensorflow/c/c_api.h" not in members:
        return False
    waiting = [f"tensorflow/c/{name}" for name in _C_API_HEADERS]
    while waiting:
        header = waiting.pop()
        if (path := f"{include}/{header}") in members and f"include/{header}" not in contents.extract:
            contents.extract[f"include/{header}"] = extract(variant.wheel, path)
            for named in re.findall(r'^\s*#\s*include\s*"([^"]+)"', variant.wheel.text(path), re.MULTILINE):
                beside = posixpath.normpath(posixpath.join(posixpath.dirname(header), named))
                # Other projects' headers, such as Abseil's, would collide with their own packages.
                waiting += [each for each in (named, beside) if each.startswith(("tensorflow/", "tsl/", "xla/"))]
    return True


def _add_consumer_files(contents: Contents, variant: Variant, has_headers: bool) -> None:
    link_name, soname, _ = variant.versioned_names("libtensorflow")
    framework = any("framework" in name for name in variant.shared_libraries.values())
    context = {
        "version": variant.version,
        "library": link_name,
        "soname": soname,
        "has_headers": has_headers,
        "has_framework": framework,
        "xla_toolkit": XLA_TOOLKIT if variant.bundled_cuda else None,
    }
    variables = {}
    for binding in bindings.load().values():
        contents.write |= templates.render_tree(binding.folder / "package", context)
        variables |= {name: templates.render_text(value, context) for name, value in binding.activation.items()}
    files = resources.RECIPES / "libtensorflow-base" / "package"
    contents.write |= templates.render_tree(files, {**context, "variables": variables})
