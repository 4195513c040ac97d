"""Steps on whole batches, for a loader's `apply`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import numpy as np

from . import _native
from ._batch import Batch
from ._dtypes import Array, as_array, bfloat16
from ._errors import NoColumnError, OptionError, RowError

#: The labels' column by name, or a function that returns it from a batch.
LabelsGetter = str | Callable[[Batch], Any]
_Batch = TypeVar("_Batch", bound=Batch)


class _Mix:
    _cuts = False

    def __init__(self, labels_getter: LabelsGetter, **arguments: Any) -> None:
        self._labels_getter, self._arguments = labels_getter, arguments
        if not isinstance(labels_getter, str) and not callable(labels_getter):
            raise OptionError("labels_getter: give a column's name, or a function that returns it")
        # Mixing no rows checks the arguments now.
        no_labels = np.zeros((0,) if arguments["num_classes"] else (0, 1))
        _native.mix_rows(self._cuts, arguments, np.zeros((0, 1, 1)), no_labels, 0, 0)

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={it!r}" for name, it in self._arguments.items())
        return f"{type(self).__name__}({shown})"

    def __call__(self, batch: _Batch) -> _Batch:
        """A batch with the two columns mixed. It draws from `batch.rng`."""
        if not isinstance(batch, Batch):
            raise OptionError(f"give {self!r} as a loader's apply, or call it on the batch there")
        names = self._arguments["column"], self._labels_name(batch)
        for name in names:
            _check_column(batch, name)
        mixed = _native.mix_rows(
            self._cuts,
            self._arguments | {"labels": names[1]},
            as_array(batch[names[0]]),
            as_array(batch[names[1]]),
            batch.pad,
            int(batch.rng.bit_generator.random_raw()),
        )
        result = batch.copy()
        for name, values in zip(names, mixed, strict=True):
            result[name] = _like(batch[name], values)
        return result

    def _labels_name(self, batch: Batch) -> str:
        if isinstance(self._labels_getter, str):
            return "label" if self._labels_getter == "default" else self._labels_getter
        labels = self._labels_getter(batch)
        for name in batch:
            if batch[name] is labels:
                return name
        raise OptionError("labels_getter must return one of the batch's columns as it is")


def _check_column(batch: Batch, name: str) -> None:
    if name not in batch:
        raise NoColumnError(
            f"no column is named {name!r}; there are {list(batch)}, so give column or labels_getter"
        )
    if not hasattr(batch[name], "dtype"):
        raise OptionError(f"only arrays can be mixed; give {name!r} transforms that make it one")
    if name in batch.nulls and (nulls := as_array(batch.nulls[name] & ~batch.filler)).any():
        row = int(batch.indices[int(nulls.argmax())])
        problem = "a null cannot be mixed; leave such rows out with subset"
        raise RowError(f"row {row} of {name}: {problem}", column=name, row=row)


def _like(given: Any, values: Array) -> Any:
    """A tensor if that is what was given."""
    if not hasattr(given, "detach"):
        return values
    torch = sys.modules["torch"]
    if values.dtype == bfloat16:
        return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16).to(given.device)
    return torch.from_numpy(values).to(given.device)


class MixUp(_Mix):
    """Blends each row with the one before it, and its label likewise. It is a loader's `apply`.

    The labels become float32 probabilities. Filler is left unmixed, and reaches no other row.

    Args:
        alpha: A row's own share is drawn from Beta(alpha, alpha), once a batch.
        num_classes: Needed unless the labels are probabilities already.
        labels_getter: The labels' column, `"label"` by default, or a function that returns it.
        column: The column to mix, which holds floats.
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        num_classes: int | None = None,
        labels_getter: LabelsGetter = "default",
        column: str = "data",
    ) -> None:
        super().__init__(labels_getter, alpha=alpha, num_classes=num_classes, column=column)


class CutMix(_Mix):
    """Pastes one rectangle of each image into the next, and mixes their labels by its area.

    It is a loader's `apply`, with the arguments of `MixUp`. The images may be of any type.

    Args:
        layout: Where the channels are. By default they are the axis that has up to 4 entries.
    """

    _cuts = True

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        num_classes: int | None = None,
        labels_getter: LabelsGetter = "default",
        column: str = "data",
        layout: Literal["chw", "hwc"] | None = None,
    ) -> None:
        super().__init__(
            labels_getter, alpha=alpha, num_classes=num_classes, column=column, layout=layout
        )
