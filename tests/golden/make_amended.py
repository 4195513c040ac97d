"""Writes the golden caches with added columns and tags. Never regenerate them once released."""

import shutil
from pathlib import Path

import numpy as np

import rowmap

FOLDER = Path(__file__).parent / "amended"
TAGS = ["plain", "range", "list"]


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    for store in ["arrow", "parquet"]:
        cache = FOLDER / store
        rows = rowmap.ingest({"n": np.arange(9)}, cache, store=store)
        rows.tag("plain")
        rows = rows.add_columns({"half": np.arange(9) / 2, "dropped": np.zeros(9, bool)})
        rows = rows.drop_columns("dropped")
        rows.subset(slice(2, 6)).tag("range")
        rows.subset([7, 1, 4]).add_columns({"word": ["seven", "é", None]}).tag("list")
        rowmap.gc(cache)
    checksums = (rowmap.open(cache, tag=tag).checksum() for tag in [None, *TAGS])
    (FOLDER / "checksums.txt").write_text("".join(f"{it}\n" for it in checksums))


if __name__ == "__main__":
    main()
