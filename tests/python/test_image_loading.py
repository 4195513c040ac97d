"""Image transforms compose, repeat exactly, and say what is wrong with a list or a row."""

import colorsys
import pickle

import numpy as np
import pytest
from imagery import cache_of, each, encoded, gap, noise

import rowmap
from rowmap import transforms as T

IMAGES = noise(12, 20, 28, 3)
MEAN, STD = np.float32([0.5, 0.4, 0.3]), np.float32([0.2, 0.25, 0.3])
AUGMENT = [T.RandomCrop(18, 2), T.RandomResizedCrop(16), T.RandomHorizontalFlip(), T.ColorJitter(1)]


def epoch(dataset, *steps, batch_size=5, **options):
    loader = dataset.loader(batch_size=batch_size, transforms={"data": steps}, **options)
    return np.concatenate([batch["data"] for batch in loader])


@pytest.fixture
def files(tmp_path):
    (tmp_path / "png").mkdir()
    for index, image in enumerate(IMAGES):
        (tmp_path / "png" / f"{index:02}.png").write_bytes(encoded(image))
    return rowmap.ingest(tmp_path / "png", tmp_path / "files")


def test_one_list_gives_the_same_from_files_stored_pixels_and_tensors(files, from_arrays, tmp_path):
    steps = [*AUGMENT, T.ZeroToOne(), T.Normalize(MEAN, STD), T.ChannelsFirst()]
    expected = (epoch(files, *AUGMENT) / np.float32(255) - MEAN) / STD
    for dataset in [
        files,
        rowmap.ingest(tmp_path / "png", tmp_path / "stored", decode=True),
        from_arrays(IMAGES, layout="hwc"),
        from_arrays(IMAGES.transpose(0, 3, 1, 2), layout="chw"),
    ]:
        np.testing.assert_array_equal(epoch(dataset, *steps), expected.transpose(0, 3, 1, 2))
        np.testing.assert_array_equal(epoch(dataset, T.Decode()), IMAGES)
        np.testing.assert_array_equal(
            epoch(dataset, T.Decode("grey")), epoch(files, T.Decode("grey"))
        )


def test_scalings_cast_and_flatten_follow(files):
    np.testing.assert_array_equal(epoch(files, T.NegOneToOne()), IMAGES / np.float32(127.5) - 1)
    flat = epoch(files, T.ChannelsFirst(), T.Cast("float16"), T.Flatten())
    assert flat.dtype == np.float16
    np.testing.assert_array_equal(flat, IMAGES.transpose(0, 3, 1, 2).reshape(12, -1))
    small = epoch(files, T.Normalize(100, 1), T.Clamp(-128, 127), T.Cast("int8"))
    np.testing.assert_array_equal(small, np.clip(IMAGES.astype(int) - 100, -128, 127))


def test_a_grey_tensor_keeps_two_axes_until_asked(from_arrays):
    grey = IMAGES[..., 0]
    digits = from_arrays(grey)
    np.testing.assert_array_equal(epoch(digits, T.RandomHorizontalFlip(1)), grey[:, :, ::-1])
    assert epoch(digits, T.Resize(10), T.ChannelsFirst()).shape == (12, 1, 10, 14)
    np.testing.assert_array_equal(epoch(digits, T.Decode()), np.stack([grey] * 3, axis=-1))


@pytest.mark.parametrize("layout", ["chw", "hwc"])
def test_a_flip_after_a_mean_image_flips_the_difference(from_arrays, layout):
    images, axis = (IMAGES, 2) if layout == "hwc" else (IMAGES.transpose(0, 3, 1, 2), 3)
    mean = images.mean(axis=0, dtype=np.float32)
    ours = epoch(
        from_arrays(images, layout=layout), T.Normalize(mean, 1), T.RandomHorizontalFlip(1)
    )
    np.testing.assert_array_equal(ours, np.flip(images - mean, axis))


def test_a_flip_is_never_moved_past_a_mean_image(from_arrays):
    images, mean = from_arrays(IMAGES, layout="hwc"), IMAGES.mean(axis=0, dtype=np.float32)
    centre, flip = T.Normalize(mean, 1), T.RandomHorizontalFlip(1)
    np.testing.assert_array_equal(epoch(images, flip, centre), np.flip(IMAGES, 2) - mean)
    flat = np.flip(IMAGES - mean, 2).reshape(12, -1)
    np.testing.assert_array_equal(epoch(images, centre, flip, T.Flatten()), flat)
    for first in [centre, T.Flatten()]:
        with pytest.raises(rowmap.UsageError, match="put the flip"):
            epoch(images, first, flip, centre)


