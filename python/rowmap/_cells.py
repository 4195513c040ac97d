"""Infers a column's type from Python values, and converts them for the native module."""

from __future__ import annotations

import datetime
import decimal
import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._dtypes import NUMPY, Array, as_array, widen_bf16
from ._values import Ragged, Sparse

#: An f64 holds every integer up to this exactly.
_MAX_EXACT_INTEGER = 2**53
_NUMERIC_DTYPES = frozenset(NUMPY.values())
_TIME_UNITS = ("s", "ms", "us", "ns")
_SCALARS = {bool: "a bool", int: "a number", float: "a number"}
_CELL_BYTES = 40


class Piece(NamedTuple):
    """Some rows of one column."""

    kind: str
    arrays: Sequence[Array] = ()
    #: What the kind needs besides arrays: a width, an Arrow type, a row count or the values.
    rest: Any = None
    nulls: Array | None = None
    #: The rows that cannot be read, each with the reason.
    bad: Sequence[tuple[int, str]] = ()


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
    return [data, indices.astype(np.int32), matrix.indptr.astype(np.int64)]


def _time_piece(values: Array) -> Piece:
    unit, step = np.datetime_data(values.dtype)
    if unit in ("ps", "fs", "as") or (values.dtype.kind == "m" and unit in ("Y", "M")):
        raise ValueError(f"no column holds {values.dtype}; convert it to one of {_TIME_UNITS}")
    if unit not in _TIME_UNITS or step != 1:
        unit = unit if unit in _TIME_UNITS else "s"
        values = values.astype(f"{values.dtype.kind}8[{unit}]")
    arrow_type = f"{'Timestamp' if values.dtype.kind == 'M' else 'Duration'}({unit})"
    return Piece("time", [values.view(np.int64)], arrow_type, np.isnat(values))


def piece_from_arrays(values: Any) -> Piece | None:
    """The piece for rows that are already arrays, or `None` if they must be taken one by one."""
    if isinstance(values, Ragged):
        return Piece("ragged", [as_array(values.values), values.offsets.astype(np.int64)])
    if is_sparse(values):
        return Piece("sparse", _csr_arrays(values), values.shape[-1])
    if not hasattr(values, "__array__"):
        return None
    array = as_array(values)
    if array.dtype.kind in "mM" and array.ndim == 1:
        is_masked = isinstance(values, np.ma.MaskedArray)
        return _time_piece(as_array(values.filled(array.dtype.type("NaT"))) if is_masked else array)
    if array.dtype.kind in "OSTU":
        return None
    if array.dtype not in _NUMERIC_DTYPES:
        raise ValueError(f"no column holds {array.dtype}")
    if array.dtype == bool:
        # A view of other bytes as bools may hold any value, and a cache holds 0 or 1.
        array = array.view(np.uint8) != 0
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


def _may_have_rounded(array: Array) -> bool:
    return array.dtype == np.float64 and bool((np.abs(array) >= _MAX_EXACT_INTEGER).any())


def _lost_precision(array: Array, values: Any) -> bool:
    """Whether the conversion changed any value. Python compares an int with a float exactly."""
    return bool(((array.astype(object) != np.array(values, object)) & (array == array)).any())


