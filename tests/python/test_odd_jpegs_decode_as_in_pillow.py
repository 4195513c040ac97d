"""A JPEG that Pillow reads, and that holds all its pixels, is an ordinary file."""

import numpy as np
import pytest
from image_sources import ingest, write_files
from imagery import cache_of, each, encoded, gap, pillow
from odd_jpegs import COM, DQT, END, SOS, before, jpeg, laid_out, odd_jpegs, segment, split

import rowmap
from rowmap import transforms as T

EMPTY_COMMENT = segment(COM, b"", 0)


@pytest.fixture(scope="module")
def files():
    return odd_jpegs()


@pytest.fixture(scope="module")
def images(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    write_files(folder / "in", {f"{at:04}.jpg": it for at, it in enumerate(files.values())})
    dataset, warned = ingest(folder / "in", folder / "cache")
    assert (len(dataset), warned) == (len(files), "")
    return dataset


@pytest.mark.filterwarnings("ignore:.*EXIF")
def test_each_has_pillows_pixels(files, images):
    for (name, file), ours in zip(files.items(), each(images, T.Decode()), strict=True):
        is_cmyk = name.startswith("CMYK") or name.count(",") == 3 and name.startswith("sampling")
        assert gap(ours, pillow(file)) <= (2 if is_cmyk else 0), name


def test_a_crop_has_the_pixels_of_the_whole(images, tmp_path):
    wholes = cache_of(map(encoded, each(images, T.Decode())), tmp_path / "wholes")
    crop = T.RandomCrop((11, 13))
    np.testing.assert_array_equal(each(images, crop, seed=1), each(wholes, crop, seed=1))


KINDS = {
    "colour": jpeg(),
    "progressive": jpeg(progressive=True),
    "restarts": jpeg(restart_marker_blocks=2),
    "arithmetic": jpeg().replace(b"\xff\xc0", b"\xff\xc9"),
    "12 bits": jpeg().replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c"),
    "CMYK": jpeg("CMYK"),
    "fine chroma": laid_out([0x11, 0x22, 0x22]),
    "two scans": laid_out([0x22, 0x11, 0x11], [[0], [1, 2]]),
}


@pytest.mark.parametrize("extra", [b"", EMPTY_COMMENT], ids=["plain", "odd"])
@pytest.mark.parametrize("kind", KINDS)
def test_one_that_is_cut_short_is_still_a_bad_row(tmp_path, kind, extra):
    whole = before(KINDS[kind], DQT, extra)
    ends = [30, whole.index(b"\xff\xda") + 5, whole.rindex(b"\xff\xda") + 20]
    images = cache_of([whole, *(whole[:end] for end in ends)], tmp_path / "cache")
    assert each(images.subset([0]), T.CenterCrop(4))[0].shape == (4, 4, 3)
    for row in range(1, len(images)):
        with pytest.raises(rowmap.RowError, match="cut short"):
            each(images.subset([row]), T.CenterCrop(4))


def test_pixels_that_are_lost_are_not_made_up(tmp_path):
    file = jpeg()[:-100] + END
    assert np.all(np.asarray(pillow(file))[-1, -1] == 128)
    with pytest.raises(rowmap.RowError, match="damaged or cut short"):
        each(cache_of([file], tmp_path / "cache"), T.Decode())


def test_a_thousand_scans_are_refused(tmp_path):
    file = jpeg(progressive=True)
    _, body, coded = split(file)[-1]
    file = file[:-2] + (segment(SOS, body) + coded) * 1000 + END
    with pytest.raises(rowmap.RowError, match="scan count"):
        each(cache_of([file], tmp_path / "cache"), T.Decode())
