"""Building: the factory against recipes that make one package from each wheel."""

import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import Run, Workplace, heading, measure, row, size, wheels, workplace
from tf_factory.stages.build.builders import CONDA_BUILD, RATTLER_BUILD
from tf_factory.system import machine, settings, storage, tools

TUNED = "tuned-rattler-build"
PLAIN = ("plain-rattler-build", "plain-conda-build")
UNSHARED = {"2.19.1": "3.12", "1.15.5": "3.7"}


def _peer_build(name: str, python: str, wheel: Path | str, out: Path) -> None:
    """With no wheel, it only fills the builder's cache."""
    recipe, channel = Path(__file__).with_name("peers") / name, settings.conda_forge_url() or "conda-forge"
    cache = storage.cache("downloads", "peers")
    environment = {"WHEEL": str(wheel), "PYTHON_VERSION": python, "RATTLER_CACHE_DIR": str(cache / "rattler")}
    programs = tools.prefix(CONDA_BUILD.tool) / "bin"
    environment["PATH"] = f"{programs}:{os.environ['PATH']}"  # both builders relocate with its patchelf
    if name.endswith("conda-build"):
        conda = programs / "conda"
        options = ["--override-channels", "-c", channel, "--no-test", "--no-anaconda-upload", "--python", python]
        measure(
            conda, "build", recipe, "--croot", out, *options, env=environment | {"CONDA_PKGS_DIRS": f"{cache}/conda"}
        )
        return
    program = tools.prefix(RATTLER_BUILD.tool) / "bin" / "rattler-build"
    options = ["-c", channel, "--test", "skip"]
    if name == TUNED:
        options += ["--package-format", "conda:6"]
    measure(program, "build", "--recipe", recipe, "--output-dir", out, *options, env=environment)


def peer(name: str, files: Mapping[str, Path], at_once: int = 1) -> tuple[float, int]:
    """Seconds and bytes."""
    with workplace() as place, ThreadPoolExecutor(at_once) as pool:
        for python in files:
            _peer_build(name, python, "", place.folder / "warm")
        os.sync()
        started = time.perf_counter()
        list(pool.map(lambda python: _peer_build(name, python, files[python], place.channel / python), files))
        return time.perf_counter() - started, size(place.channel)


def _compare(work: str, ours: Run, our_size: int, name: str, theirs: tuple[float, int]) -> None:
    sizes = [f"{each / 1e6:.0f} MB" for each in (our_size, theirs[1])]
    times = [f"{ours.seconds:.1f} s", name.replace("-", " ", 1), f"{theirs[0]:.1f} s"]
    row(work, *times, f"{theirs[0] / ours.seconds:.1f}x", *sizes, f"{ours.largest_process / 1e6:.0f} MB")


def run(release: str, python: str, peers: Sequence[str], keep: Workplace) -> None:
    """Leaves the channel with every Python in `keep`."""
    everything = wheels(release, "all")
    singles = {each: wheels(each, version) for each, version in {release: python, **UNSHARED}.items()}
    for version in {*everything, *UNSHARED.values()}:
        tools.prefix([f"python {version}.*"])
    heading("CUDA build", "Ours", "Peer", "Its time", "Ratio", "Our size", "Its size", "Our largest process")
    ours, work = keep.build(release, "all"), f"{release}, {len(everything)} Pythons"
    _compare(work, ours, size(keep.channel), TUNED, peer(TUNED, everything))
    _compare(work, ours, size(keep.channel), f"{TUNED}, one per core", peer(TUNED, everything, machine.cores()))
    later = []
    for each, files in singles.items():
        (version,) = files
        with workplace() as place:
            first, built = place.build(each, version), size(place.channel)
            if each == release:
                others = [other for other in everything if other != version]
                later = [(f"add Python {other}", place.build(each, other), first) for other in others]
                later.append(("build again, nothing changed", place.build(each, "all"), first))
        for name in peers if each == release else [TUNED]:
            _compare(f"{each}, Python {version}", first, built, name, peer(name, files))
    heading(f"Then, to {release} for Python {python}", "Time", "Of the first build")
    for work, again, first in later:
        row(work, f"{again.seconds:.1f} s", f"{again.seconds / first.seconds:.0%}")
