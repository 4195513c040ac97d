"""Folders and `.lst` lists: which files are rows, what their classes are, and what is stored."""

import io
import os
import re
import struct
import zlib

import numpy as np
import pytest
from image_sources import column, ingest, picture, pixels, skipped, write_files
from PIL import Image, ImageOps

import rowmap


@pytest.fixture
def pets(tmp_path):
    names = ["Dog/a.png", "cat/b.png", "cat/young/c.png"]
    return write_files(tmp_path / "pets", {name: picture(at) for at, name in enumerate(names)})


def test_photos_match_torchvisions_image_folder(corpus, tmp_path):
    theirs = pytest.importorskip("torchvision.datasets").ImageFolder(corpus / "photos")
    ds, warned = ingest(corpus / "photos", tmp_path / "cache", keep="path")
    assert (ds.classes, column(ds, "label"), warned) == (theirs.classes, theirs.targets, "")
    paths = [corpus / "photos" / path for path in ds["path"]]
    assert list(map(str, paths)) == [path for path, _ in theirs.samples]
    assert column(ds, "data") == [path.read_bytes() for path in paths]


@pytest.mark.parametrize("folder", ["bmp", "gif", "png/pngsuite", "webp", "jpeg", "tiff"])
def test_every_corpus_image_is_taken_as_it_is(corpus, tmp_path, folder):
    ds, _ = ingest(corpus / folder, tmp_path / "cache", drop="label")
    files = sorted(path for path in (corpus / folder).rglob("*") if path.is_file())
    assert column(ds, "data") == [path.read_bytes() for path in files]


def test_images_are_recognised_by_content_and_hidden_entries_skipped(tmp_path):
    formats = ["BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP"]
    images = {f"a/{name}.dat": picture(0, format=name) for name in formats}
    others = {".ipynb_checkpoints/x.png": picture(1), "a/._x.png": b"\0", "a/notes.txt": b"hello"}
    ds, warned = ingest(write_files(tmp_path / "in", images | others), tmp_path / "cache")
    assert (ds.classes, column(ds, "data")) == (["a"], list(images.values()))
    assert "notes.txt" in warned


def test_classes_are_the_same_however_the_folders_are_named(pets, tmp_path):
    whole, _ = ingest(pets, tmp_path / "whole")
    assert (whole.classes, column(whole, "label")) == (["Dog", "cat"], [0, 1, 1])
    each, _ = ingest(pets / "*", tmp_path / "each")
    assert (each.classes, column(each, "label")) == (["Dog", "cat"], [0, 1, 1])
    files, _ = ingest(pets / "*/*.png", tmp_path / "files")
    assert (files.classes, column(files, "label")) == (["Dog", "cat"], [0, 1])
    assert list(ingest(pets / "Dog", tmp_path / "flat")[0].columns) == ["data"]


@pytest.mark.parametrize(
    ("names", "said"),
    [(["Train/cat", "val/cat"], "named like splits"), (["1", "2", "10"], '"1" has the id 0')],
)
def test_doubtful_classes_get_a_warning(tmp_path, names, said):
    folder = write_files(tmp_path / "in", {f"{name}/x.png": picture(0) for name in names})
    assert said in ingest(folder, tmp_path / "cache")[1]


def test_an_image_in_no_class_is_named(pets, tmp_path):
    write_files(pets, {"cover.png": picture(9)})
    ds, warned = ingest(pets, tmp_path / "cache")
    assert len(ds) == 3 and "cover.png" in warned
    assert len(ingest(pets, tmp_path / "all", drop="label")[0]) == 4
    write_files(pets, {f"{at}.png": picture(at) for at in range(4)})
    with pytest.raises(rowmap.Error, match="5 of the 8 images are in no class folder"):
        ingest(pets, tmp_path / "cache")


def test_class_names_that_are_not_utf8_stay_apart(tmp_path):
    files = {os.fsdecode(name + b"/x.png"): picture(0) for name in (b"caf\xe8", b"caf\xe9")}
    ds, _ = ingest(write_files(tmp_path / "in", files), tmp_path / "cache")
    assert ds.classes == ["caf\\xe8", "caf\\xe9"]


