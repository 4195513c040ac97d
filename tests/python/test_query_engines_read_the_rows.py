"""DuckDB, polars and pyarrow read any dataset through its Arrow stream, and get its values."""

import gc
import re
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import duckdb
import every_kind
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rowmap

ROWS = 600
READERS = {
    "pyarrow": pa.table,
    "polars": lambda rows: pl.DataFrame(rows).to_arrow(),
    "duckdb": lambda rows: pa.table(duckdb.connect().sql("from rows")),
}
VIEWS = {
    "whole": lambda ds: ds,
    "range": lambda ds: ds.subset(slice(13, 377)),
    "scattered": lambda ds: rowmap.concat(ds, ds).subset(slice(None, None, -7)),
    "empty": lambda ds: ds.subset([]),
    "windows": lambda ds: ds.windows("tokens", 7),
}


@pytest.fixture(scope="module", params=["arrow", "parquet"])
def ds(request, tmp_path_factory):
    chats = [
        None if row % 9 == 0 else [{"role": "user", "words": ["a"] * (row % 3), "ok": row % 2 == 0}]
        for row in range(ROWS)
    ]
    columns = every_kind.columns(ROWS) | {"chat": chats}
    cache = tmp_path_factory.mktemp("queried") / "cache"
    return rowmap.ingest(columns, cache, label="label", store=request.param, shard_size="32KiB")


def expected(dataset):
    """Each column as a list: with class names for ids, and with an item's own shape."""
    if len(dataset) == 0:
        return dict.fromkeys(dataset.columns, [])
    batch = dataset[:]
    columns = every_kind.plain(batch)
    for name, column in dataset.columns.items():
        if column.classes:
            columns[name] = [column.classes[it] for it in columns[name]]
        elif column.kind == "tensor" and len(column.row_shape) > 1:
            columns[name] = batch[name].tolist()
    return columns


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("reader", READERS)
def test_every_kind_of_column_arrives(ds, reader, view):
    rows = VIEWS[view](ds)
    table = READERS[reader](rows)
    table.validate(full=True)
    assert table.column_names == list(rows.columns)
    assert table.to_pydict() == expected(rows)


def test_types_say_what_the_values_mean(ds):
    schema = pa.schema(ds)
    assert schema == pa.table(ds).schema
    assert {name: schema.field(name).type for name in ("data", "half", "flag", "mask")} == {
        "data": pa.list_(pa.list_(pa.float32(), 8), 4),
        "half": pa.list_(pa.float32(), 2),
        "flag": pa.bool_(),
        "mask": pa.list_(pa.bool_(), 3),
    }
    assert schema.field("label").type.value_type == pa.large_string()
    assert pl.DataFrame(ds)["data"].to_numpy().shape == (ROWS, 4, 8)
    stored = pa.table(ds.arrow_stream(class_ids=True, keep_f16=True))
    assert stored["label"].to_pylist() == ds[:]["label"].tolist()
    assert stored["half"].type == pa.list_(pa.float16(), 2)


def test_duckdb_groups_by_class_from_many_threads(ds):
    counts = Counter(expected(ds)["label"])

    def query(_):
        connection = duckdb.connect(config={"threads": 4})
        connection.register("ds", ds)
        return dict(connection.sql("select label, count(*) from ds group by 1").fetchall())

    assert dict(duckdb.sql("select label, count(*) from ds group by 1").fetchall()) == counts
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(query, range(8))) == [counts] * 8


def test_a_querys_rows_become_a_subset(ds):
    view = ds.subset(slice(None, None, -2))
    rows, batch = view.arrow_stream(row_numbers="row"), view[:]
    wanted = np.flatnonzero(batch["flag"] & (view["label"] == "dog"))
    found = duckdb.sql(
        "select a.row from rows a join rows b using (row) "
        "where a.flag and b.label = 'dog' order by 1"
    ).fetchnumpy()["row"]
    in_polars = pl.DataFrame(rows).filter("flag", label="dog")["row"]
    for numbers in found, in_polars, in_polars.to_arrow():
        assert view.subset(numbers).checksum() == view.subset(wanted).checksum()
    with pytest.raises(rowmap.UsageError, match="give row_numbers another name"):
        ds.arrow_stream(row_numbers="text")


@pytest.mark.parametrize("reader", READERS)
def test_half_floats_are_widened_wherever_they_are(reader, tmp_path):
    values = np.float32([[1.5, -2], [0.25, 3]])
    brain = rowmap.ingest({"data": values}, tmp_path / "brain", dtype="bf16")
    inner = pa.list_(pa.struct({"name": pa.string(), "score": pa.float16()}))
    spans = pa.array([[{"name": "a", "score": np.float16(0.5)}], []], inner)
    nested = rowmap.ingest(pa.table({"spans": spans}), tmp_path / "nested")
    assert brain["data"].dtype == rowmap.bfloat16
    assert "f16" in nested["spans"].nested_type
    assert READERS[reader](rowmap.zip(brain, nested)).to_pydict() == {
        "data": values.tolist(),
        "spans": [[{"name": "a", "score": 0.5}], []],
    }


def with_classes(cache, ids, classes, kind="tensor"):
    about = {"kind": kind, "dtype": "i32", "shape": [], "classes": classes}
    ids = pa.array(ids, pa.int32() if kind == "tensor" else pa.large_list(pa.int32()))
    field = pa.field("label", ids.type, metadata={"rowmap": str(about).replace("'", '"')})
    return rowmap.ingest(pa.table([ids], pa.schema([field])), cache)


