import collections
import datetime
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from tables import columns_of

import rowmap
from rowmap import _program


@pytest.fixture(params=[1, 8 << 20], ids=["row by row", "at once"])
def any_pieces(request, monkeypatch):
    monkeypatch.setattr(_program, "_PIECE_BYTES", request.param)


@pytest.mark.parametrize("dtype", [*"?BbHIiQqed", ">i2", ">f4"])
def test_arrays_keep_type_and_shape_in_any_memory_order(cache, dtype):
    values = (np.arange(48) % 7).astype(dtype).reshape(4, 3, 4).transpose(0, 2, 1)[::-1]
    dataset = rowmap.ingest({"x": values, "y": values[:, 0, 0]}, cache)
    assert dataset["x"].dtype == np.dtype(dtype).newbyteorder("=")
    np.testing.assert_array_equal(dataset["x"], values)
    np.testing.assert_array_equal(dataset["y"], values[:, 0, 0])


COLUMNS = {
    "late": [None, None, "é"],
    "blob": [b"a", None, b""],
    "widens": [1, 2, 2.5],
    "gap": [1, None, 2**63 - 1],
    "huge": [1, 2**64 - 1, 0],
    "flag": [True, None, False],
    "pairs": [[1, 2], None, [3, 4]],
    "tokens": [[1, 2], [3, 4], []],
    "boxes": [[], [[1.5, 2]], [[1, 2], [3, 4]]],
    "none": [None] * 3,
}


def test_lists_of_values_as_columns_or_as_rows(cache, any_pieces):
    rows = [{name: values[row] for name, values in COLUMNS.items()} for row in range(3)]
    for source in [COLUMNS, rows, iter(rows)]:
        dataset = rowmap.ingest(source, cache)
        assert columns_of(dataset) == COLUMNS
        kinds = [dataset[name].kind for name in ["pairs", "tokens", "boxes"]]
        assert (kinds, dataset["tokens"].dtype) == (["tensor", "ragged", "ragged"], np.int64)


def test_other_things_that_hold_a_column(cache, any_pieces):
    sparse = scipy.sparse.coo_array(([1.0, 2.0, 4.0], ([0, 0, 1], [2, 2, 0])), shape=(2, 3))
    source = {
        "sparse": sparse,
        "words": np.array(["a", "bc"]),
        "masked": np.ma.array([1, 2], mask=[0, 1]),
        "series": pd.Series([1, None], dtype="Int16", index=[5, 4]),
        "names": pd.Series(["a", None], dtype="category"),
        "polars": pl.Series([["1"], []]).cast(pl.List(pl.UInt8)),
        "arrow": pa.array([None, 2**60 + 1]),
        "chunks": pa.chunked_array([["a"], ["b"]]),
        "when": np.array(["1970-01-02", "NaT"], "datetime64[D]"),
        "date": [datetime.datetime(1970, 1, 1, 0, 0, 1), None],
        "outer": {"inner": range(2)},
    }
    assert columns_of(rowmap.ingest(source, cache)) == {
        "sparse": [[0, 0, 3], [4, 0, 0]],
        "words": ["a", "bc"],
        "masked": [1, None],
        "series": [1, None],
        "names": ["a", None],
        "polars": [[1], []],
        "arrow": [None, 2**60 + 1],
        "chunks": ["a", "b"],
        "when": [86400, None],
        "date": [1_000_000, None],
        "outer.inner": [0, 1],
    }


def test_torch_tensors(cache):
    torch = pytest.importorskip("torch")
    values = torch.tensor([[1.5, 2], [3, 4]], dtype=torch.bfloat16, requires_grad=True)
    for source in [{"x": values, "y": values[:, 0]}, ({"x": it, "y": it[0]} for it in values)]:
        batch = rowmap.ingest(source, cache)[:]
        assert batch["x"].dtype == batch["y"].dtype == rowmap.bfloat16
        assert batch["x"].view(np.int16).tolist() == values.view(torch.int16).tolist()


def test_rows_may_be_records_or_sparse_and_may_share_a_buffer(cache):
    Row = collections.namedtuple("Row", "x s")

    def rows():
        buffer = np.zeros(2, np.float32)
        for number in range(3):
            buffer[0] = number
            yield Row(buffer, scipy.sparse.csr_array([[0, number]]))

    dataset = rowmap.ingest(rows(), cache)
    assert columns_of(dataset) == {"x": [[0, 0], [1, 0], [2, 0]], "s": [[0, 0], [0, 1], [0, 2]]}
    records = np.array([(1, 2.5)], [("a", "i2"), ("b", "f4")])
    assert columns_of(rowmap.ingest(records, cache)) == {"a": [1], "b": [2.5]}
    assert columns_of(rowmap.ingest(np.eye(2), cache)) == {"data": [[1, 0], [0, 1]]}


