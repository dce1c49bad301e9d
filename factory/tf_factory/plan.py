"""Plan: expands a matrix into cells, and gives each its route."""

import dataclasses
import fnmatch
import functools
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from tf_factory import platforms, versions
from tf_factory.cuda import CudaBuild
from tf_factory.errors import InputError
from tf_factory.matrix import values
from tf_factory.matrix.model import Axes, Matrix
from tf_factory.matrix.values import Word
from tf_factory.resources import table
from tf_factory.upstream.catalog import Catalog
from tf_factory.upstream.index import WheelFile
from tf_factory.wheel.facts import WheelFacts

MAX_CELLS = 100_000


@dataclass(frozen=True)
class Cell:
    id: str
    tensorflow: str
    platform: str
    python: str
    cuda: str | None
    cudnn: str | None
    route: Literal["wheel", "source", "none"]
    reason: str | None = None
    bazel: str | None = None
    nearest: str | None = None
    system_cuda: bool = False
    named: bool = False  # asked for by name, so that failing to build it fails the command
    install_pins: tuple[str, ...] = ()  # narrow the binary's CUDA and cuDNN ranges to what was asked
    wheel: WheelFile | None = None
    companions: tuple[WheelFile, ...] | None = None  # fixed by a lock, or else still to be found
    source_headers: str | None = None  # likewise: the digest of C headers that the wheel lacks, or "" for none

    def summary(self) -> dict[str, object]:
        keys = ("id", "tensorflow", "platform", "python", "cuda", "cudnn", "route", "reason", "bazel", "nearest")
        return {key: getattr(self, key) for key in (*keys, "system_cuda")}


@dataclass(frozen=True)
class Request:
    tensorflow: str
    platform: str
    python: str
    cuda: str
    cudnn: str


class UnknownRelease(InputError):
    pass


def cell_id(release: str, platform: str, python: str, cuda: str | None, cudnn: str | None) -> str:
    kind = "cpu" if cuda is None else f"cuda{cuda}".removesuffix("auto") + (f"-cudnn{cudnn}" if cudnn else "")
    return f"tf{release}-{platform}-py{python.replace('.', '')}-{kind}"


def plan(matrix: Matrix, catalog: Catalog) -> list[Cell]:
    router = _Router(catalog, matrix.system_cuda)
    excluded_id = _glob_matcher(matrix.excluded_ids)
    cells: dict[str, Cell] = {}
    for request, named in _expand(matrix.axes, catalog):
        if any(_covers(rule, request, None, catalog) for rule in matrix.excluded_axes):
            continue
        cell = router.route(request)
        if excluded_id(cell.id) or any(_covers(rule, request, cell, catalog) for rule in matrix.excluded_axes):
            continue
        if named or cell.id not in cells:
            cells[cell.id] = dataclasses.replace(cell, named=named)
    if not cells:
        raise InputError("the matrix has no cells: its excludes leave none, or no release has a wheel for its Pythons")
    return list(cells.values())


def matching(ids: Sequence[str], globs: Sequence[str]) -> list[str]:
    """The ids that `--only` chooses."""
    globs = [part.strip().lower() for glob in globs for part in glob.split(",") if part.strip()]
    for glob in globs:
        if not any(map(_glob_matcher([glob]), ids)):
            raise values.misfit(Word(glob, "--only"), "a match for any cell", ids[:2000])
    return list(filter(_glob_matcher(globs or ["*"]), ids))


def only(cells: Sequence[Cell], globs: Sequence[str]) -> list[Cell]:
    by_id = {cell.id: cell for cell in cells}
    exact = set(",".join(globs).split(","))
    chosen = (by_id[name] for name in matching(list(by_id), globs))
    return [dataclasses.replace(cell, named=True) if cell.id in exact else cell for cell in chosen]


def _glob_matcher(globs: Iterable[str]) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match


def _releases(word: Word, catalog: Catalog) -> list[str]:
    """A range gives the newest patch of each minor in it."""
    if word.text in catalog.releases:
        return [word.text]
    final = [release for release in catalog.releases if not versions.parse(release).is_prerelease]
    if values.is_range(word.text):
        inside = (release for release in final if _in_range(release, word.text))
        found = list({versions.leading(release, 2): release for release in inside}.values())
    else:
        candidates = final or list(catalog.releases)
        found = [each for each in candidates if word.text == "latest" or versions.starts_with(each, word.text)][-1:]
    if found:
        return found
    if not final:
        raise UnknownRelease(f"{word.where}: found no wheels of TensorFlow {word.text}")
    raise UnknownRelease(f"{values.misfit(word, 'a known TensorFlow release', final)} The newest is {final[-1]}")


