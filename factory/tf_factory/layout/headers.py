"""tensorflow-headers: the C++ headers, nine files in ten, which few people need."""

from tf_factory.layout.model import Package
from tf_factory.layout.variant import Variant, extract

# The same place for every Python. Each Python package links to it.
HEADERS_FOLDER = "include/tensorflow-devel"


def headers_package(variant: Variant, has_libraries: bool) -> Package | None:
    include = f"{variant.inspection.root}/include/"
    folder = HEADERS_FOLDER
    if variant.platform.system == "Windows":
        folder = f"{variant.platform.site_packages(variant.python)}/{include[:-1]}"
    headers = [path for path in variant.wheel.members if path.startswith(include)]
    if not headers:
        return None
    contents = variant.new_contents()
    for path in headers:
        contents.extract[f"{folder}/{path.removeprefix(include)}"] = extract(variant.wheel, path)
    return variant.payload(
        "tensorflow-headers",
        "TensorFlow's C++ headers",
        depends=(variant.pin("libtensorflow-base" if has_libraries else "tensorflow-base"),),
        contents=contents,
    )
