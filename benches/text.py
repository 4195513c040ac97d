"""Ingesting CSV (W4) and LibSVM (W4s) until synced to disk, and shuffled sparse batches (W5)."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from harness import DATA, drain, figure, ingest_apart, made, main, race, ratio, report, synced, warm
from sklearn.datasets import load_svmlight_file

import rowmap

FIELDS = [f"x{field}" for field in range(128)]
SPARSE_ROWS, SPARSE_WIDTH, VALUES_A_ROW = 300_000, 1_000_000, 40


def write_csv(path: Path, rows: int, decimals: int | None) -> None:
    values = np.random.default_rng(0).normal(size=(rows, len(FIELDS)))
    pl.DataFrame(values, FIELDS).write_csv(path, include_header=False, float_precision=decimals)


def write_libsvm(path: Path) -> None:
    draw, shape = np.random.default_rng(0), (SPARSE_ROWS, VALUES_A_ROW)
    indices = np.sort(draw.integers(1, SPARSE_WIDTH - VALUES_A_ROW, shape)) + range(VALUES_A_ROW)
    entries = np.stack([indices, draw.random(shape)], axis=2).reshape(SPARSE_ROWS, -1)
    rows = np.column_stack([draw.integers(0, 2, SPARSE_ROWS), entries])
    np.savetxt(path, rows, "%d" + " %d:%.6f" * VALUES_A_ROW)


def w4() -> Path:
    return made("w4.csv", lambda path: write_csv(path, 250_000, 6))


def w4s() -> Path:
    return made("w4s.libsvm", write_libsvm)


def race_csv(title: str, source: Path, target: float | None) -> None:
    told: dict[str, Any] = {"has_header": False, "schema": dict.fromkeys(FIELDS, pl.Float32)}

    writers: dict[str, Callable[[Path], object]] = {
        "rowmap": lambda path: rowmap.ingest(source, path),
        "rowmap, 1 thread": lambda path: rowmap.ingest(source, path, threads=1),
        "polars, read and write": lambda path: pl.read_csv(source, **told).write_ipc(path),
        "polars, streaming": lambda path: pl.scan_csv(source, **told).sink_ipc(path),
        "limit: writing the output alone": lambda path: path.write_bytes(output),
    }
    warm(source)
    ours = rowmap.ingest(source, source.with_suffix(".rowmap"))[:]["data"]
    np.testing.assert_array_equal(ours[::50], pl.read_csv(source, **told)[::50].to_numpy())
    output = ours.tobytes()
    del ours
    seconds = race({name: synced(write) for name, write in writers.items()}, 7)
    report(f"{title}, {source.stat().st_size / 1e6:.0f} MB", seconds, target=target)


def csv() -> None:
    race_csv("W4: ingest a CSV of 250k × 128 with six decimals", w4(), 2)
    precise = made("w4-precise.csv", lambda path: write_csv(path, 50_000, None))
    race_csv("Ingest a CSV of 50k × 128 with 17 digits", precise, None)


def libsvm() -> None:
    source = w4s()

    def with_scikit_learn(path: Path) -> None:
        matrix, labels = load_svmlight_file(source, dtype=np.float32)
        np.savez(path, matrix.data, matrix.indices, matrix.indptr, labels)

    matrix, labels = load_svmlight_file(source, dtype=np.float32)
    rows = rowmap.ingest(source, DATA / "w5.rowmap").take(np.arange(SPARSE_ROWS))
    assert (rows["data"].to_scipy() != matrix).nnz == 0 and (rows["label"] == labels).all()
    ours = synced(lambda path: rowmap.ingest(source, path))
    warm(source)
    seconds = race({"rowmap": ours, "scikit-learn": synced(with_scikit_learn)}, 3, warm_up=False)
    title = f"W4s: ingest LibSVM, 300k rows of 40 values, {source.stat().st_size / 1e6:.0f} MB"
    report(title, seconds, target=6)


def sparse() -> None:
    cache = DATA / "w5.rowmap"
    rowmap.ingest(w4s(), cache)
    warm(cache)
    dataset, draw = rowmap.open(cache), np.random.default_rng(0)
    rows, loader = dataset.take(np.arange(len(dataset))), dataset.loader(1024, shuffle=True)
    matrix, labels = rows["data"].to_scipy().copy(), np.array(rows["label"])
    matrix.indices, matrix.indptr = matrix.indices.astype("i4"), matrix.indptr.astype("i4")

    def with_scipy() -> None:
        order = draw.permutation(SPARSE_ROWS)
        batches = (order[start : start + 1024] for start in range(0, SPARSE_ROWS, 1024))
        drain((matrix[batch], labels[batch]) for batch in batches)

    contenders = {
        "rowmap": lambda: drain(loader),
        "rowmap, as SciPy matrices": lambda: drain(batch["data"].to_scipy() for batch in loader),
        "SciPy CSR indexing": with_scipy,
    }
    seconds = race(contenders, 15)
    report("W5: shuffled sparse batches of 1024", seconds, count=SPARSE_ROWS, target=2.5)


def tenfold() -> None:
    def peak(source: Path, output: Path) -> None:
        _, peaks[source] = ingest_apart(source, output)

    peaks: dict[Path, float] = {}
    for name, small in ("W4", w4()), ("W4s", w4s()):
        large = DATA / f"ten-{small.name}"
        with open(large, "wb") as file:
            file.writelines([small.read_bytes()] * 10)
        warm(small, large)
        sources = {"small": small, "large": large}
        runs = {key: synced(lambda to, it=it: rowmap.ingest(it, to)) for key, it in sources.items()}
        figure(f"{name} at ten times the size: time", ratio(race(runs, 3, False), "small", "large"))
        for source in sources.values():
            synced(lambda to, source=source: peak(source, to))()
        detail = f"{peaks[small]:.0f} MiB, then {peaks[large]:.0f} MiB, with Python's own"
        figure(
            f"{name} at ten times the size: peak memory", peaks[large] / peaks[small], detail=detail
        )
        large.unlink()


if __name__ == "__main__":
    main({section.__name__: section for section in [csv, libsvm, sparse, tenfold]})
