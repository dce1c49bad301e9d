"""Solves an environment file against the channel, and says which of its lines must change."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import rattler

from tf_factory.channel.channel import Channel
from tf_factory.formats import environment_file
from tf_factory.formats.environment_file import EnvironmentFile, Line
from tf_factory.model import install_commands, requirements, versions
from tf_factory.model.cell import Cell
from tf_factory.model.package_names import COMPANION_PREFIX, is_ours, is_tensorflow_package
from tf_factory.model.records import CellRecord
from tf_factory.system import logs, progress, solver

_USUAL_CHANNELS = ("conda-forge", "defaults", "nodefaults", "anaconda", "main")

Solved = dict[str, rattler.RepoDataRecord]


@dataclass(frozen=True)
class _Change:
    line: Line
    why: str
    instead: tuple[str, ...] = ()  # conda specs


def for_file(path: Path, channel: Channel, cells: Sequence[Cell]) -> str:
    file = environment_file.read(path)
    built = [
        record for cell in cells if (record := channel.records.cells.get(cell.id)) and channel.records.offered(record)
    ]
    if not built:
        return f"{path} was not solved, since the channel offers none of its cells."
    advice = _Advice(file, channel, built)
    with progress.step(f"Solve {path}"):
        sentences = advice.sentences()
    if not sentences:
        return f"{path} solves as it is:\n{shlex.join(['conda', 'env', 'create', '--file', str(path)])}"
    return logs.scrubbed("\n".join([f"{path} solves against the channel with these changes:", *sentences]))


class _Advice:
    def __init__(self, file: EnvironmentFile, channel: Channel, cells: Sequence[CellRecord]) -> None:
        self._file, self._channel, self._cells = file, channel, cells
        self._url = channel.folder.as_uri()
        self._has_other_channels = any(not self._is_known(each) for each in file.channels)
        self._kept: list[str] = []
        self._essential: list[str] = []  # those that give TensorFlow
        self._changes: list[_Change] = []
        self._notes: list[str] = []

    def sentences(self) -> list[str]:
        own = [line for line in self._file.lines if is_tensorflow_package(line.name)]
        for line in sorted(own, key=lambda line: line.for_pip):
            self._settle_tensorflow(line)
        if not (alone := self._solve(self._kept)):
            return [
                f"{self._cells[0].id} itself does not solve for {self._cells[0].platform} with conda-forge as seen here"
            ]
        self._essential = list(self._kept)
        others = [line for line in self._file.lines if line not in own]
        self._settle(sorted((line for line in others if not line.for_pip), key=lambda line: line.name != "python"))
        solved = self._solve(self._kept) or alone
        for line in (line for line in others if line.for_pip):
            self._settle_pip(line, solved)
        changes = sorted(self._changes, key=lambda each: self._file.lines.index(each.line))
        return [*self._channel_lines(), *(_in_words(each, solved) for each in changes), *self._notes]

    def _is_known(self, channel: str) -> bool:
        return (
            channel.rstrip("/") in (self._url, str(self._channel.folder))
            or channel.rstrip("/").rpartition("/")[2] in _USUAL_CHANNELS
        )

    def _channel_lines(self) -> list[str]:
        wanted = [self._url] if self._channel.records.bundle else [self._url, "conda-forge"]
        listed = [
            self._url if each.rstrip("/") == str(self._channel.folder) else each.rstrip("/")
            for each in self._file.channels
        ]
        if listed[: len(wanted)] == wanted:
            return []
        return [
            f"{self._file.path}: start `channels` with {' and '.join(wanted)}, since the first that has a name wins"
        ]

    def _solve(self, specs: Sequence[str]) -> Solved | None:
        platform = self._cells[0].platform
        try:
            records = solver.solve(
                specs, platform=platform, virtual=solver.any_machine(platform), channel=self._channel.folder,
                with_conda_forge=not self._channel.records.bundle,
            )  # fmt: skip
        except solver.Unsolvable:
            return None
        return {each.name.normalized: each for each in records}

    def _settle_tensorflow(self, line: Line) -> None:
        release = self._cells[0].tensorflow
        solved = None if line.for_pip or line.channel else self._solve([*self._kept, _spec(line)])
        if solved and is_ours(solved[line.name].file_name):
            self._kept.append(_spec(line))
            return
        family = "libtensorflow" if line.name.startswith("lib") else "tensorflow"
        flavours = {cell.flavour for cell in self._cells}
        names = [f"{family}-{flavours.pop()}" if len(flavours) == 1 else family]
        names += ["tensorflow-devel"] if line.name == "libtensorflow_cc" else []
        present = self._solve(self._kept) or {}
        instead = tuple(install_commands.ours(name, release) for name in names if name not in present)
        if line.for_pip and not instead and not line.extras:
            return  # pip finds ours installed.
        why = f"we have no {line.name}"
        if line.for_pip:
            why = "pip would install upstream's wheels"
        elif line.channel:
            why = "it names a channel"
        elif line.build:
            why = f"none of our build strings matches {line.build}"
        elif self._exists(line.name, only_ours=True):
            why = "it does not fit the other lines on TensorFlow"
        self._kept += instead
        self._changes.append(_Change(line, why, instead))

    def _settle(self, lines: Sequence[Line]) -> None:
        """Most lines are fine, so it takes them in halves."""
        if self._solve([*self._kept, *map(_spec, lines)]):
            self._kept += map(_spec, lines)
        elif len(lines) > 1:
            self._settle(lines[: len(lines) // 2])
            self._settle(lines[len(lines) // 2 :])
        elif lines:
            self._loosen(lines[0])

    def _loosen(self, line: Line) -> None:
        elsewhere = not self._is_known(line.channel) if line.channel else self._has_other_channels
        if elsewhere and not self._exists(line.name):
            self._notes.append(f"{line.where}: `{line.text}` was not solved, since it must come from another channel")
            return
        minor = [f"{line.name} {versions.leading(line.exact, 2)}.*"] if line.exact else []
        looser = dict.fromkeys([f"{line.name} {line.version}".strip(), *minor, line.name])
        instead = next(((spec,) for spec in looser if spec != _spec(line) and self._solve([*self._kept, spec])), ())
        self._changes.append(_Change(line, self._why_not(line), instead))
        self._kept += instead

    def _why_not(self, line: Line) -> str:
        essentials = self._solve(self._essential) or {}
        if companion := essentials.get(COMPANION_PREFIX + line.name):
            return f"TensorFlow brings its own, as {companion.name.normalized} {companion.version}"
        if line.exact and (objection := _objection(line.name, line.exact, essentials)):
            return objection
        for what, spec in (("package", line.name), ("version", f"{line.name} {line.version}"), ("build", _spec(line))):
            if not self._exists(spec):
                return f"neither this channel nor conda-forge has that {what}"
        if self._solve([*self._essential, _spec(line)]):
            return "it conflicts with the lines above it"
        return f"it cannot be installed with TensorFlow {self._cells[0].tensorflow} for Python {self._cells[0].python}"

    def _exists(self, text: str, only_ours: bool = False) -> bool:
        name, spec, subdirs = text.split()[0], rattler.MatchSpec(text), ("noarch", self._cells[0].platform)
        listed = self._channel.listings(
            path for path in self._channel.listed() if path.startswith(tuple(f"{each}/{name}-" for each in subdirs))
        )
        records = [
            rattler.PackageRecord(each.name, each.version, rattler.BuildString(each.build), 0, "noarch")
            for each in listed.values()
            if each.name == name
        ]
        if not records and not only_ours and not self._channel.records.bundle:
            records += solver.on_conda_forge([name], subdirs)
        return any(map(spec.matches, records))

    def _settle_pip(self, line: Line, solved: Solved) -> None:
        """pip replaces what conda has installed, whatever depends on it."""
        name = requirements.conda_name(line.name)
        present = solved.get(name) or solved.get(COMPANION_PREFIX + name)
        if present and line.admits(str(present.version)):
            return
        if line.exact:
            why = _objection(name, line.exact, solved)
        else:
            fits = not present or self._solve([*self._essential, requirements.conda_spec(line.requirement)])
            why = None if fits else "no version that it admits can be installed with TensorFlow"
        if why:
            self._changes.append(_Change(line, f"{why}, and pip does not heed that", (name,) if name in solved else ()))


def _spec(line: Line) -> str:
    return " ".join([line.name, line.version or "*", line.build]).strip().removesuffix(" *")


def _objection(name: str, version: str, solved: Solved) -> str | None:
    """What one of our packages has against that version."""
    for record in (each for each in solved.values() if is_ours(each.file_name)):
        for spec in (*record.depends, *record.constrains):
            other, allowed, *_ = (*spec.split(), "*")
            if other == name and not rattler.VersionSpec(allowed).matches(rattler.Version(version)):
                verb = f"stands in for {name}" if allowed == "<0a0" else f"needs {name} {allowed.replace('a0', '')}"
                return f"{record.name.normalized} {record.version} {verb}"
    return None


def _in_words(change: _Change, solved: Solved) -> str:
    line = change.line
    names = {spec: spec.split()[0] for spec in change.instead}
    instead = " and ".join(
        f"`{name}={solved[name].version}`" if name in solved else f"`{spec}`" for spec, name in names.items()
    )
    action = f"change `{line.text}` to {instead}" if instead else f"remove `{line.text}`"
    if line.for_pip and instead:
        action = f"remove `{line.text}` from the pip part, and give conda {instead}"
    return f"{line.where}: {action}, since {change.why}"
