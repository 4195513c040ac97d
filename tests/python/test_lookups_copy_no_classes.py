"""Columns, views, batches and loaders share their classes, however many there are."""

import pickle
import subprocess
import sys

import pytest

import rowmap
from rowmap import transforms as T

# A copy of these classes takes over 1 MiB, so 300 of each object would take gigabytes.
HOLD_MANY = """
import resource, sys
import rowmap

ds = rowmap.open(sys.argv[1])

def objects():
    view = rowmap.concat(ds.subset([3, 1]), ds.rename("x", "y").rename("y", "x").subset([2]))
    column, loader = view["label"], view.select("label").loader(2, threads=1)
    assert column[0] == 3 and (column == "00003").tolist() == [True, False, False]
    return view, column, ds.columns, loader, next(iter(loader))

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10

objects()
before = peak()
held = [objects() for _ in range(300)]
print(peak() - before)
"""


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    rows = {"label": [f"{it:05}" for it in range(20_000)], "x": range(20_000)}
    return rowmap.ingest(rows, tmp_path_factory.mktemp("classes") / "cache", label="label")


@pytest.mark.skipif(sys.platform != "linux", reason="it counts in Linux's units")
def test_many_lookups_take_little_memory(ds):
    done = subprocess.run([sys.executable, "-c", HOLD_MANY, ds], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 30


def test_the_classes_are_there_when_asked_for(ds):
    column = pickle.loads(pickle.dumps(ds.subset([1]).rename("label", "y")["y"]))
    assert column.classes == ds.classes and len(ds.classes) == 20_000
    assert ds.take([5], transforms={"label": [T.OneHot(6)]})["label"].argmax() == 5
