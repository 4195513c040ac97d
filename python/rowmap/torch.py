"""Batches as torch tensors, on one process or many.

`Loader` is the fast way. `Dataset` serves a plain `DataLoader`.
"""

from __future__ import annotations

import copy
import itertools
import multiprocessing.context
import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, overload

import torch
import torch.distributed as distributed

from . import _dataset, _device, _lightning, _loader, _mixture, _ranks
from ._accelerate import AccelerateHooks
from ._batch import Batch
from ._data_loader import DataLoaderParts, Sampler
from ._dtypes import Array
from ._errors import MismatchError, UsageError, warn
from ._loader import Source
from ._map_style import Dataset
from ._options import ONE_ROW, with_batch_size
from ._segments import causal_lm_inputs
from ._tensors import Ragged, TensorBatch, tensors

if TYPE_CHECKING:
    import typing_extensions
    from typing_extensions import Unpack

    from ._options import LoaderOptions, MixtureOptions, PlainLoaderOptions

    _Item = typing_extensions.TypeVar("_Item", covariant=True, default=TensorBatch)
else:
    _Item = TypeVar("_Item")

__all__ = [
    "Dataset",
    "Loader",
    "MixtureLoader",
    "Ragged",
    "TensorBatch",
    "causal_lm_inputs",
    "merge_metrics",
]

_Metrics = TypeVar("_Metrics")
_Result = TypeVar("_Result")
_Rows = TypeVar("_Rows", _dataset.Dataset, _mixture.Mixture)


