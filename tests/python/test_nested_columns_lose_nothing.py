"""Lists of text, uneven lists, maps and JSON's objects come back as they went in."""

import json
import math
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from nested_rows import chats, every_type, exactly, write_lines

import rowmap

STORES = pytest.mark.parametrize("store", ["arrow", "parquet"])


def kinds(dataset):
    return {name: column.kind for name, column in dataset.columns.items()}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def save(table, path):
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=170)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, 170)
    return path


@STORES
@pytest.mark.parametrize("source", ["rows.parquet", "rows.arrow", None])
def test_rows_are_what_pyarrow_gives(tmp_path, cache, store, source):
    table = every_type(500).slice(3)
    rows = save(table, tmp_path / source) if source else table
    ds = rowmap.ingest(rows, cache, store=store, shard_size=30_000)
    assert set(kinds(ds).values()) == {"nested"} and ds.info().shards > 2
    expected = table.to_pylist()
    assert list(ds) == expected
    order = [496, 0, 250, 0, 17]
    assert ds[order]["deep"] == [expected[row]["deep"] for row in order]
    assert ds[:].nulls["words"].tolist() == [row["words"] is None for row in expected]
    assert list(rowmap.open(cache, access="pread")) == expected
    shards = [cache / "shards" / it.name for it in (cache / "shards").iterdir()]
    read = pq.read_table if store == "parquet" else lambda path: pa.ipc.open_file(path).read_all()
    stored = [row for shard in shards for row in read(shard)["deep"].to_pylist()]
    assert sorted(exactly(stored)) == sorted(exactly(table["deep"].to_pylist()))


@pytest.mark.parametrize(
    ("item", "values"),
    [
        (pa.dictionary(pa.int8(), pa.string()), ["a", None, "a"]),
        (pa.string_view(), ["longer than twelve bytes", None]),
        (pa.binary_view(), [b"\xff"]),
        (pa.list_view(pa.string()), [["a"], None, []]),
        (pa.list_(pa.string(), 2), [["a", None], None]),
        (pa.float16(), [None]),
        (pa.timestamp("s", "Europe/Oslo"), [1_700_000_000]),
        (pa.timestamp("ns"), [1, datetime(2000, 1, 1)]),
        (pa.duration("ns"), [1, 1000]),
        (pa.time32("s"), [3661]),
        (pa.date64(), [date(2000, 1, 2)]),
        (pa.decimal256(30, 2), [Decimal("1.10")]),
        (pa.struct([]), [{}, None]),
        (pa.map_(pa.int32(), pa.string_view()), [[(1, "a"), (1, "b")]]),
    ],
)
@STORES
def test_any_encoding_of_a_value_gives_that_value(tmp_path, cache, item, values, store):
    kind = pa.list_(pa.struct({"name": pa.string(), "value": item}))
    table = pa.table({"x": pa.array([[{"name": "n", "value": it} for it in values], []], kind)})
    ds = rowmap.ingest(save(table, tmp_path / "rows.arrow"), cache, store=store)
    assert list(ds) == table.to_pylist()


@pytest.mark.parametrize("item", [pa.month_day_nano_interval(), pa.decimal256(50, 2)])
def test_a_type_that_no_column_holds_is_refused_and_can_be_dropped(tmp_path, cache, item):
    kind = pa.list_(pa.struct({"name": pa.string(), "odd": item}))
    table = pa.table({"id": [1], "x": pa.array([[{"name": "n"}]], kind)})
    path = save(table, tmp_path / "rows.arrow")
    with pytest.raises(rowmap.SourceError, match='field "x.*of type.*--drop'):
        rowmap.ingest(path, cache)
    assert rowmap.ingest(path, cache, drop="x.odd")[0]["x"] == [{"name": "n"}]
    assert list(rowmap.ingest(path, cache, drop="x").columns) == ["id"]


