"""What the benchmarks share: a folder for their data, interleaved timing, and one table."""

from __future__ import annotations

import mmap
import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

#: Generated inputs and caches stay here between runs. It should be on a real disk.
DATA = Path(os.environ.get("ROWMAP_BENCH_DATA", Path(__file__).parents[1] / "target/bench-data"))
FASHION = Path(os.environ.get("ROWMAP_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))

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


def warm(*paths: str | os.PathLike[str], huge: bool = True) -> None:
    """Reads files or folders afresh into the page cache, before anything maps them.

    Page size alone moves a shuffled gather by up to 2×, and depends on how a file happened to be
    read last. So every contender's files come in the same way: as huge pages, or as small ones.
    """
    for path in map(Path, paths):
        for file in [path, *path.rglob("*")]:
            if file.is_file() and file.stat().st_size:
                with open(file, "rb") as f, mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ) as map_:
                    os.fsync(f)
                    os.posix_fadvise(f.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                    map_.madvise(mmap.MADV_HUGEPAGE if huge else mmap.MADV_NOHUGEPAGE)
                    map_[:: mmap.PAGESIZE]


def drain(batches: Iterable[object]) -> None:
    """A consumer that does nothing."""
    for _ in batches:
        pass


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
    """Prints a table, and how `ours` stands against the fastest of `peers`.

    With `count` units of work a round, it shows rates. The peers are by default all contenders
    whose names do not begin with "rowmap" or "limit".
    """
    print(f"\n### {title}\n\n| Contender | Median | {ours} is |\n|---|---:|---:|")
    for name, times in seconds.items():
        median = statistics.median(times)
        shown = f"{count / median:,.0f} {unit}/s" if count else f"{median * 1e3:,.2f} ms"
        print(f"| {name} | {shown} | {ratio(seconds, ours, name):.2f}× |")
    peers = list(peers or (name for name in seconds if not name.startswith(("rowmap", "limit"))))
    if target is not None and peers:
        fastest = min(peers, key=lambda name: statistics.median(seconds[name]))
        reached = ratio(seconds, ours, fastest)
        verdict = "met" if reached >= target else "MISSED"
        print(f"\n{reached:.2f}× {fastest}; the target of {target:g}× is {verdict}.", flush=True)
