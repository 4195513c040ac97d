"""COCO, YOLO and `--masks`."""

import io
import json
import os
import shutil

import numpy as np
import pytest
from image_sources import column, pixels, skipped
from joins import (
    assert_repairs,
    in_own_folder,  # noqa: F401
    ingest,
    is_fresh,
    plain,
    quietly,
    reason_if_release_1_made,
    refusal,
    saved,
    shades,
    write,
)
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

import rowmap
from rowmap import transforms as T

SIZE = (40, 20)


def coco(**changes):
    for number in 1, 2, 3:
        write(f"img/{number}.png", plain(number, SIZE))
    return {
        "info": {},
        "images": [
            {"id": it * 100, "file_name": f"{it}.png", "width": 40, "height": 20}
            for it in (3, 1, 2)
        ],
        "annotations": [
            {"image_id": 300, "category_id": 90, "bbox": [4, 2, 10, 6], "segmentation": [[1, 2]]},
            {"image_id": 100, "category_id": 7, "bbox": [0, 0, 40, 20], "iscrowd": 0},
            {"image_id": 300, "category_id": 7, "bbox": [30.5, 10, 2, 4]},
        ],
        "categories": [
            {"id": 90, "name": "ant"},
            {"id": 7, "name": "kite"},
            {"id": 8, "name": "bee"},
        ],
    } | changes


def as_file(document, **options):
    return write("a.json", json.dumps(document, **options))


@pytest.mark.parametrize("options", [{}, {"indent": 2, "sort_keys": True}])
def test_coco_gives_a_row_an_image(options):
    ds = quietly("img", labels=as_file(coco(), **options))
    assert list(ds.columns) == ["data", "boxes", "box_labels", "image_id"]
    assert column(ds, "boxes") == [[[0, 0, 40, 20]], [], [[4, 2, 14, 8], [30.5, 10, 32.5, 14]]]
    assert column(ds, "box_labels") == [[0], [], [2, 0]]
    assert list(ds.columns["box_labels"].classes) == ["kite", "bee", "ant"]
    assert column(ds, "image_id") == [100, 200, 300] and shades(ds) == [1, 2, 3]
    assert_repairs(ds)


@pytest.mark.parametrize("padding", [0, 3000])
def test_coco_as_the_source_is_refused_by_name(padding):
    document = coco()
    document["images"] += [{"id": -it - 1, "file_name": f"more{it}.png"} for it in range(padding)]
    said = refusal(as_file(document))
    assert "COCO" in said and "--labels" in said
    assert len(ingest("img", labels="a.json", on_error="skip")[0]) == 3


def test_rows_that_use_cocos_words_are_still_rows():
    row = json.dumps({"images": [1], "annotations": [2], "file_name": "a"})
    assert len(quietly(write("rows.json", f"{row}\n{row}\n"))) == 2


def test_crowds_are_kept_and_marked():
    document = coco()
    document["annotations"][2]["iscrowd"] = 1
    ds, warned = ingest("img", labels=as_file(document))
    assert column(ds, "box_crowd") == [[False], [], [False, True]] and "box_crowd" in warned
    assert "box_crowd" not in quietly("img", labels="a.json", drop="box_crowd").columns
    assert "box_crowd" in quietly("img", labels=as_file(coco()), like=ds).columns


def test_another_split_keeps_the_ids():
    train = quietly("img", labels=as_file(coco()))
    labels = as_file(coco(categories=[{"id": 7, "name": "ant"}, {"id": 90, "name": "bee"}]))
    assert column(quietly("img", labels=labels, like=train), "box_labels") == [[2], [], [1, 2]]
    names = write("names.txt", "x\nbee\nant\n")
    assert column(quietly("img", labels=labels, classes=names), "box_labels") == [[2], [], [1, 2]]