def test_like_and_append_keep_classes_and_the_way_of_storing(pets, tmp_path):
    train, _ = ingest(pets, tmp_path / "train", decode=True, resize=4, keep="path")
    more = write_files(tmp_path / "more", {"ant/x.png": picture(5), "cat/y.png": picture(6)})
    test, warned = ingest(more, tmp_path / "test", like=train.path)
    assert (test.classes, column(test, "label")) == (["Dog", "cat", "ant"], [2, 1])
    assert "ant" in warned and test[0]["data"].startswith(b"P6\n6 4\n")
    grown, _ = ingest(more / "cat", train.path, append=True)
    assert column(grown, "label") == [0, 1, 1, 1] and grown[3]["data"] == test[1]["data"]


def huge_png():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 60000, 60000, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [header, b"IDAT", b"IEND"]))


BAD = {
    "text": (b"<html>Not found</html>", "not a JPEG"),
    "empty": (b"", "empty"),
    "huge": (huge_png(), "limit"),
    **{
        f"half a {name}": (picture(0, 64, 64, name)[:1200], "cut short|cannot decode")
        for name in ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"]
    },
}


@pytest.mark.parametrize("options", [{}, {"decode": True}, {"resize": 100}])
@pytest.mark.parametrize("kind", BAD)
def test_a_bad_file_is_reported_by_name_or_skipped(pets, tmp_path, kind, options):
    write_files(pets, {"cat/bad.jpg": BAD[kind][0]})
    with pytest.raises(rowmap.Error, match=rf"cat/bad\.jpg: .*({BAD[kind][1]})"):
        ingest(pets, tmp_path / "cache", **options)
    ds, warned = ingest(pets, tmp_path / "cache", on_error="skip", **options)
    assert column(ds, "label") == [0, 1, 1] and "bad.jpg" in warned


def test_joined_labels_stay_with_their_images_when_one_is_skipped(pets, tmp_path):
    write_files(pets, {"cat/bad.jpg": b"no"})
    np.save(tmp_path / "y.npy", [10, 11, 12, 13])
    ds, _ = ingest(pets, tmp_path / "cache", labels=tmp_path / "y.npy", on_error="skip")
    assert column(ds, "label") == [10, 11, 13]


def test_decode_stores_the_pixels_of_any_size(tmp_path):
    files = {"a.png": picture(0), "b.png": picture(1, 11, 3, mode="L"), "c.bmp": picture(2, 1, 1)}
    ds, _ = ingest(write_files(tmp_path / "in", files), tmp_path / "cache", decode=True)
    for stored, file in zip(ds["data"], files.values(), strict=True):
        assert stored[:2] in (b"P5", b"P6") and np.array_equal(pixels(stored), pixels(file))


@pytest.mark.parametrize(
    ("shape", "layout", "mode", "axes"),
    [
        ((3, 6, 9), "chw", "RGB", (2, 0, 1)),
        ((6, 9, 3), "hwc", "RGB", (0, 1, 2)),
        ((4, 6, 9), "chw", "RGBA", (2, 0, 1)),
        ((6, 9), None, "L", (0, 1)),
    ],
)
def test_shape_gives_one_tensor(pets, tmp_path, shape, layout, mode, axes):
    ds, _ = ingest(pets, tmp_path / "cache", decode=True, shape=shape)
    expected = [pixels(picture(at), mode).transpose(axes) for at in range(3)]
    assert ds["data"].layout == layout and np.array_equal(ds["data"], expected)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"shape": (3, 9, 6)}, r"a\.png: the image is 6 high and 9 wide.*never enlarges"),
        ({"shape": (3, 5, 5)}, "add --resize"),
        ({"shape": (3, 5, 9), "resize": 5}, "give a larger one"),
        ({"shape": (3, 5, 5), "resize": 4}, "at least 5"),
        ({"shape": (3, 6, 3)}, "--layout chw or hwc"),
        ({"shape": (162,)}, "is no image"),
        ({"shape": (3, 1 << 20, 1 << 20)}, "limit"),
        ({"resize": 0}, "at least 1"),
        ({"layout": "chw"}, "needs --shape"),
        ({"exif": False}, "needs --decode"),
        ({"label_shape": 2}, "needs --labels"),
        ({"keep": "id"}, 'no field "id"'),
    ],
)
def test_options_that_cannot_be_met_say_why(pets, tmp_path, options, said):
    with pytest.raises(rowmap.Error, match=said):
        ingest(pets, tmp_path / "cache", **options)


