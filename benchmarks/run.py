"""Times the factory through its command line, and prints a table for docs/performance.md.

    python benchmarks/run.py [--tensorflow 2.22.1] [--python 3.12,3.11]

Wheels and tools are cached, and everything that was made from them is cold.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tf_factory import cuda, storage
from tf_factory.selection import Selection
from tf_factory.upstream import download
from tf_factory.upstream.index import Index


def largest_process(marker: bytes) -> int:
    """The peak resident memory of the largest process whose environment holds the marker."""
    sizes = [0]
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if marker in (process / "environ").read_bytes():
                peaks = re.findall(r"VmHWM:\s*(\d+) kB", (process / "status").read_text())
                sizes += [int(peak) * 1024 for peak in peaks]
        except OSError:
            continue
    return max(sizes)


def measure(what: str, cache: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "tf_factory", *arguments]
    environment = os.environ | {"TF_FACTORY_CACHE": str(cache)}
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, largest_process(bytes(cache)))
            time.sleep(min(0.2, 0.01 + (time.perf_counter() - started) / 50))
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed")
    print(f"| {what} | {time.perf_counter() - started:.2f} s | {peak / 1e6:.0f} MB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tensorflow", default="2.22.1")
    parser.add_argument("--python", default="3.12,3.11", help="the first is built cold, and the others are added")
    options = parser.parse_args()
    index = Index()
    cells = Selection(None, {"tensorflow": options.tensorflow, "python": options.python, "cuda": "auto"}).cells(index)
    wheels = [download.obtain(cell.wheel, index) for cell in cells if cell.wheel]

    with tempfile.TemporaryDirectory(dir=storage.cache("work")) as folder:
        cache, channel = Path(folder), Path(folder, "channel")
        (cache / "tools").symlink_to(storage.cache("tools"))
        (cache / "downloads").symlink_to(storage.cache("downloads"))
        build = ["build", "--channel", str(channel), "--verify", "static", "--tensorflow", options.tensorflow]
        print(f"| TensorFlow {options.tensorflow} | Time | Largest process |\n|---|---|---|")
        for cell in cells:
            what = "build" if cell is cells[0] else "add"
            measure(f"{what} CUDA, Python {cell.python}", cache, *build, "--cuda", "auto", "--python", cell.python)
        measure("build again, nothing changed", cache, *build, "--cuda", "auto", "--python", options.python)
        measure("`verify --verify static`", cache, "verify", "--channel", str(channel), "--verify", "static")
        measure("`inspect`, of a wheel seen before", cache, "inspect", str(wheels[0]))
        subprocess.run([sys.executable, "-m", "tf_factory", "plan", "all"], capture_output=True, check=True)
        measure("`plan all`, 990 cells", cache, "plan", "all", "--json")
        toolkits = ",".join(cuda.known_toolkits()[-20:])
        measure("the same with 20 CUDA versions, 9,900 cells", cache, "plan", "all", "--cuda", toolkits, "--json")
        measure("`--help`", cache, "--help")
        payloads = [*channel.glob("*/libtensorflow-base-*"), *channel.glob("*/tensorflow-base-*")]
        sizes = {kind: max(each.stat().st_size for each in payloads if each.name[0] == kind) for kind in "lt"}
        print(f"\nUsers get {sum(sizes.values()) / 1e6:.0f} MB; the wheel is {wheels[0].stat().st_size / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
