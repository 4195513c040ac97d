"""A mixture gives each source its share, uses it up before it repeats, and resumes anywhere."""

import itertools
import json
import os
import pickle
import re
import threading
import warnings
from pathlib import Path

import every_kind
import numpy as np
import pytest
import spec_reader as spec
from cold import read_cold

import rowmap
from rowmap import transforms as T

pytestmark = pytest.mark.filterwarnings("error::rowmap.RowmapWarning")

SPEC = (Path(__file__).parents[2] / "format-spec.md").read_text()
VECTORS = re.findall(r"^\| `(.*)` \| `(.*)` \| `(.*)` \| (\d+) \| (.*) \|$", SPEC, re.MULTILINE)
SIZES, WEIGHTS = {"web": 50, "code": 7, "math": 23}, {"web": 0.6, "code": 0.3, "math": 0.1}


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    return rowmap.ingest({"x": np.arange(4000)}, tmp_path_factory.mktemp("numbers") / "cache")


@pytest.fixture
def mixed(numbers):
    """A mixture in which each row's `x` is its number in its source."""

    def make(weights=WEIGHTS, sizes=SIZES):
        return rowmap.Mixture({it: numbers.subset(slice(sizes[it])) for it in weights}, weights)

    return make


def named(loader, batch):
    names = list(loader.dataset.sources)
    return [(names[it], int(row)) for it, row in zip(batch.source, batch.indices, strict=True)]


def stream(loader, steps, batches=None):
    batches = list(itertools.islice(batches or loader, steps))
    assert all((np.asarray(batch["x"]) == batch.indices).all() for batch in batches)
    return [row for batch in batches for row in named(loader, batch)]


def worst_stretch(is_drawn, share):
    """The most rows by which a source is off its share, over any stretch."""
    return np.ptp(np.cumsum([0, *(is_drawn - share)]))


def test_the_spec_has_vectors():
    assert len(VECTORS) == 5


@pytest.mark.parametrize(("sizes", "weights", "parameters", "first", "rows"), VECTORS)
def test_both_readers_give_the_test_vectors(mixed, sizes, weights, parameters, first, rows):
    sizes, weights, given = (eval(f"dict({it})") for it in (sizes, weights, parameters))
    rows = [(name, int(row)) for name, row in re.findall(r"([^\d ]+)(\d+)", rows)]
    positions = range(int(first), int(first) + len(rows))
    assert [spec.mixture(sizes, weights, p, **given) for p in positions] == rows

    start, before = given.pop("start", 0), given.pop("given", {})
    loader = mixed(weights, sizes).loader(shuffle="block" if "window" in given else True, **given)
    state = loader.state_dict() | {"position": start}
    for name, position in before.items():
        state["sources"][name]["position"] = position
    loader.load_state_dict(state)
    ours = [(list(sizes)[loader.sources_at(p)[0]], loader.rows_at(p)[0]) for p in positions]
    assert ours == rows


def test_both_readers_deal_the_same_positions(mixed):
    (vector,) = re.findall(r"the ranks' batches begin at\s+`(.*)`", SPEC)
    alone = stream(mixed().loader(36), 1)
    for rank, text in enumerate(vector.split("; ")):
        positions = [p for first in map(int, text.split()) for p in (first, first + 1)]
        theirs = [p for step in range(6) for p in spec.mixture_positions(3, 2, 6 * step, rank, 0)]
        assert theirs == positions
        assert stream(mixed().loader(2, rank=rank, world_size=3), 6) == [alone[p] for p in theirs]


