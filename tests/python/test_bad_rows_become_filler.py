"""With `on_error="pad"` every good row comes once, wherever the bad ones lie."""

import numpy as np
import pytest

import rowmap
from rowmap import transforms as T

ROWS = 1300
PLACES = {
    "first": [0],
    "last": [ROWS - 1],
    "a batch": range(64, 128),
    "scattered": range(0, ROWS, 3),
    "the first 1200": range(1200),
    "all but one": [row for row in range(ROWS) if row != 1250],
}


def pgm(row, side=4):
    return b"P5 %d %d 255\n" % (side, side) + bytes([row % 251]) * side**2


def dataset(cache, kind, bad):
    """Rows whose values all give their number, and the transforms that refuse the bad ones."""
    row, bad = np.arange(ROWS), np.isin(np.arange(ROWS), bad)
    values, steps = {
        "cropped": lambda: ([pgm(it, 2 if bad[it] else 4) for it in row], [T.RandomCrop(3)]),
        "decoded": lambda: ([pgm(it, 5)[:-1] if bad[it] else pgm(it) for it in row], [T.Decode()]),
        "cast": lambda: (np.where(bad, -1, row % 251), [T.Cast("u8")]),
        "wide": lambda: (np.where(bad, -1, row % 251)[:, None].repeat(40, 1), [T.Cast("u8")]),
        "ragged": lambda: (
            [[-1 if bad[it] else it % 251] * (1 + it % 3) for it in row],
            [T.Cast("u8")],
        ),
    }[kind]()
    text = [None if it % 5 == 0 else str(it) for it in row]
    columns = {"text": text, "x": values, "row": row}
    return rowmap.ingest(columns, cache), {"transforms": {"x": steps}, "on_error": "pad"}


def real_rows(loader, bad):
    """The rows that are not filler, once all of each batch has been checked."""
    real, bad = [], set(bad)
    for batch in loader:
        rows = batch["row"].tolist()
        assert bad.isdisjoint(rows)
        assert loader.dataset.take(batch.indices)["row"].tolist() == rows
        assert [np.max(it) for it in batch["x"]] == [row % 251 for row in rows]
        assert batch["text"] == [None if row % 5 == 0 else str(row) for row in rows]
        real += rows[: len(rows) - batch.pad]
    return real


@pytest.mark.parametrize("kind", ["cropped", "decoded", "cast", "wide", "ragged"])
@pytest.mark.parametrize("bad", PLACES.values(), ids=PLACES)
def test_every_good_row_comes_once(cache, kind, bad):
    ds, options = dataset(cache, kind, bad)
    good = sorted(set(range(ROWS)) - set(bad))
    assert real_rows(ds.loader(64, **options), bad) == good
    assert sorted(real_rows(ds.loader(99, shuffle=True, last="pad", **options), bad)) == good


@pytest.mark.parametrize("bad", PLACES.values(), ids=PLACES)
def test_with_single_rows_ranks_views_and_samplers(cache, bad):
    ds, options = dataset(cache, "cropped", bad)
    good = sorted(set(range(ROWS)) - set(bad))
    assert real_rows(ds.loader(1, **options), bad) == good
    ranks = [ds.loader(7, rank=rank, world_size=3, **options) for rank in range(3)]
    assert sorted(row for loader in ranks for row in real_rows(loader, bad)) == good
    view = rowmap.concat(ds.split([0.5, 0.5]))
    assert sorted(real_rows(view.loader(50, **options), bad)) == good
    lists = np.array_split(np.arange(ROWS), 17)
    assert real_rows(ds.loader(batch_sampler=lists, **options), bad) == good


def test_filler_is_the_first_good_rows_at_any_thread_count(cache):
    ds, options = dataset(cache, "cast", [0, 2, 10, 11, 12])
    for threads in 1, 4:
        first, second, *_ = ds.loader(8, threads=threads, **options)
        assert (first.indices.tolist(), first.pad) == ([1, 3, 4, 5, 6, 7, 1, 3], 2)
        assert (second.indices.tolist(), second.pad) == ([8, 9, 13, 14, 15, 1, 3, 4], 3)


def test_filler_has_the_size_of_its_batch(cache):
    images = [pgm(0, 4), pgm(1, 6), pgm(2, 8), b"broken", None, b"broken", b"broken"]
    ds = rowmap.ingest({"x": images}, cache)
    lists = [[2, 3], [3, 4], [5, 6]]
    batches = ds.loader(batch_sampler=lists, transforms={"x": [T.Decode()]}, on_error="pad")
    found = [(it.indices.tolist(), it.pad, it["x"].shape[1]) for it in batches]
    assert found == [([2, 2], 1, 8), ([4, 0], 1, 4), ([0, 0], 2, 4)]


def test_with_no_good_row_the_first_is_named(cache):
    ds, options = dataset(cache, "cropped", range(ROWS))
    with pytest.raises(rowmap.RowError, match="row 0 of x"):
        next(iter(ds.loader(4, **options)))
