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
