"""The batch, which the native module fills."""

from __future__ import annotations

from typing import Any

from ._dtypes import Array


class Batch(dict[str, Any]):
    """Some rows, as a mapping from each column's name to its values.

    Attributes:
        indices: Each row's number in the dataset that it came from.
        pad: How many of the last rows are filler, which a metric should leave out.
        nulls: For each column that can hold nulls, a mask that is true where a row is one.
    """

    __slots__ = ("indices", "nulls", "pad")
    indices: Array
    pad: int
    nulls: dict[str, Array]
