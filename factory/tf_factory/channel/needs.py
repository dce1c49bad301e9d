"""Which of a channel's own packages need which."""

import fnmatch
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tf_factory.model.package import MARK

# For each package, its dependencies on our own, each as the packages that would do.
Needs = Mapping[str, list[frozenset[str]]]


def satisfies(entry: Mapping[str, Any], spec: str) -> bool:
    """Our packages name each other exactly, by a glob, or with a range that only the solver need judge."""
    name, version, build = [*spec.replace(" ==", " ").split(), "*", "*"][:3]
    fits = not version[0].isdigit() or fnmatch.fnmatchcase(entry["version"], version)
    return name == entry["name"] and fits and fnmatch.fnmatchcase(entry["build"], build)


def among(entries: Mapping[str, Mapping[str, Any]]) -> Needs:
    """`entries` are the index entries of our packages, by their places in the channel."""
    named: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for path, entry in entries.items():
        named[entry["name"],].append(path)
        named[entry["name"], entry["version"]].append(path)

    def choices(path: str, spec: str) -> frozenset[str]:
        reach = (path.partition("/")[0] + "/", "noarch/")
        words = spec.replace(" ==", " ").split()
        candidates = named.get(tuple(words[:2] if spec.endswith(MARK) else words[:1]), ())
        return frozenset(each for each in candidates if each.startswith(reach) and satisfies(entries[each], spec))

    def is_ours(spec: str) -> bool:
        return spec.endswith(f"_{MARK}") or spec.startswith(("tf-factory-", "tensorflow-cudnn"))

    return {
        path: [choices(path, spec) for spec in entry.get("depends", []) if is_ours(spec)]
        for path, entry in entries.items()
    }


def with_dependents(gone: Iterable[str], needs: Needs) -> set[str]:
    """`gone`, and all that cannot be installed without them."""
    gone = set(gone)
    while more := {path for path in needs.keys() - gone if any(each and each <= gone for each in needs[path])}:
        gone |= more
    return gone


def with_dependencies(wanted: Iterable[str], gone: Collection[str], needs: Needs) -> set[str]:
    """`wanted`, and what must come back from `gone` with them. Where several would do, that is all of those."""
    back = set(wanted)
    waiting = sorted(back)
    while waiting:
        for choices in needs[waiting.pop()]:
            if all(each in gone and each not in back for each in choices):
                back |= choices
                waiting += sorted(choices)
    return back
