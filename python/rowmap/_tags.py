"""Listing and deleting a cache's tags. `Dataset.tag` makes one."""

from __future__ import annotations

from . import _native
from ._errors import warn
from ._options import Path
from ._report import TagInfo
from ._storage import StorageOptions, StorageScope


def tags(cache: Path, *, storage_options: StorageOptions | None = None) -> dict[str, TagInfo]:
    """A cache's tags by name, each with its `rows`, `selection`, `version` and `current`."""
    with StorageScope(storage_options, cache):
        return {fields["name"]: TagInfo(fields, text) for fields, text in _native.tags(cache)}


def delete_tag(cache: Path, name: str, *, storage_options: StorageOptions | None = None) -> None:
    """Deletes a tag. `gc` then frees what only it kept."""
    with StorageScope(storage_options, cache):
        warn(_native.delete_tag(cache, name))
