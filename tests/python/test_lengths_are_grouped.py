"""`group_by_length` gives each row once, in steps that pad little and resume anywhere."""

import itertools
import json
import multiprocessing
import pickle
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import spec_reader as spec

import rowmap
from rowmap import transforms as T

SPEC = (Path(__file__).parents[2] / "format-spec.md").read_text()
VECTORS = re.findall(r"^\| (\d+) \| `(.*?)`(?: then `(.*)`)? \| ([\d ,;]+) \|$", SPEC, re.MULTILINE)
LASTS = ["keep", "drop", "pad", "exact"]

pytestmark = pytest.mark.filterwarnings("ignore:rows are grouped by length within a window")


def ragged(path, lengths, **options):
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    ids = pa.ListArray.from_arrays(offsets, np.ones(offsets[-1], np.uint8))
    return rowmap.ingest(pa.table({"ids": ids, "row": np.arange(len(lengths))}), path, **options)


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    """Log-normal lengths, with a median of 200 and at most 2,048."""
    lengths = np.random.default_rng(0).lognormal(np.log(200), 1, 70_000).clip(1, 2048).astype(int)
    return ragged(tmp_path_factory.mktemp("chats") / "cache", lengths), lengths


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    """Rows of 0 to 12 items, of which a budget of 16 or so makes several pools."""
    lengths = np.random.default_rng(1).integers(0, 13, 2400)
    return ragged(tmp_path_factory.mktemp("short") / "cache", lengths, shard_size=9000), lengths


def on_ranks(ds, world_size=1, **options):
    options = {"group_by_length": "ids", "threads": 1, "world_size": world_size} | options
    return [ds.loader(rank=rank, **options) for rank in range(world_size)]


def indices(batches, steps=None):
    return [batch.indices.tolist() for batch in itertools.islice(batches, steps)]


def real(batch):
    return batch.indices[: len(batch.indices) - batch.pad].tolist()


def by_the_spec(lengths, shuffle=False, seed=0, epoch=0, block_rows=None, window=None, **options):
    n, given = len(lengths), {"keys": (seed, epoch)} if shuffle else {}
    order = range(n)
    if shuffle == "block":
        given["blocks"] = block_rows, window
        order = [spec.block(n, p, seed, epoch, block_rows, window) for p in range(n)]
    elif shuffle:
        order = list(map(spec.permutation(n, spec.Stream(1, seed, epoch)), range(n)))
    return spec.Grouped([int(it) for it in lengths], order, **options, **given), order


def legs_by_the_spec(lengths, common, legs):
    """Each rank's batches in each leg of a run. A leg is some options, and a number of steps."""
    position, left = 0, []
    for options, count in legs:
        reader, order = by_the_spec(lengths, **common, **options)
        steps = reader.steps(position, left)[:count]
        dealt = [[reader.batch(step, rank) for step, _ in steps] for rank in range(reader.ranks)]
        yield [[[order[p] for p in batch] for batch in own if batch] for own in dealt]
        position, left = position + sum(len(step) for step, _ in steps), steps[-1][1]


def legs_by_rowmap(ds, common, legs):
    state = None
    for options, count in legs:
        loaders = on_ranks(ds, **common, **options)
        for loader in loaders if state else []:
            loader.load_state_dict(state)
        yield [indices(loader, count) for loader in loaders]
        state = json.loads(json.dumps(loaders[0].state_dict()))
        assert all(loader.state_dict() == state for loader in loaders)


def test_the_spec_has_vectors():
    assert len(VECTORS) == 7


@pytest.mark.parametrize(("n", "first", "then", "rows"), VECTORS)
def test_both_readers_give_the_test_vectors(cache, n, first, then, rows):
    lengths = [1 + i * i % 7 for i in range(int(n))]
    first, then = eval(f"dict({first})"), eval(f"dict({then})")
    legs = [(first, 2), (then, None)] if then else [(first, None)]
    rows = [[list(map(int, it.split())) for it in own.split(",")] for own in rows.split(";")]
    assert list(legs_by_the_spec(lengths, {}, legs))[-1] == rows
    assert list(legs_by_rowmap(ragged(cache, lengths), {}, legs))[-1] == rows


