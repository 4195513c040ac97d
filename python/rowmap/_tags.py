"""Listing and deleting a cache's tags. `Dataset.tag` makes one."""

from __future__ import annotations

from . import _native
from ._errors import warn
from ._options import Path
from ._report import Report


def tags(cache: Path) -> dict[str, Report]:
    """A cache's tags by name, each with its `rows`, `selection`, `version` and `current`."""
    return {fields["name"]: Report(fields, text) for fields, text in _native.tags(cache)}


def delete_tag(cache: Path, name: str) -> None:
    """Deletes a tag. `gc` then frees what only it kept."""
    warn(_native.delete_tag(cache, name))