@pytest.mark.parametrize(
    ("where", "change", "message"),
    [
        ("annotations", {"category_id": 5}, "not among the categories"),
        ("annotations", {"bbox": [1, 2, 3]}, "its bbox is not"),
        ("images", {"width": 80, "height": 40}, "annotations are for one that is 40 high"),
        ("images", {"file_name": "9.png"}, '1 file_name has no file: "9.png"; 1 file has no'),
    ],
)
def test_a_bad_annotation_costs_its_image(where, change, message):
    document = coco()
    document[where][0] |= change
    assert (
        message in (said := refusal("img", labels=as_file(document))) and "--on-error skip" in said
    )
    ds, _ = ingest("img", labels="a.json", on_error="skip")
    assert column(ds, "image_id") == [100, 200] and skipped(ds)


def test_files_that_are_not_cocos_objects_say_so():
    captions = coco(annotations=[{"image_id": 100, "caption": "grey"}])
    assert "none of its annotations has a bbox" in refusal("img", labels=as_file(captions))
    assert "cut short" in refusal("img", labels=write("a.json", json.dumps(coco())[:-30]))


def test_boxes_are_shrunk_and_cropped_with_their_image():
    labels = as_file(coco())
    assert column(quietly("img", labels=labels, resize=10), "boxes")[2] == [
        [2, 1, 7, 4],
        [15.25, 5, 16.25, 7],
    ]
    ds = quietly("img", labels=labels, resize=10, shape=(3, 10, 10))
    assert column(ds, "boxes") == [[[0, 0, 10, 10]], [], [[0, 1, 2, 4]]]
    assert column(ds, "box_labels") == [[0], [], [2]]


def decoded(ds, name, **options):
    return ds.take([0], transforms={name: [T.Decode(**options)]})[name][0]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("options", [{}, {"resize": 10}, {"resize": 99, "exif": False}])
