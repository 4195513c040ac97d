"""The columns that a function returns, in every form, are the result's. No batch's luck decides."""

import datetime

import every_kind
import numpy as np
import pytest
import scipy.sparse

import rowmap


@pytest.fixture
def numbers(tmp_path):
    return rowmap.ingest({"n": np.arange(12)}, tmp_path / "numbers")


def kind(column):
    if column.kind == "nested":
        return column.nested_type
    element = "" if column.kind in ("text", "bytes") else f" {column.dtype}"
    return f"{column.kind}{element}{list(column.row_shape) or ''}"


def rows_of(column):
    return [row.tolist() if hasattr(row, "tolist") else row for row in column]


@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_a_batch_that_is_passed_through_is_the_same_dataset(tmp_path, store):
    columns = every_kind.columns(300)
    columns["chat"] = [[{"role": "user", "n": np.int16(row)}] * (row % 3) for row in range(300)]
    columns["photo"] = [b"P5 1 1 255\n" + bytes([row % 256]) for row in range(300)]
    source = rowmap.ingest(columns, tmp_path / "source", label="label")
    view = source.subset(np.arange(299, 0, -2))
    result = view.map(lambda batch: batch, tmp_path / "result", batch_size=40, store=store)
    assert result.checksum() == view.checksum()
    assert every_kind.described(result) == every_kind.described(view)
    assert result.classes == ["cat", "dog", "emu"] and result["photo"].image
    result.verify()


def test_only_an_unchanged_column_keeps_its_classes_and_nulls(tmp_path):
    columns = {"label": ["a", "b"], "count": [None, 3], "chat": [["hi"], []]}
    source = rowmap.ingest(columns, tmp_path / "source", label="label")

    def change(batch):
        batch["count"][batch.nulls["count"]] = -1
        batch["chat"][1].append("new")
        return {**batch, "class": batch["label"], "label": 1 - batch["label"]}

    result = source.map(change, tmp_path / "result")
    assert (result["class"].classes, result["label"].classes) == (["a", "b"], [])
    assert (list(result["count"]), list(result["chat"])) == ([-1, 3], [["hi"], ["new"]])


@pytest.mark.parametrize("batch_size", [1, 2, 4])
def test_a_change_in_place_gives_the_same_at_any_batch_size(tmp_path, batch_size):
    columns = {
        "label": ["a", "b", "c", "c"],
        "count": [200, None, 0, None],
        "ids": [[9], None, [], None],
        "turn": [[{"n": 1}]] * 4,
        "score": [[{"p": np.float32("nan")}], [{"p": np.float32(1)}]] * 2,
    }
    source = rowmap.ingest(columns, tmp_path / "source", label="label")

    def change(batch):
        batch["label"][:] = np.array([1, 0, 2])[batch["label"]]
        np.minimum(batch["count"], 100, out=batch["count"])
        batch["ids"].values[:] = 7
        for (turn,) in batch["turn"]:
            turn["n"] = True
        return batch

    result = source.map(change, tmp_path / "result", batch_size=batch_size)
    assert (list(result["label"]), result.classes) == ([1, 0, 2, 2], [])
    assert list(result["count"]) == [100, None, 0, None]
    assert rows_of(result["ids"]) == [[7], None, [], None]
    assert (kind(result["turn"]), kind(result["score"])) == ("[{n: bool}]", kind(source["score"]))


