"""Added columns have the right value in every row, and leave old shards and orders alone."""

import functools
import json
import pickle
import subprocess
import sys
import warnings

import every_kind
import numpy as np
import pyarrow.parquet as pq
import pytest
import spec_reader

import rowmap
from rowmap import transforms as T

ROWS = 300
pytestmark = pytest.mark.filterwarnings("error", "ignore:some rows have no")


@pytest.fixture(params=["arrow", "parquet"])
def store(request):
    return request.param


def numbers(cache, rows=range(ROWS), **options):
    return rowmap.ingest({"x": np.array(rows)}, cache, shard_size=1024, **options)


@pytest.fixture
def ds(cache):
    return numbers(cache)


class Double:
    """Notes the rows that it is given, which its fingerprint does not cover."""

    def __init__(self, fail_at=None):
        self.seen, self.fail_at = [], fail_at

    def __call__(self, batch):
        if self.fail_at in batch["x"]:
            raise ZeroDivisionError
        self.seen.extend(batch["x"].tolist())
        return {"y": batch["x"] * 2}


def computed(view, key="k", **options):
    """The rows that adding `y` computes."""
    function = Double()
    view.add_columns(function, key=key, **options)
    return function.seen


def column(dataset, name):
    return [row[name] for row in dataset.select(name)]


def files(cache):
    return {it: it.stat().st_ino for it in cache.rglob("*") if it.is_file()}


def test_adding_rewrites_nothing_and_dropping_gives_the_first_index_back(cache, store):
    ds = numbers(cache, store=store)
    index, before = (cache / "rowmap.index").read_bytes(), files(cache)
    del before[cache / "rowmap.index"]
    added = ds.add_columns({"y": np.arange(ROWS) / 2, "z": ["a"] * ROWS})
    assert before.items() <= files(cache).items()
    assert list(ds.columns) == ["x"] and list(added.columns) == ["x", "y", "z"]
    assert added.path == cache and not added["y"].nullable
    assert spec_reader.read_index(cache)["features"] == {"read": [], "write": ["added-columns"]}
    assert list(added.drop_columns("y").columns) == list(rowmap.open(cache).columns) == ["x", "z"]
    assert added[7] == {"x": 7, "y": 3.5, "z": "a"}
    added.drop_columns(["z"])
    rowmap.gc(cache)
    assert (cache / "rowmap.index").read_bytes() == index
    assert files(cache).keys() == {*before, cache / "rowmap.index"}


@pytest.mark.parametrize("rows", [range(60), range(10, 40), [50, 3, 4, 5, 59, 0, 17], []], ids=str)
def test_every_kind_of_column_is_right_in_every_reader(tmp_path, cache, store, rows):
    ds, kinds = numbers(cache, range(60), store=store), every_kind.ingest(tmp_path / "kinds", 60)
    kinds = rowmap.zip(
        kinds, rowmap.ingest({"chat": [[{"n": n}] for n in range(60)]}, tmp_path / "c")
    )
    ds.subset(rows).add_columns(kinds.take(rows))
    ds, truth = rowmap.open(cache), every_kind.plain(kinds[:])
    truth = {k: [v[row] if row in rows else None for row in range(60)] for k, v in truth.items()}
    truth["x"] = list(range(60))
    assert every_kind.plain(ds[:]) == every_kind.plain(pickle.loads(pickle.dumps(ds))[:]) == truth
    for shuffle in False, True, "block":
        for batch in ds.loader(25, shuffle=shuffle):
            expected = {k: [v[row] for row in batch.indices] for k, v in truth.items()}
            assert every_kind.plain(batch) == expected
    copy = rowmap.ingest(cache, tmp_path / "copy")
    assert copy.checksum() == ds.checksum() and not copy.info().added
    ds.export(tmp_path / "all.parquet")
    assert pq.read_table(tmp_path / "all.parquet")["text"].to_pylist() == truth["text"]
    if rows:
        tokens = [token for row in truth["tokens"] for token in row or []]
        assert ds.windows("tokens", 1)[:]["tokens"].ravel().tolist() == tokens
        assert ds["tokens"].lengths.tolist() == [len(row or []) for row in truth["tokens"]]
    if store == "arrow":
        by_spec = spec_reader.read(cache)
        assert list(by_spec) == list(ds.columns)
        assert all(by_spec[it] == truth[it] for it in ("x", "text", "count", "blob", "chat"))


