"""Gets the file of a described package: from a channel, from an earlier run, or from the builder."""

import os
import shutil
from pathlib import Path

from tf_factory.channel.channel import Channel
from tf_factory.formats import conda_package
from tf_factory.formats.conda_package import PackageFile
from tf_factory.model.errors import VerificationError
from tf_factory.model.package import Package
from tf_factory.model.package_names import PAYLOADS
from tf_factory.model.records import PackageRecord
from tf_factory.model.values import value_digest
from tf_factory.stages import render
from tf_factory.stages.build.runner import Runner
from tf_factory.stages.verify import static
from tf_factory.system import progress, storage, tools
from tf_factory.workflows.pipeline import Description


class PackageFiles:
    def __init__(self, channel: Channel, base: Channel | None, runner: Runner, scratch: Path) -> None:
        self._channel, self._base, self._runner, self._scratch = channel, base, runner, scratch
        # This folder outlives the run, so that one which is killed or fails a check resumes from there.
        self._waiting = storage.cache("work", "built", value_digest(str(channel))[:12])

    def needs_building(self, package: Package, number: int) -> bool:
        return not self._is_published(package) and not self._waiting_file(package, number).exists()

    def obtain(self, package: Package, record: PackageRecord, description: Description, unpacked: Path) -> PackageFile:
        if not self._is_published(package):
            return self._unpublished(package, record.build_number, description, unpacked)
        file = self._channel.folder / package.path
        if self._base and not file.exists():
            file = self._base.fetch(package.path, self._scratch)
        found = _checked(package, file)
        if record.sha256 not in ("", found.contents.listing.sha256):
            raise VerificationError(f"{package.path} is not the file that was published: its sha256 differs")
        return found

    def discard(self, path: str, record: PackageRecord) -> None:
        """Call it once the package is in the channel. Only payloads go at once, since later groups may use the rest."""
        subdir, filename = path.split("/")
        (self._waiting / f"{subdir}-{record.build_number}" / filename).unlink(missing_ok=True)
        if record.slot.name in PAYLOADS.values():
            (self._scratch / path).unlink(missing_ok=True)

    def _is_published(self, package: Package) -> bool:
        return (self._channel.folder / package.path).exists() or bool(self._base and self._base.holds(package.path))

    def _waiting_file(self, package: Package, number: int) -> Path:
        return self._waiting / f"{package.subdir}-{number}" / f"{package.stem}.conda"

    def _unpublished(self, package: Package, number: int, description: Description, unpacked: Path) -> PackageFile:
        """This run works on a link of its own, since another that builds the same package may discard the file."""
        waiting, file = self._waiting_file(package, number), self._scratch / package.path
        for folder in (waiting.parent, file.parent):
            folder.mkdir(exist_ok=True)
        file.unlink(missing_ok=True)
        try:
            os.link(waiting, file)
            return _checked(package, file)
        except FileNotFoundError:
            pass
        except VerificationError:
            progress.note(f"The cached {file.name} is damaged; building it again")
            file.unlink()
        if package.path in description.compiled:
            shutil.copyfile(description.compiled[package.path], file)
        else:
            self._build(package, number, description.wheels.get(package.wheel), unpacked, file)
        found = _checked(package, file)
        with storage.replacing(waiting) as link:
            os.link(file, link)
        return found

    def _build(self, package: Package, number: int, wheel: Path | None, unpacked: Path, file: Path) -> None:
        builder = self._runner.builder
        needed = [[spec] for spec in sorted(package.contents.tools)]
        recipe = unpacked.with_name(f"{package.subdir}-{package.stem}")

        def attempt() -> None:
            provided = render.Provided(wheel, unpacked, list(map(tools.prefix, needed)))
            render.write_recipe(package, number, recipe, provided, builder.recipe_file)
            self._runner.build(recipe, package.path, file)

        tools.run_with([builder.tool, *needed], attempt)


def _checked(package: Package, file: Path) -> PackageFile:
    contents = conda_package.read(file)
    static.refuse(static.against_description(package, contents))
    return PackageFile(file, contents)
