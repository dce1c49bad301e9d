"""Installs a cell into a fresh environment, a family at a time, and has its consumers use it."""

import ctypes
import dataclasses
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_factory.channel import index
from tf_factory.channel.channel import Channel
from tf_factory.formats import binaries
from tf_factory.formats.conda_package import PackageContents
from tf_factory.model import bindings, platforms
from tf_factory.model.cell import Cell
from tf_factory.model.errors import VerificationError
from tf_factory.model.platforms import PLATFORMS, Platform
from tf_factory.stages.layout.selectors import PAYLOADS
from tf_factory.stages.verify import consumers
from tf_factory.stages.verify.consumers import Findings, Subject
from tf_factory.system import conda, progress, storage


@dataclass(frozen=True)
class Verification:
    level: str
    passed: Sequence[str] = ()
    skipped: Sequence[str] = ()
    installed: Sequence[str] = ()  # the packages, by their place in the channel, to which the level applies


def verify_cell(
    cell: Mapping[str, Any],
    packages: Mapping[str, tuple[Path, PackageContents]],
    facts: Mapping[str, Any],
    names: Sequence[str],
) -> Verification:
    platform = PLATFORMS[cell["platform"]]
    if obstacle := _obstacle(platform, facts):
        return Verification("static", skipped=[f"not installed: {obstacle}"])
    entries = {contents.name: contents.entry for _, contents in packages.values()}
    # A binding that has a selector of its own in this cell is always checked, with that installed.
    selectors = {name: each.selector.name for name, each in bindings.load().items() if each.selector}
    selectors = {name: package for name, package in selectors.items() if package in entries}
    stages = {name: bindings.load()[name].needs for name in names} | dict.fromkeys(selectors, "tensorflow")
    findings = Findings()
    installed: list[str] = []
    with storage.scratch("verify") as scratch:
        subject = Subject(scratch / "env", platform, cell["tensorflow"], facts)
        trial = _trial_channel(scratch / "channel", packages)
        specs = list(cell["install_pins"])
        for family, payload in PAYLOADS.items():
            wanted = [name for name, needs in stages.items() if needs == family]
            wanted = _runnable(wanted, subject, findings)
            if wanted and payload not in entries:
                findings.skipped.append(f"{', '.join(wanted)}: this build has no {family}")
            elif wanted:
                specs += _specs(family, entries, facts) + [selectors[name] for name in wanted if name in selectors]
                installed = _install_and_check(specs, trial, wanted, subject, cell["id"], findings)
    return dataclasses.replace(_verification(subject, findings), installed=installed)


def _runnable(names: Sequence[str], subject: Subject, findings: Findings) -> list[str]:
    only, where = ("c", "under emulation") if subject.emulated else ("python", f"on {subject.platform.name}")
    if subject.platform.system == "Linux" and not subject.emulated:
        return list(names)
    if others := [name for name in names if name != only]:
        findings.skipped.append(f"{', '.join(others)}: cannot run {where}")
    return [name for name in names if name == only]


def _install_and_check(
    specs: Sequence[str], trial: Path, names: Sequence[str], subject: Subject, label: str, findings: Findings
) -> list[str]:
    installed = _install(specs, trial, subject, label)
    try:
        consumers.run(names, subject, label, findings)
    except VerificationError:
        if not conda.evict_damaged(subject.prefix):
            raise
        shutil.rmtree(subject.prefix)
        installed = _install(specs, trial, subject, label)
        consumers.run(names, subject, label, findings)
    return installed


