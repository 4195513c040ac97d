"""`packed` gives the rows that format-spec.md fixes, over any store and any view."""

import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import spec_reader as spec
from cold import counting_read_bytes

import rowmap
from rowmap import transforms as T

SPEC = (Path(__file__).parents[2] / "format-spec.md").read_text()
VECTORS = re.findall(r"^\| `(\w+)` \| (\d+) \| ([\d ×]+) \| (\d+) \| ([\d .;]+) \|$", SPEC, re.M)
FILL = {"input_ids": 7, "labels": -100, "frames": 0.5}


def counting(cache, lengths, **options):
    """Documents whose tokens count on from one to the next."""
    offsets = np.cumsum([0, *lengths])
    tokens = rowmap.Ragged(np.arange(offsets[-1], dtype="i4"), offsets)
    return rowmap.ingest({"input_ids": tokens}, cache, **options)


@pytest.fixture(scope="module")
def documents():
    random = np.random.default_rng(0)
    return [
        {
            "input_ids": random.integers(0, 2**16, n).astype("u2"),
            "labels": random.integers(-100, 2**16, n),
            "frames": random.random((n, 3), np.float32),
            "id": number,
            "text": "a",
        }
        for number, n in enumerate(random.choice([0, 1, 2, 5, 16, 17, 32, 40, 100], 300))
    ]


@pytest.fixture(scope="module", params=["mmap", "pread", "parquet"])
def ds(request, documents, tmp_path_factory):
    path, how = tmp_path_factory.mktemp("packing") / "cache", request.param
    store = "parquet" if how == "parquet" else "arrow"
    rowmap.ingest(documents, path, shard_size=20_000, store=store)
    return rowmap.open(path, access="pread" if how == "pread" else "mmap")


def expected(documents, length, too_long, fill):
    rows = spec.packed([len(it["input_ids"]) for it in documents], length, too_long)
    columns = {}
    for name, value in fill.items():
        like = documents[0][name]
        columns[name], sizes = np.full((len(rows), length, *like.shape[1:]), value, like.dtype), []
        for row, pieces in zip(columns[name], rows, strict=True):
            tokens = [documents[at][name][k * length :][:length] for at, k in pieces]
            sizes.append(list(map(len, tokens)))
            row[: sum(sizes[-1])] = np.concatenate(tokens)
    positions, ids = zip(*(spec.segments(it, length) for it in sizes), strict=True)
    return columns | {"position_ids": np.array(positions, "i8"), "segment_ids": np.array(ids, "i4")}


def assert_same(batch, wanted, rows=slice(None)):
    assert list(batch) == list(wanted)
    for name, values in wanted.items():
        np.testing.assert_array_equal(batch[name], values[rows], name, strict=True)


def check(view, documents, length, too_long, fill=FILL):
    packed, wanted = (
        view.packed(length, fill, too_long),
        expected(documents, length, too_long, fill),
    )
    assert_same(packed[:], wanted)
    for batch in packed.loader(100, shuffle="block"):
        assert_same(batch, wanted, batch.indices)


def test_the_spec_has_vectors_for_every_way():
    assert {too_long for too_long, *_ in VECTORS} == {"fail", "truncate", "split"}


@pytest.mark.parametrize(("too_long", "length", "lengths", "count", "rows"), VECTORS)
def test_both_readers_give_the_test_vectors(cache, too_long, length, lengths, count, rows):
    runs = (it.partition("×") for it in lengths.split())
    lengths = [int(n) for n, _, times in runs for _ in range(int(times or 1))]
    rows = [[tuple(map(int, it.split("."))) for it in row.split()] for row in rows.split(";")]
    theirs = spec.packed(lengths, int(length), too_long)
    assert (len(theirs), theirs[: len(rows)]) == (int(count), rows)
    ds = counting(cache, lengths)
    check(ds, list(ds), int(length), too_long, {"input_ids": -1})


