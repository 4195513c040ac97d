"""Rows that come from a program: a dict of columns, an iterable of rows, or an Arrow stream."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from . import _huggingface, _native
from ._dataset import Dataset
from ._errors import MismatchError, UsageError, counted
from ._options import Path
from ._pieces import Piece, column_piece, from_torch, is_sparse, members, plain_value
from ._values import Ragged, Sparse

#: About this much is converted at a time, which bounds memory.
_PIECE_BYTES = 8 << 20
_MAX_NESTING = 16
_SAMPLED_ROWS = 16
_SOURCES = "a path, a dict of arrays, an iterable of dicts (one a row) or an Arrow stream"


def ingest(source: Any, cache: Path, options: dict[str, Any]) -> tuple[_native.Dataset, list[str]]:
    """Returns the dataset and the warnings."""
    # A bad source should leave no folder behind, but one with a key may not even be looked at.
    write = None if "key" in options else _prepare_write(source, options)
    with contextlib.closing(_native.Writer(cache, options, plain_value)) as writer:
        if not writer.is_fresh():
            (write or _prepare_write(source, options))(writer)
        return writer.commit()


def _prepare_write(source: Any, options: dict[str, Any]) -> Callable[[_native.Writer], None]:
    """A function that writes the source. What can be checked without the cache is checked now."""
    if isinstance(source, Dataset):
        return lambda writer: writer.write_dataset(source._native)
    _huggingface.refuse_splits(source)
    if _huggingface.is_dataset(source):
        return lambda writer: _write_huggingface(writer, source, options)
    if _has_polars_nulls(source):
        source = source.to_dict()
    elif hasattr(source, "__arrow_c_stream__"):
        is_series = len(getattr(source, "shape", ())) == 1 or hasattr(type(source), "chunks")
        if not is_series:
            return lambda writer: writer.write_stream(source)
        source = {"data": source}
    is_array = is_sparse(source) or hasattr(source, "__array__")
    if is_array and getattr(source, "dtype", None) != np.dtype(object):
        source = source if members(source) is not None else {"data": source}
    if members(source) is not None:
        nulls = getattr(source, "nulls", {}) if isinstance(source, Mapping) else {}
        columns = {
            name: _Column(name, values, name in options.get("drop", ()), nulls.get(name))
            for name, values in _flatten(source).items()
        }
        count = _row_count(columns)
        return lambda writer: _write_columns(writer, columns, count)
    try:
        rows = iter(source)
    except TypeError:
        raise UsageError(f"a source is {_SOURCES}, not {type(source).__name__}") from None
    return lambda writer: _write_rows(writer, rows, options)


def _has_polars_nulls(frame: Any) -> bool:
    """polars gives a column of the type Null a buffer, which Arrow's C interface forbids."""
    polars = sys.modules.get("polars")
    is_frame = polars is not None and isinstance(frame, polars.DataFrame)
    return is_frame and any(_without_nulls(dtype) != dtype for dtype in frame.dtypes)


def _without_nulls(dtype: Any, replacement: str = "String") -> Any:
    """Replaces each Null in a polars type by the type that ingest gives an all-null field."""
    polars = sys.modules["polars"]
    if dtype == polars.List:
        return polars.List(_without_nulls(dtype.inner, "Int64"))
    if dtype == polars.Array:
        return polars.Array(_without_nulls(dtype.inner, "Float64"), dtype.size)
    if dtype == polars.Struct:
        return polars.Struct(
            {it.name: _without_nulls(it.dtype, replacement) for it in dtype.fields}
        )
    return getattr(polars, replacement) if dtype == polars.Null else dtype


