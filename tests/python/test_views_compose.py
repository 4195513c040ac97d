"""Any stack of views works with every order, transforms, ranks, resume and pickle."""

import itertools
import json
import pickle

import numpy as np
import pytest

import rowmap
from rowmap import transforms as T

pytestmark = pytest.mark.filterwarnings("ignore::rowmap.RowmapWarning")


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    """Two caches, each with its model: the array of `data`. `label` is `data[:, 0] % 5`."""
    folder, made = tmp_path_factory.mktemp("views"), []
    for start, rows in (0, 500), (10_000, 37):
        data = np.arange(start, start + rows * 3, dtype="i4").reshape(rows, 3)
        columns = {"data": data, "label": data[:, 0] % 5}
        made.append((rowmap.ingest(columns, folder / str(start), shard_size=2048), data))
    return made


def mixed(models, shares, rows):
    """The interleaving of format-spec.md, with lists."""
    ends = np.floor(np.cumsum(shares) / sum(shares) * rows + 0.5).astype(int)
    result, free = np.empty((rows, 3), "i4"), np.arange(rows)
    for model, count in zip(models, np.diff(ends, prepend=0), strict=True):
        laps, spare = divmod(count, len(model))
        picks = [*range(len(model))] * laps + [at * len(model) // spare for at in range(spare)]
        taken = np.diff(np.arange(len(free) + 1) * count // len(free)) > 0
        result[free[taken]], free = model[picks], free[~taken]
    return result


def stack(caches, random, depth):
    """A random view of at least 20 rows, and its model."""
    if depth == 0:
        return caches[random.integers(2)]
    (view, model), (other, theirs) = (stack(caches, random, depth - 1) for _ in range(2))
    match random.choice(["range", "list", "split", "concat", "mix", "zip", "windows"]):
        case "range" if len(model) > 30:
            return view.subset(slice(3, -4)), model[3:-4]
        case "split" if len(model) > 30:
            how = [0.3, 0.7], int(random.integers(99)), random.choice([None, "label"])
            # The rows of a split are pinned by the spec's vectors, so here they are read off.
            numbered = rowmap.zip(view, counter(caches, len(view)))
            return view.split(*how)[1], model[np.ravel(numbered.split(*how)[1]["row"])]
        case "concat":
            return rowmap.concat(view, other), np.concatenate([model, theirs])
        case "mix":
            rows = int(random.integers(20, 400))
            return rowmap.mix([view, other], [2, 1], rows), mixed([model, theirs], [2, 1], rows)
        case "zip":
            back = slice(None, None, -1)
            labels = view.subset(back).select("label").subset(back)
            return rowmap.zip(view.select("data"), labels), model
        case "windows" if depth == 1:
            return rowmap.zip(view.windows("data", 3), view.select("label")), model
        case _:
            rows = random.integers(len(model), size=60)
            return view.subset(rows), model[rows]


def counter(caches, rows):
    """A column `row` of 0, 1, 2 and so on."""
    tokens = caches[0][0].windows("data", 1)
    return tokens.subset(slice(rows)).rename("data", "row")


def take_steps(view, state, ranks, batch_size, steps, options):
    """The real rows of some steps in the order of their positions, and the state after them."""
    loaders = [
        view.loader(batch_size, rank=rank, world_size=ranks, **options) for rank in range(ranks)
    ]
    for loader in loaders:
        loader.load_state_dict(json.loads(json.dumps(state)))
    rows, first = [], state["position"] % ranks
    for step in itertools.islice(zip(*loaders, strict=True), steps):
        real = [batch.indices[: len(batch.indices) - batch.pad] for batch in step]
        turns = itertools.zip_longest(*real[first:], *real[:first])
        rows += [row for turn in turns for row in turn if row is not None]
    assert all(loader.state_dict() == loaders[0].state_dict() for loader in loaders)
    return rows, loaders[0].state_dict()


@pytest.mark.parametrize("seed", range(40))
def test_a_stack_of_views_equals_its_model(caches, seed):
    random = np.random.default_rng(seed)
    view, model = stack(caches, random, depth=1 + seed % 3)
    copy = pickle.loads(pickle.dumps(view))
    np.testing.assert_array_equal(copy[:]["data"], model)
    np.testing.assert_array_equal([row["data"] for row in view], model)

    weights = random.random(len(model))
    for order in (
        {},
        {"shuffle": True},
        {"shuffle": "block"},
        {"weights": weights},
        {"balance": "label"},
    ):
        options = {"seed": seed, "transforms": {"data": T.Normalize(1, 2)}, **order}
        loader = view.loader(16, **options)
        start, batches = loader.state_dict(), list(loader)
        for batch in batches:
            np.testing.assert_array_equal(batch["data"], (model[batch.indices] - 1) / 2)
            np.testing.assert_array_equal(batch["label"], model[batch.indices, 0] % 5)
        rows = np.concatenate([batch.indices for batch in batches]).tolist()
        if "weights" not in order and "balance" not in order:
            assert sorted(rows) == list(range(len(model)))

        early, state = take_steps(view, start, 2, 4, 2, options)
        late, state = take_steps(copy, state, 3, 5, None, options)
        assert early + late == rows
        assert state == loader.state_dict()


def test_a_state_fits_only_its_own_view(caches):
    (ds, _), (small, _) = caches
    views = [
        ds.subset(slice(250)),
        ds.subset(slice(250, None)),
        ds.subset(slice(None, None, 2)),
        *ds.split([0.5, 0.5]),
        ds.split([0.5, 0.5], seed=1)[0],
        ds.split([0.5, 0.5], stratify="label")[0],
        rowmap.mix([ds, small], [1, 1], 250),
        rowmap.mix([ds, small], [2, 1], 250),
        ds.windows("data", 6),
        ds.windows("data", 5, 6),
    ]
    for saved, other in itertools.permutations(views, 2):
        with pytest.raises(rowmap.MismatchError, match="dataset or view"):
            other.loader(4).load_state_dict(saved.loader(4).state_dict())


@pytest.mark.parametrize("order", [{"shuffle": True}, {"balance": "label"}])
def test_an_endless_loader_is_its_epochs_in_turn_and_survives_pickle(caches, order):
    view = caches[0][0].split([0.1, 0.9])[0]
    by_epoch = view.loader(16, **order)
    wanted = [batch.indices.tolist() for _ in range(5) for batch in by_epoch]
    assert wanted[0] != wanted[4]
    endless = view.loader(16, epochs=None, **order)
    batches = list(itertools.islice(endless, 6))
    batches += itertools.islice(pickle.loads(pickle.dumps(endless)), 14)
    assert [batch.indices.tolist() for batch in batches] == wanted
