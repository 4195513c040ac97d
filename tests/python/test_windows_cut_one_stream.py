"""`windows` gives what `sliding_window_view` gives over all the tokens laid end to end."""

import pickle
import shutil

import numpy as np
import pytest
import spec_reader as spec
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
    rows = ({"data": it, "labels": -it.astype("i8"), "id": at} for at, it in enumerate(documents))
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


def check_boundaries(windows, owners, length, stride):
    """`owners` has the number of each token's document."""
    counts = (np.unique(it, return_counts=True)[1] for it in expected(owners, length, stride))
    positions, ids = zip(*(spec.segments(it.tolist(), length) for it in counts), strict=True)
    batch = pickle.loads(pickle.dumps(windows))[:]
    np.testing.assert_array_equal(batch["position_ids"], np.array(positions, "i8"), strict=True)
    np.testing.assert_array_equal(batch["segment_ids"], np.array(ids, "i4"), strict=True)


@pytest.mark.parametrize(("length", "stride"), SIZES[1:])
def test_labels_and_boundaries_follow_their_tokens(corpus_cache, documents, length, stride):
    train, held = corpus_cache.split([0.7, 0.3])
    for view in corpus_cache, rowmap.mix([train, held], [3, 1]):
        own = [documents[at] for at in view["id"]]
        windows = view.windows(["labels", "data"], length, stride, boundaries=True)
        assert list(windows.columns) == ["labels", "data", "position_ids", "segment_ids"]
        wanted = expected(np.concatenate(own), length, stride)
        for batch in windows.loader(512, shuffle="block"):
            np.testing.assert_array_equal(batch["data"], wanted[batch.indices], strict=True)
            np.testing.assert_array_equal(-batch["labels"], wanted[batch.indices])
        check_boundaries(windows, np.arange(len(own)).repeat(list(map(len, own))), length, stride)


@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_boundaries_are_found_among_many_short_and_empty_documents(cache, store):
    lengths = np.random.default_rng(0).integers(0, 4, 3000) * (np.arange(3000) % 500 > 150)
    owners = np.arange(3000).repeat(lengths)
    ds = rowmap.ingest(
        {"data": rowmap.Ragged(owners, np.cumsum([0, *lengths]))}, cache, store=store
    )
    for length, stride in (3, 2), (400, 97):
        check_boundaries(
            ds.windows("data", length, stride, boundaries=True), owners, length, stride
        )


@pytest.mark.parametrize("shape", [(6000,), (600, 10)])
def test_a_token_can_end_documents(from_arrays, shape):
    tokens = np.random.default_rng(0).integers(300, 312, 6000).astype("u2")
    ds, owners = from_arrays(tokens.reshape(shape), shard_size=4096), np.cumsum(tokens == 305)
    for length, stride in SIZES[1:]:
        windows = ds.windows("data", length, stride, boundaries=True, end_of_document=305)
        check_boundaries(windows, owners - (tokens == 305), length, stride)


def test_a_tensors_rows_are_documents(from_arrays):
    ds = from_arrays(np.zeros((30, 10, 2)))
    check_boundaries(ds.windows("data", 25, 7, boundaries=True), np.arange(300) // 10, 25, 7)


def test_columns_and_boundaries_tell_windows_apart(corpus_cache):
    def state(columns, **options):
        return str(corpus_cache.windows(columns, 8, **options).loader().state_dict())

    assert state("data") == state(["data"], boundaries=False)
    others = state(["data", "labels"]), state("data", boundaries=True)
    assert len({state("data"), *others, *(state("data", end_of_document=n) for n in (1, 2))}) == 5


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


def test_columns_that_disagree_and_unknown_boundaries_are_refused(cache):
    rows = {"a": [[1, 2], [3], [4, 5]], "b": [[1, 2], [3, 4], [5]], "n": np.arange(3, dtype="u1")}
    ds = rowmap.ingest(rows | {"pair": np.zeros((3, 2))}, cache)
    for columns, options, problem in [
        (["a", "b"], {}, 'row 1 of b: it has 2 tokens, but "a" has 1'),
        (["pair", "b"], {}, "row 2 of b: it has 1 token"),
        (["pair", "n"], {}, "row 0 of n: it has 1 token"),
        ([], {}, "at least one column"),
        (["a", "a"], {}, "two columns"),
        ("n", {"boundaries": True}, "give end_of_document"),
        ("n", {"end_of_document": 256}, "256 does not fit u8"),
        ("pair", {"end_of_document": 0}, "one whole number a token"),
        ("a", {"boundaries": "no"}, "True or False"),
    ]:
        with pytest.raises(rowmap.Error, match=problem):
            ds.windows(columns, 2, **options)
