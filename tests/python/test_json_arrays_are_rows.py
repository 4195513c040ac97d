"""A JSON array gives what its items give as JSON Lines, and one object says how to get its rows."""

import gzip
import json
import re

import pandas as pd
import pytest
from tables import columns_of

import rowmap

pytestmark = pytest.mark.filterwarnings("error::rowmap.RowmapWarning")

ROWS = [
    {
        "say": f'é "{n}"}}, {{"x": [\\' * (n % 3),
        "boxes": [{"x": n, "y": 0.5}] * (n % 4),
        "meta": {"n": n} if n % 5 else None,
    }
    for n in range(300)
]
SAVED = {
    "compact": json.dumps(ROWS, separators=(",", ":")).encode(),
    "indented": json.dumps(ROWS, indent=4).encode(),
    "one a line": ("[\n" + "".join(json.dumps(row) + ",\n" for row in ROWS) + "]\n").encode(),
    "windows": ("\n" + json.dumps(ROWS, indent="\t")).replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": json.dumps(ROWS, indent=1, ensure_ascii=False).encode("utf-16"),
    "gzip": gzip.compress(json.dumps(ROWS, indent=2).encode()),
}


@pytest.fixture
def document(tmp_path):
    def ingest(text, **options):
        (tmp_path / "rows.json").write_text(text)
        return rowmap.ingest(tmp_path / "rows.json", tmp_path / "cache", **options)

    return ingest


@pytest.mark.parametrize("layout", SAVED)
@pytest.mark.parametrize("cuts", [{}, {"shard_size": 3000, "threads": 3}])
def test_an_array_gives_what_json_lines_give(read, layout, cuts):
    lines, array = read("\n".join(map(json.dumps, ROWS))), read(SAVED[layout], **cuts)
    assert list(array[:]["say"]) == [row["say"] for row in ROWS]
    assert columns_of(array) == columns_of(lines)


@pytest.mark.parametrize("indent, line", [(None, 1), (1, 752)])
@pytest.mark.parametrize("bad", ['"many"', "1.", "tru"])
def test_a_bad_item_is_named_by_record_and_line_or_skipped(read, indent, line, bad):
    text = json.dumps([{"n": n} for n in range(300)], indent=indent).replace("250", bad)
    with pytest.raises(rowmap.SourceError, match=f"line {line}, record 250[,:]"):
        read(text, shard_size=600)
    with pytest.warns(rowmap.RowmapWarning, match="1 bad row"):
        kept = read(text, on_error="skip")
    assert kept[:]["n"].tolist() == [n for n in range(300) if n != 250]


@pytest.mark.parametrize(
    "text, problem",
    [
        ('[{"a": 1},\n{"a": 2}', "line 2: .*cut short"),
        ('[{"a": 1},\n{"a": 2},', "cut short"),
        ('[{"a": 1},\n{"a": 2},\n', "cut short"),
        ('[{"a": 1},\n{"a": 2,\n{"a": 3}]', "line 2: .*has no end"),
        ('[{"a": 1}\n{"a": 2}]', "line 2: .*needs a comma"),
        ('[{"a": "x}, {"a": "y"}, {"a": "z}]', "line 1: at byte 7 .*not closed"),
        ('[{"a": 1}]\n[{"a": 2}]', "line 2: .*more follows"),
        ("[]", "no row"),
        ('["a", "b"]', "a row is an object"),
    ],
)
def test_no_item_is_lost_to_a_broken_array(document, text, problem):
    with pytest.raises(rowmap.SourceError, match=problem):
        document(text, on_error="skip")


def test_arrays_in_a_folder_are_rows_only_where_nothing_else_is(tmp_path, cache):
    (folder := tmp_path / "rows").mkdir()
    (folder / "a.json").write_text('[{"n": 0}, {"n": 1}]')
    assert len(rowmap.ingest(folder, cache)) == 2
    (folder / "b.json").write_text('[{"n": 2}]')
    with pytest.warns(rowmap.RowmapWarning, match="already holds 1"):
        assert rowmap.ingest(folder, cache, append=True)[:]["n"].tolist() == [0, 1, 2]
    (folder / "c.jsonl").write_text('{"n": 7}\n')
    with pytest.warns(rowmap.RowmapWarning, match="passed over"):
        assert rowmap.ingest(folder, tmp_path / "lines")[:]["n"].tolist() == [7]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("key, path", [("data", ".data[]"), ("all rows", '."all rows"[]')])
def test_an_object_around_the_rows_names_their_list(document, indent, key, path):
    text = json.dumps({"version": "v2", "by": [{"n": 1}], key: ROWS * 9}, indent=indent)
    with pytest.raises(rowmap.SourceError, match=re.escape(f"jq -c '{path}'")):
        document(text)


def test_an_object_of_numbers_stays_one_row_with_a_warning(document):
    with pytest.warns(rowmap.RowmapWarning, match=re.escape("jq -c '.data[]'")):
        assert len(document('{"version": 1, "data": [{"x": 1}, {"x": 2}]}')) == 1


@pytest.mark.parametrize("orient, advice", [("columns", "()"), ("split", '(orient="split")')])
def test_the_advice_for_a_pandas_table_works(document, tmp_path, orient, advice):
    frame = pd.DataFrame({"x": [1, 2], "y": ["a", "b"]})
    with pytest.raises(rowmap.SourceError, match=re.escape(f"read_json{advice}")):
        document(frame.to_json(orient=orient, indent=2))
    again = pd.read_json(tmp_path / "rows.json", orient=orient)
    rows = document(again.to_json(orient="records", lines=True))
    assert columns_of(rows) == frame.to_dict("list")


@pytest.mark.parametrize("text", ['["a", "b"]', "[[1, 2], [3, 4]]", "[1, 2]\n[3, 4]\n"])
def test_items_that_are_no_objects_get_a_way_on(tmp_path, cache, text):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(rowmap.SourceError, match="jq -c '{data: "):
        rowmap.ingest(tmp_path / "a.json", cache)
