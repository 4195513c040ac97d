"""An open dataset keeps its rows, whatever happens to the path by which it was opened."""

import os
import pickle
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
from refusals import exit_code, fork, run

import rowmap

ROWS = [*range(600)]


def make(cache, rows=ROWS):
    rowmap.ingest({"data": rows}, cache, shard_size=1000)


def another(cache):
    make(cache, [-row for row in ROWS])


def rows_of(ds):
    return np.ravel(ds["data"]).tolist()


def repoint():
    another("runs/other")
    os.unlink("latest")
    os.symlink("runs/other", "latest")


def rename_and_replace(folder):
    os.rename(folder, f"{folder}.old")
    another("runs/cache")


def rename_both():
    os.rename("runs/cache", "runs/renamed")
    os.rename("runs", "earlier")


ACCIDENTS = {
    "chdir": lambda: os.chdir("runs"),
    "link repointed": repoint,
    "link removed": lambda: os.unlink("latest"),
    "folder replaced": lambda: rename_and_replace("runs/cache"),
    "parent replaced": lambda: rename_and_replace("runs"),
    "folder and parent renamed": rename_both,
}


@pytest.fixture(autouse=True)
def latest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make("runs/cache")
    os.symlink("runs/cache", "latest")


@pytest.mark.parametrize("access", ["mmap", "pread"])
@pytest.mark.parametrize("accident", ACCIDENTS)
def test_a_dataset_and_its_pickles_keep_their_rows(tmp_path, accident, access):
    ds = rowmap.open("latest", access=access)
    assert ds[0]["data"] == 0
    earlier = pickle.dumps(ds)
    ACCIDENTS[accident]()
    for it in [pickle.loads(earlier), pickle.loads(pickle.dumps(ds)), ds]:
        assert rows_of(it) == ROWS and it.path == tmp_path / "latest"
        assert it.verify().warnings == [] and len(it.info().ingests) == 1
    ds.checksum()
    (record,) = tmp_path.glob("[re]*/*/meta/*.checksum")
    assert rows_of(rowmap.open(record.parent.parent)) == ROWS


def move_far_away():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    # The first has a descriptor of its folder. The last has none, nor any of its shards.
    first, *_others, renamed, lost = [rowmap.open("latest", access="pread") for _ in range(20)]
    assert rows_of(_others[0]) == rows_of(renamed) == ROWS
    earlier = pickle.dumps(first)
    os.rename("runs", "walks")
    assert rows_of(renamed) == ROWS
    os.renames("walks/cache", "archive/2020/cache")
    another("runs/cache")

    def read():
        assert rows_of(first) == ROWS

    assert exit_code(fork(read)) == 0
    assert rows_of(pickle.loads(pickle.dumps(first))) == ROWS
    for ds in [lost, pickle.loads(earlier)]:
        with pytest.raises(rowmap.CorruptError, match="moved, replaced or removed"):
            rows_of(ds)
    shutil.rmtree("runs/cache")
    os.rename("archive/2020/cache", "runs/cache")
    assert rows_of(lost) == ROWS


def test_a_move_to_another_folder_is_followed_or_named(tmp_path):
    run(move_far_away, tmp_path)


def test_a_copy_at_the_same_path_will_do():
    ds = rowmap.open("latest")
    sent = pickle.dumps(ds)
    shutil.copytree("runs/cache", "copy")
    shutil.rmtree("runs")
    Path("latest").unlink()
    os.rename("copy", "latest")
    assert rows_of(pickle.loads(sent)) == rows_of(ds) == ROWS
