"""A dataset's rows for any library that takes an Arrow stream."""

from __future__ import annotations

from typing import Any

from . import _native
from ._options import native_options


class ArrowStream:
    """A dataset's rows, for DuckDB, polars, pyarrow and the like. `Dataset.arrow_stream` makes one.

    Each reader starts at the first row, so it can be queried any number of times.
    """

    def __init__(self, dataset: _native.Dataset, **options: Any) -> None:
        self._native = _native.ArrowStream(dataset, native_options(options))

    def __arrow_c_schema__(self) -> object:
        return self._native.schema()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Arrow's protocol lets a producer give its own schema in place of the requested one."""
        return self._native.stream()
