"""Masks, boxes, keypoints and second images move as their image does, and as in torchvision."""

import pickle
import warnings

import numpy as np
import pytest
from imagery import encoded, noise
from PIL import Image
from spec_draws import SEED, Draws

import rowmap
from rowmap import transforms as T

ROWS = 8
NEAREST = {"interpolation": "nearest-exact"}
GEOMETRY = {
    "resize": [T.Resize((17, 40), **NEAREST)],
    "shifting resize": [T.Resize(45, "nearest"), T.CenterCrop(50)],
    "any size": [T.Resize(19, **NEAREST), T.RandomHorizontalFlip()],
    "crop": [T.RandomCrop(20, padding=[1, 2, 3, 9]), T.RandomVerticalFlip()],
    "resized crop": [T.RandomHorizontalFlip(), T.RandomResizedCrop(21, **NEAREST), T.Pad(2)],
    "reflect": [T.RandomHorizontalFlip(), T.Pad([3, 40, 0, 5], padding_mode="reflect")],
    "edge": [T.RandomCrop(30, 8, padding_mode="edge"), T.Pad(4, padding_mode="symmetric")],
    "affine": [T.Pad(3), T.RandomAffine(50, (0.2, 0.1), (0.7, 1.4), 9), T.RandomAffine(9)],
    "right angle": [T.RandomAffine((90, 90))],
    "warp": [T.RandomWarp(range(-30, 30), 0.2, (0.8, 1.3), **NEAREST)],
    "fit": [T.FitCrop(44, True, **NEAREST)],
    "square": [T.RandomSquareCrop(25, (12, 24), **NEAREST)],
    "area": [T.RandomAreaCrop(16, **NEAREST)],
    "recipes": [
        T.RandomRotation(40, expand=True),
        T.RandomApply(
            [T.RandomChoice([T.RandomVerticalFlip(1), T.ScaleJitter((40, 40), **NEAREST)])]
        ),
        T.Compose([T.Letterbox(32, **NEAREST, fill=0)]),
    ],
    "late flip": [
        T.CenterCrop(20),
        T.Normalize(np.zeros((20, 20, 3)), 1),
        T.RandomHorizontalFlip(),
    ],
    "around a function": [T.RandomCrop(22), T.Lambda(np.copy), T.RandomResizedCrop(9, **NEAREST)],
}


def size_of(row):
    return 24 + row, 40 - 2 * row


def ids_of(row):
    """Each pixel has its own id, from 1, and most are above 255."""
    height, width = size_of(row)
    return np.arange(1, height * width + 1, dtype=np.uint16).reshape(height, width)


def boxes_of(row):
    corners = np.random.default_rng(row).uniform(0, size_of(row)[::-1], (row, 2, 2))
    return np.sort(corners, axis=1).reshape(-1, 4).astype(np.float32)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    """Its images spell their masks' ids in red and green."""

    def row(at):
        ids = ids_of(at)
        pixels = np.stack([ids >> 8, ids & 255, ids * 0], axis=2).astype(np.uint8)
        boxes = boxes_of(at)
        return {
            "data": encoded(pixels),
            "mask": encoded(ids),
            "copy": encoded(pixels),
            "boxes": boxes,
            "names": np.arange(at),
            "points": np.concatenate([boxes.reshape(-1, 2, 2), np.ones((at, 2, 1), "f4")], axis=2),
        }

    return rowmap.ingest(map(row, range(ROWS)), tmp_path_factory.mktemp("follow") / "cache")


def load(ds, size=1, **transforms):
    return list(ds.loader(size, seed=SEED, transforms=transforms))


def spelt(images):
    return images[..., 0].astype(np.int32) << 8 | images[..., 1].astype(np.int32)


@pytest.mark.parametrize("name", GEOMETRY)
def test_a_mask_and_a_picture_stay_on_their_pixels(ds, name):
    follow = T.Follow("data")
    batches = load(ds, data=GEOMETRY[name], mask=follow, copy=[T.Decode(), follow])
    alone = load(ds, data=GEOMETRY[name])
    for batch, unfollowed in zip(batches, alone, strict=True):
        assert batch["mask"].dtype == np.int32
        np.testing.assert_array_equal(batch["mask"], spelt(batch["data"]))
        np.testing.assert_array_equal(batch["copy"], batch["data"])
        np.testing.assert_array_equal(batch["data"], unfollowed["data"])


