"""`Lambda` runs a user's function anywhere in a column's list."""

import multiprocessing
import operator
import pickle
import subprocess
import sys
import traceback

import numpy as np
import pytest
from imagery import encoded, noise

import rowmap
from rowmap import transforms as T


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    def row(at):
        return {
            "id": at,
            "data": encoded(noise(12 + at, 20 - at, 3, seed=at)),
            "clip": None if at == 1 else bytes(range(at)),
            "text": "ab" * at,
            "ids": np.arange(at),
            "turns": [{"role": "user", "n": at}],
        }

    return rowmap.ingest(map(row, range(8)), tmp_path_factory.mktemp("lambda") / "cache")


def take(ds, column, *steps, rows=range(8)):
    return ds.take(rows, transforms={column: steps})[column]


def samples(file):
    if len(file) == 7:
        raise ZeroDivisionError("a broken clip")
    return np.frombuffer(file, np.uint8)


def draw(_, rng):
    return rng.random()


def test_it_takes_and_gives_every_kind_of_value(ds):
    assert take(ds, "id", T.Lambda(lambda id: {2: 5}.get(id, 0)), rows=[2, 3]).tolist() == [5, 0]
    assert take(ds, "text", T.Lambda(str.upper), rows=[0, 2]) == ["", "ABAB"]
    assert take(
        ds, "text", T.Lambda(str.encode), T.Lambda(len), T.OneHot(3), rows=[1]
    ).tolist() == [[0, 0, 1]]
    assert take(ds, "clip", T.Lambda(bytearray), rows=[1, 2]) == [None, b"\0\1"]
    assert take(ds, "turns", T.Lambda(lambda it: it[0]["n"])).tolist() == list(range(8))
    halves = take(
        ds, "ids", T.Cast("f32"), T.Lambda(lambda it: it[::2], ragged=True), T.Clamp(0, 3)
    )
    assert halves[0].tolist() == [] and halves[7].tolist() == [0, 2, 3, 3]
    assert take(ds, "ids", T.PadSequence(-1), T.Lambda(np.min), rows=[0, 2]).tolist() == [-1, 0]
    steps = T.Lambda(lambda it: np.ones((2, len(it) + 1))), T.Cast("i16"), T.Lambda(np.transpose)
    assert take(ds, "ids", *steps, T.PadSequence(), rows=[0, 1]).tolist() == [
        [[1, 1], [0, 0]],
        [[1, 1]] * 2,
    ]


def test_it_may_change_its_argument(ds):
    def zeroed(ids):
        ids[:] = 0
        return ids

    assert not take(ds, "ids", T.Lambda(zeroed), rows=[3]).any()
    assert ds[3]["ids"].tolist() == [0, 1, 2]


def test_steps_around_it_keep_their_places_and_results(ds):
    before = [T.RandomHorizontalFlip(), T.Resize(10)]
    after = [
        T.RandomResizedCrop(6),
        T.ColorJitter(0.4),
        T.ChannelsFirst(),
        T.Normalize([1, 2, 3], 9),
    ]
    native = take(ds, "data", *before, T.RandomInvert(1), *after)
    for function in (np.invert, lambda it: ~it.transpose(2, 0, 1)):
        np.testing.assert_array_equal(take(ds, "data", *before, T.Lambda(function), *after), native)
    scaled = [T.CenterCrop(6), T.ZeroToOne()]
    np.testing.assert_array_equal(
        take(ds, "data", T.Lambda(bytes), T.Decode(), T.Compose([*scaled, T.Lambda(np.negative)])),
        -take(ds, "data", *scaled),
    )