def test_a_box_and_a_mask_stay_on_their_object_whatever_the_exif_tag(orientation, options):
    stored = np.zeros((20, 40), np.uint8)
    stored[2:8, 4:14] = 255
    file = write("img/a.png", saved(Image.fromarray(stored), orientation=orientation))
    upright = np.asarray(ImageOps.exif_transpose(Image.open(file)))
    # Only a size can say that annotations were drawn on the stored pixels.
    frames = [stored] if "exif" in options else [upright, stored][: 1 + (orientation > 4)]
    for drawn in frames:
        left, top, right, bottom = Image.fromarray(drawn).getbbox()
        document = {
            "images": [
                {"id": "a", "file_name": "a.png", "height": drawn.shape[0], "width": drawn.shape[1]}
            ],
            "annotations": [
                {"image_id": "a", "category_id": 1, "bbox": [left, top, right - left, bottom - top]}
            ],
            "categories": [{"id": 1, "name": "patch"}],
        }
        write("masks/a.png", saved(Image.fromarray(drawn // 255)))
        ds = quietly("img", labels=as_file(document), masks="masks", **options)
        is_lit = decoded(ds, "data")[..., 0] > 127
        assert ds[0]["boxes"].tolist() == [list(Image.fromarray(is_lit).getbbox())]
        assert_array_equal(decoded(ds, "mask")[..., 0], is_lit)


LAYOUTS = {
    "ultralytics": (
        "set/images/train",
        "set/labels/train",
        "set/data.yaml",
        "names:\n  1: dog\n  0: cat\n",
    ),
    "roboflow": (
        "set/train/images",
        "set/train/labels",
        "set/data.yaml",
        "nc: 2\nnames: ['cat', dog]\nroboflow:\n  names: no\n",
    ),
    "flat": ("set/images", "set/labels", "set/classes.txt", "\ufeffcat\r\ndog\r\n\r\n"),
    "darknet": ("set/obj", "set/obj", "set/obj.names", "cat\ndog\n"),
    "labelImg": ("set", "set", "set/classes.txt", "cat\ndog"),
}


def yolo(layout="ultralytics"):
    images, labels, names, text = LAYOUTS[layout]
    for number in range(4):
        write(f"{images}/{number}.png", plain(number, SIZE))
    write(f"{labels}/0.txt", "1 0.5 0.5 0.5 0.2\r\n\r\n0\t.25 .25 .5 .5\r\n")
    write(f"{labels}/1.txt", "")
    write(f"{labels}/3.txt", "0 0.1 0.5 0.5 0.1 0.75 1.0\n")
    write(names, text)
    return images, labels


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("given", ["whole", "images", "both"])
def test_a_yolo_folder_gives_boxes(layout, given):
    images, labels = yolo(layout)
    ds = quietly("set" if given == "whole" else images, labels=labels if given == "both" else None)
    assert list(ds.columns) == ["data", "boxes", "box_labels"]
    assert column(ds, "boxes") == [[[10, 8, 30, 12], [0, 0, 20, 10]], [], [], [[4, 2, 30, 20]]]
    assert column(ds, "box_labels") == [[1, 0], [], [], [0]]
    assert list(ds.columns["box_labels"].classes) == ["cat", "dog"]


def test_yolo_can_be_left_out_shrunk_and_named():
    images, _ = yolo()
    assert list(ingest("set", drop="label")[0].columns) == ["data"]
    assert column(quietly("set", resize=10), "boxes")[3] == [[2, 1, 15, 10]]
    os.remove("set/data.yaml")
    ds, warned = ingest(images)
    assert list(ds.columns["box_labels"].classes) == ["0", "1"] and "--classes" in warned
    ds = quietly(images, classes=write("names.txt", "b\na\nc\n"))
    assert list(ds.columns["box_labels"].classes) == ["b", "a", "c"]
    assert column(ds, "box_labels")[0] == [1, 0]


def test_classes_reorder_the_names_that_a_yolo_set_has():
    yolo()
    ds = quietly("set", classes=write("other.yaml", "names: [dog, ant, cat]"))
    assert column(ds, "box_labels")[0] == [0, 2]


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_archives_serve_as_folders(kind):
    images, _ = yolo("roboflow")
    masks = shutil.make_archive("masks", kind, images)
    shutil.copytree(images, "masks")
    ds = quietly(
        shutil.make_archive("set", kind, ".", "set"), "cache", format="images", masks=masks
    )
    assert ds.checksum() == quietly("set", masks="masks").checksum()
    assert ds.info().status == "fresh"
    assert_repairs(ds)


def test_key_points_are_no_polygon():
    _, labels = yolo()
    write("set/data.yaml", "kpt_shape: [2, 2]\nnames: [cat, dog]\n")
    write(f"{labels}/3.txt", "0 0.5 0.5 0.5 0.5 0.4 0.4 0.6 0.6\n")
    assert_allclose(quietly("set")[3]["boxes"], [[10, 5, 30, 15]])


@pytest.mark.parametrize("points", ["0.4 0.4 0.6 0.6", "0.4 0.4 2 0.6 0.6 2"])
def test_key_points_without_their_yaml_are_pointed_out(points):
    write("set/images/0.png", plain(0, SIZE))
    write("set/labels/0.txt", f"0 0.5 0.5 0.5 0.5 {points}\n")
    assert "kpt_shape" in (refusal("set") if "2" in points else ingest("set")[1])
    ds = quietly("set", classes=write("pose.yaml", "kpt_shape: [2, 2]\nnames: [cat]\n"))
    assert_allclose(ds[0]["boxes"], [[10, 5, 30, 15]])


def test_refusals_of_a_yolo_set_have_a_way_on():
    images, labels = yolo()
    assert "this file to --classes" in refusal("set/data.yaml")
    assert "boxes" in quietly(images, classes="set/data.yaml").columns
    assert "boxes" in quietly(f"{images}/*.png", labels=labels).columns
    assert "--keep path" in refusal(images, drop="data")
    assert list(quietly(images, drop="data", keep="path").columns) == [
        "path",
        "boxes",
        "box_labels",
    ]
    ingest(images, "cache", drop="label")
    write(f"{images}/4.png", plain(4, SIZE))
    assert "--drop label" in refusal(images, cache="cache", append=True)
    assert len(ingest(images, "cache", append=True, drop="label")[0]) == 5


def test_masks_among_their_images_are_named_by_a_pattern():
    write("train/a.rf.1.png", plain(1))
    write("train/a.rf.1_mask.png", saved(Image.new("LA", (8, 8), (3, 255))))
    assert "give --masks a pattern" in refusal("train", masks="train")
    assert_array_equal(decoded(quietly("train", masks="train/*_mask.png", resize=4), "mask"), 3)


def test_coco_may_begin_with_a_long_polygon():
    write("img/a.png", plain())
    box = {"segmentation": [[1] * 50_000], "image_id": 1, "category_id": 1, "bbox": [1, 1, 2, 2]}
    images, categories = [{"id": 1, "file_name": "a.png"}], [{"id": 1, "name": "cat"}]
    labels = as_file({"annotations": [box], "images": images, "categories": categories})
    assert column(quietly("img", labels=labels), "boxes") == [[[1, 1, 3, 3]]]


def test_splits_of_a_yolo_folder_get_a_warning():
    yolo()
    for kind in "images", "labels":
        shutil.copytree(f"set/{kind}/train", f"set/{kind}/val")
    ds, warned = ingest("set")
    assert len(ds) == 8 and "is mixed with training rows" in warned


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("2", "0 10 10 5 5", "2.txt, line 1: 10 is no fraction"),
        ("2", "2 .1 .1 .1 .1", "the names end at 1"),
        ("2", "cat .1 .1 .1 .1", "expected a class and a box"),
        ("9", "0 .1 .1 .1 .1", "1 label file has no file"),
    ],
)
def test_a_bad_label_file_is_named(name, line, message):
    write(f"{yolo()[1]}/{name}.txt", line)
    assert message in refusal("set")
    assert shades(ingest("set", on_error="skip")[0]) == [it for it in range(4) if str(it) != name]


def test_captions_and_class_folders_are_no_yolo_folder():
    for name in "cat/a", "dog/b":
        write(f"set/{name}.png", plain())
        write(f"set/{name}.txt", "a photo of 1 pet")
    assert ingest("set")[0].classes == ["cat", "dog"]
    for name in "cat/a", "dog/b":
        write(f"set/{name}.txt", "0 .5 .5 1 1")
    ds, warned = ingest("set")
    assert ds.classes == ["cat", "dog"] and "--labels" in warned
    assert column(ingest("set", labels="set")[0], "boxes") == [[[0, 0, 8, 8]]] * 2


@pytest.mark.parametrize("source", ["set", "set/images/train"])
def test_label_files_count_for_freshness_and_appends(source):
    images, labels = yolo()
    quietly(source, "cache")
    assert is_fresh(source, "cache")
    for path, text in [(f"{labels}/2.txt", "1 .5 .5 1 1"), ("set/data.yaml", "names: [a, b]")]:
        write(path, text)
        assert not is_fresh(source, "cache")
    write(f"{images}/4.png", plain(4, SIZE))
    write(f"{labels}/4.txt", "1 .5 .5 1 1")
    ds, _ = ingest(source, "cache", append=True)
    assert shades(ds) == [0, 1, 2, 3, 4] and column(ds, "box_labels")[4] == [1]
    assert ds.info().status == "fresh"


def test_release_1_is_stale_where_it_left_out_the_boxes():
    yolo()
    assert "YOLO" in reason_if_release_1_made(quietly("set"))
    assert reason_if_release_1_made(ingest("set", drop="label")[0]) is None


IDS = np.random.default_rng(0).choice(np.array([0, 1, 2, 3], np.uint8), (20, 40))


def palette(ids, format="PNG", **options):
    image = Image.fromarray(ids).convert("P")
    image.putpalette([200, 0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 200] + [9, 8, 7] * 252)
    return saved(image, format, **options)


MASKS = {
    "grey": lambda: (saved(Image.fromarray(IDS * 85)), IDS * 85),
    "palette": lambda: (palette(IDS * 85), IDS * 85),
    "two bits": lambda: (palette(IDS, bits=2, transparency=0), IDS),
    "gif": lambda: (palette(IDS, "GIF", optimize=False, comment="note"), IDS),
    "bmp": lambda: (palette(IDS, "BMP"), IDS),
    "tiff": lambda: (palette(IDS, "TIFF"), IDS),
    "one bit": lambda: (saved(Image.fromarray(IDS > 1)), IDS // 2),
    "16 bits": lambda: (saved(Image.fromarray(IDS.astype(np.uint16))), IDS),
}


def nearest(ids, size):
    return np.asarray(Image.fromarray(ids).resize(size, Image.Resampling.NEAREST))


@pytest.mark.parametrize("kind", MASKS)
def test_a_mask_keeps_its_ids(kind):
    file, ids = MASKS[kind]()
    write("img/a.jpg", plain(0, SIZE, format="JPEG"))
    write("masks/a.png", file)
    assert_array_equal(decoded(quietly("img", masks="masks"), "mask")[..., 0], ids)
    for options in {}, {"decode": True}:
        ds = quietly("img", masks="masks", resize=7, **options)
        assert_array_equal(pixels(ds[0]["mask"]), nearest(ids, (14, 7)))
    ds = quietly("img", masks="masks", resize=7, shape=(3, 6, 8))
    assert_array_equal(ds[0]["mask"], nearest(ids, (14, 7))[:6, 3:11])


@pytest.mark.parametrize("ids", [IDS.astype(np.uint16) * 1001, np.dstack([IDS, IDS * 2, IDS * 3])])
def test_colours_and_large_ids_stay_as_they_are(ids):
    write("img/a.png", plain(0, SIZE))
    write("masks/a.png", saved(Image.fromarray(ids)))
    stored = Image.open(io.BytesIO(quietly("img", masks="masks", resize=10)[0]["mask"]))
    assert_array_equal(stored, ids[1::2, 1::2])
    assert "leave out --shape" in refusal("img", masks="masks", shape=(3, 20, 40))


@pytest.mark.parametrize("name", ["{}.png", "{}_mask.png"])
def test_masks_are_paired_by_name(name):
    for number in 1, 2, 10:
        write(f"set/img/{number}.png", plain(number))
        write(f"set/masks/{name.format(number)}", plain(number))
    ds = quietly("set/img", "cache", masks="set/masks")
    assert shades(ds) == shades(ds, "mask") == [1, 10, 2]
    assert shades(quietly("set", masks="set/masks", drop="label"), "mask") == [1, 10, 2]
    assert_repairs(ds)
    assert is_fresh("set/img", "cache", masks="set/masks")
    write(f"set/masks/{name.format(2)}", plain(5))
    assert not is_fresh("set/img", "cache", masks="set/masks")

    os.rename(f"set/masks/{name.format(10)}", f"set/masks/{name.format(11)}")
    said = refusal("set/img", cache="cache", masks="set/masks")
    assert '1 mask has no file: "11"; 1 file has no mask: "10.png"' in said
    np.save("y.npy", [1, 10, 2])
    ds, _ = ingest("set/img", masks="set/masks", labels="y.npy", on_error="skip")
    assert shades(ds) == column(ds, "label") == [1, 2]


def test_a_mask_of_another_size_is_a_bad_row():
    write("img/a.png", plain(0, SIZE))
    write("masks/a.png", plain(0))
    with pytest.raises(rowmap.SourceError, match="masks/a.png: .*its mask is 8 high"):
        ingest("img", masks="masks")
