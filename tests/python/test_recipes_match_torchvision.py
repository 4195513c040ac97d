"""The steps of training recipes give torchvision's pixels, when it is handed the spec's draws."""

import inspect
import math
import pickle

import numpy as np
import pytest
from imagery import cache_of, each, encoded, gap, noise
from spec_draws import SEED, Draws, loaded, worst

import rowmap
from rowmap import transforms as T

torch = pytest.importorskip("torch")
v2 = pytest.importorskip("torchvision.transforms.v2")
F, Mode = v2.functional, v2.InterpolationMode


def files(count):
    """Noise of many sizes, whose channels have levels of their own."""
    for i in range(count):
        pixels = noise(20 + 3 * (i % 16), 61 - 2 * (i % 16), 3, seed=i) * [0.9, 0.4, 0.7]
        yield encoded((pixels + [3, 120, 40]).astype(np.uint8))


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    return loaded(list(files(16)), tmp_path_factory.mktemp("noise") / "cache")


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return loaded(list(files(400)), tmp_path_factory.mktemp("many") / "cache")


def share_off(ours, theirs, levels):
    """The share of pixels that differ by more. A warp may take either of two that are as near."""
    assert ours.shape == theirs.shape
    return (np.abs(ours.astype(int) - theirs.numpy()).max(0) > levels).mean()


SHARED = [it for it in T.__all__ if getattr(T, it).__module__ == "rowmap._recipes"]


@pytest.mark.parametrize("name", [it for it in SHARED if it != "Letterbox"])
def test_the_arguments_and_defaults_are_torchvisions(name):
    def arguments(cls):
        found = inspect.signature(cls).parameters.values()
        return [(it.name, getattr(it.default, "value", it.default)) for it in found]

    assert arguments(getattr(T, name)) == arguments(getattr(v2, name))


@pytest.mark.parametrize(
    ("name", "arguments", "levels"),
    [
        ("RandomInvert", (), 0),
        ("RandomAutocontrast", (), 0),
        ("RandomEqualize", (), 0),
        ("RandomGrayscale", (), 1),
        *(("RandomSolarize", (it,), 0) for it in (0, 127.5, 128, 255)),
        *(("RandomPosterize", (it,), 0) for it in (0, 3, 8)),
        *(("RandomAdjustSharpness", (it,), 1) for it in (0, 0.6, 2, 9)),
    ],
)
def test_steps_by_chance(noisy, name, arguments, levels):
    def reference(image, at):
        return getattr(v2, name)(*arguments, p=1)(image) if Draws(at).uniform() < 0.7 else image

    step = getattr(T, name)(*arguments, p=0.7)
    assert worst(noisy, [pickle.loads(pickle.dumps(step))], reference) <= levels


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (9, 2), (3, 3), (40, 40)])
def test_flat_and_tiny_images_stay_as_they_are(tmp_path, shape):
    levels = [0, 1, 77, 254, 255]
    images = np.multiply.outer(levels, np.ones(shape)).astype(np.uint8)
    dataset = rowmap.ingest({"data": images}, tmp_path / "cache")
    steps = [T.RandomAutocontrast(1), T.RandomEqualize(1), T.RandomAdjustSharpness(3, 1)]
    blurs = [T.GaussianBlur(255, (0.1, 90)), T.GaussianBlur(3), T.GaussianBlur(255, 1e5)]
    assert np.array_equal(each(dataset, *steps, *blurs, T.Grayscale()), images)


@pytest.mark.parametrize(("kernel", "sigma"), [(23, (0.1, 2)), ((3, 9), (0.5, 5)), (39, (8, 20))])
def test_gaussian_blur(noisy, kernel, sigma):
    def reference(image, at):
        return v2.GaussianBlur(kernel, Draws(at).uniform(*sigma))(image)

    assert worst(noisy, [T.GaussianBlur(kernel, sigma)], reference) <= 1


@pytest.mark.parametrize("channels", [1, 3])
def test_grayscale_changes_the_channels_for_later_steps(noisy, channels):
    def reference(image, _):
        return F.pad(F.rgb_to_grayscale(image, channels), [2], fill=[9, 99, 199][:channels])

    steps = [T.Grayscale(channels), T.Pad(2, fill=[9, 99, 199][:channels])]
    assert worst(noisy, steps, reference) <= 1


def test_grayscale_gives_a_grey_tensor_three_channels(tmp_path):
    images = noise(4, 5, 6)
    dataset = rowmap.ingest({"data": images}, tmp_path / "cache")
    assert np.array_equal(each(dataset, T.Grayscale(3)), np.stack([images] * 3, 1))


@pytest.mark.parametrize("degrees", [(-180, 180), (90, 90), (-90, -90), (0, 0)])
@pytest.mark.parametrize("center", [None, (7, 12.5)])
@pytest.mark.parametrize("expand", [False, True])
def test_rotation(noisy, degrees, center, expand):
    dataset, images = noisy
    options = dict(interpolation=Mode.BILINEAR, expand=expand, center=center)
    ours = each(dataset, T.RandomRotation(degrees, **options), T.ChannelsFirst(), seed=SEED)
    for at, image in enumerate(images):
        theirs = F.rotate(image, Draws(at).uniform(*degrees), **options)
        assert gap(ours[at], theirs.numpy()) <= 2