@pytest.mark.parametrize("last", LASTS)
@pytest.mark.parametrize(
    "order",
    [{}, {"shuffle": True, "seed": 5}, {"shuffle": "block", "block_rows": 31, "window": 6}],
    ids=["stored", "shuffled", "block"],
)
def test_a_run_that_resumes_thrice_in_a_pool_follows_the_spec(short, order, last):
    ds, lengths = short[0].subset(range(1403)), short[1][:1403]
    legs = [
        ({"max_tokens": 12}, 5),
        ({"batch_size": 2, "world_size": 3}, 4),
        ({"max_tokens": 30, "world_size": 2}, 3),
        ({"batch_size": 3}, 150),
        ({"max_tokens": 13, "world_size": 3}, None),
    ]
    common = order | {"last": last}
    assert list(legs_by_rowmap(ds, common, legs)) == list(legs_by_the_spec(lengths, common, legs))


@pytest.mark.parametrize("size", [{"max_tokens": 12}, {"max_tokens": 16}, {"batch_size": 3}])
def test_whole_epochs_follow_the_spec(short, size):
    ds, lengths = short
    loader = on_ranks(ds, 2, shuffle=True, seed=2**64 - 1, epochs=2, threads=3, **size)[1]
    theirs = []
    for epoch in range(2):
        reader, order = by_the_spec(lengths, True, 2**64 - 1, epoch, world_size=2, **size)
        assert len(list(reader.pools(0))) > 1
        theirs += [[order[p] for p in reader.batch(step, 1)] for step, _ in reader.steps()]
    assert indices(loader) == theirs
    steps = itertools.product(range(2), range(len(loader)))
    assert [loader.rows_at(step, epoch).tolist() for epoch, step in steps] == theirs


@pytest.mark.parametrize("ranks", [1, 8])
@pytest.mark.parametrize("size", [{"batch_size": 32}, {"max_tokens": 4096}], ids=str)
def test_little_is_padding_and_the_steps_are_shuffled_and_even(chats, ranks, size):
    ds, lengths = chats
    loaders = on_ranks(ds, ranks, shuffle=True, **size)
    batches = [[lengths[it.rows_at(step)] for step in range(len(it))] for it in loaders]
    widths = np.array([[batch.max() for batch in own] for own in batches])
    tokens = widths * np.array([list(map(len, own)) for own in batches])
    assert 1 - lengths.sum() / tokens.sum() < 0.07
    assert widths.min(axis=0).sum() > 0.98 * widths.max(axis=0).sum()
    assert 0.4 < np.mean(np.diff(widths[0]) > 0) < 0.6
    if "max_tokens" in size:
        assert tokens.max() <= 4096 and tokens.mean() > 0.88 * 4096


@pytest.mark.parametrize("last", LASTS)
def test_every_epoch_has_the_same_length_though_its_pools_differ(cache, last):
    """A window holds long rows or short ones, so that some pools have no rows to spare."""
    lengths = np.repeat([9, 1, 10, 2, 7, 0], 67)
    ds, options = ragged(cache, lengths), {"shuffle": "block", "block_rows": 20, "window": 2}
    loaders = on_ranks(ds, 4, max_tokens=10, last=last, **options)
    for epoch in range(6):
        passes = [list(loader) for loader in loaders]
        assert [len(own) for own in passes] == [len(loader) for loader in loaders]
        assert {loader.epoch for loader in loaders} == {epoch + 1}
        batches = sum(passes, [])
        assert all(0 < len(it.indices) * max(1, lengths[it.indices].max()) <= 10 for it in batches)
        rows = sum(map(real, batches), [])
        assert len(set(rows)) == len(rows) == (400 if last == "drop" else 402)


@pytest.mark.parametrize("size", [{"max_tokens": 12}, {"batch_size": 4}], ids=str)
def test_the_same_loader_resumes_at_any_step_with_the_same_batches(short, size):
    def make():
        options = {"shuffle": "block", "block_rows": 4, "window": 5, "epochs": 2}
        return on_ranks(short[0].subset(range(71)), 2, **options, **size)[1]

    other = on_ranks(make().dataset, batch_size=7, shuffle="block", block_rows=4, window=5)[0]
    indices(other, 2)
    for start in [make().state_dict(), other.state_dict()]:
        (loader := make()).load_state_dict(start)
        assert loader.state_dict() == start
        steps = [(batch.indices.tolist(), loader.state_dict()) for batch in loader]
        for at, (_, state) in enumerate(steps[:-1], 1):
            (resumed := make()).load_state_dict(state)
            assert indices(resumed) == [rows for rows, _ in steps[at:]]


