"""When a pass takes its place, `last="exact"` over ranks, and `rows_at`."""

import itertools

import numpy as np
import pytest

import rowmap
from rowmap import transforms as T

pytestmark = pytest.mark.filterwarnings("ignore:.*window")
ORDERS = [{}, {"shuffle": True}, {"shuffle": "block", "block_rows": 4, "window": 3}]


@pytest.fixture
def ds(from_arrays):
    return from_arrays(np.arange(100))


def lists(batches):
    return [batch.indices.tolist() for batch in batches]


def place(loader):
    state = loader.state_dict()
    return state["epoch"], state["position"]


def ranks(ds, count, batch_size, **options):
    return [ds.loader(batch_size, rank=rank, world_size=count, **options) for rank in range(count)]


def test_a_pass_takes_its_place_at_its_first_next(ds):
    first, second = ds.loader(10, shuffle=True), ds.loader(10, shuffle=True)
    unbroken = iter(first)
    list(itertools.islice(unbroken, 5))
    resumed, later = iter(second), iter(second)
    second.load_state_dict(first.state_dict())
    assert lists(resumed) == lists(unbroken)
    for loader in first, second:
        loader.set_epoch(7)
    assert lists(later) == lists(first)


def test_making_an_iterator_moves_nothing(ds):
    loader = ds.loader(10)
    batches = iter(loader)
    next(batches), next(batches)
    unused = iter(loader)
    assert place(loader) == (0, 20)
    assert next(unused).indices[0] == 0


@pytest.mark.parametrize("order", ORDERS, ids=str)
@pytest.mark.parametrize(("count", "batch_size"), [(1, 7), (3, 11), (3, 10), (8, 4), (120, 2)])
def test_exact_gives_each_row_once_and_every_rank_moves_on(ds, order, count, batch_size):
    loaders = ranks(ds, count, batch_size, last="exact", threads=1, **order)
    for epoch in 1, 2:
        passes = [list(loader) for loader in loaders]
        assert list(map(len, passes)) == list(map(len, loaders))
        batches = sum(passes, [])
        assert sorted(sum(lists(batches), [])) == list(range(100))
        assert all(len(batch.indices) and not batch.pad for batch in batches)
        assert {place(loader) for loader in loaders} == {(epoch, 0)}


def test_a_rank_with_a_step_fewer_saves_the_others_place_and_still_moves_on(ds):
    long, short, _ = ranks(ds, 3, 11, last="exact", shuffle=True)
    assert (len(long), len(short)) == (4, 3)
    for loader in long, short:
        list(itertools.islice(loader, 3))
    assert long.state_dict() == short.state_dict()
    assert place(short) == (0, 99)
    # A trainer that takes just `len(loader)` batches never asks for the end.
    assert short.epoch == 1
    assert lists(short)[0] == short.rows_at(0, epoch=1).tolist()


def test_a_rank_with_no_rows_ends_a_pass_of_several_epochs_with_the_others(ds):
    loaders = ranks(ds.subset(range(2)), 3, 4, last="exact", epochs=3)
    assert [len(list(loader)) for loader in loaders] == [3, 3, 0]
    assert {place(loader) for loader in loaders} == {(3, 0)}
    with pytest.raises(rowmap.UsageError, match="on every rank"):
        ds.subset(range(2)).loader(4, last="exact", world_size=3, epochs=None)


def test_exact_takes_each_weighted_draw_once(ds):
    weights = np.arange(100)
    shares = [sum(lists(it), []) for it in ranks(ds, 3, 11, last="exact", weights=weights)]
    (draws,) = lists(ds.loader(100, weights=weights))
    assert shares == [draws[rank::3] for rank in range(3)]


def test_a_bad_row_is_the_only_filler_of_exact_and_rows_at_lists_it(from_arrays):
    options = {"transforms": {"data": [T.Cast("u8")]}, "on_error": "pad", "last": "exact"}
    loader = from_arrays(np.array([0, 1, 2, 300, 4, 5])).loader(2, **options)
    assert [(b.indices.tolist(), b.pad) for b in loader] == [([0, 1], 0), ([2, 0], 1), ([4, 5], 0)]
    assert loader.rows_at(1).tolist() == [2, 3]


@pytest.mark.parametrize("order", [*ORDERS, {"weights": np.arange(100)}])
@pytest.mark.parametrize("last", ["keep", "drop", "pad", "exact"])
def test_rows_at_gives_each_batchs_indices(ds, order, last):
    for loader in ranks(ds, 3, 7, last=last, seed=5, **order):
        loader.set_epoch(2)
        current = [loader.rows_at(step).tolist() for step in range(len(loader))]
        assert current == lists(loader)
        assert [loader.rows_at(step=s, epoch=2).tolist() for s in range(len(loader))] == current
        assert place(loader) == (3, 0)


def test_rows_at_reads_nothing_and_counts_from_the_epochs_start(ds):
    expected = lists(ds.loader(10, shuffle=True))
    for shard in (ds.path / "shards").iterdir():
        shard.unlink()
    loader = rowmap.open(ds.path).loader(10, shuffle=True)
    loader.load_state_dict({**loader.state_dict(), "position": 35})
    assert loader.rows_at(np.int64(4)).tolist() == expected[4]
    assert place(loader) == (0, 35)
    with pytest.raises(rowmap.UsageError, match="epoch of 10 steps.* step 3 of epoch 2"):
        loader.rows_at(23)
    for step in 10, -1:
        with pytest.raises(rowmap.UsageError, match="out of range"):
            loader.rows_at(step)
