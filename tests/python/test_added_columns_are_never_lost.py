"""No ingest, `gc` or `repair` loses an added column in silence, and damage to one is noticed."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import spec_reader
from blake3 import blake3

import rowmap

pytestmark = pytest.mark.filterwarnings("error")
VALUES = [None if row % 3 == 0 and row >= 20 else row * 2 for row in range(60)]


def write(path, rows):
    path.write_text("x\n" + "".join(f"{row}\n" for row in rows))
    return path


seen = []


def double(batch):
    seen.extend(batch["data"].ravel().tolist())
    return {"y": batch["data"].ravel().astype(int) * 2}


def add(view):
    seen.clear()
    return view.add_columns(double, key="k", batch_size=10)


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "a.csv", range(60))


@pytest.fixture(params=["arrow", "parquet"])
def store(request):
    return request.param


@pytest.fixture
def cache(tmp_path, source, store):
    """Its added column has consecutive rows, listed rows, and rows with no value."""
    ds = rowmap.ingest(source, tmp_path / "cache", store=store)
    add(ds.subset([row for row, value in enumerate(VALUES) if value is not None]))
    return ds.path


def values(cache):
    return [row["y"] for row in rowmap.open(cache)]


def path_of(cache, entry):
    return next((cache / "shards").glob(entry["name"] + ".*"))


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_an_ingest_of_the_same_rows_keeps_them(cache, source, store, tmp_path):
    before = (cache / "rowmap.index").stat().st_ino
    assert rowmap.ingest(source, cache, store=store).info().status == "fresh"
    assert (cache / "rowmap.index").stat().st_ino == before
    rowmap.ingest(source, cache, store="parquet" if store == "arrow" else "arrow", shard_size=64)
    rowmap.gc(cache)
    assert values(cache) == VALUES and rowmap.verify(cache).ok
    longer = rowmap.ingest([source, write(tmp_path / "b.csv", [60, 61])], cache)
    assert values(cache) == [*VALUES, None, None]
    add(longer)
    assert seen == [*range(21, 60, 3), 60, 61]


@pytest.mark.parametrize("rows", [[*range(59), 7], range(59), range(-1, 60)])
def test_an_ingest_of_other_rows_is_refused_with_a_way_out(cache, source, rows, cli):
    write(source, rows)
    for ingest in source, {"data": np.array(rows, "f4")[:, None]}:
        with pytest.raises(rowmap.Error, match=r'lose the added column "y".*rowmap drop-columns'):
            rowmap.ingest(ingest, cache)
    assert values(cache) == VALUES
    cli("drop-columns", cache, "y")
    assert len(rowmap.ingest(source, cache)) == len(rows)


def test_a_refused_ingest_is_not_done_twice(cache, source, cli):
    with pytest.raises(rowmap.Error, match="lose the added column"):
        rowmap.ingest(write(source, [7]), cache)
    cli("drop-columns", cache, "y")
    assert "wrote 0 parts, and found 1 finished" in cli("ingest", source, "-o", cache).stderr


def test_a_map_into_the_cache_is_refused_too(cache, tmp_path):
    other = rowmap.ingest({"x": np.arange(60)}, tmp_path / "other")
    with pytest.raises(rowmap.Error, match='lose the added column "y"'):
        other.map(lambda batch: batch, cache)


def test_a_cache_that_is_made_from_itself_takes_them_in(cache):
    with pytest.warns(UserWarning, match="is now ingested"):
        ds = rowmap.ingest(cache, cache, shard_size=64)
    assert values(cache) == VALUES and not ds.info().added


def test_appends_keep_them_and_the_record_of_the_sources(cache, tmp_path):
    for number in range(3):
        add(rowmap.ingest(write(tmp_path / f"{number}.csv", [60 + number]), cache, append=True))
    rowmap.gc(cache)
    flip(path_of(cache, spec_reader.read_index(cache)["shards"][0]))
    assert rowmap.repair(cache).shards_rebuilt == 1
    assert values(cache) == list(range(0, 126, 2))
    assert len(rowmap.open(cache).info().ingests) == 4


@pytest.mark.parametrize("spoil", [flip, os.remove])
def test_a_lost_index_comes_back_with_them(cache, source, spoil):
    index = (cache / "rowmap.index").read_bytes()
    spoil(cache / "rowmap.index")
    with pytest.raises(rowmap.Error, match="run `rowmap repair` first"):
        rowmap.ingest(source, cache)
    assert rowmap.repair(cache).index_restored and (cache / "rowmap.index").read_bytes() == index


def test_a_damaged_provenance_does_not_lose_them(cache, source):
    for path in (cache / "meta").glob("*.provenance"):
        flip(path)
    with pytest.raises(rowmap.CorruptError) as raised:
        rowmap.verify(cache)
    assert len(raised.value.report.damage) == 2
    rowmap.ingest(source, cache)
    assert values(cache) == VALUES and rowmap.verify(cache).ok


@pytest.mark.parametrize("spoil", [flip, os.remove])
@pytest.mark.parametrize("which", ["consecutive", "scattered", "list"])
def test_damaged_values_are_discarded_only_on_request(cache, spoil, which):
    shards = spec_reader.read_index(cache)["groups"][0]["shards"]
    placed = shards[1 if which == "consecutive" else 2]
    path = path_of(cache, placed["at"]["listed"] if which == "list" else placed["shard"])
    spoil(path)
    for read in rowmap.verify, values:
        with pytest.raises(rowmap.CorruptError) as raised:
            read(cache)
        assert raised.value.path == path
    assert raised.value.rows == (range(10, 20) if which == "consecutive" else range(60))
    assert len(np.asarray(rowmap.open(cache)["data"])) == 60
    with pytest.raises(rowmap.Error, match='rows of "y" are damaged.*--discard'):
        rowmap.repair(cache)
    with pytest.warns(UserWarning, match="null until add_columns"):
        assert rowmap.repair(cache, discard=True).rows_discarded == placed["shard"]["rows"]
    assert rowmap.verify(cache).ok
    add(rowmap.open(cache))
    assert len(seen) == VALUES.count(None) + placed["shard"]["rows"]
    assert values(cache) == list(range(0, 120, 2))


def test_a_missing_shard_is_computed_again_and_the_null_row_is_rebuilt(cache):
    group = spec_reader.read_index(cache)["groups"][0]
    flip(path_of(cache, group["null"]))
    assert rowmap.repair(cache).shards_rebuilt == 1 and values(cache) == VALUES
    os.remove(path_of(cache, group["shards"][0]["shard"]))
    add(rowmap.open(cache).subset(range(20)))
    assert seen == list(range(10)) and values(cache) == VALUES


FORGERIES = {
    "a feature": lambda index, group: index["features"]["write"].clear(),
    "two columns are named": lambda index, group: group["columns"][0].update(name="data"),
    "all its columns are dropped": lambda index, group: group.update(dropped=["y"]),
    "one null row": lambda index, group: group.pop("null"),
    "not distinct rows": lambda index, group: group["shards"][1].update(at={"from": 9}),
    "rows of the cache": lambda index, group: group["shards"][1].update(at={"from": 2**64 - 1}),
    "row 20, which is taken": lambda index, group: group["shards"][1].update(at={"from": 11}),
}


@pytest.mark.parametrize("message", FORGERIES)
def test_a_group_that_breaks_a_rule_is_refused(cache, message):
    index = spec_reader.read_index(cache)
    FORGERIES[message](index, index["groups"][0])
    text = f"rowmap index 1\n{json.dumps(index)}\n".encode()
    (cache / "rowmap.index").write_bytes(text + blake3(text).hexdigest().encode() + b"\n")
    with pytest.raises(rowmap.CorruptError, match=re.escape(message)):
        values(cache)


def test_a_tag_keeps_the_columns_of_its_version(cache, source):
    ds = rowmap.open(cache)
    ds.tag("whole")
    view = rowmap.open(cache, tag="whole").subset([21, 3]).add_columns({"z": [1, 2]})
    view.tag("two")
    rowmap.open(cache).drop_columns("y", "z")
    rowmap.ingest(write(source, [7]), cache)
    rowmap.gc(cache)
    assert [row["y"] for row in rowmap.open(cache, tag="whole")] == VALUES
    assert [(row["y"], row["z"]) for row in rowmap.open(cache, tag="two")] == [(None, 1), (6, 2)]
    assert rowmap.verify(cache).ok
    with pytest.raises(rowmap.Error, match="with no tag"):
        add(rowmap.open(cache, tag="two"))


@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_golden_caches_keep_their_added_columns_and_tags(store, tmp_path):
    golden = Path(__file__).parents[1] / "golden/amended"
    cache = shutil.copytree(golden / store, tmp_path / store)
    versions = [rowmap.open(cache, tag=tag) for tag in [None, "plain", "range", "list"]]
    _, plain, middle, listed = versions
    assert dict(plain[8]) == {"n": 8} and list(middle[:]["half"]) == [1, 1.5, 2, 2.5]
    assert list(listed[:]["n"]) == [7, 1, 4] and list(listed["word"]) == ["seven", "é", None]
    assert [it.checksum() for it in versions] == (golden / "checksums.txt").read_text().split()
    rowmap.verify(cache)
