"""`apply` and `workers` change neither a loader's order, nor its draws, nor its state."""

import itertools
import os
import pickle
import random
import threading
import traceback

import numpy as np
import pytest

import rowmap

any_workers = pytest.mark.parametrize("workers", [0, 2])


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    rows = {"n": np.arange(23), "tokens": [[1] * (1 + n % 7) for n in range(23)]}
    return rowmap.ingest(rows, tmp_path_factory.mktemp("apply") / "cache")


@pytest.fixture(autouse=True)
def fork_whatever_other_tests_imported(monkeypatch):
    monkeypatch.setattr("rowmap._workers._NOT_AFTER_FORK", ())


def seen(batch):
    return batch["n"].tolist(), batch.pad


def drawn(batch):
    return *seen(batch), batch.rng.random()


def with_states(loader, look=lambda it: it, steps=40):
    steps = [(look(it), loader.state_dict()) for it in itertools.islice(loader, steps)]
    return steps, loader.state_dict()


def mixture(ds):
    return rowmap.Mixture({"a": ds.subset(range(9)), "b": ds.subset(range(9, 23))}, dict(a=1, b=2))


ORDERS = [
    dict(batch_size=4, shuffle=True, epochs=2),
    dict(batch_size=4, shuffle="block", last="pad", rank=1, world_size=2, prefetch=0),
    dict(batch_size=11, last="exact", rank=1, world_size=2, epochs=3),
    dict(batch_size=1, last="exact", rank=29, world_size=30),
    dict(max_tokens=12, group_by_length="tokens", shuffle=True, epochs=2),
    dict(batch_sampler=[[3, 1], [4], [1, 5, 9]], epochs=2, prefetch=100),
]


@pytest.mark.parametrize("options", ORDERS)
def test_every_step_has_the_plain_loaders_rows_and_state(ds, options):
    expected = with_states(ds.loader(**options), seen)
    assert with_states(ds.loader(**options, workers=2), seen) == expected
    for workers in 0, 1, 3:
        assert with_states(ds.loader(**options, apply=seen, workers=workers)) == expected


@pytest.mark.parametrize("mixed", [False, True])
def test_draws_are_keyed_and_resume_at_any_number_of_workers(ds, mixed):
    def loader(**options):
        source, more = (mixture(ds), {}) if mixed else (ds, dict(epochs=2))
        return source.loader(4, shuffle=True, apply=drawn, **more, **options)

    whole = list(itertools.islice(loader(), 12))
    assert len({it[2] for it in whole}) == 12
    assert next(iter(loader(seed=1)))[2] != whole[0][2]
    assert len({next(iter(loader(rank=it, world_size=2)))[2] for it in (0, 1)}) == 2
    for stop, (before, after) in zip([1, 6, 8], [(0, 2), (3, 0), (1, 2)], strict=True):
        first, second = loader(workers=before), loader(workers=after)
        start = list(itertools.islice(first, stop))
        second.load_state_dict(first.state_dict())
        for resumed in pickle.loads(pickle.dumps(first)), second:
            assert start + list(itertools.islice(resumed, 12 - stop)) == whole


def test_global_generators_are_seeded_in_workers_only(ds):
    def draws(_):
        return random.random(), np.random.random()

    one, three = (list(ds.loader(4, apply=draws, workers=it)) for it in (1, 3))
    assert one == three and len({*itertools.chain(*one)}) == 12
    before = random.getstate(), np.random.get_state()[1].tolist()
    for workers in 0, 2:
        list(ds.loader(4, apply=seen, workers=workers))
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_the_function_runs_ahead_and_the_state_does_not(ds):
    called = threading.Semaphore(0)
    loader = ds.loader(4, apply=lambda batch: called.release() or batch)
    batches = iter(loader)
    assert next(batches).indices.tolist() == [0, 1, 2, 3]
    assert all(called.acquire(timeout=60) for _ in range(3))
    assert loader.state_dict()["position"] == 4


@any_workers
def test_new_weights_act_from_the_next_batch(ds, workers):
    def run(**options):
        loader = mixture(ds).loader(3, **options)
        for step, batch in enumerate(itertools.islice(loader, 30)):
            yield batch.indices.tolist(), batch.source.tolist(), loader.state_dict()
            if step > 3:
                loader.set_weights(dict(a=step % 3, b=1))

    assert list(run(apply=lambda batch: batch, workers=workers)) == list(run())


@any_workers
def test_an_error_keeps_its_class_and_traceback_and_comes_in_its_turn(ds, workers):
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")
            self.first = first

    def fails_on_nine(batch):
        if 9 in batch["n"]:
            raise Odd(1, 2)
        return batch

    loader = ds.loader(4, apply=fails_on_nine, workers=workers)
    batches = iter(loader)
    assert len([next(batches), next(batches)]) == 2
    with pytest.raises(Odd, match="1 and 2") as caught:
        next(batches)
    shown = "".join(traceback.format_exception(caught.value))
    assert "in fails_on_nine" in shown and caught.value.first == 1
    assert "rows 8, 9, 10, 11." in shown or not hasattr(Exception, "add_note")
    assert list(batches) == [] and loader.state_dict()["position"] == 8