def test_arrow_streams_take_every_option(cache):
    columns = {"a": [1, 2], "b": [0.5, 1.5], "kind": ["y", "x"], "note": [["no"], []]}
    table = pa.table(columns)
    batches = table.to_batches(1)
    for source in [table, pl.DataFrame(columns), pd.DataFrame(columns), batches, columns]:
        dataset = rowmap.ingest(source, cache, pack=True, label="kind", drop="note")
        assert columns_of(dataset) == {"data": [[1, 0.5], [2, 1.5]], "label": [1, 0]}
    assert len(rowmap.ingest(table.slice(0, 0), cache, drop="note")) == 0


def test_a_view_or_a_batch_comes_back_as_it_was(cache, tmp_path):
    source = {**COLUMNS, "s": scipy.sparse.eye_array(3), "kind": ["b", "a", "b"]}
    view = rowmap.ingest(source, cache, label="kind").subset([2, 1])
    copy = rowmap.ingest(view, tmp_path / "copy")
    assert (columns_of(copy), copy.classes) == (columns_of(view), ["a", "b"])
    assert columns_of(rowmap.ingest(view[:], tmp_path / "copy")) == columns_of(view)


@pytest.mark.parametrize(
    "bad, problem",
    [
        ({"x": "7", "v": [[1]]}, "field \"x\": '7' is text, but the first row has a number"),
        ({"x": object(), "v": [[1]]}, 'field "x": no column holds <object'),
        ({"x": 2**64, "v": [[1]]}, 'field "x": the integer does not fit'),
        ({"x": 2**60 + 1, "v": [[1]]}, 'field "x": .*does not fit f64'),
        ({"x": {"y": 1}, "v": [[1]]}, "field \"x\": 'x' is a dict in some rows and not"),
        ({"x": 1, "v": np.ones((1, 2))}, r'field "v": its shape is \(1, 2\)'),
        ({"x": ["a"], "v": [[1]]}, r"field \"x\": \['a'\] is no array"),
        ({"x": 1, "v": [[0.5], [2**60 + 1]]}, 'field "v": no one type holds'),
    ],
)
def test_a_bad_row_is_named_or_skipped(cache, any_pieces, bad, problem):
    rows = [{"x": 0.5, "v": [[1]]}, bad, {"x": 2, "v": [[2]]}]
    with pytest.raises(rowmap.SourceError, match=f"^the program's rows, record 1, {problem}"):
        rowmap.ingest(rows, cache)
    with pytest.warns(rowmap.RowmapWarning, match="1 bad row.* the program's rows, record 1"):
        dataset = rowmap.ingest(rows, cache, on_error="skip")
    assert columns_of(dataset) == {"x": [0.5, 2], "v": [[[1]], [[2]]]}


def test_a_key_that_a_row_lacks_is_a_null(cache, any_pieces):
    rows = [
        {"a": 1, "meta": None},
        {"meta": {"city": "Oslo"}, "v": [1, 2], "a": 2},
        {"meta": None},
        {"a": 4, "meta": {"zip": 150}, "v": [3, 4]},
    ]
    meta = {"meta.city": [None, "Oslo", None, None], "meta.zip": [None, None, None, 150]}
    found = columns_of(rowmap.ingest(rows, cache))
    assert found == {"a": [1, 2, None, 4], "v": [None, [1, 2], None, [3, 4]], **meta}
    assert list(found) == ["a", "meta.city", "v", "meta.zip"]
    columns = {"meta": [row["meta"] for row in rows], "n": range(4)}
    found = columns_of(rowmap.ingest(columns, cache))
    assert list(found.items()) == [*meta.items(), ("n", [0, 1, 2, 3])]


@pytest.mark.parametrize(
    "odd, problem", [({"x": 2}, "lacks it"), ({"x": 2, "z": 2}, "also has 'z'")]
)
def test_skipping_leaves_out_a_row_with_other_keys_as_release_1_did(
    cache, any_pieces, odd, problem
):
    rows = [{"x": 1, "y": 1}, odd]
    with pytest.warns(rowmap.RowmapWarning, match=f"{problem}.*without --on-error skip"):
        assert columns_of(rowmap.ingest(rows, cache, on_error="skip")) == {"x": [1], "y": [1]}
    assert len(rowmap.ingest(rows, cache)) == 2


def test_keys_that_are_data_are_refused_before_they_fill_the_disk(cache):
    rows = [{"n": n, "counts": {f"word {n}": 1}} for n in range(1100)]
    with pytest.raises(
        rowmap.UsageError, match='over 1024 keys.*"counts" whole with --keep.*--drop'
    ):
        rowmap.ingest(rows, cache)
    assert list(rowmap.ingest(rows, cache, drop="counts").columns) == ["n"]
    assert rowmap.ingest(rows, cache, keep="counts")[1099] == rows[1099]