def _flatten(value: Any, prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """The columns in nested dicts of columns, by their dotted names."""
    if depth > _MAX_NESTING:
        raise UsageError(f"dicts are nested more than {_MAX_NESTING} deep, at {prefix!r}")
    flat: dict[str, Any] = {}
    for key, member in (members(value) or {}).items():
        name = f"{prefix}{key}"
        is_column = members(member) is None
        inner = {name: member} if is_column else _flatten(member, f"{name}.", depth + 1)
        for leaf, leaf_value in inner.items():
            if leaf in flat:
                raise UsageError(f"two columns are named {leaf!r}")
            flat[leaf] = leaf_value
    return flat


class _Column:
    """One column of a source that is a dict of columns."""

    def __init__(self, name: str, values: Any, is_dropped: bool, nulls: Any) -> None:
        try:
            values = from_torch(values)
        except ValueError as problem:
            raise UsageError(f"{name!r}: {problem}") from None
        shape = getattr(values, "shape", None)
        is_sequence = hasattr(values, "__len__") and hasattr(values, "__getitem__")
        if shape == () or isinstance(values, str | bytes) or not (is_sequence or is_sparse(values)):
            kind = type(values).__name__
            raise UsageError(f"{name!r} must have a value for each row, and is one {kind}")
        self.rows: int = shape[0] if shape else len(values)
        if is_sparse(values) and len(values.shape) != 2:
            raise UsageError(f"{name!r} must be a sparse matrix of rows, not of shape {shape}")
        self._values = values.tocsr() if hasattr(values, "tocsr") else values
        self._name, self._is_dropped, self._nulls = name, is_dropped, nulls

    def row_bytes(self, writer: _native.Writer) -> float:
        """About the size of a row."""
        values = self._values
        if is_sparse(values) or isinstance(values, Ragged):
            items = values.values if isinstance(values, Ragged) else values.data
            return 8 + 2 * float(items.nbytes) / max(self.rows, 1)
        if isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object):
            values = getattr(values, "iloc", values)
            rows = range(0, self.rows, 1 + self.rows // _SAMPLED_ROWS)
            return float(sum(writer.memory(self._name, values[it]) for it in rows)) / max(
                len(rows), 1
            )
        return 8 * float(np.prod(getattr(values, "shape", (0, 1024))[1:]))

    def piece(self, start: int, end: int) -> Piece:
        """Converts the rows from `start` to `end`."""
        if self._is_dropped or str(getattr(self._values, "dtype", "")) == "Null":
            return Piece("null", rest=end - start)
        values = _slice(self._values, start, end)
        if hasattr(values, "iloc"):
            is_plain = isinstance(values.dtype, np.dtype) and values.dtype != object
            values = values.to_numpy() if is_plain else values.to_numpy(object, na_value=None)
        elif hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
            return Piece("arrow", rest=_one_chunk(values))
        try:
            piece = column_piece(values)
        except ValueError as problem:
            raise UsageError(f"{self._name!r}: {problem}; leave it out with drop=") from None
        return piece if self._nulls is None else piece._replace(nulls=self._nulls[start:end])


def _slice(values: Any, start: int, end: int) -> Any:
    if isinstance(values, Ragged):
        ends = values.offsets[start : end + 1]
        return Ragged(values.values[ends[0] : ends[-1]], ends - ends[0])
    if isinstance(values, Sparse):
        ends = values.indptr[start : end + 1]
        entries, shape = slice(ends[0], ends[-1]), (end - start, values.shape[-1])
        return Sparse(values.data[entries], values.indices[entries], ends - ends[0], shape)
    return getattr(values, "iloc", values)[start:end]


def _one_chunk(values: Any) -> Any:
    """A polars or pyarrow column as a stream of one array."""
    if hasattr(values, "rechunk"):
        return values.cast(_without_nulls(values.dtype)).rechunk()
    pyarrow = sys.modules["pyarrow"]
    return pyarrow.chunked_array([pyarrow.chunked_array(values).combine_chunks()])


def _row_count(columns: dict[str, _Column]) -> int:
    if not columns:
        raise UsageError("the dict has no column")
    (first, count), *others = ((name, column.rows) for name, column in columns.items())
    for name, rows in others:
        if rows != count:
            raise MismatchError(f"{name!r} has {counted(rows, 'row')}, but {first!r} has {count}")
    return count


def _write_columns(writer: _native.Writer, columns: dict[str, _Column], count: int) -> None:
    row_bytes = sum(column.row_bytes(writer) for column in columns.values())
    step = 1 + int(_PIECE_BYTES / max(1, row_bytes))
    for start in range(0, max(count, 1), step):
        end = min(start + step, count)
        writer.write([(name, column.piece(start, end)) for name, column in columns.items()])


def _write_rows(writer: _native.Writer, rows: Iterator[Any], options: dict[str, Any]) -> None:
    for number, row in enumerate(rows):
        if type(row) is dict:
            writer.write_row(row, _PIECE_BYTES)
        elif _has_polars_nulls(row):
            _prepare_write(row, options)(writer)
        elif hasattr(row, "__arrow_c_stream__"):
            writer.write_stream(row)
        elif (parts := members(row)) is not None:
            writer.write_row(dict(parts.items()), _PIECE_BYTES)
        else:
            kind = type(row).__name__
            raise UsageError(f"a source is {_SOURCES}, and its row {number} is {kind}")


def _write_huggingface(writer: _native.Writer, dataset: Any, options: dict[str, Any]) -> None:
    writer.name_classes(_huggingface.metadata(dataset))
    if _huggingface.gives_stored_values(dataset):
        for piece in _huggingface.pieces(dataset, options, writer.earlier_kinds(), _PIECE_BYTES):
            writer.write(piece)
    else:
        _write_rows(writer, _huggingface.formatted_rows(dataset, _PIECE_BYTES), options)