@STORES
def test_depth_has_a_limit(tmp_path, cache, store):
    def table(depth):
        value = "a"
        for level in range(depth):
            value = {"m": value} if level % 2 != depth % 2 == level % 3 else [value]
        return pa.table({"id": [1], "x": [[value]]})

    assert list(rowmap.ingest(table(23), cache, store=store)) == table(23).to_pylist()
    with pytest.raises(rowmap.SourceError, match="deeper than the limit of 24.*--drop"):
        rowmap.ingest(table(24), cache)
    deep = table(55).to_pylist()
    assert list(rowmap.ingest(write_lines(tmp_path / "a.jsonl", deep), cache, store=store)) == deep


@STORES
def test_chats_come_back_exactly_at_any_thread_count(tmp_path, store):
    rows = chats(1500)
    path = write_lines(tmp_path / "chats.jsonl", rows)
    shards = []
    for threads in 1, 3:
        cache = tmp_path / f"cache{threads}"
        ds = rowmap.ingest(path, cache, store=store, shard_size=60_000, threads=threads)
        shards.append(sorted(it.name for it in (cache / "shards").iterdir()))
    assert shards[0] == shards[1] and len(shards[0]) > 2
    assert exactly(ds["messages"]) == exactly(row["messages"] for row in rows)
    calls = "tool_calls?: [{name: text, arguments: json}]"
    assert calls in ds["messages"].nested_type and "loss?: bool" in ds["messages"].nested_type


@pytest.mark.parametrize(
    ("values", "stored"),
    [
        ([{"a": 1}, {}], "{a?: i64}"),
        ([{"a": 1}, {"a": None}], "{a: i64}"),
        ([{"a": 1}, {"a": None}, {}], "{a?: json}"),
        ([{"a": 1, "c": 3}, {"a": 1, "b": 2, "c": 3}], "{a: i64, b?: i64, c: i64}"),
        ([{"a": 1, "b": 2}, {"b": 2, "a": 1}], "json"),
        ([{f"key{at}": at} for at in range(300)], "json"),
        ([{}, None], "json"),
        ([1, 2.5, float("inf")], "number"),
        ([1, 1.0], "json"),
        ([2**53 + 1, 0.5], "json"),
        ([2**64 - 1, 0], "u64"),
        ([2**64 - 1, -1], "json"),
        ([-(10**40)], "json"),
        ([-0.0, 1e-320], "f64"),
        (["1", 1, True, None, ["1"], {"1": '"\n\u2028😀'}], "json"),
        ([[], [[]], None], "[[null]]"),
    ],
)
def test_json_keeps_what_tells_its_values_apart(read, values, stored):
    rows = [{"x": [{"name": "n", "value": it}]} for it in values] * 2
    ds = read(lines(rows))
    assert exactly(ds) == exactly(rows)
    assert ds["x"].nested_type == f"[{{name: text, value: {stored}}}]"


def test_a_large_batch_shares_equal_strings_and_no_others(cache):
    words = ["", "\0", "é", "a" * 16, "a" * 17, *map(str, range(700))]
    rows = [[{"role": "user", "word": words[row % len(words)]}] for row in range(5000)]
    order = range(4999, -1, -1)
    batch = rowmap.ingest(pa.table({"x": rows}), cache)[list(order)]["x"]
    assert batch == [rows[row] for row in order]
    assert len({id(turn["role"]) for (turn,) in batch}) < 500


def test_nan_and_a_repeated_key_read_as_in_python(read):
    text = '{"x": [{"a": NaN, "b": "s"}, {"a": 1, "a": "t"}]}\n' * 2
    first, second = read(text)[0]["x"]
    assert math.isnan(first["a"]) and second == {"a": "t"}


def test_what_ragged_columns_can_hold_stays_in_them(read):
    objects = [{"box": [1, 2, 3, 4], "id": 1, "name": "cat"}]
    text = lines([{"objects": objects, "qa": {"text": ["a"], "start": [3]}}] * 2)
    assert kinds(read(text)) == {"objects": "nested", "qa.text": "nested", "qa.start": "ragged"}
    flat = read(text, drop=["objects.name", "qa"])
    assert kinds(flat) == {"objects.box": "ragged", "objects.id": "ragged"}
    assert read(text, drop="objects.box")[0]["objects"] == [{"id": 1, "name": "cat"}]