@pytest.mark.parametrize("name", sorted(GEOMETRY.keys() - {"reflect", "edge", "shifting resize"}))
def test_a_keypoint_stays_on_its_pixel(ds, name):
    centres = np.indices(size_of(0))[::-1].transpose(1, 2, 0) + 0.5
    rows = {"data": [ds[0]["data"]] * 4, "points": np.stack([centres] * 4)}
    same = rowmap.ingest(rows, ds.path.parent / name)
    for batch in load(same, data=GEOMETRY[name], points=T.Follow("data", keypoints=True)):
        ids = spelt(batch["data"][0])
        y, x = np.nonzero(ids)
        moved = batch["points"][0].reshape(-1, 2)[ids[y, x] - 1]
        # A pixel shows the point within half a source pixel of its centre, at each resampling.
        errors = moved - np.stack([x, y], axis=1) - 0.5
        assert len(errors) and np.abs(errors.mean(axis=0)).max() < 0.4
        assert np.abs(errors).max() < 4


def test_a_colour_step_in_front_does_not_part_them(ds):
    steps = [T.RandomResizedCrop(16), T.RandomHorizontalFlip()]
    plain, jittered = (
        load(ds, ROWS, data=[first, *steps], mask=T.Follow("data"))[0]["mask"]
        for first in (T.Decode(), T.ColorJitter(0.4))
    )
    np.testing.assert_array_equal(plain, jittered)


@pytest.mark.parametrize("format", ["xyxy", "xywh", "cxcywh"])
def test_masks_and_boxes_match_torchvision(ds, format):
    torch = pytest.importorskip("torch")
    tv = pytest.importorskip("torchvision.tv_tensors")
    F = pytest.importorskip("torchvision.transforms.v2.functional")

    def given(boxes):
        return F.convert_bounding_box_format(torch.tensor(boxes), "XYXY", format.upper()).numpy()

    steps = [
        T.RandomCrop(18),
        T.Resize((27, 40)),
        T.RandomHorizontalFlip(),
        T.Pad([1, 2, 3, 4]),
        T.RandomVerticalFlip(),
        T.RandomAffine((20, 20), scale=(0.9, 0.9)),
    ]
    batch = load(
        ds,
        ROWS,
        data=steps,
        mask=T.Follow("data", interpolation="nearest", fill=-100),
        boxes=[T.Lambda(given), T.Follow("data", boxes=format, labels="names", min_size=1)],
    )[0]
    dropped = 0
    for row in range(ROWS):
        (height, width), draws = size_of(row), Draws(row)
        top, left = draws.up_to(height - 18), draws.up_to(width - 18)

        def moved(it, row=row, top=top, left=left):
            it = F.resize(F.crop(it, top, left, 18, 18), [27, 40])
            it = F.horizontal_flip(it) if Draws(row, 2).uniform() < 0.5 else it
            it = F.pad(it, [1, 2, 3, 4], fill=-100)
            it = F.vertical_flip(it) if Draws(row, 4).uniform() < 0.5 else it
            return F.affine(it, 20, [0, 0], 0.9, [0, 0], fill=-100)

        mask = moved(tv.Mask(ids_of(row).astype(np.int32)))
        assert (batch["mask"][row] != mask.numpy()).mean() < 0.002
        if row:
            size = size_of(row)
            boxes = moved(tv.BoundingBoxes(given(boxes_of(row)), format=format, canvas_size=size))
            boxes, is_kept = F.sanitize_bounding_boxes(boxes)
            # A box that the crop has flattened gets a new area from torchvision's rotation.
            cut = F.crop(
                tv.BoundingBoxes(boxes_of(row), format="xyxy", canvas_size=size), top, left, 18, 18
            )
            has_area = (cut[:, 2:] > cut[:, :2]).all(dim=1)
            np.testing.assert_allclose(batch["boxes"][row], boxes[has_area[is_kept]], atol=1e-3)
            assert batch["names"][row].tolist() == np.flatnonzero(is_kept & has_area).tolist()
            dropped += row - len(batch["names"][row])
    assert dropped > 2


