"""Lock files: a plan with each cell pinned to file names and hashes."""

import dataclasses
import functools
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_factory.model import wheel_names
from tf_factory.model.cell import Cell
from tf_factory.model.compile_target import Target
from tf_factory.model.errors import InputError
from tf_factory.model.matrix import Matrix
from tf_factory.system import storage
from tf_factory.system.package_index import Index, WheelFile

FORMAT = 1


def beside(matrix_file: Path) -> Path:
    return matrix_file.with_suffix(".lock")


def write(path: Path, matrix: Matrix, cells: Sequence[Cell], index: Index) -> None:
    from tf_factory.formats.wheel.archive import Wheel
    from tf_factory.formats.wheel.inspection import planning_facts
    from tf_factory.stages.resolve import c_headers, companions
    from tf_factory.system import downloads

    def pins(cell: Cell, wheel: Wheel) -> dict[str, Any]:
        assert cell.wheel
        with storage.scratch("inspect") as unpacked:
            facts = planning_facts(wheel, unpacked)
        return {
            "wheel": cell.wheel.pin(),
            "companions": [file.pin() for file in companions.companion_files(wheel, facts, cell.system_cuda, index)],
            "source_headers": c_headers.digest(c_headers.for_wheel(wheel, facts, None)),
        }

    def pinned(cell: Cell) -> dict[str, Any]:
        found = downloads.peek(cell.wheel, index, functools.partial(pins, cell)) if cell.wheel else {}
        return vars(cell) | {"target": cell.target and storage.value_digest(cell.target.inputs())} | found

    storage.write_json(
        path, {"format": FORMAT, "matrix": matrix.meaning(), "cells": list(map(pinned, cells))}, indent=1
    )


def read(path: Path, matrix: Matrix | None) -> list[Cell]:
    """With a matrix, the lock must have been made from the same one."""
    try:
        lock = json.loads(path.read_bytes())
        if lock["format"] != FORMAT:
            raise InputError(f"{path} has format {lock['format']}; upgrade tf-factory to use it")
        if matrix and lock["matrix"] != matrix.meaning():
            raise InputError(
                f"{path} was made for another matrix or other flags. Run `tf-factory lock --update` with this one, "
                "or choose among its cells with --only"
            )
        if not matrix and lock["matrix"][-1]:
            raise InputError(f"{path} pins builds from source, so give its matrix too")
        return [_cell(entry, matrix or Matrix()) for entry in lock["cells"]]
    except OSError as error:
        raise InputError(f"cannot read the lock {path}: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged or not a lock file: {error}") from error


def _cell(entry: Mapping[str, Any], matrix: Matrix) -> Cell:
    if not re.fullmatch(r"tf[\w.-]+", entry["id"]):
        raise ValueError(f"{entry['id']!r} is not a cell")
    files = entry["wheel"] and {"wheel": _file(entry["wheel"]), "companions": tuple(map(_file, entry["companions"]))}
    cell = Cell(**{**entry, **(files or {}), "install_pins": tuple(entry["install_pins"])})
    if cell.route != "source":
        return cell
    options = matrix.options.for_cell(cell.tensorflow, bool(cell.cuda))
    target = Target(cell.tensorflow, cell.platform, cell.python, cell.cuda, cell.cudnn, options)
    if storage.value_digest(target.inputs()) != entry["target"]:
        raise InputError(
            f"the source, patches or options of {cell.id} are not the locked ones; run `tf-factory lock --update`"
        )
    return dataclasses.replace(cell, target=target)


def _file(pin: Mapping[str, str]) -> WheelFile:
    if not wheel_names.parse(pin["filename"]) or not re.fullmatch(r"[0-9a-f]{64}", pin["sha256"]):
        raise ValueError(f"{pin['filename']!r} and {pin['sha256']!r} are not a wheel's name and sha256")
    return WheelFile(pin["filename"], pin["sha256"])
