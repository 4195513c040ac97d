"""`MixUp` and `CutMix` have torchvision's results and distributions, and keep filler apart."""

import numpy as np
import pytest
from scipy import stats

import rowmap
from rowmap import transforms as T

IMAGES = np.random.default_rng(0).random((7, 3, 9, 12), np.float32)
either_step = pytest.mark.parametrize("name", ["MixUp", "CutMix"])


@pytest.fixture
def ds(from_arrays):
    return from_arrays(IMAGES, np.arange(7))


def torchvision():
    return pytest.importorskip("torch"), pytest.importorskip("torchvision.transforms.v2")


def pasted_box(mixed, images):
    down, across = np.nonzero(np.asarray(mixed[0, 0] != images[0, 0]))
    return (across.min(), down.min(), across.max() + 1, down.max() + 1) if len(down) else (0,) * 4


@either_step
def test_the_same_draws_give_torchvisions_result(ds, name):
    torch, v2 = torchvision()
    from rowmap.torch import Loader

    theirs, images, labels = getattr(v2, name)(num_classes=7), torch.tensor(IMAGES), torch.arange(7)
    for batch in Loader(ds, 7, apply=getattr(T, name)(num_classes=7), epochs=10):
        x1, y1, x2, y2 = box = pasted_box(batch["data"], images)
        area = 1 - (x2 - x1) * (y2 - y1) / (9 * 12)
        draws = dict(lam=float(batch["label"][0, 0]), box=box, lam_adjusted=area)
        theirs.make_params = lambda _, draws=draws: draws
        torch.testing.assert_close((batch["data"], batch["label"]), theirs(images, labels))


@either_step
@pytest.mark.parametrize("alpha", [0.2, 1.0, 4.0])
def test_the_draws_have_torchvisions_distribution(ds, name, alpha):
    torch, v2 = torchvision()
    torch.manual_seed(0)
    batch, step = ds.take([0, 1]), getattr(T, name)(alpha=alpha, num_classes=2)
    batch.rng, twin = np.random.default_rng(0), getattr(v2, name)(alpha=alpha, num_classes=2)
    given = torch.tensor(IMAGES[:2]), torch.arange(2)
    ours = [tuple(step(batch).values()) for _ in range(1500)]
    theirs = [twin(*given) for _ in range(1500)]
    figures = [
        np.array([[round(float(y[0, 0]), 4), *pasted_box(np.asarray(x), IMAGES)] for x, y in it])
        for it in (ours, theirs)
    ]
    for at in range(5 if name == "CutMix" else 1):
        assert stats.ks_2samp(*(it[:, at] for it in figures), method="asymp").pvalue > 1e-3


@either_step
def test_filler_reaches_no_row_and_draws_are_keyed(ds, name):
    step = getattr(T, name)(num_classes=7)
    _, padded = ds.loader(4, last="pad", apply=step)
    _, short = ds.loader(4, apply=step, workers=1)
    assert padded.pad == 1 and np.array_equal(padded["data"][3], IMAGES[0])
    assert padded["label"][3].tolist() == [1, 0, 0, 0, 0, 0, 0]
    for column in short:
        assert np.array_equal(padded[column][:3], short[column])


def test_any_layout_type_and_form_of_labels(ds):
    def mixed(step, **transforms):
        return list(ds.loader(7, apply=step, transforms=transforms, epochs=3))[-1]

    plain = mixed(T.CutMix(num_classes=7))
    step = T.CutMix(labels_getter=lambda batch: batch["label"])
    last = mixed(
        lambda it: step(rowmap.Batch(it, data=it["data"].transpose(0, 2, 3, 1))), label=T.OneHot(7)
    )
    assert not np.array_equal(plain["data"], IMAGES)
    assert np.array_equal(last["data"].transpose(0, 3, 1, 2), plain["data"])
    assert np.array_equal(last["label"], plain["label"])
    exact = mixed(T.MixUp(num_classes=7))["data"]
    for dtype in "float16", "float64":
        other = mixed(T.MixUp(num_classes=7), data=T.Cast(dtype))["data"]
        assert other.dtype == dtype and np.allclose(other, exact, atol=1e-3)


@pytest.mark.parametrize(
    ("step", "data", "problem"),
    [
        (lambda: T.MixUp(alpha=0), IMAGES, "alpha"),
        (lambda: T.MixUp(), IMAGES, "give num_classes"),
        (lambda: T.MixUp(num_classes=6), IMAGES, "below num_classes"),
        (lambda: T.MixUp(num_classes=7), IMAGES.astype("u1"), "needs floats"),
        (lambda: T.MixUp(num_classes=7, column="x"), IMAGES, "no column"),
        (lambda: T.CutMix(num_classes=7), IMAGES[..., :3], "layout="),
        (lambda: T.CutMix(num_classes=7), IMAGES[:, 0, 0], "needs images"),
    ],
)
def test_what_cannot_be_mixed_is_refused(from_arrays, step, data, problem):
    with pytest.raises(rowmap.Error, match=problem):
        list(from_arrays(data, np.arange(7)).loader(7, apply=step()))


@pytest.mark.filterwarnings("ignore::rowmap.RowmapWarning")
def test_a_null_label_is_never_taken_for_class_0(cache):
    ds = rowmap.ingest({"data": IMAGES[:3], "label": [1, None, 0]}, cache)
    with pytest.raises(rowmap.RowError, match="row 1 of label"):
        list(ds.loader(3, apply=T.MixUp(num_classes=2)))
