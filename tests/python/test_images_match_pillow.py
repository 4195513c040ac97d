"""Decoding and resizing give Pillow's pixels, within the tolerances that the manual states."""

import io
import struct

import numpy as np
import pytest
from imagery import cache_of, corpus_files, each, encoded, gap, noise, pillow
from PIL import Image, TiffImagePlugin

import rowmap
from rowmap import transforms as T

MODES = {"rgb": "RGB", "grey": "L", "rgba": "RGBA"}
#: The most that a sample may differ from Pillow's. Any other file is exact.
TOLERANCES = {"bmp/rgb16-565.bmp": 1, "jpeg/jpg-cmyk-2.jpg": 2}


@pytest.fixture(scope="module")
def files(corpus):
    return corpus_files(corpus)


@pytest.fixture(scope="module")
def images(files, tmp_path_factory):
    return cache_of(files.values(), tmp_path_factory.mktemp("corpus") / "cache")


@pytest.mark.parametrize("mode", MODES)
def test_every_file_decodes_as_in_pillow(files, images, mode):
    gaps = {}
    for (name, file), ours in zip(files.items(), each(images, T.Decode(mode)), strict=True):
        theirs = np.array(pillow(file, MODES[mode]))
        if name == "webp/anim.webp":
            # A frame is blended onto a clear canvas, so no colour is left under clear pixels.
            theirs[np.asarray(pillow(file, "RGBA"))[..., 3] == 0] = 0
        gaps[name] = gap(ours, theirs)
    assert {name: it for name, it in gaps.items() if it > TOLERANCES.get(name, 0)} == {}


def test_every_file_resizes_as_in_pillow(files, images):
    results = zip(each(images, T.Decode()), each(images, T.Resize((50, 71))), strict=True)
    for name, (whole, ours) in zip(files, results, strict=True):
        assert gap(ours, Image.fromarray(whole).resize((71, 50), Image.BILINEAR)) <= 1, name


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "box", "hamming", "lanczos"])
@pytest.mark.parametrize("size", [(17, 23), (90, 31), (61, 200)])
def test_each_filter_is_pillows(tmp_path, name, size):
    image = noise(61, 83, 3)
    filter = Image.Resampling[name.upper()]
    (ours,) = each(cache_of([encoded(image)], tmp_path / "cache"), T.Resize(size, filter))
    assert gap(ours, Image.fromarray(image).resize(size[::-1], filter)) <= 2


def test_float_samples_run_from_zero_to_one(corpus, tmp_path):
    file = (corpus / "tiff/rgb32f_color.tiff").read_bytes()
    tags, stream = TiffImagePlugin.ImageFileDirectory_v2(file[:8]), io.BytesIO(file)
    stream.seek(tags.next)
    tags.load(stream)
    floats = np.frombuffer(file, "<f4", 32 * 32 * 3, tags[TiffImagePlugin.STRIPOFFSETS][0])
    (ours,) = each(cache_of([file], tmp_path / "cache"), T.Decode())
    assert gap(ours, np.round(floats.clip(0, 1) * 255).reshape(32, 32, 3)) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_orientation_is_applied_to_any_crop_unless_switched_off(tmp_path, format):
    files = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        files.append(encoded(noise(45, 70, 3), format, exif=exif, lossless=True))
    images = cache_of(files, tmp_path / "cache")
    crop = [T.Pad((0, 0, 8, 4)), T.CenterCrop((17, 22))]
    upright = [encoded(pillow(file)) for file in files]
    expected = each(cache_of(upright, tmp_path / "upright"), *crop)
    np.testing.assert_array_equal(each(images, *crop), expected)
    for file, ours in zip(files, each(images, T.Decode(apply_exif_orientation=False)), strict=True):
        assert gap(ours, pillow(file, upright=False)) == 0


