"""Making a cache."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from . import _native, _program
from ._dataset import Dataset
from ._errors import warn
from ._options import IngestOptions, Path, native_options, native_source

if TYPE_CHECKING:
    from typing_extensions import Unpack


def source_paths(source: Any) -> list[Any] | None:
    """The paths and open caches that a source stands for, or `None` if it holds rows itself."""
    listed = list(source) if isinstance(source, list | tuple) else [source]
    is_view = isinstance(source, Dataset) and source.path is None
    all_paths = all(isinstance(path, str | os.PathLike) for path in listed)
    return [native_source(it) for it in listed] if all_paths and not is_view else None


def ingest(source: Any, cache: Path, **options: Unpack[IngestOptions]) -> Dataset:
    """Turns a source into a cache, and opens it. Returns at once when the cache is fresh.

    Args:
        source: A file, folder, pattern or cache, or a list of them; a dict of arrays; an iterable
            of dicts, one a row; or anything with the Arrow stream interface. An open dataset gives
            the rows of its own version, as it does for `labels` and `like`.
        cache: The cache's folder.
        options: The flags of `rowmap ingest`, such as `label="species"` or `on_error="skip"`.
    """
    if (files := source_paths(source)) is not None:
        native, warnings = _native.Ingest(files, cache, native_options(options)).commit()
    else:
        native, warnings = _program.ingest(source, cache, native_options(options))
    warn(warnings)
    return Dataset(native)
