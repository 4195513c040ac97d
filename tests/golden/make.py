"""Writes the golden caches of the current format, which every later release must open.

Run it once for each new format version. Never regenerate those of a format that has been released.
"""

import shutil
from pathlib import Path

import numpy as np

import rowmap

FOLDER = Path(__file__).parent / "format-1"
DTYPES = ["bool", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]


def sparse(rows):
    dense = np.array([[(r + c) % 3 * (r - 2.5) for c in range(5)] for r in rows], "f4")
    indptr = np.concatenate([[0], np.count_nonzero(dense, axis=1).cumsum()])
    return rowmap.Sparse(dense[dense != 0], dense.nonzero()[1].astype("i4"), indptr, dense.shape)


def kinds(rows):
    """These rows of a table with every kind of column, classes, nulls and empty values."""
    return {
        "data": np.array([np.arange(180).reshape(3, 6, 10) * (r + 1) % 251 for r in rows], "u1"),
        "flag": np.array([r % 3 == 0 for r in rows]),
        "score": [None if r % 5 == 1 else r * r - 20 for r in rows],
        "tokens": [np.arange(r, r + r % 4, dtype="i4") for r in rows],
        "features": sparse(rows),
        "text": [None if r % 7 == 3 else "é☃x"[: r % 4] * (r % 3) for r in rows],
        "blob": [bytes(range(250, 250 + r % 6)) for r in rows],
        "label": [["dog", "cat", "ant"][r % (2 if r < 20 else 3)] for r in rows],
    }


def dtypes():
    """The ends of each element type's range."""
    columns = {"bool": np.array([False, True, True, False, True])}
    for code in DTYPES[1:]:
        if code[0] == "f":
            ends = [np.finfo(code).min, np.finfo(code).smallest_subnormal, -0.0, np.inf, np.nan]
        else:
            ends = [np.iinfo(code).min, np.iinfo(code).max, 0, 1, 100]
        columns[code] = np.array(ends, code)
    columns["bf16"] = np.array([0x3F80, 0xFF7F, 0x8000, 0x7F80, 0x7FC0], "u2").view(rowmap.bfloat16)
    return columns


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    for store in ["arrow", "parquet"]:
        cache, options = FOLDER / f"kinds-{store}", dict(store=store, label="label", layout="chw")
        rowmap.ingest(kinds(range(20)), cache, **options)
        rowmap.ingest(kinds(range(20, 24)), cache, append=True, **options)
        rowmap.gc(cache)
        rowmap.ingest(dtypes(), FOLDER / f"dtypes-{store}", store=store)
    lines = [f"{rowmap.checksum(cache)}  {cache.name}\n" for cache in sorted(FOLDER.iterdir())]
    for record in FOLDER.glob("*/meta/*.checksum"):
        record.unlink()
    (FOLDER / "checksums.txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