@pytest.mark.parametrize(
    ("mode", "format", "options", "tolerance"),
    [
        *[("RGB", "JPEG", {"subsampling": it, "optimize": True}, 0) for it in (0, 1, 2)],
        ("RGB", "JPEG", {"progressive": True}, 0),
        ("RGB", "JPEG", {"keep_rgb": True}, 0),
        ("RGB", "JPEG", {"quality": 100, "restart_marker_blocks": 2}, 0),
        ("CMYK", "JPEG", {}, 1),
        ("CMYK", "JPEG", {"subsampling": 2}, 2),
        ("CMYK", "TIFF", {}, 1),
        ("P", "TIFF", {}, 0),
        ("P", "TIFF", {"compression": "tiff_lzw"}, 0),
        ("L", "PPM", {}, 0),
        ("RGB", "PPM", {}, 0),
    ],
)
def test_what_pillow_writes_decodes_at_any_size(tmp_path, mode, format, options, tolerance):
    sizes = [(1, 1), (3, 5), (16, 16), (33, 17), (50, 97)]
    images = [Image.fromarray(noise(*size, 3)) for size in sizes]
    files = [encoded(image.convert(mode), format, **options) for image in images]
    for file, ours in zip(files, each(cache_of(files, tmp_path / "c"), T.Decode()), strict=True):
        assert gap(ours, pillow(file)) <= tolerance


def gif(left, width, index):
    """A screen of 4 × 1 with two colours, and a frame of one palette index on part of it."""
    screen = b"GIF89a" + struct.pack("<HH3B", 4, 1, 0x80, 0, 0) + bytes([0, 0, 0, 9, 8, 7])
    # Codes of eight bits: clear, the pixels, end.
    codes = bytes([128, *[index] * width, 129])
    frame = b"," + struct.pack("<4H3B", left, 0, width, 1, 0, 7, len(codes)) + codes
    return screen + frame + b"\0;"


def test_what_a_gif_leaves_without_colour_is_black_whatever_came_before(tmp_path):
    white = encoded(np.full((1, 4, 4), 255, np.uint8))
    images = cache_of([white, gif(1, 2, 1), white, gif(0, 4, 5)], tmp_path / "cache")
    (batch,) = images.loader(4, transforms={"data": [T.Decode()]})
    assert batch["data"][1, 0].tolist() == [[0, 0, 0], [9, 8, 7], [9, 8, 7], [0, 0, 0]]
    assert not batch["data"][3].any()


def test_orientation_is_found_after_a_jpeg_prefix_in_webp(tmp_path):
    exif, image = Image.Exif(), noise(5, 7, 3)
    exif[0x0112] = 6
    # Pillow takes one prefix off as it writes.
    file = encoded(image, "WEBP", exif=b"Exif\0\0" + exif.tobytes(), lossless=True)
    assert b"Exif\0\0" in file
    (ours,) = each(cache_of([file], tmp_path / "cache"), T.Decode())
    assert gap(ours, np.rot90(image, -1)) == 0


@pytest.mark.parametrize(
    ("mode", "options", "message"),
    [
        ("L", {"tiffinfo": {TiffImagePlugin.FILLORDER: 2}}, "FillOrder 2"),
        ("F", {}, "cannot decode"),
        ("I", {}, "cannot decode"),
        ("L", {"big_tiff": True}, "it is not a JPEG"),
        ("1", {"compression": "group3"}, "cannot decode"),
        ("L", {"compression": "zstd"}, "cannot decode"),
    ],
)
def test_tiffs_that_the_manual_rules_out_are_refused(tmp_path, mode, options, message):
    file = encoded(Image.fromarray(noise(8, 8)).convert(mode), "TIFF", **options)
    with pytest.raises(rowmap.RowError, match=message):
        each(cache_of([file], tmp_path / "cache"), T.Decode())


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_progressive_jpeg_without_its_last_scans_is_smoothed_as_in_pillow(tmp_path, mode):
    image = Image.fromarray(noise(6, 8, 3)).resize((75, 50), Image.BICUBIC).convert(mode)
    scans = encoded(image, "JPEG", progressive=True).split(b"\xff\xda")
    files = [b"\xff\xda".join(scans[:end]) + b"\xff\xd9" for end in range(2, len(scans))]
    ours = each(cache_of(files, tmp_path / "cache"), T.Decode())
    gaps = [gap(it, pillow(file)) for it, file in zip(ours, files, strict=True)]
    assert len(gaps) > 3 and set(gaps) == {0}
