"""Ingest redoes only what changed, appends, shares a cache, and leaves readers alone."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
import spec_reader

import rowmap
from rowmap import _native

SMALL = {"shard_size": 2000}


def rows(number):
    return np.arange(400, dtype="i4").reshape(-1, 4) + 1000 * number


@pytest.fixture
def source(tmp_path):
    """A folder of eight files, each of which is a part at the small shard size."""
    (tmp_path / "source").mkdir()
    for number in range(8):
        np.save(tmp_path / f"source/{number}.npy", rows(number))
    return tmp_path / "source"


def written(cache):
    """Each shard, and what tells whether it has been written again."""
    return {(path.name, path.stat().st_ctime_ns) for path in (cache / "shards").iterdir()}


def status(cache):
    info = rowmap.open(cache).info()
    return f"{info.status} {info.get('reason', '')}".strip()


def test_only_a_changed_file_is_redone(source, cache):
    rowmap.ingest(source, cache, **SMALL)
    before = written(cache)
    rowmap.ingest(source, cache, **SMALL)
    assert written(cache) == before
    np.save(source / "3.npy", rows(30)[:50])
    (source / "5.npy").unlink()
    dataset = rowmap.ingest(source, cache, **SMALL)
    assert before < written(cache) and len(written(cache) - before) == 1
    assert dataset.checksum() == rowmap.ingest(source, cache.with_name("anew")).checksum()


def test_an_interrupted_ingest_resumes(source, cache, cli):
    job = _native.Ingest([source], cache, SMALL)
    for part in job.parts()[:5]:
        _native.run_part(part)
    job.close()
    with pytest.raises(rowmap.CacheError, match="has not finished"):
        rowmap.open(cache)
    finished = written(cache)
    # A receipt whose shard is gone, and a receipt that is damaged, count for nothing.
    receipts = sorted(cache.glob("meta/*.receipt"))
    lost = json.loads(receipts[0].read_text().splitlines()[1])["shards"][0]["name"]
    (cache / f"shards/{lost}.arrow").unlink()
    os.truncate(receipts[1], 30)
    done = cli("ingest", source, "-o", cache, "--shard-size", "2000")
    assert "wrote 5 parts, and found 3 finished" in done.stderr
    assert len(written(cache) & finished) == 3
    assert np.array_equal(rowmap.open(cache)["data"], np.concatenate([rows(n) for n in range(8)]))


def test_an_edit_that_keeps_the_size_and_time_is_noticed(source, cache):
    rowmap.ingest(source, cache)
    about = (source / "0.npy").stat()
    while (source / "0.npy").stat().st_ctime_ns == about.st_ctime_ns:
        np.save(source / "0.npy", rows(9))
        os.utime(source / "0.npy", ns=(about.st_atime_ns, about.st_mtime_ns))
    assert np.array_equal(rowmap.ingest(source, cache)[:100]["data"], rows(9))


def test_an_edit_straight_after_an_ingest_is_noticed(tmp_path, cache):
    for number in range(20):
        np.save(tmp_path / "x.npy", rows(number))
        assert np.array_equal(rowmap.ingest(tmp_path / "x.npy", cache)["data"], rows(number))


def test_info_says_fresh_stale_or_gone_and_a_moved_cache_opens(source, cache, tmp_path):
    expected = rowmap.ingest(source, cache).checksum()
    cache = cache.rename(tmp_path / "moved")
    assert status(cache) == "fresh"
    np.save(source / "9.npy", rows(9))
    assert status(cache) == f"stale {source}/9.npy is new"
    np.save(source / "4.npy", rows(4)[:1])
    assert status(cache) == f"stale {source}/4.npy has changed"
    (source / "2.npy").unlink()
    assert status(cache) == f"stale {source}/2.npy is gone"
    shutil.rmtree(source)
    assert status(cache) == "sources_gone"
    assert rowmap.checksum(cache) == expected


@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_append_adds_each_file_once(source, cache, store):
    first = rowmap.ingest(source / "0.npy", cache, store=store)
    before = written(cache)
    for _ in range(2):
        with pytest.warns(rowmap.RowmapWarning, match="already holds"):
            dataset = rowmap.ingest(source, cache, append=True)
        assert dataset.checksum() == rowmap.ingest(source, cache.with_name("whole")).checksum()
    assert before < written(cache)
    assert (len(first), status(cache), dataset.info().store) == (100, "fresh", store)


@pytest.mark.filterwarnings("error::rowmap.RowmapWarning")
def test_an_ingest_that_leaves_appended_rows_out_says_so(source, cache):
    files = [source / "0.npy", source / "1.npy"]
    rowmap.ingest(files[0], cache)
    rowmap.ingest(files[1], cache, append=True)
    with pytest.warns(rowmap.RowmapWarning, match=r"appended \(100\) are no longer"):
        assert len(rowmap.ingest(files[0], cache)) == 100
    rowmap.ingest(files[1], cache, append=True)
    assert len(rowmap.ingest(files, cache)) == 200


def test_append_puts_new_classes_last_and_takes_nulls(cache):
    rowmap.ingest({"x": [1, 2], "y": ["dog", "cat"]}, cache, label="y")
    with pytest.warns(rowmap.RowmapWarning, match="come last"):
        more = rowmap.ingest({"x": [None, 4], "y": ["ant", "dog"]}, cache, label="y", append=True)
    assert [(row["x"], more.classes[row["label"]]) for row in more] == [
        (1, "dog"),
        (2, "cat"),
        (None, "ant"),
        (4, "dog"),
    ]
    assert more.classes == ["cat", "dog", "ant"]


@pytest.mark.parametrize(
    ("more", "options"),
    [
        ({"data": np.zeros((2, 5), "i4")}, {}),
        ({"data": np.full((2, 4), 0.5)}, {}),
        ({"other": rows(0)}, {}),
        ({"data": rows(0), "extra": range(100)}, {}),
        ({"data": rows(0)}, {"store": "parquet"}),
    ],
)
def test_an_append_that_does_not_fit_changes_nothing(source, cache, more, options):
    expected = rowmap.ingest(source, cache).checksum()
    with pytest.raises(rowmap.Error):
        rowmap.ingest(more, cache, append=True, **options)
    assert rowmap.checksum(cache) == expected


def test_a_copy_of_a_cache_keeps_its_choices(tmp_path):
    (tmp_path / "train.libsvm").write_text("1 0:1 3:2\n")
    (tmp_path / "test.libsvm").write_text("1 1:5\n")
    train = rowmap.ingest(tmp_path / "train.libsvm", tmp_path / "train")
    copy = rowmap.ingest(train, tmp_path / "copy", store="parquet")
    test = rowmap.ingest(tmp_path / "test.libsvm", tmp_path / "test", like=copy)
    assert np.asarray(test["data"]).tolist() == [[0, 5, 0, 0]]


def together(*commands):
    """Runs commands at once, and returns what each wrote to stderr."""
    pipes = dict(stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    running = [subprocess.Popen([sys.executable, "-m", "rowmap", *it], **pipes) for it in commands]
    notes = [process.communicate(timeout=120)[1] for process in running]
    assert [process.returncode for process in running] == [0] * len(commands), notes
    return notes


def test_of_many_processes_one_builds(source, cache):
    notes = together(*[["ingest", source, "-o", cache]] * 6)
    assert sum("is fresh" in note for note in notes) == 5
    assert rowmap.verify(cache).rows == 800


def test_appends_at_once_all_arrive(source, cache):
    together(*[["ingest", source / f"{n}.npy", "-o", cache, "--append"] for n in range(6)])
    assert sorted(np.asarray(rowmap.open(cache)["data"])[::100, 0]) == list(range(0, 6000, 1000))


@pytest.mark.parametrize("command", [rowmap.gc, rowmap.repair, None])
def test_a_writer_waits_for_the_one_before(source, cache, command):
    rowmap.ingest(source / "0.npy", cache)
    job = _native.Ingest([source], cache, SMALL)
    for part in job.parts():
        _native.run_part(part)
    command = command or (lambda cache: rowmap.ingest(source, cache, **SMALL))
    waiting = threading.Thread(target=command, args=[cache])
    waiting.start()
    waiting.join(0.2)
    assert waiting.is_alive() and len(rowmap.open(cache)) == 100
    job.commit()
    waiting.join()
    assert rowmap.verify(cache).rows == 800


def test_readers_stay_on_their_version_until_gc(source, cache, cli):
    old = rowmap.ingest(source, cache, **SMALL)
    pickled, expected = pickle.dumps(old), rowmap.checksum(cache)
    np.save(source / "3.npy", rows(30))
    new = rowmap.ingest(source, cache, **SMALL)
    assert old.checksum() == pickle.loads(pickled).checksum() == expected != new.checksum()

    strangers = ["notes.txt", "shards/mine.arrow", f"shards/{'0' * 32}.txt", "meta/a.sidecar"]
    for name in [*strangers, "meta/rowmap-tmp-left"]:
        (cache / name).write_text("12345")
    sizes = {path: path.stat().st_size for path in cache.rglob("*") if path.is_file()}
    counted = rowmap.gc(cache, dry_run=True)
    assert all(path.exists() for path in sizes)
    freed = json.loads(cli("gc", cache, "--json").stdout)
    gone = [size for path, size in sizes.items() if not path.exists()]
    assert (freed["files"], freed["bytes"]) == (counted.files, counted.bytes) == (5, sum(gone))
    assert all((cache / name).exists() for name in strangers)
    assert len(list(cache.glob("shards/*"))) == len(spec_reader.read_index(cache)["shards"]) + 2
    assert new.verify().ok and rowmap.gc(cache).files == 0

    # What is mapped stays readable, and the rest is an error that says why.
    assert old.checksum() == expected
    with pytest.raises(rowmap.CorruptError, match="gc"):
        pickle.loads(pickled).checksum()