@pytest.mark.parametrize("name", ["area", "box", "hamming"])
def test_filters_that_need_a_scale_warp_as_bilinear(files, name):
    ours, bilinear = (
        epoch(files, T.RandomAffine(30, interpolation=it)) for it in (name, "bilinear")
    )
    np.testing.assert_array_equal(ours, bilinear)


def test_draws_depend_on_seed_epoch_and_position_alone(files):
    def loader(**options):
        return files.loader(shuffle=True, transforms={"data": AUGMENT}, **options)

    def rows(batches):
        return np.concatenate([batch["data"] for batch in batches])

    whole = loader(batch_size=12, threads=1)
    first, second = rows(whole), rows(whole)
    assert not np.array_equal(first, second)
    assert not np.array_equal(first, rows(loader(batch_size=12, seed=1)))
    np.testing.assert_array_equal(rows(loader(batch_size=1, threads=4)), first)
    np.testing.assert_array_equal(rows(loader(batch_size=2, rank=1, world_size=3)), first[1::3])
    stopped, resumed = loader(batch_size=5), loader(batch_size=3)
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    np.testing.assert_array_equal(rows(pickle.loads(pickle.dumps(resumed))), first[5:])


def test_a_bad_row_is_named_or_becomes_filler(tmp_path):
    files = [encoded(image, "JPEG") for image in IMAGES]
    files[4], files[7] = files[4][:-90], b"not an image"
    images = cache_of(files, tmp_path / "cache")
    # However little of the file a crop needs.
    with pytest.raises(rowmap.Error, match="row 4 .*cut short"):
        epoch(images, T.Pad((0, 0, 20, 15)), T.CenterCrop(1))
    loader = images.loader(batch_size=6, transforms={"data": [T.Decode()]}, on_error="pad")
    batches = [(batch.indices[:-1].tolist(), batch.pad) for batch in loader]
    assert batches == [([0, 1, 2, 3, 5], 1), ([6, 8, 9, 10, 11], 1)]


def test_a_null_image_is_zeros(tmp_path):
    images = cache_of([encoded(IMAGES[0]), None], tmp_path / "cache")
    np.testing.assert_array_equal(epoch(images, T.Decode()), [IMAGES[0], 0 * IMAGES[0]])


@pytest.mark.parametrize("on_error", ["fail", "pad"])
def test_unequal_sizes_ask_for_a_crop(tmp_path, on_error):
    images = cache_of([encoded(IMAGES[0]), encoded(IMAGES[0, :9])], tmp_path / "cache")
    with pytest.raises(rowmap.Error, match="20 high and 28 wide.*9 high.*CenterCrop"):
        epoch(images, T.Decode(), on_error=on_error)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([T.ZeroToOne(), T.Resize(8)], "Resize.*before scaling"),
        ([T.Resize(8), T.Decode()], "Decode.*first"),
        ([T.Flatten(), T.ChannelsFirst()], "before Flatten"),
        ([T.Resize(0)], "limit"),
        ([T.Resize(-1)], "size"),
        ([T.CenterCrop(20_000)], "limit"),
        ([T.Resize(8, "smooth")], "smooth"),
        ([T.Resize(8, max_size=8)], "max_size"),
        ([T.RandomCrop(21)], "too small.*pad_if_needed"),
        ([T.Pad((1, 2, 3))], "1, 2 or 4"),
        ([T.Pad(1, fill=(1, 2))], "fill"),
        ([T.RandomResizedCrop(8, scale=(1, 0.5))], "scale"),
        ([T.RandomHorizontalFlip(2)], "at most 1"),
        ([T.ColorJitter(hue=0.6)], "hue"),
        ([T.ColorJitter(-1)], "brightness"),
        ([T.Normalize([1, 2], 1)], "1 value or 3"),
        ([T.OneHot(256)], "holds images"),
    ],
)
def test_a_wrong_list_says_why(files, steps, message):
    with pytest.raises(rowmap.Error, match=message):
        epoch(files, *steps)


