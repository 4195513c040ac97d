"""With `key=`, a program's rows are made once, and only the key says whether they have changed."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import replay
from tables import columns_of

import rowmap


class Untouchable:
    def __getattribute__(self, name):
        raise AssertionError(f"the rows were asked for {name}")


def rows(*numbers):
    return ({"x": number, "kind": "cat"} for number in numbers)


def numbers(dataset):
    return columns_of(dataset)["x"]


def snapshot(cache):
    return {path: path.stat().st_mtime_ns for path in [cache, *cache.rglob("*")]}


@pytest.mark.parametrize("store", ["arrow", "parquet"])
@pytest.mark.parametrize("again", [Untouchable, list, type(None), lambda: {"x": 7}])
def test_the_same_key_touches_neither_the_rows_nor_the_cache(cache, store, again):
    rowmap.ingest(rows(1, 2), cache, key="v1", store=store)
    before = snapshot(cache)
    assert numbers(rowmap.ingest(again(), cache, key="v1", store=store, threads=1)) == [1, 2]
    assert snapshot(cache) == before


@pytest.mark.parametrize(
    "change", [{"key": "v2"}, {"key": ""}, {"key": None}, {"label": "kind"}, {"store": "parquet"}]
)
def test_another_key_or_option_writes_again(cache, change):
    rowmap.ingest(rows(1), cache, key="v1")
    assert numbers(rowmap.ingest(rows(2), cache, **{"key": "v1"} | change)) == [2]
    assert numbers(rowmap.ingest(rows(3), cache, key="v1")) == [3]


def test_a_new_key_for_equal_rows_is_recorded(cache):
    rowmap.ingest(rows(1), cache, key="v1")
    rowmap.ingest(rows(1), cache, key="v2")
    assert numbers(rowmap.ingest(Untouchable(), cache, key="v2")) == [1]


def test_labels_and_like_count_as_they_do_for_files(cache, tmp_path):
    np.save(tmp_path / "y.npy", [5])
    like = rowmap.ingest({"x": np.zeros(1, "i2")}, tmp_path / "like").path
    options = dict(key="v1", labels=tmp_path / "y.npy", like=like)
    rowmap.ingest({"x": [1]}, cache, **options)
    assert rowmap.ingest(Untouchable(), cache, **options)[0]["label"] == 5
    np.save(tmp_path / "y.npy", [6])
    assert rowmap.ingest({"x": [1]}, cache, **options)[0]["label"] == 6
    rowmap.ingest({"x": np.zeros(1, "i4")}, like)
    assert rowmap.ingest({"x": [1]}, cache, **options)["x"].dtype == np.int32


@pytest.mark.parametrize("lost", ["shards/*", "meta/*.provenance"])
def test_a_cache_that_has_lost_a_file_is_written_again(cache, lost):
    rowmap.ingest(rows(1), cache, key="v1")
    next(cache.glob(lost)).unlink()
    assert numbers(rowmap.ingest(rows(2), cache, key="v1")) == [2]


def test_a_failed_ingest_does_not_claim_its_key(cache):
    rowmap.ingest(rows(1), cache, key="v1")
    with pytest.raises(ZeroDivisionError):
        rowmap.ingest(({"x": 1 // it} for it in (1, 0)), cache, key="v2")
    assert numbers(rowmap.ingest(Untouchable(), cache, key="v1")) == [1]
    assert numbers(rowmap.ingest(rows(2), cache, key="v2")) == [2]


def test_a_key_is_appended_once(cache, cli):
    for day in range(4):
        rowmap.ingest(rows(day), cache, key=f"day {day}", append=True)
    for day in range(4):
        with pytest.warns(rowmap.RowmapWarning, match=f'already holds the key "day {day}"'):
            dataset = rowmap.ingest(Untouchable(), cache, key=f"day {day}", append=True)
    assert numbers(dataset) == [0, 1, 2, 3]
    assert 'key      "day 3"' in cli("info", cache).stdout
    with pytest.warns(rowmap.RowmapWarning, match=r"appended \(3\) are no longer"):
        assert numbers(rowmap.ingest(rows(0), cache, key="day 0")) == [0]


def test_the_key_moves_with_the_cache_and_is_nothing_that_release_1_refuses(cache, tmp_path):
    rowmap.ingest(rows(1), cache, key="v1")
    moved = shutil.move(cache, tmp_path / "moved")
    rowmap.gc(moved)
    info = rowmap.ingest(Untouchable(), moved, key="v1").info()
    assert (info["status"], info["ingests"][0]["key"]) == ("unknown", "v1")
    assert "key" not in info["ingests"][0]["options"]
    assert replay.index(moved)["features"] == {"read": [], "write": []}


def test_files_take_no_key_but_an_open_dataset_does(cache, tmp_path):
    np.save(tmp_path / "x.npy", [1])
    for source in tmp_path / "x.npy", [str(tmp_path / "x.npy")]:
        with pytest.raises(rowmap.UsageError, match="a key is for rows from a program"):
            rowmap.ingest(source, cache, key="v1")
    assert not cache.exists()
    dataset = rowmap.ingest(tmp_path / "x.npy", tmp_path / "whole")
    rowmap.ingest(dataset, cache, key="v1")
    assert columns_of(rowmap.ingest(Untouchable(), cache, key="v1")) == {"data": [1]}
    with pytest.raises(rowmap.OptionError, match="key"):
        rowmap.ingest(rows(1), cache, key=1)


RANK = """
import os, sys, rowmap
import rowmap._program  # The other user may not be able to read Python's own files.
def rows():
    print("made", flush=True)
    yield {"x": int(sys.stdin.readline())}
if os.getuid() == 0 and sys.argv[3:]:
    os.setuid(65534)
print("ready", flush=True)
try:
    print(rowmap.ingest(rows(), sys.argv[1], key=sys.argv[2])[0]["x"])
except rowmap.FileError as error:
    print(error)
"""


def rank(*arguments):
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    process = subprocess.Popen([sys.executable, "-c", RANK, *arguments], **pipes)
    assert process.stdout.readline() == "ready\n"
    return process


def test_one_rank_writes_and_the_others_wait_for_it(cache):
    with rank(cache, "v1") as first:
        assert first.stdout.readline() == "made\n"
        with rank(cache, "v1") as second, rank(cache, "v1") as third:
            assert first.communicate("7\n", timeout=60)[0] == "7\n"
            for other in second, third:
                other.stdin.close()
                assert other.stdout.read() == "7\n"


def test_a_read_only_cache_is_fresh_or_says_why_not():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        cache = Path(folder, "cache")
        rowmap.ingest(rows(7), cache, key="v1")
        for path in [cache, *cache.rglob("*")]:
            path.chmod(0o555)
        with rank(cache, "v1", "as a user") as same, rank(cache, "v2", "as a user") as other:
            assert same.stdout.read() == "7\n"
            assert 'stale: it was made by a program, with the key "v1"' in other.stdout.read()
