"""A loader as the data of Keras 3's `fit`, `evaluate` and `predict`.

Keras takes a closed list of types, and any `DataAdapter`. So `register` wraps the function that
picks an adapter. This module is imported only after Keras is.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras.src.trainers import data_adapters
from keras.src.trainers.data_adapters import data_adapter_utils
from keras.src.trainers.data_adapters.generator_data_adapter import GeneratorDataAdapter

from ._batch import Batch
from ._dataset import Dataset
from ._dtypes import Array, as_array, as_ml_dtype
from ._errors import OptionError, UsageError
from ._loader import Loader
from ._mixture import MixtureLoader
from ._values import Ragged, Sparse

_TARGETS = "label", "sample_weight"


def register() -> None:
    pick = data_adapters.get_data_adapter

    @functools.wraps(pick)
    def get_data_adapter(x: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(x, Loader):
            return pick(x, *args, **options)
        if isinstance(x, MixtureLoader):
            raise UsageError(
                "Keras cannot take a mixture's loader itself; give it steps_per_epoch and a "
                "generator, such as ((batch['data'], batch['label']) for batch in loader)"
            )
        given = inspect.signature(pick).bind(x, *args, **options).arguments
        for argument, column in zip(("y", "sample_weight"), _TARGETS, strict=True):
            if given.get(argument) is not None:
                raise OptionError(
                    f"{argument} cannot be given with a loader; Keras takes it from the column "
                    f"{column!r}, which rowmap.zip can add and ds.rename can name"
                )
        return Adapter(x, given.get("steps_per_epoch"), given.get("class_weight"))

    data_adapters.get_data_adapter = get_data_adapter


def _caller() -> tuple[str, dict[str, Any]]:
    """The name and variables of the running `fit`, `evaluate` or `predict`.

    Keras tells an adapter neither what its rows are for, nor at which epoch a fit begins.
    """
    frame = inspect.currentframe()
    while frame is not None:
        is_keras = frame.f_globals.get("__name__", "").startswith("keras.")
        if is_keras and frame.f_code.co_name in ("fit", "evaluate", "predict"):
            return frame.f_code.co_name, frame.f_locals
        frame = frame.f_back
    return "", {}


class Adapter(GeneratorDataAdapter):  # type: ignore[misc]
    """Gives `(x, y, sample_weight)`. The base class converts that for each backend."""

    def __init__(self, loader: Loader, steps: int | None, class_weight: Any) -> None:
        self._loader, self._class_weight = loader, class_weight
        self._output_signature = None
        call, variables = _caller()
        # A fit makes the adapter of its validation data after its first epoch.
        self._trains = call == "fit" and "epoch" not in variables
        # An epoch of so many steps goes on where the last one stopped.
        self._steps = steps if self._trains else None
        self._first_epoch: int | None = loader.epoch
        self._skip = 0
        try:
            # This also makes a torch loader find its ranks.
            self._length: int | None = len(loader)
        except (OptionError, TypeError):  # Its `batch_sampler` has no length.
            self._length = None
        _refuse_shared_filler(loader, self._trains)
        # Every refusal comes now: on JAX, an error within `predict` leaves a model with no weights.
        empty = loader._native.take(loader.dataset._native, np.empty(0, np.int64), 0)
        self._targets = [] if call == "predict" else [it for it in _TARGETS if it in empty]
        others = [name for name in empty if name not in _TARGETS]
        self._inputs = [name for name in others if not isinstance(empty[name], list)]
        if not self._inputs:
            raise UsageError(
                f"none of the columns {list(empty)} can be a model's input, which is any that "
                "holds numbers, other than 'label'. Images need the transform Decode()"
            )
        for name in self._inputs + self._targets:
            _refuse_column(loader.dataset, name, empty[name])
        if class_weight is not None and self._targets != ["label"]:
            raise OptionError("class_weight needs a column 'label', and none named 'sample_weight'")

    @property
    def num_batches(self) -> int | None:
        return None if self._steps else self._length

    @property
    def _first_batches(self) -> list[Any]:
        """What the TensorFlow backend takes its signature from."""
        return list(itertools.islice(self.generator(), 2))

    def on_epoch_begin(self) -> None:
        if self._first_epoch is None or not self._trains:
            return
        # Keras also begins an epoch to peek at a batch, and then has no `epoch` yet.
        if (epoch := _caller()[1].get("epoch")) is None:
            return
        if epoch and self._steps and self._length:
            epoch, self._skip = divmod(epoch * self._steps, self._length)
        elif not epoch:
            # A second fit goes on to new orders. A peek at the only batch has ended an epoch.
            epoch = self._first_epoch
        self._loader.set_epoch(epoch)
        self._first_epoch = None

    def generator(self) -> Iterator[tuple[Any, ...]]:
        while True:
            skip, self._skip = self._skip, 0
            batch = None
            for batch in itertools.islice(self._epoch(), skip, None):
                # Filler is cut off: a weight of 0 would not keep it out of unweighted metrics.
                if rows := len(batch.indices) - batch.pad:
                    yield self._arguments(batch, rows)
            if not self._steps or batch is None:
                return

    def _epoch(self) -> Iterator[Batch]:
        """The batches of one epoch, also where the loader's own pass streams several."""
        epoch = self._loader.epoch
        for batch in self._loader:
            yield batch
            if self._loader.epoch != epoch:
                return

    def _arguments(self, batch: Batch, rows: int) -> tuple[Any, ...]:
        inputs = {name: _dense(batch[name])[:rows] for name in self._inputs}
        targets = {name: _dense(batch[name])[:rows] for name in self._targets}
        x = inputs if len(inputs) > 1 else inputs[self._inputs[0]]
        y, weights = targets.get("label"), targets.get("sample_weight")
        if self._class_weight is not None:
            weights = data_adapter_utils.class_weight_to_sample_weights(y, self._class_weight)
        if weights is not None:
            return x, y, weights
        return (x,) if y is None else (x, y)


