"""Lays out one package's files in $PREFIX, as layout.json beside this script says.

Every recipe carries this script. It runs on conda-build's own Python and needs only the standard library.
"""

import base64
import csv
import hashlib
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

RECIPE = Path(__file__).parent
PREFIX = Path(os.environ["PREFIX"])
WORK = Path.cwd()


def place(path: str) -> Path:
    target = WORK / path.removeprefix("work/") if path.startswith("work/") else PREFIX / path
    if not target.parent.is_dir():
        target.parent.mkdir(parents=True)
    return target


def extract(wheel: zipfile.ZipFile, member: str, sha256: str, target: Path) -> None:
    digest = hashlib.sha256()
    with wheel.open(member) as source, target.open("wb") as output:
        while chunk := source.read(1 << 20):
            digest.update(chunk)
            output.write(chunk)
    if digest.hexdigest() != sha256:
        sys.exit(f"error: the wheel is damaged: {member} does not have the sha256 that RECORD gives")


def extract_all(members: dict[str, Any], wheel_path: str, unpacked: str | None) -> None:
    """`unpacked` holds members that the factory has inflated and checked already, named by sha256."""
    ready = set(os.listdir(unpacked)) if unpacked else set()
    with zipfile.ZipFile(wheel_path) as wheel:
        for path, (member, sha256, executable, edits) in members.items():
            target = place(path)
            if not (sha256 in ready and take(Path(str(unpacked), sha256), target)):
                extract(wheel, member, sha256, target)
            if edits:
                with target.open("r+b") as binary:
                    for offset, replacement in edits:
                        binary.seek(offset)
                        binary.write(bytes.fromhex(replacement))
            if executable:
                target.chmod(0o755)


def take(source: Path, target: Path) -> bool:
    try:
        source.rename(target)
    except FileNotFoundError:  # another package with the same member was first
        return False
    return True


def compile_bytecode(python: str, folder: str) -> None:
    # This variable makes the bytecode go by the source's hash, which survives any installer's handling of dates.
    environment = {"PATH": os.environ["PATH"], "SOURCE_DATE_EPOCH": "0", "PYTHONHASHSEED": "0", "LC_ALL": "C.UTF-8"}
    command = [python, "-W", "ignore", "-m", "compileall", "-q", "-j", "0", folder]
    # Like pip, go on if some file is not valid for this Python.
    subprocess.run(command, cwd=PREFIX, env=environment, check=False)


def write_record(record: Path, own: set[Path]) -> None:
    """Of this package's files only: conda-build may have put its tools in the same prefix."""
    site = record.parent.parent
    rows = [[os.path.relpath(record, site), "", ""]]
    for path in sorted(own):
        relative = os.path.relpath(path, site)
        if path.is_symlink() or path.suffix == ".pyc":
            rows.append([relative, "", ""])
        else:
            content = path.read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            rows.append([relative, f"sha256={digest}", str(len(content))])
    with record.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, lineterminator="\n").writerows(rows)


def main() -> None:
    layout = json.loads((RECIPE / "layout.json").read_bytes())
    os.environ["PATH"] = os.pathsep.join([*layout["tool_folders"], os.environ["PATH"]])
    os.umask(0o022)
    if layout["wheel"]:
        extract_all(layout["extract"], layout["wheel"], layout["unpacked"])
    for path, text in layout["write"].items():
        place(path).write_bytes(text.encode())
    for path, content in layout["write_hex"].items():
        place(path).write_bytes(bytes.fromhex(content))
    for path in layout["executables"]:
        place(path).chmod(0o755)
    for path, target in layout["links"].items():
        place(path).symlink_to(target)
    (WORK / "prefix").symlink_to(PREFIX)
    for command in layout["commands"]:
        subprocess.run(command, check=True)
    (WORK / "prefix").unlink()
    for folder in layout["compile_bytecode"]:
        compile_bytecode(f"python{layout['python']}", folder)
    if layout["record"]:
        listed = (path for key in ("extract", "write", "write_hex", "links") for path in layout[key])
        own = {PREFIX / path for path in listed if not path.startswith("work/")}
        bytecode = {path for folder in layout["compile_bytecode"] for path in (PREFIX / folder).rglob("*.pyc")}
        write_record(place(layout["record"]), own | bytecode)


if __name__ == "__main__":
    main()