def test_scale_jitter(noisy):
    def reference(image, at):
        zoom = Draws(at).uniform(0.3, 2)
        return v2.ScaleJitter((50, 70), (zoom, zoom))(image)

    assert worst(noisy, [T.ScaleJitter((50, 70), (0.3, 2))], reference) <= 1


def test_letterbox(noisy):
    def reference(image, _):
        zoom = min(40 / image.shape[1], 50 / image.shape[2])
        height, width = (math.floor(side * zoom + 0.5) for side in image.shape[1:])
        left, top = (50 - width) // 2, (40 - height) // 2
        border = [left, top, 50 - width - left, 40 - height - top]
        return F.pad(F.resize(image, (height, width)), border, fill=114)

    assert worst(noisy, [T.Letterbox((40, 50))], reference) <= 1


def operate(theirs, image, name, bin, bins, draws):
    """One operation of torchvision's table. Its magnitudes are f32, so ties are settled here."""
    magnitudes, is_signed = theirs._AUGMENTATION_SPACE[name]
    magnitudes = magnitudes(bins, *image.shape[1:])
    amount = 0.0 if magnitudes is None else float(magnitudes[bin])
    amount += {"Solarize": -1e-6, "TranslateX": 1e-4, "TranslateY": 1e-4}.get(name, 0)
    amount *= -1 if draws.uniform() < 0.5 and is_signed else 1
    return theirs._apply_image_or_video_transform(
        image, name, amount, theirs.interpolation, theirs._fill
    )


def shares_off(many, step, reference, levels):
    dataset, images = many
    ours = each(dataset, step, T.ChannelsFirst(), seed=SEED)
    shares = [share_off(ours[at], reference(it, Draws(at)), levels) for at, it in enumerate(images)]
    return np.array(shares)


def test_trivial_augment(many):
    theirs = v2.TrivialAugmentWide(interpolation=Mode.BILINEAR)

    def reference(image, draws):
        name = list(theirs._AUGMENTATION_SPACE)[draws.up_to(13)]
        return operate(theirs, image, name, draws.up_to(30), 31, draws)

    step = T.TrivialAugmentWide(interpolation=Mode.BILINEAR)
    assert not shares_off(many, step, reference, 2).any()


@pytest.mark.parametrize(("ops", "magnitude"), [(1, 9), (1, 30), (2, 9)])
def test_rand_augment(many, ops, magnitude):
    theirs = v2.RandAugment(fill=[1, 2, 250])

    def reference(image, draws):
        for _ in range(ops):
            name = list(theirs._AUGMENTATION_SPACE)[draws.up_to(13)]
            image = operate(theirs, image, name, magnitude, 31, draws)
        return image

    step = T.RandAugment(ops, magnitude, fill=[1, 2, 250])
    shares = shares_off(many, step, reference, 1 if ops == 1 else 7)
    # Equalize and Solarize may turn an earlier operation's difference of one level into many.
    assert np.quantile(shares, 1 if ops == 1 else 0.99) < 0.02


@pytest.mark.parametrize("policy", v2.AutoAugmentPolicy)
def test_auto_augment(many, policy):
    theirs = v2.AutoAugment(policy)

    def reference(image, draws):
        for name, chance, bin in theirs._policies[draws.up_to(24)]:
            if draws.up_to(9) < round(10 * chance):
                image = operate(theirs, image, name, bin, 10, draws)
        return image

    shares = shares_off(many, T.AutoAugment(policy), reference, 7)
    assert shares.max() < 0.24 and shares.mean() < 0.005


def erased(image, draws, value, p=0.8):
    height, width = image.shape[1:]
    for _ in range(10 if draws.uniform() < p else 0):
        area = height * width * draws.uniform(0.02, 0.33)
        ratio = math.exp(draws.uniform(math.log(0.3), math.log(3.3)))
        h, w = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if h < height and w < width:
            place = draws.up_to(height - h), draws.up_to(width - w)
            return F.erase(image, *place, h, w, torch.tensor(value).view(-1, 1, 1))
    return image


@pytest.mark.parametrize("value", [0, [5, 50, 250]])
def test_erasing_pixels(noisy, value):
    steps = [T.RandomErasing(0.8, value=value)]
    assert worst(noisy, steps, lambda image, at: erased(image, Draws(at), value)) == 0


@pytest.mark.parametrize("layout", [T.ChannelsFirst(), T.ChannelsLast()], ids=repr)
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_erasing_after_normalising(noisy, layout, dtype):
    dataset, value = noisy[0], [0.0, -1.5, 2.0]
    scale = [T.Normalize(120, 60), T.Cast(dtype)]
    plain = each(dataset, *scale, T.ChannelsFirst())
    ours = each(dataset, *scale, T.RandomErasing(0.8, value=value), layout, seed=SEED)
    for at, image in enumerate(plain):
        theirs = erased(torch.from_numpy(image), Draws(at, 2), value).numpy()
        is_first = isinstance(layout, T.ChannelsFirst)
        assert np.array_equal(ours[at], theirs if is_first else theirs.transpose(1, 2, 0))


