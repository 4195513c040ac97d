"""What the tests of image transforms share."""

import io

import numpy as np
from PIL import Image, ImageOps

import rowmap

FOLDERS = ["bmp", "gif", "jpeg", "photos", "png/pngsuite", "tiff", "webp"]
SUFFIXES = {".bmp", ".gif", ".jpg", ".png", ".tif", ".tiff", ".webp"}


def corpus_files(corpus):
    """Every image file by name, but for float RGB, which Pillow cannot open."""
    paths = sorted(path for folder in FOLDERS for path in (corpus / folder).rglob("*"))
    paths = [it for it in paths if it.suffix in SUFFIXES and it.name != "rgb32f_color.tiff"]
    assert len(paths) > 150
    return {str(path.relative_to(corpus)): path.read_bytes() for path in paths}


def cache_of(files, path):
    """A cache whose rows hold these bytes, which ingest has not looked at."""
    return rowmap.ingest(({"data": file} for file in files), path)


def each(dataset, *steps, **options):
    """Each row, transformed."""
    loader = dataset.loader(batch_size=1, transforms={"data": steps}, **options)
    return [batch["data"][0] for batch in loader]


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file, format, **options)
    return file.getvalue()


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def pillow(file, mode="RGB", upright=True):
    image = Image.open(io.BytesIO(file))
    image = ImageOps.exif_transpose(image) if upright else image
    if image.mode.startswith("I"):
        # Pillow clips 16-bit grey where it should scale it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert(mode)


def gap(ours, theirs):
    """The most that any sample differs."""
    theirs = np.atleast_3d(theirs)
    assert ours.shape == theirs.shape
    return int(np.abs(ours.astype(np.int16) - theirs).max())