def test_boxes_take_all_their_labels_along_and_are_padded(tmp_path):
    row = {
        "data": encoded(noise(10, 10, 3)),
        "boxes": np.array([[0, 0, 2, 2], [1, 3, 6, 20], [8, 0, 9, 9]]),
        "box_labels": np.array([7, 8, 9]),
        "shapes": np.arange(3, dtype="u1")[:, None, None] * np.ones((10, 10), "u1"),
        "points": np.array([[[1, 1, 2], [5, 4, 1]], [[3, 3, 2], [9, 9, 2]], [[0] * 3] * 2]),
    }
    rows = [row, {name: it if name == "data" else it[:1] for name, it in row.items()}]
    ds = rowmap.ingest(rows, tmp_path / "cache")
    batch = ds.take(
        [0, 1],
        transforms={
            "data": [T.CenterCrop(6), T.RandomHorizontalFlip(1)],
            "boxes": [
                T.Follow("data", boxes="xyxy", labels=["box_labels", "shapes", "points"]),
                T.PadSequence(-1, mask="real"),
                T.Cast("i16"),
            ],
            "box_labels": T.PadSequence(-1, length=2),
            "shapes": T.Follow("data"),
            "points": T.Follow("data", keypoints=True, flip_pairs=[(0, 1)]),
        },
    )
    assert batch["boxes"].tolist() == [[[2, 1, 6, 6]], [[-1] * 4]] and batch["boxes"].dtype == "i2"
    assert batch["real"].tolist() == [[True], [False]]
    assert batch["box_labels"].tolist() == [[8, -1], [-1, -1]]
    assert batch["shapes"][0].tolist() == np.ones((1, 6, 6)).tolist() and not len(
        batch["shapes"][1]
    )
    assert batch["points"][0].tolist() == [[[0, 0, 0], [5, 1, 2]]]
    with pytest.warns(rowmap.RowmapWarning, match=r'labels=\["box_labels"\]'):
        ds.loader(transforms={"data": T.Decode(), "boxes": T.Follow("data", boxes="xyxy")})


def test_ids_survive_palettes_depths_and_ingest(tmp_path):
    (tmp_path / "images").mkdir(), (tmp_path / "masks").mkdir()
    ids = np.kron([[0, 1], [2, 3]], np.ones((20, 20))).astype("u1")
    palette = Image.frombytes("P", (40, 40), ids.tobytes())
    palette.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
    masks = {"a": palette, "b": Image.fromarray(ids.astype("u2") * 100)}
    for name, mask in masks.items():
        Image.new("RGB", (40, 40)).save(tmp_path / "images" / f"{name}.jpg")
        mask.save(tmp_path / "masks" / f"{name}.png")
    as_is = {"data": [encoded(noise(40, 40))] * 2, "mask": list(map(encoded, masks.values()))}
    for ds in (
        rowmap.ingest(tmp_path / "images", tmp_path / "a", masks=tmp_path / "masks", resize=17),
        rowmap.ingest(as_is, tmp_path / "b"),
    ):
        follow = [T.Follow("data", fill=255), T.Cast("int64")]
        found = load(ds, 2, data=[T.Resize((9, 9)), T.Pad(1)], mask=follow)[0]["mask"]
        assert [np.unique(it).tolist() for it in found] == [
            [0, 1, 2, 3, 255],
            [0, 100, 200, 255, 300],
        ]
        assert found.dtype == np.int64


@pytest.mark.parametrize("dtype", ["bool", "u1", "i2", "f4", "i8"])
def test_a_tensor_keeps_its_type(tmp_path, dtype):
    pixels = noise(4, 3, 12, 14)
    ds = rowmap.ingest({"data": pixels, "mask": pixels.astype(dtype)}, tmp_path / "a", layout="chw")
    steps = [T.RandomResizedCrop(9, **NEAREST), T.RandomAffine(30), T.RandomHorizontalFlip()]
    batch = load(ds, 4, data=steps, mask=T.Follow("data"))[0]
    np.testing.assert_array_equal(batch["mask"], batch["data"].astype(dtype), strict=True)
    last = [T.Lambda(lambda it: it.transpose(1, 2, 0)), T.Follow("data")]
    np.testing.assert_array_equal(
        load(ds, 4, data=steps, mask=last)[0]["mask"], batch["mask"].transpose(0, 2, 3, 1)
    )
    unmoved = load(ds, 4, data=T.ZeroToOne(), mask=T.Follow("data"))[0]
    np.testing.assert_array_equal(unmoved["mask"], pixels.astype(dtype))


@pytest.mark.parametrize("filter", ["bilinear", "bicubic"])
def test_a_depth_map_has_its_own_filter(tmp_path, filter):
    grey = noise(4, 20, 26) // 2 + 64
    rows = {
        "data": grey,
        "depth": grey / np.float32(4),
        "file": [encoded(it * np.uint16(9)) for it in grey],
    }
    ds = rowmap.ingest(rows, tmp_path / "cache")
    steps = [
        T.RandomResizedCrop(15, interpolation=filter),
        T.RandomAffine(30, interpolation="bilinear"),
    ]
    follow = T.Follow("data", interpolation=filter)
    batch = load(ds, 4, data=steps, depth=follow, file=follow)[0]
    assert batch["depth"].dtype == batch["file"].dtype == np.float32
    np.testing.assert_allclose(batch["depth"] * 4, batch["data"], atol=1.6)
    np.testing.assert_allclose(batch["file"] / 9, batch["depth"] * 4, atol=1e-3)