def test_the_specs_example(cache):
    ds = numbers(cache, range(6))
    ds.subset([1, 2]).add_columns({"y": [10, 11]}, key="k")
    ds.subset([5, 0]).add_columns({"y": [12, 13]}, key="k")
    first, second = spec_reader.read_index(cache)["groups"][0]["shards"]
    assert first["at"] == {"from": 1} and list(second["at"]) == ["listed"]
    assert (
        spec_reader.read(cache)["y"]
        == column(rowmap.open(cache), "y")
        == [13, 10, 11, None, None, 12]
    )


def test_a_view_comes_back_as_that_view_and_its_states_stay_valid(from_arrays):
    ds = from_arrays(np.zeros((8000, 1), "f4"), np.arange(8000))

    def views(whole):
        part = whole.split([0.5, 0.5], seed=1)[0]
        mixed = rowmap.concat(whole.subset(slice(7, 4000)), whole.subset([5, 1]))
        return [
            whole,
            part,
            part.rename("label", "n").select("n").subset(slice(None, None, -1)),
            mixed,
        ]

    def loader(view):
        return view.loader(64, shuffle="block", window=8, threads=1)

    for number, view in enumerate(views(ds)):
        old = loader(view)
        batches = iter(old)
        next(batches)
        state, following = old.state_dict(), next(batches).indices
        wide = np.repeat(view.source_rows[:, None], 256, 1)
        added = view.add_columns({f"wide{number}": wide})
        assert list(added.columns) == [*view.columns, f"wide{number}"]
        for same in added, pickle.loads(pickle.dumps(added)), views(rowmap.open(ds.path))[number]:
            assert np.array_equal(same.source_rows, view.source_rows)
            resumed = loader(same)
            resumed.load_state_dict(state)
            assert np.array_equal(next(iter(resumed)).indices, following)
        assert np.array_equal(added[f"wide{number}"], wide)
        assert list(added.drop_columns(f"wide{number}").columns) == list(view.columns)
    selected = ds.add_columns({"wide": np.zeros((8000, 2048), "f4")}).select("wide")
    assert loader(selected).state_dict()["order"] == "block_rows=128 window=8"


def test_one_key_computes_each_row_once(cache, store):
    train, val = numbers(cache, store=store).split([0.7, 0.3])
    shuffled = train.subset(np.random.default_rng(0).permutation(len(train)))
    assert computed(shuffled, batch_size=32) == shuffled.source_rows.tolist()
    assert computed(train, batch_size=32) == []
    assert computed(rowmap.open(cache), batch_size=32) == val.source_rows.tolist()
    assert not rowmap.open(cache)["y"].nullable

    longer = numbers(cache, range(ROWS, ROWS + 50), append=True)
    assert column(longer, "y") == [*range(0, 2 * ROWS, 2), *[None] * 50]
    with pytest.raises(rowmap.Error, match="open it again"):
        computed(train)
    assert computed(longer, batch_size=32) == list(range(ROWS, ROWS + 50))
    assert column(rowmap.open(cache), "y") == list(range(0, 2 * (ROWS + 50), 2))
    before = files(cache)
    assert computed(longer, batch_size=32) == [] and files(cache) == before


@pytest.mark.parametrize("workers", [0, 2])
def test_a_batch_has_its_rows_numbers_in_the_view(cache, workers):
    ds, limit = numbers(cache, [0] * 40), [20]

    def place(batch):
        assert batch.indices.max() < limit[0]
        return {"place": batch.indices}

    options = dict(key="k", batch_size=4, workers=workers)
    with pytest.raises(AssertionError):
        ds.add_columns(place, **options)
    limit[0] = 40
    # The parts that were finished had the same values, but other numbers.
    for view in ds.subset(range(10)), ds.subset(range(30)):
        view.add_columns(place, **options)
    ds.subset([*range(30), 39, 35]).add_columns(place, **options)
    assert column(ds.add_columns(place, **options), "place") == [*range(35), 31, 36, 37, 38, 30]


