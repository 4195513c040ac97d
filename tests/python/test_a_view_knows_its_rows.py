"""`source_rows` and `Column.lengths` are right for every view."""

import every_kind
import numpy as np
import pytest

import rowmap

ROWS = 2000


@pytest.fixture(scope="module", params=["arrow", "parquet"])
def ds(request, tmp_path_factory):
    columns = {**every_kind.columns(ROWS), "row": np.arange(ROWS)}
    cache = tmp_path_factory.mktemp("rows") / "cache"
    return rowmap.ingest(columns, cache, store=request.param, shard_size=1 << 17)


def views(ds):
    rng = np.random.default_rng(0)
    some = ds.subset(rng.integers(0, ROWS, 700))
    yield from (ds, some, some.subset(slice(5, 50)), ds.subset(slice(300, 1900)), ds.subset([]))
    yield from ds.split([0.7, 0.3])
    yield rowmap.concat(ds.subset(slice(1000, None)), some, rowmap.open(ds.path))
    yield rowmap.mix([some, ds], [0.5, 0.5], 900)
    yield rowmap.zip(some.select("row", "text"), some.select("tokens", "boxes", "blob"))


def test_source_rows_are_the_numbers_in_the_cache(ds):
    for view in views(ds):
        assert view.source_rows.dtype == np.int64
        assert view.source_rows.tolist() == np.asarray(view["row"]).tolist()


def test_lengths_count_items_or_bytes_and_a_null_has_none(ds):
    for view in views(ds):
        rows = every_kind.plain(view.select("tokens", "boxes", "text", "blob")[:])
        rows["text"] = [text and text.encode() for text in rows["text"]]
        for name in ("tokens", "boxes", "text", "blob"):
            assert view[name].lengths.dtype == np.int64
            assert view[name].lengths.tolist() == [len(row or []) for row in rows[name]]


@pytest.mark.parametrize("name", ["data", "bag"])
def test_other_kinds_have_no_lengths(ds, name):
    assert not hasattr(ds[name], "lengths")
    with pytest.raises(rowmap.UsageError, match=f'only ragged, text and bytes .* "{name}" is'):
        _ = ds[name].lengths


def test_lengths_touch_no_values(cache):
    ds = rowmap.ingest({"blob": [b"x" * 50_000] * 300}, cache)
    [shard] = (cache / "shards").iterdir()
    with shard.open("r+b") as file:
        file.seek(shard.stat().st_size // 2)
        file.write(b"damage")
    assert ds["blob"].lengths.tolist() == [50_000] * 300
    assert ds.subset(np.arange(300)[::-1])["blob"].lengths.tolist() == [50_000] * 300
    with pytest.raises(rowmap.CorruptError):
        ds[:]


def test_rows_that_are_not_one_caches_have_no_numbers(tmp_path):
    def make(name, start):
        return rowmap.ingest({"a": np.arange(start, 9), "b": np.arange(start, 9)}, tmp_path / name)

    old, other, new = make("one", 0), make("two", 1), make("one", 2)
    refused = {
        "some of .*one and of .*two": rowmap.concat(old, other),
        "two versions": rowmap.concat(old, new),
        "row 1 zips rows . and .": rowmap.zip(
            old.select("a").subset([0, 1]), old.select("b").subset([0, 5])
        ),
        "cut or packed": old.windows("a", 2),
    }
    for problem, view in refused.items():
        with pytest.raises(rowmap.UsageError, match=problem):
            _ = view.source_rows
    assert rowmap.concat(old, other).subset([10, 9]).source_rows.tolist() == [1, 0]
    copied = rowmap.ingest(refused["cut or packed"], tmp_path / "own")
    assert copied.source_rows.tolist() == [0, 1, 2, 3]
