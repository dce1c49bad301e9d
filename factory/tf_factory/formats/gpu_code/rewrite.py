"""Repairs and retargets the modules of a file, each in the room that it has. The factory has decided what to do."""

import os
import re
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Dict, Iterable, Iterator, List, Mapping, NamedTuple, Optional, Sequence, Tuple

from . import fatbin
from .fatbin import MACHINE_CODE, PTX, Entry, GpuCodeError, Place
from .ptxas import Ptxas

# PTX 8.3 added these names for what earlier versions meant by `.param` alone.
_PARAMETER_SPACE = re.compile(rb"\b((?:ld|st)\.param)::(?:entry|func)\b")
_KERNEL = re.compile(rb"\.entry\s+([\w$]+)")
_OTHER_DEFINITION = re.compile(rb"(?<![\w:])\.(?:func|global|const|shared)\s")
_SMALL_PTX = 1 << 16
_BATCH = 64


class Step(NamedTuple):
    """What to do with each module of one group."""

    repair: Optional[str] = None  # the newest version of PTX that it may have
    check_for: str = ""  # the architecture for which ptxas must take the repaired PTX
    keep: Optional[Sequence[str]] = None  # the machine code that stays, if not all
    assemble: Sequence[str] = ()


class _Repaired(NamedTuple):
    place: Place
    text: bytes
    check_for: str
    relocatable: bool


def portable(ptx: bytes, newest: str) -> bytes:
    """The same PTX for older drivers and later cards. Only ptxas can tell whether it needs what it has claimed."""

    def head(match: "re.Match[bytes]") -> bytes:
        version = min(match[1], newest.encode(), key=lambda text: [int(part) for part in text.split(b".")])
        return b".version %s\n.target sm_%s" % (version, match[2].rstrip(b"af"))

    return _PARAMETER_SPACE.sub(rb"\1", fatbin.PTX_HEAD.sub(head, ptx, 1))


def rewrite(path: str, job: Mapping[str, Any], ptxas: Callable[[], Ptxas], cores: int) -> None:
    """A failure leaves the file half edited, so the caller must throw it away."""
    steps = {_key(each["forms"], each["relocatable"]): Step(**each["step"]) for each in job["groups"]}
    with open(path, "r+b") as stream, ThreadPoolExecutor(cores) as pool:
        file = stream.fileno()
        found = {place: relocatable for *span, relocatable in job["spans"] for place in fatbin.find(file, *span)}

        def edit(place: Place) -> List[_Repaired]:
            entries = fatbin.read(file, place)
            step = steps.get(_key(fatbin.forms(entries), found[place]))
            if not step:
                return []
            texts = [portable(each.content(), step.repair) for each in entries if step.repair and each.kind == PTX]
            os.pwrite(file, _edited(entries, texts, step, place.size, ptxas), place.start)
            # What has just been assembled needs no other check.
            repaired = [_Repaired(place, text, step.check_for, found[place]) for text in texts if not step.assemble]
            for each in repaired:
                if not _can_be_batched(each.text):
                    ptxas().check([each.text], each.check_for, each.relocatable)
            return [each for each in repaired if _can_be_batched(each.text)]

        def check(batch: Sequence[_Repaired]) -> None:
            try:
                ptxas().check([each.text for each in batch], batch[0].check_for, batch[0].relocatable)
            except GpuCodeError:
                for each in batch:
                    _naming(each.place, ptxas().check, [each.text], each.check_for, each.relocatable)

        # The largest go first, so that no core is left alone with one at the end.
        places = sorted(found, key=lambda place: -place.size)
        small = [each for repaired in pool.map(lambda place: _naming(place, edit, place), places) for each in repaired]
        list(pool.map(check, _batches(small)))


def _key(forms: Sequence[Any], relocatable: bool) -> Tuple[object, ...]:
    return tuple(forms[0]), tuple(map(tuple, forms[1])), relocatable


def _naming(place: Place, function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except GpuCodeError as error:
        raise GpuCodeError(f"the GPU module at {place.start:#x} cannot be rewritten: {error}") from error


def _edited(
    entries: Sequence[Entry], texts: Sequence[bytes], step: Step, size: int, ptxas: Callable[[], Ptxas]
) -> bytes:
    for entry in entries:
        if entry.kind not in (PTX, MACHINE_CODE):
            raise GpuCodeError(f"it has an entry of the unknown kind {entry.kind}")
    code = [each for each in entries if each.kind == MACHINE_CODE]
    kept = [each for each in code if step.keep is None or each.architecture in step.keep]
    ptx = sorted((each for each in entries if each.kind == PTX), key=lambda each: each.fields.number)
    originals = [each for each in entries if each.kind == PTX]
    new_text = dict(zip(originals, texts))
    made = []
    for architecture in step.assemble:
        source = [each for each in ptx if each.fields.number <= int(architecture)][-1]
        made.append(ptxas().assemble(new_text.get(source) or source.content(), architecture))

    def choices() -> Iterator[List[Entry]]:
        portable_ptx = [each.holding(new_text[each]) if each in new_text else each for each in ptx]
        yield [*kept, *made, *portable_ptx]
        portable_ptx = [each.holding(new_text.get(each) or each.content(), tightly=True) for each in ptx]
        tight = [each.holding(each.content(), tightly=True) for each in made]
        yield [*kept, *tight, *portable_ptx]
        if made:
            yield [*kept, *tight]
            # With too many cards for the room, the driver compiles this module for the last of them.
            for count in reversed(range(len(tight))):
                yield [*kept, *tight[:count], *portable_ptx]

    for choice in choices():
        module = fatbin.filling(choice, size)
        if module:
            return module
    raise GpuCodeError("it would no longer fit in its place")


def _can_be_batched(ptx: bytes) -> bool:
    """Two files that define one helper function corrupt ptxas's memory, so a batch has single kernels only."""
    return len(ptx) <= _SMALL_PTX and len(_KERNEL.findall(ptx)) == 1 and not _OTHER_DEFINITION.search(ptx)


def _batches(modules: Iterable[_Repaired]) -> Iterator[List[_Repaired]]:
    """ptxas takes several files at once only if their kernels have different names."""
    seen: Counter[Tuple[bytes, ...]] = Counter()
    lists: Dict[object, List[_Repaired]] = defaultdict(list)
    for module in modules:
        names = tuple(_KERNEL.findall(module.text))
        seen[names] += 1
        lists[module.check_for, module.relocatable, seen[names]].append(module)
    for each in lists.values():
        yield from (each[start : start + _BATCH] for start in range(0, len(each), _BATCH))
