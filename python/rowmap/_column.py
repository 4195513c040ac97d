"""A lazy column of a dataset."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, Protocol, overload

import numpy as np

from . import _native
from ._compare import (
    COMPARISONS,
    Comparison,
    Operand,
    column_operand,
    compare,
    is_operand,
    value_operand,
)
from ._describe import some_of
from ._dtypes import NUMPY, Array
from ._errors import UsageError, counted, warn


class _Rows(Protocol):
    """What a column asks of its dataset."""

    _native: _native.Dataset

    def __len__(self) -> int: ...
    def __getitem__(self, key: Any) -> Any: ...
    def __iter__(self) -> Iterator[dict[str, Any]]: ...
    def select(self, *columns: str) -> _Rows: ...


class _NoLengthsError(UsageError, AttributeError):
    """So that `hasattr(column, "lengths")` answers."""


class Column:
    """One column of a dataset. Nothing is read until it is indexed or given to `np.asarray`.

    It compares as an array does, with false for a null. A column of class ids also compares with
    their names.

    Attributes:
        name: Its name.
        kind: `"tensor"`, `"ragged"`, `"sparse"`, `"text"`, `"bytes"` or `"nested"`.
        dtype: The element type.
        row_shape: The shape of a tensor's row or of a ragged item; `(width,)` if it is sparse.
        layout: `"chw"` or `"hwc"`, if its rows are images of three dimensions.
        image: Whether its values are image files.
        nullable: Whether any row is null.
    """

    def __init__(self, dataset: _Rows, name: str) -> None:
        schema = dataset._native.column(name)
        self._parent = dataset
        self.name = name
        self.kind: Literal["tensor", "ragged", "sparse", "text", "bytes", "nested"] = schema["kind"]
        self.dtype = NUMPY[schema["dtype"]]
        self.row_shape: tuple[int, ...] = tuple(schema["shape"])
        self.layout: Literal["chw", "hwc"] | None = schema["layout"]
        self.image: bool = schema["image"]
        self.nullable: bool = schema["nullable"]

    @cached_property
    def fields(self) -> list[str]:
        """The names of the fields packed into a row, if they had names."""
        return self._parent._native.fields_of(self.name)

    @cached_property
    def classes(self) -> list[str]:
        """The names that its ids stand for."""
        return self._parent._native.classes_of(self.name)

    @cached_property
    def cardinalities(self) -> list[int]:
        """Each field's number of ids, with 0, and so the size of its embedding table.

        It is empty unless `pack_categorical`, `min_count` or `hash` made the column.
        """
        return _native.cardinalities(self._parent._native, self.name)

    @overload
    def encode(self, values: str | int | None, field: str | int | None = None) -> int: ...
    @overload
    def encode(
        self, values: list[Any] | tuple[Any, ...] | Array, field: str | int | None = None
    ) -> Array: ...
    @overload
    def encode(self, values: object, field: str | int | None = None) -> Any: ...
    def encode(self, values: Any, field: str | int | None = None) -> Any:
        """The int32 ids that ingest gives these values: 0 if missing, rare or unseen.

        Args:
            values: Text, whole numbers or `None`: one, or lists or an array of any shape.
            field: The name or place of the field that all the values belong to. Without it, the
                last axis runs over a packed column's fields, as in its rows.
        """
        given = np.asarray(values, dtype=object)
        fields, flat = self._fields_of(given, field), given.ravel().tolist()
        if not {str, int, float, type(None)}.issuperset(map(type, flat)):
            flat = [_plain(it) for it in flat]
        ids = _native.encode(self._parent._native, self.name, fields, flat)
        return ids.reshape(given.shape) if given.ndim else int(ids[0])

    @overload
    def decode(self, ids: int | np.integer[Any], field: str | int | None = None) -> str | None: ...
    @overload
    def decode(self, ids: object, field: str | int | None = None) -> Any: ...
    def decode(self, ids: Any, field: str | int | None = None) -> Any:
        """The text that each id stands for, or `None` for 0, in lists of the same shape.

        `field` is as for `encode`. The ids of `hash` lead back to no value.
        """
        given = np.asarray(ids)
        if given.size and given.dtype.kind not in "iu":
            raise UsageError(f"ids are integers, not {given.dtype}")
        fields, flat = self._fields_of(given, field), given.astype(np.int64).ravel()
        values = _native.decode(self._parent._native, self.name, fields, flat)
        return np.array(values, dtype=object).reshape(given.shape).tolist()

    def _fields_of(self, given: Array, field: str | int | None) -> list[int]:
        """The places of the fields that the elements of `given` belong to, in turn."""
        count = len(self.cardinalities)
        if not count or (field is None and count == 1 and not self.fields):
            return [0]
        if field is None:
            if given.shape[-1:] != (count,):
                raise UsageError(
                    f"a row of {self.name!r} has the shape ({count},), which {given.shape} does "
                    "not end with; give whole rows, or name one field with field="
                )
            return list(range(count))
        # A window of packed fields has only their places.
        names: list[Any] = self.fields or ([self.name] if count == 1 else list(range(count)))
        if isinstance(field, str) and field in names:
            return [names.index(field)]
        if isinstance(field, str) or not -count <= operator.index(field) < count:
            raise UsageError(f"{self.name!r} has no field {field!r}; it has {names}")
        return [operator.index(field) % count]

    @cached_property
    def nested_type(self) -> str | None:
        """The type of a nested column's rows, such as `"[{role: text, content: text}]"`."""
        nested = self._parent._native.nested_of(self.name)
        return nested[0] if nested else None

    @cached_property
    def nested_classes(self) -> dict[str, list[str]]:
        """The names that ids inside a nested column stand for, by their members' dotted paths."""
        nested = self._parent._native.nested_of(self.name)
        return dict(nested[1]) if nested else {}

    @cached_property
    def _view(self) -> _Rows:
        """A view with this column alone."""
        return self._parent.select(self.name)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the whole column, rows first."""
        return (len(self),) if self.kind == "ragged" else (len(self), *self.row_shape)

    @property
    def lengths(self) -> Array:
        """Each row's number of items if it is ragged, or of bytes if it is text or bytes.

        A null has none. An aligned store reads only the offsets.
        """
        try:
            return _native.lengths(self._parent._native, self.name)
        except UsageError as error:
            if self.kind in ("ragged", "text", "bytes"):
                raise
            raise _NoLengthsError(str(error)) from None

    def __len__(self) -> int:
        return len(self._parent)

    def __getitem__(self, rows: int | slice | Sequence[int] | Array) -> Any:
        return self._view[rows][self.name]

    def __iter__(self) -> Iterator[Any]:
        return (row[self.name] for row in self._view)

    def _read(self) -> tuple[Array, Array | None]:
        """All rows as one array, which may be read-only, and which of them are null."""
        rows = self._view[:]
        values = rows[self.name]
        if self.kind == "sparse":
            values = values.toarray()
        elif self.kind != "tensor":
            values = np.fromiter(values, dtype=object, count=len(self))
        return values, rows.nulls.get(self.name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        values, nulls = self._read()
        if self.kind == "tensor" and nulls is not None and nulls.any():
            warn([f"the nulls of {self.name!r} become 0 in an array; ds[:].nulls has their mask"])
        # Torch would wrap a read-only map as a writable tensor, and a write would segfault.
        skip_copy = copy is False or (not copy and values.flags.writeable)
        if skip_copy:
            return np.asarray(values, dtype)
        _native.require_memory(values.nbytes, f"a copy of the column {self.name!r}")
        return np.array(values, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy comes here for `array == column`, which would otherwise take a null for 0."""
        if any(isinstance(it, Column) for it in options.get("out", ())):
            return NotImplemented
        if isinstance(options.get("where"), Column):
            options["where"] = np.asarray(options["where"])
        if ufunc in COMPARISONS and method == "__call__" and all(it is not None for it in inputs):
            mask = _mask(COMPARISONS[ufunc], *inputs)
            return np.logical_and(mask, True, **options) if options else mask
        arrays = [np.asarray(it) if isinstance(it, Column) else it for it in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __eq__(self, other: object) -> Array:  # type: ignore[override]
        return _mask(operator.eq, self, other)

    def __ne__(self, other: object) -> Array:  # type: ignore[override]
        return _mask(operator.ne, self, other)

    def __lt__(self, other: object) -> Array:
        return _mask(operator.lt, self, other)

    def __le__(self, other: object) -> Array:
        return _mask(operator.le, self, other)

    def __gt__(self, other: object) -> Array:
        return _mask(operator.gt, self, other)

    def __ge__(self, other: object) -> Array:
        return _mask(operator.ge, self, other)

    # By identity, so a dict never has to compare two columns.
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        """Whether it has rows, as in release 1. That is seldom what `and`, `or` or `not` meant."""
        problem = f"the column {self.name!r} is true if it has rows, whatever their values"
        warn([f"{problem}; compare it, and join masks with & and |, or test len(column)"])
        return len(self) > 0

    def __repr__(self) -> str:
        element = "" if self.kind in ("text", "bytes") else f" of {self.dtype}"
        element = f" {self.nested_type}" if self.kind == "nested" else element
        parts = [repr(self.name), f"{self.kind}{element}", f"shape {self.shape}"]
        if self.image or self.layout:
            parts.append("image files" if self.image else f"{self.layout} images")
        if self.nullable:
            parts.append("may be null")
        for names, noun in (self.fields, ("field",)), (self.classes, ("class", "es")):
            if names:
                parts.append(f"{counted(len(names), *noun)}: {some_of(names, len(names), 5)}")
        return f"Column({', '.join(parts)})"


def _mask(comparison: Comparison, left: Any, right: Any) -> Array:
    if right is None:
        warn(["a column is never None; ds[:].nulls has each nullable column's mask"])
    if not (is_operand(left) and is_operand(right)):
        return NotImplemented  # type: ignore[no-any-return]
    return compare(comparison, _operand(left), _operand(right))


def _operand(side: Any) -> Operand:
    if not isinstance(side, Column):
        return value_operand(side)
    if side.kind == "ragged":
        raise UsageError(
            f"the rows of {side.name!r} are lists, which do not compare; try column.lengths, "
            "or column[:].padded()"
        )
    if side.kind == "nested":
        raise UsageError(
            f"the rows of {side.name!r} are nested, and do not compare; make a mask of a test of "
            "each, as in [len(row) > 2 for row in column]"
        )
    return column_operand(side._parent._native, side.name, side.kind, *side._read())


def _plain(value: Any) -> Any:
    """Python's own value for a NumPy scalar, and `None` for pandas' null."""
    if isinstance(value, np.number | np.bool_):
        return value.item()
    return None if type(value).__name__ == "NAType" else value
