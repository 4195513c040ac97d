"""What a loader does once Accelerate has prepared it. Accelerate is not imported.

Accelerate would wrap a `DataLoader`, and divide its rows again. A `rowmap.torch.Loader` says that
it is prepared already, and does the wrapper's other jobs itself.
"""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Callable, Iterator, Sized
from types import FrameType
from typing import Any

import torch

from ._batch import Batch
from ._errors import UsageError, warn


class AccelerateHooks:
    """The part of `rowmap.torch.Loader` that notices when it is prepared."""

    _prepared: Prepared | None = None
    _told_length: int | None
    _update_share: Callable[[], None]

    def _notice_trainer(self, caller: FrameType) -> None:
        """The Hugging Face Trainer takes a loader that an override returns for a prepared one."""
        if self._prepared is None and caller.f_globals.get("__name__") == "transformers.trainer":
            self._told_length = None
            self._prepare(getattr(caller.f_locals.get("self"), "accelerator", None))

    def _prepare(self, accelerator: Any, place_on_device: bool | None = None) -> None:
        if accelerator is not None:
            self._prepared = Prepared(accelerator, self, place_on_device)
            self._update_share()

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`Accelerator.prepare_data_loader` asks this, and then leaves the rest to the loader."""
        caller = sys._getframe(1)
        if caller.f_globals.get("__name__") == "accelerate.accelerator":
            self._prepare(caller.f_locals.get("self"), caller.f_locals.get("device_placement"))
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        pass

    #: Makes Accelerate's `save_state` and `load_state` include this loader's state.
    use_stateful_dataloader = True


class _Progress:
    """What `accumulate` and `gather_for_metrics` ask of the loader that is being iterated."""

    end_of_dataloader = False
    #: The rows of the last step that are not filler, over all ranks.
    remainder = -1


class Prepared:
    """A loader's part in one `Accelerator`."""

    def __init__(self, accelerator: Any, loader: Any, place_on_device: bool | None) -> None:
        parallel = getattr(accelerator, "parallelism_config", None)
        if parallel is not None and parallel.non_data_parallel_size > 1 and loader._finds_ranks():
            raise UsageError(
                "under tensor or context parallelism some ranks need the same rows; give the "
                "loader the data-parallel group=, or rank= and world_size="
            )
        self._accelerator = weakref.ref(accelerator)
        self._gradient_state = accelerator.gradient_state
        if place_on_device is None:
            place_on_device = accelerator.device_placement
        self.device = accelerator.device if place_on_device else None
        self._splits_batches: bool = accelerator.split_batches
        #: The length that the program was told before this, from which it may have made a schedule.
        self._early_length: int | None = loader._told_length

    def options(self, given: dict[str, Any], world_size: int) -> dict[str, Any]:
        """The loader's options that Accelerate decides."""
        if world_size == 1:
            return {}
        if "max_tokens" in given:
            tokens = given["max_tokens"] // (world_size if self._splits_batches else 1)
            return {"_gathered": True, "max_tokens": tokens}
        size = given["batch_size"]
        if self._splits_batches and size % world_size:
            raise UsageError(
                f"split_batches needs a batch_size that {world_size} ranks divide, not {size}"
            )
        return {
            "_gathered": True,
            "batch_size": size // world_size if self._splits_batches else size,
        }

    def _correct_schedulers(self) -> None:
        """Keeps a schedule that was made from the loader's length from ending early.

        A prepared scheduler takes a step for each rank, since a `DataLoader`'s length counts all
        ranks' batches until it is prepared. This loader's length never does.
        """
        accelerator, length, self._early_length = self._accelerator(), self._early_length, None
        if accelerator is None or not length or accelerator.num_processes == 1:
            return
        updates = length / accelerator.gradient_accumulation_steps
        for prepared in accelerator._schedulers:
            total = _total_steps(prepared.scheduler)
            is_whole_epochs = total is None or any(
                abs(round(total / epoch) * epoch - total) < 1
                for epoch in (updates, math.ceil(updates), max(1, math.floor(updates)))
            )
            if prepared.step_with_optimizer and not prepared.split_batches:
                prepared.split_batches = is_whole_epochs
                warn([_LENGTH + (_STEPS_ONCE if is_whole_epochs else _MAY_END_EARLY)])

    def _is_evaluating(self) -> bool:
        models = getattr(self._accelerator(), "_models", [])
        return not torch.is_grad_enabled() or bool(models and not any(it.training for it in models))

    def report(self, loader: Any, batches: Iterator[Batch]) -> Iterator[Batch]:
        """The batches, while Accelerate is told which one ends an epoch."""
        self._correct_schedulers()
        loader._native.set_epoch(loader.epoch)
        progress, (epoch, position), count = _Progress(), loader._place(), 0
        # A mixture has no length, and never ends an epoch.
        left = len(loader.dataset) - position if isinstance(loader.dataset, Sized) else 0
        evaluates = self._is_evaluating()
        keeps_every_row = not loader._is_sampled and loader._given.get("last") != "drop"
        if loader._given.get("last") == "exact" and left % loader.world_size:
            problem = (
                'with last="exact" the ranks\' batches differ, and Accelerate cannot gather them'
            )
            warn([f"{problem}; leave last out, since gather_for_metrics drops the filler"])
        self._gradient_state._add_dataloader(progress)
        try:
            for batch in batches:
                progress.end_of_dataloader = loader.epoch != epoch
                if progress.end_of_dataloader and keeps_every_row:
                    if loader.batch_size is None:
                        # Under `max_tokens`, only a step with fewer rows than ranks has filler.
                        progress.remainder = left % loader.world_size or -1
                    else:
                        stride = loader.batch_size * loader.world_size
                        progress.remainder = (left - 1) % stride + 1
                    left = len(loader.dataset)
                epoch = loader.epoch
                count += 1
                yield batch
        except GeneratorExit:
            # `save_state` saves every loader's place, and the next evaluation must have all rows.
            if evaluates or (count == 1 and not loader._is_random()):
                loader._native.set_epoch(loader.epoch)
            raise
        finally:
            self._gradient_state._remove_dataloader(progress)


_LENGTH = "len(loader) counts one rank's batches even before accelerator.prepare, so "
_STEPS_ONCE = (
    "the prepared scheduler will take one step an update, and not one for each rank; to keep "
    "Accelerate's way, ask for the length only after prepare, and multiply it by num_processes"
)
_MAY_END_EARLY = (
    "a prepared scheduler, which takes a step for each rank, ends early if it was made from that; "
    "ask for the length only after prepare, and multiply it by num_processes"
)


def _total_steps(scheduler: Any) -> float | None:
    """How long a schedule of torch or of transformers is, if it says."""
    settings = dict(vars(scheduler))
    for function in getattr(scheduler, "lr_lambdas", ()):
        settings |= getattr(function, "keywords", {})
    names = "num_training_steps", "total_steps", "total_iters", "T_max"
    return next((float(settings[name]) for name in names if settings.get(name)), None)
