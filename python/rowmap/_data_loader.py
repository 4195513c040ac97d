"""The parts of a `DataLoader` that frameworks look at, for a `rowmap.torch.Loader`.

Some frameworks build a new `DataLoader` from the `dataset`, `batch_sampler` and `collate_fn` of the
one that they are given. These parts make that one give the loader's own batches.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

from . import _lightning
from ._batch import Batch
from ._errors import OptionError, UsageError
from ._mixture import Mixture


class Sampler(DistributedSampler):  # type: ignore[misc]
    """This rank's rows. Its base class tells a framework that they are divided already."""

    def __init__(self, loader: Any) -> None:
        self._loader = weakref.proxy(loader)

    def __getattr__(self, name: str) -> Any:
        if name not in ("dataset", "drop_last", "epoch", "num_replicas", "rank"):
            raise AttributeError(name)
        return getattr(self._loader, "world_size" if name == "num_replicas" else name)

    def _lists(self) -> Any:
        if isinstance(self._loader.dataset, Mixture):
            raise OptionError("a mixture streams without end, so its rows cannot be listed")
        return self._loader._given.get("batch_sampler") or self._loader.batch_sampler

    def __iter__(self) -> Iterator[int]:
        return (row for rows in self._lists() for row in rows)

    def __len__(self) -> int:
        return sum(map(len, self._lists()))

    def set_epoch(self, epoch: int) -> None:
        if sys._getframe(1).f_code.co_name == "_set_sampler_epoch":
            _lightning.set_epoch(self._loader, epoch)
        else:
            self._loader.set_epoch(epoch)


class Step(list[int]):
    """One batch's row numbers. `Dataset.__getitems__` asks it for the batch itself."""

    _make_batch: Callable[[Step], Batch]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class Steps:
    """The steps of an epoch, from its start. Those that are skipped cost no reading."""

    #: The loader. Each has a subclass of its own.
    origin: Any
    even_batches = True

    def __init__(self, sampler: Any = None, batch_size: int = 1, drop_last: bool = False) -> None:
        """Only Lightning gives arguments, when it makes one again from its class."""
        self.loader = self.origin
        if sampler is self.origin.sampler:
            # It does that to predict, which must give each row once.
            if not self.origin._is_sampled:
                self.loader = self.origin._copy(last="exact")
        elif sampler is not None and "group_by_length" in self.origin._given:
            # It does that for `overfit_batches`, with a sampler of the stored order.
            random = "shuffle", "block_rows", "window", "weights", "balance"
            self.loader = self.origin._copy(without=random)
        elif sampler is not None and not self.origin._is_sampled:
            # The same, where that sampler can make the batches.
            self.loader = self.origin._sampled_by(BatchSampler(sampler, batch_size, drop_last))

    @property
    def batch_size(self) -> int | None:
        return self.origin.batch_size  # type: ignore[no-any-return]

    @property
    def drop_last(self) -> bool:
        return self.loader.drop_last  # type: ignore[no-any-return]

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Step]:
        loader, epoch = self.loader, self.loader.epoch
        batches: Iterator[Batch] | None = None
        following = 0

        def make_batch(number: int, step: Step) -> Batch:
            nonlocal batches, following
            if batches is None:
                loader._skip_to(number)
                batches = iter(loader)
            following, batch = number + 1, next(batches)
            # A subclass or `apply` may give anything.
            if isinstance(batch, Batch) and hasattr(batch, "indices"):
                step[:] = batch.indices.tolist()
            return batch

        number, length = 0, loader._length()
        while number != length if batches is None else loader.epoch == epoch:
            if batches is not None and number != following:
                raise UsageError(
                    "this loader's batches are one rank's already, and must not be divided again; "
                    "give the loader itself to accelerator.prepare"
                )
            is_known = number < (length or 0) and not loader._is_sampled
            step = Step(loader.rows_at(number, epoch).tolist() if is_known else ())
            step._make_batch = functools.partial(make_batch, number)
            yield step
            number += 1


def keep_batch(batch: Batch) -> Batch:
    """The collate function, which is given a finished batch."""
    return batch


class DataLoaderParts(DataLoader):  # type: ignore[misc]
    """The base that makes a loader a `DataLoader`. Its own `__init__` and iterator are not used."""

    num_workers, timeout, prefetch_factor, persistent_workers = 0, 0, None, False
    pin_memory, pin_memory_device, in_order = False, "", True
    generator, worker_init_fn, multiprocessing_context = None, None, None
    collate_fn = staticmethod(keep_batch)

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        """When Lightning makes the loader again around its `Steps`, a `DataLoader` will do."""
        given = options.get("batch_sampler")
        steps = getattr(given, "_batch_sampler", given)
        if isinstance(steps, Steps) and "sampler" in options:
            return DataLoader(steps.loader.dataset, batch_sampler=given, collate_fn=keep_batch)
        loader = object.__new__(cls)
        # Lightning refuses a subclass unless it can tell from this how to make it again.
        own = weakref.ref(loader)
        loader.__dict__["__init__"] = lambda *given, **named: cls.__init__(own(), *given, **named)
        return loader

    @property
    def batch_sampler(self) -> Steps:
        """Its class knows the loader, since Lightning makes it again from that class."""
        return type("Steps", (Steps,), {"origin": self})()  # type: ignore[no-any-return]
