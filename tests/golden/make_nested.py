"""Writes the golden caches of the feature `nested`. Never regenerate them once it is released."""

import json
import shutil
import tempfile
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa

import rowmap

FOLDER = Path(__file__).parent / "nested"
TURNS = [
    {"role": "user", "content": "é☃", "score": 1},
    {"role": "bot", "content": None, "score": 0.5, "ok": True},
    {"role": "tool", "content": [{"n": 2**70}], "score": None},
]
ENTRY = pa.struct({"at": pa.timestamp("us"), "sum": pa.decimal128(9, 2), "raw": pa.binary()})


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    entry = {"at": datetime(2024, 2, 29), "sum": Decimal("-1.25"), "raw": b"\xff"}
    maps = [None if r == 5 else [("a", entry), ("b", None)][: r % 3] for r in range(9)]
    with tempfile.TemporaryDirectory() as scratch:
        lines = Path(scratch, "rows.jsonl")
        chats = (None if r == 2 else TURNS[: r % 4] for r in range(9))
        lines.write_text("".join(json.dumps({"chat": it}) + "\n" for it in chats))
        table = pa.table({"map": pa.array(maps, pa.map_(pa.string(), ENTRY))})
        parts = [rowmap.ingest(it, Path(scratch, str(at))) for at, it in enumerate([lines, table])]
        rows = rowmap.zip(parts)
        for store in ["arrow", "parquet"]:
            rowmap.ingest(rows, FOLDER / store, store=store)
        (FOLDER / "checksum.txt").write_text(f"{rows.checksum()}\n")


if __name__ == "__main__":
    main()