def test_a_peek_and_set_epoch_keep_a_restored_place(short):
    loader, resumed = (on_ranks(short[0], shuffle=True, max_tokens=it)[0] for it in (20, 40))
    whole = indices(loader)
    assert repr(loader).startswith(f"Loader({len(whole)} batches of at most 20 tokens from")
    loader.set_epoch(0)
    assert indices(loader, 3) == whole[:3]
    assert indices(pickle.loads(pickle.dumps(loader))) == whole[3:]
    resumed.load_state_dict(state := loader.state_dict())
    peeked = indices(resumed, 300)
    resumed.set_epoch(0)
    assert resumed.state_dict() == state
    assert indices(resumed, 300) == peeked
    resumed.set_epoch(1)
    assert resumed.state_dict()["cuts"] == "[]"
    assert indices(resumed, 1) == [resumed.rows_at(0, 1).tolist()]


def test_a_state_has_the_same_keys_and_types_at_every_step(short):
    """`torch.distributed.checkpoint` flattens a state, and loads only a new loader's keys."""
    loader, resumed = (on_ranks(short[0], shuffle=True, max_tokens=20)[0] for _ in range(2))
    batches, new = iter(loader), resumed.state_dict()
    indices(batches, 3)
    state = loader.state_dict()
    assert {*map(type, state.values())} == {*map(type, new.values())} == {int, str}
    resumed.load_state_dict({key: state[key] for key in new})
    assert indices(resumed) == indices(batches)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_forked_child_carries_on(short):
    whole, batches = (iter(on_ranks(short[0], max_tokens=20, threads=3)[0]) for _ in range(2))
    next(batches)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(indices(batches)), daemon=True)
    child.start()
    assert results.get(timeout=60) == indices(batches) == indices(whole)[1:]
    child.join()


@pytest.mark.parametrize(
    ("pad", "given"),
    [
        ({"multiple_of": 8}, {"multiple_of": 8}),
        ({"length": 14}, {"min_length": 14, "max_length": 14}),
        ({"max_length": 5, "too_long": "truncate"}, {"max_length": 5}),
    ],
)
def test_the_budget_counts_what_pad_sequence_gives(short, pad, given):
    ds, lengths = short
    transforms = {"ids": [T.Cast("i64"), T.PadSequence(0, **pad)]}
    batches = list(on_ranks(ds, max_tokens=50, transforms=transforms)[0])
    assert 40 < max(batch["ids"].size for batch in batches) <= 50
    reader, _ = by_the_spec(lengths, max_tokens=50, **given)
    assert indices(batches) == [step for step, _ in reader.steps()]


def test_filler_for_bad_rows_keeps_to_the_budget(short):
    """Only the long rows are good, and the short ones fill whole batches."""
    lengths = short[1][:300]
    rows = {"ids": [[1] * n for n in lengths], "number": np.where(lengths > 8, 1, -1)}
    rows["number"][np.flatnonzero(lengths == 3)[0]] = 1
    ds = rowmap.ingest(rows, short[0].path.with_name("bad"))
    transforms = {"ids": [T.PadSequence(0)], "number": [T.Cast("u8")]}
    batches = list(on_ranks(ds, max_tokens=24, on_error="pad", transforms=transforms)[0])
    assert max(batch["ids"].size for batch in batches) <= 24
    assert sorted(sum(map(real, batches), [])) == np.flatnonzero(rows["number"] > 0).tolist()


def test_long_rows_are_sorted_too(cache):
    lengths = np.array([4095, 70_000, 4096, 0, 2**24 + 1, 8191, 4096, 2**24 - 4095, 1])
    (loader,) = on_ranks(ragged(cache, lengths), batch_size=9)
    assert loader.rows_at(0).tolist() == np.argsort(-lengths, kind="stable").tolist()


def test_drop_does_not_choose_by_length(short):
    ds, lengths = short[0].subset(range(150)), short[1][:150]
    loader = on_ranks(ds, batch_size=100, shuffle=True, last="drop", epochs=20)[0]
    assert abs(np.mean([lengths[rows] for rows in indices(loader)]) - lengths.mean()) < 0.3


def test_weights_are_drawn_as_without_grouping(short):
    ds, lengths = short
    options = {"batch_size": 8, "weights": lengths, "seed": 3}
    grouped = indices(on_ranks(ds, **options)[0])
    assert sorted(sum(grouped, [])) == sorted(sum(indices(ds.loader(**options)), []))
    assert np.mean([np.ptp(lengths[rows]) for rows in grouped]) < 0.2


@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_views_text_and_nulls_are_grouped(cache, store):
    texts = [None if row % 9 == 0 else "é" * (row * 7 % 11) for row in range(200)]
    ds = rowmap.ingest(pa.table({"text": texts}), cache, store=store)
    train, _ = rowmap.concat(ds, ds.subset([5, 5, 1])).split([0.7, 0.3], seed=1)
    batches = list(train.loader(8, group_by_length="text"))
    lengths = [len((text or "").encode()) for batch in batches for text in batch["text"]]
    assert lengths == sorted(lengths, reverse=True)
    assert sorted(sum(indices(batches), [])) == list(range(len(train)))


