"""`unique` keeps what a dict of the rows' Python values would."""

import datetime
import decimal
import json
import pickle

import every_kind
import numpy as np
import pyarrow as pa
import pytest

import rowmap


@pytest.fixture(scope="module", params=["arrow", "parquet"])
def ds(request, tmp_path_factory):
    """Each row comes several times, in several shards."""
    folder = tmp_path_factory.mktemp("unique")
    chats = [None, *([{"role": "user", "content": "a" * (n % 40)}] * (n % 3) for n in range(299))]
    once = rowmap.ingest({**every_kind.columns(300), "chat": chats}, folder / "once", label="label")
    view = once.subset(np.random.default_rng(0).integers(0, 300, 900))
    return rowmap.ingest(view, folder / "cache", store=request.param, shard_size=1 << 16)


@pytest.fixture
def make(tmp_path):
    caches = (tmp_path / f"cache{number}" for number in range(99))
    return lambda rows, **options: rowmap.ingest(rows, next(caches), **options)


def values(dataset, names):
    columns = every_kind.plain(dataset.select(names)[:]).values()
    return [repr(row) for row in zip(*columns, strict=True)]


def first_rows(keys, taken=()):
    seen = set(taken)
    return [row for row, key in enumerate(keys) if key not in seen and not seen.add(key)]


def kept(dataset, *columns, **options):
    return dataset.unique(*columns, **options).source_rows.tolist()


def test_by_a_column_of_any_kind_by_several_and_by_all(ds):
    test = ds.subset([800, 3, 3, 500])
    for names in [*([it] for it in ds.columns), ["flag", "count", "label"], list(ds.columns)]:
        keys = values(ds, names)
        assert kept(ds, names) == first_rows(keys), names
        assert kept(ds, *names, against=test) == first_rows(keys, values(test, names)), names
    assert kept(ds) == first_rows(keys)


def test_a_view_keeps_its_own_order_and_all_columns(ds):
    view = rowmap.concat(ds.subset(slice(None, 400, -1)), ds)
    unique = view.unique("text", threads=3)
    assert unique.checksum() == view.subset(first_rows(values(view, ["text"]))).checksum()
    again = pickle.loads(pickle.dumps(unique))
    assert again.source_rows.tolist() == unique.source_rows.tolist()
    again.loader(8, shuffle=True).load_state_dict(unique.loader(8, shuffle=True).state_dict())


def test_empty_sides_and_windows(ds):
    assert len(ds.subset([]).unique("text", against=ds)) == 0
    assert len(ds.unique("text", against=ds)) == 0
    assert kept(ds, "text", against=ds.subset([])) == kept(ds, "text")
    windows = ds.windows("tokens", 1)
    assert len(windows.unique()) == len(set(ds["tokens"][:].values.tolist()))


def test_many_rows_give_the_same_on_any_threads(make):
    numbers = np.random.default_rng(0).integers(0, 40_000, 60_000)
    ds, expected = make({"x": numbers}), np.sort(np.unique(numbers, return_index=True)[1]).tolist()
    assert kept(ds, threads=1) == kept(ds, threads=4) == expected


def test_columns_do_not_run_together_and_a_null_is_no_other_value(make):
    ds = make({"a": ["ab", "a", "", None, None], "b": ["c", "bc", None, "", ""]})
    assert kept(ds) == [0, 1, 2, 3]
    assert kept(make({"x": [0, None, 0, None], "y": [[], None, None, []]})) == [0, 1, 2, 3]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_nans_are_one_value_and_so_are_zeros(make, dtype):
    floats = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1], dtype)
    assert kept(make({"x": floats})) == [0, 2, 4, 5, 6]


def test_numbers_are_equal_by_value_whatever_their_types(make):
    ds = make({"x": np.array([-1, 255, 2**63 - 1, 7, -(2**31), 2**53 + 1])})
    assert kept(ds, against=make({"x": np.array([255], "u1")})) == [0, 2, 3, 4, 5]
    assert kept(ds, against=make({"x": np.array([2**64 - 1, 2**63 - 1], "u8")})) == [0, 1, 3, 4, 5]
    assert kept(ds, against=make({"x": np.array([-1, -(2**31)], "i4")})) == [1, 2, 3, 5]
    assert kept(ds, against=make({"x": np.array([7, 255.5, 2**53, 1e300])})) == [0, 1, 2, 4, 5]
    tokens = make({"ids": [np.array(it, "u2") for it in ([1, 2], [1, 2, 0], [3], [])]})
    assert kept(tokens, against=make({"ids": [[3], [], [65537, 2]]})) == [0, 1]
    assert kept(tokens, against=make({"ids": np.array([[1, 2]], "i4")})) == [1, 2, 3]