def test_resize_matches_torchvision(corpus, tmp_path):
    steps = pytest.importorskip("torchvision.transforms")
    files = sorted(corpus.glob("photos/*/*"))[::5]
    small = [steps.Resize(64)(Image.open(it)) for it in files]
    decoded, _ = ingest(files, tmp_path / "a", decode=True, resize=64)
    tensor, _ = ingest(files, tmp_path / "b", shape=(60, 50, 3), resize=64)
    encoded, _ = ingest(files, tmp_path / "c", resize=64)
    for row, image in enumerate(small):
        expected = np.asarray(image).astype(int)
        assert np.abs(pixels(decoded[row]["data"]) - expected).max() <= 2
        top, left = (image.height - 60) // 2, (image.width - 50) // 2
        middle = expected[top : top + 60, left : left + 50]
        assert np.abs(tensor[row]["data"] - middle).max() <= 2
        theirs = io.BytesIO()
        image.save(theirs, "JPEG", quality=95)
        assert encoded[row]["data"].startswith(b"\xff\xd8")
        assert (
            np.abs(pixels(encoded[row]["data"]) - pixels(theirs.getvalue()).astype(int)).mean() < 2
        )


def test_resize_alone_loses_nothing_more_than_it_must(tmp_path):
    files = {"large.bmp": picture(0, 20, 30, "BMP"), "small.jpg": picture(1, 10, 40, "JPEG")}
    folder = write_files(tmp_path / "in", files)
    large, small = ingest(folder, tmp_path / "a", resize=10)[0]["data"]
    decoded = ingest(folder, tmp_path / "b", resize=10, decode=True)[0][0]["data"]
    assert small == files["small.jpg"]
    assert large.startswith(b"\x89PNG") and np.array_equal(pixels(large), pixels(decoded))


@pytest.mark.parametrize("exif", [None, False])
def test_decoding_turns_images_upright_unless_told_not_to(tmp_path, exif):
    tags, image = Image.Exif(), Image.open(io.BytesIO(picture(0)))
    tags[0x0112] = 6
    image.save(tmp_path / "x.png", exif=tags)
    expected = image if exif is False else ImageOps.exif_transpose(Image.open(tmp_path / "x.png"))
    ds, _ = ingest(tmp_path / "x.png", tmp_path / "cache", decode=True, exif=exif)
    assert np.array_equal(pixels(ds[0]["data"]), expected)


LIST = "7\t1.000000\tDog/a.png\n3\t25130987.000000\tcat/young/c.png\n"


