"""Indexing, epochs, state, ownership of batches, fork, pickle and Ctrl-C."""

import gc
import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rowmap

DATA = np.arange(1000, dtype="f4").reshape(100, 10)


@pytest.fixture
def ds(from_arrays):
    return from_arrays(DATA, np.arange(100), shard_size=1500)


def order(batches):
    return [row for batch in batches for row in batch.indices.tolist()]


def test_indexing(ds):
    assert (len(ds), list(ds.columns), ds.classes) == (100, ["data", "label"], [])
    assert_array_equal(ds[-1]["data"], DATA[99], strict=True)
    assert ds[np.int32(5)]["label"] == 5
    for key in [
        np.s_[10:20],
        np.s_[90:500],
        np.s_[::-7],
        np.s_[5:2],
        [7, 7, -3],
        DATA[:, 0] > 70,
        [],
    ]:
        assert_array_equal(ds[key]["data"], DATA[key], strict=True)
        assert_array_equal(ds["data"][key], DATA[key], strict=True)
    assert [row["label"] for row in ds] == list(ds["label"]) == list(range(100))
    for index in 100, -101, 2**70, [0, 100], np.array([2**64 - 1], "u8"):
        with pytest.raises(IndexError, match="out of range for 100 rows"):
            ds[index]
    with pytest.raises(KeyError, match="labels"):
        ds["labels"]
    with pytest.raises(rowmap.OptionError):
        ds.take([1.5])


def test_a_slice_is_read_only_and_keeps_its_map_alive(ds):
    own = rowmap.open(ds.path)
    within, across = own[2:5]["data"], own[:]["data"]
    assert np.shares_memory(within, own[3:4]["data"])
    del own
    gc.collect()
    assert_array_equal(within, DATA[2:5])
    for values in within, across:
        with pytest.raises(ValueError):
            values.setflags(write=True)
    ds.take([2])["data"][:] = -1
    assert_array_equal(ds[2]["data"], DATA[2])


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_batch_belongs_to_its_holder(ds, shuffle):
    kept = []
    for number, batch in enumerate(ds.loader(8, shuffle=shuffle, epochs=5)):
        assert_array_equal(batch["data"], DATA[batch.indices])
        batch["data"] *= -1
        if number % 3 == 0:
            kept.append((batch["data"][1:], batch.indices[1:]))
    for values, rows in kept:
        assert_array_equal(values, -DATA[rows])


@pytest.mark.parametrize(
    ("last", "rank", "tail", "pad"),
    [
        ("keep", 0, [96, 99], 0),
        ("keep", 2, [98, 1], 1),
        ("pad", 1, [97, 0, 3, 6], 3),
        ("drop", 1, [85, 88, 91, 94], 0),
    ],
)
def test_the_last_batch(ds, last, rank, tail, pad):
    loader = ds.loader(4, last=last, rank=rank, world_size=3)
    batches = list(loader)
    assert len(batches) == len(loader) == 8 + (last != "drop")
    assert (batches[-1]["label"].tolist(), batches[-1].pad) == (tail, pad)


def test_epochs(ds):
    loader = ds.loader(30, shuffle=True, seed=1)
    peek = order([next(iter(loader))])
    first, second = order(loader), order(loader)
    assert first[:30] == peek
    assert first != second and sorted(first) == sorted(second)
    assert loader.epoch == 2
    assert order(ds.loader(30, shuffle=True, seed=2)) != second
    loader.set_epoch(1)
    assert order(loader) == second
    endless = iter(ds.loader(30, shuffle=True, seed=1, epochs=None))
    assert order(next(endless) for _ in range(8)) == first + second


def test_state_counts_delivered_batches_and_survives_set_epoch(ds):
    loader = ds.loader(10, shuffle=True, prefetch=8)
    batches = iter(loader)
    seen = order(next(batches) for _ in range(3))
    resumed = ds.loader(7, shuffle=True)
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    resumed.set_epoch(0)
    assert seen + order(resumed) == order(ds.loader(10, shuffle=True))
    assert len(order(resumed)) == 100


