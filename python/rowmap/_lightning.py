"""What Lightning and Fabric mean when they call a loader's `sampler.set_epoch`.

That call is the only hook that they give a loader, and the epoch alone does not say enough. So the
caller is looked at too. Neither framework is imported.
"""

from __future__ import annotations

from typing import Any

from ._errors import UsageError, warn


def set_epoch(loader: Any, epoch: int, caller: Any) -> None:
    """Sets the epoch of a `rowmap.torch.Loader`, as `caller` needs it."""
    kinds = {kind.__name__ for kind in type(caller).__mro__ if "lightning" in kind.__module__}
    loader._update_share()
    if "_FabricDataLoader" in kinds:
        return _begin_fabric_pass(loader)
    if kinds & {"_FitLoop", "_EvaluationLoop"}:
        _check_ranks(loader, caller.trainer)
    if "_FitLoop" in kinds:
        return _begin_training_epoch(loader, epoch, caller)
    if "_EvaluationLoop" in kinds:
        _warn_of_filler(loader)
    loader.set_epoch(epoch)


def _begin_fabric_pass(loader: Any) -> None:
    """Fabric counts passes from 0 in every process, which would undo a resume.

    So the loader keeps its own count. As under Fabric's, a pass that was left early has ended.
    """
    reached = loader.state_dict()
    loader.set_epoch(loader.epoch)
    if loader.state_dict() != reached:
        loader.set_epoch(loader.epoch + 1)


def _check_ranks(loader: Any, trainer: Any) -> None:
    """Under model parallelism or XLA, the ranks that share the rows are not torch's."""
    wanted = (trainer.distributed_sampler_kwargs or {}).get("num_replicas", 1)
    if loader._finds_ranks() and loader.world_size != wanted:
        raise UsageError(
            f"this strategy divides the rows among {wanted} ranks, but the loader found "
            f"{loader.world_size}; give it the data-parallel group=, or rank= and world_size="
        )


def _warn_of_filler(loader: Any) -> None:
    filler = -len(loader.dataset) % loader.world_size
    if filler and "last" not in loader._given and not loader._is_sampled:
        problem = f"the ranks' last batches hold filler (rows: {filler}), which self.log counts"
        warn([f'{problem}; give last="exact", or give last="keep" and leave out batch.pad rows'])


def _begin_training_epoch(loader: Any, epoch: int, loop: Any) -> None:
    # A checkpoint's loader states are not loaded if `estimated_stepping_batches` came first.
    loop._load_combined_loader_states()
    if loader._was_spawned and not loop.restarting:
        # This copy was sent to a spawned rank, and its position is that of a peek.
        loader.load_state_dict({**loader.state_dict(), "position": 0})
    loader.set_epoch(epoch)
    if loop.restarting and loader.state_dict()["position"] > 0:
        _align_batch_count(loader, loop)


def _align_batch_count(loader: Any, loop: Any) -> None:
    """Makes the resumed epoch end at the loader's last batch.

    Lightning ends it by counting on from the checkpoint's number of batches. That number is wrong
    once there are other devices, or another batch size.
    """
    batches = loop.epoch_loop.batch_progress.current
    counted = batches.completed + loop.epoch_loop.restarted_on_train_batch_end
    shift = len(loader) - loader._native.batches_left() - counted
    if shift == 0 or loop._combined_loader.limits[0] < len(loop._combined_loader.flattened[0]):
        # Under `limit_train_batches`, an epoch is a number of steps.
        return
    if len(loop._combined_loader.flattened) > 1:
        problem = "several loaders resume with other devices or batch sizes, so this epoch"
        return warn([f"{problem} may skip or repeat rows; resume from the end of an epoch"])
    for stage in "ready", "started", "processed", "completed":
        setattr(batches, stage, getattr(batches, stage) + shift)