def _classify(value: Any) -> tuple[str, Any]:
    """A value's kind, and a copy of it, since a generator may reuse the object that it gave."""
    if isinstance(value, str):
        if not value.isascii():
            value.encode()
        return "text", value
    if isinstance(value, bytes | bytearray | memoryview):
        return "bytes", bytes(value)
    value = from_torch(value)
    if is_sparse(value):
        if len(value.shape) == 2 and value.shape[0] != 1:
            raise ValueError(f"a sparse row is one row, not {value.shape[0]}")
        return f"a sparse row of width {value.shape[-1]}", [it.copy() for it in _csr_arrays(value)]
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.timezone.utc).replace(tzinfo=None)
    if isinstance(value, datetime.date):
        value = value.to_numpy() if hasattr(value, "to_numpy") else np.datetime64(value, "us")
    elif isinstance(value, datetime.timedelta):
        value = value.to_numpy() if hasattr(value, "to_numpy") else np.timedelta64(value)
    elif isinstance(value, decimal.Decimal):
        value = float(value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        return f"a {value.dtype}", value
    is_list = isinstance(value, list | tuple | range)
    value = _fill_masked(value) if isinstance(value, np.ma.MaskedArray) else value
    try:
        array = as_array(value)
    except ValueError:
        raise ValueError("its inner lists differ in length") from None
    if array.dtype not in _NUMERIC_DTYPES:
        raise ValueError(f"no column holds {reprlib.repr(value)}")
    if is_list and _may_have_rounded(array) and _lost_precision(array, value):
        raise ValueError(f"no one type holds the numbers in {reprlib.repr(value)}")
    if array.ndim == 0:
        return "a bool" if array.dtype == bool else "a number", array[()]
    return "an array", array if is_list else array.copy()


class Cells:
    """Collects one column's values. The first decides the kind that the others must have."""

    def __init__(self) -> None:
        self._kind: str | None = None
        self._item_shape: tuple[int, ...] | None = None
        #: The lengths that its arrays have had; more than one makes it ragged.
        self._lengths: set[int] = set()
        self._values: list[Any] = []
        self._bad: dict[int, str] = {}

    def reject(self, problem: str) -> None:
        """Marks the latest row as bad."""
        self._bad.setdefault(len(self._values) - 1, problem)

    def add(self, value: Any) -> int:
        """Takes the next row's value, and returns about how many bytes that holds."""
        value = None if value is np.ma.masked else value
        kind = _SCALARS.get(type(value))
        if value is None or (kind is not None and kind == self._kind):
            self._values.append(value)
            return _CELL_BYTES
        try:
            kind, copied = (kind, value) if kind else _classify(value)
            self._check_kind(kind, copied)
        except ValueError as problem:
            self._values.append(None)
            self.reject(str(problem))
            return _CELL_BYTES
        self._values.append(copied)
        if isinstance(copied, str | bytes):
            return _CELL_BYTES + len(copied)
        return 3 * _CELL_BYTES + int(
            copied[0].nbytes * 2 if type(copied) is list else _nbytes(copied)
        )

    def _check_kind(self, kind: str, value: Any) -> None:
        self._kind = self._kind or kind
        if kind != self._kind:
            raise ValueError(f"{reprlib.repr(value)} is {kind}, but the first row has {self._kind}")
        if kind == "an array":
            if len(value) and self._item_shape not in (None, value.shape[1:]):
                raise ValueError(
                    f"its shape is {value.shape}, but the first row's is "
                    f"{('n', *(self._item_shape or ()))}, and only the first axis may vary"
                )
            self._item_shape = value.shape[1:] if len(value) else self._item_shape
            if len(self._lengths) < 2:
                self._lengths.add(len(value))

    def take(self) -> Piece:
        """The rows that were added since the last call."""
        values, self._values, kind = self._values, [], self._kind or ""
        if kind in ("a bool", "a number", "an array"):
            piece = self._arrays(values) if kind == "an array" else self._scalars(values)
        elif kind in ("text", "bytes"):
            blank = "" if kind == "text" else b""
            piece = Piece(kind, rest=[blank if it is None else it for it in values])
        elif kind.startswith("a sparse"):
            piece = self._sparse(values, int(kind.split()[-1]))
        else:
            piece = _time_piece(np.array(values, kind.removeprefix("a "))) if kind else None
        bad, self._bad = sorted(self._bad.items()), {}
        if piece is None:
            return Piece("null", rest=len(values), bad=bad)
        nulls = np.array([it is None for it in values], bool)
        return piece._replace(nulls=nulls if piece.nulls is None else piece.nulls, bad=bad)

    def _concatenate(self, rows: dict[int, Array]) -> Array:
        """Concatenates rows in one common type, and marks as bad any that it cannot hold."""
        dtypes = {array.dtype for array in rows.values()}
        if len(dtypes) == 1:
            return np.concatenate(list(rows.values()))
        common = np.result_type(*(np.float32 if it.names else it for it in dtypes))
        if common.kind == "f" and all(it.kind in "biu" for it in dtypes):
            common = np.dtype(np.uint64)
        joined = []
        for row, array in rows.items():
            joined.append(widen_bf16(array).astype(common))
            if array.dtype.kind in "iu" and _lost_precision(joined[-1], array.tolist()):
                self._bad[row] = f"{common}, which other rows need, cannot hold it exactly"
        return np.concatenate(joined)

    def _scalars(self, values: list[Any]) -> Piece | None:
        rows = [row for row, value in enumerate(values) if value is not None]
        non_null = np.array([values[row] for row in rows])
        if non_null.dtype not in _NUMERIC_DTYPES or _may_have_rounded(non_null):
            each = {row: np.array([values[row]]) for row in rows}
            for row in [row for row, array in each.items() if array.dtype == object]:
                self._bad[row] = "the integer does not fit 64 bits"
                del each[row]
            rows = list(each)
            non_null = self._concatenate(each) if each else non_null
        if not rows:
            return None
        array = np.zeros(len(values), non_null.dtype)
        array[rows] = non_null
        return Piece("tensor", [array])

    def _arrays(self, values: list[Any]) -> Piece | None:
        rows = {row: array for row, array in enumerate(values) if array is not None and len(array)}
        if not rows:
            return Piece("empty", rest=len(values)) if 0 in self._lengths else None
        items = self._concatenate(rows)
        if len(self._lengths) > 1:
            return Piece("ragged", [items, _offsets(values)])
        array = items.reshape(len(rows), *self._lengths, *items.shape[1:])
        if len(rows) < len(values):
            non_null, array = array, np.zeros((len(values), *array.shape[1:]), array.dtype)
            array[list(rows)] = non_null
        return Piece("tensor", [array])

    def _sparse(self, values: list[Any], width: int) -> Piece | None:
        rows = {row: csr for row, csr in enumerate(values) if csr is not None}
        if not rows:
            return None
        data = self._concatenate({row: csr[0] for row, csr in rows.items()})
        indices = np.concatenate([csr[1] for csr in rows.values()])
        return Piece("sparse", [data, indices, _offsets([it and it[0] for it in values])], width)


def _nbytes(value: Any) -> int:
    return int(getattr(value, "nbytes", 0))


def _offsets(rows: list[Any]) -> Array:
    return np.cumsum([0, *(0 if row is None else len(row) for row in rows)], dtype=np.int64)
