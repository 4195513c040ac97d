"""Comparing columns as NumPy compares arrays, with false for a null."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

import numpy as np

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
    classes: tuple[str, ...] = ()
    is_column: bool = False


def column_operand(
    name: str, kind: str, values: Array, nulls: Array | None, classes: Sequence[str]
) -> Operand:
    label, holds = f"the column {name!r}", kind if kind in ("text", "bytes") else "numbers"
    present: Any = True if nulls is None else ~nulls.reshape(-1, *[1] * (values.ndim - 1))
    if holds != "numbers":
        values = np.where(present, values, _blank(holds))
    return Operand(label, holds, widen_bf16(values), present, tuple(classes), is_column=True)


def is_operand(side: Any) -> bool:
    """Whether a comparison with it can be meant row by row. Any other object is just unequal."""
    return side is None or isinstance(side, Number | Sequence | Set) or hasattr(side, "__array__")


def value_operand(value: Any) -> Operand:
    label = f"{value!r:.40}"
    if value is None:
        raise UsageError("a null compares as false; ds[:].nulls has each nullable column's mask")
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
    if len(named) == 2 and left.classes != right.classes:
        if comparison not in (operator.eq, operator.ne):
            raise UsageError("class names compare only by == and !=; use their ids for an order")
        left, right = (
            (left, _as_ids(right, left)) if left.classes else (_as_ids(left, right), right)
        )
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


def _as_ids(side: Operand, column: Operand) -> Operand:
    """Names, or ids of other classes, as a column's ids. Any other becomes NaN, equal to none."""
    ids: dict[Any, float] = {name: number for number, name in enumerate(column.classes)}
    if side.classes:
        ids = {number: ids.get(name, np.nan) for number, name in enumerate(side.classes)}
    found = [ids.get(it, np.nan) for it in side.values.ravel().tolist()]
    values = np.array(found, np.float64).reshape(side.values.shape)
    if not side.is_column and (unknown := side.values[np.isnan(values) & side.present]).size:
        classes = ", ".join(map(repr, column.classes[:10])) + ", …" * (len(column.classes) > 10)
        raise UsageError(f"{column.label} has no class {unknown[0]!r}; it has {classes}")
    return replace(side, holds="numbers", values=values)
