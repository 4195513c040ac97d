"""Comparing columns as NumPy compares arrays, with false for a null."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

import numpy as np

from . import _native
from ._dtypes import Array, as_array, widen_bf16
from ._errors import UsageError

Comparison = Callable[[Any, Any], Any]

#: The operator that each of NumPy's comparisons stands for.
COMPARISONS: dict[np.ufunc, Comparison] = {
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
}


@dataclass
class Classes:
    """The classes of a column, which stay in the native module since they may be many."""

    dataset: _native.Dataset
    column: str

    def names(self) -> list[str]:
        return self.dataset.classes_of(self.column)

    def ids(self, names: list[str]) -> list[float]:
        """Each name's id, or NaN if it is no class."""
        return self.dataset.class_ids(self.column, names)


@dataclass
class Operand:
    """One side of a comparison.

    Attributes:
        label: What to call it in a message.
        holds: `"numbers"`, `"text"` or `"bytes"`.
        values: An array, or a Python number, which NumPy compares in the other side's type.
        present: False where a value is null. It broadcasts to `values`.
        classes: The names that its numbers stand for.
        is_column: Whether a dataset holds the values, so that no name among them is a slip.
    """

    label: str
    holds: str
    values: Any
    present: Any = True
    classes: Classes | None = None
    is_column: bool = False


def column_operand(
    dataset: _native.Dataset, name: str, kind: str, values: Array, nulls: Array | None
) -> Operand:
    classes = Classes(dataset, name) if dataset.class_count(name) else None
    label, holds = f"the column {name!r}", kind if kind in ("text", "bytes") else "numbers"
    present: Any = True if nulls is None else ~nulls.reshape(-1, *[1] * (values.ndim - 1))
    if holds != "numbers":
        values = np.where(present, values, _blank(holds))
    return Operand(label, holds, widen_bf16(values), present, classes, is_column=True)


def is_operand(side: Any) -> bool:
    """Whether a comparison with it can be meant row by row. Any other object is just unequal."""
    return isinstance(side, Number | Sequence | Set) or hasattr(side, "__array__")


def value_operand(value: Any) -> Operand:
    label = f"{value!r:.40}"
    if isinstance(value, Number):
        return Operand(label, "numbers", value)
    if isinstance(value, Set):
        raise UsageError("a column does not compare with a set; join comparisons with |")
    # NumPy's own strings lose their last zero bytes, and would turn a number among them into text.
    values = np.array(value, object) if isinstance(value, Sequence) else as_array(value)
    if values.dtype.kind not in "OUST":
        return Operand(label, "numbers", widen_bf16(values))
    values = values.astype(object)
    present = np.not_equal(values, np.array(None))
    for holds, kind in ("text", str), ("bytes", bytes):
        if all(isinstance(it, kind) for it in values[present]):
            return Operand(label, holds, np.where(present, values, _blank(holds)), present)
    numbers = np.array(np.where(present, values, 0).tolist())
    if numbers.dtype.kind not in "biuf":
        raise UsageError(f"a column compares with numbers, text or bytes, and not with {label}")
    return Operand(label, "numbers", numbers, present)


def _blank(holds: str) -> Array:
    return np.array("" if holds == "text" else b"", object)


def compare(comparison: Comparison, left: Operand, right: Operand) -> Array:
    """A mask. Class ids compare with text, and with ids of other classes, by their names."""
    named = [it for it in (left, right) if it.classes or it.holds == "text"]
    classes = left.classes or right.classes
    if len(named) == 2 and classes and not _have_same_classes(left, right):
        if comparison not in (operator.eq, operator.ne):
            raise UsageError("class names compare only by == and !=; use their ids for an order")
        if left.classes:
            right = _as_ids(right, classes, left.label)
        else:
            left = _as_ids(left, classes, right.label)
    if left.holds != right.holds:
        sides = f"{left.label} ({left.holds}) with {right.label} ({right.holds})"
        raise UsageError(f"cannot compare {sides}; give both sides the same kind of value")
    try:
        np.broadcast_shapes(np.shape(left.values), np.shape(right.values))
    except ValueError:
        sides = " with ".join(f"{it.label} of shape {it.values.shape}" for it in (left, right))
        raise UsageError(f"cannot compare {sides}") from None
    mask: Array = comparison(left.values, right.values) & left.present & right.present
    return mask


def _have_same_classes(left: Operand, right: Operand) -> bool:
    return bool(left.classes and right.classes and left.classes.names() == right.classes.names())


def _as_ids(side: Operand, classes: Classes, label: str) -> Operand:
    """Names, or ids of other classes, as ids of `classes`. Any other becomes NaN, equal to none."""
    keys = side.values.ravel().tolist()
    if side.classes:
        ids = dict(enumerate(classes.ids(side.classes.names())))
    else:
        names = list(set(keys))
        ids = dict(zip(names, classes.ids(names), strict=True))
    values = np.array([ids.get(it, np.nan) for it in keys], np.float64).reshape(side.values.shape)
    if not side.is_column and (unknown := side.values[np.isnan(values) & side.present]).size:
        names = classes.names()
        shown = ", ".join(map(repr, names[:10])) + ", …" * (len(names) > 10)
        raise UsageError(f"{label} has no class {unknown[0]!r}; it has {shown}")
    return replace(side, holds="numbers", values=values)
