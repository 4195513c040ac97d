"""What the benchmarks share: a folder for their data, interleaved timing, and their results."""

from __future__ import annotations

import json
import mmap
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

#: Generated inputs and caches stay here between runs. It should be on a real disk.
DATA = Path(os.environ.get("ROWMAP_BENCH_DATA", Path(__file__).parents[1] / "target/bench-data"))
FASHION = Path(os.environ.get("ROWMAP_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
#: Each section's latest results, which publish.py reads.
RESULTS = DATA / "results"
CORES = len(os.sched_getaffinity(0))
#: Prints an ingest's seconds and peak KiB. A child's own `ru_maxrss` starts at its parent's.
_INGEST = """
import json, re, sys, time, rowmap
start = time.perf_counter()
rowmap.ingest(*sys.argv[1:3], **json.loads(sys.argv[3]))
print(time.perf_counter() - start)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""

_results: list[dict[str, Any]] = []

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    LITDATA_DISABLE_VERSION_CHECK="1",
    RAY_USAGE_STATS_ENABLED="0",
)


def made(name: str, make: Callable[[Path], object]) -> Path:
    """The path of a generated file or folder, which `make` writes unless an earlier run did."""
    path, done = DATA / name, DATA / f"{name}.done"
    if not done.exists():
        DATA.mkdir(parents=True, exist_ok=True)
        make(path)
        done.touch()
    return path


def files(*paths: str | os.PathLike[str]) -> list[Path]:
    """These files, and those under these folders."""
    found = (file for path in map(Path, paths) for file in [path, *path.rglob("*")])
    return sorted(filter(Path.is_file, found))


def bytes_in(*paths: str | os.PathLike[str]) -> int:
    return sum(file.stat().st_size for file in files(*paths))


def evict(*paths: str | os.PathLike[str]) -> None:
    for path in files(*paths):
        with open(path, "rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def take_memory_back() -> None:
    """A virtual machine hands memory that stays free back to its host, and taking it again
    triples the time of any cold read. After this, no contender's time depends on who ran before."""
    np.ones(3 << 30, np.uint8)


def warm(*paths: str | os.PathLike[str], huge: bool = True) -> None:
    """Reads files or folders afresh into the page cache, before anything maps them.

    Page size alone moves a shuffled gather by up to 2×, and depends on how a file happened to be
    read last. So every contender's files come in the same way: as huge pages, or as small ones.
    """
    evict(*paths)
    for path in filter(bytes_in, files(*paths)):
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as map_:
            map_.madvise(mmap.MADV_HUGEPAGE if huge else mmap.MADV_NOHUGEPAGE)
            map_[:: mmap.PAGESIZE]


def synced(write: Callable[[Path], object]) -> Callable[[], float]:
    """Times a contender until what it writes, at a path that does not exist yet, is on disk."""

    def sync(path: Path) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)

    def run() -> float:
        folder = Path(tempfile.mkdtemp(dir=DATA))
        start = time.perf_counter()
        write(folder / "output")
        for path in [*folder.iterdir(), folder]:
            sync(path)
        seconds = time.perf_counter() - start
        shutil.rmtree(folder)
        sync(DATA)
        return seconds

    return run


def ingest_apart(source: Path, cache: Path, **options: Any) -> tuple[float, float]:
    """The seconds and the peak MiB of an ingest in a new process, with Python's own memory."""
    command = [sys.executable, "-c", _INGEST, str(source), str(cache), json.dumps(options)]
    seconds, peak = map(float, subprocess.check_output(command).split())
    return seconds, peak / 1024


def drain(batches: Iterable[object]) -> None:
    """A consumer that does nothing."""
    for _ in batches:
        pass


def for_a_while(batches: Iterable[object], total: float, seconds: float = 0.5) -> float:
    """The seconds that `total` batches would take, from as many as come in this time."""
    start, count = time.perf_counter(), 0
    for count, _ in enumerate(batches, 1):  # noqa: B007
        if time.perf_counter() > start + seconds:
            break
    return (time.perf_counter() - start) / count * total


def race(
    contenders: Mapping[str, Callable[[], object]], rounds: int = 7, warm_up: bool = True
) -> dict[str, list[float]]:
    """Each contender's seconds in each round. They take turns, so that drift hits all alike.

    A contender that returns a float has timed itself.
    """
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + warm_up):
        for name, run in contenders.items():
            # Idle OpenMP threads spin for a while, and would take a core from whoever is next.
            time.sleep(0.05)
            start = time.perf_counter()
            own = run()
            seconds[name].append(own if type(own) is float else time.perf_counter() - start)
    return {name: times[warm_up:] for name, times in seconds.items()}


def ratio(seconds: Mapping[str, list[float]], ours: str, other: str) -> float:
    """How many times as fast `ours` was: the median over the rounds."""
    return statistics.median(b / a for a, b in zip(seconds[ours], seconds[other], strict=True))


def record(**result: Any) -> None:
    """Keeps a result of the present section for publish.py."""
    _results.append(result)


def report(
    title: str,
    seconds: Mapping[str, list[float]],
    *,
    count: float | None = None,
    unit: str = "rows",
    target: float | None = None,
    peers: Iterable[str] | None = None,
    ours: str = "rowmap",
) -> None:
    """Prints and records how `ours` stands against each contender, and the fastest of `peers`.

    With `count` units of work a round, it shows rates. The peers are by default all contenders
    whose names do not begin with "rowmap" or "limit".
    """
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    peers = list(peers or (name for name in seconds if not name.startswith(("rowmap", "limit"))))
    peer = min(peers, key=medians.__getitem__)
    values = {name: count / it if count else it * 1e3 for name, it in medians.items()}
    ratios = {name: ratio(seconds, ours, name) for name in seconds}
    unit = f"{unit}/s" if count else "ms"
    record(
        title=title, unit=unit, values=values, ratios=ratios, ours=ours, peer=peer, target=target
    )
    print(f"\n{title}")
    for name, value in values.items():
        print(f"  {name:45} {value:15,.2f} {unit} {ratios[name]:8.2f}×", flush=True)
    if target is not None:
        print(f"  {target:g}× {peer} is {'met' if ratios[peer] >= target else 'MISSED'}.")


def figure(title: str, found: float, most: float | None = None, detail: str = "") -> None:
    """Prints and records a figure that is no race, with the most that it should be."""
    record(title=title, found=found, most=most, detail=detail)
    verdict = "" if most is None else f"At most {most:g} is {'met' if found <= most else 'MISSED'}."
    print(f"\n{title}: {found:.3f}. {verdict}\n  {detail}", flush=True)


def main(sections: Mapping[str, Callable[[], object]]) -> None:
    """Runs the sections that the command line names, or all of them, and saves their results."""
    if unknown := set(sys.argv[1:]) - set(sections):
        sys.exit(f"{', '.join(unknown)}: the sections are {', '.join(sections)}")
    RESULTS.mkdir(parents=True, exist_ok=True)
    for number, (name, section) in enumerate(sections.items()):
        if name in (sys.argv[1:] or sections):
            _results.clear()
            section()
            saved = {"script": Path(sys.argv[0]).stem, "number": number, "results": _results}
            saved["sections"] = len(sections)
            (RESULTS / f"{saved['script']}-{name}.json").write_text(json.dumps(saved))
