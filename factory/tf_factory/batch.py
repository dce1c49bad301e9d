"""Builds a set of cells side by side, verifies each, and publishes those that pass in one step."""

import dataclasses
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tf_factory import conda, console, records, render, storage
from tf_factory.cell import Cell
from tf_factory.channel import Channel
from tf_factory.describe import describe
from tf_factory.engine.conda_build import CondaBuild, parallel_jobs
from tf_factory.errors import FactoryError, VerificationError
from tf_factory.layout.model import Package
from tf_factory.outcome import Outcome
from tf_factory.source.compile import compile_cell
from tf_factory.upstream.index import Index
from tf_factory.verify import cell as cell_verification
from tf_factory.verify import contents, static
from tf_factory.verify.cell import Depth
from tf_factory.verify.contents import PackageContents

Built = tuple[Path, PackageContents]


class Batch:
    def __init__(self, channel: Channel, index: Index, engine: CondaBuild, scratch: Path) -> None:
        self._channel = channel
        self._index = index
        self._engine = engine
        self._scratch = scratch
        self._unpacked = scratch / "unpacked"
        self._pool = ThreadPoolExecutor(parallel_jobs())
        self._jobs: dict[str, Future[Built]] = {}
        self._compiled: dict[str, Path] = {}  # packages that a recipe of their own has made already
        self._records: dict[str, dict[str, Any]] = dict(channel.records["packages"])

    def run(self, inputs: Mapping[Cell, str], depth: Depth) -> Iterator[Outcome]:
        self._unpacked.mkdir()
        started, passed = [], []
        try:
            for cell, digest in inputs.items():
                try:
                    started.append(self._start(cell, digest))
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
            self._engine.close()
            raise
        finally:
            self._pool.shutdown(cancel_futures=True)
        if passed:
            self._publish(passed)
        yield from (Outcome.of(record, "built") for record in passed)

    def _start(self, cell: Cell, digest: str) -> dict[str, Any]:
        nccl = None
        if cell.target:
            compiled = compile_cell(cell.target)
            cell = dataclasses.replace(cell, wheel=compiled.wheel, library=compiled.library)
            if compiled.nccl:
                nccl = compiled.nccl[0]
                self._compiled[nccl.path] = compiled.nccl[1]
        description = describe(cell, self._index, self._unpacked, nccl)
        for package in description.packages:
            if package.path not in self._jobs:
                if package.path not in self._records:
                    number = records.next_build_number(package, self._records.values())
                    self._records[package.path] = records.package_record(package, number)
                wheel = description.wheels[package.wheel] if package.wheel else None
                self._jobs[package.path] = self._pool.submit(self._build, package, wheel)
        record = records.cell_record(cell, digest, description.packages)
        earlier = self._channel.records["cells"].get(cell.id)
        if earlier and earlier["packages"] == record["packages"]:
            record["verification"] = earlier["verification"]
        return record

    def _build(self, package: Package, wheel: Path | None) -> Built:
        record = self._records[package.path]
        file = self._channel.folder / package.path
        if not (published := file.exists()):
            # It outlives this run, so that one which is killed or fails a check resumes from here.
            waiting = storage.cache("work", "built", storage.value_digest(str(self._channel.folder))[:12])
            file = waiting / f"{package.subdir}-{record['build_number']}" / f"{package.stem}.conda"
            file.parent.mkdir(exist_ok=True)
        if not file.exists() and package.path in self._compiled:
            shutil.copyfile(self._compiled[package.path], file)
        if not file.exists():
            tools = [conda.tool([spec]) for spec in sorted(package.contents.tools)]
            recipe = self._scratch / f"{package.subdir}-{package.stem}"
            with console.step(f"Build {package.stem}"):
                render.write_recipe(
                    package, record["build_number"], recipe, render.Provided(wheel, self._unpacked, tools)
                )
                self._engine.build(recipe, package.path, file)
        try:
            found = contents.read(file)
            cell_verification.refuse(list(static.against_description(package, found)))
        except VerificationError:
            if not published:
                file.unlink()
            raise
        if published and record.get("sha256", found.entry["sha256"]) != found.entry["sha256"]:
            raise VerificationError(f"{package.path} is not the file that was published: its sha256 differs")
        record |= {"sha256": found.entry["sha256"], "build_number": found.entry["build_number"]}
        return file, found

    def _publish(self, cells: list[dict[str, Any]]) -> None:
        built = {path: self._jobs[path].result() for cell in cells for path in cell["packages"]}
        self._channel.add_files({path: file for path, (file, _) in built.items()})
        self._channel.records["packages"] |= {path: self._records[path] for path in built}
        self._channel.records["cells"] |= {cell["id"]: cell for cell in cells}
        self._channel.write_records()
        self._channel.add_to_index({path: found.entry for path, (_, found) in built.items()})
        for path, (file, _) in built.items():
            if file != self._channel.folder / path:
                file.unlink()
