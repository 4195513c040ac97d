"""No size or option aborts, panics or hangs, and a request past memory is a clear error."""

import subprocess
import sys
from pathlib import Path

import capped
import numpy as np
import pyarrow as pa
import pytest

import rowmap
from rowmap import metrics as M
from rowmap import transforms as T

EXTREMES = Path(__file__).with_name("extremes.py")
GROUPS = ["loader", "views", "class-ids", "images", "ingest", "command", "nested"]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture
def ds(cache):
    return rowmap.ingest({"label": np.arange(100) % 3}, cache)


@linux_only
@pytest.mark.slow
@pytest.mark.parametrize("limit", [[], ["400"]], ids=["unlimited", "400 MiB"])
@pytest.mark.parametrize("group", GROUPS)
def test_every_extreme_value_works_or_raises(tmp_path, group, limit):
    command = [sys.executable, EXTREMES, tmp_path, group, *limit]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds, big: big[:], r"\d PiB of memory for \d+ rows; read fewer rows"),
        (lambda ds, big: big.split([0.5, 0.5]), "8.0 PiB of memory for a random split.*subset"),
        (lambda ds, big: big.loader(balance="label"), "16.0 PiB of memory for balancing"),
        (lambda ds, big: list(big.loader(2**45)), "a batch of .*; lower batch_size"),
        (lambda ds, big: list(ds.loader(2**38, last="pad")), 'TiB.*or use last="keep"'),
    ],
)
def test_a_request_past_memory_says_how_much_and_what_to_do(ds, call, message):
    with pytest.raises(rowmap.UsageError, match=f"cannot allocate .*{message}"):
        call(ds, rowmap.mix([ds], [1], 2**50))


MANY_COLUMNS = """
    half = rowmap.ingest({f"c{at}": np.full(50_000, at, "u1") for at in range(100)}, "cache")
    ds = rowmap.concat(half, half)
"""


@pytest.mark.slow
def test_a_copy_of_many_small_columns_takes_little_more_than_its_values(tmp_path):
    """They have 10 MB, and finding all their cells at once would take 160."""
    code = "print([int(column[-1]) for column in ds[:].values()] == list(range(100)))"
    assert capped.run(code, 100, tmp_path, MANY_COLUMNS) == "True\n"


@pytest.mark.parametrize(("last", "sizes"), [("keep", [34]), ("exact", [33]), ("drop", [])])
def test_a_batch_may_be_of_any_size_above_the_rows(ds, last, sizes):
    loader = ds.loader(sys.maxsize, last=last, shuffle=True, rank=2, world_size=3)
    assert [len(batch["label"]) for batch in loader] == sizes
    assert (loader.batch_size, len(loader), loader.epoch) == (sys.maxsize, len(sizes), 1)


def test_a_huge_class_id_is_a_class_like_any_other(cache):
    ds = rowmap.ingest({"label": np.repeat([0, 2**62], [90, 10])}, cache)
    halves = ds.split([0.5, 0.5], stratify="label")
    assert [(half["label"] == 2**62).sum() for half in halves] == [5, 5]
    assert 30 < (next(iter(ds.loader(100, balance="label")))["label"] == 0).sum() < 70
    confusion = M.ConfusionMatrix()
    confusion.update([0, 2**24 - 1, 0], [0, 2**24 - 1, 2**24 - 1])
    assert confusion.recall() == 0.75
    assert confusion.recall(None)[[0, 1, -1]].tolist() == [1, 0, 0.5]


def test_a_list_of_transforms_may_be_of_any_length(ds):
    steps = [T.Cast("u8"), T.Cast("f64"), T.Cast("i16")] * 3000
    assert ds.take([1, 2], transforms={"label": steps})["label"].tolist() == [1, 2]


def test_a_batch_that_is_transformed_in_several_spans_is_whole(ds):
    steps = [T.OneHot(2**16), T.Cast("f64")]
    hot = ds.take(range(100), transforms={"label": steps})["label"]
    assert np.argwhere(hot).tolist() == [[row, row % 3] for row in range(100)]


def test_an_arrow_column_that_is_nested_too_deep_is_refused(cache):
    values = pa.array([1])
    for _ in range(1000):
        values = pa.ListArray.from_arrays([0, 1], values)
    for source in pa.table({"x": values}), {"x": values}:
        with pytest.raises(rowmap.UsageError, match="nested over 64 deep"):
            rowmap.ingest(source, cache)


FAR_AHEAD = """
import os, resource, sys, time
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import rowmap
endless = rowmap.mix([rowmap.open(sys.argv[1])], [1], 10**7)
with open("/proc/self/statm") as statm:
    used = int(statm.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20),) * 2)
batches = iter(endless.loader(2, threads=64, prefetch=65536))
next(batches)
time.sleep(1)
print(sum(len(next(batches)["x"]) for _ in range(200)))
"""


@linux_only
@pytest.mark.slow
def test_threads_and_prefetch_shrink_to_fit_the_memory(cache):
    ds = rowmap.ingest({"x": np.zeros((2, 1 << 20), "u1")}, cache)
    done = subprocess.run([sys.executable, "-c", FAR_AHEAD, ds], capture_output=True, text=True)
    assert done.stdout == "400\n", done.stderr


NO_THREADS = """
import os, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["RUST_MIN_STACK"] = str(1 << 50)
import rowmap
ds = rowmap.open(sys.argv[1])
assert sum(len(batch["label"]) for batch in ds.loader(8, threads=4)) == 100
try:
    ds.checksum()
except rowmap.UsageError as error:
    print(error)
"""


def test_where_no_thread_can_start_a_loader_works_and_other_calls_say_so(ds):
    done = subprocess.run([sys.executable, "-c", NO_THREADS, ds], capture_output=True, text=True)
    assert done.stdout.startswith("cannot start a thread"), done.stderr
