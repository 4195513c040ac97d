"""`batch_sampler`, and `take` with transforms."""

import itertools
import multiprocessing
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rowmap
from rowmap import transforms as T

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 8, 8), np.uint8)
CROP = {"data": [T.RandomCrop(4)]}


@pytest.fixture
def ds(from_arrays):
    return from_arrays(IMAGES)


class Uneven:
    """Five lists of different lengths, which depend on the epoch. It has no length."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        assert threading.current_thread() is threading.main_thread()
        return iter(uneven(self.epoch))


class Wrapper:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        yield from self.sampler


def uneven(epoch):
    rows = np.random.default_rng(epoch).permutation(40)
    return [part.tolist() for part in np.split(rows, [3, 4, 15, 31])]


def lists(batches):
    return [batch.indices.tolist() for batch in batches]


def pixels(batches):
    return [batch["data"].tolist() for batch in batches]


@pytest.mark.parametrize("threads", [1, 3])
def test_its_lists_are_the_batches(ds, threads):
    given = [[3, 3, 1], np.array([-1], "i2"), range(5, 9), (0, 2), []]
    loader = ds.loader(batch_sampler=given, threads=threads)
    assert (len(loader), loader.batch_size) == (5, None)
    for epoch in 1, 2:
        for batch, rows in zip(loader, given, strict=True):
            assert_array_equal(batch["data"], IMAGES[list(rows)])
        assert loader.epoch == epoch
    assert lists(ds.loader(batch_sampler=np.arange(4).reshape(2, 2))) == [[0, 1], [2, 3]]


def test_draws_are_those_of_a_plain_loader_at_the_same_positions(ds):
    options = {"transforms": CROP, "seed": 3, "epochs": 2}
    sampled = pixels(ds.loader(batch_sampler=np.arange(40).reshape(5, 8), **options))
    assert sampled == pixels(ds.loader(8, **options))
    assert sampled[:5] != sampled[5:]


@pytest.mark.parametrize("make", [Uneven, lambda: Wrapper(Uneven())])
def test_the_sampler_is_given_each_epoch(ds, make):
    loader = ds.loader(batch_sampler=make())
    next(iter(loader))
    assert [lists(loader), lists(loader)] == [uneven(0), uneven(1)]
    loader.set_epoch(9)
    assert lists(itertools.islice(loader, 5)) == uneven(9)
    assert loader.epoch == 10
    endless = ds.loader(batch_sampler=make(), epochs=None)
    assert lists(itertools.islice(endless, 15)) == uneven(0) + uneven(1) + uneven(2)


def test_the_loader_follows_an_epoch_that_was_given_to_the_sampler(ds):
    sampler = Uneven()
    loader = ds.loader(batch_sampler=Wrapper(sampler))
    for epoch in 5, 6:
        sampler.set_epoch(epoch)
        assert lists(itertools.islice(loader, 2)) == uneven(epoch)[:2]
        assert loader.state_dict()["epoch"] == epoch


@pytest.mark.parametrize("stop", [0, 2, 5, 8])
def test_a_resume_and_a_pickle_give_the_same_rows_and_draws(ds, stop):
    first, second = (ds.loader(batch_sampler=Uneven(), transforms=CROP, epochs=2) for _ in "12")
    batches, early = iter(first), iter(second)
    list(itertools.islice(batches, stop))
    second.load_state_dict(first.state_dict())
    copy = pickle.loads(pickle.dumps(first))
    rest = pixels(batches)
    assert len(rest) == 10 - stop
    assert pixels(early) == pixels(copy) == rest


def test_fetching_ahead_does_not_move_the_state(ds):
    loader = ds.loader(batch_sampler=[[0], [1]])
    batches = loader._batches()
    batches.fetch(), batches.deliver(), batches.fetch()
    assert batches.fetch() is None
    assert (loader.epoch, loader.state_dict()["position"]) == (0, 1)
    batches.deliver()
    assert (loader.epoch, loader.state_dict()["position"]) == (1, 0)


def test_a_state_that_does_not_fit_is_refused(ds):
    loader = ds.loader(batch_sampler=[[0], [1]])
    with pytest.raises(rowmap.MismatchError, match="order"):
        loader.load_state_dict(ds.loader().state_dict())
    loader.load_state_dict({**loader.state_dict(), "position": 3})
    with pytest.raises(rowmap.MismatchError, match="2 batches, found 3"):
        next(iter(loader))


def test_a_sampler_without_a_length(ds):
    loader = ds.loader(batch_sampler=Uneven())
    with pytest.raises(TypeError, match="batch_sampler has none"):
        len(loader)
    assert loader and "batch_sampler" in repr(loader)
    assert len(list(loader)) == 5


def test_a_sampler_that_is_used_up_is_an_error(ds):
    for sampler in iter(uneven(0)), Wrapper(iter(uneven(0))):
        loader = ds.loader(batch_sampler=sampler)
        assert lists(loader) == uneven(0)
        with pytest.raises(rowmap.UsageError, match="starts again"):
            list(loader)
    loader = ds.loader(batch_sampler=iter(uneven(0)))
    next(iter(loader))
    with pytest.raises(rowmap.UsageError, match="one-shot"):
        pickle.dumps(loader)
    assert list(ds.loader(batch_sampler=[])) == []
    with pytest.raises(rowmap.UsageError, match="endless"):
        list(ds.loader(batch_sampler=[], epochs=None))


def test_the_samplers_own_error_comes_in_its_turn(ds):
    def failing():
        yield [0]
        yield [1]
        raise ZeroDivisionError("mine")

    loader = ds.loader(batch_sampler=failing())
    batches = iter(loader)
    assert lists(itertools.islice(batches, 2)) == [[0], [1]]
    with pytest.raises(ZeroDivisionError, match="mine"):
        next(batches)
    assert (list(batches), loader.epoch, loader.state_dict()["position"]) == ([], 0, 2)


@pytest.mark.parametrize(
    "option",
    [
        {"batch_size": 4},
        {"shuffle": True},
        {"last": "drop"},
        {"rank": 1},
        {"world_size": 2},
        {"weights": np.ones(40)},
        {"balance": "data"},
        {"window": 8},
    ],
    ids=lambda option: next(iter(option)),
)
def test_options_that_choose_rows_are_refused(ds, option):
    with pytest.raises(rowmap.UsageError, match=f"leave out {next(iter(option))}"):
        ds.loader(batch_sampler=[[0]], **option)


def test_slips_name_the_way_out(ds):
    for sampler in 32, range(40), [[0.5]], [[[0], [1, 2]]]:
        with pytest.raises(rowmap.OptionError, match="lists of row numbers"):
            list(ds.loader(batch_sampler=sampler))
    with pytest.raises(IndexError, match="row 40 is out of range"):
        list(ds.loader(batch_sampler=[[40]]))
    with pytest.raises(rowmap.UsageError, match="only the batch_sampler knows"):
        ds.loader(batch_sampler=[[0]]).rows_at(0)


def test_a_bad_row_can_become_filler(from_arrays):
    ds, cast = from_arrays(np.array([300, 1, 2, 300, 4])), {"data": [T.Cast("u8")]}
    (batch,) = ds.loader(batch_sampler=[[3, 4, 2]], transforms=cast, on_error="pad")
    assert (batch["data"].tolist(), batch.pad) == ([4, 2, 1], 1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_carries_on_by_itself(ds):
    given = [[row] for row in range(40)]
    batches = iter(ds.loader(batch_sampler=given, threads=4))
    next(batches)

    def child():
        assert lists(batches) == given[1:]

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    child()


def test_torchs_samplers(ds):
    torch = pytest.importorskip("torch")
    data = torch.utils.data

    def share(rank):
        return data.BatchSampler(data.DistributedSampler(ds, 2, rank), 6, drop_last=False)

    loaders, reference = [ds.loader(batch_sampler=share(rank)) for rank in (0, 1)], share(0)
    for epoch in range(2):
        ours, theirs = map(lists, loaders)
        reference.sampler.set_epoch(epoch)
        assert ours == list(reference) and len(ours) == len(loaders[0])
        assert sorted(sum(ours + theirs, [])) == list(range(40))
    assert lists(ds.loader(batch_sampler=torch.arange(5).split(3))) == [[0, 1, 2], [3, 4]]

    random = ds.loader(batch_sampler=data.BatchSampler(data.RandomSampler(ds), 6, False))
    next(iter(random))
    with pytest.warns(rowmap.RowmapWarning, match="rows may repeat"):
        random.load_state_dict(random.state_dict())


def test_take_with_transforms(ds):
    scaled = ds.take([5, -1], transforms={"data": [T.ZeroToOne()]})
    assert_array_equal(scaled["data"], IMAGES[[5, -1]] / np.float32(255), strict=True)
    assert scaled.indices.tolist() == [5, 39]
    seven, again, eight = pixels(ds.take(range(8), transforms=CROP, seed=s) for s in (7, 7, 8))
    assert seven == again == pixels(ds.loader(8, transforms=CROP, seed=7))[0] != eight
    with pytest.raises(KeyError, match="image"):
        ds.take([0], transforms={"image": [T.ZeroToOne()]})
