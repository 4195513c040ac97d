"""`Views` makes several columns of one, each as if its list ran alone under a seed of its own."""

import numpy as np
import pytest
from imagery import encoded, noise
from spec_draws import GOLDEN, WORD, mix

import rowmap
from rowmap import transforms as T

STEPS = [T.RandomResizedCrop(12), T.RandomHorizontalFlip(), T.ColorJitter(0.4), T.ZeroToOne()]
SMALL = [T.Decode("grey"), T.RandomCrop(5), T.ChannelsFirst()]


def seed_of(name, seed=0):
    """As format-spec.md has it."""
    state = mix(11)
    for word in (seed, *name.encode()):
        state = mix((state + GOLDEN) % WORD ^ word)
    return mix((state + GOLDEN) % WORD)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    greys = [noise(20 + at, 30 - at, seed=at) for at in range(6)]
    rows = [
        {"id": at, "data": encoded(np.dstack([grey, ~grey, grey]), "JPEG"), "mask": encoded(grey)}
        for at, grey in enumerate(greys)
    ]
    rows += [rows[0] | {"data": None}, rows[0] | {"data": b"broken"}]
    return rowmap.ingest(rows, tmp_path_factory.mktemp("views") / "cache")


@pytest.mark.parametrize(
    "views",
    [
        {"a": STEPS, "b": STEPS, "small": [T.RandomCrop(5)]},
        {"a": STEPS, "small": SMALL},
        {"a": STEPS, "own": [T.Resize((9, 9)), T.Lambda(np.flipud), T.RandomCrop(4)]},
        {"a": STEPS, "length": [T.Lambda(len)]},
    ],
)
def test_each_view_is_its_list_under_its_own_seed(ds, views):
    rows = [3, 6, 0, 5]
    batch = ds.take(rows, transforms={"data": T.Views(**views)}, seed=5)
    assert list(batch) == ["id", *views, "mask"]
    for name, steps in views.items():
        alone = ds.take(rows, transforms={"data": steps}, seed=seed_of(name, 5))
        np.testing.assert_array_equal(batch[name], alone["data"], strict=True)
        assert batch.nulls[name].tolist() == [False, True, False, False]
    assert "b" not in views or (batch["a"] != batch["b"]).any()


@pytest.mark.parametrize("last", [[], [T.Lambda(np.copy)]])
def test_steps_before_them_are_shared_and_a_view_can_be_followed(ds, last):
    shared = [T.RandomCrop(16), T.RandomHorizontalFlip()]
    crop = [T.RandomCrop(8), T.RandomVerticalFlip(), *last]
    grey = ds.select("mask").rename("mask", "data")
    transforms = {
        "data": [*shared, T.Views(a=crop, b=crop, whole=T.CenterCrop(16))],
        "mask": T.Views(mask_a=T.Follow("a"), mask_b=T.Follow("b")),
    }
    batch = rowmap.zip([grey, ds.select("mask")]).take(range(6), transforms=transforms)
    np.testing.assert_array_equal(
        batch["whole"], grey.take(range(6), transforms={"data": shared})["data"]
    )
    for name in "ab":
        np.testing.assert_array_equal(batch[f"mask_{name}"], batch[name][..., 0])


def test_a_bad_image_is_bad_once(ds):
    transforms = {"data": T.Views(a=STEPS, b=STEPS)}
    with pytest.raises(rowmap.RowError, match="row 7 of data"):
        list(ds.loader(4, transforms=transforms))
    first, last = ds.loader(4, transforms=transforms, on_error="pad")
    assert last.pad == 1 and last.indices.tolist() == [4, 5, 6, 0]
    np.testing.assert_array_equal(last["b"][3], first["b"][0])


def test_any_column_has_views(tmp_path):
    ds = rowmap.ingest([{"clip": bytes(range(at))} for at in (2, 3)], tmp_path / "cache")
    calls = []

    def decode(file):
        calls.append(file)
        return np.frombuffer(file, "u1")

    noisy = [T.Lambda(lambda it, rng: it + rng.random(), random=True), T.PadSequence()]
    views = T.Views(a=noisy, b=noisy, clip=T.PadSequence(9, mask="real"))
    batch = ds.take([0, 1], transforms={"clip": [T.Lambda(decode), views]})
    assert len(calls) == 2 and list(batch) == ["a", "b", "clip", "real"]
    assert batch["clip"].tolist() == [[0, 1, 9], [0, 1, 2]] and batch["a"][0, 0] != batch["b"][0, 0]


@pytest.mark.parametrize(
    ("transforms", "problem"),
    [
        ({"data": T.Views()}, "a list for each new column"),
        ({"data": T.Views(id=STEPS)}, 'cannot be named "id"'),
        ({"data": [T.Views(a=[]), T.ZeroToOne()]}, "must end"),
        ({"data": [T.ZeroToOne(), T.Views(a=T.RandomErasing())]}, "arithmetic in each view"),
        ({"data": T.Views(a=T.Views(b=[]))}, "must end"),
        ({"data": T.Views(a=STEPS), "mask": T.Follow("data")}, "name one of them"),
        ({"data": STEPS, "mask": [T.Follow("data"), T.Views(a=[])]}, "in each view's list"),
        ({"data": T.Views(a=T.RandomHorizontalFlip(2), b=STEPS)}, 'Flip to "a"'),
    ],
)
def test_mistakes_name_the_way_out(ds, transforms, problem):
    with pytest.raises(rowmap.UsageError, match=problem):
        ds.loader(transforms=transforms)
