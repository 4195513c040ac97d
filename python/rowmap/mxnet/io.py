"""The iterators, under MXNet's name for their module: `mx.io.CSVIter` keeps working."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .. import _native
from .._dtypes import NUMPY, Array, dtype_name
from .._errors import warn
from .._values import Sparse

__all__ = [
    "CSRNDArray",
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageRecordIter",
    "LibSVMIter",
    "MNISTIter",
    "NDArray",
]

# Scripts give these as 0 and 1 too.
_BOOLEAN_PARAMETERS = {
    *("flat", "mirror", "rand_crop", "rand_mirror", "random_resized_crop"),
    *("round_batch", "shuffle", "silent", "verbose"),
}


class NDArray(np.ndarray[Any, np.dtype[Any]]):
    """A NumPy array that also has MXNet's `asnumpy`."""

    def asnumpy(self) -> Array:
        """The same memory as a plain array."""
        return np.asarray(self)


class CSRNDArray(Sparse):
    """Sparse rows that also have MXNet's `asnumpy` and `asscipy`."""

    asnumpy = Sparse.toarray
    asscipy = Sparse.to_scipy


@dataclass(eq=False, slots=True)
class DataBatch:
    """One batch.

    Attributes:
        data, label: Lists of one array each.
        pad: How many of the last rows are filler.
        index: Each row's number in its source, or each image's id.
    """

    data: list[Any]
    label: list[Any]
    pad: int
    index: Array


class DataDesc(tuple[str, tuple[int, ...]]):
    """The pair of a name and a shape, as in MXNet, with a `dtype` beside it."""

    dtype: np.dtype[Any]
    layout = "NCHW"

    @property
    def name(self) -> str:
        """The first of the pair."""
        return self[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """The second, which begins with the batch size."""
        return self[1]


def _data_desc(fields: dict[str, Any]) -> DataDesc:
    description = DataDesc((fields["name"], tuple(fields["shape"])))
    description.dtype = NUMPY[fields["dtype"]]
    return description


def _native_parameter(name: str, value: Any) -> Any:
    if name in _BOOLEAN_PARAMETERS and value in (0, 1):
        return bool(value)
    if name.endswith("_shape"):
        return np.ravel(value).tolist()
    if name == "dtype":
        return dtype_name(value)
    return str(value) if name == "ctx" or isinstance(value, os.PathLike) else value


def _as_mxnet_array(value: Any) -> Any:
    if isinstance(value, Sparse):
        return CSRNDArray(value.data, value.indices, value.indptr, value.shape)
    return value.view(NDArray)


class DataIter:
    """Gives one epoch at a time: after its last batch, `reset` begins the next.

    The files are ingested on first use into `cache_dir`, by default `~/.cache/rowmap`.
    """

    _KIND: ClassVar[str]

    def __init__(self, **parameters: Any) -> None:
        given = {
            name: _native_parameter(name, it) for name, it in parameters.items() if it is not None
        }
        self._native = _native.DataIter(self._KIND, given)
        warn(self._native.warnings())
        data, label = map(_data_desc, self._native.provides())
        self.provide_data, self.provide_label = [data], [label]
        self.batch_size = data.shape[0]

    def __iter__(self) -> DataIter:
        return self

    def __next__(self) -> DataBatch:
        parts = self._native.next()
        if parts is None:
            raise StopIteration
        data, label, pad, index = parts
        return DataBatch([_as_mxnet_array(data)], [_as_mxnet_array(label)], pad, index)

    def next(self) -> DataBatch:
        """The next batch. Raises `StopIteration` at the end of the epoch."""
        return self.__next__()

    def reset(self) -> None:
        """Begins the next epoch."""
        self._native.reset()


class CSVIter(DataIter):
    """Needs `data_csv`, `data_shape` and `batch_size`; takes `label_csv`, `label_shape`,
    `round_batch` and `dtype`."""

    _KIND = "CSVIter"


class MNISTIter(DataIter):
    """Takes `image`, `label`, `batch_size`, `shuffle`, `seed`, `flat`, `num_parts` and
    `part_index`. It divides by 256, and drops the rows that do not fill a batch."""

    _KIND = "MNISTIter"


class LibSVMIter(DataIter):
    """Needs `data_libsvm`, `data_shape` and `batch_size`; takes `label_libsvm`, `label_shape`,
    `num_parts` and `part_index`. Indices count from 0."""

    _KIND = "LibSVMIter"


class ImageRecordIter(DataIter):
    """Needs `path_imgrec`, `data_shape` and `batch_size`; takes all of MXNet's options for labels,
    shuffling, parts, augmenting and normalising."""

    _KIND = "ImageRecordIter"
