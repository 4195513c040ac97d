"""Puts other libraries' values in the few forms that the native module reads.

No type is chosen here: the library infers each column's from what it is handed.
"""

from __future__ import annotations

import datetime
import decimal
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._dtypes import NUMPY, Array, as_array, bfloat16
from ._values import Ragged, Sparse

_NUMERIC_DTYPES = frozenset(NUMPY.values())
_TIME_UNITS = ("s", "ms", "us", "ns")
_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)


class Piece(NamedTuple):
    """Some rows of one column, or the value of one row."""

    kind: str
    arrays: Sequence[Array] = ()
    #: What the kind needs besides arrays: a width, a unit, a row count, or values.
    rest: Any = None
    nulls: Array | None = None


def members(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a dict, a named tuple or a NumPy record."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    if isinstance(value, np.ndarray | np.void) and value.dtype.names and value.dtype != bfloat16:
        return {name: value[name] for name in value.dtype.names}
    return None


def is_sparse(values: Any) -> bool:
    """Whether these are SciPy's or rowmap's sparse rows."""
    return isinstance(values, Sparse) or hasattr(values, "tocsr")


def from_torch(values: Any) -> Any:
    """A sparse torch tensor of any layout as rowmap's sparse rows. Any other value as it is."""
    if not str(getattr(values, "layout", "")).startswith("torch.sparse"):
        return values
    if values.ndim not in (1, 2) or values.dense_dim():
        raise ValueError(f"no column holds a sparse tensor of shape {tuple(values.shape)}")
    entries = values.detach().to_sparse_coo().coalesce()
    *rows, columns = as_array(entries.indices())
    ends = np.searchsorted(rows[0], np.arange(len(values) + 1)) if rows else [0, len(columns)]
    return Sparse(as_array(entries.values()), columns, np.asarray(ends), tuple(values.shape))


def _csr_arrays(matrix: Any) -> list[Array]:
    if not isinstance(matrix, Sparse):
        matrix = (matrix if len(matrix.shape) == 2 else matrix.reshape(1, -1)).tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
    data, indices = as_array(matrix.data), as_array(matrix.indices)
    if data.dtype not in _NUMERIC_DTYPES or not 0 < matrix.shape[-1] < 2**31:
        raise ValueError(f"no column holds sparse rows of {data.dtype}[{matrix.shape[-1]}]")
    narrow = indices.astype(np.int32, copy=False)
    if narrow is not indices and (wrong := indices[narrow != indices]).size:
        raise ValueError(f"the sparse index {wrong[0]} is not below the width {matrix.shape[-1]}")
    return [data, np.ascontiguousarray(narrow), matrix.indptr.astype(np.int64)]


def _time_piece(values: Array) -> Piece:
    unit, step = np.datetime_data(values.dtype)
    if unit in ("ps", "fs", "as") or (values.dtype.kind == "m" and unit in ("Y", "M")):
        raise ValueError(f"no column holds {values.dtype}; convert it to one of {_TIME_UNITS}")
    if unit not in _TIME_UNITS or step != 1:
        unit = unit if unit in _TIME_UNITS else "s"
        values = values.astype(f"{values.dtype.kind}8[{unit}]")
    kind = "timestamp" if values.dtype.kind == "M" else "duration"
    return Piece(kind, [values.view(np.int64)], unit, np.isnat(values))


def column_piece(values: Any) -> Piece:
    """Some rows of a column. Arrays go whole, and anything else is taken value by value."""
    if isinstance(values, Ragged):
        return Piece("ragged", [as_array(values.values), values.offsets.astype(np.int64)])
    if is_sparse(values):
        return Piece("sparse", _csr_arrays(values), values.shape[-1])
    if not hasattr(values, "__array__"):
        return Piece("values", rest=values)
    array = as_array(values)
    if array.dtype.kind in "mM" and array.ndim == 1:
        is_masked = isinstance(values, np.ma.MaskedArray)
        return _time_piece(as_array(values.filled(array.dtype.type("NaT"))) if is_masked else array)
    if array.dtype.kind in "OSTU":
        return Piece("values", rest=values)
    if array.dtype not in _NUMERIC_DTYPES:
        raise ValueError(f"no column holds {array.dtype}")
    if not (isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values)):
        return Piece("tensor", [array])
    if array.ndim == 1:
        return Piece("tensor", [array], nulls=as_array(np.ma.getmaskarray(values)))
    return Piece("tensor", [_fill_masked(values)])


def _fill_masked(values: Any) -> Array:
    """The elements of rows, with NaN for any that are masked."""
    if not np.ma.is_masked(values):
        return as_array(values)
    if values.dtype.kind != "f":
        raise ValueError(f"some of a row's {values.dtype} are masked; fill them, or use floats")
    return as_array(values.filled(np.nan))


def plain_value(value: Any) -> Any:
    """One row's value as a built-in type or a piece. A `ValueError` makes the row bad."""
    if isinstance(value, datetime.date):
        return _date_piece(value)
    if (parts := members(value)) is not None:
        return dict(parts.items())
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, decimal.Decimal):
        return Piece("decimal", rest=str(value))
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, datetime.timedelta | np.datetime64 | np.timedelta64):
        return _time_piece(np.array([_numpy_time(value)]))
    if is_sparse(value := from_torch(value)):
        return Piece("sparse", _csr_arrays(value), value.shape[-1])
    array = _fill_masked(value) if isinstance(value, np.ma.MaskedArray) else as_array(value)
    if array.dtype in _NUMERIC_DTYPES:
        return Piece("tensor", [array])
    if array.ndim and array.dtype.kind in "OSTUmM":
        return list(array)
    raise ValueError(f"no column holds {reprlib.repr(value)}")


def _date_piece(value: datetime.date) -> Piece:
    if not isinstance(value, datetime.datetime):
        return Piece("date", rest=value.toordinal() - _EPOCH.toordinal())
    zone = None
    if value.tzinfo is not None:
        zone, value = _zone(value), value.astimezone(datetime.timezone.utc).replace(tzinfo=None)
    if not hasattr(value, "to_numpy"):
        return Piece("datetime", rest=((value - _EPOCH) // _MICROSECOND, "us", zone))
    piece = _time_piece(np.array([value.to_numpy()]))
    return Piece("datetime", rest=(int(piece.arrays[0][0]), piece.rest, zone)) if zone else piece


def _zone(value: datetime.datetime) -> str:
    """Arrow's name for a time's zone: that of zoneinfo or pytz, or else its offset."""
    if name := getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None):
        return str(name)
    minutes = round((value.utcoffset() or datetime.timedelta()).total_seconds() / 60)
    return (
        f"{'-+'[minutes > 0]}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}" if minutes else "UTC"
    )


def _numpy_time(value: Any) -> Any:
    if hasattr(value, "to_numpy"):
        return value.to_numpy()
    return np.timedelta64(value) if isinstance(value, datetime.timedelta) else value