@pytest.mark.filterwarnings("ignore::rowmap.RowmapWarning")
@pytest.mark.parametrize("reader", READERS)
def test_ids_become_names_only_where_that_loses_nothing(reader, tmp_path):
    def labels(*arguments):
        dataset = with_classes(tmp_path / "cache", *arguments)
        return READERS[reader](dataset)["label"].to_pylist()

    assert labels([1, -1, None, 0], ["a", "b"]) == ["b", None, None, "a"]
    assert labels([[1, 0], None, [-1]], ["a", "b"], "ragged") == [["b", "a"], None, [None]]
    assert labels([0, 1], ["crane", "crane"]) == [0, 1]
    with pytest.raises(Exception, match="row 2 of label: the id 7 has no name.*class_ids=True"):
        labels([[0, 1], [], [7]], ["a", "b"], "ragged")
    stream = rowmap.open(tmp_path / "cache").arrow_stream(class_ids=True)
    assert READERS[reader](stream)["label"].to_pylist() == [[0, 1], [], [7]]


def test_packed_fields_can_be_queried_by_name(read):
    rows = read("x,y,side\n1,2,up\n4,3,down\n5,6,up\n", label="side").arrow_stream(unpack=True)
    query = "select label, sum(data.x), max(data.y) from rows group by 1 order by 1"
    assert duckdb.sql(query).fetchall() == [("down", 4, 3), ("up", 6, 6)]
    assert pl.DataFrame(rows).unnest("data")["y"].to_list() == [2, 3, 6]


def mapped_ranges(folder):
    with open("/proc/self/maps") as maps:
        lines = [line for line in maps if str(folder) in line]
    return [range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in lines]


def values_address(array):
    """Of the buffer that holds its numbers, its dictionary's keys or its text."""
    return array.buffers()[-1].address


def test_rows_in_order_are_not_copied(cache):
    names = ["data", "pixels", "double", "count", "tokens", "boxes", "bag", "text", "blob", "label"]
    whole = every_kind.ingest(cache, 2000, shard_size="128KiB").select(names)
    tables = [pa.table(it) for it in (whole, rowmap.concat(whole.subset(slice(3, 400)), whole))]
    tables.append(pl.DataFrame(whole.select("data", "double")).to_arrow())
    scattered, values = pa.table(whole.subset(slice(None, None, 2))), tables[0].to_pydict()
    del whole
    gc.collect()
    shards = mapped_ranges(cache / "shards")

    def is_mapped(table):
        chunks = [chunk for column in table.columns for chunk in column.chunks]
        return {any(values_address(it) in shard for shard in shards) for it in chunks}

    assert tables[0]["data"].num_chunks > 1
    assert [is_mapped(it) for it in tables] == [{True}] * 3
    assert is_mapped(scattered) == {False}
    shutil.rmtree(cache)
    assert tables[0].to_pydict() == values


def test_a_batch_is_small_however_large_the_dataset_and_is_read_when_it_is_wanted(cache):
    huge = rowmap.ingest({"data": np.zeros((64, 1 << 16), np.uint8)}, cache)
    huge = huge.subset(slice(None, None, -1))
    for _ in range(30):
        huge = rowmap.concat(huge, huge)
    batch = pa.RecordBatchReader.from_stream(huge).read_next_batch()
    assert 0 < batch.nbytes <= 9 << 20


@pytest.mark.parametrize("reader", READERS)
def test_damage_is_an_error_and_not_a_short_table(reader, cache):
    data = np.arange(40_000, dtype=np.int64)
    rowmap.ingest({"data": data}, cache, shard_size="64KiB")
    for shard in (cache / "shards").iterdir():
        if (at := shard.read_bytes().find(data[30_000:30_004].tobytes())) >= 0:
            shard.chmod(0o644)
            with shard.open("r+b") as file:
                file.seek(at)
                file.write(b"\xff")
    ds = rowmap.open(cache)
    assert pa.RecordBatchReader.from_stream(ds).read_next_batch()["data"][5].as_py() == 5
    with pytest.raises(Exception, match=re.escape('is damaged, column "data", rows')):
        READERS[reader](ds)


def test_a_name_that_arrow_cannot_carry_is_refused(ds):
    with pytest.raises(rowmap.UsageError, match="rename that column"):
        pa.table(ds.rename("text", "a\0b"))


def test_other_takers_of_a_dataset_do_not_turn_to_the_stream(ds, tmp_path):
    view = ds.subset(slice(0, 50))
    for number, source in enumerate([view, iter([view])]):
        assert rowmap.ingest(source, tmp_path / str(number)).checksum() == view.checksum()
    some = view.select("label", "blob")
    assert pd.DataFrame(some).to_dict("records") == list(some)
    assert pa.array(some).to_pylist() == list(some)


@pytest.mark.parametrize("reader", READERS)
def test_an_added_column_is_null_where_it_was_not_computed(reader, cache):
    rowmap.ingest({"x": range(3)}, cache).subset([2, 0]).add_columns({"y": ["two", "zero"]})
    table = READERS[reader](rowmap.open(cache))
    assert table.to_pydict() == {"x": [0, 1, 2], "y": ["zero", None, "two"]}
