"""Single rows, the sweep of a first epoch and the row-major copy change only how fast rows come."""

import itertools
import pickle

import every_kind
import numpy as np
import pytest

import rowmap
from rowmap import transforms as T


def assert_same(ours, theirs):
    assert list(ours) == list(theirs)
    for name, value in theirs.items():
        assert type(ours[name]) is type(value), name
        if isinstance(value, np.ndarray | np.generic):
            np.testing.assert_array_equal(ours[name], value, strict=True)
        else:
            assert ours[name] == value, name


def overwrite(cache, old, new):
    """Changes stored bytes in place, under any map of them."""
    [path] = [it for it in (cache / "shards").iterdir() if old in it.read_bytes()]
    with open(path, "r+b") as file:
        file.seek(file.read().index(old))
        file.write(new)


def test_a_single_row_is_that_row_of_a_scan_in_every_view(cache, tmp_path):
    whole = every_kind.ingest(cache, 400, shard_size="16KiB")
    whole.subset(slice(0, 200)).add_columns({"added": np.arange(200.0)})
    ds = rowmap.open(cache)
    ds = ds.select(name for name in ds.columns if name != "bag")
    bits = np.arange(1200, dtype=np.uint16).view(rowmap.bfloat16).reshape(400, 3)
    halves = rowmap.ingest({"three": bits, "one": bits[:, 0].copy()}, tmp_path / "bf16")
    views = [ds, ds.split([0.7, 0.3])[0], rowmap.concat(ds, ds.subset([5, 3])), halves]
    for view in [*views, rowmap.zip(ds, halves)]:
        rows = list(view)
        for _ in range(2):
            for number, row in enumerate(rows):
                assert_same(view[number], row)
        assert all(view._rows.read(number) for number in range(len(view)))
        assert_same(view[np.int64(-1)], rows[-1])
        assert_same(pickle.loads(pickle.dumps(view))[3], rows[3])
        for number in len(view), -len(view) - 1, 2**70:
            with pytest.raises(rowmap.OutOfRangeError):
                view[number]


def test_a_single_row_belongs_to_its_holder(from_arrays):
    ds = from_arrays(np.arange(400.0).reshape(100, 4))
    for number in range(100):
        ds[number]["data"][:] = -1
    assert [ds[number]["data"][0] for number in range(100)] == list(range(0, 400, 4))


def test_a_single_row_is_checked_however_many_came_before_it(from_arrays):
    data = np.random.default_rng(0).random((4000, 16), np.float32)
    cache = from_arrays(data).path
    overwrite(cache, data[3000].tobytes(), bytes(4))
    ds = rowmap.open(cache)
    assert all((ds[number]["data"] == data[number]).all() for number in range(2000))
    for _ in range(2):
        with pytest.raises(rowmap.CorruptError) as error:
            ds[3000]
        assert 3000 in error.value.rows


def test_a_small_take_is_that_of_a_list_in_every_view(from_arrays):
    rng = np.random.default_rng(0)
    ds = from_arrays(rng.random((900, 3, 5), np.float32), np.arange(900), shard_size="16KiB")
    for _ in range(20):
        ds.take(range(900))
    views = [ds, ds.subset(slice(50, 800)), ds.split([0.7, 0.3])[1], ds.select("label", "data")]
    for view in views:
        draws = rng.integers(0, len(view), (70, 9))
        # The short path declines for as long as a sample is due, which the public call then takes.
        assert any(view.take(rows) and view._rows.take(rows) for rows in draws[:10])
        for rows in [*draws, draws[:, 0], draws[0].astype("i4"), -1 - draws[0], draws[0, :0]]:
            ours, theirs = view.take(rows), view.take(rows.tolist())
            assert_same(ours, theirs)
            assert type(ours) is type(theirs) and (ours.pad, ours.nulls) == (0, {})
            np.testing.assert_array_equal(ours.indices, theirs.indices, strict=True)
            assert ours["data"].flags.writeable and not np.shares_memory(ours.indices, rows)
        with pytest.raises(rowmap.OutOfRangeError):
            view.take(np.array([0, len(view)]))
        with pytest.raises(rowmap.OptionError):
            view.take(draws)


