"""Scoring whole columns."""

from __future__ import annotations

import os
from typing import Any, Protocol, TypeVar

from ._dataset import Dataset, open
from ._storage import StorageOptions, StorageScope

_Value = TypeVar("_Value", covariant=True)


class _Metric(Protocol[_Value]):
    """A `Metric`, by the type of what it computes."""

    def update(self, predictions: Any, labels: Any = None, *, pad: int = 0) -> object: ...
    def compute(self) -> _Value: ...


def eval(
    metric: _Metric[_Value],
    predictions: Any,
    labels: Any = None,
    *,
    pad: int = 0,
    storage_options: StorageOptions | None = None,
) -> _Value:
    """Updates a metric with whole columns, in place, and returns what it then computes.

    Args:
        metric: Any metric, or a collection of them.
        predictions, labels: Each is a cache's folder or URL, a dataset, or what `Metric.update`
            takes. Of several columns, `data` is the predictions and `label` the labels.
        pad: How many of the last rows to leave out.
        storage_options: For URLs, as for `open`.
    """
    with StorageScope(storage_options, predictions, labels):
        metric.update(_open_if_path(predictions), _open_if_path(labels), pad=pad)
    return metric.compute()


def _open_if_path(values: Any) -> Any:
    is_path = isinstance(values, str | os.PathLike) and not isinstance(values, Dataset)
    return open(values) if is_path else values