CASES = {
    "equal lists": ([[1, 2]] * 3, "ragged int64"),
    "empty lists first": ([[], [], [7]], "ragged int64"),
    "empty lists, then floats": ([[], [1], [0.5]], "ragged float64"),
    "empty lists, then words": ([[], ["a"], []], "[text]"),
    "only empty lists": ([[], [], []], "ragged int64"),
    "nulls first": ([None, None, 4], "tensor int64"),
    "nulls, integers and floats": ([None, 2, 0.5], "tensor float64"),
    "nulls, then text": ([None, "a", None], "text"),
    "nulls, then bytes": ([None, b"a", b""], "bytes"),
    "nulls, then lists": ([None, [], [1]], "ragged int64"),
    "nulls, then dicts": ([None, {"a": [1]}, {"a": [], "b": "x"}], "{a: [i64], b?: text}"),
    "only nulls": ([None] * 3, "text"),
    "bools": ([True, None, False], "tensor bool"),
    "lists of bools": ([[], [True], [False, True]], "ragged bool"),
    "the ends of i64": ([[-(2**63)], [-1], [0, 2**63 - 1]], "ragged int64"),
    "past i64": ([[1], [], [2**63 + 1]], "ragged uint64"),
    "pairs": ([[[0, 1]], [], [[1, 2], [2, 5]]], "[[i64]]"),
    "a null in a list": ([[1], [None], [None, 0]], "[i64]"),
    "turns": ([[], [{"a": "x"}], [{"a": "y", "b": 1}]], "[{a: text, b?: i64}]"),
}


@pytest.mark.parametrize(("values", "expected"), CASES.values(), ids=CASES)
def test_the_type_does_not_depend_on_the_batches(numbers, tmp_path, values, expected):
    # With one row a batch, the last three rows' values meet within a part as well as across parts.
    rows = [values[0]] * 6 + values + values
    for size, store in (1, "arrow"), (5, "parquet"), (12, "arrow"):
        result = numbers.map(
            lambda batch: {"x": [rows[n] for n in batch["n"]], "n": batch["n"]},
            tmp_path / f"result{size}",
            batch_size=size,
            store=store,
        )
        assert (kind(result["x"]), rows_of(result["x"])) == (expected, rows)
        assert result["x"].nullable == (None in rows) and list(result["n"]) == list(range(12))
        result.verify()


def test_arrays_keep_their_types(numbers, cache):
    pa = pytest.importorskip("pyarrow")
    scratch = np.zeros((5, 2), np.float32)

    def compute(batch):
        n = batch["n"]
        scratch[: len(n)] = n[:, None]
        return {
            "reused": scratch[: len(n)],
            "rows": [np.full((3, 2), it, np.uint8) for it in n],
            "masked": np.ma.masked_equal(n.astype(np.int16), 1),
            "words": n.astype(str),
            "sparse": scipy.sparse.csr_array(np.eye(12)[n]),
            "ragged": rowmap.Ragged(n.astype(np.int32), np.arange(len(n) + 1)),
            "time": [datetime.datetime(1970, 1, 1, 0, 0, it) for it in n],
            "arrow": {
                "lists": pa.array([[it] for it in n], pa.list_(pa.uint16())),
                "text": pa.chunked_array([n.astype(str)]).dictionary_encode(),
                "structs": pa.array([{"a": int(it)} for it in n]),
            },
        }

    result = numbers.map(compute, cache, batch_size=5)
    assert {
        name: (kind(it), rows_of(it)[1]) for name, it in result.columns.items() if name != "sparse"
    } == {
        "reused": ("tensor float32[2]", [1, 1]),
        "rows": ("ragged uint8[2]", [[1, 1]] * 3),
        "masked": ("tensor int16", None),
        "words": ("text", "1"),
        "ragged": ("ragged int32", [1]),
        "time": ("tensor int64", 1_000_000),
        "arrow.lists": ("ragged uint16", [1]),
        "arrow.text": ("text", "1"),
        "arrow.structs": ("{a: i64}", {"a": 1}),
    }
    assert np.array_equal(result["sparse"], np.eye(12))
    assert np.asarray(result["reused"])[:, 0].tolist() == list(range(12))
    assert result.info()["ingests"][0]["choices"]["units"] == {"time": "microseconds since 1970"}


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_table_is_a_dict_of_columns(numbers, cache, library):
    module = pytest.importorskip(library)
    table = module.table if library == "pyarrow" else module.DataFrame
    result = numbers.map(lambda it: table({"n": it["n"], "s": ["a"] * 4}), cache, batch_size=4)
    assert list(result) == [{"n": n, "s": "a"} for n in range(12)]