def test_a_larger_image_follows_at_its_scale(tmp_path):
    def enlarged(images):
        return images.repeat(3, axis=1).repeat(3, axis=2)

    small = noise(6, 12, 12, 3)
    rows = {"data": list(map(encoded, small)), "large": list(map(encoded, enlarged(small)))}
    ds = rowmap.ingest(rows, tmp_path / "cache")
    steps = [T.RandomCrop(8, 2), T.RandomHorizontalFlip(), T.RandomAffine((90, 90))]
    large = [T.Decode(), T.Follow("data", scale=3, interpolation="bicubic"), T.Cast("f32")]
    batch = load(ds, 6, data=steps, large=large)[0]
    np.testing.assert_array_equal(batch["large"], enlarged(batch["data"]))
    with pytest.raises(rowmap.RowError, match="row 0 of large: .* as its scale"):
        load(ds, data=steps, large=[T.Decode(), T.Follow("data")])
    with pytest.raises(rowmap.RowError, match=r"has colours.*put Decode\(\) before Follow"):
        load(ds, data=steps, large=T.Follow("data", scale=3))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mask_is_turned_with_its_image(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    grey = noise(6, 9)
    files = {"data": [encoded(grey, exif=exif)], "mask": [encoded(grey.astype("u2"), exif=exif)]}
    ds = rowmap.ingest(files, tmp_path / "cache")
    for upright in (True, False):
        steps = [T.Decode("grey", upright), T.RandomCrop(5)]
        batch = load(ds, data=steps, mask=T.Follow("data"))[0]
        np.testing.assert_array_equal(batch["mask"], batch["data"][..., 0])


def test_null_and_bad_rows(tmp_path):
    def row(at, **changes):
        grey = np.full((6, 6), at + 1, "u1")
        boxes = np.tile(np.float32([1, 1, 5, 5]), (at + 1, 1))
        names = np.full(at + 1, at)
        return {
            "data": encoded(grey),
            "mask": encoded(grey),
            "boxes": boxes,
            "names": names,
        } | changes

    rows = [row(0), row(1, data=None), row(2, mask=None), row(3), row(4, data=b"broken")]
    rows += [row(5, mask=encoded(noise(5, 5))), row(6, names=np.arange(2))]
    rows += [row(7, boxes=np.tile(np.float32([4, 4, 1, 1]), (8, 1)))]
    ds = rowmap.ingest(rows, tmp_path / "cache")
    transforms = {
        "data": T.RandomResizedCrop(4, scale=(0.8, 1)),
        "mask": T.Follow("data", fill=255),
        "boxes": [T.Follow("data", boxes="xyxy", labels="names"), T.PadSequence(mask="real")],
    }
    for bad, column in {4: "data", 5: "mask", 6: "names", 7: "boxes"}.items():
        with pytest.raises(rowmap.RowError, match=f"row {bad} of {column}"):
            ds.take([0, bad], transforms=transforms)
    loader = ds.loader(8, transforms=transforms, on_error="pad")
    (batch,) = pickle.loads(pickle.dumps(loader))
    assert batch.pad == 4 and batch.indices.tolist() == [0, 1, 2, 3] * 2
    assert batch["mask"][:, 0, 0].tolist() == [1, 255, 255, 4] * 2
    assert batch.nulls["mask"].tolist() == [False, True, True, False] * 2
    assert batch["real"].sum(axis=1).tolist() == batch["names"].lengths.tolist() == [1, 0, 3, 4] * 2
    np.testing.assert_array_equal(
        batch["boxes"][:4], ds.take([0, 1, 2, 3], transforms=transforms)["boxes"]
    )
    assert ds.take([1], transforms=transforms)["mask"].tolist() == np.full((1, 4, 4), 255).tolist()


@pytest.mark.parametrize(
    ("transforms", "problem"),
    [
        ({"mask": T.Follow("image")}, 'no column is named "image"'),
        ({"mask": T.Follow("mask")}, "cannot lead"),
        ({"mask": T.Follow("copy")}, "if only Decode"),
        ({"mask": T.Follow("names")}, "none of its steps works on pixels"),
        ({"mask": [T.Follow("data")] * 2}, "only one"),
        ({"mask": T.Follow("data", fill=0.5)}, "fill 0.5 does not fit i32"),
        ({"mask": [T.Decode(), T.Follow("data", fill=-1)]}, "0 to 255"),
        ({"mask": [T.Follow("data"), T.ChannelsFirst()]}, "holds i32 after Follow"),
        ({"mask": T.Follow("data", scale=0)}, "scale must be"),
        ({"mask": T.Follow("data", labels="names")}, "need boxes"),
        ({"mask": T.RandomApply([T.Follow("data")])}, "not Follow"),
        ({"boxes": T.Follow("data")}, 'say boxes="xyxy"'),
        ({"boxes": T.Follow("data", boxes="ltrb")}, "xywh"),
        ({"boxes": T.Follow("data", keypoints=True)}, "x, y and perhaps"),
        ({"boxes": T.Follow("data", boxes="xyxy", labels="mask")}, "cannot label"),
        ({"boxes": T.Follow("data", boxes="xyxy", labels="boxes")}, "among the labels"),
        ({"names": T.Follow("data", boxes="xyxy")}, r"shape \[4\]"),
    ],
)
def test_mistakes_name_the_way_out(ds, transforms, problem):
    with pytest.raises(rowmap.Error, match=problem):
        ds.loader(transforms={"data": T.RandomCrop(8), **transforms})


@pytest.mark.parametrize(("mode", "last"), [(slice(3), []), (0, []), (0, [T.RandomCrop(8)])])
def test_a_function_that_resizes_cannot_be_followed(ds, mode, last):
    steps = [T.Decode(), T.Lambda(lambda it: it[1:, :, mode]), *last]
    with pytest.raises(rowmap.RowError, match="cannot follow"):
        load(ds, data=steps, mask=T.Follow("data"))


def test_nor_can_one_that_resizes_a_tensor_before_any_step(tmp_path):
    row = {"data": noise(20, 30, 3), "boxes": np.float32([[1, 2, 9, 8]])}
    ds = rowmap.ingest([row], tmp_path / "cache", layout="hwc")

    def boxes(function):
        steps = [T.Lambda(function), T.RandomHorizontalFlip(1)]
        return ds.take([0], transforms={"data": steps, "boxes": T.Follow("data", boxes="xyxy")})

    assert boxes(lambda it: it.transpose(2, 0, 1))["boxes"][0].tolist() == [[21, 2, 29, 8]]
    with pytest.raises(rowmap.RowError, match="cannot follow"):
        boxes(lambda it: it[::2, ::2])


def test_keypoints_match_torchvision_but_for_a_pixel_in_a_flip(tmp_path):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    from torchvision import tv_tensors

    row = {"data": noise(40, 56, 3), "points": np.float32([[16, 12], [33, 30]])}
    ds = rowmap.ingest([row], tmp_path / "cache", layout="hwc")
    for name, arguments, shift in [
        ("Resize", [(20, 84)], 0),
        ("CenterCrop", [30], 0),
        ("Pad", [3], 0),
        ("RandomRotation", [(30, 30)], 0),
        ("RandomAffine", [(20, 20), None, (1.2, 1.2), (10, 10)], 0),
        ("RandomHorizontalFlip", [1], [1, 0]),
        ("RandomVerticalFlip", [1], [0, 1]),
    ]:
        steps = {"data": getattr(T, name)(*arguments), "points": T.Follow("data", keypoints=True)}
        points = tv_tensors.KeyPoints(row["points"].copy(), canvas_size=(40, 56))
        theirs = getattr(v2, name)(*arguments)(points).numpy() + shift
        assert np.allclose(ds.take([0], transforms=steps)["points"][0], theirs, atol=0.01), name


def test_twin_steps_that_draw_apart_get_a_warning(ds):
    crop, jitter = T.RandomResizedCrop(8), T.ColorJitter(0.4)
    for step in (crop, T.RandomHorizontalFlip(), T.RandomCrop(22), T.RandomRotation(9)):
        with pytest.warns(rowmap.RowmapWarning, match=f"both have {type(step).__name__}.*Follow"):
            ds.loader(transforms={"data": [jitter, step], "mask": [step]})
    for mask in (crop, T.Views(mask_a=crop)):
        with pytest.warns(rowmap.RowmapWarning, match="a view has draws of its own"):
            ds.loader(transforms={"data": T.Views(a=crop), "mask": mask})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ds.loader(transforms={"data": [crop, T.Views(a=crop, b=[jitter, crop])]})
        ds.loader(transforms={"data": [crop, jitter], "mask": [crop]})
        for step in (jitter, T.CenterCrop(8), T.Resize(8)):
            ds.loader(transforms={"data": [T.Decode(), step], "copy": [step]})
