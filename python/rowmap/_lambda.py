"""A user's function as a step in a column's list."""

from __future__ import annotations

import atexit
import importlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _native
from ._dtypes import as_array, bfloat16
from ._errors import OptionError
from ._transform import AS_LAMBDA, Transform, refuse_if_blind_to_arrays

atexit.register(_native.end_lambda_calls)
os.register_at_fork(
    before=_native.pause_lambda_calls,
    after_in_parent=lambda: _native.resume_lambda_calls(False),
    after_in_child=lambda: _native.resume_lambda_calls(True),
)


class Lambda(Transform):
    """Calls `function` on each row's value, on the loader's threads. A null row is left null.

    The value is an array, a number, text, bytes or a nested row. An image file comes as bytes,
    unless `Decode` or another step is before this one. The function returns an array, a number,
    text or bytes, or anything that NumPy reads as an array. If it raises, the row is a bad row.

    Args:
        random: Whether to call `function(value, rng)`. That NumPy generator depends only on the
            loader's seed, the epoch, the row's position in it and the step's place in its list.
        ragged: Whether the arrays make a `Ragged`, and so may differ in their first axis. They also
            may if `PadSequence` follows.
    """

    def __init__(
        self, function: Callable[..., Any], *, random: bool = False, ragged: bool = False
    ) -> None:
        if not callable(function):
            raise OptionError(f"Lambda takes a function, not {type(function).__name__}")
        refuse_if_blind_to_arrays(function, "Lambda", AS_LAMBDA)
        super().__init__({"function": function, "random": bool(random), "ragged": bool(ragged)})

    @property
    def _spec(self) -> Any:
        from ._fingerprint import fingerprint

        function, random, ragged = self._arguments.values()
        if random:
            # A loader's thread must not be importing it when the program forks.
            importlib.import_module("numpy.random")
        options = _Options(ragged=ragged, fingerprint=f"{fingerprint(function)} {random}")
        options.call = self._call
        return {"Lambda": options}

    def _call(self, value: Any, seed: int) -> Any:
        function, random, _ = self._arguments.values()
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value[()]
        result = function(value, np.random.default_rng(seed)) if random else function(value)
        if isinstance(result, str | bytes):
            return result
        if isinstance(result, bytearray):
            return bytes(result)
        array = as_array(result)
        if array.dtype.kind not in "biuf" and array.dtype != bfloat16:
            raise TypeError(
                f"it returned {type(result).__name__}, and not an array of numbers, a number, text "
                "or bytes; the loader's apply can return anything"
            )
        return array


class _Options(dict[str, Any]):
    """What the native module reads of a `Lambda`, with the function that it cannot read."""

    call: Callable[[Any, int], Any]
