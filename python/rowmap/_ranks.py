"""Which ranks and `DataLoader` workers share a loader's rows."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as distributed

from . import _native
from ._errors import UsageError


def is_distributed() -> bool:
    return bool(distributed.is_available() and distributed.is_initialized())


def callers(module: str) -> Iterator[Any]:
    """The objects whose methods are running, innermost first, in modules whose name has this."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        name = frame.f_globals.get("__name__", "")
        if module in name and not name.startswith("rowmap") and "self" in frame.f_locals:
            yield frame.f_locals["self"]


def of_lightning() -> dict[str, int]:
    """The ranks of a running Lightning trainer, which need not be all of the process group's."""
    for trainer in callers("trainer.trainer"):
        if hasattr(trainer, "distributed_sampler_kwargs"):
            ranks = trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
            return {"rank": ranks["rank"], "world_size": ranks["num_replicas"]}
    return {}


def is_divided_by_accelerate() -> bool:
    """Whether Accelerate is dividing an `IterableDataset`, and so must be given every row."""
    kinds = {type(it).__name__ for it in callers("accelerate.data_loader")}
    return bool(kinds & {"DataLoaderDispatcher", "IterableDatasetShard"})


def of_group(group: Any) -> dict[str, int]:
    """This process's `rank` and `world_size`, or nothing if there is no process group."""
    if not is_distributed():
        return {}
    if (rank := distributed.get_rank(group)) < 0:
        raise UsageError("this process is not a member of the group")
    return {"rank": rank, "world_size": distributed.get_world_size(group)}


def iterating_worker() -> Any:
    """Torch's description of this process, if it is a worker of an `IterableDataset`."""
    worker = torch.utils.data.get_worker_info()
    is_iterable = worker is not None and isinstance(
        worker.dataset, torch.utils.data.IterableDataset
    )
    return worker if is_iterable else None


def is_worker_persistent() -> bool:
    """Whether this worker lasts from epoch to epoch. Torch tells only its own loop."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    loops = (frame for frame in frames if frame.f_code.co_name == "_worker_loop")
    return any(frame.f_locals.get("persistent_workers") for frame in loops)


def default_threads() -> int:
    """This rank's share of the cores."""
    return max(1, _native.cores() // _ranks_on_these_cores())


def _ranks_on_these_cores() -> int:
    """It calls no collective, as one rank may call it alone."""
    for launcher in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"):
        if launcher in os.environ:
            return int(os.environ[launcher])
    # Slurm binds each of its tasks to cores of its own.
    if not is_distributed() or int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        return 1
    ranks = int(distributed.get_world_size())
    return min(ranks, int(torch.cuda.device_count()) or ranks)
