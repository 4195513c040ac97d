"""`shuffle="sticky"`. What it shares with block order is tested beside that."""

import warnings

import numpy as np
import pytest

import rowmap

pytestmark = pytest.mark.filterwarnings("error::rowmap.RowmapWarning")

STICKY = {"shuffle": "sticky", "block_rows": 4, "window": 32}


def epoch(loader):
    return np.concatenate([it.indices[: len(it.indices) - it.pad] for it in loader])


# Part of a run, a whole one, a whole one and a few rows, and several with a short one.
@pytest.mark.parametrize("rows", [300, 1024, 1031, 3500])
@pytest.mark.parametrize("last", ["keep", "pad", "exact"])
def test_a_rank_has_the_same_rows_in_another_order(from_arrays, rows, last):
    ds, shares = from_arrays(np.arange(rows)), []
    for rank in range(4):
        loader = ds.loader(50, last=last, rank=rank, world_size=4, **STICKY)
        first, second = epoch(loader), epoch(loader)
        assert sorted(first) == sorted(second)
        assert np.mean(first == second) < 0.3
        assert loader.rows_at(step=0, epoch=1).tolist() == second[:50].tolist()
        shares.extend(first)
    assert sorted(shares) == list(range(rows))
    other = ds.loader(50, last=last, rank=3, world_size=4, seed=1, **STICKY)
    assert len(np.intersect1d(first, epoch(other))) < 0.7 * len(first)


@pytest.mark.parametrize("windows", [4, 8, 9, 21])
def test_no_row_is_always_among_those_that_are_dropped(from_arrays, windows):
    rows = windows * 128 + 31
    loader = from_arrays(np.arange(rows)).loader(rows - 159, last="drop", **STICKY)
    assert len(np.unique([epoch(loader) for _ in range(12)])) == rows


@pytest.mark.parametrize("windows", [4, 12, 39])
def test_every_window_draws_from_all_over_sorted_rows(from_arrays, windows):
    rows = windows * 384 * 2 + 100
    loader = from_arrays(np.arange(rows)).loader(384, shuffle="sticky", block_rows=2, last="drop")
    tenths = [np.bincount(it.indices * 10 // rows, minlength=10) for it in loader]
    assert 33 <= np.min(tenths) <= np.max(tenths) <= 44


def test_sorted_files_of_one_size_do_not_line_up(from_arrays):
    loader = from_arrays(np.arange(384 * 80)).loader(384, shuffle="sticky", block_rows=1)
    assert min(len(set(it.indices % 80 // 8)) for it in loader) == 10


def test_eight_windows_of_a_hand_are_consecutive_rows(from_arrays):
    order = epoch(from_arrays(np.arange(24 * 128)).loader(1000, **STICKY))
    runs = np.sort(order.reshape(3, 8 * 4, 32), axis=1)
    assert (np.diff(runs, axis=1) == 1).all()


def test_its_state_is_not_that_of_block_order(from_arrays):
    ds = from_arrays(np.arange(1000))
    sticky, block = ds.loader(8, **STICKY), ds.loader(8, **STICKY | {"shuffle": "block"})
    for loader, other in (sticky, block), (block, sticky):
        with pytest.raises(rowmap.MismatchError, match="order.*sticky block_rows=4 window=32"):
            loader.load_state_dict(other.state_dict())


def test_ranks_that_do_not_divide_the_window_keep_their_rows_together(from_arrays):
    ds = from_arrays(np.arange(2000))
    with pytest.warns(rowmap.RowmapWarning, match="so 3 ranks read each block"):
        loaders = [ds.loader(50, rank=rank, world_size=6, **STICKY) for rank in (1, 3, 5)]
    first, second = (np.concatenate([epoch(it) for it in loaders]) for _ in range(2))
    assert sorted(first) == sorted(second)


def test_what_undoes_it_is_warned_of(cache):
    ds = rowmap.ingest({"text": ["x" * (row % 7) for row in range(4000)]}, cache)
    mixture = rowmap.Mixture({"a": ds}, {"a": 1})
    grouped = {"group_by_length": "text", **STICKY}
    for make, problem in [
        (lambda: ds.loader(2, world_size=2, **grouped), "group_by_length.*no rank keeps"),
        (lambda: mixture.loader(2, world_size=2, **STICKY), "mixture.*no rank keeps"),
        (lambda: mixture.loader(2, shuffle="sticky", window=1000), "changes little"),
        (lambda: ds.subset(slice(500)).loader(2, shuffle="sticky"), "changes little"),
        (lambda: ds.loader(2, shuffle="sticky", block_rows=1, world_size=5), "every rank reads"),
    ]:
        with pytest.warns(rowmap.RowmapWarning, match=problem) as warned:
            make()
        assert len(warned) == 1
    ds.loader(2, **grouped)
    mixture.loader(2, **STICKY)
    with pytest.raises(rowmap.UsageError, match="cannot use block order"):
        ds.loader(2, shuffle="sticky", weights=np.ones(len(ds)))


@pytest.mark.parametrize("rows", [0, 1, 2, 385])
def test_a_tiny_dataset_gives_each_row_once(from_arrays, rows):
    warnings.simplefilter("ignore", rowmap.RowmapWarning)
    loader = from_arrays(np.arange(400)).subset(slice(rows)).loader(64, shuffle="sticky")
    assert sorted(row for it in loader for row in it.indices) == list(range(rows))
