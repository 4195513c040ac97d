"""Inputs that several benchmarks share: rows as .npy files and as a cache, and photographs."""

from __future__ import annotations

import gzip
import os
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from harness import FASHION, made
from PIL import Image

import rowmap

W2_ROWS = 2_000_000
PHOTOS = 1280
MEAN, STD = np.array([0.485, 0.456, 0.406]) * 255, np.array([0.229, 0.224, 0.225]) * 255

#: The data, the labels, and a cache of both in the same folder.
Stored = tuple[Path, Path, rowmap.Dataset]


def stored(name: str, make: Callable[[], tuple[Any, Any]]) -> Stored:
    """The same rows as two .npy files and as a cache."""

    def write(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for part, array in zip(("data", "label"), make(), strict=True):
            np.save(folder / part, array)

    folder = made(name, write)
    data, label = folder / "data.npy", folder / "label.npy"
    return data, label, rowmap.ingest(data, folder / "cache", labels=label)


def fashion() -> Stored:
    def idx(name: str, offset: int) -> Any:
        return np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8, -1, offset)

    def make() -> tuple[Any, Any]:
        images = idx("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        return images, idx("train-labels-idx1-ubyte.gz", 8).astype(np.int64)

    return stored("fashion", make)


def floats(rows: int = W2_ROWS, width: int = 128) -> Stored:
    rng = np.random.default_rng(0)
    return stored(
        f"floats-{rows}x{width}",
        lambda: (rng.random((rows, width), np.float32), rng.integers(0, 10, rows)),
    )


def write_photos(folder: Path) -> None:
    """Crops of most of each photograph in the corpus: 500×375, 4:2:0, quality 90."""
    paths = sorted(Path(os.environ["ROWMAP_CORPUS"]).glob("photos/*/*"))
    photos, draws = [Image.open(path).convert("RGB") for path in paths], random.Random(0)
    for index in range(PHOTOS):
        photo = photos[index % len(photos)]
        width = min(photo.width, photo.height * 4 / 3) * draws.uniform(0.8, 1)
        x, y = draws.uniform(0, photo.width - width), draws.uniform(0, photo.height - width * 0.75)
        crop = photo.resize((500, 375), Image.LANCZOS, (x, y, x + width, y + width * 0.75))
        (folder / str(index % 10)).mkdir(parents=True, exist_ok=True)
        crop.save(folder / str(index % 10) / f"{index}.jpg", quality=90, subsampling=2)


def mapped(path: Path) -> Any:
    # A plain array over the map: NumPy's memmap class adds a cost to every call.
    return np.asarray(np.load(path, mmap_mode="r"))


def scattered(rows: int, size: int) -> Iterator[Any]:
    """A shuffle's batches of row numbers. The permutation is made before the first is asked for."""
    order = np.random.default_rng().permutation(rows)
    return (order[start : start + size] for start in range(0, rows, size))


def as_floats(rows: Any) -> Any:
    """Bytes scaled to [0, 1], and floats as they are."""
    if rows.dtype == np.uint8:
        rows = rows.astype(np.float32)
        rows /= 255
    return rows
