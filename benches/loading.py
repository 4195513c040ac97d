"""Shuffled batches (W1, W2) and the time to the first one (W7), beside NumPy and torch."""

from __future__ import annotations

import ctypes
import gzip
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import FASHION, drain, made, race, report, warm

import rowmap
from rowmap import transforms as T

CORES = len(os.sched_getaffinity(0))
W2_ROWS = 2_000_000


def stored(name: str, make: Callable[[], tuple[Any, Any]]) -> tuple[Path, Path, rowmap.Dataset]:
    """The same rows as two .npy files and as a cache."""

    def write(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for part, array in zip(("data", "label"), make(), strict=True):
            np.save(folder / part, array)

    folder = made(name, write)
    data, label = folder / "data.npy", folder / "label.npy"
    return data, label, rowmap.ingest(data, folder / "cache", labels=label)


def fashion() -> tuple[Path, Path, rowmap.Dataset]:
    def idx(name: str, offset: int) -> Any:
        return np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8, -1, offset)

    def make() -> tuple[Any, Any]:
        images = idx("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        return images, idx("train-labels-idx1-ubyte.gz", 8).astype(np.int64)

    return stored("fashion", make)


def floats(rows: int = W2_ROWS, width: int = 128) -> tuple[Path, Path, rowmap.Dataset]:
    rng = np.random.default_rng(0)
    return stored(
        f"floats-{rows}x{width}",
        lambda: (rng.random((rows, width), np.float32), rng.integers(0, 10, rows)),
    )


def numpy_epoch(data: Any, label: Any, size: int, order: Any = None) -> Iterator[tuple[Any, Any]]:
    order = np.random.default_rng().permutation(len(data)) if order is None else order
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        x = data.take(rows, axis=0)
        if x.dtype == np.uint8:
            x = x.astype(np.float32)
            x /= 255
        yield x, label.take(rows)


def torch_epoch(data: Any, label: Any, size: int, order: Any = None) -> Iterator[tuple[Any, Any]]:
    for rows in (torch.randperm(len(data)) if order is None else order).split(size):
        x = data.index_select(0, rows)
        yield x.float().div_(255) if x.dtype == torch.uint8 else x, label.index_select(0, rows)


def mapped(path: Path) -> Any:
    # A plain array over the map: NumPy's memmap class adds a cost to every call.
    return np.asarray(np.load(path, mmap_mode="r"))


def bare_loop(data: Any, label: Any, size: int) -> Callable[[], object]:
    """C compiled for this processor: every core gathers into its own buffer, in a given order."""
    source = Path(__file__).with_name("bare_loop.c")
    flags = ["-O3", "-march=native", "-shared", "-fPIC", "-pthread"]
    library = made(
        "bare_loop.so", lambda to: subprocess.check_call(["cc", *flags, source, "-o", to])
    )
    order = np.random.default_rng(0).permutation(len(data))
    sizes = [len(order), data[0].nbytes, size, data.dtype == np.uint8, CORES]
    epoch = ctypes.CDLL(str(library)).epoch
    return lambda: epoch(data.ctypes, label.ctypes, order.ctypes, *map(ctypes.c_size_t, sizes))


def epochs(
    title: str,
    files: tuple[Path, Path, rowmap.Dataset],
    size: int,
    target: float | None = None,
    huge: bool = True,
) -> None:
    warm(*files, huge=huge)
    data, label, ds = mapped(files[0]), mapped(files[1]), files[2]
    with warnings.catch_warnings(action="ignore"):
        tensors = torch.from_numpy(data), torch.from_numpy(label)
    transforms = {"data": [T.ZeroToOne()] if data.dtype == np.uint8 else []}

    def loader(dataset: rowmap.Dataset = ds, threads: int | None = None) -> rowmap.Loader:
        return dataset.loader(size, shuffle=True, transforms=transforms, threads=threads)

    batch = next(iter(loader()))
    rows = torch.from_numpy(batch.indices)
    for peer in numpy_epoch(data, label, size, batch.indices), torch_epoch(*tensors, size, rows):
        for theirs, ours in zip(next(peer), batch.values(), strict=True):
            np.testing.assert_array_equal(np.asarray(theirs), ours, strict=True)

    def on_torch(threads: int) -> None:
        torch.set_num_threads(threads)
        drain(torch_epoch(*tensors, size))

    all_cores, one_core = loader(), loader(threads=1)
    contenders = {
        "rowmap": lambda: drain(all_cores),
        "rowmap, 1 thread": lambda: drain(one_core),
        "rowmap, first epoch after opening": lambda: drain(loader(rowmap.open(ds))),
        "NumPy take": lambda: drain(numpy_epoch(data, label, size)),
        "torch index_select": lambda: on_torch(CORES),
        "torch index_select, 1 thread": lambda: on_torch(1),
        "limit: a bare loop": bare_loop(data, label, size),
    }
    report(title, race(contenders, 21 if len(ds) < 10**5 else 7), count=len(ds), target=target)


def first_batch(rows: int) -> None:
    data, label, ds = floats(rows)

    def until_first(begin: Callable[[], Iterator[Any]]) -> float:
        start = time.perf_counter()
        batches = begin()
        next(batches)
        return time.perf_counter() - start

    def ours() -> Iterator[Any]:
        return iter(rowmap.open(ds).loader(1024, shuffle=True))

    contenders = {
        "rowmap": lambda: until_first(ours),
        "NumPy": lambda: until_first(lambda: numpy_epoch(mapped(data), mapped(label), 1024)),
    }
    warm(data, label, ds)
    report(f"W7: open {rows:,} rows and get the first batch", race(contenders, 11), target=5)


WORKLOADS: dict[str, Callable[[], None]] = {
    "w1": lambda: epochs("W1: Fashion-MNIST as f32, batches of 256", fashion(), 256, 2),
    "w2": lambda: epochs("W2: 2M × 128 f32, batches of 1024", floats(), 1024, 2),
    "w2-small-pages": lambda: epochs("W2 over small pages", floats(), 1024, huge=False),
    "w7-small": lambda: first_batch(W2_ROWS // 10),
    "w7": lambda: first_batch(W2_ROWS),
    "narrow": lambda: epochs("2M × 4 f32, batches of 1024", floats(width=4), 1024),
    "small-batches": lambda: epochs("W1 in batches of 32", fashion(), 32),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or WORKLOADS:
        WORKLOADS[name]()
