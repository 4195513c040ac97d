"""The time and peak memory of ingesting W4 and W4s at ten times their size (5 GB of input)."""

from __future__ import annotations

import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from harness import made, warm
from text import OUT, clear, w4, w4s

# A child's own `ru_maxrss` starts at its parent's, so it reads the kernel's other counter.
MEASURE = """
import re, sys, time, rowmap
start = time.perf_counter()
rowmap.ingest(*sys.argv[1:])
print(time.perf_counter() - start)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def ten_times(source: Path) -> Path:
    def write(path: Path) -> None:
        with open(path, "wb") as file:
            file.writelines([source.read_bytes()] * 10)

    return made(f"ten-{source.name}", write)


def scale() -> None:
    print("\n### Ten times the size\n\n| Source | Time | Time a GB | Peak memory |")
    print("|---|---:|---:|---:|")
    for small in [w4(), w4s()]:
        for source in [small, ten_times(small)]:
            warm(source)
            runs = []
            for _ in range(3):
                clear()
                command = [sys.executable, "-c", MEASURE, str(source), str(OUT / "output")]
                runs.append([float(word) for word in subprocess.check_output(command).split()])
            seconds, kibibytes = map(statistics.median, zip(*runs, strict=True))
            size = source.stat().st_size / 1e9
            cells = f"{seconds:.2f} s | {seconds / size:.2f} s | {kibibytes / 1024:.0f} MiB"
            print(f"| {source.suffix[1:]}, {size:.2f} GB | {cells} |", flush=True)


if __name__ == "__main__":
    scale()
    shutil.rmtree(OUT)
