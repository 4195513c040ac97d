"""A comparison of a column gives the right mask, or an error."""

import operator

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import rowmap

OPERATORS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
NUMBERS, OTHERS = np.array([0, 1, 1, 2], "u1"), np.array([0.1, 1, 3, np.nan], "f4")
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    columns = {
        "n": NUMBERS,
        "x": OTHERS,
        "holes": [0, None, 5, None],
        "text": ["cat", None, "", "dog"],
        "blob": [b"a\0", b"a", None, b""],
        "label": ["cat", "dog", "dog", "dog"],
        "guess": ["ant", "dog", None, "cat"],
        "flag": [True, False, False, True],
        "tokens": [[1], [], [2, 3], [1]],
        "pair": pa.array([[0, 1], None, [1, 1], [0, 0]], pa.list_(pa.int32(), 2)),
    }
    folder = tmp_path_factory.mktemp("compare")
    options = {"pack": False, "categorical": "label,guess"}
    return rowmap.ingest(pa.table(columns), folder / "cache", **options)


def rows(mask):
    assert type(mask) is np.ndarray and mask.dtype == bool
    return np.flatnonzero(mask).tolist()


@pytest.mark.parametrize("compare", OPERATORS)
@pytest.mark.parametrize("other", [1, -1, 0.1, np.int64(1), OTHERS, [2, 1, 0, 2]], ids=str)
def test_numbers_compare_as_in_numpy_on_either_side(ds, compare, other):
    for name, values in ("n", NUMBERS), ("x", OTHERS):
        assert_array_equal(compare(ds[name], other), compare(values, other), strict=True)
        assert_array_equal(compare(other, ds[name]), compare(other, values), strict=True)
    assert_array_equal(compare(ds["n"], ds["x"]), compare(NUMBERS, OTHERS), strict=True)


@pytest.mark.parametrize("compare", OPERATORS)
def test_a_null_is_false(ds, compare):
    for other in 0, np.float32(0), np.zeros(4), ds["n"]:
        for mask in compare(ds["holes"], other), compare(other, ds["holes"]):
            assert not mask[[1, 3]].any()
    assert compare(ds["holes"], 0)[[0, 2]].tolist() == [compare(0, 0), compare(5, 0)]
    assert not compare(ds["text"], "")[1]
    assert not compare(ds["pair"], [0, 0])[1].any()
    assert not compare(ds["n"], [None, 1, 1, 1])[0]


def test_masks_pick_rows(ds):
    assert ds[ds["n"] == 1].indices.tolist() == [1, 2]
    assert ds.subset((ds["n"] > 0) & (ds["text"] != "dog"))[:]["x"].tolist() == [3]
    assert ds["x"][ds["n"] == 1].tolist() == [1, 3]
    assert ds[ds["flag"]].indices.tolist() == [0, 3]
    assert rows((ds["pair"] == [0, 0]).all(axis=1)) == [3]


def test_text_and_bytes(ds):
    assert rows(ds["text"] == "") == [2]
    assert rows(ds["text"] < "d") == [0, 2]
    assert rows(np.array(["cat", "cat", "x", "dog"]) == ds["text"]) == [0, 3]
    assert rows(np.str_("dog") == ds["text"]) == [3]
    assert rows(ds["blob"] == b"a\0") == [0]


def test_class_ids_compare_by_name(ds):
    assert rows(ds["label"] == "dog") == rows(ds["label"] == 1) == [1, 2, 3]
    assert rows(ds["guess"] != "dog") == [0, 3]
    assert rows(ds["label"] == ["cat", "cat", "dog", "cat"]) == [0, 2]
    assert rows(ds["text"] == ds["label"]) == [0, 3]
    assert ds["guess"].classes != ds["label"].classes
    assert rows(ds["label"] == ds["guess"]) == rows(ds["guess"] == ds["label"]) == [1]
    assert rows(ds["label"] != ds["guess"]) == [0, 3]


def test_bf16_and_sparse_columns(cache):
    half = (np.array([1, 2], "f4").view("u4") >> 16).astype("u2").view(rowmap.bfloat16)
    sparse = rowmap.Sparse(np.ones(1), np.array([2], "i4"), np.array([0, 0, 1]), (2, 3))
    ds = rowmap.ingest({"half": half, "sparse": sparse}, cache)
    assert rows(ds["half"] > 1.5) == [1]
    assert rows((ds["sparse"] > 0).any(axis=1)) == [1]


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ('ds["label"] == "Dog"', "no class 'Dog'; it has 'cat', 'dog'"),
        ('ds["label"] < "dog"', "only by == and !="),
        ('ds["n"] == "cat"', "same kind"),
        ('ds["text"] == 1', "same kind"),
        ('ds["text"] == b"cat"', "same kind"),
        ('ds["n"] == [1, 2]', r"shape \(4,\) with .* shape \(2,\)"),
        ('ds["n"] == [1, "a", 2, 3]', "numbers, text or bytes"),
        ('ds["n"] == {1, 2}', "set"),
        ('ds["tokens"] == 1', "lengths"),
        ("ds[True]", "one bool"),
        ("ds[np.False_]", "one bool"),
        ('ds["n"][False]', "one bool"),
    ],
)
def test_slips_are_errors(ds, slip, message):
    with pytest.raises(rowmap.UsageError, match=message):
        eval(slip)


def test_a_column_is_true_and_is_not_none_as_in_release_1(ds):
    for view, truth in (ds, True), (ds.subset([]), False):
        with pytest.warns(rowmap.RowmapWarning, match="true if it has rows.*& and"):
            assert bool(view["flag"]) is truth
    with pytest.warns(rowmap.RowmapWarning, match="never None.*nulls") as heard:
        assert (ds["holes"] == None, None != ds["holes"]) == (False, True)  # noqa: E711, SIM300
        with pytest.raises(rowmap.UsageError, match="one bool"):
            ds[ds["holes"] != None]  # noqa: E711
    assert len(heard) == 3
    assert rows(np.equal(ds["text"], None)) == [1]


def test_a_column_is_still_a_key_and_an_argument_of_numpy(ds):
    n, x = ds["n"], ds["x"]
    assert {n: 1, x: 2}[x] == 2 and ds["n"] not in {n, x}
    assert (n == object()) is False
    assert_array_equal(OTHERS + n, OTHERS + NUMBERS)
    assert (np.sum(n), np.max(n), np.sum(NUMBERS, where=ds["flag"])) == (4, 2, 2)
    out = np.ones(4, bool)
    np.equal(ds["holes"], 0, out=out)
    assert rows(out) == [0]