def _in_range(version: str, wanted: str) -> bool:
    """A bound without a patch number means the whole minor: `<=2.19` takes 2.19.1."""
    return wanted == "all" or all(
        versions.within(versions.leading(version, 2) if re.fullmatch(r"[<>=!]+\d+\.\d+", bound) else version, bound)
        for bound in wanted.split(",")
    )


def _pythons(release: str, catalog: Catalog) -> list[str]:
    return sorted({python for _, python in catalog.releases[release]}, key=versions.parse)


def _expand(axes: Axes, catalog: Catalog) -> Iterator[tuple[Request, bool]]:
    """Each request, and whether it was asked for by name rather than through a range or a default."""

    def given(axis: str, *default: str) -> Sequence[Word]:
        return axes.get(axis) or [Word(text, f"--{axis}") for text in default]

    def spread(words: Sequence[Word], resolve: Callable[[Word], Iterable[str]]) -> dict[str, bool]:
        named: dict[str, bool] = {}
        for word in words:
            for value in resolve(word):
                named[value] = named.get(value, False) or not values.is_range(word.text)
        return named

    def pythons_of(release: str, word: Word) -> list[str]:
        if not values.is_range(word.text):
            return [word.text]
        return [python for python in _pythons(release, catalog) if _in_range(python, word.text)]

    releases = spread(given("tensorflow", "latest"), lambda word: _releases(word, catalog))
    platform_words = axes.get("platform") or given("platform", platforms.host().name)
    places = spread(platform_words, lambda word: platforms.PLATFORMS if word.text == "all" else [word.text])
    python_words = given("python", f"{sys.version_info.major}.{sys.version_info.minor}")
    pythons = {release: spread(python_words, functools.partial(pythons_of, release)) for release in releases}
    cudas, cudnns = given("cuda", "none", "auto"), given("cudnn", "auto")

    count = len(places) * sum(map(len, pythons.values())) * sum(len(cudnns) for _ in cudas)
    if count > MAX_CELLS:
        raise InputError(f"the matrix has {count} cells, which is past the limit of {MAX_CELLS}")
    for release, platform in itertools.product(releases, places):
        for python, cuda in itertools.product(pythons[release], cudas):
            named = releases[release] and places[platform] and pythons[release][python]
            for cudnn in ["auto"] if cuda.text == "none" else [word.text for word in cudnns]:
                by_default = cuda.text == "auto" and not axes.keys() & {"cuda", "cudnn"}
                yield Request(release, platform, python, cuda.text, cudnn), named and not by_default


def _covers(rule: Axes, request: Request, cell: Cell | None, catalog: Catalog) -> bool:
    """Whether an exclude rule takes a request, or the cell that it turned out to be."""

    def matches(axis: str, wanted: str) -> bool:
        actual = getattr(request, axis)
        if axis in ("cuda", "cudnn") and cell and wanted != "auto":
            actual = getattr(cell, axis) or "none"
        if wanted == "latest":
            return [actual] == _releases(Word(wanted, "exclude"), catalog)
        return _in_range(actual, wanted) if values.is_range(wanted) else versions.starts_with(actual, wanted)

    return all(any(matches(axis, word.text) for word in words) for axis, words in rule.items())


