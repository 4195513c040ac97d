"""Data larger than memory, the Parquet store, and a billion rows. Linux only.

    python benches/scale.py [cold] [ranks] [quality] [parquet] [billion]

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
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from harness import FASHION, drain, made, race, report, warm

import rowmap

BATCH = 1024
COLD_ROWS = 4_000_000
MEMORY_LIMIT = 768 << 20
W2_ROWS = 2_000_000


def floats(rows: int) -> Path:
    """A folder with rows of 128 f32 and their labels as .npy files."""

    def write(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        rng = np.random.default_rng(0)
        np.save(folder / "data", rng.random((rows, 128), np.float32))
        np.save(folder / "label", rng.integers(0, 10, rows))

    return made(f"floats-{rows}x128", write)


def cached(folder: Path, name: str = "cache", **options: Any) -> Path:
    rowmap.ingest(folder / "data.npy", folder / name, labels=folder / "label.npy", **options)
    return folder / name


def files(*paths: Path) -> list[Path]:
    return sorted(file for path in paths for file in [path, *path.rglob("*")] if file.is_file())


def size(*paths: Path) -> int:
    return sum(file.stat().st_size for file in files(*paths))


def evict(*paths: Path) -> None:
    for path in files(*paths):
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def counter(file: str, name: str) -> int:
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def for_a_while(batches: Iterable[object], seconds: float = 0.5) -> int:
    """The rows in as many full batches as come in this time."""
    end, rows = time.perf_counter() + seconds, 0
    for _ in batches:
        rows += BATCH
        if time.perf_counter() > end:
            break
    return rows


def scattered(rows: int, size: int = BATCH) -> Iterator[Any]:
    """A shuffle's batches of row numbers. The permutation is made before the first is asked for."""
    order = np.random.default_rng().permutation(rows)
    return (order[start : start + size] for start in range(0, rows, size))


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
    order = scattered(COLD_ROWS) if job == "numpy" else iter(())
    read, private = counter("io", "read_bytes"), counter("status", "RssAnon")
    rows, start = COLD_ROWS, time.perf_counter()
    if job == "read":
        read_through(Path(path))
    elif job == "numpy":
        arrays = [np.load(f"{path}/{name}.npy", mmap_mode="r") for name in ("data", "label")]
        rows = for_a_while([np.take(array, rows, axis=0) for array in arrays] for rows in order)
    else:
        dataset = rowmap.open(path)
        batches = iter(dataset.loader(BATCH, **options))
        if job == "first":
            next(batches)
        elif job == "while":
            rows = for_a_while(batches)
        else:
            drain(batches)
    return {
        "seconds": time.perf_counter() - start,
        "rows": rows,
        "read": counter("io", "read_bytes") - read,
        "private": counter("status", "RssAnon") * 1024,
        "private_before": private * 1024,
    }


def measure(job: str, path: Path, group: Path | None = None, **options: Any) -> dict[str, float]:
    enter = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(group)] if group else []
    command = [*enter, sys.executable, __file__, "child", json.dumps([job, str(path), options])]
    result: dict[str, float] = json.loads(subprocess.check_output(command))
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


def cold_race(title: str, group: Path | None) -> None:
    folder = floats(COLD_ROWS)
    cache, read = cached(folder), dict[str, float]()
    total = size(cache)

    def run(name: str, job: str, path: Path, options: dict[str, Any]) -> float:
        evict(folder)
        result = measure(job, path, group, **options)
        read[name] = max(read.get(name, 0), result["read"] / result["rows"])
        return result["seconds"] * COLD_ROWS / result["rows"]

    jobs: dict[str, tuple[str, Path, dict[str, Any]]] = {
        "rowmap": ("epoch", cache, {"shuffle": "block"}),
        "sequential read": ("read", cache, {}),
        "NumPy memmap, shuffled, first 0.5 s": ("numpy", folder, {}),
    }
    if group:
        large = {"shuffle": "block", "block_rows": 32768, "window": 16}
        jobs["rowmap, 16 blocks of 16 MiB"] = ("epoch", cache, large)
    else:
        jobs["rowmap, whole shuffle, first 0.5 s"] = ("while", cache, {"shuffle": True})
    runs = {name: functools.partial(run, name, *job) for name, job in jobs.items()}
    seconds = race(runs, rounds=3, warm_up=False)
    report(title, seconds, count=COLD_ROWS, target=0.8, peers=["sequential read"])
    print(
        f"The sequential read ran at {total / statistics.median(seconds['sequential read']) / 1e6:,.0f} MB/s."
    )
    print("Bytes read a row:", "; ".join(f"{name} {it:,.0f}" for name, it in read.items()))
    verdict("Block order's bytes over the files'", read["rowmap"] * COLD_ROWS / total, 1.1)


def verdict(what: str, found: float, most: float) -> None:
    print(f"{what}: {found:.3f}; at most {most:g} is {'met' if found <= most else 'MISSED'}.")


def cold() -> None:
    cold_race("A cold block-order epoch of 2.08 GB", None)
    with contextlib.ExitStack() as stack:
        try:
            group = stack.enter_context(limited_group())
        except OSError as refusal:
            print(f"\nNot measured with limited memory: {refusal}")
        else:
            cold_race(f"The same in {MEMORY_LIMIT >> 20} MiB of memory", group)


