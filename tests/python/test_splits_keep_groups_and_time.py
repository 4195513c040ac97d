"""Splits by group, folds and sorts follow format-spec.md, and refuse what cannot be done."""

import pickle
import re
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import spec_reader as spec

import rowmap

SPEC = (Path(__file__).parents[2] / "format-spec.md").read_text()
VECTORS = re.findall(r"^\| `((?:split|folds|sort|rolling)\(.*\))` \| ([\d ;]+) \|$", SPEC, re.M)
RNG = np.random.default_rng(0)
GROUPS = RNG.geometric(0.06, 300)
LABELS = (RNG.geometric(0.5, 300) + GROUPS % 3) % 4


def table(path, **columns):
    rows = len(next(iter(columns.values())))
    return rowmap.ingest(pa.table({"row": np.arange(rows), **columns}), path)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    names = [f"p{it:03}" for it in GROUPS]
    others = dict(text=names, bytes=[it.encode() for it in names], float=GROUPS / 2 - 9)
    return table(tmp_path_factory.mktemp("splits") / "cache", g=GROUPS, label=LABELS, **others)


def rows(*views):
    return [view[:]["row"].tolist() for view in views]


def by_rowmap(ds, call):
    made = eval(f"ds.{call}", {"ds": ds})
    if call.startswith("rolling"):
        return [made[:]["row"][:, 0].tolist()]
    if call.startswith("folds"):
        return rows(*(val for _, val in made))
    return rows(made) if call.startswith("sort") else rows(*made)


def by_the_spec(columns, call):
    alike = [0] * len(columns["g"])

    def split(fractions, seed=0, stratify=None, group=None, shuffle=True):
        labels = columns.get(stratify, alike)
        if group is None:
            return spec.split(labels, fractions, seed, shuffle)
        if shuffle:
            return spec.group_split(columns[group], labels, fractions, seed)
        return spec.cut(columns[group], fractions)

    def folds(k, seed=0, stratify=None, group=None):
        return spec.folds(columns.get(stratify, alike), k, seed, columns.get(group))

    def sort(column, **options):
        return [spec.sort(columns[column], **options)]

    def rolling(length, stride, by):
        return [spec.rolling(columns[by], length, stride)]

    return eval(call, locals())


def test_both_readers_give_the_test_vectors(cache):
    found = re.findall(r"^    (g|label) += ([\d ]+)$", SPEC, re.M)
    columns = {name: list(map(int, values.split())) for name, values in found}
    ds = table(cache, **columns)
    assert len(VECTORS) == 9
    for call, text in VECTORS:
        expected = [list(map(int, part.split())) for part in text.split(";")]
        assert by_rowmap(ds, call) == by_the_spec(columns, call) == expected, call


@pytest.mark.parametrize("stratify", [None, "label"])
@pytest.mark.parametrize(
    "call",
    [
        "split([0.6, 0.3, 0, 0.1], seed=3, group='g', {})",
        "split([200, 100], seed=2**64 - 1, group='g', {})",
        "split([0.5, 0.3, 0.2], shuffle=False, {})",
        "folds(7, seed=5, {})",
        "folds(4, seed=1, group='g', {})",
    ],
)
def test_larger_deals_follow_the_spec(ds, call, stratify):
    call = call.format(f"{stratify=}")
    assert by_rowmap(ds, call) == by_the_spec(dict(g=GROUPS.tolist(), label=LABELS.tolist()), call)


def test_a_group_stays_whole_whatever_its_type_or_order(ds):
    expected = rows(*ds.split([0.7, 0.3], group="g"))
    assert not set(GROUPS[expected[0]]) & set(GROUPS[expected[1]])
    assert list(map(len, expected)) == [210, 90]
    for column in "text", "bytes", "float":
        assert rows(*ds.split([0.7, 0.3], group=column)) == expected
    backwards = ds.subset(slice(None, None, -1)).split([0.7, 0.3], group="g")
    assert [it[::-1] for it in rows(*backwards)] == expected
    assert rows(*ds.split([0.7, 0.3], seed=np.int64(1), group="g")) != expected


def test_nulls_are_one_group(cache):
    ds = table(cache, g=[None, 0, None, 1, 0, 1])
    assert sorted(rows(*(val for _, val in ds.folds(3, group="g")))) == [[0, 2], [1, 4], [3, 5]]


@pytest.mark.parametrize("options", [{}, {"stratify": "label"}, {"group": "text"}])
def test_each_row_is_validated_once(ds, options):
    pairs = [rows(*pair) for pair in ds.folds(7, **options)]
    assert sorted(row for _, val in pairs for row in val) == list(range(300))
    assert all(train == sorted(set(range(300)) - set(val)) for train, val in pairs)
    assert np.ptp([len(val) for _, val in pairs]) <= 1
    if "stratify" in options:
        counts = [np.bincount(LABELS[val], minlength=4) for _, val in pairs]
        assert np.ptp(counts, axis=0).max() <= 1


