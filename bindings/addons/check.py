"""Checks the add-on that the argument names: with its own script in examples/, or else by importing all that it has."""

import csv
import ctypes
import glob
import importlib
import os
import re
import runpy
import sys
import sysconfig

import tensorflow  # noqa: F401

name = sys.argv.pop()
script = os.path.join(
    os.path.dirname(os.path.abspath(__file__)), "examples", "use_{}.py".format(name.replace("-", "_"))
)


def load_everything():
    site = sysconfig.get_paths()["purelib"]
    records = glob.glob(os.path.join(glob.escape(site), "*.dist-info", "RECORD"))
    own = re.compile(re.sub(r"[-_.]", "[_.]", name) + r"-[^-]+\.dist-info", re.IGNORECASE)
    (record,) = (path for path in records if own.fullmatch(os.path.basename(os.path.dirname(path))))
    with open(record, newline="", encoding="utf-8") as stream:
        files = [row[0] for row in csv.reader(stream) if row]
    tops = (re.fullmatch(r"(?!tests?\b|examples\b|docs\b|setup\b)([a-z]\w*)(/__init__)?\.py", path) for path in files)
    modules = sorted(match[1] for match in tops if match)
    if not modules:
        sys.exit(f"failed: {name} has no module to import")
    for module in modules:
        importlib.import_module(module)
    libraries = [path for path in files if path.endswith(".so")]
    for path in libraries:
        ctypes.CDLL(os.path.join(site, path))
    print(f"ok: {', '.join(modules)} imports" + (f", and its {len(libraries)} libraries load" if libraries else ""))


if os.path.exists(script):
    sys.path.insert(0, os.path.dirname(script))
    runpy.run_path(script, {}, "__main__")
else:
    load_everything()
