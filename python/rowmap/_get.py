"""Downloading a well-known dataset."""

from __future__ import annotations

from . import _native
from ._dataset import Dataset
from ._errors import warn
from ._options import Path


def get(
    name: str, folder: Path | None = None, *, mirror: str | None = None
) -> tuple[Dataset, Dataset]:
    """Downloads and ingests a dataset, and returns its training and test rows.

    A second call only opens the caches.

    Args:
        name: `"mnist"`, `"fashion-mnist"`, `"cifar10"` or `"cifar100"`.
        folder: Where the caches `train` and `test` go; by default a folder called `name`.
        mirror: The address of a server's folder to download from. The digests are still checked.
    """
    train, test, warnings = _native.get(name, name if folder is None else folder, mirror)
    warn(warnings)
    return Dataset(train), Dataset(test)
