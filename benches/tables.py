"""Ingest of Parquet, JSON Lines and a program's arrays, beside polars writing an Arrow file.

Both sides sync to disk. Only rowmap also writes checksums.
"""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from harness import DATA, made, race, report, warm

import rowmap

ROWS, FIELDS, DOCUMENTS = 250_000, 128, 100_000
OUTPUT = DATA / "tables-output"


def features() -> Any:
    return np.random.default_rng(0).standard_normal((ROWS, FIELDS), np.float32)


def write_documents(path: Path) -> None:
    draw = np.random.default_rng(0)
    tokens = [draw.integers(0, 50_000, length) for length in draw.integers(20, 140, DOCUMENTS)]
    text = [f'Line {row}:\n"' + "some words, " * (len(it) // 2) for row, it in enumerate(tokens)]
    pl.DataFrame({"text": text, "tokens": tokens, "score": draw.random(DOCUMENTS)}).write_ndjson(
        path
    )


def timed(write: Callable[[Path], object]) -> Callable[[], float]:
    """Times one write into an empty folder."""

    def run() -> float:
        shutil.rmtree(OUTPUT, ignore_errors=True)
        OUTPUT.mkdir()
        path, start = OUTPUT / "result", time.perf_counter()
        write(path)
        if path.is_file():
            with open(path, "rb") as file:
                os.fsync(file)
        return time.perf_counter() - start

    return run


def compare(title: str, source: Any, frame: Callable[[], pl.LazyFrame], **options: Any) -> None:
    contenders = {
        "rowmap": timed(lambda path: rowmap.ingest(source, path, **options)),
        "polars, streaming": timed(lambda path: frame().sink_ipc(path, compression=None)),
        "polars": timed(lambda path: frame().collect().write_ipc(path)),
    }
    report(title, race(contenders, rounds=3))


def main() -> None:
    wide = made("wide.parquet", lambda path: pl.DataFrame(features()).write_parquet(path))
    documents = made("documents.jsonl", write_documents)
    warm(wide, documents)
    compare(f"Parquet, {ROWS:,} × {FIELDS} f32", wide, lambda: pl.scan_parquet(wide))
    packed = pl.concat_arr(pl.all())
    compare("The same, packed", wide, lambda: pl.scan_parquet(wide).select(packed), pack=True)
    compare(f"JSON Lines, {DOCUMENTS:,} documents", documents, lambda: pl.scan_ndjson(documents))
    arrays = {"x": features()}
    compare("The same numbers from NumPy", arrays, lambda: pl.LazyFrame(arrays))
    shutil.rmtree(OUTPUT)


if __name__ == "__main__":
    main()
