"""Render: writes a package's description as a conda recipe."""

import json
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_factory import resources, templates
from tf_factory.cell import Cell
from tf_factory.layout.model import Package


@dataclass(frozen=True)
class Provided:
    """What the factory has at hand already, so that conda-build need not fetch, solve or inflate it again."""

    wheel: Path | None
    unpacked: Path
    tools: Sequence[Path]


def write_recipe(package: Package, build_number: int, folder: Path, source: Provided | str | None) -> None:
    """With the wheel's address as `source`, the recipe stands alone: plain `conda build` gets all that it needs."""
    folder.mkdir(parents=True, exist_ok=True)
    contents = package.contents
    provided = source if isinstance(source, Provided) else None
    source_name = f"{package.wheel.sha256[:16]}.wheel" if package.wheel else None
    context = {
        "package": package,
        "build_number": build_number,
        "source_url": None if provided else source,
        "source_name": source_name,
        "build_tools": [] if provided else sorted(contents.tools),
    }
    meta = templates.render_recipe_file(f"{package.recipe}/meta.yaml.j2", context)
    (folder / "meta.yaml").write_text(meta, encoding="utf-8")
    if package.subdir != "noarch":
        write_config(folder, {"target_platform": [package.subdir]})
    if not contents.paths():
        return
    layout = {
        **contents.instructions(),
        "python": package.python if contents.compile_bytecode else None,
        "wheel": str(provided.wheel) if provided and provided.wheel else source_name,
        "unpacked": str(provided.unpacked) if provided else None,
        "tool_folders": [str(prefix / "bin") for prefix in provided.tools] if provided else [],
    }
    (folder / "layout.json").write_text(json.dumps(layout, indent=None if provided else 1), encoding="utf-8")
    for name in ("layout.sh", "layout.py"):
        shutil.copyfile(resources.RECIPES / name, folder / name)


def write_matrix_config(cells: Iterable[Cell], folder: Path) -> None:
    """The matrix in conda-build's own terms, for recipes of other packages that build against each cell."""
    rows = {
        (cell.tensorflow, cell.platform, cell.python, cell.cuda or "None", cell.cudnn or "None"): 0 for cell in cells
    }
    keys = ("tensorflow", "target_platform", "python", "cuda", "cudnn")
    write_config(folder, dict(zip(keys, zip(*rows, strict=True), strict=True)))


def write_config(folder: Path, columns: dict[str, Sequence[str]]) -> None:
    text = templates.render_recipe_file("conda_build_config.yaml.j2", {"columns": columns})
    (folder / "conda_build_config.yaml").write_text(text, encoding="utf-8")