def test_a_state_from_other_data_or_another_order_is_refused(ds, from_arrays):
    state = ds.loader(10, shuffle=True).state_dict()
    others = {
        "seed": ds.loader(10, shuffle=True, seed=1),
        "order": ds.loader(10),
        "row count": ds.subset(range(50)).loader(10, shuffle=True),
        "dataset or view": from_arrays(DATA + 1).loader(10, shuffle=True),
    }
    for what, loader in others.items():
        with pytest.raises(rowmap.MismatchError, match=what):
            loader.load_state_dict(state)
    with pytest.raises(rowmap.Error, match="position"):
        ds.loader(10, shuffle=True).load_state_dict({**state, "position": 101})


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"rank": 2, "world_size": 2},
        {"shuffle": "yes"},
        {"seed": -1},
        {"last": "wrap"},
        {"threads": 0},
        {"window": 8},
        {"num_workers": 4},
        {"transforms": {"data": [len]}},
    ],
    ids=str,
)
def test_bad_options_are_named(ds, options):
    with pytest.raises(rowmap.UsageError, match=next(iter(options))):
        ds.loader(**options)


def test_pickles_keep_their_version_and_place(ds, tmp_path):
    loader = ds.loader(10, shuffle=True)
    batches = iter(loader)
    batch = next(batches)
    saved = pickle.dumps((ds, loader, batch))
    np.save(tmp_path / "other", np.zeros(3))
    rowmap.ingest(tmp_path / "other.npy", ds.path)
    old, resumed, copied = pickle.loads(saved)
    assert_array_equal(old["data"], DATA)
    assert order(resumed) == order(batches)
    assert (order([copied]), copied.pad) == (order([batch]), 0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_carries_on_by_itself(ds, from_arrays):
    expected = order(ds.loader(3, shuffle=True))
    for _ in range(10):
        batches = iter(ds.loader(3, shuffle=True, threads=4))
        seen = order([next(batches)])

        def child(batches=batches, seen=seen):
            assert seen + order(batches) == expected
            assert len(from_arrays(DATA + os.getpid())) == 100

        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(60)
        assert process.exitcode == 0
        assert seen + order(batches) == expected


def test_ctrl_c_stops_a_loop_that_never_returns_to_python(ds):
    script = f"""
import collections, rowmap
batches = iter(rowmap.open({str(ds.path)!r}).loader(10, epochs=None))
print(next(batches).pad, flush=True)
collections.deque(batches, 0)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as child:
        try:
            child.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(0.2)
            child.send_signal(signal.SIGINT)
            assert child.wait(60) == -signal.SIGINT
        finally:
            child.kill()


def test_a_column_as_an_array_is_the_callers_own(from_arrays):
    ds = from_arrays(DATA)
    np.asarray(ds["data"])[:] = 0
    assert_array_equal(ds["data"], DATA)


def test_common_slips_name_the_way_out(ds):
    with pytest.raises(rowmap.OptionError, match=r"\[0.8, 0.2\]"):
        ds.split(0.8)
    with pytest.raises(rowmap.OptionError, match="function of your own"):
        ds.loader(transforms={"data": [lambda x: x]})


def test_a_file_error_keeps_its_errno_in_a_pickle(tmp_path):
    with pytest.raises(FileNotFoundError) as raised:
        rowmap.ingest(tmp_path / "absent", tmp_path / "cache")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.errno, copy.path, str(copy)) == (2, tmp_path / "absent", str(raised.value))


def test_later_epochs_give_the_stored_values_also_from_shards_that_repeat(cache):
    data = np.arange(700 * 24, dtype=np.float32).reshape(700, 24)
    for part in data, data[:33], data:
        rows = {"data": part, "label": part[:, 0].astype(np.int16)}
        dataset = rowmap.ingest(rows, cache, append=True, shard_size="20KiB")
    data = np.concatenate([data, data[:33], data])
    for batch in dataset.select(["label", "data"]).loader(512, shuffle=True, epochs=50):
        assert np.array_equal(batch["data"], data[batch.indices])
        assert np.array_equal(batch["label"], data[batch.indices, 0])
