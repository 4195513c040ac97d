"""Transforms give torchvision's pixels, when it is handed the draws of format-spec.md."""

import math

import pytest
from imagery import corpus_files, encoded, noise
from spec_draws import Draws, loaded, worst

from rowmap import transforms as T

torch = pytest.importorskip("torch")
v2 = pytest.importorskip("torchvision.transforms.v2")
F, Mode = v2.functional, v2.InterpolationMode


@pytest.fixture(scope="module")
def real(corpus, tmp_path_factory):
    return loaded(corpus_files(corpus).values(), tmp_path_factory.mktemp("corpus") / "cache")


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    files = [encoded(noise(20 + 3 * i, 61 - 2 * i, 3, seed=i)) for i in range(16)]
    return loaded(files, tmp_path_factory.mktemp("noise") / "cache")


def resized_crop(height, width, draws):
    for _ in range(10):
        area = height * width * draws.uniform(0.08, 1)
        ratio = math.exp(draws.uniform(math.log(3 / 4), math.log(4 / 3)))
        h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < w <= width and 0 < h <= height:
            return draws.up_to(height - h), draws.up_to(width - w), h, w
    h, w = min(height, round(width / (3 / 4))), min(width, round(height * (4 / 3)))
    return (height - h) // 2, (width - w) // 2, h, w


def test_the_spec_vector():
    assert Draws(3).next() == 0xB33640C049AB7AC4
    assert resized_crop(375, 500, Draws(3)) == (4, 119, 371, 280)


def test_the_training_recipe_on_every_file(real):
    def reference(image, at):
        crop = F.resized_crop(image, *resized_crop(*image.shape[1:], Draws(at)), (56, 64))
        return F.hflip(crop) if Draws(at, 1).uniform() < 0.5 else crop

    assert worst(real, [T.RandomResizedCrop((56, 64)), T.RandomHorizontalFlip()], reference) <= 1


def test_the_evaluation_recipe_on_every_file(real):
    recipe = v2.Compose([v2.Resize(64), v2.CenterCrop(56)])
    assert worst(real, [T.Resize(64), T.CenterCrop(56)], lambda image, _: recipe(image)) <= 1


@pytest.mark.parametrize(
    ("name", "arguments", "tolerance"),
    [
        ("Resize", dict(size=[30], max_size=40), 1),
        ("Resize", dict(size=(23, 70), interpolation=Mode.NEAREST), 0),
        ("Resize", dict(size=(23, 70), interpolation=Mode.NEAREST_EXACT), 0),
        ("Resize", dict(size=(23, 70), interpolation=Mode.BICUBIC), 2),
        ("Resize", dict(size=(13, 70), antialias=False), 1),
        ("Resize", dict(size=(13, 70), interpolation=Mode.BICUBIC, antialias=False), 2),
        ("CenterCrop", dict(size=(31, 44)), 0),
        ("CenterCrop", dict(size=17), 0),
        ("Pad", dict(padding=(1, 2, 3, 4), fill=(9, 8, 7)), 0),
        *[("Pad", dict(padding=(5, 19), padding_mode=it), 0) for it in ("edge", "reflect")],
        ("Pad", dict(padding=6, padding_mode="symmetric"), 0),
        ("RandomVerticalFlip", dict(p=1), 0),
        ("ColorJitter", dict(brightness=(1.3, 1.3)), 1),
        ("ColorJitter", dict(contrast=(1.7, 1.7)), 2),
        ("ColorJitter", dict(saturation=(0.4, 0.4)), 1),
        ("ColorJitter", dict(hue=(-0.2, -0.2)), 1),
        # With a fill, torchvision fades the edge twice.
        ("RandomAffine", dict(degrees=(25, 25), interpolation=Mode.BILINEAR, fill=None), 2),
    ],
)
def test_the_same_arguments_mean_the_same(noisy, name, arguments, tolerance):
    ours, theirs = getattr(T, name)(**arguments), getattr(v2, name)(**arguments)
    assert worst(noisy, [ours], lambda image, _: theirs(image)) <= tolerance


def test_random_crop_pads_as_needed(noisy):
    def reference(image, at):
        image = F.pad(image, [2, 3], fill=99)
        short = [max(0, 50 - image.shape[2]), max(0, 40 - image.shape[1])]
        image, draws = F.pad(image, short, fill=99), Draws(at)
        top, left = draws.up_to(image.shape[1] - 40), draws.up_to(image.shape[2] - 50)
        return F.crop(image, top, left, 40, 50)

    assert worst(noisy, [T.RandomCrop((40, 50), (2, 3), True, fill=99)], reference) == 0


def test_color_jitter_takes_its_steps_in_the_drawn_order(noisy):
    def reference(image, at):
        draws, changes = Draws(at), [F.adjust_brightness, F.adjust_contrast, F.adjust_saturation]
        steps = [(change, draws.uniform(0.6, 1.4)) for change in changes]
        steps.append((F.adjust_hue, draws.uniform(-0.1, 0.1)))
        for last in (3, 2, 1):
            other = draws.up_to(last)
            steps[last], steps[other] = steps[other], steps[last]
        for change, amount in steps:
            image = change(image, amount)
        return image

    # Each step can round the other way, and later steps magnify that.
    assert worst(noisy, [T.ColorJitter(0.4, 0.4, 0.4, 0.1)], reference) <= 6


def test_random_affine_draws_each_argument(noisy):
    def reference(image, at):
        draws, (_, height, width) = Draws(at), image.shape
        angle = draws.uniform(-30, 30)
        shift = [round(draws.uniform(-most, most)) for most in (0.1 * width, 0.2 * height)]
        zoom, shear = draws.uniform(0.7, 1.5), [draws.uniform(-9, 20), draws.uniform(-15, 5)]
        return F.affine(image, angle, shift, zoom, shear, Mode.BILINEAR)

    affine = T.RandomAffine(30, (0.1, 0.2), (0.7, 1.5), (-9, 20, -15, 5), "bilinear")
    assert worst(noisy, [affine], reference) <= 2
