"""The base classes of transforms, which turn arguments into what the native module takes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import Any

import numpy as np

from ._errors import OptionError

Ints = int | Sequence[int]
Floats = float | Sequence[float]
#: A name in any letter case, or a member of one of torchvision's enums.
Name = str | Enum

_USAGE = 'give each column a list from rowmap.transforms, such as {"data": [ZeroToOne()]}'
#: What does the work of torchvision's steps that have no twin of the same name.
_OTHER_NAMES = {
    "ToTensor": "ChannelsFirst() and ZeroToOne()",
    **dict.fromkeys(["ToImage", "PILToTensor"], "ChannelsFirst()"),
    **dict.fromkeys(["ToDtype", "ConvertImageDtype"], "ZeroToOne() or Cast"),
    **dict.fromkeys(["ClampBoundingBoxes", "SanitizeBoundingBoxes"], "Follow with boxes"),
    "RGB": "Decode()",
}
AS_LAMBDA = "put ChannelsFirst() and then Lambda(lambda image: step(torch.from_numpy(image)))"
#: The steps of torchvision v2 that work on NumPy arrays.
_TAKE_ARRAYS = ("Lambda", "ToImage", "ToPILImage", "ToTensor")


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
        return enum_name(value)
    if name == "size" and np.shape(value) == (1,):
        value = value[0]
    return np.asarray(value).tolist()


def enum_name(value: Name) -> str:
    return str(getattr(value, "name", value)).lower().replace("_", "-")


def specs(steps: Any) -> list[Any]:
    """One step or a list of them, as the native module takes it."""
    is_list = isinstance(steps, Iterable) and not isinstance(steps, str)
    return [_spec(step) for step in (steps if is_list else [steps])]


def _spec(step: Any) -> Any:
    if isinstance(step, Transform):
        return step._spec
    kind = step if isinstance(step, type) else type(step)
    name, twins = kind.__name__, {it.__name__ for it in _subclasses(Transform)}
    if name in ("MixUp", "CutMix"):
        raise TypeError(f"{name} mixes whole batches, so give the loader apply=T.{name}(...)")
    if issubclass(kind, Transform):
        raise TypeError(f"give {name}(), and not the class; {_USAGE}")
    if not kind.__module__.startswith("torchvision."):
        raise TypeError(f"{_USAGE}; a function of your own goes in Lambda(function)")
    if name in twins or name in _OTHER_NAMES:
        twin = _OTHER_NAMES.get(name, name)
        raise TypeError(f"this {name} is torchvision's; use {twin} from rowmap.transforms")
    raise TypeError(
        f"this {name} is torchvision's, and rowmap.transforms has no twin of it; {AS_LAMBDA}"
    )


def refuse_if_blind_to_arrays(function: Any, place: str, way_out: str) -> None:
    """Most steps of torchvision v2 return a NumPy array as it is, with no error."""
    while type(function).__module__.startswith("torchvision."):
        kind = type(function)
        if kind.__name__ == "Compose" and function.transforms:
            function = function.transforms[0]
        elif ".v2." in kind.__module__ and kind.__name__ not in _TAKE_ARRAYS:
            raise OptionError(
                f"{place}: torchvision's {kind.__name__} does not work on NumPy arrays; {way_out}"
            )
        else:
            return


def _subclasses(base: type[Transform]) -> Iterator[type[Transform]]:
    for kind in base.__subclasses__():
        yield kind
        yield from _subclasses(kind)


def flat_list(values: Any) -> list[Any]:
    return [0] if values is None else list(np.ravel(values))