def test_files_become_padded_batches_and_a_failure_is_a_bad_row(ds):
    transforms = {"clip": [T.Lambda(samples), T.PadSequence(9, mask="real"), T.Cast("f32")]}
    with pytest.raises(
        rowmap.RowError, match="row 7 of clip: .*ZeroDivisionError: a broken"
    ) as raised:
        list(ds.loader(4, transforms=transforms))
    assert raised.value.row == 7
    assert "in samples" in "".join(traceback.format_exception(raised.value))
    first, last = ds.loader(4, transforms=transforms, on_error="pad")
    assert first["clip"].tolist() == [[9] * 3, [9] * 3, [0, 1, 9], [0, 1, 2]]
    assert first.nulls["clip"].tolist() == [False, True, False, False]
    assert last.pad == 1 and last["real"].sum(axis=1).tolist() == [4, 5, 6, 0]
    assert last["clip"].shape == (4, 6) and last["clip"].dtype == np.float32
    lengths = {"clip": T.Lambda(lambda it: np.int8([len(samples(it))] * 2))}
    *_, last = ds.loader(1, transforms=lengths, on_error="pad")
    assert last.pad == 1 and last["clip"].tolist() == [[0, 0]] and last["clip"].dtype == np.int8
    assert ds.take([1], transforms=transforms)["clip"].shape == (1, 0)


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit, MemoryError])
def test_what_is_no_fault_of_a_row_is_not_padded_over(ds, kind):
    def stop(_):
        raise kind

    with pytest.raises(kind):
        list(ds.loader(2, transforms={"id": T.Lambda(stop)}, on_error="pad"))


def test_its_draws_are_keyed_and_it_pickles(ds):
    def drawn(size, epoch=0, **options):
        loader = ds.loader(size, transforms={"id": T.Lambda(draw, random=True)}, **options)
        loader = pickle.loads(pickle.dumps(loader))
        loader.set_epoch(epoch)
        return np.concatenate([batch["id"] for batch in loader]).tolist()

    assert drawn(8, threads=1) == drawn(3, threads=3)
    assert len({*drawn(8), *drawn(8, epoch=1), *drawn(8, seed=1)}) == 24


def test_workers_give_the_same_batches(ds):
    transforms = {"id": T.Lambda(draw, random=True), "clip": [T.Lambda(samples), T.PadSequence()]}
    here, apart = (
        list(ds.loader(3, transforms=transforms, on_error="pad", workers=it)) for it in (0, 2)
    )
    for ours, theirs in zip(here, apart, strict=True):
        assert all(np.array_equal(ours[name], theirs[name]) for name in transforms)
    with pytest.raises(rowmap.RowError, match="row 7 of clip") as raised:
        list(ds.loader(3, transforms=transforms, workers=1))
    assert "in samples" in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("kind", ["plain", "sampled", "mixed"])
def test_new_interpreters_get_the_lists_as_they_were(ds, kind):
    ids, steps = ds.select("id"), [T.Lambda(np.negative)]
    source = rowmap.Mixture({"a": ids}, {"a": 1}) if kind == "mixed" else ids
    options = {"batch_sampler": [[3, 1]]} if kind == "sampled" else {"batch_size": 2}
    loader = source.loader(transforms={"id": steps}, workers=1, **options)
    steps.clear()
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    try:
        batch = next(iter(loader))
    finally:
        multiprocessing.set_start_method(before, force=True)
    assert np.array_equal(batch["id"], -batch.indices)


def test_a_mixture_runs_it_too(ds):
    clips = ds.select("clip")
    mixture = rowmap.Mixture({"a": clips.subset([2]), "b": clips.subset([3, 7])}, {"a": 1, "b": 1})
    assert sorted(next(iter(mixture.loader(4, transforms={"clip": T.Lambda(len)})))["clip"]) == [
        2,
        2,
        3,
        7,
    ]
    with pytest.raises(rowmap.RowError, match='row 1 of clip: in source "b"') as raised:
        next(iter(mixture.loader(4, transforms={"clip": T.Lambda(samples)})))
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_another_function_makes_added_columns_stale(tmp_path):
    ds = rowmap.ingest({"x": np.arange(3)}, tmp_path / "cache")

    def added(function):
        steps = {"x": T.Lambda(function)}
        return ds.add_columns(lambda it: {"y": it["x"]}, key="y", transforms=steps)["y"][:].tolist()

    assert added(lambda x: x + 1) == [1, 2, 3]
    with pytest.warns(rowmap.RowmapWarning, match="transforms have changed"):
        assert added(lambda x: x + 2) == [2, 3, 4]
    methods = (
        np.generic.conj,
        np.generic.item,
        *(operator.methodcaller("clip", 0, n) for n in (1, 2)),
    )
    for function in methods:
        with pytest.warns(rowmap.RowmapWarning, match="transforms have changed"):
            added(function)
    assert added(operator.methodcaller("clip", 0, 2)) == [0, 1, 2]