@pytest.mark.parametrize(
    ("length", "too_long"),
    [(100, "fail"), (257, "fail"), (32, "truncate"), (16, "split"), (3, "split"), (1, "truncate")],
)
def test_columns_are_packed_together(ds, documents, length, too_long):
    check(ds, documents, length, too_long)


def test_any_view_can_be_packed(ds, documents):
    train, held = ds.split([0.7, 0.3])
    other = rowmap.open(ds.path).subset(slice(None, 100, -1))
    zipped = rowmap.zip(
        ds.select("id", "labels"), rowmap.open(ds.path).select("input_ids", "frames")
    )
    for view in train, rowmap.concat(held, other), rowmap.mix([held, other], [1, 2]), zipped:
        check(view, [documents[at] for at in view["id"]], 32, "split")


def test_labels_that_were_added_to_some_rows_follow_their_tokens(cache):
    def label(batch):
        return {"labels": [(-tokens).tolist() for tokens in batch["input_ids"]]}

    some = counting(cache, np.arange(40) % 23).subset(slice(30, 3, -2)).add_columns(label)
    check(some, list(some), 8, "split", {"input_ids": 0, "labels": -100})
    windows = some.windows(["labels", "input_ids"], 8, boundaries=True)[:]
    np.testing.assert_array_equal(windows["labels"], -windows["input_ids"])
    stored = some.windows("input_ids", 8, boundaries=True)[:]
    np.testing.assert_array_equal(windows["segment_ids"], stored["segment_ids"])


def test_a_piece_of_an_added_column_is_read_without_the_rest_of_its_document(cache):
    def label(batch):
        return {"labels": batch["input_ids"]}

    counting(cache, [3, 1 << 20, 5]).subset([1]).add_columns(label)
    packed = rowmap.open(cache, access="pread").packed(64, {"labels": -100}, "split")
    with counting_read_bytes() as counted:
        assert packed[100]["labels"].tolist() == list(range(6403, 6467))
    assert counted.bytes < 1 << 20


def test_packed_rows_are_a_view_like_any_other(ds, documents, tmp_path):
    packed, wanted = ds.packed(64, FILL, "split"), expected(documents, 64, "split", FILL)
    twice = pickle.loads(pickle.dumps(rowmap.concat(packed, packed).subset([5, len(packed) + 2])))
    assert_same(twice[:], wanted, [5, 2])
    some = {name: wanted[name] for name in ("segment_ids", "labels")}
    assert_same(packed.select(*some)[:], some)
    (batch,) = packed.loader(1000, transforms={"input_ids": [T.Cast("i64")]})
    np.testing.assert_array_equal(batch["input_ids"], wanted["input_ids"].astype("i8"), strict=True)
    assert_same(rowmap.ingest(packed, tmp_path / "copy")[:], wanted)


def test_a_state_resumes_only_the_same_packing(ds):
    def loader(length=64, fill=FILL, too_long="split"):
        return rowmap.open(ds.path).packed(length, fill, too_long).loader(8, shuffle=True)

    unbroken, stopped, resumed = list(loader()), loader(), loader()
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    for batch, wanted in zip(resumed, unbroken[1:], strict=True):
        assert_same(batch, wanted)
    for other in loader(65), loader(too_long="truncate"), loader(fill=FILL | {"labels": 0}):
        with pytest.raises(rowmap.MismatchError):
            other.load_state_dict(stopped.state_dict())


def test_rows_are_nearly_full_and_an_append_moves_only_the_last_pool(cache):
    lengths = np.random.default_rng(0).lognormal(np.log(25), 0.9, 30_000).astype(int).clip(1, 256)
    ds = counting(cache, lengths)
    packed, fewer = (it.packed(256, {"input_ids": 0}) for it in (ds, ds.subset(slice(29_000))))
    assert lengths.sum() / (len(packed) * 256) > 0.995
    assert len(fewer) > 3100
    assert_same(packed[2900:3000], fewer[2900:3000])