def test_a_dropped_value_is_not_looked_at(cache):
    class Lazy:
        def __array__(self, *_, **__):
            raise AssertionError

    rows = [{"x": 1, "meta": {"image": Lazy()}}]
    for source in rows, {"x": [1], "meta": [rows[0]["meta"]]}:
        assert columns_of(rowmap.ingest(source, cache, drop="meta.image")) == {"x": [1]}


def test_numbers_that_are_written_together_get_numpys_common_type(cache):
    pairs = [(a, b) for a in "?BbHhIiQqefd" for b in "?BbHhIiQqefd"]
    columns = {a + b: [[np.dtype(a).type(1), np.dtype(b).type(0)]] for a, b in pairs}
    columns |= {f"rows {a}{b}": None for a, b in pairs}
    rows = [
        {name: value[0] if value else np.ones(1, name[side]) for name, value in columns.items()}
        for side in (-2, -1)
    ]
    dataset = rowmap.ingest(rows, cache)
    for a, b in pairs:
        common = np.result_type(a, b)
        assert dataset[a + b].dtype == common
        are_integers = common.kind == "f" and not {a, b} & set("efd")
        assert dataset[f"rows {a}{b}"].dtype == (np.uint64 if are_integers else common)


@pytest.mark.parametrize(
    "source, options, problem",
    [
        (7, {}, "a source is a path"),
        ([(1, 2)], {}, "row 0 is tuple"),
        (iter([]), {}, "there are none"),
        ({}, {}, "no column"),
        ({"x": 7}, {}, "'x' must have a value for each row"),
        ({"x": [1], "y": [1, 2]}, {}, "'y' has 2 rows, but 'x' has 1"),
        ({"x": np.zeros(2, complex)}, {}, "'x': no column holds complex128"),
        ({"x": np.zeros((2, 0))}, {}, "a row holds 1 to"),
        ({"x": [["a", object()]]}, {}, 'field "x": no column holds <object'),
        ({"x": [["a", b"b"]]}, {}, '"x": it holds bytes.*turn those values into text'),
        ({"x": [1]}, {"label": "y"}, 'no field "y"'),
        ({"x": [1]}, {"delimiter": ";"}, "delimiter does not apply"),
        ({"x": ["a"]}, {"pack": True}, "^the program's rows: --pack finds no"),
    ],
)
def test_what_is_no_table_is_refused(cache, source, options, problem):
    with pytest.raises(rowmap.Error, match=problem):
        rowmap.ingest(source, cache, **options)


def test_an_interrupted_program_leaves_the_cache_as_it_was(cache, any_pieces):
    def rows():
        yield {"x": 2}
        os.kill(os.getpid(), signal.SIGINT)
        yield {"x": 3}

    rowmap.ingest({"x": [1]}, cache)
    files = sorted(cache.rglob("*"))
    with pytest.raises(KeyboardInterrupt):
        rowmap.ingest(rows(), cache)
    assert sorted(cache.rglob("*")) == files
    assert columns_of(rowmap.ingest({"x": [4]}, cache, append=True)) == {"x": [1, 4]}


