"""Ingest of Parquet, JSON Lines and a program's arrays, beside polars writing an Arrow file.

Both sides sync to disk. Only rowmap also writes checksums.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from harness import made, main, race, report, synced, warm

import rowmap

ROWS, FIELDS, DOCUMENTS = 250_000, 128, 100_000


def features() -> Any:
    return np.random.default_rng(0).standard_normal((ROWS, FIELDS), np.float32)


def write_documents(path: Path) -> None:
    draw = np.random.default_rng(0)
    tokens = [draw.integers(0, 50_000, length) for length in draw.integers(20, 140, DOCUMENTS)]
    text = [f'Line {row}:\n"' + "some words, " * (len(it) // 2) for row, it in enumerate(tokens)]
    pl.DataFrame({"text": text, "tokens": tokens, "score": draw.random(DOCUMENTS)}).write_ndjson(
        path
    )


def compare(title: str, source: Any, frame: Callable[[], pl.LazyFrame], **options: Any) -> None:
    contenders = {
        "rowmap": synced(lambda path: rowmap.ingest(source, path, **options)),
        "polars, streaming": synced(lambda path: frame().sink_ipc(path, compression=None)),
        "polars": synced(lambda path: frame().collect().write_ipc(path)),
    }
    report(title, race(contenders, rounds=3))


def typed() -> None:
    wide = made("wide.parquet", lambda path: pl.DataFrame(features()).write_parquet(path))
    documents = made("documents.jsonl", write_documents)
    warm(wide, documents)
    compare(f"Ingest Parquet, {ROWS:,} × {FIELDS} f32", wide, lambda: pl.scan_parquet(wide))
    packed = pl.concat_arr(pl.all())
    compare("The same with --pack", wide, lambda: pl.scan_parquet(wide).select(packed), pack=True)
    compare(
        f"Ingest JSON Lines, {DOCUMENTS:,} documents", documents, lambda: pl.scan_ndjson(documents)
    )
    arrays = {"x": features()}
    compare("Ingest the same numbers from NumPy", arrays, lambda: pl.LazyFrame(arrays))


if __name__ == "__main__":
    main({"typed": typed})