@pytest.mark.parametrize(
    "odd", [[[1, 2, 3]], [[1, 2], None], [[]], [[1, "two"]], [[1, 2**70]], [[1, 2], 3]]
)
def test_one_late_irregular_row_makes_a_list_nested(read, odd):
    rows = [{"x": [[1, 2], [3, 4]]}] * 600 + [{"x": odd}]
    assert exactly(read(lines(rows), shard_size=3_000)) == exactly(rows)
    # Told to skip bad rows, it takes the few irregular ones for bad, as release 1 did.
    with pytest.warns(rowmap.RowmapWarning, match="--keep|does not fit"):
        skipped = read(lines(rows), on_error="skip")
    assert (len(skipped), kinds(skipped)) == (600, {"x": "ragged"})
    assert exactly(read(lines(rows), on_error="skip", keep="x")) == exactly(rows)


def test_lists_that_are_mostly_uneven_are_no_bad_rows(read):
    rows = [{"x": [[0.5] * length]} for length in range(1, 9)]
    assert list(read(lines(rows), on_error="skip")) == rows


def test_a_null_among_integers_needs_keep_unless_it_is_a_member(read):
    rows = [{"id": 0, "x": [1, None]}] * 2
    with pytest.raises(rowmap.SourceError, match="list holds a null.*--keep"):
        read(lines(rows))
    assert list(read(lines(rows), keep="x")) == rows
    rows = [{"x": [{"a": 1}, {"b": 2}]}] * 2
    assert list(read(lines(rows))) == rows


@pytest.mark.parametrize(
    ("values", "kept"),
    [
        ([4, "1/2", 7.50, True, None], ["4", "1/2", "7.5", "true", None]),
        ([1, 2**70], ["1", str(2**70)]),
        (["plain", [{"type": "text"}], "more", 3], None),
        ([{"a": 1}, {"b": [2]}, "none"], None),
        ([["a"], ["b"], "c"], None),
    ],
)
def test_a_field_of_mixed_types_is_whole_when_it_is_kept(tmp_path, cache, values, kept):
    path = write_lines(tmp_path / "a.jsonl", [{"id": 0, "x": it} for it in values])
    with pytest.raises(rowmap.SourceError, match='field "x"'):
        rowmap.ingest(path, cache)
    assert list(rowmap.ingest(path, cache, keep="x")["x"]) == (kept or values)
    more = write_lines(tmp_path / "b.jsonl", [{"id": 1, "x": 5}] * 2)
    assert rowmap.ingest(more, cache, append=True)[-1]["x"] == ("5" if kept else 5)


def test_a_bad_row_among_chats_is_skipped_alone(read):
    good = lines(chats(4, seed=3))
    text = good + '{"id": 9, "messages": "hello"}\n{"messages": [{"role": "\\ud800"}]}\n{\n' + good
    with pytest.raises(rowmap.SourceError, match='line 5.*"messages": it is text.*a list'):
        read(text)
    with pytest.warns(rowmap.RowmapWarning, match="3"):
        assert list(read(text, on_error="skip")) == chats(4, seed=3) * 2


def test_an_object_with_very_many_keys_is_one_column(read):
    rows = [{"id": row, "counts": {f"w{row}-{at}": at for at in range(9000)}} for row in range(2)]
    ds = read(lines(rows))
    assert kinds(ds) == {"id": "tensor", "counts": "nested"} and list(ds) == rows