def _refuse_shared_filler(loader: Loader, trains: bool) -> None:
    """Ranks and devices that step together need equal batches, which a cut would not leave."""
    options = loader._options
    ranks = getattr(loader, "world_size", options.get("world_size")) or 1
    if keras.distribution.distribution() is None and not (trains and ranks > 1):
        return
    last = options.get("last") or "keep"
    whole = {"keep": ranks, "pad": ranks * (loader.batch_size or 1)}.get(last, 1)
    if len(loader.dataset) % whole or options.get("on_error") == "pad":
        raise UsageError(
            "Keras would count this loader's filler, and cutting it off would leave the ranks or "
            "devices unequal batches. Give the loader last='drop', and no on_error='pad'"
        )


def _refuse_column(dataset: Dataset, name: str, values: Any) -> None:
    """Refuses a column that Keras cannot take, given a batch's values of it."""
    if isinstance(values, list):
        held = "nested rows" if dataset[name].kind == "nested" else "text or bytes"
        raise UsageError(f"column {name!r} holds {held}, and Keras needs numbers there")
    if isinstance(values, Ragged):
        raise UsageError(
            f"column {name!r} has rows of different lengths, which Keras cannot take. Leave it out "
            "with ds.select(...), cut it evenly with ds.windows(...), or give Keras a generator "
            f"of tuples that hold batch[{name!r}].padded(0, LENGTH)"
        )
    # A view may have left out all of its cache's nulls.
    if dataset[name].nullable and any(
        batch.nulls[name].any() for batch in dataset.select(name).loader(256)
    ):
        raise UsageError(
            f"column {name!r} has nulls, which Keras would take for zeros. Leave those rows out "
            f"with ds.subset(~ds[:].nulls[{name!r}]), or the column with ds.select(...)"
        )


def _dense(values: Any) -> Array:
    """A column from either loader, as an array that every backend takes."""
    if isinstance(values, Sparse):
        values = values.toarray()
    elif not isinstance(values, np.ndarray):
        values = as_array(values.to_dense())
    return as_ml_dtype(values)
