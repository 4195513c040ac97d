"""Data larger than memory, the Parquet store, and a billion rows. Linux only.

`cold` limits memory with a child of this process's control group, which it makes and removes. That
needs the right to write there; without it, the limited half is left out, and the output says so.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from harness import (
    bytes_in,
    drain,
    evict,
    figure,
    files,
    for_a_while,
    made,
    main,
    race,
    report,
    take_memory_back,
    warm,
)
from inputs import W2_ROWS, floats, mapped, scattered

import rowmap

BATCH = 1024
COLD_ROWS = 4_000_000
MEMORY_LIMIT = 768 << 20


def counter(file: str, name: str) -> int:
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def read_through(path: Path) -> None:
    buffer = bytearray(1 << 20)
    for name in files(path):
        with name.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)
            while file.readinto(buffer):
                pass


def child(job: str, path: str, options: dict[str, Any]) -> dict[str, float]:
    """One measurement, in a process of its own."""
    warnings.simplefilter("ignore", rowmap.RowmapWarning)
    order = scattered(COLD_ROWS, BATCH) if job == "numpy" else iter(())
    read, private = counter("io", "read_bytes"), counter("status", "RssAnon")
    start, whole = time.perf_counter(), None
    if job == "read":
        read_through(Path(path))
    elif job == "numpy":
        arrays = [mapped(Path(path, f"{name}.npy")) for name in ("data", "label")]
        taken = ([array.take(rows, axis=0) for array in arrays] for rows in order)
        whole = for_a_while(taken, COLD_ROWS / BATCH)
    else:
        batches = iter(rowmap.open(path, **options.pop("opening", {})).loader(BATCH, **options))
        if job == "first":
            next(batches)
        elif job == "while":
            whole = for_a_while(batches, COLD_ROWS / BATCH)
        else:
            drain(batches)
    return {
        "seconds": whole or time.perf_counter() - start,
        "read": counter("io", "read_bytes") - read,
        "private": counter("status", "RssAnon") * 1024,
        "private_before": private * 1024,
    }


def measure(
    job: str,
    path: Path,
    group: Path | None = None,
    env: dict[str, str] | None = None,
    **options: Any,
) -> dict[str, float]:
    enter = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(group)] if group else []
    command = [*enter, sys.executable, __file__, "child", json.dumps([job, str(path), options])]
    result: dict[str, float] = json.loads(subprocess.check_output(command, env=env))
    return result


@contextlib.contextmanager
def limited_group() -> Iterator[Path]:
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    groups = dict(line.split(":", 2)[1:] for line in lines)
    first_version = "memory" in groups
    own = f"memory{groups['memory']}" if first_version else f".{groups['']}"
    group = Path("/sys/fs/cgroup", own, f"rowmap-bench-{os.getpid()}")
    group.mkdir()
    try:
        limit = group / ("memory.limit_in_bytes" if first_version else "memory.max")
        limit.write_text(str(MEMORY_LIMIT))
        yield group
    finally:
        group.rmdir()


def make_cold(path: Path) -> None:
    evict(path)
    take_memory_back()


def cold_race(title: str, group: Path | None) -> None:
    cache = floats(COLD_ROWS)[2].path
    folder, read = cache.parent, dict[str, float]()

    def run(name: str, job: str, path: Path, options: dict[str, Any]) -> float:
        make_cold(folder)
        result = measure(job, path, group, **options)
        read[name] = max(read.get(name, 0), result["read"])
        return result["seconds"]

    jobs: dict[str, tuple[str, Path, dict[str, Any]]] = {
        "rowmap": ("epoch", cache, {"shuffle": "block"}),
        "sequential read": ("read", cache, {}),
        "NumPy memmap, shuffled, first 0.5 s": ("numpy", folder, {}),
    }
    if group:
        through = {"shuffle": "block", "opening": {"cache_size": 0}}
        jobs["rowmap, through the page cache"] = ("epoch", cache, through)
    else:
        jobs["rowmap, whole shuffle, first 0.5 s"] = ("while", cache, {"shuffle": True})
    runs = {name: functools.partial(run, name, *job) for name, job in jobs.items()}
    seconds = race(runs, rounds=7, warm_up=False)
    report(title, seconds, count=COLD_ROWS, target=0.8, peers=["sequential read"])
    speed = bytes_in(cache) / statistics.median(seconds["sequential read"]) / 1e6
    detail = f"the disk gave {speed:,.0f} MB/s"
    figure(f"{title}: bytes read over bytes stored", read["rowmap"] / bytes_in(cache), 1.1, detail)


def cold(run: Callable[[str, Path | None], None] = cold_race) -> None:
    """Runs a race with all the memory, and then with too little for the rows."""
    run("Cold block-order epoch of 2.08 GB", None)
    with contextlib.ExitStack() as stack:
        try:
            group = stack.enter_context(limited_group())
        except OSError as refusal:
            print(f"\nNot measured with limited memory: {refusal}")
        else:
            run(f"Cold epoch of 2.08 GB in {MEMORY_LIMIT >> 20} MiB of memory", group)


def ranks() -> None:
    cache = floats(COLD_ROWS)[2].path
    for world_size in (2, 4, 8):
        most = 0.0
        for rank in range(world_size):
            evict(cache)
            result = measure("epoch", cache, shuffle="block", rank=rank, world_size=world_size)
            most = max(most, result["read"] / bytes_in(cache))
        title = (
            f"Largest share of a cold cache that one of {world_size} ranks reads, × {world_size}"
        )
        figure(title, most * world_size, 1.2)


def quality(seeds: int = 3) -> None:
    from training import accuracy

    means = {
        shuffle: statistics.mean(accuracy(shuffle=shuffle, seed=seed) for seed in range(seeds))
        for shuffle in (True, "block", False)
    }
    detail = ", ".join(f"{mean:.2f}% with shuffle={it!r}" for it, mean in means.items())
    title = "Points of accuracy that block order loses on Fashion-MNIST sorted by class"
    figure(title, means[True] - means["block"], 0.5, detail)


def parquet() -> None:
    import field

    stored = floats()
    cache = stored[0].with_name("parquet")
    rowmap.ingest(stored[2].path, cache, store="parquet")
    peers = field.contenders(stored, BATCH, ["Lance", "HF datasets"])
    warm(cache)
    # Opened anew, so that no row group is decoded yet.
    runs = {"rowmap": lambda: drain(rowmap.open(cache).loader(BATCH, shuffle="block")), **peers}
    report("W2 from the Parquet store in block order", race(runs, 5), count=W2_ROWS, target=3)
    sizes = {"aligned": stored[2].path, **{it: field.written(stored, it) for it in peers}}
    detail = ", ".join(f"{name} {bytes_in(it) / 1e6:,.0f}" for name, it in sizes.items())
    figure("MB of W2's random floats in the Parquet store", bytes_in(cache) / 1e6, detail=detail)


def billion() -> None:
    def write(cache: Path) -> None:
        source = cache.with_suffix(".npy")
        np.save(source, np.frombuffer(np.random.default_rng(0).bytes(10**9), np.uint8))
        rowmap.ingest(source, cache)
        source.unlink()

    cache = made("billion.rowmap", write)
    warm(cache)
    for shuffle in (True, "block"):
        result = measure("first", cache, shuffle=shuffle)
        before, took = result["private_before"] / 1e6, result["seconds"] * 1e3
        title = f"Private MB after a first batch of a billion rows, shuffle={shuffle!r}"
        detail = f"{before:.0f} of them are Python's; it took {took:.0f} ms"
        figure(title, result["private"] / 1e6, 100, detail)


if __name__ == "__main__":
    if sys.argv[1:2] == ["child"]:
        print(json.dumps(child(*json.loads(sys.argv[2]))))
    else:
        main({part.__name__: part for part in (cold, ranks, quality, parquet, billion)})