def test_empty_and_null_rows_are_left_out(cache):
    ds = rowmap.ingest({"input_ids": [[1, 2], None, [], [3]]}, cache)
    assert ds.packed(4, {"input_ids": 0})[0]["segment_ids"].tolist() == [1, 1, 2, 0]
    for rows in [], [1, 2]:
        packed = ds.subset(rows).packed(4, {"input_ids": 0})
        assert packed[:]["position_ids"].shape == (0, 4)
        assert list(packed.loader(2, shuffle="block")) == []


def test_an_error_names_the_row(cache):
    rows = {"input_ids": [[1], [2, 3, 4], [5, 6], [7]], "labels": [[1], [2, 3, 4], [5], None]}
    ds, fill = rowmap.ingest(rows, cache), {"input_ids": 0, "labels": -100}
    with pytest.raises(
        rowmap.RowError, match='row 2 of labels: it has 1 token, but "input_ids" has 2'
    ):
        ds.packed(4, fill)
    with pytest.raises(rowmap.RowError, match="row 1 of labels: it has 0 tokens"):
        ds.subset([0, 3]).packed(4, fill, "truncate")
    with pytest.raises(
        rowmap.RowError, match="row 1 of input_ids: it has 3 tokens, and a packed row"
    ):
        ds.subset([0, 1]).packed(2, fill)


def test_what_cannot_be_packed_is_refused(ds):
    packed = ds.packed(100, FILL)
    for call, problem in [
        (lambda: ds.packed(0, FILL), "at least 1"),
        (lambda: ds.packed(2**32 + 100, FILL), "a row holds 1 to"),
        (lambda: ds.packed(100, {}), "fill must name"),
        (lambda: ds.packed(100, ["input_ids"]), "give each column its filler"),
        (lambda: ds.packed(100, {"input_ids": -100}), "-100 does not fit u16"),
        (lambda: ds.packed(100, {"labels": 0.5}), "0.5 does not fit i64"),
        (lambda: ds.packed(100, {"labels": 2**53 + 1}), "between"),
        (lambda: ds.packed(100, {"labels": None}), "'labels' is one number.*pad_token_id"),
        (lambda: ds.packed(100, {"missing": 0}), "no column is named"),
        (lambda: ds.packed(100, {"text": 0}), "a ragged column"),
        (lambda: ds.packed(100, FILL, "drop"), "too_long"),
        (lambda: ds.rename("labels", "position_ids").packed(100, {"position_ids": 0}), "its own"),
        (lambda: packed.packed(200, FILL), "a ragged column.*join them with windows"),
        (lambda: packed.windows("labels", 2), "from packed rows"),
    ]:
        with pytest.raises(rowmap.Error, match=problem):
            call()


def test_small_blocks_of_a_parquet_store_are_warned_of(cache):
    counting(cache, [250] * 16_000, store="parquet", shard_size="256KiB")
    packed = rowmap.open(cache, cache_size="12MiB").packed(256, {"input_ids": 0})
    with pytest.warns(rowmap.RowmapWarning, match="very slow"):
        packed.loader(8, shuffle="block", block_rows=8, window=16)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        packed.loader(8, shuffle="block", block_rows=8, window=8)


def test_cumulative_lengths_cover_every_token():
    ids = np.array([[1, 1, 2, 0], [1, 1, 1, 1], [1, 2, 0, 0]], "i4")
    wanted = np.array([0, 2, 3, 4, 8, 9, 10, 12], "i4")
    np.testing.assert_array_equal(rowmap.cu_seqlens(ids), wanted, strict=True)
    assert rowmap.cu_seqlens(ids[2].tolist()).tolist() == [0, 1, 2, 4]
    assert rowmap.cu_seqlens(ids[:0]).tolist() == [0]
    with pytest.raises(rowmap.MismatchError, match="one row of ids"):
        rowmap.cu_seqlens(ids[None])
