"""Batches as torch tensors, on one process or many.

`Loader` is the fast way. `Dataset` serves a plain `DataLoader`.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import torch
import torch.distributed as distributed

from . import _dataset, _native
from ._batch import Batch
from ._errors import MismatchError, UsageError, warn
from ._map_style import Dataset
from ._tensors import Ragged, on_device, tensors

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._options import LoaderOptions

__all__ = ["Dataset", "Loader", "Ragged", "merge_metrics"]

_Metrics = TypeVar("_Metrics")


class Loader(_dataset.Loader):
    """A `rowmap.Loader` whose batches hold tensors, over the same memory.

    Ragged columns come as `Ragged`, sparse ones as CSR tensors, and text and bytes as lists.

    Args:
        device: Where the tensors should be. A CUDA device gets them through pinned memory, on a
            stream of their own and one batch ahead.
        group: The ranks that share the rows, if not all do, as under model parallelism.
        options: Those of `Dataset.loader`. `rank` and `world_size` default to those of
            `torch.distributed`, and `threads` to this rank's share of the machine's cores.
            `world_size=1` gives every row to this rank.

    Attributes:
        device, rank, world_size, threads: What was given or chosen.
    """

    def __init__(
        self,
        dataset: _dataset.Dataset,
        batch_size: int = 1,
        *,
        device: Any = None,
        group: Any = None,
        **options: Unpack[LoaderOptions],
    ) -> None:
        self.device = None if device is None else torch.device(device)
        given: dict[str, Any] = {
            name: value for name, value in options.items() if value is not None or name == "epochs"
        }
        if given.get("world_size") != 1:
            given = _rank_options(group, "world_size" in given) | given
        if "threads" not in given:
            given["threads"] = max(1, _native.cores() // _ranks_on_these_cores())
        super().__init__(dataset, batch_size, **given)
        self.rank: int = given.get("rank", 0)
        self.world_size: int = given.get("world_size", 1)
        self.threads: int = given["threads"]
        # A pickle keeps what the caller asked for, so it takes the rank of whoever loads it.
        self._options = {"batch_size": batch_size, "device": device, "group": group, **options}

    def __iter__(self) -> Iterator[Batch]:
        batches = self._native.__iter__()
        if self.device is None or self.device.type == "cpu":
            return map(tensors, batches)
        return on_device(batches, self.device)

    def __setstate__(self, saved: tuple[_dataset.Dataset, dict[str, Any], dict[str, Any]]) -> None:
        dataset, options, state = saved
        Loader.__init__(self, dataset, **options)
        self.load_state_dict(state)


def _is_distributed() -> bool:
    return bool(distributed.is_available() and distributed.is_initialized())


def _rank_options(group: Any, has_world_size: bool) -> dict[str, int]:
    """This process's rank and world size, if it has any."""
    if _is_distributed():
        if (rank := distributed.get_rank(group)) < 0:
            raise UsageError("this process is not a member of the group")
        return {"rank": rank, "world_size": distributed.get_world_size(group)}
    if not has_world_size and os.environ.get("WORLD_SIZE", "1") != "1":
        problem = "WORLD_SIZE is set but torch.distributed is not, so this rank will get every row"
        warn([f"{problem}; call init_process_group first, or give world_size=1"])
    return {}


def _ranks_on_these_cores() -> int:
    """How many ranks share these cores. It calls no collective, as one rank may call it alone."""
    for launcher in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"):
        if launcher in os.environ:
            return int(os.environ[launcher])
    # Slurm binds each of its tasks to cores of its own.
    if not _is_distributed() or int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        return 1
    ranks = int(distributed.get_world_size())
    return min(ranks, int(torch.cuda.device_count()) or ranks)


def merge_metrics(metrics: _Metrics, group: Any = None) -> _Metrics:
    """A metric, or a list or dict of them, merged over all ranks. Every rank must call it.

    Every rank gets the same result, as new metrics. Those given are unchanged, so a second call
    counts nothing twice. Without `torch.distributed` the result is a copy.
    """
    if _is_distributed():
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
