"""Digests of what is on disk: the user's sources, a cell's origin, and the factory itself."""

import functools
import hashlib
from pathlib import Path

from tf_factory.model import resources
from tf_factory.model.cell import Cell
from tf_factory.model.compile_target import Target
from tf_factory.model.inputs import Origin
from tf_factory.model.values import value_digest
from tf_factory.system import storage


@functools.cache
def of_folders(*folders: Path, ignored: tuple[str, ...] = ()) -> str:
    digest = hashlib.sha256()
    for folder in folders:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and not {"__pycache__", ".git", *ignored} & set(path.relative_to(folder).parts):
                digest.update(f"{path.relative_to(folder).as_posix()}\0".encode() + path.read_bytes())
    return digest.hexdigest()


def of_content(path: Path) -> str:
    return of_folders(path) if path.is_dir() else storage.file_digest(path)


def of_factory() -> str:
    """Changes whenever this factory might lay out other packages from the same inputs."""
    folders = (resources.PACKAGE, resources.RECIPES, resources.BINDINGS, resources.VARIANTS / "tables")
    return of_folders(*folders, ignored=("README.md",))[:16]


def of_target(target: Target) -> str:
    """Takes the files by their content, and leaves out where or how fast to compile."""
    options = target.options
    files = [each for each in (*options.patches, options.source, options.nccl_source) if each and "://" not in each]
    toolchain = [target.cuda, target.cudnn, target.compiler]
    chosen = [*toolchain, options.compute_capabilities, options.tuning, options.bazel_options]
    return value_digest([target.release, chosen, options.source_sha256, [of_content(Path(each)) for each in files]])


def origin(cell: Cell) -> Origin:
    wheel, library = (file.pin() if file else None for file in (cell.wheel, cell.library))
    if cell.target:
        return Origin(wheel, library, of_target(cell.target), cell.system_cuda, addons=cell.addons)
    return Origin(wheel, library, None, cell.system_cuda, cell.cards, cell.addons)