@pytest.mark.parametrize("nothing", [{}, {"n": []}, {"n": np.array([])}])
def test_a_batch_may_give_any_number_of_rows(numbers, cache, nothing):
    def repeat(batch):
        return {"n": np.repeat(batch["n"], 3)} if batch["n"][0] % 4 else nothing

    result = numbers.map(repeat, cache, batch_size=2)
    assert kind(result["n"]) == "tensor int64"
    assert list(result["n"]) == np.repeat([2, 3, 6, 7, 10, 11], 3).tolist()


def test_an_empty_result_has_columns(numbers, tmp_path):
    for name, source in ("all", numbers), ("none", numbers.subset(range(0))):
        result = source.map(lambda _: {"x": np.zeros((0, 3), "f4")}, tmp_path / name, key="k")
        assert (len(result), kind(result["x"])) == (0, "tensor float32[3]")
    with pytest.raises(rowmap.UsageError, match="no column for any batch"):
        numbers.map(lambda _: {}, tmp_path / "nothing")


def test_the_order_of_the_columns_is_the_first_batchs(numbers, cache):
    def swap(batch):
        columns = [("a", batch["n"] + 0), ("b", -batch["n"])]
        return dict(columns[:: -1 if batch["n"][0] % 2 else 1])

    result = numbers.map(swap, cache, batch_size=1)
    assert [list(row.items()) for row in result] == [[("a", n), ("b", -n)] for n in range(12)]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("later", "words"),
    [
        ({"y": np.zeros(2, "f4")}, '{"y": f32}'),
        ({"x": np.zeros(2, "f4"), "y": [1, 2]}, '{"x": f32, "y": i64}'),
        ({"x": np.zeros(2, "f8")}, '{"x": f64}'),
        ({"x": ["a", "b"]}, '{"x": text}'),
        ({"x": [[], []]}, '{"x": empty lists}'),
        ({"x": np.zeros((2, 3), "f4")}, '{"x": f32[3]}; pad every batch alike'),
    ],
)
def test_other_columns_are_an_error_that_names_both(numbers, cache, workers, later, words):
    def compute(batch):
        return later if batch["n"][0] else {"x": np.zeros(2, "f4")}

    with pytest.raises(rowmap.MismatchError) as raised:
        numbers.map(compute, cache, batch_size=6, workers=workers)
    expected = f'rows 6 to 11: expected {{"x": f32}}, as for rows 0 to 5, found {words}'
    assert expected in str(raised.value)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (None, "must return a dict of columns, not NoneType"),
        ({"x": 3}, "'x' must have a value for each row"),
        ({"x": [1], "y": [1, 2]}, "'y' has 2 rows, but 'x' has 1"),
        ({"x": [1, "a"]}, """row 1 of "x": 'a' is text, but the first row has a number$"""),
        ({"x": [object()]}, "no column holds <object"),
        ({"x": np.zeros(2, complex)}, "no column holds complex128; convert it"),
        ({"x": np.zeros((2, 0))}, "a row holds 1 to"),
        (
            {"x": rowmap.Sparse(np.ones(1), np.array([2**32]), np.arange(2), (1, 5))},
            "the sparse index 4294967296 is not below the width 5",
        ),
    ],
)
def test_a_result_that_is_no_columns_names_its_rows(numbers, cache, result, words):
    with pytest.raises(rowmap.Error, match=words) as raised:
        numbers.map(lambda _: result, cache)
    assert "rows 0 to 11" in "".join([str(raised.value), *getattr(raised.value, "__notes__", [])])


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 0}, {"shard_size": 0}, {"workers": -1}, {"workers": 1.5}, {"batched": True}],
)
def test_a_bad_option_leaves_no_folder(numbers, cache, options):
    with pytest.raises(rowmap.UsageError, match=next(iter(options))):
        numbers.map(dict, cache, **options)
    assert not cache.exists()


def test_the_input_is_never_replaced(numbers):
    with pytest.raises(rowmap.CacheError, match="the input's rows lie here"):
        numbers.subset([1]).map(dict, numbers.path)
