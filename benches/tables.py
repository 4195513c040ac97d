"""Ingest of Parquet, JSON Lines and a program's arrays, beside polars writing an Arrow file.

Both sides sync to disk. Only rowmap also writes checksums.

Also shuffled batches of chat rows as Python objects, beside Hugging Face's datasets, and the join
of a million keys to their files.
"""

from __future__ import annotations

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from harness import drain, figure, made, main, race, report, synced, warm

import rowmap

ROWS, FIELDS, DOCUMENTS = 250_000, 128, 100_000
CHATS, KEYS = 50_000, 1_000_000


def features() -> Any:
    return np.random.default_rng(0).standard_normal((ROWS, FIELDS), np.float32)


def write_documents(path: Path) -> None:
    draw = np.random.default_rng(0)
    tokens = [draw.integers(0, 50_000, length) for length in draw.integers(20, 140, DOCUMENTS)]
    text = [f'Line {row}:\n"' + "some words, " * (len(it) // 2) for row, it in enumerate(tokens)]
    pl.DataFrame({"text": text, "tokens": tokens, "score": draw.random(DOCUMENTS)}).write_ndjson(
        path
    )


def compare(
    title: str,
    source: Any,
    frame: Callable[[], pl.LazyFrame],
    target: float | None = None,
    **options: Any,
) -> None:
    contenders = {
        "rowmap": synced(lambda path: rowmap.ingest(source, path, **options)),
        "polars, streaming": synced(lambda path: frame().sink_ipc(path, compression=None)),
        "polars": synced(lambda path: frame().collect().write_ipc(path)),
    }
    report(title, race(contenders), target=target)


def typed() -> None:
    wide = made("wide.parquet", lambda path: pl.DataFrame(features()).write_parquet(path))
    documents = made("documents.jsonl", write_documents)
    warm(wide, documents)
    compare(f"Ingest Parquet, {ROWS:,} × {FIELDS} f32", wide, lambda: pl.scan_parquet(wide), 1.2)
    packed = pl.concat_arr(pl.all())
    compare("The same with --pack", wide, lambda: pl.scan_parquet(wide).select(packed), pack=True)
    compare(
        f"Ingest JSON Lines, {DOCUMENTS:,} documents", documents, lambda: pl.scan_ndjson(documents)
    )
    arrays = {"x": features()}
    compare("Ingest the same numbers from NumPy", arrays, lambda: pl.LazyFrame(arrays), 1)


def write_chats(path: Path, rows: int) -> None:
    """Two to eight turns a row. Questions have about 20 words and answers 80, log-normally."""
    draw = np.random.default_rng(0)
    words = ["the", "model", "answers", "each", "question", "with", "care,", "and", "stops.\n"]
    text = " ".join(draw.choice(words, 100_000))

    def turn(number: int) -> dict[str, str]:
        role, median = [("user", 120), ("assistant", 480)][number % 2]
        start, length = draw.integers(len(text) // 2), int(draw.lognormal(np.log(median), 0.7))
        # Real chats have a curly quote or an emoji now and then, which makes decoding slower.
        end = "’" if draw.random() < 0.2 else "."
        return {"role": role, "content": text[start : start + length] + end}

    messages = [[turn(it) for it in range(2 * draw.integers(1, 5))] for _ in range(rows)]
    pq.write_table(pa.table({"id": np.arange(rows), "messages": messages}), path)


def chat(rows: int = CHATS) -> None:
    import datasets

    datasets.disable_progress_bars()
    source = made(f"chats-{rows}.parquet", lambda path: write_chats(path, rows))
    cache = made(f"chats-{rows}.rowmap", lambda path: rowmap.ingest(source, path))
    saved = made(
        f"chats-{rows}.hf", lambda path: datasets.Dataset(pq.read_table(source)).save_to_disk(path)
    )
    warm(cache, saved)
    ours, theirs = rowmap.open(cache), datasets.load_from_disk(saved)
    as_arrow = theirs.with_format("arrow")
    joined = theirs.data.table.combine_chunks()
    assert ours[[7, 3]]["messages"] == theirs[[7, 3]]["messages"]

    for size in 32, 256:

        def epoch(read: Callable[[Any], object], size: int = size) -> Callable[[], None]:
            def run() -> None:
                order = np.random.default_rng(0).permutation(rows)
                drain(read(order[start : start + size]) for start in range(0, rows, size))

            return run

        loaders = [ours.loader(size, shuffle=True), ours.loader(size, shuffle=True, threads=1)]
        contenders = {
            "rowmap": lambda loader=loaders[0]: drain(loader),
            "rowmap, one thread": lambda loader=loaders[1]: drain(loader),
            "HF datasets": epoch(lambda some: theirs[some.tolist()]),
            "HF datasets, Arrow format": epoch(lambda some: as_arrow[some.tolist()].to_pydict()),
            "pyarrow take, in memory": epoch(lambda some: joined.take(some).to_pydict()),
        }
        title = f"Shuffled batches of {size} chats, as lists and dicts"
        seconds = race(contenders, rounds=5)
        in_memory = {it: seconds[it] for it in ("rowmap", "pyarrow take, in memory")}
        del seconds["pyarrow take, in memory"]
        report(title, seconds, count=rows, target=3)
        report(f"The same {size} beside one Arrow table in memory", in_memory, count=rows)


def write_keyed_images(folder: Path) -> None:
    """Images of one pixel, in a zip so that they take one inode, and their labels in two orders."""
    folder.mkdir()
    with zipfile.ZipFile(folder / "images.zip", "w") as archive:
        for number in range(KEYS):
            archive.writestr(f"{number:07}.pgm", b"P5 1 1 255 a")
    order = np.random.default_rng(0).permutation(KEYS)
    keyed = pl.DataFrame({"file": [f"{it:07}.pgm" for it in order], "label": order % 10})
    keyed.write_csv(folder / "keyed.csv")
    keyed.sort("file").select("label").write_csv(folder / "in-order.csv")


def join() -> None:
    folder = made("keyed", write_keyed_images)
    warm(folder)

    def seconds(**options: Any) -> float:
        return synced(lambda path: rowmap.ingest(folder / "images.zip", path, **options))()

    alone, keyed = seconds(), seconds(labels=folder / "keyed.csv")
    in_order = seconds(labels=folder / "in-order.csv")
    detail = f"The images alone take {alone:.1f} s, and with labels row for row {in_order:.1f} s"
    figure(
        f"Seconds that joining {KEYS:,} shuffled keys adds to an ingest", keyed - alone, 10, detail
    )


if __name__ == "__main__":
    main({"typed": typed, "chat": chat, "join": join})
