"""Each view holds the rows that a few lines of NumPy say it should."""

import pickle

import numpy as np
import pytest

import rowmap


@pytest.fixture
def numbered(from_arrays):
    """A cache in several shards, whose rows hold their own numbers, from `start` on."""

    def make(rows, start=0, labels=None):
        data = np.arange(start, start + rows)
        return from_arrays(data, data % 3 if labels is None else labels, shard_size=2048)

    return make


def numbers(dataset):
    return np.asarray(dataset["data"]).tolist()


@pytest.mark.parametrize("rows", [1, 2, 7, 100, 9001])
@pytest.mark.parametrize("fractions", [[1.0], [0.9, 0.1], [0.5, 0.0, 0.5], [0.7, 0.2, 0.1]])
def test_a_split_deals_every_row_once_and_keeps_their_order(from_arrays, rows, fractions):
    parts = [numbers(part) for part in from_arrays(np.arange(rows)).split(fractions, seed=3)]
    assert sorted(sum(parts, [])) == list(range(rows))
    for part, fraction in zip(parts, fractions, strict=True):
        assert part == sorted(part)
        assert abs(len(part) - rows * fraction) < 1


def test_a_split_depends_on_its_seed_and_not_on_the_shards(from_arrays, numbered):
    sharded, whole = numbered(2000), from_arrays(np.arange(2000))
    assert len(list(sharded.path.rglob("*.arrow"))) > 1
    held = [
        numbers(it.split([0.8, 0.2], seed)[1])
        for it, seed in [(sharded, 1), (whole, 1), (whole, 2)]
    ]
    assert held[0] == held[1]
    assert 50 < len(set(held[1]) & set(held[2])) < 110  # 80 by chance
    assert np.ptp(np.bincount(np.array(held[0]) // 500)) < 50


def test_a_split_takes_row_counts(numbered):
    assert [len(part) for part in numbered(601).split([550, 50, 1])] == [550, 50, 1]


@pytest.mark.parametrize(
    "fractions", [[], [0.5, 0.4], [1.5, -0.5], [np.nan, 1], [8, 1], [9.5, 0.5]]
)
def test_a_split_refuses_fractions_that_do_not_add_up(numbered, fractions):
    with pytest.raises(rowmap.UsageError, match="add up to 1 or row counts that add up to 10"):
        numbered(10).split(fractions)


def test_a_stratified_split_divides_each_class_alike(numbered):
    labels = np.random.default_rng(0).choice([-1, 0, 7, 2**40], 3000, p=[0.9, 0.07, 0.02, 0.01])
    fractions = [0.7, 0.2, 0.1]
    parts = [numbers(it) for it in numbered(3000, labels=labels).split(fractions, stratify="label")]
    assert sorted(sum(parts, [])) == list(range(3000))
    for part, fraction in zip(parts, fractions, strict=True):
        assert part == sorted(part) and len(part) == round(3000 * fraction)
        for label in np.unique(labels):
            assert abs((labels[part] == label).sum() - (labels == label).sum() * fraction) < 2


def test_classes_of_one_row_reach_every_part(numbered):
    parts = numbered(100, labels=np.arange(100)).split([0.8, 0.1, 0.1], stratify="label")
    assert [len(part) for part in parts] == [80, 10, 10]


def test_names_and_nulls_are_classes_too(tmp_path):
    names = ["cat"] * 50 + [None] * 20 + ["ant"] * 30
    ds = rowmap.ingest([{"name": name} for name in names], tmp_path / "cache")
    held = list(ds.split([0.9, 0.1], stratify="name")[1]["name"])
    assert held == ["cat"] * 5 + [None] * 2 + ["ant"] * 3


def test_stratify_names_what_is_no_class(from_arrays):
    with pytest.raises(rowmap.RowError, match="row 2 of data: a class id is a whole number"):
        from_arrays(np.array([0, 1, 0.5])).split([0.5, 0.5], stratify="data")
    with pytest.raises(rowmap.MismatchError, match="one class id or name a row"):
        from_arrays(np.zeros((4, 2))).split([0.5, 0.5], stratify="data")


@pytest.mark.parametrize(
    "rows",
    [
        slice(5, 400),
        slice(-7, None),
        slice(None, None, -3),
        slice(9, 2),
        [],
        [4, 4, -1, 0],
        range(3, 9),
    ]
    + [range(9, 3, -2), np.arange(500) % 7 == 0, np.array([1, 2, 3], np.uint8)],
    ids=lambda rows: type(rows).__name__,
)
def test_a_subset_is_numpy_indexing(numbered, rows):
    assert numbers(numbered(500).subset(rows)) == np.arange(500)[rows].tolist()


@pytest.mark.parametrize("rows", [[10], [0, -11], range(5, 11), [8, 9, 10]])
def test_a_subset_refuses_rows_past_the_end(numbered, rows):
    with pytest.raises(IndexError):
        numbered(10).subset(rows)


def test_a_subset_is_not_changed_through_the_callers_array(numbered):
    rows = np.array([5, 1])
    view = numbered(10).subset(rows)
    rows[:] = 0
    assert numbers(view) == numbers(pickle.loads(pickle.dumps(view))) == [5, 1]


def test_slices_of_views_borrow_from_the_map(from_arrays):
    ds = from_arrays(np.arange(600).reshape(100, 6), np.arange(100))
    joined = rowmap.concat(ds, ds.subset(slice(20, 80))).select("data").rename("data", "x")
    view = rowmap.zip(joined, ds.subset([0] * 160).select("label"))
    assert np.shares_memory(view[110:120]["x"], ds[30:40]["data"])


def test_concat_matches_columns_by_name_and_skips_empty_parts(numbered):
    first, second = numbered(300), numbered(5, start=300).select("label", "data")
    joined = rowmap.concat(first.subset([]), first, second.subset([]), second)
    assert numbers(joined) == list(range(305))
    assert joined.take([304, 0, 300])["label"].tolist() == [1, 0, 0]


def test_concat_refuses_other_columns_types_and_classes(from_arrays, numbered, tmp_path):
    for other in numbered(4).select("data"), from_arrays(np.zeros(4, "f4"), np.arange(4)):
        with pytest.raises(rowmap.MismatchError):
            rowmap.concat(numbered(4), other)
    pets = [
        rowmap.ingest([{"x": 1, "pet": "cat"}, {"x": 2, "pet": pet}], tmp_path / pet, label="pet")
        for pet in ("dog", "eel")
    ]
    with pytest.raises(rowmap.MismatchError, match="dog"):
        rowmap.concat(pets)


def test_concat_keeps_nulls_and_lists_in_their_rows(tmp_path):
    rows = [{"n": n, "list": [7] * n, "text": "x" * n} for n in range(1, 6)]
    holes = [rows[0], dict.fromkeys(rows[0]), rows[1]]
    parts = [rowmap.ingest(it, tmp_path / str(len(it))) for it in (rows, holes)]
    batch = rowmap.concat(parts).take([6, 2, 7, 6])
    assert batch["text"] == [None, "xxx", "xx", None]
    assert batch["list"].lengths.tolist() == [0, 3, 2, 0]
    assert batch["list"].padded(-1).tolist() == [[-1] * 3, [7] * 3, [7, 7, -1], [-1] * 3]
    assert batch.nulls["n"].tolist() == [True, False, False, True]


def test_zip_needs_equal_lengths_and_distinct_names(numbered):
    with pytest.raises(rowmap.MismatchError, match="rows of zipped"):
        rowmap.zip(numbered(4).select("data"), numbered(5).select("label"))
    with pytest.raises(rowmap.UsageError, match="select or rename before zip"):
        rowmap.zip(numbered(4), numbered(4))


def test_a_mix_holds_every_row_and_keeps_its_proportions_all_along(numbered):
    ds, random = numbered(3000), np.random.default_rng(0)
    for _ in range(200):
        sizes, shares = random.integers(1, 60, 3), random.integers(1, 10, 3) / 10
        parts = [ds.subset(range(1000 * at, 1000 * at + size)) for at, size in enumerate(sizes)]
        mixed = np.array(numbers(rowmap.mix(parts, shares)))
        assert len(set(mixed)) == sizes.sum()
        assert len(mixed) <= max(sizes * shares.sum() / shares) + 2
        for at, share in enumerate(shares / shares.sum()):
            so_far = np.cumsum(mixed // 1000 == at)
            assert np.abs(so_far - share * np.arange(1, len(mixed) + 1)).max() < 3
            assert np.ptp(np.bincount(mixed[mixed // 1000 == at] % 1000)) <= 1


def test_a_mix_favours_no_end_of_a_dataset(numbered):
    ds = numbered(200)
    parts = [ds.subset(slice(100)), ds.subset(slice(100, None))]
    mixed = np.array(numbers(rowmap.mix(parts, [3, 1], rows=200)))
    assert np.bincount(mixed // 50).tolist() == [75, 75, 25, 25]


@pytest.mark.parametrize("shares", [[1], [1, 0], [1, -1], [1, np.nan], [1, np.inf], [1, 1e-300]])
def test_a_mix_refuses_impossible_proportions(numbered, shares):
    with pytest.raises(rowmap.UsageError, match="mix"):
        rowmap.mix([numbered(4), numbered(4)], shares)


def drawn(loader, column="data"):
    return np.concatenate([batch[column] for batch in loader])


def test_weights_draw_each_row_in_proportion(numbered):
    weights = np.arange(100.0) % 5
    rows = drawn(numbered(100).loader(100, weights=weights, epochs=1000))
    counts, expected = np.bincount(rows, minlength=100), weights / weights.sum() * len(rows)
    assert np.all(np.abs(counts - expected) <= 5 * np.sqrt(expected))


def test_balance_draws_each_class_equally_often_within_a_view(numbered):
    labels = np.repeat([5, 6, 7, 8], [900, 90, 10, 50])
    view = numbered(1050, labels=labels).subset(slice(1000))
    _, counts = np.unique(
        drawn(view.loader(500, balance="label", epochs=30), "label"), return_counts=True
    )
    assert len(counts) == 3 and np.abs(counts - 10_000).max() < 400


def test_balance_never_draws_a_row_without_a_class(cache):
    dataset = rowmap.ingest({"kind": ["ash", None, "elm", "elm"]}, cache, categorical="kind")
    batches = dataset.loader(4, balance="kind", epochs=50)
    assert {row for batch in batches for row in batch.indices} == {0, 2, 3}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 1]}, "number of weights"),
        ({"weights": [1, -1, 1]}, "row 1 has -1"),
        ({"weights": [1, 1, np.nan]}, "row 2 has NaN"),
        ({"weights": [0, 0, 0]}, "positive, finite sum"),
        ({"weights": [1, 1, 1], "balance": "label"}, "not both"),
        ({"balance": "label", "shuffle": "block"}, "block order"),
    ],
)
def test_impossible_weights_are_refused(numbered, options, message):
    with pytest.raises(rowmap.Error, match=message):
        numbered(3).loader(1, **options)