def test_classes_of_one_group_still_fill_every_part(ds):
    parts = ds.split([0.8, 0.1, 0.1], stratify="g", group="g")
    np.testing.assert_allclose(list(map(len, parts)), [240, 30, 30], atol=4)
    count = len(set(GROUPS))
    assert all(len(val) for _, val in ds.folds(count, stratify="label", group="g"))


def test_stratified_group_folds_are_as_even_as_scikit_learns(tmp_path):
    from sklearn.model_selection import StratifiedGroupKFold

    def errors(labels, folds):
        counts = np.array([np.bincount(labels[it], minlength=4) for it in folds])
        classes, sizes = counts / counts.sum(0), counts.sum(1) / len(labels)
        return abs(5 * classes - 1).mean(), abs(5 * sizes - 1).max()

    ours, theirs = [], []
    for seed in range(8):
        random = np.random.default_rng(seed)
        sizes = random.lognormal(2.5, 0.8, 60).astype(int) + 1
        mixes = random.dirichlet([1.2, 0.5, 0.3, 0.2], len(sizes))
        labels = np.concatenate(
            [random.choice(4, n, p=p) for n, p in zip(sizes, mixes, strict=True)]
        )
        groups = np.repeat(np.arange(len(sizes)), sizes)
        ds = table(tmp_path / str(seed), g=groups, label=labels)
        folds = ds.folds(5, stratify="label", group="g", seed=seed)
        ours.append(errors(labels, [val.source_rows for _, val in folds]))
        folds = StratifiedGroupKFold(5, shuffle=True, random_state=seed).split(
            labels, labels, groups
        )
        theirs.append(errors(labels, [val for _, val in folds]))
    print(np.mean(ours, 0), np.mean(theirs, 0))
    assert (np.mean(ours, 0) < 1.1 * np.mean(theirs, 0)).all()


def test_sort_orders_every_kind_of_value(cache):
    floats = [np.nan, 0.0, -np.inf, -0.0, 1.5, -2, np.inf, -np.nan, 0.0]
    start = datetime(1969, 12, 28)
    columns = {
        "i8": pa.array([5, None, -128, 127, 0, -1, 5, None, 0], pa.int8()),
        "i64": pa.array([2**63 - 1, -(2**63), 2**53 + 1, 2**53, None, 0, -1, 0, 1]),
        "u64": pa.array([2**64 - 1, 2**63, 0, 2**63 - 1, None, 1, 0, 7, 7], pa.uint64()),
        "bool": pa.array([True, False, None] * 3),
        **{it: pa.array(np.array(floats, it)) for it in ("f2", "f4", "f8")},
        "text": pa.array(["b", "", None, "é", "B", "ab", "a", "b", "a\0"]),
        "bytes": pa.array([b"\xff", b"", None, b"\0", b"a", b"\x80", b"a", b"\0\0", b""]),
        "time": pa.array([start + timedelta(it) for it in [8, 0, 3, 5, 1, 1, 7, 2]] + [None]),
    }
    ds = table(cache, **columns)
    for name, values in columns.items():
        for options in {}, {"reverse": True}, {"reverse": True, "null_placement": "at_start"}:
            assert rows(ds.sort(name, **options)) == [spec.sort(values.to_pylist(), **options)]


@pytest.mark.parametrize(
    "spelling",
    [
        "%d.%m.%Y %H:%M:%S",
        "%-m/%-d/%Y",
        "%m/%d/%y",
        "%d-%b-%y",
        "%B %-d, %Y",
        "%Y/%-m/%-d",
        "%Y-%b-%d",
        "%Y-%m-%d %-H:%M",
        "%Y-%m-%d %I:%M %p",
    ],
)
def test_dates_that_would_not_sort_by_time_are_refused(cache, spelling):
    times = [datetime(2023, 9, 28) + timedelta(hours=7 * it) for it in range(400)]
    ds = rowmap.ingest({"day": [it.strftime(spelling) for it in times] + [None, ""]}, cache)
    assert sorted(ds["day"][:400]) != list(ds["day"][:400])
    with pytest.raises(rowmap.UsageError, match='"day" holds dates as text.*parse them'):
        ds.sort("day")


@pytest.mark.parametrize(
    "texts",
    [
        ["2024-10-01", "2024-03-09 09:00:00.5+01:00", "2024-03-09T10:00", "2024/03/09"],
        ["1.2.10", "1.10.11"],
        ["9/3/2024", "a note"],
        ["marker 2 10", "marker 10 11"],
    ],
)
def test_other_text_sorts_by_its_bytes(cache, texts):
    assert list(rowmap.ingest({"text": texts}, cache).sort("text")["text"]) == sorted(texts)


def test_sort_takes_several_columns(ds):
    assert rows(ds.sort("label", "text")) == [np.lexsort([GROUPS, LABELS]).tolist()]
    mixed = ds.sort(["label", "g", "row"], reverse=[False, True, True])
    assert rows(mixed) == [np.lexsort([-np.arange(300), -GROUPS, LABELS]).tolist()]
    assert len(ds.subset([]).sort("g", "text")) == 0


