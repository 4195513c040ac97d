"""Transforms, which a loader compiles once and runs inside its gather.

Arithmetic gives float64 for a float64 column and float32 for any other.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._dtypes import dtype_name


class Transform:
    """One step in a column's list of transforms."""

    def __init__(self, arguments: Any = None) -> None:
        self._arguments = arguments

    @property
    def _spec(self) -> Any:
        name = type(self).__name__
        return name if self._arguments is None else {name: self._arguments}

    def __repr__(self) -> str:
        if isinstance(self._arguments, dict):
            shown = ", ".join(f"{name}={value!r}" for name, value in self._arguments.items())
        else:
            shown = "" if self._arguments is None else repr(self._arguments)
        return f"{type(self).__name__}({shown})"


class _Plain(Transform):
    def __init__(self) -> None:
        super().__init__()


def _numbers(values: ArrayLike) -> list[float]:
    return list(map(float, np.ravel(values)))


class ZeroToOne(_Plain):
    """`x / 255`."""


class NegOneToOne(_Plain):
    """`x / 127.5 - 1`, which takes 0 to -1 and 255 to 1."""


class Normalize(Transform):
    """`(x - mean) / std`, with one number for all elements or one for each channel or field.

    A `std` of zero counts as one, so a constant field becomes 0 instead of NaN.
    """

    def __init__(self, mean: ArrayLike, std: ArrayLike) -> None:
        super().__init__({"mean": _numbers(mean), "std": _numbers(std)})


class Cast(Transform):
    """Converts to another element type. A value that an integer type cannot hold is an error."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype_name(dtype))


class FillNaN(Transform):
    """Replaces NaN by `value`."""

    def __init__(self, value: float = 0.0) -> None:
        super().__init__(float(value))


class Flatten(_Plain):
    """Gives each row one axis."""


class OneHot(Transform):
    """Turns each class id into `num_classes` float32 values: a one among zeros."""

    def __init__(self, num_classes: int) -> None:
        super().__init__(num_classes)


class ToDense(_Plain):
    """Turns sparse rows into a tensor."""