@pytest.mark.parametrize(
    "text",
    [
        LIST.encode(),
        LIST.encode("utf-8-sig"),
        LIST.encode("utf-16"),
        LIST.replace("\t", " \t ").encode(),
        LIST.replace("\t", "  ").encode(),
        re.sub(r"\S+", r'"\g<0>"', LIST).encode(),
        LIST.replace("3\t", "3.0\t").encode(),
        LIST.replace("\n", "\r\n\r\n").encode(),
        LIST.replace("\n", "\t\r").encode(),
        LIST.replace("/", "\\").rstrip().encode(),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(pets, tmp_path, text):
    (pets / "train.lst").write_bytes(text)
    ds, warned = ingest(pets / "train.lst", tmp_path / "cache", keep="id")
    assert (column(ds, "id"), column(ds, "label"), warned) == ([7, 3], [1, 25130987], "")
    assert column(ds, "data") == [picture(0), picture(2)] and ds["label"].dtype == np.int64


def test_a_list_finds_its_images_under_root_and_notices_when_they_change(pets, tmp_path):
    (tmp_path / "a.lst").write_text(LIST)
    with pytest.raises(rowmap.Error, match=r"a\.lst, line 1: .*Dog/a\.png.*--root"):
        ingest(tmp_path / "a.lst", tmp_path / "cache")
    assert ingest(tmp_path / "a.lst", tmp_path / "cache", root=pets)[0][0]["data"] == picture(0)
    write_files(pets, {"Dog/a.png": picture(8, 7)})
    assert ingest(tmp_path / "a.lst", tmp_path / "cache", root=pets)[0][0]["data"] == picture(8, 7)


@pytest.mark.parametrize("drop", [[], ["data"]])
@pytest.mark.parametrize(
    ("line", "said"),
    [
        (b"id\tlabel\tpath", "expected an id"),
        (b"1,2,Dog/a.png", "tabs between"),
        (b"1\tDog/a.png", "expected an id"),
        (b"1\t\t2\tDog/a.png", "a field is empty"),
        (b"1\t0,5\tDog/a.png", '"0,5" is not a number'),
        (b"1\t1 000\tDog/a.png", '"1 000" is not a number'),
        (b"1\t9007199254740993\tDog/a.png", "too large"),
        (b"1\t2\tcaf\xe9.png", "--encoding"),
    ],
)
def test_a_bad_line_is_named_or_skipped(pets, tmp_path, line, said, drop):
    (pets / "a.lst").write_bytes(b"\n" + line + b"\n" + LIST.encode())
    with pytest.raises(rowmap.Error, match=rf"a\.lst, line 2: .*{said}"):
        ingest(pets / "a.lst", tmp_path / "cache", drop=drop)
    ds, _ = ingest(pets / "a.lst", tmp_path / "cache", drop=drop, on_error="skip")
    assert column(ds, "label") == [1, 25130987] and [it["line"] for it in skipped(ds)] == [2]


def test_a_whole_label_is_never_rounded_among_decimals(pets, tmp_path):
    (pets / "a.lst").write_text(LIST.replace("1.000000", "0.5"))
    with pytest.raises(rowmap.Error, match="25130987 does not fit f32"):
        ingest(pets / "a.lst", tmp_path / "cache")


def test_a_real_list_is_read_without_its_images(corpus, tmp_path):
    path = corpus / "recordio/lst-only/val.lst"
    ds, _ = ingest(path, tmp_path / "cache", drop="data", keep="id,path")
    lines = [line.split() for line in path.read_text().splitlines()]
    assert [[str(row[name]) for name in ("id", "label", "path")] for row in ds] == lines


@pytest.mark.parametrize(("name", "is_doubtful"), [("{}.png", True), ("{:02}.png", False)])
def test_labels_for_files_that_sort_against_their_numbers(tmp_path, name, is_doubtful):
    folder = write_files(tmp_path / "flat", {name.format(at): picture(at) for at in range(11)})
    np.save(tmp_path / "labels.npy", np.arange(11))
    _, warned = ingest(folder, tmp_path / "cache", labels=tmp_path / "labels.npy")
    assert ('"10.png" is read before "2.png"' in warned) == is_doubtful


@pytest.mark.parametrize("pattern", ["*", "*/img", "*/img/*.png"])
def test_class_folders_that_each_have_a_subfolder_of_one_name(tmp_path, pattern):
    names = ["cats/img/a.png", "cats/img/b.png", "dogs/img/c.png"]
    folder = write_files(tmp_path / "in", {name: picture(0) for name in names})
    ds, warned = ingest(folder / pattern, tmp_path / "cache")
    assert (ds.classes, column(ds, "label"), warned) == (["cats", "dogs"], [0, 0, 1], "")


def test_several_folders_of_class_folders_get_a_warning_unless_like_knows_them(pets, tmp_path):
    names = ["monday/Dog/a.png", "monday/cat/b.png", "sunday/cat/c.png"]
    days = write_files(tmp_path / "days", {name: picture(0) for name in names})
    ds, warned = ingest(days / "*", tmp_path / "cache")
    assert column(ds, "label") == [0, 1, 1] and "subfolders were read as the classes" in warned
    for at, (pattern, labels) in enumerate([("*", [0, 1, 1]), ("*/cat", [1, 1])]):
        alike, warned = ingest(days / pattern, tmp_path / f"alike{at}", like=ds.path)
        assert (alike.classes, column(alike, "label"), warned) == (["Dog", "cat"], labels, "")


def test_a_flat_folder_is_one_class_of_an_earlier_cache(pets, tmp_path):
    train, _ = ingest(pets, tmp_path / "train")
    flat = write_files(tmp_path / "unsorted", {"x.png": picture(0)})
    ds, warned = ingest(flat, tmp_path / "a", like=train.path)
    assert column(ds, "label") == [2] and '"unsorted"' in warned
    assert list(ingest(flat, tmp_path / "b", like=train.path, drop="label")[0].columns) == ["data"]
