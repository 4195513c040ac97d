"""A path need not be UTF-8, and a name never reaches the terminal as anything but text."""

import json
import os
import pickle
import subprocess
import sys
import warnings

import pytest

import rowmap
from rowmap.mxnet import io

ODD = os.fsdecode(b"caf\xe9")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, which holds two tables. No name in it is UTF-8."""
    (folder := tmp_path / ODD).mkdir()
    monkeypatch.chdir(folder)
    (folder / f"{ODD}1.csv").write_text("1,0\n2,1\n")
    (folder / f"{ODD}2.csv").write_text("3,1\n")
    return folder


def command(*words):
    done = subprocess.run([sys.executable, "-m", "rowmap", *words], capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


@pytest.mark.parametrize("source", [".", "*.csv", f"{ODD}?.csv", f"../{ODD}/{ODD}{{1,2}}.csv"])
def test_a_pattern_finds_every_file(folder, tmp_path, source):
    for _ in "made", "fresh":
        ds = rowmap.ingest(source, tmp_path / f"{ODD}.rowmap", label=1)
        assert (ds[:]["data"].tolist(), ds.info().status) == ([[1], [2], [3]], "fresh")


def test_a_pattern_tells_such_names_apart(folder, cache):
    for other in os.fsdecode(b"caf\xe8"), "caf\U0010ffe9":
        (folder / f"{other}1.csv").write_text("9,9\n")
    assert len(rowmap.ingest(f"{ODD}*.csv", cache)) == 3
    assert len(rowmap.ingest("caf\U0010ffe9*.csv", cache)) == 1


def test_every_command_takes_it(folder):
    cache = f"{ODD}:cache"
    command("ingest", f"{ODD}1.csv", "-o", cache, "--label", "1")
    command("ingest", f"{ODD}2.csv", "-o", cache, "--append")
    command("ingest", f"{ODD}2.csv", "-o", f"{ODD}.like", "--like", cache)
    for words in "info", "head", "stats", "verify", "checksum", "repair", "gc":
        command(words, cache)
        json.loads(command(words, cache, "--json").splitlines()[0])
    scores = command("eval", f"{cache}:label", f"{cache}:label", "--json")
    assert json.loads(scores) == {"accuracy": 1.0}
    for extension in "csv", "npz", "parquet", "arrow":
        command("export", cache, "-o", f"{ODD}.out.{extension}")
        assert len(rowmap.ingest(f"{ODD}.out.{extension}", ODD + extension, label="label")) == 3


def test_python_takes_it(folder):
    ds = rowmap.ingest(f"{ODD}1.csv", ODD, labels=f"{ODD}1.csv", label_shape=2)
    assert ds.path == folder / ODD and ds[1]["label"].tolist() == [2, 1]
    assert pickle.loads(pickle.dumps(ds.subset([1])))[0]["data"].tolist() == [2, 1]
    assert len(rowmap.ingest(ds, f"{ODD}.copy")) == 2
    assert len(rowmap.ingest({"x": [1]}, f"{ODD}.rows")) == 1
    next(iter((folder / ODD).rglob("*.arrow"))).unlink()
    with pytest.raises(rowmap.CorruptError) as damage:
        rowmap.verify(ODD)
    assert damage.value.path.is_relative_to(folder / ODD)
    rowmap.repair(ODD)
    assert rowmap.verify(ODD).rows == 2
    with pytest.raises(rowmap.NotFoundError) as missing:
        rowmap.ingest(f"{ODD}.missing", "other")
    assert missing.value.path.name == f"{ODD}.missing"


def test_an_image_list_takes_it_as_its_root(folder):
    (folder / "a.pgm").write_bytes(b"P5 1 1 255\n\7")
    (folder / "images.lst").write_text("0\t1\ta.pgm\n")
    ds = rowmap.ingest("images.lst", ODD, root=folder)
    assert ds[0]["data"].endswith(b"\7") and ds.info().status == "fresh"


def test_mxnets_iterators_take_it(folder):
    sizes = {"data_shape": 2, "batch_size": 3, "cache_dir": folder / ODD}
    (batch,) = io.CSVIter(data_csv=f"{ODD}1.csv;{ODD}2.csv", **sizes)
    assert batch.data[0].tolist() == [[1, 0], [2, 1], [3, 1]]
    (folder / f"{ODD}.svm").write_text("0 1:5\n" * 3)
    (batch,) = io.LibSVMIter(data_libsvm=f"{ODD}.svm?indexing_mode=1", **sizes)
    assert batch.data[0].asnumpy().tolist() == [[5, 0]] * 3


def test_a_warning_carries_no_escapes(tmp_path, cache):
    (dogs := tmp_path / "pets/dog").mkdir(parents=True)
    (dogs / "a.pgm").write_bytes(b"P5 1 1 255\n\0")
    for name in "b\x1b[2J.png", "c\x9b\u202e\r.txt":
        (dogs / name).write_text("x")
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        rowmap.ingest(dogs.parent, cache, on_error="skip")
    text = "".join(str(it.message) for it in said)
    assert text.isprintable() and r"b\x1b[2J.png" in text and r"c\x9b\u202e\r.txt" in text
