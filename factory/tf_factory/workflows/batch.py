"""Builds a set of cells side by side, verifies each, and publishes those that pass in one step."""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tf_factory.channel import records
from tf_factory.channel.channel import Channel
from tf_factory.formats import conda_package
from tf_factory.formats.conda_package import PackageContents
from tf_factory.model.cell import Cell
from tf_factory.model.errors import FactoryError, VerificationError
from tf_factory.model.outcome import Outcome
from tf_factory.model.package import Package
from tf_factory.stages import render
from tf_factory.stages.build.runner import Runner
from tf_factory.stages.verify import cell as cell_verification
from tf_factory.stages.verify import static
from tf_factory.stages.verify.cell import Depth
from tf_factory.system import machine, progress, storage, tools
from tf_factory.system.package_index import Index
from tf_factory.workflows.describe import Description, describe

Built = tuple[Path, PackageContents]

_MEMORY_PER_JOB = 1 << 30


class Batch:
    def __init__(self, channel: Channel, base: Channel | None, index: Index, runner: Runner, scratch: Path) -> None:
        self._channel = channel
        self._channels = [channel, base] if base else [channel]
        self._index = index
        self._runner = runner
        self._scratch = scratch
        self._unpacked = scratch / "unpacked"
        # One more than the cores, since each job waits for the disk at times.
        self._pool = ThreadPoolExecutor(machine.jobs(_MEMORY_PER_JOB, machine.cores() + 1))
        self._jobs: dict[str, Future[Built]] = {}
        self._records = {
            path: dict(record) for each in self._channels[::-1] for path, record in each.records["packages"].items()
        }

    def run(self, inputs: Mapping[Cell, str], depth: Depth) -> Iterator[Outcome]:
        self._unpacked.mkdir()
        started, passed = [], []
        try:
            for cell, digest in inputs.items():
                try:
                    description = describe(cell, self._index, self._unpacked)
                    if withdrawn := Outcome.if_withdrawn(
                        cell.id, [p.path for p in description.packages], self._channels
                    ):
                        yield withdrawn
                    else:
                        started.append(self._start(cell, digest, description))
                except FactoryError as error:
                    yield Outcome(cell.id, "failed", error=error)
            for record in started:
                try:
                    built = {path: self._jobs[path].result() for path in record["packages"]}
                    cell_verification.verify(record, built, self._records, depth)
                    passed.append(record)
                except FactoryError as error:
                    yield Outcome(record["id"], "failed", error=error)
        except BaseException:
            self._pool.shutdown(wait=False, cancel_futures=True)
            self._runner.close()
            raise
        finally:
            self._pool.shutdown(cancel_futures=True)
        try:
            self._publish(passed)
            yield from (Outcome.of(record, "built") for record in passed)
        except FactoryError as error:
            yield from (Outcome(record["id"], "failed", error=error) for record in passed)

    def _start(self, cell: Cell, digest: str, description: Description) -> dict[str, Any]:
        for package in description.packages:
            if package.path not in self._jobs:
                if package.path not in self._records:
                    number = records.next_build_number(package, self._records.values())
                    self._records[package.path] = records.package_record(package, number)
                self._jobs[package.path] = self._pool.submit(self._obtain, package, description)
        record = records.cell_record(cell, digest, description.packages)
        for earlier in (each.records["cells"].get(cell.id) for each in self._channels):
            if earlier and earlier["packages"] == record["packages"]:
                record.setdefault("verification", earlier["verification"])
        return record

    def _obtain(self, package: Package, description: Description) -> Built:
        record = self._records[package.path]
        file, found = self._published(package) or self._unpublished(package, description)
        record |= found.origin | {"sha256": found.entry["sha256"], "build_number": found.entry["build_number"]}
        return file, found

    def _published(self, package: Package) -> Built | None:
        file = self._channel.folder / package.path
        if not file.exists():
            if not (base := next((each for each in self._channels[1:] if each.shows(package.path)), None)):
                return None
            with progress.step(f"Fetch {package.stem}"):
                file = base.fetch(package.path, self._scratch)
        built = _checked(package, file)
        if self._records[package.path].get("sha256") not in (None, built[1].entry["sha256"]):
            raise VerificationError(f"{package.path} is not the file that was published: its sha256 differs")
        return built

    def _unpublished(self, package: Package, description: Description) -> Built:
        number = self._records[package.path]["build_number"]
        file = self._waiting / f"{package.subdir}-{number}" / f"{package.stem}.conda"
        file.parent.mkdir(exist_ok=True)
        if file.exists():
            with contextlib.suppress(VerificationError):
                return _checked(package, file)
            progress.note(f"The cached {file.name} is damaged; building it again")
        if package.path in description.compiled:
            shutil.copyfile(description.compiled[package.path], file)
        else:
            with progress.step(f"Build {package.stem}"):
                self._build(package, number, description.wheels.get(package.wheel), file)
        try:
            return _checked(package, file)
        except VerificationError:
            file.unlink()
            raise

    @property
    def _waiting(self) -> Path:
        """It outlives this run, so that one which is killed or fails a check resumes from here."""
        return storage.cache("work", "built", storage.value_digest(str(self._channel))[:12])

    def _build(self, package: Package, number: int, wheel: Path | None, file: Path) -> None:
        builder = self._runner.builder
        needed = [[spec] for spec in sorted(package.contents.tools)]
        recipe = self._scratch / f"{package.subdir}-{package.stem}"

        def attempt() -> None:
            provided = render.Provided(wheel, self._unpacked, list(map(tools.prefix, needed)))
            render.write_recipe(package, number, recipe, provided, builder.recipe_file)
            self._runner.build(recipe, package.path, file)

        tools.mending([builder.tool, *needed], attempt)

    def _publish(self, cells: list[dict[str, Any]]) -> None:
        if not cells:
            return
        channel = self._channel
        channel.reread()  # other indexers do not take our lock
        built = {path: self._jobs[path].result() for cell in cells for path in cell["packages"]}
        for path, (file, found) in built.items():
            channel.add(path, found.listing, None if file == channel.folder / path else file)
            channel.records["packages"][path] = self._records[path]
        channel.records["cells"] |= {cell["id"]: cell for cell in cells}
        channel.publish()
        for file, _ in built.values():
            if file.is_relative_to(self._waiting):
                file.unlink()


def _checked(package: Package, file: Path) -> Built:
    found = conda_package.read(file)
    cell_verification.refuse(list(static.against_description(package, found)))
    return file, found