def test_erasing_has_torchvisions_areas_and_normal_noise(tmp_path):
    dataset = rowmap.ingest({"data": np.zeros((1500, 24, 40), np.uint8)}, tmp_path / "cache")
    steps = {"data": [T.ZeroToOne(), T.RandomErasing(value="random")]}
    ours = dataset.take(np.arange(1500), transforms=steps)["data"]
    torch.manual_seed(0)
    theirs = v2.RandomErasing(value="random")
    theirs = np.concatenate([theirs(torch.zeros(1, 24, 40)) for _ in ours])
    for axis in 1, 2:
        sides = [(it != 0).any(axis).sum(1) for it in (ours, theirs)]
        assert np.allclose(*(np.quantile(it, [0.4, 0.6, 0.75, 0.9]) for it in sides), atol=2)
    drawn = ours[ours != 0]
    assert np.allclose(np.quantile(drawn, [0.025, 0.5, 0.8413]), [-1.96, 0, 1], atol=0.03)


def test_containers_give_each_inner_step_a_stream(noisy):
    def flipped(image, draws):
        return F.hflip(image) if draws.uniform() < 0.5 else image

    def reference(image, at):
        draws = Draws(at)
        if draws.uniform() < 0.6:
            image = F.invert(flipped(image, draws.inner()))
        draws = Draws(at, 1)
        if draws.uniform() * 4 < 1:
            return F.pad(image, [1])
        draws = draws.inner()
        return flipped(flipped(image, draws.inner()), draws.inner())

    flip = T.RandomHorizontalFlip()
    choices = [T.Pad(1), T.Pad(5), T.Compose([flip, flip])]
    steps = [T.RandomApply([flip, T.RandomInvert(1)], 0.6), T.RandomChoice(choices, [1, 0, 3])]
    assert worst(noisy, steps, reference) == 0


def test_compose_stands_for_its_steps(noisy):
    a, b, c = T.RandomResizedCrop(9), T.RandomHorizontalFlip(), T.ZeroToOne()
    composed = T.Compose([T.Decode(), T.Compose([a, b]), T.Compose([]), c])
    loader = noisy[0].loader(16, transforms={"data": composed})
    assert np.array_equal(next(iter(loader))["data"], each(noisy[0], T.Decode(), a, b, c))


def test_alpha_keeps_its_levels(tmp_path):
    pixels = noise(20, 30, 4)
    steps = [T.RandomInvert(1), T.RandomEqualize(1), T.RandomAdjustSharpness(2, 1)]
    (ours,) = each(cache_of([encoded(pixels)], tmp_path / "cache"), T.Decode("rgba"), *steps)
    assert np.array_equal(ours[..., 3], pixels[..., 3])


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([T.RandomSolarize(0.5)], "levels from 0 to 255; give 128"),
        ([T.RandomSolarize(256)], "at most 255"),
        ([T.RandomPosterize(9)], "bits must be at most 8"),
        ([T.GaussianBlur(4)], "must be odd"),
        ([T.GaussianBlur(3, 0)], "sigma must be at least"),
        ([T.Grayscale(2)], "1 or 3"),
        ([T.RandAugment(magnitude=31)], "magnitude must be at most 30"),
        ([T.TrivialAugmentWide(1)], "num_magnitude_bins must be at least 2"),
        ([T.AutoAugment("mnist")], "cifar10"),
        ([T.ScaleJitter((0, 5))], "the limit is"),
        ([T.Letterbox(8, fill=[1, 2])], "fill needs 1 value or 3"),
        ([T.RandomErasing(value="random")], "put it after Normalize"),
        ([T.RandomErasing(value=0.5)], "the value 0.5"),
        ([T.ZeroToOne(), T.RandomErasing(value=[1, 2])], "1 number or 3"),
        ([T.ZeroToOne(), T.RandomErasing(), T.Normalize(0, 2)], "put it before RandomErasing"),
        ([T.ZeroToOne(), T.GaussianBlur(3)], "put it before scaling"),
        (
            [T.RandomApply([T.ZeroToOne()])],
            "that move or recolour pixels, not ZeroToOne",
        ),
        ([T.RandomApply([T.Grayscale()])], "changes the number of channels"),
        ([T.RandomApply([T.RandomInvert(2)])], "in its RandomInvert, p must be at most 1"),
        ([T.RandomChoice([])], "a step whose weight is above 0"),
        ([T.RandomChoice([T.Pad(1)], [1, 1])], "a weight for each step"),
    ],
)
def test_bad_options_are_refused_when_the_loader_is_made(noisy, steps, words):
    with pytest.raises(rowmap.Error, match=words):
        noisy[0].loader(1, transforms={"data": steps})
