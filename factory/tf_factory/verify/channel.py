"""Proves a published channel against its records."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tf_factory import console, storage
from tf_factory.channel import Channel
from tf_factory.errors import FactoryError, VerificationError
from tf_factory.outcome import Outcome
from tf_factory.verify import cell as cell_verification
from tf_factory.verify import contents
from tf_factory.verify.cell import Depth
from tf_factory.verify.contents import PackageContents


def verify_channel(channel: Channel, cell_ids: list[str], depth: Depth) -> Iterator[Outcome]:
    cells, package_records = channel.records["cells"], channel.records["packages"]
    in_cells = {path for cell in cells.values() for path in cell["packages"]}
    superseded = sorted(package_records.keys() - in_cells) if len(cell_ids) == len(cells) else []

    def read(path: str) -> tuple[Path, PackageContents]:
        file = channel.folder / path
        if not file.exists():
            raise VerificationError(f"{path} is missing")
        if storage.file_digest(file) != package_records[path]["sha256"]:
            raise VerificationError(f"{path} is not the file that was published: its sha256 differs")
        found = contents.read(file)
        indexed = channel.index_entry(path) or {}
        for key in ("sha256", "size", "build_number", "depends", "constrains"):
            if indexed.get(key) != found.entry.get(key):
                lost = set(found.entry.get(key, [])) ^ set(indexed.get(key, [])) if key[-1] == "s" else ""
                raise VerificationError(f"the index does not give the {key} that {path} has {', '.join(lost)}".strip())
        return file, found

    known: dict[str, tuple[Path, PackageContents]] = {}
    with ThreadPoolExecutor(2) as pool:
        for name, paths in [
            *((name, cells[name]["packages"]) for name in cell_ids),
            *((path, [path]) for path in superseded),
        ]:
            try:
                with console.step(f"Read the packages of {name}"):
                    # Neighbouring cells share their largest packages.
                    found = pool.map(lambda path, known=known: known.get(path) or read(path), paths)
                    known = dict(zip(paths, found, strict=True))
                if name in cells:
                    cell_verification.verify(cells[name], known, package_records, depth)
                    channel.write_records()
                    yield Outcome.of(cells[name], "verified")
            except FactoryError as error:
                yield Outcome(name, "failed", error=error)
