"""The headers of the C API, and all that they include: some lie outside tensorflow/c."""

import posixpath
import re
from collections.abc import Callable, Mapping

from tf_factory.model.package import Contents
from tf_factory.stages.layout.variant import Variant, extract

_MAIN = "tensorflow/c/c_api.h"
_OTHERS = ("c_api_experimental", "env", "kernels", "ops", "eager/c_api", "eager/c_api_experimental", "eager/dlpack")
# Other projects' headers, such as Abseil's, would collide with their own packages.
_OWN_FOLDERS = ("tensorflow/", "tsl/", "xla/")
_INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)
_DECLARATION = re.compile(r"^TF_CAPI_EXPORT\b[^;(]*?\b(TFE?_\w+)\s*\(", re.MULTILINE)


def add(contents: Contents, variant: Variant, from_source: Mapping[str, str]) -> bool:
    """Whether there are any. `from_source` serves a wheel that has none of its own."""
    include = f"{variant.inspection.root}/include"
    wheel = variant.wheel

    def from_wheel(header: str) -> str | None:
        return wheel.text(path) if (path := f"{include}/{header}") in wheel.members else None

    roots = [_MAIN, *(f"tensorflow/c/{name}.h" for name in _OTHERS)]
    if from_wheel(_MAIN) is not None:
        for header in {header for root in roots for header in _closure(root, from_wheel)}:
            contents.extract[f"include/{header}"] = extract(wheel, f"{include}/{header}")
        return True
    exported = variant.inspection.c_api
    for root in roots:
        headers = _closure(root, from_source.get)
        if headers and exported.issuperset(_DECLARATION.findall("\n".join(headers.values()))):
            contents.write |= {f"include/{header}": text for header, text in headers.items()}
            contents.changes.add("C headers: added from the release's source")
        elif root == _MAIN:
            return False
    return True


def _closure(root: str, read: Callable[[str], str | None]) -> dict[str, str]:
    found: dict[str, str] = {}
    waiting = [root]
    while waiting:
        header = waiting.pop()
        if header not in found and header.startswith(_OWN_FOLDERS) and (text := read(header)) is not None:
            found[header] = text
            for named in _INCLUDE.findall(text):
                waiting += [named, posixpath.normpath(posixpath.join(posixpath.dirname(header), named))]
    return found
