"""Ordinary programs that train on a mixture, and note the rows that reach the model.

The tests run this file under torchrun.
"""

import itertools
import json
import os
import sys
from pathlib import Path

import torch
import trainer_runs as runs
from isolation import leave

import rowmap

FIRST, LATER = {"low": 1, "high": 1}, {"low": 1, "high": 4}
#: The weights change after this many steps, a checkpoint follows, and then the run ends.
CHANGE, SAVE, STEPS = 3, 5, 9


def mixture(folder):
    """Each row's `x` is its number in the dataset that the sources are cut from."""
    ds = runs.dataset(folder)
    return rowmap.Mixture({"low": ds.subset(slice(20)), "high": ds.subset(slice(20, None))}, FIRST)


def rows(batch):
    values = batch["x"][:, 0].long().tolist()
    assert values == (batch.indices + 20 * batch.source).tolist()
    return values


def under_lightning(folder, resume=False, estimates=False, **options):
    from lightning.pytorch.callbacks import ModelCheckpoint

    model, steps = runs.lightning_module(estimates=estimates), []
    loader = rowmap.torch.Loader(mixture(folder), 3, weights=LATER if resume else None)

    def training_step(batch):
        steps.append(rows(batch))
        if model.global_step + 1 == CHANGE:
            loader.set_weights(LATER)
        return model.linear(batch["x"]).mean()

    model.training_step = training_step
    saved = Path(folder, "-".join(["lightning", *options]))
    if not resume:
        options["callbacks"] = [ModelCheckpoint(saved, "last", every_n_train_steps=SAVE)]
    trainer = runs.lightning_trainer(folder, max_epochs=-1, max_steps=STEPS, **options)
    trainer.fit(model, loader, ckpt_path=saved / "last.ckpt" if resume else None)
    return steps


def under_accelerate(folder, resume=False):
    ours, steps, saved = runs.accelerator(), [], Path(folder, "accelerate")
    loader = ours.prepare(rowmap.torch.Loader(mixture(folder), 3))
    if resume:
        ours.load_state(saved)
        loader.set_weights(LATER)
    for step, batch in zip(range(SAVE * resume + 1, STEPS + 1), loader, strict=False):
        steps.append(rows(batch))
        if step == CHANGE:
            loader.set_weights(LATER)
        if step == SAVE:
            ours.save_state(saved)
            ours.wait_for_everyone()
    return steps


def skipping(folder):
    ours = runs.accelerator()
    loader = ours.skip_first_batches(ours.prepare(rowmap.torch.Loader(mixture(folder), 3)), SAVE)
    return list(map(rows, itertools.islice(loader, STEPS - SAVE)))


def under_the_trainer(folder, resume=False, changes=False):
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x):
            steps.append(x[:, 0].long().tolist())
            return {"loss": super().forward(x).mean()}

    class MixtureTrainer(Trainer):
        def get_train_dataloader(self):
            return loader

    class Schedule(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == CHANGE:
                loader.set_weights(LATER)

        def on_save(self, args, state, control, **_):
            if state.global_step == SAVE:
                kept.write_text(json.dumps(loader.state_dict()))

    steps, output = [], Path(folder, f"trainer-{changes}")
    loader, kept = rowmap.torch.Loader(mixture(folder), 3), output / f"{os.environ['RANK']}.json"
    if changes and resume:
        loader.load_state_dict(json.loads(kept.read_text()))
        loader.set_weights(LATER)
    quiet = dict(use_cpu=True, report_to="none", disable_tqdm=True)
    saving = dict(save_steps=SAVE, save_strategy="no" if resume else "steps")
    arguments = TrainingArguments(output, max_steps=STEPS, **saving, **quiet)
    trainer = MixtureTrainer(Model(1, 1), arguments, callbacks=[Schedule()] if changes else [])
    trainer.train(str(output / f"checkpoint-{SAVE}") if resume else None)
    torch.distributed.barrier()
    return steps


def under_fabric(folder):
    import lightning

    fabric = lightning.Fabric(accelerator="cpu", strategy="ddp", devices=2)
    fabric.launch()
    loader = fabric.setup_dataloaders(rowmap.torch.Loader(mixture(folder), 3))
    return [rows(batch) for _ in range(3) for batch in itertools.islice(loader, STEPS // 3)]


#: Each run, its options, and whether its weights change.
RUNS = {
    "lightning": (under_lightning, {}, True),
    "lightning resumed": (under_lightning, dict(resume=True), True),
    "lightning estimates": (under_lightning, dict(resume=True, estimates=True), True),
    "short epochs": (under_lightning, dict(limit_train_batches=2), True),
    "short epochs resumed": (under_lightning, dict(limit_train_batches=2, resume=True), True),
    "fabric": (under_fabric, {}, False),
    "accelerate": (under_accelerate, {}, True),
    "accelerate resumed": (under_accelerate, dict(resume=True), True),
    "skipping": (skipping, {}, False),
    "trainer": (under_the_trainer, {}, False),
    "trainer resumed": (under_the_trainer, dict(resume=True), False),
    "trainer changes": (under_the_trainer, dict(changes=True), True),
    "trainer changes resumed": (under_the_trainer, dict(changes=True, resume=True), True),
}

if __name__ == "__main__":
    folder = sys.argv[1]
    report = {
        name: runs.noting_warnings(run, folder, **options)
        for name, (run, options, _) in RUNS.items()
    }
    Path(folder, f"{os.environ['RANK']}.json").write_text(json.dumps(report))
    leave()
