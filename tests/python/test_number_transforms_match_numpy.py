"""The transforms of numbers give NumPy's results, bit for bit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rowmap
from rowmap import transforms as T

RNG = np.random.default_rng(0)


def through(ds, *steps):
    return next(iter(ds.loader(len(ds), transforms={"data": steps})))["data"]


@pytest.mark.parametrize("shape", [(), (5,), (28, 28), (3, 1500)])
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
def test_scalings(from_arrays, shape, dtype):
    data = RNG.integers(0, 256, (300, *shape)).astype(dtype)
    ds, x = from_arrays(data), data.astype("f8" if dtype == "f8" else "f4")
    assert_array_equal(through(ds, T.ZeroToOne()), x / 255, strict=True)
    assert_array_equal(through(ds, T.NegOneToOne()), x / 127.5 - 1, strict=True)
    steps = T.ZeroToOne(), T.Normalize(0.3, 0.7), T.Flatten(), T.Cast(np.float16)
    expected = ((x / 255 - 0.3) / 0.7).reshape(300, -1).astype("f2")
    assert_array_equal(through(ds, *steps), expected, strict=True)


@pytest.mark.parametrize(
    ("shape", "layout"), [((3, 9, 11), "chw"), ((9, 11, 3), "hwc"), ((3,), None)]
)
def test_normalize_follows_the_recorded_layout(from_arrays, shape, layout):
    data = RNG.integers(0, 256, (40, *shape), np.uint8)
    mean, std = np.array([[1, 2, 3], [4, 5, 6]], "f4")
    axes = (3, 1, 1) if layout == "chw" else (3,)
    expected = (data - mean.reshape(axes)) / std.reshape(axes)
    assert_array_equal(
        through(from_arrays(data, layout=layout), T.Normalize(mean, std)), expected, strict=True
    )


def test_normalize_never_guesses_an_axis(from_arrays):
    with pytest.raises(rowmap.UsageError, match="--layout"):
        through(from_arrays(np.zeros((2, 3, 3, 3))), T.Normalize([1, 2, 3], [1, 1, 1]))


def test_fill_nan_and_one_hot(from_arrays):
    holes = np.array([[1, np.nan], [np.inf, 2]], "f2")
    assert_array_equal(
        through(from_arrays(holes), T.FillNaN(7)), np.where(holes != holes, 7, holes), strict=True
    )
    ids = np.array([2, 0, 1])
    assert_array_equal(
        through(from_arrays(ids), T.OneHot(3)), np.eye(3, dtype="f4")[ids], strict=True
    )


def test_bf16_rounds_to_nearest_even(from_arrays):
    data = np.array([1.0, 1 + 2**-8, 1 + 3 * 2**-8, -2.5], "f4")
    bits = through(from_arrays(data), T.Cast("bf16"))
    assert bits.dtype == rowmap.bfloat16
    assert bits.view("u2").tolist() == [0x3F80, 0x3F80, 0x3F82, 0xC020]


@pytest.mark.parametrize("step", [T.OneHot(3), T.Cast("u8")], ids=repr)
def test_a_value_that_does_not_fit_names_its_row_or_becomes_filler(from_arrays, step):
    ds = from_arrays(np.array([0, 1, -1, 2]))
    with pytest.raises(rowmap.RowError, match="row 2 of data"):
        through(ds, step)
    (batch,) = ds.loader(4, transforms={"data": [step]}, on_error="pad")
    assert (batch.indices.tolist(), batch.pad) == ([0, 1, 3, 0], 1)


def test_a_null_is_of_no_class(cache):
    ds = rowmap.ingest({"data": [1, None, 0]}, cache)
    assert through(ds, T.OneHot(2)).tolist() == [[0, 1], [0, 0], [1, 0]]


def test_fill_nan_refuses_one_number_a_field():
    with pytest.raises(rowmap.OptionError, match="after Normalize"):
        T.FillNaN(np.zeros(3))
