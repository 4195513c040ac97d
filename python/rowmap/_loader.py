"""The loader."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._dtypes import as_array
from ._errors import OptionError, warn
from ._options import spelt
from ._values import Batch

if TYPE_CHECKING:
    from ._dataset import Dataset


class Loader:
    """Draws batches in an order that is a pure function of its options and the epoch.

    Delivering an epoch's last batch moves it to the next epoch. A pass that is left early does
    not, and the next pass starts that epoch again. `Dataset.loader` makes one.

    Attributes:
        dataset: The dataset or view that it draws from.
    """

    def __init__(self, dataset: Dataset, batch_size: int = 1, **options: Any) -> None:
        self.dataset = dataset
        self._options = {"batch_size": batch_size, **options}
        plain = spelt(self._options)
        weights = plain.pop("weights", None)
        if weights is not None:
            weights = as_array(weights).astype(np.float64, copy=False)
            if weights.ndim != 1:
                raise OptionError(f"weights: give one number a row, not the shape {weights.shape}")
        self._native = _native.Loader(dataset._native, plain, weights)
        warn(self._native.warnings())

    def __len__(self) -> int:
        """The number of batches in a full epoch."""
        return len(self._native)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._native)

    @property
    def batch_size(self) -> int:
        """The rows in a full batch."""
        return self._native.batch_size()

    @property
    def epoch(self) -> int:
        """The epoch in progress, or the one that the next pass begins."""
        return self._native.epoch()

    def set_epoch(self, epoch: int) -> None:
        """Picks the next pass's epoch. A position that was restored in that same epoch is kept."""
        self._native.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last delivered batch: small, JSON-safe, and alike on all ranks."""
        return self._native.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resumes at a saved place, with any batch size and number of ranks."""
        self._native.load_state(dict(state))

    def __getstate__(self) -> tuple[Dataset, dict[str, Any], dict[str, Any]]:
        return self.dataset, self._options, self.state_dict()

    def __setstate__(self, saved: tuple[Dataset, dict[str, Any], dict[str, Any]]) -> None:
        dataset, options, state = saved
        Loader.__init__(self, dataset, **options)
        self.load_state_dict(state)

    def __repr__(self) -> str:
        return f"Loader({len(self)} batches of {self.batch_size}, epoch {self.epoch})"