def test_rows_with_no_value_take_no_space(ds, cache):
    added = ds.subset([5, 200]).add_columns({"wide": np.ones((2, 4096), "f4")})
    assert rowmap.open(cache).info().added[0]["bytes"] < 4 * 16384 and len(added) == 2


def test_given_values_fill_in_under_a_key_and_otherwise_replace(ds, cache):
    ds.subset(range(0, ROWS, 2)).add_columns({"y": [1] * (ROWS // 2)}, key="k")
    assert column(ds.add_columns({"y": np.arange(ROWS).tolist()}, key="k"), "y")[:4] == [1, 1, 1, 3]
    with pytest.warns(UserWarning) as warned:
        ds.subset([1]).add_columns({"y": ["one"]})
    assert 'made with the key "k"' in str(warned[0].message)
    assert "null in 299 rows outside this view" in str(warned[1].message)
    assert column(rowmap.open(cache), "y")[:3] == [None, "one", None]


def test_later_rows_may_widen_the_type_but_not_change_it(ds, cache, store):
    ds = numbers(cache, store=store)
    for row, value in enumerate([None, 1, 2.5, 3]):
        ds.subset([2 * row + 1, 2 * row]).add_columns({"y": [value] * 2}, key="k")
    assert column(rowmap.open(cache), "y")[:9] == [None, None, 1, 1, 2.5, 2.5, 3, 3, None]
    with pytest.raises(rowmap.MismatchError, match="text"):
        ds.subset([9]).add_columns({"y": ["a"]}, key="k")


def test_an_interrupted_call_resumes(ds, cache):
    with pytest.raises(ZeroDivisionError):
        ds.add_columns(Double(fail_at=250), key="k", batch_size=10)
    assert list(rowmap.open(cache).columns) == ["x"]
    rest = computed(ds, batch_size=10)
    assert 200 < rest[0] <= 250 and rest == list(range(rest[0], ROWS))
    assert column(rowmap.open(cache), "y") == list(range(0, 2 * ROWS, 2))


def scale(batch, source, name, by=2):
    return {name: batch[source] * by}


def test_a_change_is_computed_again_and_says_why(ds, cache):
    ds = ds.add_columns(Double(), key="k")
    changes = {
        "batch_size was 1024": dict(batch_size=7),
        'made with the key "k"': dict(batch_size=7, key="l"),
        "transforms have changed": dict(batch_size=7, key="l", transforms={"x": [T.Cast("f32")]}),
    }
    for reason, options in changes.items():
        with pytest.warns(UserWarning, match=reason):
            assert len(computed(ds, **options)) == ROWS
    assert rowmap.open(cache)["y"].dtype == np.float32
    with pytest.warns(UserWarning, match="source or arguments"):
        ds = ds.add_columns(functools.partial(scale, source="x", name="y", by=3), key="l")
    assert ds[2]["y"] == 6
    with pytest.warns(UserWarning, match="made with the key"):
        assert len(computed(ds, key=None)) == ROWS
    assert len(computed(ds, key=None)) == ROWS


def test_a_script_of_several_columns_computes_only_what_follows_a_change(ds, cache):
    warnings.filterwarnings("ignore", ".*(is stale|was replaced)")

    def script(by, rows=slice(None)):
        before = spec_reader.read_index(cache).get("groups", [])
        first = functools.partial(scale, source="x", name="a", by=by)
        rowmap.open(cache).subset(rows).add_columns(first, key="v1")
        last = rowmap.open(cache).add_columns(
            functools.partial(scale, source="a", name="b"), key="v1"
        )
        assert list(last.columns) == ["x", "a", "b"]
        assert np.array_equal(last[:]["b"], last[:]["a"] * 2)
        return [it not in before for it in spec_reader.read_index(cache)["groups"]]

    assert script(2, slice(100)) == [True, True]
    assert script(2, slice(100)) == [False, False]
    assert script(2) == [True, True], "b was computed from nulls"
    assert script(3) == [True, True]
    assert script(3) == [False, False]
    numbers(cache, range(5), append=True)
    [old] = spec_reader.read_index(cache)["groups"][1]["shards"]
    assert script(3) == [True, True]
    assert spec_reader.read_index(cache)["groups"][1]["shards"][:-1] == [old]


def copy_a(batch):
    return {"b": batch["a"] + 0}


def test_a_change_of_only_the_rows_that_were_filled_in_later_is_noticed(ds, cache):
    for value in 1, 2:
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            ds.subset(range(100)).add_columns({"a": [0] * 100}, key=str(value))
            ds.subset(range(100, ROWS)).add_columns({"a": [value] * 200}, key=str(value))
            assert rowmap.open(cache).add_columns(copy_a, key="k")[-1]["b"] == value
    assert 'its input "a" has changed' in str(warned[-1].message)


def test_the_parts_of_a_split_fill_in_a_chain_in_any_order(ds, cache):
    def script():
        parts = rowmap.open(cache).split([0.5, 0.5])
        parts = [it.add_columns({"a": it.source_rows}, key="k") for it in parts]
        for part in reversed(parts):
            part.add_columns(copy_a, key="k")
        return files(cache)

    assert script() == script()
    assert column(rowmap.open(cache), "b") == list(range(ROWS))


@pytest.mark.parametrize("is_computed", [False, True])
@pytest.mark.parametrize("rows", [slice(None), [7, 3]], ids=str)
def test_a_column_from_values_that_were_replaced_meanwhile_says_so(ds, rows, is_computed):
    old = ds.add_columns({"a": [1] * ROWS}).subset(rows)
    if is_computed:
        old.add_columns(copy_a, key="k")
    ds.add_columns({"a": [2] * ROWS})
    with pytest.warns(UserWarning, match='"b" was computed from this dataset\'s "a".*again'):
        mixed = old.add_columns(copy_a, key="k")
    with pytest.warns(UserWarning, match='its input "a" has changed'):
        assert set(column(mixed.add_columns(copy_a, key="k"), "b")) == {2}
    old.add_columns({"c": [0] * len(old)})
    old.select("x").add_columns(Double())


def test_a_column_that_is_selected_by_name_counts_though_it_came_later(ds):
    def total(batch):
        return {"b": sum(batch.values())}

    ds = ds.add_columns(total, key="k")
    for value, reason in (1, "given other columns"), (2, 'its input "a" has changed'):
        view = ds.add_columns({"a": [value] * ROWS}).select("x", "a")
        with pytest.warns(UserWarning, match=reason):
            view = view.add_columns(total, key="k")
        assert view.select("x", "a", "b").add_columns(total, key="k")[5]["b"] == 5 + value


def test_a_column_that_was_renamed_keeps_its_values_beside_the_new_ones(ds):
    view = ds.add_columns({"y": [1] * ROWS}).rename("y", "old").add_columns({"y": [2] * ROWS})
    view = view.add_columns(lambda batch: {"gain": batch["y"] - batch["old"]})
    for same in view, pickle.loads(pickle.dumps(view)):
        assert same[5] == {"x": 5, "old": 1, "y": 2, "gain": 1}


def test_a_lazy_column_brings_its_nulls(ds, cache, tmp_path):
    ds.subset([1]).add_columns({"y": [5], "ids": [[1, 2]]})
    ds = rowmap.open(cache)
    given = {"z": ds["y"], "list": ds["ids"]}
    for copy in ds.add_columns(given), rowmap.ingest(given, tmp_path / "copy"):
        assert column(copy, "z")[:3] == [None, 5, None]
        assert copy[:3].nulls["list"].tolist() == [True, False, True]


def test_a_function_is_not_given_its_own_columns(ds, cache):
    ds.subset([1]).add_columns(Double(), key="k")
    with pytest.raises(rowmap.UsageError, match="this view has no other"):
        computed(rowmap.open(cache).select("y"))


def test_workers_and_transforms_give_the_same_shards(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 3, 8, 8), np.uint8)
    transforms = {"data": [T.RandomCrop(4), T.ZeroToOne()]}

    def groups(workers):
        ds = rowmap.ingest({"data": pixels}, tmp_path / str(workers), layout="chw")
        options = dict(key="k", batch_size=4, workers=workers, transforms=transforms)
        ds = ds.subset(range(39, 0, -2)).add_columns(
            lambda batch: {"crop": batch["data"]}, **options
        )
        assert ds["crop"].shape == (20, 3, 4, 4) and ds["crop"].dtype == np.float32
        return spec_reader.read_index(tmp_path / str(workers))["groups"]

    assert groups(0) == groups(2)


def test_one_rank_computes_and_the_others_wait(ds, cache, tmp_path):
    program = """if True:
        import sys, rowmap
        def double(batch):
            print("computed", flush=True)
            return {"y": batch["x"] * 2}
        ds = rowmap.open(sys.argv[1])
        print("ready", flush=True)
        input()
        assert ds.add_columns(double, key="k")[5]["y"] == 10
    """
    options = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    ranks = [subprocess.Popen([sys.executable, "-c", program, cache], **options) for _ in range(3)]
    assert [rank.stdout.readline() for rank in ranks] == ["ready\n"] * 3
    for rank in ranks:
        print(file=rank.stdin, flush=True)
    assert sorted(rank.communicate(timeout=120)[0] for rank in ranks) == ["", "", "computed\n"]
    assert [rank.returncode for rank in ranks] == [0] * 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.add_columns({"x": np.zeros(ROWS)}), '"x" is an ingested column'),
        (lambda ds: ds.rename("x", "n").add_columns(lambda it: {"x": it["n"]}), "is an ingested"),
        (lambda ds: ds.add_columns({"y": [1, 2]}), "2 rows, but the dataset has 300"),
        (lambda ds: ds.add_columns(lambda batch: {"y": batch["x"][1:]}), "300.*299"),
        (lambda ds: ds.add_columns(lambda batch: {}), "300.*0"),
        (lambda ds: ds.add_columns({}), "no column"),
        (lambda ds: ds.add_columns({"y": [1, "a"] * 150}), '^the new values for .*row 1 of "y"'),
        (lambda ds: ds.add_columns(np.zeros(ROWS)), "or a dict of columns"),
        (lambda ds: ds.add_columns({"y": np.zeros(ROWS)}, workers=2), "is for a function"),
        (lambda ds: ds.add_columns(Double(), batch_size=0), "at least 1"),
        (lambda ds: ds.add_columns(Double(), transforms={"q": [T.Flatten()]}), '"q"'),
        (lambda ds: ds.subset([1, 2, 1]).add_columns(Double()), "row 1 twice"),
        (lambda ds: ds.windows("x", 2).add_columns(Double()), "rows of one cache"),
        (lambda ds: ds.drop_columns("x"), "only added columns"),
        (lambda ds: ds.drop_columns("q"), '"q"'),
    ],
)
def test_a_refusal_leaves_the_cache_as_it_was(ds, cache, call, message):
    index = (cache / "rowmap.index").read_bytes()
    with pytest.raises(rowmap.Error, match=message):
        call(ds)
    assert (cache / "rowmap.index").read_bytes() == index


def test_the_commands_show_them(ds, cache, cli):
    ds.subset([2, 1]).add_columns({"note": ["two", "one"]}, key="by hand")
    info = json.loads(cli("info", cache, "--json").stdout)
    assert [it["name"] for it in info["columns"]] == ["x", "note"]
    assert info["added"] == [
        dict(columns=["note"], key="by hand", rows=2, bytes=info["added"][0]["bytes"])
    ]
    assert info["bytes"] == sum(it.stat().st_size for it in (cache / "shards").iterdir())
    assert cli("head", cache, "-n", 3).stdout.split()[5::3] == ["null", "one", "two"]
