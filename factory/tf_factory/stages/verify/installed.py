"""Installs a cell into a fresh environment, a family at a time, and has its consumers use it."""

import dataclasses
import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_factory.formats import binaries
from tf_factory.formats.conda_package import PackageContents, PackageFile
from tf_factory.model import bindings, cards
from tf_factory.model.cell import Cell
from tf_factory.model.errors import VerificationError
from tf_factory.model.package import BuildFacts
from tf_factory.model.package_names import PAYLOADS, is_ours
from tf_factory.model.platforms import PLATFORMS
from tf_factory.model.records import CellRecord
from tf_factory.model.verification import Check, Depth, Verification
from tf_factory.stages.verify import card_checks, consumers, obstacles, static
from tf_factory.stages.verify.consumers import Subject
from tf_factory.system import conda_environments, progress, solver, storage


@dataclass(frozen=True)
class Checked:
    verification: Verification
    installed: Collection[str] = ()  # the packages, by their places in the channel, to which the level applies


def check_cell(cell: CellRecord, packages: Mapping[str, PackageFile], facts: BuildFacts, depth: Depth) -> Checked:
    """Runs the static checks, and then each consumer that can run here."""
    platform = PLATFORMS[cell.platform]
    contents = {path: each.contents for path, each in packages.items()}
    static.refuse(static.of_cell(contents, platform, facts))
    facts = static.with_gpu_code(facts, contents.values())
    names = {each.contents.name for each in packages.values()}
    # A binding that has a selector of its own in this cell is always checked, with that installed.
    selectors = {
        name: cards.suffixed(each.selector.name, facts.cards) for name, each in bindings.load().items() if each.selector
    }
    selectors = {name: package for name, package in selectors.items() if package in names and depth.consumers}
    wanted = bindings.for_build(depth.consumers, bool(facts.cuda))
    families = {name: bindings.load()[name].needs for name in wanted} | dict.fromkeys(selectors, "tensorflow")
    checks: list[Check] = []
    installed: Collection[str] = ()
    with storage.scratch("verify") as scratch:
        subject = Subject(scratch / "env", platform, cell.tensorflow, facts)
        trial = _trial_channel(scratch / "channel", packages)
        specs = list(cell.install_pins)
        for family, payload in PAYLOADS.items():
            wanted = [name for name, needs in families.items() if needs == family]
            if payload not in names:
                checks += [Check(name, "skipped", f"this build has no {family}") for name in wanted]
                continue
            runnable, not_run = _runnable(wanted, subject)
            checks += not_run
            if runnable:
                specs += _specs(family, names, facts) + [selectors[name] for name in runnable if name in selectors]
                installed, results = _install_and_run(specs, trial, runnable, subject, cell.id)
                checks += results
    return Checked(consumers.verification(subject, checks).with_checks(static.passed(facts, platform)), installed)


def check_tree(root: Path, cell: Cell, facts: BuildFacts, depth: Depth) -> Verification:
    """Checks an exported libtensorflow. One that wants a CUDA which this machine lacks runs on the CPU if it loads."""
    checks = []
    names = [name for name in depth.consumers if bindings.load()[name].needs == "libtensorflow"]
    if names and (absent := obstacles.absent_system_cuda(facts)):
        libraries = filter(None, map(binaries.read, root.glob("lib/libtensorflow*.so.*.*.*")))
        if not any(name.startswith("libcu") for library in libraries for name in library.needed):
            facts = facts.replace(cuda=None, system_cuda=False)
            checks = [Check(name, "not run", f"the GPU, since this machine has no {absent}") for name in names]
    subject = Subject(root, PLATFORMS[cell.platform], cell.tensorflow, facts)
    runnable, not_run = _runnable(names, subject)
    return consumers.verification(subject, [*_run(runnable, subject, cell.id), *not_run, *checks])