@STORES
def test_an_append_may_bring_new_keys_and_old_shards_can_be_repaired(tmp_path, cache, store):
    first = [{"x": [{"role": "user", "n": 1}], "words": ["a"]}] * 2
    second = [{"x": [{"role": "tool", "name": "f", "n": "one"}, {"role": None}], "words": []}] * 2
    third = [{"x": [], "words": None}] * 2
    for number, rows in enumerate([first, second, third]):
        path = write_lines(tmp_path / f"{number}.jsonl", rows)
        ds = rowmap.ingest(path, cache, store=store, append=number > 0)
    rows = first + second + third
    assert exactly(ds) == exactly(rows) and ds[[3, 0]]["x"] == [rows[3]["x"], rows[0]["x"]]
    whole = rowmap.ingest(write_lines(tmp_path / "all.jsonl", rows), tmp_path / "whole")
    assert ds.checksum() == whole.checksum()
    assert exactly(rowmap.ingest(cache, tmp_path / "copy")) == exactly(rows)
    for shard in list((cache / "shards").iterdir()):
        shard.unlink()
    rowmap.repair(cache)
    assert exactly(rowmap.open(cache)) == exactly(rows)
    other = write_lines(tmp_path / "other.jsonl", [{"x": ["text"], "words": ["a"]}] * 2)
    with pytest.raises(rowmap.Error, match='type of column "x"'):
        rowmap.ingest(other, cache, append=True)


def test_like_keeps_a_column_nested_and_a_member_dropped(tmp_path, cache):
    turn = {"role": "a", "calls": [{"x": 1}]}
    train = [{"shape": [[1], [2, 3]], "turns": [turn]}] * 2
    test = [{"shape": [[1, 2]], "turns": [turn | {"calls": [{"y": 2}]}]}] * 2
    rowmap.ingest(write_lines(tmp_path / "a.jsonl", train), cache, drop="turns.calls")
    ds = rowmap.ingest(write_lines(tmp_path / "b.jsonl", test), tmp_path / "test", like=cache)
    assert ds[0] == {"shape": [[1, 2]], "turns": [{"role": "a"}]}


def test_files_may_differ_inside_a_nested_column(tmp_path, cache):
    parts = [[[]], [[{"role": "a", "n": 1}]], [None], [[{"role": "b", "name": "f", "n": 2.5}]]]
    for number, part in enumerate(parts):
        save(pa.table({"x": part}), tmp_path / f"part{number}.parquet")
    ds = rowmap.ingest(tmp_path / "part*.parquet", cache)
    assert exactly(ds["x"]) == exactly(row for part in parts for row in part)
    save(pa.table({"x": [["word"]]}), tmp_path / "part9.parquet")
    with pytest.raises(rowmap.SourceError, match=r'field "x.*part9.*--drop'):
        rowmap.ingest(tmp_path / "part*.parquet", cache)


def test_a_nested_column_can_be_the_label_but_not_a_part_of_it(read):
    text = lines([{"id": 1, "spans": [{"tag": "PER", "at": 3}]}] * 2)
    assert read(text, label="spans")[0] == {"id": 1, "label": [{"tag": "PER", "at": 3}]}
    with pytest.raises(rowmap.SourceError, match="one nested column"):
        read(text, label="spans.at")
    with pytest.raises(rowmap.SourceError, match="one value a row"):
        read(text, categorical="spans.tag")


def test_class_names_inside_are_kept(tmp_path, cache, cli):
    datasets = pytest.importorskip("datasets")
    names = datasets.ClassLabel(names=["cat", "dog"])
    part = {"name": datasets.Value("string"), "kinds": datasets.List(names)}
    features = datasets.Features({"image": {"objects": datasets.List({"id": names, "part": part})}})
    objects = [{"id": 1, "part": {"name": "ear", "kinds": [0, -1]}}]
    source = datasets.Dataset.from_list([{"image": {"objects": objects}}], features)
    source.to_parquet(tmp_path / "rows.parquet")
    ds = rowmap.ingest(tmp_path / "rows.parquet", cache)
    ds.export(tmp_path / "out.parquet")
    for it in ds, rowmap.ingest(tmp_path / "out.parquet", tmp_path / "again"):
        column = it["image.objects"]
        assert column[0] == objects
        assert column.nested_classes == {"id": ["cat", "dog"], "part.kinds": ["cat", "dog"]}
    assert "classes of part.kinds: cat, dog" in cli("info", cache).stdout
