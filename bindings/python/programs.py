"""Starts each program that the direct dependencies of TensorFlow's Python package bring, such as tensorboard."""

import glob
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

PATIENCE_SECONDS = 300
CANNOT_RUN = (126, 127)  # A shell and the loader exit with these.
ENVIRONMENT = dict(os.environ, PATH=sys.prefix + "/bin:/usr/bin:/bin", PYTHONDONTWRITEBYTECODE="1")


def installed():
    for path in glob.glob(os.path.join(glob.escape(sys.prefix), "conda-meta", "*.json")):
        with open(path, encoding="utf-8") as stream:
            yield json.load(stream)


def problem(program):
    """Some exit with a status of their own after printing their help, so that alone is no failure."""
    result = subprocess.run(
        [os.path.join(sys.prefix, program), "--help"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT, env=ENVIRONMENT, timeout=PATIENCE_SECONDS,
    )  # fmt: skip
    output, status = result.stdout.decode(errors="replace").strip(), result.returncode
    if status < 0 or status in CANNOT_RUN or (status and "Traceback" in output):
        return "{} does not start: {}".format(os.path.basename(program), output.rpartition("\n")[2] or status)
    return None


records = {record["name"]: record for record in installed()}
direct = {re.match(r"[\w.-]+", spec)[0] for spec in records["tensorflow-base"]["depends"]} - {"python"}
programs = sorted(
    path for name in direct & records.keys() for path in records[name]["files"] if os.path.dirname(path) == "bin"
)
with ThreadPoolExecutor(2) as pool:
    problems = list(filter(None, pool.map(problem, programs)))
if problems:
    sys.exit("failed: " + "; ".join(problems))
if programs:
    print("ok: its dependencies' programs start: " + " ".join(map(os.path.basename, programs)))
