"""A caller's batch sampler, in the form that the native loader takes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ._dtypes import Array, as_row_numbers
from ._errors import OptionError, UsageError, warn

_GIVE_LISTS = "give lists of row numbers, such as torch's BatchSampler(sampler, 32, False) does"
_GIVE_ITERABLE = "give a list, or an object whose __iter__ starts again"


class Sampler:
    """Any iterable of lists of row numbers, which may follow torch's protocol for epochs."""

    def __init__(self, source: Any, rows: int) -> None:
        if not hasattr(source, "__iter__") and not hasattr(source, "__getitem__"):
            raise OptionError(
                f"batch_sampler: {type(source).__name__} is no iterable; {_GIVE_LISTS}"
            )
        self._source, self._rows = source, rows
        self._is_used_up = False
        self._follower = next((it for it in _nested(source) if hasattr(it, "set_epoch")), None)
        # The follower's `epoch` after the loader last set it.
        self._known_epoch: Any = 0

    def count(self) -> int | None:
        """The number of lists in an epoch, if the sampler knows it."""
        try:
            return len(self._source)
        except (TypeError, NotImplementedError):
            return None

    def set_epoch(self, epoch: int) -> None:
        if self._follower is not None:
            self._follower.set_epoch(epoch)
            self._known_epoch = getattr(self._follower, "epoch", None)

    def picked_epoch(self) -> Any:
        """The epoch that the caller gave to the sampler itself, as torch's users do, if any."""
        epoch = getattr(self._follower, "epoch", None)
        return None if epoch == self._known_epoch else epoch

    def lists(self, epoch: int) -> Iterator[Array]:
        if self._is_used_up:
            problem = "the batch_sampler is a one-shot iterator, and an earlier pass has used it"
            raise UsageError(f"{problem}; {_GIVE_ITERABLE}")
        self._is_used_up = isinstance(self._source, Iterator)
        self.set_epoch(epoch)
        return map(self._row_numbers, self._source)

    def _row_numbers(self, rows: Any) -> Array:
        try:
            return as_row_numbers(rows, self._rows)
        except (OptionError, ValueError):
            raise OptionError(f"the batch_sampler gave {rows!r:.80}; {_GIVE_LISTS}") from None

    def resume(self, epoch: int, position: int) -> None:
        """Follows a loaded state, and warns if the lists that it skips may be other ones."""
        self.set_epoch(epoch)
        # Torch's random samplers draw from a generator, and know no epochs.
        is_random = any(hasattr(it, "generator") for it in _nested(self._source))
        if position > 0 and is_random and self._follower is None:
            problem = "the batch_sampler is random and has no set_epoch, so rows may repeat"
            remedy = "seed it as it was when this epoch began, or use DistributedSampler"
            warn([f"{problem} after this resume; {remedy}"])

    def check_picklable(self) -> None:
        """A copy would skip the delivered lists again, in an iterator that is already past them."""
        if self._is_used_up:
            problem = "a loader cannot be pickled once it has used its one-shot batch_sampler"
            raise UsageError(f"{problem}; {_GIVE_ITERABLE}")


def _nested(sampler: Any) -> list[Any]:
    """A sampler and those that it wraps, outermost first."""
    found = [sampler]
    for outer in found:
        for name in ("batch_sampler", "sampler"):
            inner = getattr(outer, name, None)
            if inner is not None and all(inner is not it for it in found):
                found.append(inner)
    return found