@any_workers
def test_a_function_cannot_end_an_epoch_by_accident(ds, workers):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(ds.loader(4, apply=lambda _: next(iter(())), workers=workers))
    with pytest.raises(rowmap.UsageError, match="returned None"):
        list(ds.loader(4, apply=lambda _: None, workers=workers))


@any_workers
def test_rows_that_the_function_fails_on_become_filler(ds, workers):
    def picky(batch):
        rows, batch["n"] = batch["n"].tolist(), None
        assert not {1, 4, 5, 6, 7, 22} & set(rows)
        return rows, batch.pad

    options = dict(on_error="pad", workers=workers)
    batches = list(ds.loader(4, apply=picky, last="pad", **options))
    assert batches[:2] == [([0, 2, 3, 0], 1), ([0] * 4, 4)] and batches[5] == ([20, 21, 0, 20], 2)
    for rows, pad in itertools.islice(mixture(ds).loader(4, apply=picky, **options), 12):
        assert len(rows) == 4 and pad <= 4
    # No row is to blame for these.
    for broken in lambda _: 1 / 0, lambda batch: 1 / (len(batch["n"]) - 4):
        with pytest.raises(ZeroDivisionError):
            list(ds.loader(4, apply=broken, **options))
    with pytest.raises(SystemExit):
        list(ds.loader(4, apply=lambda it: 1 in it["n"] and exit(3), **options))


def test_workers_give_the_same_filler_for_a_transforms_bad_rows(ds):
    options = dict(transforms={"n": rowmap.transforms.OneHot(15)}, on_error="pad", shuffle=True)
    for source in ds, mixture(ds):
        plain, apart = (with_states(source.loader(4, workers=it, **options), seen) for it in (0, 2))
        assert plain == apart and any(step[0][1] for step in plain[0])


def test_arrays_of_any_form_come_back_writable_and_hold_no_descriptor(ds):
    big = np.arange(60_000).reshape(200, 300)
    forms = [big, big.T, big[::2], big.astype("M8[s]"), big.astype(object), big[:1], big[:0]]
    forms += [np.broadcast_to(big[0], big.shape), big.astype([("bits", "<u2")]), big > 9]
    before = len(os.listdir("/dev/fd"))
    results = list(ds.loader(4, apply=lambda _: [*forms, "text" * 9999], workers=2))
    assert len(os.listdir("/dev/fd")) <= before
    for ours, theirs in zip(forms, results[-1], strict=False):
        assert theirs.dtype == ours.dtype and np.array_equal(ours, theirs)
        assert theirs.flags.writeable and theirs.flags.aligned
    assert not results[0][0].flags.owndata


def test_a_result_that_cannot_be_sent_is_an_error(ds):
    with pytest.raises(TypeError, match="pickle"):
        list(ds.loader(4, apply=lambda _: threading.Lock(), workers=1))


@pytest.mark.parametrize(
    "options", [dict(apply=3), dict(apply=rowmap.transforms.MixUp), dict(workers=-1)]
)
def test_bad_options_are_refused(ds, options):
    with pytest.raises(rowmap.OptionError, match=next(iter(options))):
        ds.loader(4, **options)


@any_workers
def test_torch_gives_the_function_tensors_and_moves_its_result(ds, workers):
    torch = pytest.importorskip("torch")
    from rowmap.torch import Loader

    ds = ds.subset(range(8))
    big = torch.rand(2, 3, 100, 100)
    forms = [big.to(memory_format=torch.channels_last), big.bfloat16(), big[:, 1, ::2], big > 0.5]
    forms += [big[0, 0, 0, 0], big[:0], big[0, :1, 0, 0].expand(9), torch.nn.Parameter(big)]

    def function(batch):
        batch["n"] = batch["n"].float()
        return batch, forms, torch.rand(()) if workers else torch.zeros(())

    (batch, theirs, draw), _ = Loader(ds, 4, apply=function, workers=workers)
    assert batch.indices.tolist() == batch["n"].tolist() == [0, 1, 2, 3] and batch.pad == 0
    assert batch["tokens"].lengths.tolist() == [1, 2, 3, 4]
    for ours, it in zip(forms, theirs, strict=True):
        assert (type(it), it.dtype) == (type(ours), ours.dtype) and torch.equal(it, ours)
    assert theirs[0].is_contiguous(memory_format=torch.channels_last)

    assert next(iter(Loader(ds, 4, apply=function, workers=min(workers, 1))))[2] == draw
    loader = Loader(ds, 4, apply=function, workers=workers, device="meta")
    batch, theirs, _ = next(iter(loader))
    assert {it.device.type for it in (batch["n"], batch["tokens"].values, *theirs)} == {"meta"}
    assert loader.state_dict()["position"] == 4 and batch.indices.tolist() == [0, 1, 2, 3]
    assert [it["n"].tolist() for it in Loader(ds, 8, workers=workers)] == [[*range(8)]]
    assert next(iter(Loader(mixture(ds.subset([0] * 23)), 2, apply=seen, workers=workers))) == (
        [0, 0],
        0,
    )