def test_takes_share_no_memory(from_arrays):
    data = np.random.default_rng(0).random((4000, 64), np.float32)
    ds, orders = from_arrays(data), [np.arange(at, 4000, 20) for at in range(20)]
    for _ in range(2):
        taken = [ds.take(rows)["data"] for rows in orders]
        assert all((it == data[rows]).all() for it, rows in zip(taken, orders, strict=True))


def test_a_shuffle_verifies_ahead_and_reports_damage_only_at_its_rows(from_arrays):
    data = np.random.default_rng(0).random((8000, 128), np.float32)
    cache = from_arrays(data).path
    options = dict(shuffle=True, threads=1)
    loader = rowmap.open(cache).loader(32, **options)
    steps = np.concatenate([loader.rows_at(step) for step in range(len(loader))]).argsort() // 32
    # The step at which each row's block, or a neighbouring one, is first touched.
    touched = np.lib.stride_tricks.sliding_window_view(np.pad(steps, 8), 17).min(axis=1)
    row = touched.argmax()
    assert touched[row] > 10

    batches = iter(loader)
    for _ in range(10):
        next(batches)
    overwrite(cache, data[row].tobytes(), bytes(4))
    # Its block was verified while it was still good.
    assert len(list(batches)) == len(loader) - 10

    delivered = []
    with pytest.raises(rowmap.CorruptError) as error:
        delivered.extend(rowmap.open(cache).loader(32, **options))
    assert row in error.value.rows and len(delivered) >= touched[row]


def scalars(rows):
    rng = np.random.default_rng(0)
    types = ["f4", "u1", "i8", "f2", "?", "f8", "i2"] * 3
    columns = {
        f"x{at}": (rng.random(rows) * 200 - 1).astype("i8").astype(it)
        for at, it in enumerate(types)
    }
    columns["x0"] = rng.random(rows, np.float32)
    columns["count"] = [None if at % 7 == 0 else at for at in range(rows)]
    return columns | {"pair": rng.random((rows, 2)), "text": [str(at) for at in range(rows)]}


@pytest.mark.parametrize("threads", [1, 3])
def test_many_scalar_columns_come_the_same_from_their_copy(cache, threads):
    ds = rowmap.ingest(scalars(3000), cache, shard_size="64KiB")
    steps = {"x1": [T.ZeroToOne()]}
    for view in ds, rowmap.concat(ds.split([0.6, 0.4])[0], ds.subset([7, 7])):
        loader = view.loader(300, shuffle=True, transforms=steps, threads=threads, epochs=2)
        for batch in list(loader):
            taken = view.take(batch.indices, transforms=steps)
            assert_same(batch, taken)
            assert_same(batch.nulls, taken.nulls)


def test_the_copy_is_made_only_within_cache_size(cache):
    columns = scalars(3000)
    rowmap.ingest(columns, cache)
    loaders = [
        rowmap.open(cache, cache_size=size).loader(100, shuffle=True, threads=1)
        for size in ("1MiB", "200KiB")
    ]
    assert [len(list(loader)) for loader in loaders] == [30, 30]
    overwrite(cache, columns["x0"][:4].tobytes(), np.full(4, -1, "f4").tobytes())
    assert [min(batch["x0"].min() for batch in it) == -1 for it in loaders] == [False, True]


def test_the_copy_is_left_out_if_all_workers_together_have_no_room(cache):
    columns = scalars(3000)
    ds = rowmap.ingest(columns, cache)
    options = dict(shuffle=True, threads=1, epochs=None)
    passes = [iter(ds.loader(1000, _worker=(0, workers), **options)) for workers in (2, 2**32)]
    assert [len(list(itertools.islice(it, 5))) for it in passes] == [5, 5]
    overwrite(cache, columns["x0"][:64].tobytes(), np.full(64, -1, "f4").tobytes())
    assert [next(it)["x0"].min() == -1 for it in passes] == [False, True]


def test_damage_in_a_scalar_column_is_still_reported(cache):
    columns = scalars(3000)
    rowmap.ingest(columns, cache)
    overwrite(cache, columns["x0"][2000:2004].tobytes(), bytes(4))
    with pytest.raises(rowmap.CorruptError, match="x0"):
        list(rowmap.open(cache).loader(2, shuffle=True))