def test_sort_of_more_rows_than_are_sorted_at_once(cache):
    values = RNG.integers(0, 200, 530_000, np.uint8)
    view = rowmap.ingest({"data": values}, cache).sort("data")
    np.testing.assert_array_equal(view.source_rows, values.argsort(kind="stable"))


def test_classes_sort_by_id(read, tmp_path):
    (tmp_path / "classes").write_text("low\nmid\nhigh\n")
    ds = read("x,y\n1,high\n2,low\n3,mid\n", label="y", classes=tmp_path / "classes")
    assert ds.sort("label").source_rows.tolist() == [1, 2, 0]
    with pytest.raises(rowmap.UsageError, match='"x" is a field inside .*"data".*--keep x'):
        ds.sort("x")


def test_a_cut_by_time_keeps_each_time_on_one_side(ds):
    ordered = ds.sort("g")
    assert rows(*ordered.split([0.75, 0.25], shuffle=False)) == [
        it.tolist() for it in np.split(ordered.source_rows, [225])
    ]
    for share in np.linspace(0.1, 0.9, 17).tolist():
        past, future = ordered.split([share, 1 - share], shuffle=False, group="text")
        assert past[-1]["g"] < future[0]["g"]
        assert len(past) == len(spec.cut(sorted(GROUPS), [share, 1 - share])[0])


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        ("folds(5, group='label')", 'cannot make 5 folds of the 4 groups in "label"'),
        ("folds(301)", "cannot make 301 folds of 300 rows"),
        ("folds(1)", "at least 2 folds"),
        ("subset([]).folds(2, group='g')", "2 folds of 0 rows"),
        ("split([0.2] * 5, group='label')", r"part 4 .* empty.* 300 rows in 4 groups .*, 0\]"),
        ("split([0.999, 0.001], shuffle=False)", r"part 1 .* 300 rows fall into \[300, 0\]"),
        ("subset([]).split([0.5, 0.5], group='g', stratify='label')", "0 rows in 0 groups"),
        ("split([0.5, 0.5], shuffle=False, group='text')", 'text = "p0.." are not adjacent.*sort'),
        ("split([0.5, 0.5], shuffle=False, group='g', stratify='label')", "not both"),
        ("split([0.5, 0.5], group=ds['g'])", "group: give the name of a column"),
        ("split([0.5, 0.5], shuffle='no')", "shuffle: give True or False"),
        ("split([0.5, 0.5], shuffle=None)", "shuffle: give True or False"),
        ("folds(2, seed=None)", "seed: give a whole number"),
        ("sort({'g', 'text'})", "in a list"),
        ("sort()", "at least one column"),
        ("sort(ds['text'])", "give the name of a column"),
        ("sort('g', reverse=[True, False])", "2 values for 1 column"),
        ("sort('g', null_placement='first')", "at_start"),
        ("select('g').rolling(2).sort('g')", "one number, text or bytes a row"),
    ],
)
def test_what_cannot_be_done_is_refused(ds, call, problem):
    with pytest.raises(rowmap.Error, match=problem):
        eval(f"ds.{call}")


def test_a_bad_argument_of_split_raises_what_release_1_did(ds):
    for arguments, kind in [
        ([None], TypeError),
        ([1.0], TypeError),
        ([-1], OverflowError),
        ([2**64], OverflowError),
        ([0, 3], TypeError),
        ([0, "\udc80"], UnicodeEncodeError),
    ]:
        with pytest.raises(kind):
            ds.split([0.5, 0.5], *arguments)
    assert rows(*ds.split([0.5, 0.5], np.uint8(3))) == rows(*ds.split([0.5, 0.5], 3))


@pytest.mark.parametrize(
    "call",
    [
        "split([0.5, 0.5], stratify='label', group='text')[1]",
        "sort('g', reverse=True).split([0.5, 0.5], shuffle=False, group='g')[1]",
        "folds(3, group='g', seed=4)[2][0]",
        "sort('label', 'text', reverse=[True, False])",
    ],
)
def test_the_views_pickle_tag_and_resume(ds, call):
    view = eval(f"ds.{call}")
    assert [view.source_rows.tolist()] == rows(view)
    view.tag("view", replace=True)
    loader = view.loader(16, shuffle=True)
    batches = iter(loader)
    next(batches)
    state, expected = loader.state_dict(), next(batches)["row"].tolist()
    for same in pickle.loads(pickle.dumps(view)), rowmap.open(ds.path, tag="view"):
        resumed = same.loader(16, shuffle=True)
        resumed.load_state_dict(state)
        assert next(iter(resumed))["row"].tolist() == expected
    with pytest.raises(rowmap.MismatchError):
        view.sort("float", reverse=False).loader(16, shuffle=True).load_state_dict(state)
