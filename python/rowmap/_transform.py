"""The base classes of transforms, which turn arguments into what the native module takes."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

Ints = int | Sequence[int]
Floats = float | Sequence[float]
#: A name in any letter case, or a member of one of torchvision's enums.
Name = str | Enum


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


class NoArguments(Transform):
    def __init__(self) -> None:
        super().__init__()


class ImageTransform(Transform):
    def __init__(self, **arguments: Any) -> None:
        super().__init__({name: _native_argument(name, value) for name, value in arguments.items()})


def _native_argument(name: str, value: Any) -> Any:
    """Converts an argument from any form that torchvision accepts to the native module's."""
    if name in ("interpolation", "mode", "padding_mode", "policy"):
        return str(getattr(value, "name", value)).lower().replace("_", "-")
    if name == "size" and np.shape(value) == (1,):
        value = value[0]
    return np.asarray(value).tolist()


def flat_list(values: Any) -> list[Any]:
    return [0] if values is None else list(np.ravel(values))