def verify_tree(root: Path, cell: Cell, facts: Mapping[str, Any], names: Sequence[str]) -> Verification:
    """An exported libtensorflow. One that wants a CUDA which this machine lacks is checked on the CPU if it loads."""
    platform, findings = PLATFORMS[cell.platform], Findings()
    names = [name for name in names if bindings.load()[name].needs == "libtensorflow"]
    if names and (obstacle := _obstacle(platform, facts)):
        libraries = filter(None, map(binaries.read, root.glob("lib/libtensorflow*.so.*.*.*")))
        links_cuda = any(name.startswith("libcu") for library in libraries for name in library.needed)
        facts = {**facts, "cuda": None, "system_cuda": False}
        if links_cuda or _obstacle(platform, facts):
            return Verification("static", skipped=[f"not run: {obstacle}"])
        findings.skipped.append(f"the GPU: {obstacle}")
    subject = Subject(root, platform, cell.tensorflow, facts)
    consumers.run(_runnable(names, subject, findings), subject, cell.id, findings)
    return _verification(subject, findings)


def verify_prefix(prefix: Path, channel: Channel, names: Sequence[str]) -> Verification:
    """An environment that someone installed from the channel, as it is now."""
    present = {path.stem for path in prefix.glob("conda-meta/*.json")}
    records = channel.records["packages"]
    found = {record["slot"][1]: record for path, record in records.items() if Path(path).stem in present}
    if not (record := found.get("tensorflow-base") or found.get("libtensorflow-base")):
        raise VerificationError(f"{prefix} has no TensorFlow from the channel {channel}")
    subdir, _, version, _ = record["slot"]
    subject = Subject(prefix.resolve(), PLATFORMS[subdir], version, record["facts"])
    findings = Findings()
    usable = [name for name in names if PAYLOADS[bindings.load()[name].needs] in found]
    consumers.run(usable, subject, prefix.resolve().name, findings)
    return _verification(subject, findings)


def _verification(subject: Subject, findings: Findings) -> Verification:
    saw_gpu = subject.gpu == "simulated" and any("GPU:0" in line for line in findings.passed)
    if not findings.passed:
        level = "static"
    elif subject.emulated:
        level = "emulated"
    elif subject.gpu == "real" and any("on the GPU" in line for line in findings.passed):
        level = "gpu"
    else:
        level = "simulated-gpu" if saw_gpu else "installed"
    return Verification(level, findings.passed, findings.skipped)


def _obstacle(platform: Platform, facts: Mapping[str, Any]) -> str | None:
    host = platforms.host()
    if platform != host and (host.name, platform.name) != ("linux-64", "linux-aarch64"):
        return f"the checks cannot run {platform.name} programs on {host.name}"
    if facts["system_cuda"] and (absent := [name for name in facts["cuda_libraries"] if not _on_this_machine(name)]):
        return f"it uses the machine's own CUDA, and this machine has no {absent[0]}"
    try:
        if facts["cpu_floor"]:
            conda.solve(facts["cpu_floor"], platform=platform.name)
    except conda.Unsolvable:
        return f"it needs a {facts['cpu']} processor, and the solver does not take this machine for one"
    return None


def _on_this_machine(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return any(Path("/usr/local").glob(f"cuda*/lib64/{library}"))
    return True


def _trial_channel(folder: Path, packages: Mapping[str, tuple[Path, PackageContents]]) -> Path:
    """Only this cell's packages, so that the check cannot pass on the strength of other ones."""
    index.write_for_solving(folder, {path: contents.entry for path, (_, contents) in packages.items()})
    for path, (file, _) in packages.items():
        (folder / path).symlink_to(file)
    return folder


def _specs(family: str, entries: Mapping[str, Any], facts: Mapping[str, Any]) -> list[str]:
    if family != "tensorflow-devel":
        return [f"{family}-{facts['flavour']}", *["pip"] * (family == "tensorflow")]
    return [*_specs("tensorflow", entries, facts), family if family in entries else PAYLOADS[family]]


def _install(specs: Sequence[str], trial: Path, subject: Subject, label: str) -> list[str]:
    with progress.step(f"Install {' '.join(dict.fromkeys(specs))} for {label}"):
        records = conda.solve(specs, platform=subject.platform.name, channel=trial)
        conda.install(records, subject.prefix, subject.platform.name)
    return [f"{record.subdir}/{record.file_name}" for record in records if record.url.startswith(trial.as_uri())]
