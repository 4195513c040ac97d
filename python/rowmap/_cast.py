"""What the arguments of `Tensor.to` mean for a whole batch."""

from __future__ import annotations

from itertools import chain
from typing import Any

import torch
from torch.utils._pytree import tree_map

_AXES = {torch.channels_last: 4, torch.channels_last_3d: 5}
_SCALARS = frozenset({str, bytes, bool, int, float, type(None)})
_SCALARS_AND_CONTAINERS = _SCALARS | {list, tuple, dict}


def _kind(dtype: torch.dtype) -> str:
    if dtype.is_floating_point or dtype.is_complex:
        return "float"
    return "bool" if dtype == torch.bool else "integer"


def _is_plain(values: list[Any]) -> bool:
    """Whether it has nothing to move, like text or nested rows. It goes a whole level at a time."""
    while not (types := set(map(type, values))) <= _SCALARS:
        if not types <= _SCALARS_AND_CONTAINERS:
            return False
        inner = [
            it.values() if type(it) is dict else it for it in values if type(it) not in _SCALARS
        ]
        values = list(chain.from_iterable(inner))
    return True


class Cast:
    """A move and a cast. A dtype or memory format applies only to the tensors that it suits."""

    def __init__(self, *args: Any, **options: Any) -> None:
        if "tensor" in options or "other" in options:
            args = (options.pop("tensor" if "tensor" in options else "other"), *args)
        flags = [it for it in args if isinstance(it, bool)]
        given = list(zip(("non_blocking", "copy"), flags, strict=False))
        for it in args:
            if isinstance(it, torch.Tensor):
                given += [("device", it.device), ("dtype", it.dtype)]
            elif isinstance(it, torch.dtype):
                given.append(("dtype", it))
            elif it is not None and not isinstance(it, bool):
                given.append(("device", it))
        for name, value in given:
            if name in options:
                raise TypeError(f"to() got two values for {name}: {options[name]} and {value}")
            options[name] = value
        self._dtype = options.pop("dtype", None)
        if not isinstance(self._dtype, torch.dtype | None):
            raise TypeError(f"to() takes a dtype such as torch.float16, not {self._dtype!r}")
        self._format = options.pop("memory_format", None)
        self._options = options

    def move(self, tensor: Any) -> Any:
        """The move alone, for offsets and masks."""
        return tensor.to(**self._options) if isinstance(tensor, torch.Tensor) else tensor

    def __call__(self, values: Any) -> Any:
        if isinstance(values, torch.Tensor):
            return values.to(**self._options, **self._suited(values))
        if callable(getattr(values, "to", None)):
            return self._delegate(values)
        if isinstance(values, list) and _is_plain(values):
            return values
        if isinstance(values, list | tuple | dict):
            return tree_map(
                lambda it: it if it is values else self(it),
                values,
                is_leaf=lambda it: hasattr(it, "to"),
            )
        return values

    def _suited(self, tensor: torch.Tensor) -> dict[str, Any]:
        suited = {}
        if self._dtype is not None and _kind(self._dtype) == _kind(tensor.dtype):
            suited["dtype"] = self._dtype
        is_dense = tensor.layout == torch.strided
        if self._format and is_dense and _AXES.get(self._format, tensor.dim()) == tensor.dim():
            suited["memory_format"] = self._format
        return suited

    def _delegate(self, values: Any) -> Any:
        """Our own values take the whole cast. Another library's are only moved."""
        if hasattr(type(values), "_cast"):
            return values._cast(self)
        device = self._options.get("device")
        if device is None:
            return values
        wait = {"non_blocking": True} if self._options.get("non_blocking") else {}
        return values.to(device=device, **wait)
