"""`windows` gives what `sliding_window_view` gives over all the tokens laid end to end."""

import shutil

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import rowmap
from rowmap import transforms as T

SIZES = [(1, None), (7, None), (129, 128), (50, 173), (3001, 997)]


def expected(tokens, length, stride=None):
    return np.moveaxis(sliding_window_view(tokens, length, axis=0), -1, 1)[:: stride or length]


def check(view, tokens, length, stride):
    windows, wanted = view.windows("data", length, stride), expected(tokens, length, stride)
    np.testing.assert_array_equal(windows[:]["data"], wanted, strict=True)
    for batch in windows.loader(64, shuffle="block"):
        np.testing.assert_array_equal(batch["data"], wanted[batch.indices])


@pytest.fixture(scope="module")
def documents():
    random = np.random.default_rng(0)
    lengths = random.choice([0, 0, 1, 5, 40, 300], 300)
    return [random.integers(0, 2**16, length).astype("u2") for length in lengths]


@pytest.fixture(scope="module", params=["mmap", "pread", "parquet"])
def corpus_cache(request, documents, tmp_path_factory):
    path, how = tmp_path_factory.mktemp("tokens") / "cache", request.param
    rows = ({"data": tokens, "id": at} for at, tokens in enumerate(documents))
    rowmap.ingest(rows, path, shard_size=4096, store="parquet" if how == "parquet" else "arrow")
    assert len(list(path.rglob("*.arrow")) + list(path.rglob("*.parquet"))) > 5
    return rowmap.open(path, access="pread" if how == "pread" else "mmap")


@pytest.mark.parametrize(("length", "stride"), SIZES)
def test_windows_cross_documents_and_shards(corpus_cache, documents, length, stride):
    check(corpus_cache, np.concatenate(documents), length, stride)


@pytest.mark.parametrize(("length", "stride"), SIZES)
def test_windows_over_a_view_hold_only_its_documents(corpus_cache, documents, length, stride):
    train, held = corpus_cache.split([0.7, 0.3])
    other = rowmap.open(corpus_cache.path).subset(slice(None, 100, -1))
    for view in train, corpus_cache.subset(slice(33, 250)), rowmap.mix([held, other], [1, 2]):
        check(view, np.concatenate([documents[at] for at in view["id"]]), length, stride)


@pytest.mark.parametrize("shape", [(9000,), (900, 10), (300, 30, 2)])
@pytest.mark.parametrize(("length", "stride"), SIZES)
def test_a_tensors_rows_are_laid_end_to_end(from_arrays, shape, length, stride):
    data = np.arange(np.prod(shape), dtype="i4").reshape(shape)
    ds = from_arrays(data, shard_size=8192)
    check(ds, data.reshape(-1, *shape[2:]), length, stride)
    picked = np.arange(len(data)) % 7 != 3
    check(ds.subset(picked), data[picked].reshape(-1, *shape[2:]), length, stride)


def test_windows_take_transforms_and_mix_with_other_windows(from_arrays):
    low, high = (from_arrays(np.arange(it, it + 90, dtype="u2")) for it in (0, 1000))
    mixed = rowmap.mix([low.windows("data", 9), high.windows("data", 9)], [1, 1])
    (batch,) = mixed.loader(20, transforms={"data": T.Cast("i64")})
    assert batch["data"].dtype == np.int64
    assert sorted(batch["data"][:, 0]) == [*range(0, 90, 9), *range(1000, 1090, 9)]


def test_making_windows_opens_no_shard(documents, tmp_path):
    rowmap.ingest(({"data": it} for it in documents), tmp_path / "cache", shard_size=4096)
    shutil.rmtree(tmp_path / "cache/shards")
    windows = rowmap.open(tmp_path / "cache").windows("data", 100)
    assert len(windows) == sum(map(len, documents)) // 100
    with pytest.raises(rowmap.CorruptError):
        windows[0]


def test_a_stream_shorter_than_a_window_has_none(from_arrays):
    ds = from_arrays(np.arange(10))
    assert [len(ds.windows("data", length)) for length in (10, 11)] == [1, 0]
    assert list(ds.subset([]).windows("data", 3).loader(4, shuffle=True)) == []


def test_what_cannot_be_cut_is_refused(tmp_path):
    ds = rowmap.ingest([{"n": n, "text": "a"} for n in (1, 2, None, 4)], tmp_path / "cache")
    with pytest.raises(rowmap.RowError, match="row 2 of n: it is null"):
        ds.windows("n", 2)
    whole = ds.subset([0, 1, 3])
    assert whole.windows("n", 2, 1)[:]["n"].tolist() == [[1, 2], [2, 4]]
    with pytest.raises(rowmap.MismatchError, match="column of tokens"):
        ds.windows("text", 2)
    for sizes in (0, 1), (2, 0):
        with pytest.raises(rowmap.UsageError, match="at least 1"):
            whole.windows("n", *sizes)
    with pytest.raises(rowmap.UsageError, match="from other windows"):
        whole.windows("n", 2).windows("n", 2)