def test_the_workers_that_add_columns_seed_it(tmp_path):
    ds = rowmap.ingest({"x": np.arange(16)}, tmp_path / "cache")
    options = {"batch_size": 2, "transforms": {"x": T.Lambda(lambda _: np.random.rand())}}
    one, two = (
        ds.add_columns(lambda it: {"y": it["x"]}, workers=it, **options)["y"][:].tolist()
        for it in (1, 2)
    )
    assert one == two and len(set(two)) == 16


@pytest.mark.parametrize(
    ("steps", "problem"),
    [
        ([T.Lambda(np.copy)], "PadSequence next, or give Lambda ragged=True"),
        ([T.Lambda(lambda it: len(it) or 0.5)], r"f64\[\] and one of i64\[\]"),
        ([T.Lambda(lambda it: None)], "returned NoneType"),
        ([T.Lambda(lambda it: next(iter([])))], "StopIteration"),
        ([T.Lambda(len), T.PadSequence()], "needs an axis"),
        ([T.Lambda(lambda it: np.ones((9, 9))), T.CenterCrop(2)], "take u8 images"),
        ([T.Lambda(lambda it: np.ones((0, 9), "u1")), T.RandomResizedCrop(2)], "0 high"),
        ([T.PadSequence(mask="real"), T.Lambda(len)], "must come after it"),
        ([T.ZeroToOne], "not the class"),
    ],
)
def test_mistakes_name_the_way_out(ds, steps, problem):
    with pytest.raises(rowmap.Error, match=problem):
        take(ds, "ids", *steps)


def test_a_step_of_torchvision_gets_its_twins_name(ds):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    for step, advice in [
        (v2.RandomCrop(3), "use RandomCrop from rowmap.transforms"),
        (v2.Compose([v2.RandomCrop(3)]), "use Compose"),
        (T.RandomApply([v2.ColorJitter()]), "use ColorJitter"),
        (v2.ToImage(), "use ChannelsFirst"),
        (v2.MixUp(), "apply=T.MixUp"),
        (v2.RandomPerspective(), "Lambda"),
    ]:
        with pytest.raises(rowmap.OptionError, match=advice):
            take(ds, "data", step)


def test_a_step_of_torchvision_is_not_left_to_ignore_arrays(ds):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    invert, crop = v2.RandomInvert(1), [T.CenterCrop(8), T.ChannelsFirst()]
    for step in (invert, v2.Compose([invert])):
        with pytest.raises(rowmap.OptionError, match=r"RandomInvert.*from_numpy"):
            T.Lambda(step)
        with pytest.raises(rowmap.OptionError, match=r"rowmap\.torch"):
            next(iter(ds.loader(2, transforms={"data": crop}, apply=step)))
    inverted = take(ds, "data", crop[0], T.Lambda(v2.Compose([v2.ToImage(), invert])))
    assert np.array_equal(inverted, 255 - take(ds, "data", *crop))


LEAVES_MID_CALL = """
import os, sys, threading, time
import rowmap
from rowmap import transforms as T

lock = threading.Lock()

def slow(id):
    with lock:
        time.sleep(0.002)
    return sum(range(2000))

transforms = {"id": T.Lambda(slow)}
loader = rowmap.open(sys.argv[1]).loader(4, epochs=None, threads=4, transforms=transforms)
batches = iter(loader)
for _ in range(4):
    next(batches)
    if (child := os.fork()) == 0:
        next(batches)
        sys.exit(3)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
next(batches)
"""


def test_a_program_may_fork_and_exit_while_threads_are_in_it(ds):
    command = [sys.executable, "-W", "ignore", "-c", LEAVES_MID_CALL, ds.path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
