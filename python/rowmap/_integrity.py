"""Checking, mending, copying and tidying a cache."""

from __future__ import annotations

from datetime import timedelta
from typing import Literal

from . import _native
from ._checksum import Checksum, dataset_checksum
from ._dataset import Dataset
from ._errors import warn
from ._options import Path, native_options
from ._report import Copied, Diff, Freed, Repaired, Verification
from ._storage import StorageOptions, StorageScope
from ._verify import verify_cache

# Pickles written by release 1 name `Checksum` in this module.
__all__ = ["Checksum", "checksum", "copy", "diff", "gc", "repair", "verify"]


def verify(
    cache: Path | Dataset,
    *,
    threads: int | None = None,
    access: Literal["mmap", "pread"] | None = None,
    tag: str | None = None,
    storage_options: StorageOptions | None = None,
) -> Verification:
    """Checks every byte of a cache and its tags, or of one `tag`.

    Use `access="pread"` on a disk that may be failing.

    Raises:
        CorruptError: For the first damage. Its `report.damage` lists all of it.
    """
    target = cache._native if hasattr(cache, "_native") else cache
    with StorageScope(storage_options, cache):
        return verify_cache(target, native_options(dict(threads=threads, access=access, tag=tag)))


def repair(
    cache: Path,
    *,
    threads: int | None = None,
    discard: bool = False,
    storage_options: StorageOptions | None = None,
) -> Repaired:
    """Rebuilds a cache's damaged or missing shards from their sources, unless those have changed.

    A dataset that has already read a damaged shard must be opened again.

    Args:
        discard: Make null the rows of added columns whose shards are damaged, which no source can
            rebuild. `add_columns` then computes only those.
    """
    options = native_options(dict(threads=threads, discard=discard))
    with StorageScope(storage_options, cache):
        report = Repaired(*_native.repair(cache, options))
    warn(report.warnings)
    return report


def copy(
    source: Path,
    destination: Path,
    *,
    replace: bool = False,
    threads: int | None = None,
    storage_options: StorageOptions | None = None,
) -> Copied:
    """Copies a cache's current version and its tags, from a folder or a URL to another.

    Each file is checked as it passes. A call that was stopped goes on from the files that it
    finished.

    Args:
        replace: Replace any other version that the destination holds, unless that would lose a tag.
        threads: How many shards to copy at once: 4 by default.
    """
    options = native_options(dict(replace=replace, threads=threads))
    with StorageScope(storage_options, source, destination):
        report = Copied(*_native.copy(source, destination, options))
    warn(report.warnings)
    return report


def gc(
    cache: Path,
    *,
    dry_run: bool = False,
    grace: float | str | timedelta | None = None,
    storage_options: StorageOptions | None = None,
) -> Freed:
    """Removes a cache's earlier versions that have no tag, and what unfinished ingests left.

    A dataset that is still on an earlier version loses the shards that it has not yet read.

    Args:
        grace: For a URL, spare what a reader or a writer may have used within this time: seconds,
            or text such as `"12h"`. It is 3 days by default.
    """
    with StorageScope(storage_options, cache):
        report = Freed(*_native.gc(cache, native_options(dict(dry_run=dry_run, grace=grace))))
    warn(report.warnings)
    return report


def checksum(
    cache: Path | Dataset,
    *,
    threads: int | None = None,
    storage_options: StorageOptions | None = None,
) -> Checksum:
    """A digest of the rows of a cache or a view, which does not depend on how they are stored."""
    return dataset_checksum(_opened(cache, storage_options), native_options(dict(threads=threads)))


def diff(
    a: Path | Dataset,
    b: Path | Dataset,
    *,
    max_ranges: int | None = None,
    threads: int | None = None,
    storage_options: StorageOptions | None = None,
) -> Diff:
    """Which columns and rows of two caches or views differ. The report's `equal` says if none do.

    Columns are matched by name, and rows by number. Rows of equal shards are not read.

    Args:
        max_ranges: The most ranges of rows to list, overall and for each column; 10 by default.
    """
    options = native_options(dict(max_ranges=max_ranges, threads=threads))
    return Diff(*_native.diff(_opened(a, storage_options), _opened(b, storage_options), options))


def _opened(cache: Path | Dataset, storage_options: StorageOptions | None) -> _native.Dataset:
    with StorageScope(storage_options, cache):
        return cache._native if isinstance(cache, Dataset) else _native.Dataset.open(cache, {})