def ranks() -> None:
    print("\n### What one rank reads of a cold cache in block order\n")
    cache = cached(floats(COLD_ROWS))
    for world_size in (2, 4, 8):
        most = 0.0
        for rank in range(world_size):
            evict(cache)
            result = measure("epoch", cache, shuffle="block", rank=rank, world_size=world_size)
            most = max(most, result["read"] / size(cache))
        verdict(
            f"The largest share of {world_size} ranks, times {world_size}", most * world_size, 1.2
        )


def quality(seeds: int = 3, epochs: int = 3) -> None:
    import torch

    def fashion(name: str) -> rowmap.Dataset:
        images, labels = (
            FASHION / f"{name}-{it}-ubyte.gz" for it in ("images-idx3", "labels-idx1")
        )
        return rowmap.open(
            made(f"fashion-{name}", lambda to: rowmap.ingest(images, to, labels=labels))
        )

    torch.set_num_threads(1)
    train, test = fashion("train"), fashion("t10k")
    train = train.subset(np.argsort(train["label"], kind="stable"))
    scale: Any = {"data": [rowmap.transforms.ZeroToOne(), rowmap.transforms.Flatten()]}
    held = next(iter(test.loader(len(test), transforms=scale)))

    def accuracy(shuffle: Any, seed: int) -> float:
        torch.manual_seed(seed)
        nn = torch.nn
        model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
        loader = train.loader(128, shuffle=shuffle, seed=seed, epochs=epochs, transforms=scale)
        optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, epochs * len(loader))
        for batch in loader:
            optimiser.zero_grad()
            data, label = (torch.from_numpy(batch[name]) for name in ("data", "label"))
            torch.autograd.backward(nn.functional.cross_entropy(model(data), label.long()))
            optimiser.step()
            schedule.step()
        guesses = model(torch.from_numpy(held["data"])).argmax(1).numpy()
        return 100 * float(np.mean(guesses == held["label"]))

    print(f"\n### Fashion-MNIST sorted by class: a perceptron after {epochs} epochs\n")
    print(f"| Order | Test accuracy, mean of {seeds} seeds | Range |\n|---|---:|---:|")
    means = {}
    for shuffle in (True, "block", False):
        found = [accuracy(shuffle, seed) for seed in range(seeds)]
        means[shuffle] = statistics.mean(found)
        print(
            f"| shuffle={shuffle!r} | {means[shuffle]:.2f}% | {min(found):.2f}–{max(found):.2f} |"
        )
    print()
    verdict("Points lost by block order", means[True] - means["block"], 0.5)


def parquet() -> None:
    import datasets
    import lance
    import pyarrow as pa

    def table() -> Any:
        data, label = (np.load(folder / f"{name}.npy") for name in ("data", "label"))
        return pa.table(
            {"data": pa.FixedSizeListArray.from_arrays(data.ravel(), 128), "label": label}
        )

    def write_hf(to: Path) -> None:
        datasets.Dataset(table(), fingerprint="w2").save_to_disk(to)

    folder = floats(W2_ROWS)
    paths = {
        "rowmap": cached(folder, "parquet", store="parquet"),
        "Lance": made("w2.lance", lambda to: lance.write_dataset(table(), to, mode="overwrite")),
        "HF datasets": made("w2.hf", write_hf),
    }
    warm(*paths.values())
    in_lance = lance.dataset(paths["Lance"])
    in_hf = datasets.load_from_disk(paths["HF datasets"]).with_format("arrow")

    def arrays(rows: Any) -> tuple[Any, Any]:
        data = rows["data"].combine_chunks().flatten().to_numpy()
        return data.reshape(-1, 128), rows["label"].to_numpy()

    def peer(name: str, take: Callable[[Any], Any]) -> float:
        order, start = scattered(W2_ROWS), time.perf_counter()
        rows = for_a_while(arrays(take(rows)) for rows in order)
        return (time.perf_counter() - start) * W2_ROWS / rows

    def ours() -> float:
        start = time.perf_counter()
        # Opened anew, so that no row group is decoded yet.
        drain(rowmap.open(paths["rowmap"]).loader(BATCH, shuffle="block"))
        return time.perf_counter() - start

    runs: dict[str, Callable[[], object]] = {
        "rowmap": ours,
        "Lance": lambda: peer("Lance", in_lance.take),
        "HF datasets": lambda: peer("HF datasets", in_hf.__getitem__),
    }
    title = "W2 from the Parquet store in block order, beside the others' shuffles"
    report(title, race(runs, rounds=3), count=W2_ROWS, target=3)
    print("On disk:", "; ".join(f"{name} {size(it) / 1e6:,.0f} MB" for name, it in paths.items()))


def billion() -> None:
    def write(cache: Path) -> None:
        source = cache.with_suffix(".npy")
        np.save(source, np.frombuffer(np.random.default_rng(0).bytes(10**9), np.uint8))
        rowmap.ingest(source, cache)
        source.unlink()

    print("\n### A billion rows of one byte: open, and the first shuffled batch\n")
    cache = made("billion.rowmap", write)
    for shuffle in (True, "block"):
        result = measure("first", cache, shuffle=shuffle)
        before, took = result["private_before"] / 1e6, result["seconds"] * 1e3
        what = f"shuffle={shuffle!r} took {took:.0f} ms. Private MB, {before:.0f} of them Python's"
        verdict(what, result["private"] / 1e6, 100)


if __name__ == "__main__":
    if sys.argv[1:2] == ["child"]:
        print(json.dumps(child(*json.loads(sys.argv[2]))))
    else:
        parts = {part.__name__: part for part in (cold, ranks, quality, parquet, billion)}
        for name in sys.argv[1:] or parts:
            parts[name]()
