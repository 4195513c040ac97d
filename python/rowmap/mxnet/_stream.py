"""Streams of batches."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, cast

from .io import DataIter


class Stream:
    """Batches whose count (`len`) and `batch_size` can be asked for without reading any.

    Each pass over it is a new pass over its source, which is a list, a loader or one of MXNet's
    iterators. An iterator is reset for each pass, so that each is a whole epoch.
    """

    def __init__(self, source: Iterable[Any], batch_size: int | None = None) -> None:
        self.batch_size: int | None = batch_size or getattr(source, "batch_size", None)
        self._make_iterator: Callable[[], Iterator[Any]] = lambda: iter(source)
        self._count: Callable[[], int] = lambda: len(cast(Sized, source))
        if isinstance(source, DataIter):
            self._make_iterator, self._count = (
                functools.partial(_start_epoch, source),
                source._native.batches,
            )

    def __iter__(self) -> Iterator[Any]:
        return self._make_iterator()

    def __len__(self) -> int:
        return self._count()

    def _derived(
        self, make_iterator: Callable[[], Iterator[Any]], count: Callable[[], int]
    ) -> Stream:
        stream = copy.copy(self)
        stream._make_iterator, stream._count = make_iterator, count
        return stream

    def zip(self, other: Iterable[Any]) -> Stream:
        """Pairs of batches, until the shorter ends. Sizes that differ leave `batch_size` `None`."""
        theirs = Stream(other)
        pairs = self._derived(
            lambda: zip(self, theirs, strict=False), lambda: min(len(self), len(theirs))
        )
        sizes = {self.batch_size, theirs.batch_size} - {None}
        pairs.batch_size = sizes.pop() if len(sizes) == 1 else None
        return pairs

    def take(self, count: int) -> Stream:
        """At most the first `count` batches."""
        return self._derived(lambda: itertools.islice(self, count), lambda: min(len(self), count))

    def map(self, change: Callable[[Any], Any]) -> Stream:
        """What `change` makes of each batch."""
        return self._derived(lambda: map(change, self), self._count)

    def fold(self, step: Callable[[Any, Any], Any], initial: Any) -> Any:
        """The result of `step(so_far, batch)` over one pass."""
        return functools.reduce(step, self, initial)

    def for_each(self, action: Callable[[Any], Any]) -> list[Any]:
        """What `action` returns for each batch of one pass."""
        return [action(batch) for batch in self]


def _start_epoch(iterator: DataIter) -> Iterator[Any]:
    iterator._native.rewind()
    return iterator