class _Router:
    def __init__(self, catalog: Catalog, system_cuda: bool) -> None:
        self._catalog = catalog
        self._system_cuda = system_cuda
        self._nearest_release = functools.cache(self._find_nearest_release)

    def route(self, request: Request) -> Cell:
        if cell := self._from_wheel(request):
            return cell
        route, reason = self._why_not(request)
        nearest = self._nearest(request)
        cuda = None if request.cuda == "none" else request.cuda
        cudnn = None if request.cudnn == "auto" else request.cudnn
        return Cell(
            cell_id(request.tensorflow, request.platform, request.python, cuda, cudnn),
            request.tensorflow, request.platform, request.python, cuda, cudnn, route,
            reason=reason + (f"; the nearest cell with a wheel is {nearest}" if nearest else ""),
            bazel=_bazel(request.tensorflow) if route == "source" else None,
            nearest=nearest,
        )  # fmt: skip

    def _wheels(self, request: Request) -> Iterator[tuple[WheelFile, WheelFacts]]:
        files = self._catalog.releases[request.tensorflow].get((request.platform, request.python), [])
        # Names are only a hint of which to open first.
        for file in sorted(files, key=lambda file: ("_cpu-" in file.filename) != (request.cuda == "none")):
            if facts := self._catalog.facts(file):
                yield file, facts

    def _from_wheel(self, request: Request) -> Cell | None:
        for file, facts in self._wheels(request):
            if _serves(facts.cuda, request):
                return wheel_cell(request, file, facts.cuda, self._system_cuda)
        return None

    def _why_not(self, request: Request) -> tuple[Literal["source", "none"], str]:
        release, system = request.tensorflow, platforms.PLATFORMS[request.platform].system
        pythons = _pythons(release, self._catalog)
        builds = [facts.cuda for _, facts in self._wheels(request)]
        if request.python not in pythons:
            return "none", f"TensorFlow {release} is for Python {', '.join(pythons)}, not {request.python}"
        if not builds:
            reason = f"there is no {request.platform} wheel of {release} with native code for Python {request.python}"
        elif request.cuda == "none":
            reason = f"the only {request.platform} wheel of {release} is a CUDA build"
        elif build := next(filter(None, builds), None):
            toolkits = build.minor if build.series == build.minor else f"{build.minor} or a later {build.series}.x"
            reason = f"the official wheel of {release} needs CUDA {toolkits} with cuDNN {build.cudnn}"
            reason += f" (from {build.cudnn_floor})" if build.cudnn != build.cudnn_floor else ""
        else:
            reason = f"no official {request.platform} wheel of {release} has CUDA"
        # `auto` means what the wheel has, so it names no toolkit to compile for.
        compilable = system == "Linux" and (request.cuda != "auto" or any(builds))
        return "source" if compilable else "none", reason

    def _nearest(self, request: Request) -> str | None:
        """Keeps the machine's CUDA and Python if some release fits them; else the release, with the least change."""
        pythons = _by_distance(_pythons(request.tensorflow, self._catalog), request.python)
        same_release = [dataclasses.replace(request, python=python) for python in pythons]
        wheels_own = [dataclasses.replace(each, cuda="auto", cudnn="auto") for each in same_release]
        cpu = [dataclasses.replace(each, cuda="none", cudnn="auto") for each in same_release]
        if cell := next(filter(None, map(self._from_wheel, same_release)), None):
            return cell.id
        others = self._nearest_release(dataclasses.replace(request, tensorflow="", python=""))
        if others:
            pythons_of = others[_by_distance(others, request.tensorflow)[0]]
            return pythons_of[_by_distance(pythons_of, request.python)[0]]
        cell = next(filter(None, map(self._from_wheel, wheels_own + cpu)), None)
        return cell.id if cell else None

    def _find_nearest_release(self, request: Request) -> dict[str, dict[str, str]]:
        """release -> Python -> cell id, for each minor's newest patch that fits. Opens no wheel just for a hint."""
        newest: dict[str, tuple[str, dict[str, str]]] = {}
        for release, places in self._catalog.releases.items():
            ids = {}
            for (platform, python), files in places.items():
                if platform == request.platform and all(map(self._catalog.is_known, files)):
                    cell = self._from_wheel(Request(release, platform, python, request.cuda, request.cudnn))
                    ids.update({python: cell.id} if cell else {})
            if ids:
                newest[versions.leading(release, 2)] = release, ids
        return dict(newest.values())


def _by_distance(candidates: Iterable[str], wanted: str) -> list[str]:
    major, minor, *_ = versions.parse(wanted).release

    def distance(candidate: str) -> tuple[int, int]:
        version = versions.parse(candidate)
        steps = (version.major - major) * 16 + version.minor - minor  # 2.0 follows 1.15
        return abs(steps), -steps

    return sorted(candidates, key=distance)


def _serves(build: CudaBuild | None, request: Request) -> bool:
    if build is None or request.cuda == "none":
        return build is None and request.cuda == "none"
    cuda_fits = request.cuda == "auto" or build.serves_cuda(request.cuda)
    return cuda_fits and (request.cudnn == "auto" or build.serves_cudnn(request.cudnn))


def wheel_cell(request: Request, file: WheelFile, build: CudaBuild | None, system_cuda: bool) -> Cell:
    place = (request.tensorflow, request.platform, request.python)
    if build is None:
        return Cell(cell_id(*place, None, None), *place, None, None, "wheel", wheel=file)
    narrowed_cuda = "." in request.cuda and build.series != build.minor
    narrowed_cudnn = "." in request.cudnn
    cudnn = request.cudnn if narrowed_cudnn else build.cudnn
    name = cell_id(*place, request.cuda if narrowed_cuda else build.series, cudnn)
    system = system_cuda or not build.on_conda_forge
    pins = [f"cuda-version={request.cuda}"] * narrowed_cuda + [f"cudnn={cudnn}"] * narrowed_cudnn
    return Cell(
        name + "-system" * (system_cuda and build.on_conda_forge),
        *place, request.cuda if narrowed_cuda else build.minor, cudnn, "wheel",
        system_cuda=system, install_pins=() if system else tuple(pins), wheel=file,
    )  # fmt: skip


def _bazel(release: str) -> str:
    bazels = table("upstream")["bazel"]
    return str([bazel for since, bazel in bazels.items() if versions.within(release, f">={since}.dev0")][-1])
