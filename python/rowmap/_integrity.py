"""Checking, mending and tidying a cache."""

from __future__ import annotations

from typing import Literal

from . import _native
from ._checksum import Checksum, dataset_checksum
from ._dataset import Dataset
from ._errors import warn
from ._options import Path, native_options
from ._report import Report
from ._verify import verify_cache

# Pickles written by release 1 name `Checksum` in this module.
__all__ = ["Checksum", "checksum", "diff", "gc", "repair", "verify"]


def verify(
    cache: Path | Dataset,
    *,
    threads: int | None = None,
    access: Literal["mmap", "pread"] | None = None,
    tag: str | None = None,
) -> Report:
    """Checks every byte of a cache and its tags, or of one `tag`.

    Use `access="pread"` on a disk that may be failing.

    Raises:
        CorruptError: For the first damage. Its `report.damage` lists all of it.
    """
    target = cache._native if hasattr(cache, "_native") else cache
    return verify_cache(target, native_options(dict(threads=threads, access=access, tag=tag)))


def repair(cache: Path, *, threads: int | None = None, discard: bool = False) -> Report:
    """Rebuilds a cache's damaged or missing shards from their sources, unless those have changed.

    A dataset that has already read a damaged shard must be opened again.

    Args:
        discard: Make null the rows of added columns whose shards are damaged, which no source can
            rebuild. `add_columns` then computes only those.
    """
    report = Report(*_native.repair(cache, native_options(dict(threads=threads, discard=discard))))
    warn(report.warnings)
    return report


def gc(cache: Path, *, dry_run: bool = False) -> Report:
    """Removes a cache's earlier versions that have no tag, and what unfinished ingests left.

    A dataset that is still on an earlier version loses the shards that it has not yet read.
    """
    report = Report(*_native.gc(cache, native_options(dict(dry_run=dry_run))))
    warn(report.warnings)
    return report


def checksum(cache: Path | Dataset, *, threads: int | None = None) -> Checksum:
    """A digest of the rows of a cache or a view, which does not depend on how they are stored."""
    return dataset_checksum(_opened(cache), native_options(dict(threads=threads)))


def diff(
    a: Path | Dataset,
    b: Path | Dataset,
    *,
    max_ranges: int | None = None,
    threads: int | None = None,
) -> Report:
    """Which columns and rows of two caches or views differ. The report's `equal` says if none do.

    Columns are matched by name, and rows by number. Rows of equal shards are not read.

    Args:
        max_ranges: The most ranges of rows to list, overall and for each column; 10 by default.
    """
    options = native_options(dict(max_ranges=max_ranges, threads=threads))
    return Report(*_native.diff(_opened(a), _opened(b), options))


def _opened(cache: Path | Dataset) -> _native.Dataset:
    return cache._native if isinstance(cache, Dataset) else _native.Dataset.open(cache, {})
