"""`PadSequence` gives what padding each row by hand gives, in every way of making a batch."""

import itertools
import pickle

import every_kind
import numpy as np
import pytest

import rowmap
from rowmap import transforms as T


@pytest.fixture(scope="module", params=["arrow", "parquet"])
def ds(request, tmp_path_factory):
    cache = tmp_path_factory.mktemp("padded") / "cache"
    return every_kind.ingest(cache, 200, store=request.param, shard_size="8KiB")


def lists(cache, rows, dtype="u2", **others):
    return rowmap.ingest({"ids": [np.array(it, dtype) for it in rows], **others}, cache)


def by_hand(rows, fill, length, side="right"):
    """The padded rows and their mask."""
    padded = np.full((len(rows), length, *rows[0].shape[1:]), fill, rows[0].dtype)
    mask = np.zeros((len(rows), length), bool)
    for at, row in enumerate(rows):
        place = slice(0, len(row)) if side == "right" else slice(length - len(row), length)
        padded[at, place], mask[at, place] = row, True
    return padded, mask


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("name", ["tokens", "boxes"])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    ("options", "length", "kept"),
    [
        ({}, lambda longest: longest, slice(None)),
        ({"multiple_of": 4}, lambda longest: -(-longest // 4) * 4, slice(None)),
        ({"length": 1500}, lambda _: 1500, slice(None)),
        ({"length": 3, "too_long": "truncate"}, lambda _: 3, slice(3)),
        (
            {"max_length": 4, "multiple_of": 2, "too_long": "truncate", "truncation_side": "left"},
            lambda longest: min(4, longest + longest % 2),
            slice(-4, None),
        ),
    ],
)
def test_batches_are_padded_as_by_hand(ds, name, side, options, length, kept):
    view = rowmap.concat(ds, ds.subset(slice(None, None, -7))).select(name, "count")
    steps = {name: [T.PadSequence(259, side=side, mask="seen", **options)]}
    for batch in view.loader(3, shuffle=True, last="pad", transforms=steps):
        plain = view.take(batch.indices)
        rows = list(plain[name])
        expected = by_hand([it[kept] for it in rows], 259, length(max(map(len, rows))), side)
        assert list(batch) == [name, "count", "seen"]
        assert_same(batch[name], expected[0])
        assert_same(batch["seen"], expected[1])
        assert {it: list(nulls) for it, nulls in batch.nulls.items()} == {
            it: list(nulls) for it, nulls in plain.nulls.items()
        }


def test_steps_before_it_leave_the_fill_alone_and_steps_after_it_do_not(ds):
    mean, std = np.float32([1, 2, 3, 4]), np.float32([2, 3, 5, 7])
    rows, scale, pad = list(ds[:20]["boxes"]), T.Normalize(mean, std), T.PadSequence(-1)

    def boxes(*steps):
        return ds.take(range(20), transforms={"boxes": steps})["boxes"]

    assert_same(boxes(scale, pad), by_hand([(it - mean) / std for it in rows], -1, 5)[0])
    assert_same(boxes(pad, scale), (by_hand(rows, -1, 5)[0] - mean) / std)
    assert_same(boxes(pad, T.Clamp(0, 0.5)), by_hand(rows, -1, 5)[0].clip(0, 0.5))
    flat = by_hand(rows, -1, 5)[0].reshape(20, 20).astype("f2")
    assert_same(boxes(pad, T.Flatten(), T.Cast("f16")), flat)
    assert_same(boxes(T.PadSequence(np.nan), T.FillNaN(7)), by_hand(rows, 7, 5)[0])


def test_one_hot_may_stand_on_either_side(cache):
    ds, hot = lists(cache, [[1], [2, 1], [3]]), T.OneHot(3)
    first = ds.take([0, 1], transforms={"ids": [hot, T.PadSequence(0)]})["ids"]
    last = ds.take([0, 1], transforms={"ids": [T.PadSequence(0), hot]})["ids"]
    assert first[0].tolist() == [[0, 1, 0], [0, 0, 0]]
    assert_same(last, np.eye(3, dtype="f4")[[[1, 0], [2, 1]]])
    with pytest.raises(rowmap.Error, match="row 2.*OneHot takes ids 0 to 2, not 3"):
        ds.take([0, 2], transforms={"ids": [hot, T.PadSequence(0)]})
    with pytest.raises(rowmap.UsageError, match="put OneHot first"):
        ds.loader(transforms={"ids": [T.PadSequence(-1), hot]})


def test_a_cast_makes_room_for_the_fill(cache):
    ds, pad = lists(cache, [[65535], [1, 2]]), T.PadSequence(-100, mask="m", mask_dtype="int64")
    for steps in [pad, T.Cast("i64")], [T.Cast("i64"), pad]:
        batch = ds.take([0, 1], transforms={"ids": steps})
        assert_same(batch["ids"], np.int64([[65535, -100], [1, 2]]))
        assert_same(batch["m"], np.int64([[1, 0], [1, 1]]))
    for steps, problem in [
        ([pad], "-100 does not fit u16"),
        ([pad, T.Cast("u32")], "-100 does not fit u32"),
        ([T.PadSequence(300), T.Cast("u8")], "300 does not fit u8"),
        ([T.PadSequence(0.5)], "0.5 does not fit u16"),
        ([T.Cast("f16"), T.PadSequence(-1e9)], "-1000000000 does not fit f16"),
    ]:
        with pytest.raises(rowmap.UsageError, match=f'"ids": the fill {problem}.* Cast'):
            ds.loader(transforms={"ids": steps})
    with pytest.raises(rowmap.Error, match="row 0.*65535 does not fit i16"):
        ds.take([1, 0], transforms={"ids": [pad, T.Cast("i16")]})


@pytest.mark.parametrize("limit", ["length", "max_length"])
def test_a_row_that_is_too_long_is_named(cache, limit):
    ds = lists(cache, [[1], [1, 2, 3], [1, 2], [1, 2, 3, 4]])
    problem = f'row 3.*it has 4 items, and PadSequence\'s {limit} is 2.*too_long="truncate"'
    with pytest.raises(rowmap.Error, match=problem):
        ds.take([0, 3, 1], transforms={"ids": [T.PadSequence(**{limit: 2}, mask="m")]})


def test_a_batch_with_filler_for_bad_rows_is_as_long_as_the_rows_that_it_has(cache):
    lengths = [3, 1, 9, 1, 1, 5, 9, 9, 2, 2]
    # Row 5 is bad for its label, and the long ones for their length.
    ds = lists(cache, [range(1, n + 1) for n in lengths], label=np.eye(10, dtype="i4")[5] * 7)
    steps = {"ids": [T.PadSequence(99, max_length=6, mask="m")], "label": [T.OneHot(2)]}
    batches = list(ds.loader(2, transforms=steps, on_error="pad"))
    assert [it.indices.tolist() for it in batches] == [[0, 1], [3, 0], [4, 0], [0, 1], [8, 9]]
    assert [it.pad for it in batches] == [0, 1, 1, 2, 0]
    for batch in batches:
        rows = list(ds.take(batch.indices)["ids"])
        expected = by_hand(rows, 99, max(map(len, rows)))
        assert_same(batch["ids"], expected[0])
        assert_same(batch["m"], expected[1])
    with pytest.raises(rowmap.Error, match="row 0.*it has 9 items"):
        next(iter(ds.subset([2, 6]).loader(2, transforms=steps, on_error="pad")))


def test_a_null_row_is_all_fill_also_beside_a_bad_row(cache):
    rows = {"ids": [None, [1, 2], [1, 2, 3]], "pair": [None, np.int8([1, 2]), np.int8([3, 4])]}
    steps = {"ids": T.PadSequence(-100, length=2, mask="m"), "pair": T.PadSequence(-1, length=3)}
    (batch,) = rowmap.ingest(rows, cache).loader(3, transforms=steps, on_error="pad")
    assert batch["ids"].tolist() == [[-100, -100], [1, 2], [-100, -100]]
    assert batch["pair"].tolist() == [[-1, -1, -1], [1, 2, -1], [-1, -1, -1]]
    assert batch["m"].sum(1).tolist() == [0, 2, 0]
    assert batch.nulls["ids"].tolist() == [True, False, True]


def test_no_rows_and_empty_rows_have_no_length(cache):
    ds, steps = lists(cache, [[], [1]]), {"ids": [T.PadSequence(1, multiple_of=8, mask="m")]}
    for rows in [], [0, 0]:
        batch = ds.take(rows, transforms=steps)
        assert batch["ids"].shape == batch["m"].shape == (len(rows), 0)


@pytest.mark.parametrize(
    ("steps", "problem"),
    [
        ({"text": T.PadSequence()}, "it is text, not a list of numbers"),
        ({"bag": T.PadSequence()}, "not a list of numbers"),
        ({"double": T.PadSequence()}, "not a list of numbers"),
        ({"tokens": [T.PadSequence(), T.PadSequence()]}, "only one"),
        ({"tokens": [T.PadSequence(), T.Resize(4)]}, "Resize.*works on images"),
        ({"boxes": [T.RandomGain(0.5), T.PadSequence()]}, "RandomGain.*works on images"),
        ({"tokens": T.PadSequence(length=0)}, "must be 1 to"),
        ({"tokens": T.PadSequence(multiple_of=2**40)}, "must be 1 to"),
        ({"boxes": T.PadSequence(length=2**30)}, "a row holds 1 to"),
        ({"tokens": T.PadSequence(length=4, max_length=4)}, "not both"),
        ({"tokens": T.PadSequence(max_length=12, multiple_of=8)}, "12 is no multiple of 8"),
        ({"tokens": T.PadSequence(too_long="truncate")}, "needs length or max_length"),
        ({"tokens": T.PadSequence(side="top")}, "`left` or `right`"),
        ({"tokens": T.PadSequence(mask="mask")}, 'cannot be named "mask".*select'),
        (dict.fromkeys(["tokens", "boxes"], T.PadSequence(mask="m")), 'two masks are named "m"'),
    ],
)
def test_a_list_that_cannot_work_fails_before_the_first_batch(ds, steps, problem):
    with pytest.raises(rowmap.UsageError, match=problem):
        ds.loader(transforms=steps)


@pytest.mark.parametrize("fill", [None, "0", [1, 2], 2**53 + 1])
def test_the_fill_is_one_number_and_is_never_rounded(fill):
    with pytest.raises(rowmap.UsageError, match="fill"):
        T.PadSequence(fill)


def test_a_pickled_loader_pads_alike(ds):
    steps = {"tokens": [T.PadSequence(7, side="left", mask="m")]}
    loader = ds.select("tokens").loader(64, shuffle=True, transforms=steps)
    for ours, theirs in zip(pickle.loads(pickle.dumps(loader)), loader, strict=True):
        assert every_kind.plain(ours) == every_kind.plain(theirs)


def test_torch_gets_what_its_own_padding_gives(ds):
    torch = pytest.importorskip("torch")
    import rowmap.torch

    view, steps = ds.select("tokens"), {"tokens": [T.PadSequence(-100, mask="m"), T.Cast("i64")]}
    for batch in itertools.islice(rowmap.torch.Loader(view, 16, transforms=steps), 5):
        rows = [torch.from_numpy(it.astype("i8")) for it in view.take(batch.indices)["tokens"]]
        expected = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
        assert batch["tokens"].dtype == torch.int64
        assert torch.equal(batch["tokens"], expected)
        assert torch.equal(batch["m"], expected != -100)