@pytest.mark.parametrize("size", [{"max_tokens": 2**31 - 1}, {"batch_size": 2**60}], ids=str)
def test_datasets_smaller_than_a_step(short, size):
    for rows, shuffle in itertools.product([0, 1, 3], [True, "block"]):
        loaders = on_ranks(short[0].subset(range(rows)), 4, shuffle=shuffle, **size)
        assert {len(loader) for loader in loaders} == {min(rows, 1)}
        assert sorted(row for it in loaders for batch in it for row in real(batch)) == [
            *range(rows)
        ]


def test_a_row_over_the_budget_is_named_with_a_way_out(cache):
    ds = ragged(cache, [3, 18, 16, 27, 2])
    options = {"max_tokens": 20, "transforms": {"ids": [T.PadSequence(0, multiple_of=8)]}}
    with pytest.raises(
        rowmap.Error, match=r"row 3\b.*27 items.*makes 32.*2 rows are over"
    ) as error:
        on_ranks(ds, **options)
    advice = re.search(r"raise that to (\d+), or load (.*)", str(error.value))
    assert len(on_ranks(ds, **options | {"max_tokens": int(advice[1])})[0].dataset) == 5
    assert len(on_ranks(eval(advice[2]), **options)[0].dataset) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 4, "max_tokens": 99}, "batch_size or max_tokens, not both"),
        ({"batch_size": 1, "max_tokens": 99}, "batch_size or max_tokens, not both"),
        ({"group_by_length": None, "max_tokens": 99}, "max_tokens needs group_by_length"),
        ({"max_tokens": 0}, "max_tokens must be 1 to"),
        ({"max_tokens": 2**31}, "max_tokens must be 1 to"),
        ({"max_tokens": 99, "balance": "row"}, "give batch_size instead"),
        ({"group_by_length": "row"}, "only ragged, text and bytes"),
        ({"group_by_length": "idz"}, "idz"),
        ({"batch_sampler": [[0]]}, "leave out group_by_length"),
    ],
)
def test_options_that_cannot_hold_are_refused(short, options, message):
    with pytest.raises(rowmap.Error, match=message):
        on_ranks(short[0], **options)


def test_a_small_window_is_warned_of(short):
    with pytest.warns(UserWarning, match="fills only 5 steps"):
        on_ranks(short[0], batch_size=8, shuffle="block", block_rows=10, window=4)


def test_a_state_of_another_order_or_with_changed_cuts_is_refused(short):
    loader, plain = on_ranks(short[0], max_tokens=24)[0], short[0].loader(2)
    indices(loader, 3)
    state = loader.state_dict()
    for it, other in [(plain, state), (loader, plain.state_dict())]:
        with pytest.raises(rowmap.MismatchError, match="group_by_length"):
            it.load_state_dict(other)
    (cut,) = json.loads(state["cuts"])
    rules = [
        {"round": 0},
        {"round": 2**64 - 1},
        {"budget": cut["rule"]["budget"] | {"multiple_of": 0}},
    ]
    changes = [{"start": 7}, {"end": 2}, {"end": 2**64 - 1}, {"steps": 1}, {"steps": 2**64 - 1}]
    changes += [{"rule": cut["rule"] | rule} for rule in rules]
    lists = [[cut, cut], [1], *([cut | change] for change in changes)]
    changed = [{"cuts": json.dumps(cuts)} for cuts in lists]
    for change in [*changed, {"position": state["position"] + 1}, {"cuts": None}]:
        with pytest.raises(rowmap.UsageError, match="changed after it was saved"):
            loader.load_state_dict(state | change)
    assert loader.state_dict() == state


def test_a_budget_counts_the_padding_in_a_compose_or_a_view(tmp_path):
    ds = rowmap.ingest([{"ids": np.arange(1 + at % 5)} for at in range(40)], tmp_path / "cache")
    pad, options = T.PadSequence(multiple_of=16), {"max_tokens": 32, "group_by_length": "ids"}
    for steps in (T.Compose([pad]), T.Views(a=pad, b=T.Compose([pad]))):
        batches = ds.loader(transforms={"ids": steps}, **options)
        assert {it.shape for batch in batches for it in batch.values()} == {(2, 16)}
    with pytest.raises(rowmap.UsageError, match="the same lengths"):
        ds.loader(transforms={"ids": T.Views(a=pad, b=T.PadSequence())}, **options)