def test_an_iterable_is_spooled_as_it_comes_and_needs_only_numpy(cache):
    script = """
import pathlib, sys, numpy, rowmap
cache = pathlib.Path(sys.argv[1])
def rows():
    yield from ({"x": numpy.zeros(1 << 20, "u1"), "s": "text"} for _ in range(24))
    assert sum(file.stat().st_size for file in cache.glob("meta/*/*")) >= 16 << 20
assert len(rowmap.ingest(rows(), cache)) == 24
assert not {"pyarrow", "pandas", "scipy", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, cache], check=True)


def test_masked_values_are_missing_row_by_row_too(cache, any_pieces):
    numbers = np.ma.array([1, 2, 3], mask=[0, 1, 0])
    pairs = np.ma.array([[1.0, 2], [3, 4], [5, 6]], mask=[[0, 1], [0, 0], [1, 1]])
    expected = {"n": [1, None, 3], "pair": [[1, "NaN"], [3, 4], ["NaN", "NaN"]]}
    assert columns_of(rowmap.ingest({"n": numbers, "pair": pairs}, cache)) == expected
    rows = ({"n": n, "pair": pair} for n, pair in zip(numbers, pairs, strict=True))
    assert columns_of(rowmap.ingest(rows, cache)) == expected
    with pytest.raises(rowmap.SourceError, match="masked"):
        rowmap.ingest([{"row": numbers}], cache)


def test_any_true_byte_is_stored_as_one(cache):
    truths = np.array([0, 1, 2, 255], "u1").view(bool)
    assert rowmap.ingest(truths, cache)[:]["data"].view("u1").tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("series", [pd.Series, pl.Series, lambda it: pa.chunked_array([it])])
def test_one_series_is_the_column_data(cache, series):
    assert columns_of(rowmap.ingest(series([1, 2]), cache)) == {"data": [1, 2]}


def test_a_polars_column_of_nulls_alone(cache):
    frame = pl.DataFrame({"x": [1, 2], "nothing": [None, None]})
    assert columns_of(rowmap.ingest(frame, cache)) == {"x": [1, 2], "nothing": [None, None]}


def test_a_named_pandas_index_is_no_feature(cache, tmp_path):
    frame = pd.DataFrame({"id": [70, 30, 90], "x": [0.5, 1, 2]}).set_index("id")
    frame.to_parquet(tmp_path / "frame.parquet")
    for source in frame, tmp_path / "frame.parquet":
        ds = rowmap.ingest(source, cache, pack=True)
        assert (ds["data"].fields, list(ds["id"])) == (["x"], [70, 30, 90])


def test_like_reuses_label_drop_keep_and_pack(tmp_path):
    def rows(*kinds):
        return [{"x": 1.5, "id": 7, "note": 3, "kind": kind, "y": 2} for kind in kinds]

    options = dict(label="kind", drop="note", keep="id", pack=True)
    train = rowmap.ingest(rows("cat", "dog"), tmp_path / "train", **options)
    test = rowmap.ingest(rows("dog"), tmp_path / "test", like=train)
    assert columns_of(test) == {"data": [[1.5, 2]], "id": [7], "label": [1]}
    unlabelled = rowmap.ingest([{"y": 2, "x": 1.5}], tmp_path / "new", like=train)
    assert columns_of(unlabelled) == {"data": [[1.5, 2]]}
    assert len(rowmap.ingest(rows("cat"), train, append=True)) == 3
    with pytest.raises(rowmap.MismatchError, match="does not suit --like"):
        rowmap.ingest([{"x": 1.5}], tmp_path / "narrow", like=train)


def test_classes_that_are_spelt_nearly_alike_get_a_warning(cache):
    with pytest.warns(rowmap.RowmapWarning, match="spell them alike"):
        rowmap.ingest({"kind": ["cat", "Cat"]}, cache, label="kind")


@pytest.mark.parametrize("dtype", ["M8[s]", ">M8[s]", "m8[s]"])
def test_masked_times_are_null(cache, any_pieces, dtype):
    times = np.ma.array(np.array([1, 2, 3]).astype(dtype), mask=[0, 1, 0])
    assert columns_of(rowmap.ingest({"t": times}, cache)) == {"t": [1, None, 3]}


def test_a_column_may_have_the_name_of_an_attribute(cache):
    columns = {"chunks": [1, 2], "nulls": [3, 4]}
    for source in [pd.DataFrame(columns), collections.namedtuple("Columns", columns)(**columns)]:
        assert columns_of(rowmap.ingest(source, cache)) == columns


def test_polars_nulls_inside_lists_and_structs(cache, any_pieces):
    frame = pl.DataFrame({"list": [[], None], "s": [{"n": 1, "none": None}, None]})
    frame = frame.with_columns(pair=pl.Series([[None] * 2] * 2, dtype=pl.Array(pl.Null, 2)))
    assert columns_of(rowmap.ingest(frame, cache)) == {
        "list": [[], None],
        "s.n": [1, None],
        "s.none": [None, None],
        "pair": [["NaN", "NaN"]] * 2,
    }


def test_an_iterable_of_polars_frames_of_which_some_have_nulls_alone(cache):
    frames = [pl.DataFrame({"x": [x], "ids": [ids]}) for x, ids in [(None, []), (7, [1, 2])]]
    for source in [frames, iter(frames)]:
        assert columns_of(rowmap.ingest(source, cache)) == {"x": [None, 7], "ids": [[], [1, 2]]}


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_sparse_torch_tensors(cache, any_pieces, layout):
    torch = pytest.importorskip("torch")
    dense = torch.tensor([[0, 1.5, 2], [0, 0, 0], [3, 0, 0], [0, 0, 0]])
    matrix = getattr(dense, f"to_sparse_{layout}")()
    for source in [matrix, {"data": matrix}, ({"data": row.to_sparse()} for row in dense)]:
        dataset = rowmap.ingest(source, cache)
        assert (dataset["data"].kind, columns_of(dataset)) == ("sparse", {"data": dense.tolist()})
    with pytest.raises(rowmap.UsageError, match=r"'data': .*sparse tensor of shape \(1, 4, 3\)"):
        rowmap.ingest(dense[None].to_sparse(), cache)
