"""`python -m gpu_code JOBS.json` rewrites the files that the jobs name."""

import functools
import json
import os
import sys
from pathlib import Path

from .fatbin import GpuCodeError
from .ptxas import Ptxas
from .rewrite import rewrite


@functools.lru_cache(1)
def _ptxas() -> Ptxas:
    return Ptxas(os.environ.get("GPU_CODE_CACHE"))


if __name__ == "__main__":
    for path, job in json.loads(Path(sys.argv[1]).read_bytes())["files"].items():
        try:
            rewrite(f"prefix/{path}", job, _ptxas, int(os.environ.get("CPU_COUNT") or os.cpu_count() or 1))
        except GpuCodeError as error:
            sys.exit(f"error: {path}: {error}")
