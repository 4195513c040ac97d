"""The loader."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, Protocol

import numpy as np

from . import _native
from ._batch import Batch
from ._describe import describe_options
from ._dtypes import Array, as_array
from ._errors import OptionError, UsageError, counted, warn
from ._options import ONE_ROW, LoaderOptions, loader_keywords, take_apply, with_batch_size
from ._sampler import Sampler
from ._transform import refuse_if_blind_to_arrays

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    from ._apply import AppliedBatches

    #: What a loader yields, and what it draws from.
    Item = TypeVar("Item", covariant=True, default=Batch)
    Source = TypeVar("Source", covariant=True, default=Any)
else:
    from typing import TypeVar

    Item, Source = TypeVar("Item"), TypeVar("Source")


class _Rows(Protocol):
    """What a loader asks of its dataset. `Dataset` makes loaders, so it is not imported here."""

    _native: _native.Dataset

    def __len__(self) -> int: ...


class Loader(Generic[Item, Source]):
    """Draws batches in an order that is a pure function of its options and the epoch.

    Delivering an epoch's last batch moves it to the next epoch. A pass that is left early does
    not, and the next pass starts that epoch again. `Dataset.loader` makes one.

    In an annotation, `Loader` yields a `Batch`, and `Loader[T]` has an `apply` that returns a `T`.

    Attributes:
        dataset: The `Dataset` that it draws from.
    """

    dataset: Source

    if not TYPE_CHECKING:
        # Before Python 3.13, `Generic` would insist on both parameters.
        __class_getitem__ = classmethod(GenericAlias)

    def __init__(self, dataset: _Rows, batch_size: int = ONE_ROW, **options: Any) -> None:
        if not hasattr(dataset, "_native"):
            raise OptionError(
                f"dataset: give what rowmap.ingest or rowmap.open returns, not "
                f"{type(dataset).__name__}; ingest takes files, arrays or an iterable of dicts"
            )
        self.dataset = dataset  # type: ignore[assignment]
        self._options = with_batch_size(batch_size, options)
        keywords = loader_keywords(self._options, LoaderOptions)
        self._apply, self._workers = take_apply(keywords)
        weights = keywords.pop("weights", None)
        source = keywords.pop("batch_sampler", None)
        self._sampler = None if source is None else Sampler(source, len(dataset))
        if weights is not None:
            weights = as_array(weights).astype(np.float64, copy=False)
            if weights.ndim != 1:
                raise OptionError(f"weights: give one number a row, not the shape {weights.shape}")
        self._native = _native.Loader(dataset._native, keywords, weights, self._sampler)
        self._remake: Callable[[], Any] = partial(
            _native_loader, dataset, keywords, weights, source is not None
        )
        self._prefetch = keywords.get("prefetch")
        warn(self._native.warnings())

    def __len__(self) -> int:
        """The number of batches in a full epoch on this rank."""
        if (count := self._length()) is None:
            raise OptionError("this loader has no len(), since its batch_sampler has none")
        return count

    def _length(self) -> int | None:
        return len(self._native) if self._sampler is None else self._sampler.count()

    def __bool__(self) -> bool:
        return len(self) > 0 if self._sampler is None else self._sampler.count() != 0

    def __iter__(self) -> Iterator[Item]:
        """A pass, which takes its epoch and position at its first `next`."""
        return self._batches()  # type: ignore[return-value]

    def _batches(
        self, convert: Callable[[Batch], Batch] | None = None
    ) -> _native._Batches | AppliedBatches:
        """A pass, with `fetch` and `deliver` for a subclass that works ahead.

        Each batch goes through `convert` on its way to `apply`, if there is one.
        """
        if self._apply is None and not self._workers:
            return self._native.__iter__()
        from ._apply import AppliedBatches, BatchTask

        if convert is None:
            refuse_if_blind_to_arrays(self._apply, "apply", "rowmap.torch.Loader gives it tensors")
        task = BatchTask(self._native.runner(), self._remake, convert, self._apply)
        return AppliedBatches(self._native, task, self._workers, self._prefetch)

    def rows_at(self, step: int, epoch: int | None = None) -> Array:
        """The `indices` of this rank's batch at a step of an epoch, by default the current one.

        This reads nothing, and the loader does not move. Steps count from the epoch's start at
        this loader's batch size and ranks, wherever it was resumed. A row that `on_error="pad"`
        would replace is still listed.
        """
        epoch = self.epoch if epoch is None else epoch
        if step < 0 or epoch < 0:
            raise UsageError(f"step {step} of epoch {epoch} is out of range: both count from 0")
        return self._native.rows_at(step, epoch)

    @property
    def batch_size(self) -> int | None:
        """The rows in a full batch, or `None` with a `batch_sampler` or `max_tokens`."""
        return self._native.batch_size() or None

    @property
    def epoch(self) -> int:
        """The epoch in progress, or the one that the next pass begins."""
        return self._native.epoch()

    def set_epoch(self, epoch: int) -> None:
        """Picks the next pass's epoch. A position that was restored in that same epoch is kept."""
        self._native.set_epoch(epoch)
        if self._sampler is not None:
            self._sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last delivered batch: small, JSON-safe, and alike on all ranks."""
        return self._native.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resumes at a saved place, with any batch size and number of ranks.

        With a `batch_sampler`, the next pass skips as many lists as had been delivered.
        """
        self._native.load_state(dict(state))
        if self._sampler is not None:
            self._sampler.resume(state["epoch"], state["position"])

    def __getstate__(self) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        if self._sampler is not None:
            self._sampler.check_picklable()
        return self.dataset, self._options, self.state_dict()

    def __setstate__(self, saved: tuple[Any, dict[str, Any], dict[str, Any]]) -> None:
        dataset, options, state = saved
        Loader.__init__(self, dataset, **options)
        self.load_state_dict(state)

    def __repr__(self) -> str:
        return f"Loader({', '.join(self._phrases(self._options))})"

    def _phrases(self, options: Mapping[str, Any]) -> list[str]:
        """What `repr` says of a loader with these options."""
        if self._sampler is not None:
            batches = "the batches of a batch_sampler"
        else:
            size = self.batch_size or f"at most {options['max_tokens']} tokens"
            batches = f"{counted(len(self._native), 'batch', 'es')} of {size}"
        place = f"epoch {self.epoch}"
        if position := self._native.state()["position"]:
            place += f" at position {position}"
        rows = counted(len(self.dataset), "row")  # type: ignore[arg-type]
        return [f"{batches} from {rows}", *describe_options(options), place]


def _native_loader(
    dataset: _Rows, keywords: dict[str, Any], weights: Array | None, is_sampled: bool
) -> _native.Loader:
    """A loader's native part, for a worker that is told each batch's rows.

    It is made from the native options, since the caller may have changed its own lists by now.
    """
    sampler = Sampler([], len(dataset)) if is_sampled else None
    return _native.Loader(dataset._native, keywords, weights, sampler)
