"""Values from a program that are no arrays make nested columns, however the rows are cut."""

import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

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
    "dates": [[datetime.date(1960, 1, 2)], [], [None], None],
    "prices": [[Decimal("0.1")], [Decimal("-12345678901234567.89"), Decimal("1E+3")], [], None],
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
        ([1e21, 2.0, "a"], ["1e21", "2.0", "a"]),
        ([1, "a", 2.5, "1", True, None, ["b"]], None),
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


def test_kept_numbers_are_spelled_as_they_were_given(cache):
    def rows():
        yield from [{"x": 1, "pad": ""}, {"x": 2.5, "pad": "." * (8 << 20)}, {"x": "a", "pad": ""}]

    assert list(rowmap.ingest(rows(), cache, keep="x")["x"][:]) == ["1", "2.5", "a"]


@pytest.mark.parametrize(
    "zone", [ZoneInfo("Asia/Tokyo"), datetime.timezone(-datetime.timedelta(minutes=210))]
)
def test_a_time_keeps_its_zone_inside_a_nested_value(cache, zone):
    time = datetime.datetime(2020, 1, 2, 3, tzinfo=zone)
    row = rowmap.ingest([{"x": [time], "y": time}], cache)[0]
    assert (row["x"], row["x"][0].tzinfo, row["y"]) == ([time], zone, time.timestamp() * 1e6)
    with pytest.raises(rowmap.UsageError, match="time zones"):
        rowmap.ingest({"x": [[time], [time.astimezone(datetime.timezone.utc)]]}, cache)


@pytest.mark.parametrize("number", ["1E-19", "1E+20", "NaN"])
def test_a_decimal_inside_is_never_rounded(cache, number):
    with pytest.raises(rowmap.SourceError, match="record 0.*does not fit 38 digits"):
        rowmap.ingest({"x": [[{"price": Decimal(number)}]]}, cache)


def test_one_stray_value_among_lists_is_the_bad_row(cache):
    source = {"x": [["a"], "n/a", ["b"]]}
    with pytest.raises(rowmap.SourceError, match="record 1.*is no list"):
        rowmap.ingest(source, cache)
    with pytest.warns(rowmap.RowmapWarning, match="1 bad row"):
        assert columns_of(rowmap.ingest(source, cache, on_error="skip")) == {"x": [["a"], ["b"]]}


@pytest.mark.parametrize(
    "values",
    [
        [{"a": 1, "b": {"c": "d"}}, None, {"b": None, "a": 2.5}, {"a": 3}, {"z": []}],
        [{"a": 1}, {"a": "b"}, {"a": 2}, 7],
        [{"a": b"1"}, {"a": b"2"}, {"b": 1}],
    ],
)
@pytest.mark.parametrize("on_error", ["fail", "skip"])
def test_a_kept_dict_whose_keys_differ_stays_whole(cache, values, on_error):
    rows = [{"m": 0, "x": value, "n": 1} for value in values]
    columns = {name: [row[name] for row in rows] for name in "mxn"}
    for source in rows, columns:
        found = columns_of(rowmap.ingest(source, cache, keep="x", on_error=on_error))
        assert list(found.items()) == list(columns.items())


def test_keys_that_are_one_as_text_are_refused(cache):
    assert rowmap.ingest({"x": [[{1: 2}]]}, cache)[0] == {"x": [{"1": 2}]}
    with pytest.raises(rowmap.UsageError, match="the keys 1 and '1'"):
        rowmap.ingest({"x": [[{1: 2, "1": 3}]]}, cache)
