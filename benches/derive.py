"""W9: `map` in batches of 1,024, beside Hugging Face's datasets.

Both sides run in one process, read a mapped file, and sync their result to disk. Only rowmap also
checks and hashes its input, and writes checksums.
"""

from __future__ import annotations

import os
import re
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from typing import Any

import numpy as np
from harness import DATA, figure, made, main, race, ratio, report, synced, warm

import rowmap

BATCH, ROWS, FIELDS, TEXT_BYTES = 1024, 300_000, 128, 9_000_000
#: Prints the peak KiB of a map. With `pread` the input's pages are not among them.
PEAK = """
import re, sys, rowmap
rows = rowmap.concat([rowmap.open(sys.argv[1], access="pread")] * int(sys.argv[3]))
rows.map(lambda batch: {"x": 2 * batch["x"]}, sys.argv[2], key="double")
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def features() -> dict[str, Any]:
    return {"x": np.random.default_rng(0).standard_normal((ROWS, FIELDS), np.float32)}


def paragraphs() -> dict[str, list[str]]:
    """Text that every machine has: the first paragraphs of Python's own library."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("**/*.py"))
    text, size = [], 0
    for file in files:
        found = re.split(r"\n\s*\n", file.read_text("utf-8", "replace"))
        text, size = text + found, size + sum(map(len, found))
        if size > TEXT_BYTES:
            break
    return {"text": text}


def ours(name: str, columns: Any) -> rowmap.Dataset:
    cache = made(f"w9-{name}.rowmap", lambda path: rowmap.ingest(columns(), path))
    warm(cache)
    return rowmap.open(cache)


def theirs(name: str, columns: Any) -> Any:
    import datasets

    datasets.disable_progress_bars()
    folder = made(
        f"w9-{name}.hf", lambda it: datasets.Dataset.from_dict(columns()).save_to_disk(it)
    )
    warm(folder)
    return datasets.load_from_disk(folder)


def their_map(dataset: Any, function: Any, path: Path) -> Any:
    """A fingerprint is given, so that no time goes into hashing the function."""
    options = dict(
        batched=True, batch_size=BATCH, new_fingerprint="w9", cache_file_name=f"{path}.arrow"
    )
    return dataset.map(function, remove_columns=dataset.column_names, **options)


def double(batch: Any) -> dict[str, Any]:
    return {"x": 2 * batch["x"]}


def cheap() -> None:
    rows, peer = ours("features", features), theirs("features", features).with_format("numpy")

    def same(path: Path) -> None:
        found = their_map(peer.select(range(2000)), double, path)[:]["x"]
        assert np.array_equal(rows.subset(range(2000)).map(double, path)["x"], found)

    synced(same)()
    contenders = {
        "rowmap": synced(lambda path: rows.map(double, path, key="double")),
        "datasets": synced(lambda path: their_map(peer, double, path)),
    }
    report(f"W9b: map, doubling {ROWS:,} × {FIELDS} f32", race(contenders, rounds=5), target=3)


def tokens() -> None:
    from transformers import AutoTokenizer

    def download(path: Path) -> None:
        save = "import sys, transformers as t; t.AutoTokenizer.from_pretrained(sys.argv[1])"
        command = [sys.executable, "-c", f"{save}.save_pretrained(sys.argv[2])"]
        online = os.environ | {"HF_HUB_OFFLINE": "0"}
        subprocess.run([*command, "openai-community/gpt2", path], env=online, check=True)

    tokenizer = AutoTokenizer.from_pretrained(made("gpt2-tokenizer", download))
    rows, peer = ours("text", paragraphs), theirs("text", paragraphs)
    batches = [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]

    def tokenize(batch: Any) -> Any:
        return tokenizer(batch["text"], verbose=False)

    def alone() -> None:
        for batch in batches:
            tokenize(batch)

    limit = "limit: the tokenizer alone"
    contenders = {
        "rowmap": synced(lambda path: rows.map(tokenize, path, key="gpt2")),
        limit: alone,
        "datasets": synced(lambda path: their_map(peer, tokenize, path)),
    }
    seconds = race(contenders, rounds=3)
    report(f"W9a: map, GPT-2's tokenizer over {TEXT_BYTES / 1e6:g} MB", seconds)
    extra = 100 * (ratio(seconds, limit, "rowmap") - 1)
    figure("W9a: percent on top of the tokenizer's own time", extra, 5, f"{len(rows):,} rows")


def fresh() -> None:
    rows, cache = ours("features", features), DATA / "w9-doubled.rowmap"
    shutil.rmtree(cache, ignore_errors=True)
    shards, times = rows.map(double, cache, key="double").info()["shards"], []
    for _ in range(21):
        start = time.perf_counter()
        rowmap.open(rows.path).map(double, cache, key="double")
        times.append(1e3 * (time.perf_counter() - start))
    shutil.rmtree(cache)
    detail = f"with the opening of its input; {shards} shards"
    figure("W9: milliseconds of a fresh map", statistics.median(times), 10, detail)


def memory() -> None:
    rows, cache = ours("features", features), DATA / "w9-doubled.rowmap"

    def peak(copies: int) -> float:
        shutil.rmtree(cache, ignore_errors=True)
        found = subprocess.check_output([sys.executable, "-c", PEAK, rows.path, cache, str(copies)])
        shutil.rmtree(cache)
        return int(found) / 1024

    small, large = peak(1), peak(10)
    detail = f"{small:.0f} MiB, then {large:.0f} MiB for {10 * ROWS:,} rows"
    figure("W9: peak memory of a map at ten times the rows", large / small, 1.5, detail)


def added(rows: int = 700_000, width: int = 3072) -> None:
    """Counts every byte that the process writes: shards, sidecars, receipts and indexes."""

    def written() -> int:
        return int(Path("/proc/self/io").read_text().partition("wchar:")[2].split()[0])

    def images() -> dict[str, Any]:
        return {"x": np.broadcast_to(np.arange(width).astype(np.uint8), (rows, width))}

    def score(batch: Any) -> dict[str, Any]:
        return {"score": (batch["x"][:, 0] + batch.indices).astype(np.float32)}

    cache = ours(f"images-{rows}x{width}", images)
    size, scores = cache.info()["bytes"], np.arange(rows, dtype=np.float32)
    for name, columns in ("a function", score), ("an array", {"score": scores}):
        before = written()
        result = cache.add_columns(columns)
        count = written() - before
        assert np.array_equal(result["score"], scores)
        result.drop_columns("score")
        detail = f"{count:,} bytes for {rows:,} f32 beside {size / 1e9:.1f} GB"
        title = f"W9: bytes written for each byte of a column that is added from {name}"
        figure(title, count / scores.nbytes, 1.1, detail)
    rowmap.gc(cache)


if __name__ == "__main__":
    main({"cheap": cheap, "tokens": tokens, "fresh": fresh, "memory": memory, "added": added})
