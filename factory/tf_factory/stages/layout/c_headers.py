"""Chooses the C headers that go into libtensorflow-base."""

from tf_factory.formats import c_headers
from tf_factory.formats.c_headers import MAIN, AddedHeaders
from tf_factory.stages.layout.draft import Draft
from tf_factory.stages.layout.variant import Variant

_OTHERS = ("c_api_experimental", "env", "kernels", "ops", "eager/c_api", "eager/c_api_experimental", "eager/dlpack")


def add(contents: Draft, variant: Variant, added: AddedHeaders) -> bool:
    """Returns whether there are any."""
    others = [f"tensorflow/c/{name}.h" for name in _OTHERS]
    from_wheel = c_headers.reader(variant.wheel)
    if from_wheel(MAIN) is not None:
        for header in {header for root in (MAIN, *others) for header in c_headers.with_includes(root, from_wheel)}:
            contents.add_member(f"include/{header}", variant.wheel, f"{variant.inspection.root}/include/{header}")
        return True
    if MAIN not in added.texts:
        return False
    exported = variant.inspection.c_api
    main = c_headers.with_includes(MAIN, added.texts.get)
    chosen = {header: c_headers.cut_to(text, exported) for header, text in main.items()}
    # A part of the API that the library has only some of is of no use, so it is left out whole.
    for root in others:
        headers = c_headers.with_includes(root, (dict(added.texts) | chosen).get)
        if all(c_headers.declared(text) <= exported for text in headers.values()):
            chosen |= headers
    contents.write |= {f"include/{header}": text for header, text in chosen.items()}
    source = (
        f"{added.borrowed_from}, cut to what the library exports" if added.borrowed_from else "the release's source"
    )
    contents.changes.add(f"C headers: added from {source}")
    return True
