"""The values in a batch that are not plain arrays."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._batch import Batch
from ._dtypes import Array, as_array
from ._times import time_value

# Pickles written by release 1 name `Batch` in this module.
__all__ = ["Batch", "Ragged", "Sparse"]


def _as_offsets(offsets: Any) -> Array:
    """JAX narrows them to 32 bits."""
    return as_array(offsets).astype(np.int64, copy=False)


@dataclass(eq=False, slots=True)
class Ragged:
    """Lists of any length: row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: Array
    offsets: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Array:
        row = range(len(self))[row]
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))

    @property
    def lengths(self) -> Array:
        """Each row's number of items."""
        return self.offsets[1:] - self.offsets[:-1]

    def padded(self, fill: float = 0, length: int | None = None) -> Array:
        """One array, with `fill` after each row's end. Rows longer than `length` are cut."""
        return _native.padded(as_array(self.values), _as_offsets(self.offsets), fill, length)


@dataclass(eq=False, slots=True)
class Sparse:
    """Rows in CSR form, with SciPy's names. One row by itself has the shape `(width,)`."""

    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, row: int) -> Any:
        if len(self.shape) == 1:
            return self.toarray()[row]
        row = range(len(self))[row]
        ends = self.indptr[row : row + 2]
        entries = slice(*ends)
        return Sparse(self.data[entries], self.indices[entries], ends - ends[0], self.shape[1:])

    def to_scipy(self) -> Any:
        """A `scipy.sparse.csr_array` over the same memory."""
        from scipy.sparse import csr_array

        shape = (len(self.indptr) - 1, self.shape[-1])
        return csr_array((self.data, self.indices, self.indptr), shape=shape)

    def toarray(self) -> Array:
        """The same as a dense array."""
        data, indices = as_array(self.data), as_array(self.indices)
        dense = _native.dense(data, indices, _as_offsets(self.indptr), self.shape[-1])
        return dense.reshape(self.shape)


# These classes use the native module, so it takes them as constructors and does not import them.
_native.Ragged = Ragged
_native.Sparse = Sparse
_native.time_value = time_value