def check_environment(subject: Subject, packages: Mapping[str, PackageContents], depth: Depth) -> Verification:
    """Checks an environment that someone installed, as it is now. `packages` are those of ours that it says it has."""
    static.refuse(problem for each in packages.values() for problem in _changed_files(subject.prefix, each))
    static.refuse(static.of_cell(packages, subject.platform, subject.facts))
    subject = dataclasses.replace(subject, facts=static.with_gpu_code(subject.facts, packages.values()))
    names = {each.name for each in packages.values()}
    wanted = bindings.for_build(depth.consumers, bool(subject.facts.cuda))
    usable = [name for name in wanted if PAYLOADS[bindings.load()[name].needs] in names]
    runnable, not_run = _runnable(usable, subject)
    for name in (name for name in wanted if name not in usable):
        not_run.append(Check(name, "not run", f"the environment has no {bindings.load()[name].needs}"))
    result = consumers.verification(subject, [*_run(runnable, subject, subject.prefix.name), *not_run])
    if depth.consumers and not result.passed:
        raise VerificationError(f"no check could run in {subject.prefix}: {'; '.join(result.skipped)}")
    return result.with_checks(static.passed(subject.facts, subject.platform))


def _changed_files(prefix: Path, package: PackageContents) -> Iterator[str]:
    """It leaves out bytecode, which Python rewrites, and pure-Python companions, which each client lays out itself."""
    if package.listing.entry.get("noarch") == "python":
        return
    for path, target in package.links.items():
        if not (prefix / path).is_symlink() or os.readlink(prefix / path) != target:
            yield f"{prefix / path} is not the link that {package.name} has"
    for path, sha256 in package.files.items():
        if path.endswith(".pyc"):
            continue
        if not (prefix / path).is_file():
            yield f"{prefix} lacks {path} of {package.name}"
        elif storage.file_digest(prefix / path) != sha256:
            yield f"{prefix / path} is not the file that {package.name} has"


def _run(names: Sequence[str], subject: Subject, label: str) -> list[Check]:
    checks = []
    for name in names:
        with storage.scratch("check") as folder:
            run = card_checks.run if name == card_checks.NAME else consumers.run
            checks += run(name, subject, label, folder)
    return checks


def _runnable(names: Sequence[str], subject: Subject) -> tuple[list[str], list[Check]]:
    """Returns those that can run here, and a result for each of the others."""
    reasons = {name: obstacles.obstacle(name, subject.platform, subject.facts) for name in names}
    not_run = [Check(name, "not run", reason) for name, reason in reasons.items() if reason]
    return [name for name in names if not reasons[name]], not_run


def _install_and_run(
    specs: Sequence[str], trial: Path, names: Sequence[str], subject: Subject, label: str
) -> tuple[list[str], list[Check]]:
    def attempt() -> tuple[list[str], list[Check]]:
        with progress.running(f"Install {' '.join(dict.fromkeys(specs))} for {label}"):
            records = solver.solve(specs, platform=subject.platform.name, channel=trial)
            conda_environments.install(records, subject.prefix, subject.platform.name)
        ours = [f"{record.subdir}/{record.file_name}" for record in records if is_ours(record.file_name)]
        return ours, _run(names, subject, label)

    def evict_damaged() -> bool:
        if damaged := conda_environments.evict_damaged(subject.prefix):
            shutil.rmtree(subject.prefix)
        return damaged

    return storage.retry_if_damaged(attempt, evict_damaged)


def _trial_channel(folder: Path, packages: Mapping[str, PackageFile]) -> Path:
    """It has only this cell's packages, so that the check cannot pass on the strength of other ones."""
    solver.write_trial_index(folder, {path: each.contents.listing for path, each in packages.items()})
    for path, each in packages.items():
        (folder / path).symlink_to(each.path)
    return folder


def _specs(family: str, names: Collection[str], facts: BuildFacts) -> list[str]:
    if family == "libtensorflow":
        return [f"libtensorflow-{facts.flavour}"]
    python = [f"tensorflow-{facts.flavour}", "pip"]
    return python if family == "tensorflow" else [*python, family if family in names else PAYLOADS[family]]
