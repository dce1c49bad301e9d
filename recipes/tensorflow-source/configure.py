"""Runs ./configure and checks the result: it takes defaults in silence, and can fail with status 0."""

import os
import re
import subprocess
from pathlib import Path

from toolchain import fail

_QUESTION = re.compile(r"^.*(\[Y/n\]|\[y/N\]|Please (specify|input)|Invalid compute capability).*$", re.MULTILINE)


def run(tree: Path, answers: dict[str, str], recorded: list[str]) -> None:
    settings = tree / ".tf_configure.bazelrc"
    settings.unlink(missing_ok=True)
    # Whatever else configure might read, such as LD_LIBRARY_PATH, must not come from the builder's shell.
    environment = {
        name: os.environ[name] for name in ("PATH", "HOME", "JAVA_HOME", "USE_BAZEL_VERSION") if name in os.environ
    }
    result = subprocess.run(
        ["bash", "./configure"], cwd=tree, env=environment | answers, text=True, errors="replace", timeout=600,
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False,
    )  # fmt: skip
    print(result.stdout)
    if question := _QUESTION.search(result.stdout):
        before = result.stdout[: question.start()].strip().splitlines()[-3:]
        fail(f"configure did not accept its answers, and asked: {' '.join([*before, question[0].strip()])}")
    if result.returncode or not settings.exists():
        fail(f"configure stopped without writing its settings: {' '.join(result.stdout.splitlines()[-3:])}")
    written = settings.read_text()
    for name in recorded:
        # Some releases add to a path the folder in which they found the library.
        if not re.search(rf"\b{name}=\"?{re.escape(answers[name])}(\"|/|$)", written, re.MULTILINE):
            fail(f"configure did not record {name}={answers[name]}; it has put a value of its own in {settings}")
