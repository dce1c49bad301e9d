"""Lays out one package's files in $PREFIX, as layout.json beside this script says.

Every recipe carries this script. It needs only the standard library, of a Python as old as the package's own.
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

PREFIX = os.environ["PREFIX"]
folders: "set[str]" = set()


def place(path: str) -> str:
    target = f"./{path[len('work/') :]}" if path.startswith("work/") else f"{PREFIX}/{path}"
    folder = target.rpartition("/")[0]
    if folder not in folders:
        os.makedirs(folder, exist_ok=True)
        folders.add(folder)
    return target


def extract(wheel: zipfile.ZipFile, member: str, sha256: str, target: str) -> None:
    digest = hashlib.sha256()
    with wheel.open(member) as source, open(target, "wb") as output:
        for chunk in iter(lambda: source.read(1 << 20), b""):
            digest.update(chunk)
            output.write(chunk)
    if digest.hexdigest() != sha256:
        sys.exit(f"error: the wheel is damaged: {member} does not have the sha256 that RECORD gives")


def extract_all(members: "dict[str, Any]", wheel_path: str, unpacked: "str | None") -> None:
    """`unpacked` holds members that the factory has inflated and checked already, named by sha256."""
    ready = set(os.listdir(unpacked)) if unpacked else set()
    with zipfile.ZipFile(wheel_path) as wheel:
        for path, (member, sha256, executable, edits) in members.items():
            target = place(path)
            if not (sha256 in ready and take(f"{unpacked}/{sha256}", target)):
                extract(wheel, member, sha256, target)
            if edits:
                with open(target, "r+b") as binary:
                    for offset, replacement in edits:
                        binary.seek(offset)
                        binary.write(bytes.fromhex(replacement))
            if executable:
                os.chmod(target, 0o755)


def take(source: str, target: str) -> bool:
    try:
        os.rename(source, target)
    except FileNotFoundError:  # another package with the same member was first
        return False
    return True


def compile_bytecode(python: str, folder: str) -> None:
    # This variable makes the bytecode go by the source's hash, since micromamba loses a file's date when it copies.
    environment = {"PATH": os.environ["PATH"], "SOURCE_DATE_EPOCH": "0", "PYTHONHASHSEED": "0", "LC_ALL": "C.UTF-8"}
    processes = min(int(os.environ.get("CPU_COUNT", "1")), 8)  # more gain little, and each takes 100 MB
    command = [python, "-W", "ignore", "-m", "compileall", "-q", "-j", str(processes), folder]
    # Like pip, go on if some file is not valid for this Python.
    subprocess.run(command, cwd=PREFIX, env=environment, check=False)


def write_record(record: str, own: "set[str]", known: "dict[str, str]") -> None:
    """Of this package's files only: a builder may have put its tools in the same prefix."""
    site = record.rsplit("/", 2)[0]
    rows = []
    for path in sorted(own):
        relative = path[len(site) + 1 :] if path.startswith(f"{site}/") else os.path.relpath(path, site)
        file = f"{PREFIX}/{path}"
        if path == record or path.endswith(".pyc") or os.path.islink(file):
            rows.append([relative, "", ""])
        else:
            digest = bytes.fromhex(known.get(path) or hashlib.sha256(Path(file).read_bytes()).hexdigest())
            encoded = base64.urlsafe_b64encode(digest).decode().rstrip("=")
            rows.append([relative, f"sha256={encoded}", str(os.path.getsize(file))])
    with open(place(record), "w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, lineterminator="\n").writerows(rows)


def main() -> None:
    layout = json.loads(Path(__file__).with_name("layout.json").read_bytes())
    os.environ["PATH"] = os.pathsep.join([*layout["tool_folders"], os.environ["PATH"]])
    os.umask(0o022)
    if layout["wheel"]:
        extract_all(layout["extract"], layout["wheel"], layout["unpacked"])
    for path, text in layout["write"].items():
        Path(place(path)).write_bytes(text.encode())
    for path, content in layout["write_hex"].items():
        Path(place(path)).write_bytes(bytes.fromhex(content))
    for path in layout["executables"]:
        os.chmod(place(path), 0o755)
    for path, target in layout["links"].items():
        os.symlink(target, place(path))
    os.symlink(PREFIX, "prefix")
    # A recipe that rewrites GPU code has the module for that beside this script.
    variables = {"PYTHONPATH": str(Path(__file__).resolve().parent), "GPU_CODE_CACHE": layout.get("gpu_code_cache", "")}
    for command in layout["commands"]:
        if subprocess.call(command, env={**os.environ, **variables}):
            sys.exit(f"error: {' '.join(command)} failed")
    os.unlink("prefix")

    listed = (path for key in ("extract", "write", "write_hex", "links", "generated") for path in layout[key])
    own = {path for path in listed if not path.startswith("work/")}
    for folder in layout["compile_bytecode"]:
        compile_bytecode(f"python{layout['python']}", folder)
        own.update(str(path)[len(PREFIX) + 1 :] for path in Path(PREFIX, folder).rglob("*.pyc"))
    if layout["record"]:
        # Only programs and libraries are ever changed after they are extracted.
        known = {path: each[1] for path, each in layout["extract"].items() if not any(each[2:])}
        own.add(layout["record"])
        write_record(layout["record"], own, known)


if __name__ == "__main__":
    main()