def test_a_column_that_is_no_image_says_how_to_make_it_one(from_arrays):
    for data, remedy in [(IMAGES[:, 0, 0], "--shape"), (IMAGES / 2, "--dtype u8")]:
        with pytest.raises(rowmap.Error, match=remedy):
            epoch(from_arrays(data), T.CenterCrop(2))


@pytest.fixture
def flat(from_arrays):
    """Many images of one colour."""
    return from_arrays(np.full((2000, 2, 2, 3), (150, 110, 80), np.uint8), layout="hwc")


def test_gain_is_uniform_and_one_for_each_image(flat):
    images = epoch(flat, T.RandomGain(0.2, 10), batch_size=500)
    assert np.ptp(images, axis=(1, 2)).max() == 0
    factor = (images[:, 0, 0, 0] - images[:, 0, 0, 2]) / 70
    for drawn, most in [(factor - 1, 0.2), (images[:, 0, 0, 0] - 150 * factor, 10)]:
        quartiles = np.quantile(drawn / most, [0, 0.25, 0.5, 0.75, 1])
        np.testing.assert_allclose(quartiles, [-1, -0.5, 0, 0.5, 1], atol=0.07)


def test_pca_noise_has_imagenets_covariance(flat):
    shifts = epoch(flat, T.PcaNoise(0.3), batch_size=500)[:, 0, 0]
    values, vectors = np.linalg.eigh(np.cov(shifts.T))
    np.testing.assert_allclose(np.sqrt(values[1:]), [0.3 * 4.794, 0.3 * 55.46], rtol=0.07)
    np.testing.assert_allclose(np.abs(vectors[:, 2]), [0.5675, 0.5808, 0.5836], atol=0.01)


@pytest.mark.parametrize(("axis", "name"), [(0, "hue"), (1, "lightness"), (2, "saturation")])
def test_hls_jitter_moves_one_coordinate(flat, axis, name):
    def hls(colours):
        return np.array([colorsys.rgb_to_hls(*it / 255) for it in colours]) * [180, 255, 255]

    moved = hls(epoch(flat, T.HlsJitter(**{name: 12}), batch_size=500)[:, 0, 0])
    moved -= hls(np.array([[150, 110, 80]]))
    # A trapezium of half-width 12, rounded towards zero.
    assert 4.7 < moved[:, axis].std() < 5.8
    assert np.abs(np.delete(moved, axis, axis=1)).max() < 2.5


def test_mxnets_crops(files):
    np.testing.assert_array_equal(epoch(files, T.FitCrop((17, 21))), IMAGES[:, 1:18, 3:24])
    enlarged = epoch(files, T.Resize((30, 42)))[:, :, 16:26]
    np.testing.assert_array_equal(epoch(files, T.FitCrop((30, 10))), enlarged)
    square = T.RandomSquareCrop(11, (11, 11), anywhere=False)
    np.testing.assert_array_equal(epoch(files, square), IMAGES[:, 4:15, 8:19])
    with pytest.raises(rowmap.Error, match="too small"):
        epoch(files, T.RandomSquareCrop(8, (8, 21)))
    # The whole image fits one way round only, and ten tries nearly always find that way.
    whole = T.RandomAreaCrop(9, scale=(1, 1), ratio=(20 / 28, 20 / 28))
    np.testing.assert_array_equal(epoch(files, whole), epoch(files, T.Resize((9, 9))))


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "lanczos"])
def test_a_warp_turns_about_mxnets_centre(from_arrays, interpolation):
    square = IMAGES[:, :, :20]
    warp = T.RandomWarp(90, interpolation=interpolation, fill=255)
    turned = epoch(from_arrays(square, layout="hwc"), warp)
    np.testing.assert_array_equal(turned[:, 1:], np.rot90(square, axes=(1, 2))[:, :-1])
    assert (turned[:, 0] == 255).all()


def test_area_is_the_mean_of_what_is_covered(files):
    fine = IMAGES[0].repeat(3, axis=0).repeat(8, axis=1).reshape(3, 20, 8, 28, 3)
    assert gap(each(files, T.Resize((3, 8), "area"))[0], fine.mean(axis=(1, 3)).round()) <= 1
