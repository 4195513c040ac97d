"""Element types, and arrays in the form that the native module takes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._errors import OptionError, OutOfRangeError, counted

Array = np.ndarray[tuple[Any, ...], np.dtype[Any]]

bfloat16: np.dtype[Any] = np.dtype([("bfloat16", "<u2")])
"""NumPy has no bf16, so such an array holds the bits in one field, which no arithmetic accepts."""

NUMPY: dict[str, np.dtype[Any]] = {
    "f32": np.dtype("f4"),
    "i64": np.dtype("i8"),
    "u8": np.dtype("u1"),
    "i32": np.dtype("i4"),
    "f64": np.dtype("f8"),
    "f16": np.dtype("f2"),
    "bf16": bfloat16,
    "bool": np.dtype("?"),
    "i8": np.dtype("i1"),
    "u16": np.dtype("u2"),
    "i16": np.dtype("i2"),
    "u32": np.dtype("u4"),
    "u64": np.dtype("u8"),
}


def as_fill(fill: Any, what: str) -> float:
    """The value that pads a row, as the float that the native module takes."""
    number = np.asarray(fill)
    if number.ndim or number.dtype.kind not in "biuf":
        hint = "; a tokenizer with no pad_token_id needs another id" if fill is None else ""
        raise OptionError(f"{what} is one number, not {fill!r}{hint}")
    if number.dtype.kind != "f" and float(number) != int(number):
        raise OptionError(f"{what} would be rounded; give a number between -2^53 and 2^53")
    return float(number)


def dtype_name(dtype: Any) -> str:
    """The name of a NumPy or torch type. A string is rowmap's name (`u8`) or NumPy's (`uint8`)."""
    if isinstance(dtype, str):
        return dtype
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    return "bf16" if np.dtype(dtype) == bfloat16 else str(np.dtype(dtype).name)


def as_array(values: Any) -> Array:
    """A contiguous array in native byte order. An array or CPU tensor that is one is not copied."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if str(values.dtype) == "torch.bfloat16":
            import torch

            values = values.contiguous().view(torch.int16).numpy().view(bfloat16)
    array = np.asarray(values, order="C")
    # A type's `name` is slow to make.
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        return array.view(bfloat16)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_ml_dtype(values: Array) -> Array:
    """bf16 as the type that JAX and Keras use, over the same memory. Any other stays as it is."""
    if values.dtype != bfloat16:
        return values
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return values.view(dtype)


def widen_bf16(values: Array) -> Array:
    """bf16 as float32, whose upper half its bits are. Any other type stays as it is."""
    if values.dtype != bfloat16:
        return values
    return (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def as_row_numbers(indices: Any, count: int) -> Array:
    """Row numbers, from a sequence of them or from a mask over all `count` rows."""
    if isinstance(indices, range) and indices:
        # NumPy would make a Python number of each.
        first, last = indices[0], indices[-1]
        if outside := [row for row in (first, last) if not -count <= row < count]:
            raise OutOfRangeError(f"row {outside[0]} is out of range for {counted(count, 'row')}")
        step = indices.step if first != last else 1
        return np.arange(first, last + step, step, dtype=np.int64)
    rows = as_array(indices)
    if rows.dtype == bool and rows.shape == (count,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise OptionError(
            f"rows are chosen by a list of integers or a mask of {counted(count, 'bool')}, "
            f"not by {rows.dtype} of shape {rows.shape}"
        )
    if rows.dtype == np.uint64 and rows.size and rows.max() >= count:
        raise OutOfRangeError(f"row {rows.max()} is out of range for {counted(count, 'row')}")
    return rows.astype(np.int64, copy=False)