class Loader(_loader.Loader[_Item, Source], AccelerateHooks, DataLoaderParts):
    """A `rowmap.Loader` whose batches hold tensors, over the same memory.

    Ragged columns come as `Ragged`, sparse ones as CSR tensors, and text and bytes as lists.
    To Lightning, Fabric, Accelerate and the Hugging Face Trainer it is a `DataLoader` whose rows
    are divided among the ranks already.

    Args:
        dataset: A dataset or view. With a `rowmap.Mixture`, this becomes a `MixtureLoader`.
        device: Where the tensors should be. A CUDA device gets them through pinned memory, on a
            stream of their own and one batch ahead. Images go there as `u8`, if a table can stand
            for the arithmetic that ends their transforms. The values are the same.
        group: The ranks that share the rows, if not all do, as under model parallelism.
        options: Those of `Dataset.loader`. `rank` and `world_size` default to those of
            `torch.distributed` when the loader is used, and `threads` to this rank's share of the
            machine's cores. `world_size=1` gives every row to this rank. `apply` is given
            tensors on the CPU, and those in its result are then moved to `device`.

    Attributes:
        device, rank, world_size, threads: What was given, or chosen when it was last used.
    """

    @overload
    def __init__(
        self: Loader[_Result, _Rows],
        dataset: _Rows,
        batch_size: int = ONE_ROW,
        *,
        device: torch.device | str | int | None = None,
        group: distributed.ProcessGroup | None = None,
        apply: Callable[[TensorBatch], _Result],
        **options: Unpack[PlainLoaderOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Loader[TensorBatch, _Rows],
        dataset: _Rows,
        batch_size: int = ONE_ROW,
        *,
        device: torch.device | str | int | None = None,
        group: distributed.ProcessGroup | None = None,
        **options: Unpack[LoaderOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: Loader[Any, _mixture.Mixture],
        dataset: _mixture.Mixture,
        batch_size: int = ONE_ROW,
        *,
        device: torch.device | str | int | None = None,
        group: distributed.ProcessGroup | None = None,
        **options: Unpack[MixtureOptions],
    ) -> None: ...
    def __init__(  # type: ignore[misc]
        self,
        dataset: Any,
        batch_size: int = ONE_ROW,
        *,
        device: torch.device | str | int | None = None,
        group: distributed.ProcessGroup | None = None,
        **options: Unpack[LoaderOptions],
    ) -> None:
        if isinstance(dataset, _mixture.Mixture) and not isinstance(self, MixtureLoader):
            if type(self) is not Loader:
                name = type(self).__name__
                raise UsageError(f"for a mixture, derive {name} from rowmap.torch.MixtureLoader")
            self.__class__ = MixtureLoader
        self.device = None if device is None else torch.device(device)
        self.dataset, self.sampler = dataset, Sampler(self)
        asked = with_batch_size(batch_size, options)
        self._given: dict[str, Any] = {
            name: value
            for name, value in asked.items()
            if value is not None or name in ("batch_size", "epochs")
        }
        self.drop_last = self._given.get("last") == "drop"
        self._is_sampled = "batch_sampler" in self._given
        # A pickle keeps what the caller asked for, so it takes the rank of whoever loads it.
        self._asked = asked | {"device": device, "group": group}
        #: The ranks that were last found. They outlast their process group.
        self._found: dict[str, int] = {}
        #: What the native loader has besides the given options.
        self._share: dict[str, Any] | None = None
        self._lender = _device.pinned_lender()
        self._told_length: int | None = None
        self._was_spawned = self._was_given_epoch = self._is_divided_outside = False
        #: The epoch of the last pass that Fabric began.
        self._fabric_epoch: int | None = None
        self._was_made_in_worker = _ranks.iterating_worker() is not None
        self._update_share()

    def _finds_ranks(self) -> bool:
        """Whether the caller has left it to this loader to say who shares the rows."""
        return (
            not self._is_sampled
            and "world_size" not in self._given
            and self._asked["group"] is None
        )

    def _divides_among_workers(self) -> bool:
        """Otherwise the caller may have made a loader for each worker."""
        return not self._was_made_in_worker and self._given.get("world_size", 1) == 1

    def _current_share(self) -> dict[str, Any]:
        """The options that follow from where the loader is used."""
        if self._is_sampled:
            return {}
        if self._finds_ranks():
            self._is_divided_outside |= _ranks.is_divided_by_accelerate()
            own = (
                {"rank": 0, "world_size": 1} if self._is_divided_outside else _ranks.of_lightning()
            )
            self._found = own or _ranks.of_group(None) or self._found
        elif self._given.get("world_size") != 1:
            self._found = _ranks.of_group(self._asked["group"]) or self._found
        share: dict[str, Any] = {}
        if self._found.get("world_size", 1) > 1:
            share = {name: self._given.get(name, found) for name, found in self._found.items()}
        if self._prepared is not None:
            world_size = (self._given | share).get("world_size", 1)
            share |= self._prepared.options(self._given, world_size)
        if (worker := _ranks.iterating_worker()) and self._divides_among_workers():
            share["_worker"] = worker.id, worker.num_workers
        return share

    def _target(self) -> torch.device | None:
        return self.device or (self._prepared.device if self._prepared else None)

    def _scales_on_device(self) -> bool:
        if self._is_sampled and self._share is not None:
            # Making the native loader again would lose the sampler's place.
            return "_defer_scaling" in self._share
        if "transforms" not in self._given or "apply" in self._given:
            return False
        return (device := self._target()) is not None and device.type in _device.SCALING_DEVICES

    def _update_share(self) -> None:
        """Makes the native loader again, at the same place, if its share has changed."""
        share = self._current_share()
        if self._scales_on_device():
            share["_defer_scaling"] = True
        if share == self._share:
            return
        state = None
        if self._share is not None:
            self._native.set_epoch(self.epoch)
            state = self._native.state()
        options = self._given | share
        if "threads" not in options:
            options["threads"] = _ranks.default_threads()
        super().__init__(self.dataset, **options)  # type: ignore[arg-type]
        self._share, self._options = share, self._asked
        if state is not None:
            self._native.load_state(state)
        self.rank: int = options.get("rank", 0)
        self.world_size: int = options.get("world_size", 1)
        self.threads: int = options["threads"]
        # Fabric's wrapper copies this dict, and none of the properties.
        self.__dict__.update(batch_size=self.batch_size)
        if self._told_length is not None and self._told_length != (length := len(self._native)):
            told, self._told_length = self._told_length, None
            problem = f"len(loader) was {told}, and is {length} now that ranks share the rows"
            warn([f"{problem}; ask for it once training has been set up"])

    def __len__(self) -> int:
        """The number of batches in a full epoch on this rank."""
        self._notice_trainer(sys._getframe(1))
        self._update_share()
        self._told_length = super().__len__()
        return self._told_length

    def __bool__(self) -> bool:
        return self._length() != 0

    def __repr__(self) -> str:
        """It has the ranks that were last found. Printing does not ask for its length."""
        ranks = {"rank": self.rank, "world_size": self.world_size, "device": self._target()}
        kind = "MixtureLoader" if isinstance(self, MixtureLoader) else "Loader"
        return f"rowmap.torch.{kind}({', '.join(self._phrases(self._given | ranks))})"

    def __iter__(self) -> Iterator[_Item]:
        """A pass, which takes its epoch, position and ranks at its first `next`."""
        self._notice_trainer(sys._getframe(1))
        return itertools.chain.from_iterable(map(Loader._begin_pass, [self]))

    def _begin_pass(self) -> Iterator[Any]:
        self._update_share()
        warn(self._share_warnings())
        device, scalings = self._target() or torch.device("cpu"), self._native.scalings()
        made, is_applied = self._batches(tensors), self._apply is not None
        if device.type == "cpu" and not scalings:
            batches: Iterator[Batch] = made if is_applied else map(tensors, made)
        else:
            link = _device.link_to(device, self._lender)
            batches = _device.on_device(made, link, scalings, is_applied)
        worker = _ranks.iterating_worker()
        if worker and self._is_sampled and self._divides_among_workers():
            batches = itertools.islice(batches, worker.id, None, worker.num_workers)
        return batches if self._prepared is None else self._prepared.report(self, batches)

    def _share_warnings(self) -> Iterator[str]:
        if self._finds_ranks() and not self._found and os.environ.get("WORLD_SIZE", "1") != "1":
            yield (
                "WORLD_SIZE is set but torch.distributed is not, so this rank will get every row; "
                "call init_process_group first, or give world_size=1"
            )
        if (worker := _ranks.iterating_worker()) is None:
            return
        if self._was_made_in_worker:
            if worker.num_workers > 1 and not self._is_sampled and "world_size" not in self._given:
                yield (
                    "a loader that is made inside a DataLoader's worker gives each worker all of "
                    "its rows; make it in your dataset's __init__, or give it rank and world_size"
                )
        elif worker.num_workers > 1 and not self._divides_among_workers():
            yield (
                "a loader that is given world_size does not divide its rows among a DataLoader's "
                "workers; leave that out, or make one for each worker inside __iter__"
            )
        elif self._is_random() and not (self._was_given_epoch or _ranks.is_worker_persistent()):
            yield (
                "each DataLoader worker has a copy of this loader, so every epoch will have the "
                "same order; call set_epoch before each one, or give persistent_workers=True"
            )

    def _is_random(self) -> bool:
        return bool(self._given.get("shuffle")) or bool({"weights", "balance"} & set(self._given))

    def set_epoch(self, epoch: int) -> None:
        """Picks the next pass's epoch. A position that was restored in that same epoch is kept."""
        self._was_given_epoch = True
        super().set_epoch(epoch)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resumes at a saved place, with any batch size and number of ranks."""
        self._was_spawned = False
        super().load_state_dict(state)

    def rows_at(self, step: int, epoch: int | None = None) -> Array:
        """The `indices` of this rank's batch at a step of an epoch. This reads nothing."""
        self._update_share()
        return super().rows_at(step, epoch)

    def _place(self) -> tuple[int, int]:
        """The epoch and position, whatever a subclass makes of `state_dict`."""
        state = self._native.state()
        return state["epoch"], state["position"]

    def _seek(self, epoch: int, position: int) -> None:
        Loader.load_state_dict(self, self._native.state() | {"epoch": epoch, "position": position})

    def _skip_to(self, step: int) -> None:
        """Makes the next pass begin at this step of the epoch, unless a loaded state says where."""
        self._update_share()
        self._native.set_epoch(self.epoch)
        if step == 0 or self._place()[1] > 0:
            return
        if "group_by_length" in self._given:
            Loader.load_state_dict(self, self._native.state_at(step, self.epoch))
        else:
            stride = 1 if self.batch_size is None else self.batch_size * self.world_size
            self._seek(self.epoch, step * stride)

    def _copy(self, without: Collection[str] = (), **changes: Any) -> Loader:
        """A new loader of the same class, and with a subclass's attributes."""
        other = type(self).__new__(type(self))
        other.__dict__.update(self.__dict__ | other.__dict__)
        options = {name: it for name, it in self._asked.items() if name not in without}
        Loader.__init__(other, self.dataset, **(options | changes))  # type: ignore[call-overload]
        return other  # type: ignore[no-any-return]

    def _sampled_by(self, batch_sampler: Any) -> Loader:
        kept = {"device", "on_error", "prefetch", "seed", "threads", "transforms"}
        kept |= {"apply", "workers"}
        return self._copy(without=set(self._asked) - kept, batch_sampler=batch_sampler)

    def __getstate__(self) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        dataset, options, state = super().__getstate__()
        if multiprocessing.context.get_spawning_popen() is not None:
            # A spawned `DataLoader` worker has no process group in which to find the ranks.
            self._current_share()
            options = options | {"_parent": (self._found, self._was_given_epoch)}
        return dataset, options, state

    def __setstate__(self, saved: tuple[Any, dict[str, Any], dict[str, Any]]) -> None:
        dataset, options, state = saved
        options = dict(options)
        parent = options.pop("_parent", None)
        Loader.__init__(self, dataset, **options)
        self.load_state_dict(state)
        if parent is not None:
            self._found, self._was_given_epoch = parent
            self._was_spawned = True


class MixtureLoader(Loader[_Item, _mixture.Mixture], _mixture.MixtureLoader[_Item]):
    """The `Loader` of a `rowmap.Mixture`, with the methods of a `rowmap.MixtureLoader`."""

    #: Whether it stands where an earlier run stopped.
    _is_resumed = False
    #: Whether it is under the Hugging Face Trainer, and whether anyone saves its state.
    _is_in_trainer = _is_saved = False

    def _update_share(self) -> None:
        weights = None if self._share is None else self._native.weights()
        super()._update_share()
        if weights is not None:
            self._native.set_weights(list(self._by_name(weights).items()))

    def _current_share(self) -> dict[str, Any]:
        share = super()._current_share()
        # There is never any filler at the end of a step, for a gather to cut off.
        share.pop("_gathered", None)
        return share

    def __len__(self) -> int:
        if _lightning.is_deciding_to_read_ahead():
            return 1 << 53
        # The Trainer only tests for a length, through a helper, and at a resume iterates a copy.
        for trainer in _ranks.callers("transformers.trainer"):
            if self._prepared is None:
                self._prepare(getattr(trainer, "accelerator", None))
            self._is_in_trainer = True
        return _mixture.MixtureLoader.__len__(self)

    def _share_warnings(self) -> Iterator[str]:
        yield from super()._share_warnings()
        if _ranks.iterating_worker() is not None and not self._was_made_in_worker:
            yield (
                "each DataLoader worker has a copy of this loader, which state_dict and "
                "set_weights do not reach, and a new pass may start again; use num_workers=0, "
                "since the loader has its own threads"
            )

    def _is_random(self) -> bool:
        """No epoch's order depends on `set_epoch`."""
        return False

    def set_weights(self, weights: Mapping[str, float]) -> None:
        """Changes the weights from the next undelivered batch on. All ranks must call it."""
        before = self.weights
        super().set_weights(weights)
        if self._is_in_trainer and not self._is_saved and self.weights != before:
            problem = "the Trainer resumes by skipping steps, which is wrong once weights change"
            warn([f"{problem}; save loader.state_dict() with each checkpoint, and load it"])

    def state_dict(self) -> dict[str, Any]:
        """The place after the last delivered batch: small, JSON-safe, and alike on all ranks."""
        self._is_saved = True
        return super().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resumes at a saved place. The weights stay this loader's."""
        super().load_state_dict(state)
        self._is_resumed, self._is_saved = state["position"] > 0, True

    def sources_at(self, step: int) -> Array:
        """The `source` of the batch whose `indices` `rows_at` gives."""
        self._update_share()
        return super().sources_at(step)

    def _place(self) -> tuple[int, int]:
        return 0, self._native.state()["position"]

    def _skip_to(self, step: int) -> None:
        self._update_share()
        if not self._is_resumed:
            self._native.skip(step)
        self._is_resumed = True


def merge_metrics(metrics: _Metrics, group: distributed.ProcessGroup | None = None) -> _Metrics:
    """A metric, or a list or dict of them, merged over all ranks. Every rank must call it.

    Every rank gets the same result, as new metrics. Those given are unchanged, so a second call
    counts nothing twice. Without `torch.distributed` the result is a copy.
    """
    if _ranks.is_distributed():
        gathered: list[Any] = [None] * distributed.get_world_size(group)
        distributed.all_gather_object(gathered, metrics, group)
    else:
        gathered = [copy.deepcopy(metrics)]
    merged, *others = gathered
    for other in others:
        _merge(merged, other)
    return merged  # type: ignore[no-any-return]


def _merge(ours: Any, theirs: Any) -> None:
    if hasattr(ours, "merge"):
        ours.merge(theirs)
        return
    keys = [list(it) if isinstance(it, Mapping) else range(len(it)) for it in (ours, theirs)]
    if set(keys[0]) != set(keys[1]):
        raise MismatchError(f"the ranks' metrics differ: one has {ours!r}, another {theirs!r}")
    for key in keys[0]:
        _merge(ours[key], theirs[key])