@pytest.mark.parametrize("seed", range(16))
def test_any_run_follows_the_spec_through_changes_of_everything(mixed, seed):
    rng = np.random.default_rng(seed)
    sizes = {f"s{it}": int(rng.choice([1, 2, 5, 17, 300])) for it in range(12)}
    blocks = {"block_rows": 3, "window": 4} if seed % 4 == 0 else {}
    order = {"seed": seed, "shuffle": "block" if blocks else True, "threads": 1 + seed % 3}
    state, position, given, seen = None, 0, {}, {name: [] for name in sizes}
    for _ in range(3):
        names = rng.permutation(list(sizes))[: rng.integers(1, 12)].tolist()
        (ranks, size), mixture = (
            rng.integers(1, 5, 2).tolist(),
            mixed(dict.fromkeys(names, 1), sizes),
        )
        loaders = [
            mixture.loader(size, rank=rank, world_size=ranks, **order, **blocks)
            for rank in range(ranks)
        ]
        for loader in loaders if state else []:
            loader.load_state_dict(json.loads(json.dumps(state)))
        passes, past = list(map(iter, loaders)), []
        for _ in range(2):
            weights = {it: float(rng.choice([0, 1, rng.lognormal(0, 2)])) for it in names}
            weights[names[0]] += 1
            start, then = position, dict(given)
            for loader in loaders:
                loader.set_weights(weights)
            for _ in range(rng.integers(1, 6)):
                step = {}
                for rank, (loader, batches) in enumerate(zip(loaders, passes, strict=True)):
                    positions = spec.mixture_positions(ranks, size, position, rank, seed)
                    rows = stream(loader, 1, batches)
                    step |= zip(positions, rows, strict=True)
                    past.append((loader, position // (ranks * size), rows))
                for p in range(position, position := position + ranks * size):
                    name, row = step[p]
                    assert step[p] == spec.mixture(sizes, weights, p, seed, start, then, **blocks)
                    given[name] = given.get(name, 0) + 1
                    seen[name].append(row)
        for loader, step, rows in past:
            listed = zip(loader.sources_at(step), loader.rows_at(step), strict=True)
            assert [(names[source], row) for source, row in listed] == rows
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
        counts = {it: given.get(it, 0) for it in names}
        assert loaders[-1].drawn == {it: (n, n / sizes[it]) for it, n in counts.items()}
    for name, rows in seen.items():
        for at in range(0, len(rows), sizes[name]):
            epoch = rows[at : at + sizes[name]]
            assert len(set(epoch)) == len(epoch)


@pytest.mark.parametrize(
    "weights",
    [[7, 3], [1, 1, 1], [1] * 100, [900] + [1] * 99, [1] * 30 + [0.01], 1.6 ** np.arange(20)]
    + [np.random.default_rng(seed).lognormal(0, seed, 100) for seed in (1, 2)],
    ids=len,
)
def test_every_stretch_has_the_shares(numbers, weights):
    names = [str(it) for it in range(len(weights))]
    mixture = rowmap.Mixture(dict.fromkeys(names, numbers), dict(zip(names, weights, strict=True)))
    sources = mixture.loader(10_000).sources_at(3)
    worst = max(worst_stretch(sources == at, it / sum(weights)) for at, it in enumerate(weights))
    assert worst < min(len(weights) - 1, 2.5)


@pytest.mark.parametrize(
    ("weights", "ranks", "size", "most"),
    [
        # Patterns that repeat with every step are evened out in each round of the ranks.
        ([1, 1], 2, 1, 1.01),
        ([15, 1], 2, 8, 1.01),
        ([1] * 8, 8, 1, 2),
        # Others wander, as the square root of the 400 steps.
        ([3, 1], 2, 1, 40),
        ([7, 3], 4, 2, 40),
        ([5**0.5, 1, 0.2], 3, 8, 40),
    ],
)
def test_the_shares_hold_on_each_rank(numbers, weights, ranks, size, most):
    names = [str(it) for it in range(len(weights))]
    mixture = rowmap.Mixture(dict.fromkeys(names, numbers), dict(zip(names, weights, strict=True)))
    for rank in 0, ranks - 1:
        loader = mixture.loader(size, rank=rank, world_size=ranks)
        sources = np.array([loader.sources_at(step) for step in range(400)])
        for at, weight in enumerate(weights):
            counts, share = (sources == at).sum(1), size * weight / sum(weights)
            assert abs(counts - share).max() < 2
            assert worst_stretch(counts, share) < most


def test_each_source_and_each_of_its_epochs_has_its_own_order(mixed):
    sizes = {"a": 50, "b": 50}
    rows = stream(mixed({"a": 1, "b": 1}, sizes).loader(200), 1)
    a, b = ([row for name, row in rows if name == it] for it in sizes)
    assert len({tuple(it) for it in (a[:50], a[50:], b[:50], b[50:], range(50))}) == 5
    assert [row for _, row in stream(mixed({"a": 2}, sizes).loader(100), 1)] == a
    stored = stream(mixed({"a": 2}, sizes).loader(100, shuffle=False), 1)
    assert [row for _, row in stored] == [*range(50), *range(50)]


def test_an_unchanged_resume_goes_on_as_the_unbroken_run(mixed):
    unbroken, first = stream(mixed().loader(5), 40), mixed().loader(7)
    assert stream(first, 3) + stream(first, 2) == unbroken[:35]
    reordered = mixed(dict(reversed(WEIGHTS.items()))).loader(11)
    reordered.load_state_dict(first.state_dict())
    reordered.set_epoch(4)
    assert stream(reordered, 15) == unbroken[35:]
    with pytest.raises(rowmap.UsageError, match="only from step 3 on"):
        reordered.rows_at(2)


def test_weights_that_change_every_step_starve_no_source(mixed):
    loader = mixed().loader(2, threads=1)
    for step, _ in zip(range(500), loader, strict=False):
        loader.set_weights({"web": 1 + step % 2, "code": 1, "math": 0.05})
    assert 12 <= loader.drawn["math"].rows <= 28


def test_a_state_restores_no_weights_and_a_pickle_does(mixed):
    loader = mixed().loader(4)
    stream(loader, 2)
    loader.set_weights({"web": 0, "code": np.float32(1), "math": np.array(0)})
    fresh, copied = mixed().loader(4), pickle.loads(pickle.dumps(loader))
    fresh.load_state_dict(loader.state_dict())
    assert fresh.weights == WEIGHTS and copied.weights == {"web": 0, "code": 1, "math": 0}
    assert stream(copied, 5) == stream(loader, 5) != stream(fresh, 5)


def test_a_forked_child_carries_on(mixed):
    loader, expected = mixed().loader(4, threads=3), stream(mixed().loader(4), 30)
    batches = iter(loader)
    assert stream(loader, 2, batches) == expected[:8]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        os._exit(stream(loader, 28, batches) != expected[8:])
    assert os.waitpid(child, 0)[1] == 0


def test_no_row_is_lost_when_another_thread_sets_the_weights(mixed):
    loader, done = mixed(sizes=dict.fromkeys(WEIGHTS, 4000)).loader(4), threading.Event()

    def change():
        for step in itertools.takewhile(lambda _: not done.wait(0.0002), itertools.count()):
            loader.set_weights(WEIGHTS | {"math": step % 3})

    (thread := threading.Thread(target=change)).start()
    try:
        rows = stream(loader, 300)
    finally:
        done.set()
        thread.join()
    for name, drawn in loader.drawn.items():
        alone = mixed({name: 1}, {name: 4000}).loader(drawn.rows).rows_at(0)
        assert [row for source, row in rows if source == name] == alone.tolist()


@pytest.mark.parametrize("stores", [("arrow", "arrow"), ("arrow", "parquet")], ids="-".join)
def test_every_kind_of_column_comes_from_its_source(tmp_path, stores):
    a, b = (
        every_kind.ingest(tmp_path / str(seed), 90, seed, store=store, shard_size=8192)
        for seed, store in enumerate(stores)
    )
    sources = [a, b, a.subset(slice(5, 40)), b.split([0.5, 0.5])[1]]
    mixture = rowmap.Mixture(dict(zip("abcd", sources, strict=True)), dict.fromkeys("abcd", 1))
    whole = [every_kind.plain(source[:]) for source in sources]
    for batch in itertools.islice(mixture.loader(50), 8):
        pairs = list(zip(batch.source, batch.indices, strict=True))
        for name, values in every_kind.plain(batch).items():
            assert values == [whole[source][name][row] for source, row in pairs]


def test_a_join_of_unlike_tables_gives_each_its_own_columns(tmp_path):
    x, y = np.arange(5), np.arange(5) + 10
    tables = [{"x": x, "y": y}, {"y": y, "x": x}, {"x": [0, 1, None, 3, 4], "y": y}]
    a, b, c = (rowmap.ingest(rows, tmp_path / str(at)) for at, rows in enumerate(tables))
    for parts, values in [
        ((a, b), [2, 2]),
        ((a, c), [2, None]),
        ((a, b.select("y").rename("y", "x")), [2, 12]),
        ((b, b.subset([4, 3, 1, 0, 2])), [2, 1]),
    ]:
        joined = rowmap.concat(part.select("x") for part in parts)
        assert every_kind.plain(joined.take([2, 7]))["x"] == values


def test_nested_rows_and_windows_are_sources_too(tmp_path):
    chats = [[[{"role": name, "turn": n}] for n in range(5)] for name in "ab"]
    a, b = (rowmap.ingest({"chat": rows}, tmp_path / rows[0][0]["role"]) for rows in chats)
    batch = next(iter(rowmap.Mixture({"a": a, "b": b}, {"a": 1, "b": 1}).loader(6)))
    assert batch["chat"] == [
        chats[at][n] for at, n in zip(batch.source, batch.indices, strict=True)
    ]

    flat = {
        name: rowmap.ingest({"x": np.arange(99, dtype=name)}, tmp_path / name).windows("x", 4)
        for name in ("uint16", "int32")
    }
    batch = next(iter(rowmap.Mixture(flat, dict.fromkeys(flat, 1)).loader(60)))
    assert (batch["x"] == 4 * batch.indices[:, None] + np.arange(4)).all()


@pytest.mark.parametrize(
    "types", ["u1 u2 u2", "u1 i1 i2", "u2 i4 i4", "u4 i2 i8", "u4 u8 u8", "u8 i1", "i2 f4", "? u1"]
)
def test_integers_widen_and_nothing_else_does(tmp_path, types):
    types = [np.dtype(it) for it in types.split()]
    values = [
        np.array([np.iinfo(it).min, np.iinfo(it).max] if it.kind in "iu" else [0, 1], it)
        for it in types[:2]
    ]
    sources = {
        name: rowmap.ingest({"x": it, "list": [it[:1], it]}, tmp_path / name)
        for name, it in zip("ab", values, strict=True)
    }
    if len(types) == 2:
        with pytest.raises(rowmap.MismatchError, match='column "x", in source "b" against "a"'):
            rowmap.Mixture(sources, {"a": 1, "b": 1})
        return
    batch = next(iter(rowmap.Mixture(sources, {"a": 1, "b": 1}).loader(4)))
    assert batch["x"].dtype == batch["list"].values.dtype == types[2]
    for slot, (source, row) in enumerate(zip(batch.source, batch.indices, strict=True)):
        assert batch["x"][slot].item() == values[source][row].item()
        assert batch["list"][slot].tolist() == values[source][: row + 1].tolist()


def test_random_transforms_are_keyed_by_the_position(tmp_path):
    pixels = np.arange(4, dtype="u1").reshape(1, 2, 2).repeat(40, 0)
    ds, flip = rowmap.ingest({"x": pixels}, tmp_path / "a"), {"x": [T.RandomHorizontalFlip()]}
    expected = next(iter(ds.loader(40, seed=5, transforms=flip)))["x"]
    mixture = rowmap.Mixture({"a": ds.subset([0]), "b": ds}, {"a": 1, "b": 1})
    loader = mixture.loader(4, seed=5, rank=1, world_size=2, transforms=flip)
    for step, batch in zip(range(5), loader, strict=False):
        assert (batch["x"] == expected[spec.mixture_positions(2, 4, 8 * step, 1, 5)]).all()


def test_a_bad_row_is_named_in_its_source_or_becomes_filler(tmp_path):
    columns = {"a": [0, 1, 2, 3], "b": [0, 1, 2, 999, 4]}
    sources = {name: rowmap.ingest({"x": x}, tmp_path / name) for name, x in columns.items()}
    mixture, narrow = rowmap.Mixture(sources, {"a": 1, "b": 1}), {"x": [T.Cast("u8")]}
    with pytest.raises(rowmap.RowError, match='row 3 of x: in source "b", 999 does not fit'):
        stream(mixture.loader(10, transforms=narrow), 1)
    loader = mixture.loader(10, transforms=narrow, on_error="pad")
    assert next(iter(loader)).pad == 1
    loader.set_weights({"a": 0, "b": 1})
    batch = next(iter(loader))
    assert batch.pad == 2 and (batch.source == 1).all() and (batch["x"] == batch.indices).all()


def test_only_a_mixtures_batch_has_a_source_and_copies_keep_it(mixed, numbers):
    batch = next(iter(mixed().loader(8)))
    for same in batch.copy(), pickle.loads(pickle.dumps(batch)), type(batch)(batch.items()):
        assert same.source.tolist() == batch.source.tolist()
    with pytest.raises(AttributeError, match="only the batches of a rowmap.Mixture"):
        _ = numbers[:2].source


def test_mistakes_are_named(mixed, numbers, tmp_path):
    loader, two = mixed().loader(4), {"a": 1, "b": 1}
    pets = [
        rowmap.ingest({"label": it}, tmp_path / it[1], label="label")
        for it in (["a", "b"], ["a", "c"])
    ]
    for problem, call in [
        ("1 to 65536 sources", lambda: rowmap.Mixture({}, {})),
        ("give each dataset a name", lambda: rowmap.Mixture([numbers], [1])),
        ('"code" has no rows', lambda: mixed(sizes=SIZES | {"code": 0})),
        ("classes of", lambda: rowmap.Mixture(dict(zip("ab", pets, strict=True)), two)),
        ('in source "b"', lambda: rowmap.Mixture({"a": numbers, "b": pets[0]}, two)),
        ("give each name a number", lambda: loader.set_weights([1, 2, 3])),
        ("give each name a number", lambda: loader.set_weights(WEIGHTS | {"web": "1"})),
        ('"math" has no weight', lambda: loader.set_weights({"web": 1, "code": 1})),
        ('no source is named "wiki"', lambda: loader.set_weights(WEIGHTS | {"wiki": 1})),
        ('"web" has -1', lambda: loader.set_weights(WEIGHTS | {"web": -1})),
        ('"web" has NaN', lambda: loader.set_weights(WEIGHTS | {"web": np.nan})),
        ("above 0", lambda: loader.set_weights(dict.fromkeys(WEIGHTS, 0))),
        ("no len", lambda: len(loader)),
        ("leave out epochs and last", lambda: mixed().loader(4, last="drop")),
        ("loader of a rowmap.mix", lambda: mixed().loader(4, group_by_length="x")),
        ("loader of a rowmap.mix", lambda: mixed().loader(max_tokens=99)),
        ("balance: there is no such option", lambda: mixed().loader(4, balance="x")),
        ("at least 1", lambda: mixed().loader(0)),
        ("below world_size", lambda: mixed().loader(4, rank=1)),
        ("lower batch_size", lambda: next(iter(mixed().loader(2**38)))),
        ("lower batch_size", lambda: mixed().loader(2**38).rows_at(0)),
        ("at most 2", lambda: mixed().loader(2**63, world_size=4)),
        ("count from 0", lambda: loader.rows_at(-1)),
        ("past 2", lambda: loader.rows_at(2**63)),
        ("no epochs", lambda: loader.rows_at(0, epoch=1)),
        ("not that of a mixture", lambda: loader.load_state_dict(numbers.loader().state_dict())),
        ("seed", lambda: loader.load_state_dict(mixed().loader(seed=1).state_dict())),
        ("order", lambda: loader.load_state_dict(mixed().loader(shuffle=False).state_dict())),
        ("position", lambda: loader.load_state_dict(loader.state_dict() | {"position": 2**63})),
    ]:
        with pytest.raises(rowmap.Error, match=problem):
            call()
    assert stream(loader, 3) == stream(mixed().loader(4), 3)


def test_a_source_that_has_changed_starts_anew_only_when_told(mixed):
    loader, grown = mixed().loader(10), mixed(sizes=SIZES | {"code": 8}).loader(10)
    stream(loader, 1)
    state = loader.state_dict()
    with pytest.raises(rowmap.MismatchError, match='of source "code".*remove it from the state'):
        grown.load_state_dict(state)
    del state["sources"]["code"]
    grown.load_state_dict(state)
    assert [it.rows for it in grown.drawn.values()] == [6, 0, 1]


def test_windows_that_do_not_fit_together_are_warned_of(tmp_path):
    rows, names = {"x": np.zeros((1024, 1024), "u1")}, "abcd"
    opened = [
        rowmap.open(rowmap.ingest(rows, tmp_path / it, store="parquet").path, cache_size="3MiB")
        for it in names
    ]
    mixture = rowmap.Mixture(dict(zip(names, opened, strict=True)), dict.fromkeys(names, 1))
    with pytest.warns(rowmap.RowmapWarning, match='use shuffle="block"'):
        mixture.loader(8)
    with pytest.warns(rowmap.RowmapWarning, match="lower block_rows or window"):
        mixture.loader(8, shuffle="block")
    mixture.loader(8, shuffle="block", block_rows=16, window=1)


def test_block_order_reads_each_sources_window_ahead(cache):
    rowmap.ingest({"x": np.zeros((16_384, 1024), "u1")}, cache)
    window_bytes = 4 * 256 * 1024

    def first_batch(ds, **order):
        halves = {"a": ds.subset(slice(8192)), "b": ds.subset(slice(8192, None))}
        next(iter(rowmap.Mixture(halves, {"a": 1, "b": 1}).loader(4, threads=1, **order)))

    assert read_cold(cache, first_batch) < window_bytes
    blocks = {"shuffle": "block", "block_rows": 256, "window": 4}
    assert read_cold(cache, lambda ds: first_batch(ds, **blocks)) >= 2 * window_bytes


def test_packed_rows_and_padded_ones_keep_their_tokens(tmp_path):
    sources = {
        dtype: rowmap.ingest(
            {"ids": [np.arange(n, dtype=dtype) + n for n in range(1, 9)]}, tmp_path / dtype
        )
        for dtype in ("u2", "i4")
    }
    packed = {name: it.packed(8, fill={"ids": 0}) for name, it in sources.items()}
    for views, steps in (
        (packed, None),
        (sources, {"ids": [T.PadSequence(0, length=8, mask="mask")]}),
    ):
        loader = rowmap.Mixture(views, dict.fromkeys(views, 1)).loader(20, transforms=steps)
        batch = next(iter(loader))
        for slot, (name, row) in enumerate(named(loader, batch)):
            for column, values in views[name].take([row], transforms=steps).items():
                assert (batch[column][slot] == values[0]).all()
