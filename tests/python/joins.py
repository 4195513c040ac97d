"""What the tests of joins share. They run in a folder of their own, with relative paths."""

import io
import itertools
import shutil
from pathlib import Path

import image_sources
import pytest
from PIL import Image
from provenance import forget

import rowmap

_numbers = itertools.count()


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def saved(image, format="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def plain(shade=0, size=(8, 8), **options):
    """An image of one grey, by which a test knows it again."""
    return saved(Image.new("RGB", size, (shade,) * 3), **options)


def shades(dataset, name="data"):
    return [int(image_sources.pixels(it)[0, 0, 0]) for it in dataset[name]]


def ingest(source, cache=None, **options):
    """The dataset, and its warnings as one text."""
    return image_sources.ingest(source, cache or f"cache{next(_numbers)}", **options)


def quietly(source, cache=None, **options):
    dataset, warned = ingest(source, cache, **options)
    assert not warned
    return dataset


def refusal(source, **options):
    with pytest.raises(rowmap.Error) as caught:
        ingest(source, **options)
    return str(caught.value)


def is_fresh(source, cache, **options):
    """Whether an ingest leaves the cache as it is. `info` must have said the same."""
    status, index = rowmap.open(cache).info().status, Path(cache, "rowmap.index")
    before = index.stat().st_ino
    ingest(source, cache, **options)
    assert (status == "fresh") == (index.stat().st_ino == before)
    return status == "fresh"


def assert_repairs(dataset):
    checksum = dataset.checksum()
    shutil.rmtree(dataset.path / "shards")
    assert rowmap.repair(dataset.path).shards_rebuilt > 0
    assert rowmap.open(dataset.path).checksum() == checksum


def reason_if_release_1_made(dataset):
    forget(dataset.path, "rules")
    return rowmap.open(dataset.path).info().get("reason")
