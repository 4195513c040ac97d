import gzip
import json
import math

import numpy as np
import pandas as pd
import pytest
from tables import columns_of

import rowmap


@pytest.fixture
def ingest(tmp_path):
    def run(content, name="rows.jsonl", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return rowmap.ingest(tmp_path / name, tmp_path / "cache", **options)

    return run


ROWS = [
    {"n": 1, "text": 'a "b"\n\\ é 😀', "ids": [], "meta": None, "big": 2**64 - 1, "x": 1},
    {"x": math.nan, "n": -(2**63), "ids": [1, 2], "meta": {"ok": True, "box": [[1, 2.5]]}},
    {"x": -math.inf, "text": "", "meta": {"box": []}, "clé": None, "big": 0},
]
COLUMNS = {
    "n": [1, -(2**63), None],
    "text": [ROWS[0]["text"], None, ""],
    "ids": [[], [1, 2], None],
    "meta.ok": [None, True, None],
    "meta.box": [None, [[1, 2.5]], []],
    "big": [2**64 - 1, None, 0],
    "x": [1, "NaN", -math.inf],
    "clé": [None] * 3,
}
TEXT = "".join(json.dumps(row) + "\n" for row in ROWS)
RAW = "".join(json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        RAW.rstrip(),
        TEXT.replace("\n", "\r\n"),
        "\n \t\n" + TEXT.replace("\n", "  \n\n"),
        "\ufeff" + TEXT.replace("\n", "\n\ufeff"),
        RAW.encode("utf-16"),
        gzip.compress(TEXT.encode()),
    ],
    ids=["plain", "raw", "crlf", "blank-lines", "joined-boms", "utf-16", "gzip"],
)
def test_any_spelling_gives_the_same_columns(ingest, content):
    assert columns_of(ingest(content, "no-telling-name")) == COLUMNS


def test_types_come_from_all_rows_however_the_file_is_cut(ingest):
    rows = [{"x": row, "y": "odd" if row % 2 else "even"} for row in range(3000)]
    rows[-1] |= {"x": 0.5, "late": [1]}
    dataset = ingest("\n".join(map(json.dumps, rows)), label="y", shard_size=4000)
    assert dataset.info()["shards"] > 10 and dataset.classes == ["even", "odd"]
    assert columns_of(dataset) == {
        "x": [row["x"] for row in rows],
        "label": [0, 1] * 1500,
        "late": [None] * 2999 + [[1]],
    }


def test_lists_are_ragged_unless_a_shape_is_given(ingest):
    text = '{"v": [1, 2], "y": 0}\n{"v": [3, null], "y": 1}\n'
    assert ingest(text, dtype="f32")["v"].kind == "ragged"
    tensor = ingest(text, shape=2, dtype="f32", label="y")["v"]
    np.testing.assert_array_equal(tensor, np.float32([[1, 2], [3, np.nan]]))


@pytest.mark.parametrize(
    "line, problem",
    [
        ('{"x": "7"}', 'field "x": it is text \\("7"\\), where other rows have a number'),
        ('{"x": [1]}', 'field "x": it is a list'),
        ('{"x": true}', 'field "x": it is a bool'),
        ('{"x": 1, "x": 2}', 'field "x": it is given twice'),
        ('{"x": 9007199254740993}', 'field "x": .* does not fit f64'),
        ('{"x": 1e999}', 'field "x": .* does not fit f64'),
        ('{"n": 123456789012345678901234}', 'field "n": .* does not fit i64'),
        ('{"s": "\\ud83d"}', 'field "s": .*surrogate'),
        ('{"x": 1', "ends where JSON needs a comma or }"),
        ('{"x": 007}', "where JSON needs a value; .*--on-error skip"),
        ("{'x': 1}", "a key in double quotes"),
        ('{"x": 1}{"x": 2}', "the end of the line"),
        ("7", "it is a number, and a row is an object"),
        ('{"x": ' + "[" * 100_000, "nested deeper than the limit of 64"),
        (b'{"s": "\xe9"}', "not UTF-8; .* --encoding"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_line_is_named_or_skipped(ingest, line, problem):
    good = b'{"x": 0.5, "n": 1, "s": "a"}\n'
    content = (
        good * 200 + b"\n" + (line if isinstance(line, bytes) else line.encode()) + b"\n" + good
    )
    with pytest.raises(rowmap.SourceError, match=f"rows.jsonl, line 202[,:] .*{problem}"):
        ingest(content, shard_size=2000)
    with pytest.warns(rowmap.RowmapWarning, match="1 bad row"):
        dataset = ingest(content, on_error="skip")
    assert columns_of(dataset) == {"x": [0.5] * 201, "n": [1] * 201, "s": ["a"] * 201}


def test_the_odd_row_is_the_bad_one_also_when_it_comes_first(ingest):
    with pytest.raises(rowmap.SourceError, match='line 1, field "x"'):
        ingest('{"x": "n/a"}\n{"x": 1}\n{"x": 2}\n')


@pytest.mark.parametrize(
    "content, problem",
    [
        (json.dumps(ROWS[0], indent=2), "spread over several lines"),
        ('{"tags": ["a"]}', "one object.*--format jsonl"),
        ("{}\n{}", "no row with a field"),
        (json.dumps({"map": dict.fromkeys(range(20_000), 1)}), 'field "map": .*more keys than'),
        (json.dumps(dict.fromkeys(range(20_000), 1)), "more keys than the limit of 16384"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_no_table_is_refused_even_when_skipping(ingest, content, problem):
    with pytest.raises(rowmap.SourceError, match=problem):
        ingest(content, "rows.json", on_error="skip")


@pytest.mark.parametrize(
    "line, warning",
    [
        ('{"Mass": 2, "y": "cat"}', '"mass" and "Mass" are two fields'),
        ('{"mass": 2, "y": "Cat"}', '"Cat" and "cat" are two classes'),
    ],
)
def test_names_that_are_nearly_one_come_with_a_warning(ingest, line, warning):
    with pytest.warns(rowmap.RowmapWarning, match=warning):
        ingest('{"mass": 1, "y": "cat"}\n' + line, label="y")


def test_another_encoding_can_be_named(ingest):
    assert ingest('{"s": "é"}'.encode("latin1"), encoding="latin1")[0] == {"s": "é"}


@pytest.mark.filterwarnings("error::rowmap.RowmapWarning")
def test_a_table_that_was_saved_as_one_object_names_the_way_to_save_it(ingest):
    advice, frame = 'orient="records", lines=True', pd.DataFrame({"x": [1, 2], "y": [3, 4]})
    for text in [frame.to_json(), frame.to_json(orient="index"), json.dumps(frame.to_dict("list"))]:
        with pytest.warns(rowmap.RowmapWarning, match=advice):
            assert len(ingest(text, "rows.json")) == 1
    for shape in [(20_000, 1), (10_000, 8)]:
        with pytest.raises(rowmap.SourceError, match=advice):
            ingest(pd.DataFrame(np.zeros(shape, int)).to_json(), "rows.json")
    records = ingest(frame.to_json(orient="records", lines=True))
    assert columns_of(records) == frame.to_dict("list")
    assert len(ingest('{"x": [1]}\n{"x": [2]}')) == 2