def test_class_ids_are_equal_by_name(make):
    ds = make({"label": ["cat", "dog", "emu"]}, label="label")
    assert kept(ds, against=make({"label": ["ant", "bee", "cat"]}, label="label")) == [1, 2]
    assert kept(ds, against=make({"label": ["emu", "dog"]}, label="label")) == [0]


def test_class_ids_inside_nested_rows_are_equal_by_name(make):
    def tagged(names, ids):
        tag = {"_type": "ClassLabel", "names": names}
        features = {"words": [{"word": {"_type": "Value", "dtype": "string"}, "tag": tag}]}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        rows = [[{"word": "a", "tag": it}] for it in ids]
        return make(pa.table({"words": rows}).replace_schema_metadata(metadata))

    ds = tagged(["noun", "verb"], [0, 1])
    assert ds["words"].nested_classes == {"tag": ["noun", "verb"]}
    assert kept(ds, against=tagged(["verb", "other"], [0, 1])) == [0]


def test_nested_rows_are_equal_as_python_values_are(make):
    def turns(*rows):
        return make({"chat": [[it] for it in rows]})

    ds = turns({"a": "x", "n": 1}, {"a": "x", "n": 2}, {"a": "x"}, {"a": "x", "n": None})
    assert kept(ds) == [0, 1, 2, 3]
    assert kept(ds, against=turns({"n": 2.0, "a": "x"}, {"n": 0.5, "a": "x"})) == [0, 2, 3]

    def typed(unit, scale, *seconds):
        members = [("s", pa.string()), ("t", pa.duration(unit)), ("d", pa.decimal128(9, scale))]
        rows = [[("", datetime.timedelta(seconds=it), decimal.Decimal("1.5"))] for it in seconds]
        return make(pa.table({"x": pa.array(rows, pa.list_(pa.struct(members)))}))

    assert kept(typed("ms", 1, 1, 1000), against=typed("us", 3, 1)) == [1]


def test_sparse_rows_are_equal_as_dense_ones_are(make):
    def sparse(width, *rows):
        indices, data = zip(*(entry for row in rows for entry in row), strict=True)
        ends = np.cumsum([0, *map(len, rows)])
        arrays = np.array(data, "f4"), np.array(indices, "i4"), ends
        return make({"x": rowmap.Sparse(*arrays, (len(rows), width))})

    ds = sparse(5, [(1, 2), (3, 4)], [(1, 2), (2, 0), (3, 4)], [(1, 4), (3, 2)], [(0, 0)], [])
    assert kept(ds) == [0, 2, 3]
    assert kept(ds, against=sparse(9, [(1, 4), (3, 2)])) == [0, 3]


def test_columns_that_cannot_match_are_refused(make, read):
    ds = make({"x": np.zeros((2, 3), "f4")})
    for other in ["a"], np.zeros((2, 3)), np.zeros((2, 4), "f4"):
        with pytest.raises(rowmap.MismatchError, match=r'"x" of `against`: expected f32\[3\]'):
            ds.unique(against=make({"x": other}))
    with pytest.raises(rowmap.MismatchError, match='expected the field "a", found "b"'):
        read("a,b\n1,2\n").unique(against=read("b,a\n2,1\n"))
    with pytest.raises(rowmap.UsageError, match=r'`against` has no column "x".*rename'):
        ds.unique(against=ds.rename("x", "y"))
    with pytest.raises(rowmap.OptionError, match="give a dataset, not Column"):
        ds.unique(against=ds["x"])
    for arguments in [ds["x"]], ["x", ds]:
        with pytest.raises(rowmap.OptionError, match="give the columns by name"):
            ds.unique(*arguments)
    with pytest.raises(rowmap.NoColumnError):
        ds.unique("y")
    with pytest.raises(rowmap.UsageError, match=r"cannot allocate .* for the values of"):
        rowmap.mix([ds], [1], 2**50).unique()
