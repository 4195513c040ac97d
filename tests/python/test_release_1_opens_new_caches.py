"""A cache that uses nothing newer than release 1 names no feature, so release 1 opens it."""

import numpy as np
import pyarrow as pa
import pytest
import replay

import rowmap

ROWS = {
    "data": np.arange(12, dtype="u1").reshape(3, 2, 2),
    "half": np.arange(3, dtype="u2").view(rowmap.bfloat16),
    "tokens": [[1], [], [2, 3]],
    "sparse": rowmap.Sparse(np.ones(2), np.array([0, 4], "i4"), np.array([0, 1, 1, 2]), (3, 5)),
    "text": ["a", None, "é"],
    "blob": [b"", b"\0", b"b"],
    "label": ["dog", "cat", "dog"],
}


def assert_release_1_opens(cache):
    assert (cache / "rowmap.index").read_bytes().startswith(b"rowmap index 1\n")
    assert replay.index(cache)["features"] == {"read": [], "write": []}


@pytest.mark.parametrize("store", ["arrow", "parquet"])
@pytest.mark.parametrize("kind", ["file", "columns", "rows", "stream", "cache", "view", "map"])
def test_no_way_of_writing_names_a_feature(tmp_path, cache, store, kind):
    earlier = rowmap.ingest(ROWS, tmp_path / "earlier")

    def source(name):
        (tmp_path / name).write_text("x,label\n1,dog\n2,cat\n3,dog\n")
        return {
            "file": lambda: tmp_path / name,
            "columns": lambda: ROWS,
            "rows": lambda: ({"x": x, "label": label} for x, label in enumerate(ROWS["label"])),
            "stream": lambda: pa.table({"label": ROWS["label"], "tokens": ROWS["tokens"]}),
            "cache": lambda: rowmap.ingest(ROWS, tmp_path / f"{name}.rowmap").path,
            "map": lambda: earlier.subset([0, 1, 2]),
            "view": lambda: earlier.subset([2, 0, 1]),
        }[kind]()

    if kind == "map":
        earlier.map(dict, cache, key="copy", store=store)
    else:
        rowmap.ingest(source("a.csv"), cache, store=store)
    assert_release_1_opens(cache)
    assert len(rowmap.ingest(source("b.csv"), cache, append=True)) == 6
    assert_release_1_opens(cache)
    rowmap.gc(cache)
    (cache / "rowmap.index").unlink()
    rowmap.repair(cache)
    assert_release_1_opens(cache)
    rowmap.ingest(source("c.csv"), tmp_path / "like", like=cache, store=store)
    assert_release_1_opens(tmp_path / "like")
