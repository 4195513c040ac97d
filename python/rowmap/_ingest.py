"""Making a cache."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from . import _native, _program
from ._dataset import Dataset, is_whole
from ._errors import warn
from ._options import IngestOptions, Path, native_options, native_source
from ._storage import ingest_scope

if TYPE_CHECKING:
    from typing_extensions import Unpack


def source_paths(source: Any) -> list[Any] | None:
    """The paths and open caches that a source stands for, or `None` if it holds rows itself."""
    listed = list(source) if isinstance(source, list | tuple) else [source]
    is_view = isinstance(source, Dataset) and not is_whole(source)
    all_paths = all(isinstance(path, str | os.PathLike) for path in listed)
    return [native_source(it) for it in listed] if all_paths and not is_view else None


def _names_files(source: Any) -> bool:
    """Whether a source is paths and not rows. This runs none of the source's own code."""
    kinds = map(type, source if type(source) in (list, tuple) and source else [source])
    return type(source) is not Dataset and all(issubclass(it, str | os.PathLike) for it in kinds)


def ingest(source: Any, cache: Path, **options: Unpack[IngestOptions]) -> Dataset:
    """Turns a source into a cache, and opens it. Returns at once when the cache is fresh.

    Args:
        source: A file, folder, pattern or cache, or a list of them; a dict of arrays; an iterable
            of dicts, one a row; a Hugging Face dataset; or anything with the Arrow stream
            interface. An open dataset gives the rows of its own version, as it does for `labels`
            and `like`.
        cache: The cache's folder or URL.
        options: The flags of `rowmap ingest`, such as `label="species"` or `on_error="skip"`.
            Rows from a program also take `key`, any text that stands for them. While the cache has
            that key and these options, it is fresh, and `source` is not touched.
            `storage_options` apply to every URL of the call, as they do for `open`.
    """
    is_keyed = options.get("key") is not None and not _names_files(source)
    files, rest = None if is_keyed else source_paths(source), dict(options)
    with ingest_scope(rest, cache, *(files or ())):
        if files is not None:
            native, warnings = _native.Ingest(files, cache, native_options(rest)).commit()
        else:
            native, warnings = _program.ingest(source, cache, native_options(rest))
    warn(warnings)
    return Dataset(native)
