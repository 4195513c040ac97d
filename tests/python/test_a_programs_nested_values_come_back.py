"""Values from a program that are no arrays make nested columns, however the rows are cut."""

import datetime

import numpy as np
import pytest
from tables import columns_of

import rowmap
from rowmap import _program


@pytest.fixture(autouse=True, params=[1, 8 << 20], ids=["row by row", "at once"])
def any_pieces(request, monkeypatch):
    monkeypatch.setattr(_program, "_PIECE_BYTES", request.param)


NESTED = {
    "words": [None, [], ["a", None], ["é"]],
    "chat": [
        [{"role": "user", "content": "Hi"}],
        [],
        [{"role": "bot", "content": None, "calls": [{"arguments": {"n": 1}}]}],
        [{"content": [{"type": "text"}], "role": "user"}],
    ],
    "polygons": [[[1, 2], [3, 4]], None, [[1.5, 2]], [[1], [2, 3]]],
    "masks": [[[True]], [[False]], [[], [True]], []],
    "deeper": [[1, 2], [3, 4], [[5]], None],
    "then text": [[1], [2], ["a"], [{"b": 2}]],
    "empty": [[[]], [[]], [[], []], None],
    "boxes": [[{"x": 1}], [{"y": 2**64 - 1}], [], None],
    "files": [[b"a"], [b"", None], [], None],
    "times": [[datetime.datetime(2020, 1, 2)], [], [None], None],
}


@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_as_rows_as_columns_and_from_a_batch(tmp_path, cache, store):
    rows = [{name: values[row] for name, values in NESTED.items()} for row in range(4)]
    for source in iter(rows), NESTED:
        dataset = rowmap.ingest(source, cache, store=store)
        assert {column.kind for column in dataset.columns.values()} == {"nested"}
        assert columns_of(dataset) == NESTED
    assert columns_of(rowmap.ingest(dataset[:], tmp_path / "copy")) == NESTED


def test_arrays_inside_are_lists(cache):
    rows = [{"x": [np.ones(1, "f4"), np.zeros(2, "f4")], "y": np.array(["a"]), "z": [(1, "b")]}]
    assert rowmap.ingest(rows, cache)[0] == {"x": [[1], [0, 0]], "y": ["a"], "z": [[1, "b"]]}


def test_a_null_among_numbers_is_what_it_is_in_any_table(cache):
    floats = rowmap.ingest({"x": [[1.5], [None, 2]]}, cache)
    assert (floats["x"].kind, columns_of(floats)) == ("ragged", {"x": [[1.5], ["NaN", 2]]})
    integers = {"x": [[1], [None, 2]]}
    with pytest.raises(rowmap.SourceError, match="record 1.*holds a null.*--keep"):
        rowmap.ingest(integers, cache)
    assert columns_of(rowmap.ingest(integers, cache, keep="x")) == integers


def test_an_append_follows_the_nested_column(cache):
    rowmap.ingest({"x": [[[1], [2, 3]]]}, cache)
    rowmap.ingest({"x": [[[4, 5]], [[6, 7]], [[8], []]]}, cache, append=True, on_error="skip")
    dataset = rowmap.ingest([{"x": np.array([[9]])}], cache, append=True)
    assert columns_of(dataset)["x"] == [[[1], [2, 3]], [[4, 5]], [[6, 7]], [[8], []], [[9]]]


@pytest.mark.parametrize("odd", [[[1, 2]], [[1], [2, 3]], ["a"]])
def test_skipping_leaves_a_few_odd_lists_out_as_release_1_did(cache, odd):
    source = {"x": [[[1]], odd, [[2]]]}
    with pytest.warns(rowmap.RowmapWarning, match="1 bad row.*record 1.*--keep"):
        dataset = rowmap.ingest(source, cache, on_error="skip")
    assert (dataset["x"].kind, columns_of(dataset)) == ("tensor", {"x": [[[1]], [[2]]]})
    assert columns_of(rowmap.ingest(source, cache, on_error="skip", keep="x")) == source


def test_skipping_keeps_a_column_that_is_nested_throughout(cache):
    with pytest.warns(rowmap.RowmapWarning, match="1 bad row.*record 2.*7 is no list"):
        dataset = rowmap.ingest({"x": [[], ["a"], 7, ["b"]]}, cache, on_error="skip")
    assert columns_of(dataset) == {"x": [[], ["a"], ["b"]]}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values, kept",
    [
        ([4, None, "1/2", 2.5, True], ["4", None, "1/2", "2.5", "true"]),
        ([True, 1], ["true", "1"]),
        (["a", ["b"], 1], None),
        ([1, [2], None], None),
        ([[1], 2, "c"], None),
        ([{"a": 1}, "b"], None),
        ([1.5, {"a": 1}], None),
    ],
)
def test_keep_takes_values_of_several_kinds(cache, values, kept):
    rows = [{"x": value} for value in values]
    with pytest.raises(rowmap.SourceError, match="--keep"):
        rowmap.ingest(rows, cache)
    kept = kept or values
    assert columns_of(rowmap.ingest(rows, cache, keep="x")) == {"x": kept}
    appended = rowmap.ingest(rows[:1], cache, keep="x", append=True)
    assert columns_of(appended) == {"x": kept + kept[:1]}
