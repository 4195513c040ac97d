"""Scoring whole columns."""

from __future__ import annotations

import os
from typing import Any

from ._dataset import Dataset, open
from ._metric import Metric


def eval(metric: Metric, predictions: Any, labels: Any = None, *, pad: int = 0) -> Any:
    """Updates a metric with whole columns, in place, and returns what it then computes.

    Args:
        metric: Any metric, or a collection of them.
        predictions, labels: Each is a cache's folder, a dataset, or what `Metric.update` takes.
            Of several columns, `data` is the predictions and `label` the labels.
        pad: How many of the last rows to leave out.
    """
    metric.update(_opened(predictions), _opened(labels), pad=pad)
    return metric.compute()


def _opened(side: Any) -> Any:
    is_path = isinstance(side, str | os.PathLike) and not isinstance(side, Dataset)
    return open(side) if is_path else side
