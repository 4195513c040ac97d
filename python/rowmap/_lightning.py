"""What Lightning and Fabric need of a loader. Neither is imported.

Their only hook is `sampler.set_epoch`, and the epoch alone does not say enough. So the caller is
looked at too.
"""

from __future__ import annotations

from typing import Any

from ._errors import warn
from ._mixture import MixtureLoader
from ._ranks import callers


def set_epoch(loader: Any, epoch: int) -> None:
    """Sets the epoch of a `rowmap.torch.Loader`, as the loop that asks for it means."""
    caller: Any = next(callers("lightning"), None)
    kinds = {kind.__name__ for kind in type(caller).__mro__}
    loader._update_share()
    if isinstance(loader, MixtureLoader):
        # Its stream goes on through Lightning's epochs, from a checkpoint's place if there is one.
        if "_FitLoop" in kinds:
            caller._load_combined_loader_states()
    elif "_FabricDataLoader" in kinds:
        _begin_fabric_pass(loader)
    elif "_FitLoop" in kinds:
        _begin_training_epoch(loader, caller)
    else:
        if "_EvaluationLoop" in kinds:
            _warn_of_filler(loader)
        loader.set_epoch(epoch)


def is_deciding_to_read_ahead() -> bool:
    """Whether Lightning asks for a length to see if it must read a batch ahead, to find the last.

    That batch would count as delivered, so a checkpoint would skip it and new weights come late.
    """
    return next(callers("loops.fetchers"), None) is not None


def _begin_fabric_pass(loader: Any) -> None:
    """Fabric counts passes from 0 in every process, which would undo a resume.

    So the loader keeps its own count. As under Fabric's, a pass that was left early has ended.
    """
    reached = loader._place()
    loader.set_epoch(loader.epoch)
    if loader._place() != reached and loader._fabric_epoch == loader.epoch:
        loader.set_epoch(loader.epoch + 1)
    loader._fabric_epoch = loader.epoch


def _warn_of_filler(loader: Any) -> None:
    filler = -len(loader.dataset) % loader.world_size
    if filler and "last" not in loader._given and not loader._is_sampled:
        problem = f"the ranks' last batches hold filler (rows: {filler}), which self.log counts"
        warn([f'{problem}; give last="exact", or give last="keep" and leave out batch.pad rows'])


def _begin_training_epoch(loader: Any, loop: Any) -> None:
    # After a resume under `max_steps`, the epoch that Lightning passes is one ahead of this one.
    epoch = loop.trainer.current_epoch
    if not loop.restarting:
        if loader._was_spawned:
            # This copy was sent to a spawned rank, and its position is that of a peek.
            loader._seek(epoch, 0)
        return loader.set_epoch(epoch)  # type: ignore[no-any-return]

    # A checkpoint's loader states are not loaded if `estimated_stepping_batches` came first.
    loop._load_combined_loader_states()
    progress, epoch_loop = loop.epoch_loop.batch_progress, loop.epoch_loop
    counted = progress.current.completed + epoch_loop.restarted_on_train_batch_end
    length, steps = loader._length(), loop.trainer.num_training_batches
    if (
        len(loop._combined_loader.flattened) > 1
        and 0 < counted < steps
        and not progress.is_last_batch
    ):
        # Each keeps its saved place, since a short one may have gone round into later epochs.
        if length == steps and length - loader._native.batches_left() != counted:
            problem = "several loaders resume with other devices or batch sizes, so this epoch"
            warn([f"{problem} may skip or repeat rows; resume from the end of an epoch"])
        return
    if length is not None and loader._place() == (epoch + 1, 0):
        # The loader has finished an epoch that Lightning has yet to end.
        loader._seek(epoch, length if loader._is_sampled else len(loader.dataset))
    loader.set_epoch(epoch)
    if length is None and loader._place()[1] > 0:
        problem = "Lightning reads a batch ahead where there is no length, so this resume skips one"
        warn([f"{problem}; give the batch_sampler a __len__"])
    elif length == steps:  # Under `limit_train_batches`, an epoch is a number of steps.
        _set_batch_count(progress, counted, length - loader._native.batches_left(), length)


def _set_batch_count(progress: Any, counted: int, done: int, length: int) -> None:
    """Makes the resumed epoch end at the loader's last batch.

    Lightning ends it by counting on from the checkpoint's number of batches. That number is wrong
    once there are other devices, or another batch size.
    """
    for stage in "ready", "started", "processed", "completed":
        setattr(progress.current, stage, getattr(progress.current, stage) + done - counted)
    progress.is_last_batch = done == length
