"""`rowmap sample --png`."""

import json

import numpy as np
import pytest
from image_sources import ingest, picture, pixels, write_files
from PIL import Image

import rowmap

NOISE = np.random.default_rng(0).integers(0, 256, (1, 16, 20, 3), dtype=np.uint8)
NOISE[0, 0, :2] = [[0], [255]]
GREY = NOISE[:, :, :16, 0]


def sheet(dataset, tmp_path, **options):
    dataset.contact_sheet(tmp_path / "sheet.png", **options)
    return np.asarray(Image.open(tmp_path / "sheet.png"))


def tile(sheet, at, height, width):
    """A small picture from the first line of a sheet, at its own size again."""
    zoom = 160 // max(height, width)
    left = 8 + 168 * at + (160 - width * zoom) // 2
    return sheet[168 - height * zoom : 168 : zoom, left : left + width * zoom : zoom]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (NOISE, NOISE[0]),
        (NOISE.transpose(0, 3, 1, 2), NOISE[0]),
        (NOISE / 127.5 - 1, NOISE[0]),
        (np.concatenate([NOISE, NOISE[..., :1]], 3).transpose(0, 3, 1, 2), NOISE[0]),
        (np.stack([GREY, ~GREY], 3), GREY[0, ..., None]),
        (GREY, GREY[0, ..., None]),
        (GREY.reshape(1, -1).astype(np.float32), GREY[0, ..., None]),
        (GREY[:, None] // 128, GREY[0, ..., None] // 128 * 255),
    ],
)
def test_a_tensor_is_drawn_the_right_way_round(from_arrays, tmp_path, rows, expected):
    drawn = tile(sheet(from_arrays(rows), tmp_path), 0, *expected.shape[:2])
    assert (drawn == expected).all()


def test_the_command_draws_the_rows_that_it_prints(cli, tmp_path):
    files = {f"{'ab'[at % 2]}/{at}.png": picture(at) for at in range(9)}
    ds, _ = ingest(write_files(tmp_path / "in", files), tmp_path / "cache", keep="path")
    done = cli("sample", ds.path, "-n", 3, "--seed", 4, "--png", tmp_path / "a.png", "--json")
    drawn = np.asarray(Image.open(tmp_path / "a.png"))
    paths = [json.loads(line)["path"] for line in done.stdout.splitlines()]
    assert len(paths) == 3 and np.array_equal(drawn, sheet(ds, tmp_path, n=3, seed=4))
    for at, path in enumerate(paths):
        assert np.array_equal(tile(drawn, at, 6, 9), pixels(files[path]))


def test_captions_follow_the_labels(from_arrays, tmp_path):
    captions = [sheet(from_arrays(GREY, [it]), tmp_path)[168:188] for it in (3, 3.0, 4)]
    assert np.array_equal(captions[0], captions[1]) and not np.array_equal(*captions[1:])


def test_any_name_and_any_proportions_stay_in_their_tile(tmp_path):
    files = {
        "猫\x1b\n" + "long" * 40 + "/a.png": picture(0, 1, 2000),
        "b/b.png": picture(1, 999, 2),
    }
    ds, _ = ingest(write_files(tmp_path / "in", files), tmp_path / "cache")
    drawn = sheet(ds, tmp_path)
    assert drawn.shape == (208, 344, 3) and (drawn[:, 168:176] == drawn[0, 0]).all()


def test_what_cannot_be_drawn_says_why(from_arrays, cli, tmp_path):
    table = from_arrays(np.zeros((3, 4)))
    assert "--shape" in cli("sample", table.path, "--png", tmp_path / "a.png", status=2).stderr
    many = from_arrays(np.zeros((2000, 8, 8), np.uint8))
    for options, said in [({"n": 2000}, "1 to 1024"), ({"n": 0}, "1 to"), ({"column": "x"}, '"x"')]:
        with pytest.raises(rowmap.Error, match=said):
            many.contact_sheet(tmp_path / "a.png", **options)
    assert not (tmp_path / "a.png").exists()


def test_a_sheet_never_replaces_a_source(tmp_path):
    ds, _ = ingest(write_files(tmp_path / "in", {"a/0.png": picture(0)}), tmp_path / "cache")
    with pytest.raises(rowmap.UsageError, match="a source of this cache"):
        ds.contact_sheet(tmp_path / "in/a/0.png")
    assert (tmp_path / "in/a/0.png").read_bytes() == picture(0)


def annotated(cache, as_files):
    """One black image of 16 × 20, with ids in its left half and a box in its right half."""
    ids = np.zeros((16, 20), np.uint8)
    ids[2:6, 1:5], ids[8:12, 1:5] = 1, 2
    images = {"data": np.zeros((16, 20, 3), np.uint8), "mask": ids}
    images["data"][15, 0] = 255
    row = {name: Image.fromarray(it) if as_files else it for name, it in images.items()}
    boxes = rowmap.Ragged(np.array([[10, 4, 18, 12]], np.float32), np.array([0, 1]))
    return rowmap.ingest({name: [it] for name, it in row.items()} | {"boxes": boxes}, cache), ids


@pytest.mark.parametrize("as_files", [False, True])
def test_masks_and_boxes_are_drawn_over_their_image(cache, tmp_path, as_files):
    ds, ids = annotated(cache, as_files)
    drawn = sheet(ds, tmp_path)[40:168, 8:168]
    left = drawn[4:120:8, 4:80:8]
    assert np.array_equal(left.any(2), ids[:15, :10] > 0) and (left[2, 1] != left[8, 1]).any()
    down, across = np.nonzero(drawn[:, 80:].any(2))
    assert (across.min(), down.min(), across.max(), down.max()) == (0, 32, 63, 95)
    assert not drawn[33:95, 81:143].any()
    assert not np.array_equal(sheet(ds, tmp_path, column="mask")[40:168, 8:168], drawn)


def test_transforms_show_what_a_model_sees(from_arrays, tmp_path):
    T = rowmap.transforms
    ds, steps = from_arrays(NOISE, layout="hwc"), [T.RandomCrop(8), T.RandomHorizontalFlip()]
    expected = ds.take([0], transforms={"data": steps}, seed=3)["data"][0]
    drawn = tile(sheet(ds, tmp_path, seed=3, transforms={"data": steps}), 0, 8, 8)
    assert np.array_equal(drawn, expected)
    steps += [T.ChannelsFirst(), T.Normalize([120] * 3, [60] * 3)]
    drawn = tile(sheet(ds, tmp_path, seed=3, transforms={"data": steps}), 0, 8, 8)
    assert np.corrcoef(drawn.ravel(), expected.ravel())[0, 1] > 0.999


def test_followers_are_drawn_over_the_view_that_they_follow(cache, tmp_path):
    T = rowmap.transforms
    ds = rowmap.ingest(annotated(cache, False)[0][:], tmp_path / "laid-out", layout="hwc")
    flip, boxes = T.RandomHorizontalFlip(1), T.Follow("b", boxes="xyxy")
    views = {
        "data": T.Views(a=T.Decode(), b=[flip, T.Lambda(np.copy)]),
        "mask": T.Views(ids=T.Follow("b")),
        "boxes": T.Views(objects=boxes),
    }
    drawn, plain = sheet(ds, tmp_path, transforms=views)[40:168], sheet(ds, tmp_path)[40:168]
    assert np.array_equal(drawn[:, 176:336], plain[:, 167:7:-1]) and not drawn[:100, 8:168].any()
