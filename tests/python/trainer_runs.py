"""Ordinary programs of each trainer, which note the rows that reach the model.

The tests call them in one process, and run this file under torchrun for several ranks.
"""

import json
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from isolation import leave
from torch.utils.data import DataLoader, IterableDataset

import rowmap

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
#: No number of ranks or batch size in these tests divides it.
ROWS = 61


def dataset(folder):
    """Each row's `x` is its number. Every rank may call this."""
    return rowmap.open(Path(folder, "rows"))


def write_dataset(folder):
    rows = {"x": np.arange(ROWS, dtype="f4")[:, None]}
    rowmap.ingest(rows, Path(folder, "rows"))
    ids = [[1] * (1 + row * row % 13) for row in range(ROWS)]
    rowmap.ingest(rows | {"ids": ids}, Path(folder, "grouped/rows"))


def shuffled(folder, size=4, **options):
    """In the folder "grouped", each row of the batch size stands for a budget of 8 tokens."""
    if Path(folder).name == "grouped":
        pad = {"ids": [rowmap.transforms.PadSequence(0)]}
        options |= dict(group_by_length="ids", max_tokens=8 * size, transforms=pad)
        size = None
    return rowmap.torch.Loader(dataset(folder), size, shuffle=True, seed=3, threads=1, **options)


def grouped(run):
    return lambda folder, **options: run(Path(folder, "grouped"), **options)


def real_rows(batch):
    rows = batch["x"][:, 0].long().tolist()
    assert rows == batch.indices.tolist()
    return rows[: len(rows) - batch.pad]


def noting_warnings(run, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = run(*arguments, **options)
    said = [str(it.message) for it in caught if it.category is rowmap.RowmapWarning]
    return {"result": result, "warnings": said}


# Lightning and Fabric


def lightning_module(make_loader=None, estimates=False):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.linear, self.steps = torch.nn.Linear(1, 1), []

        def training_step(self, batch):
            self.steps.append([self.current_epoch, real_rows(batch)])
            return self.linear(batch["x"]).mean()

        def validation_step(self, batch):
            # Lightning rounds the ranks' mean count of rows down, unless it is a float.
            self.log("mean", batch["x"].mean(), sync_dist=True, batch_size=float(len(batch["x"])))

        def predict_step(self, batch):
            return batch["x"][:, 0].tolist()

        def configure_optimizers(self):
            if estimates:
                self.estimate = self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters(), 1e-3)

    if make_loader:
        Model.train_dataloader = Model.predict_dataloader = lambda _: make_loader()
    return Model()


def lightning_trainer(folder, **options):
    import lightning

    ranks = int(os.environ.get("WORLD_SIZE", 1))
    quiet = dict(logger=False, enable_progress_bar=False, enable_model_summary=False)
    usual = dict(devices=ranks, strategy="ddp" if ranks > 1 else "auto", max_epochs=3)
    usual |= dict(enable_checkpointing="callbacks" in options, num_sanity_val_steps=0)
    return lightning.Trainer(accelerator="cpu", default_root_dir=folder, **quiet, **usual | options)


def fit(
    folder, size=4, hook=False, estimates=False, validates=False, save=None, resume=None, **options
):
    """Each step's epoch and rows. `save` is the options of a `ModelCheckpoint`."""
    from lightning.pytorch.callbacks import ModelCheckpoint

    model = lightning_module((lambda: shuffled(folder, size)) if hook else None, estimates)
    if save:
        options["callbacks"] = [ModelCheckpoint(save_top_k=-1, **save)]
    train = None if hook else shuffled(folder, size)
    if train is not None:
        next(iter(train))
    val = rowmap.torch.Loader(dataset(folder), 32, last="exact", threads=1) if validates else None
    lightning_trainer(folder, **options).fit(model, train, val, ckpt_path=resume)
    return model.steps


def validate(folder, **options):
    loader = rowmap.torch.Loader(dataset(folder), 4, **options)
    return lightning_trainer(folder).validate(lightning_module(), loader, verbose=False)[0]["mean"]


def predict(folder, hook):
    from lightning.pytorch.callbacks import BasePredictionWriter

    class Writer(BasePredictionWriter):
        def write_on_epoch_end(self, trainer, module, predictions, batch_indices):
            self.written = {"rows": batch_indices[0], "predictions": predictions}

    def make():
        doubled = {"x": [rowmap.transforms.Normalize(0.0, 0.5)]}
        return rowmap.torch.Loader(dataset(folder), 6, transforms=doubled)

    writer = Writer("epoch")
    trainer = lightning_trainer(folder, callbacks=[writer], enable_checkpointing=False)
    trainer.predict(lightning_module(make if hook else None), None if hook else make())
    return writer.written


def fit_with_model_parallel_ranks(folder):
    from lightning.pytorch.strategies import DDPStrategy

    class OneReplica(DDPStrategy):
        distributed_sampler_kwargs = {"num_replicas": 1, "rank": 0}

    return fit(folder, strategy=OneReplica())


def predict_on_one_rank(folder):
    """As after a fit on several, whose process group is still there."""
    trainer = lightning_trainer(folder, devices=1, strategy="auto")
    return trainer.predict(lightning_module(), rowmap.torch.Loader(dataset(folder), ROWS))


def fabric(folder, resume=False, limit=None):
    import lightning

    ranks = int(os.environ.get("WORLD_SIZE", 1))
    fabric = lightning.Fabric(
        accelerator="cpu", strategy="ddp" if ranks > 1 else "auto", devices=ranks
    )
    fabric.launch()
    loader = shuffled(folder)
    wrapped, steps = fabric.setup_dataloaders(loader), []
    checkpoint, state = Path(folder, f"fabric-{ranks}.ckpt"), {"loader": wrapped, "epoch": 0}
    if fabric.is_global_zero:
        next(iter(loader))
    if resume:
        fabric.load(checkpoint, state)
    for epoch in range(state["epoch"], 3):
        state["epoch"] = epoch
        for step, batch in enumerate(wrapped):
            if step == limit:
                break
            steps.append([epoch, real_rows(batch)])
            if (epoch, step) == (1, 2) and not (resume or limit):
                fabric.save(checkpoint, state)
    return steps


# Accelerate and the Hugging Face Trainer


def accelerator(**configuration):
    from accelerate import Accelerator, DataLoaderConfiguration

    return Accelerator(
        cpu=True,
        gradient_accumulation_steps=configuration.pop("accumulate", 1),
        dataloader_config=DataLoaderConfiguration(**configuration),
    )


def accelerate_training(folder, size=4, resume=None, fixed_steps=None, **configuration):
    """`resume` is "load", "skip" or "both". A run that does not resume saves in epoch 1."""
    ours, loader, model = (
        accelerator(**configuration),
        shuffled(folder, size),
        torch.nn.Linear(1, 1),
    )
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    updates = 3 * -(-len(loader) // ours.gradient_accumulation_steps)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, fixed_steps or updates)
    model, optimizer, loader, schedule = ours.prepare(model, optimizer, loader, schedule)
    checkpoint = Path(folder, f"accelerate-{ours.num_processes}")
    report = {"steps": [], "rates": [], "synced": []}
    if resume in ("load", "both"):
        ours.load_state(checkpoint)
    for epoch in range(1 if resume else 0, 3):
        active = loader
        if resume == "skip":
            loader.set_epoch(epoch)
        if resume in ("skip", "both") and epoch == 1:
            active = ours.skip_first_batches(loader, 3)
        for step, batch in enumerate(active):
            with ours.accumulate(model):
                ours.backward(model(batch["x"]).mean())
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
            report["steps"].append([epoch, real_rows(batch)])
            report["rates"].append(schedule.get_last_lr()[0] * 1e3)
            report["synced"].append(ours.sync_gradients)
            if (epoch, step) == (1, 2) and not (resume or configuration or fixed_steps):
                ours.save_state(checkpoint)
    return report


def gathered(ours, loader):
    return [row for it in loader for row in ours.gather_for_metrics(it["x"][:, 0]).long().tolist()]


def accelerate_evaluation(folder, **options):
    ours = accelerator(dispatch_batches=options.pop("dispatch_batches", None))
    return gathered(ours, ours.prepare(rowmap.torch.Loader(dataset(folder), 4, **options)))


def accelerate_gathering(folder):
    ours = accelerator()
    return gathered(ours, ours.prepare(shuffled(folder)))


def accelerate_stream(folder, dispatch_batches):
    class Rows(IterableDataset):
        def __iter__(self):
            return (row for batch in loader for row in batch["x"])

    ours, loader = accelerator(dispatch_batches=dispatch_batches), shuffled(folder)
    return [row for it in ours.prepare(DataLoader(Rows(), 4)) for row in it[:, 0].long().tolist()]


def evaluate_after_a_resume(folder):
    """The evaluation before the checkpoint was cut short."""
    ours, model = accelerator(), torch.nn.Linear(1, 1)
    model, loader = ours.prepare(model.eval(), rowmap.torch.Loader(dataset(folder), 4))
    for step, _ in enumerate(loader):
        if step == 2:
            break
    ours.save_state(Path(folder, "evaluation"))
    ours.wait_for_everyone()
    ours.load_state(Path(folder, "evaluation"))
    return gathered(ours, loader)


def divide_again(folder):
    from accelerate.data_loader import prepare_data_loader

    try:
        return [real_rows(batch) for batch in prepare_data_loader(shuffled(folder))]
    except rowmap.UsageError as error:
        return str(error)


def hugging_face(folder, resume=None, prepares=False):
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x, ids=None):
            if self.training:
                steps.append(x[:, 0].long().tolist())
            return {"loss": super().forward(x).mean(), "logits": x[:, 0]}

    class RowmapTrainer(Trainer):
        def get_train_dataloader(self):
            loader = shuffled(folder)
            return self.accelerator.prepare(loader) if prepares else loader

        def get_test_dataloader(self, rows):
            return rowmap.torch.Loader(rows, 4)

    steps, output = [], Path(folder, f"hf-{os.environ.get('WORLD_SIZE', 1)}")
    arguments = TrainingArguments(
        output,
        num_train_epochs=3,
        gradient_accumulation_steps=2,
        save_steps=1,
        save_strategy="no" if resume else "steps",
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
    )
    trainer = RowmapTrainer(Model(1, 1), arguments)
    trainer.train(resume and str(output / f"checkpoint-{resume}"))
    predictions = trainer.predict(dataset(folder).select("x")).predictions
    return {"steps": steps, "predictions": predictions[1].tolist()}


# Torch's own workers


class Stream(IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return map(real_rows, self.loader)


def in_workers(folder, context, persistent=False):
    loader, epochs = shuffled(folder), []
    options = dict(multiprocessing_context=context, persistent_workers=persistent)
    outer = DataLoader(Stream(loader), batch_size=None, num_workers=2, **options)
    for epoch in range(2):
        if not persistent:
            loader.set_epoch(epoch)
        epochs.append(list(outer))
    return epochs


def two_ranks(folder):
    early = shuffled(folder)
    len(early)
    at = lambda name: dict(dirpath=Path(folder, name), filename="{step}")  # noqa: E731
    yield "fit", fit, dict(save=at("two") | {"every_n_train_steps": 1})
    yield "early length", lambda _: len(early), {}
    yield "resumed", fit, dict(resume=Path(folder, "two/step=11.ckpt"), estimates=True)
    yield "resumed from one", fit, dict(resume=Path(folder, "one/step=21.ckpt"))
    yield "grouped fit", grouped(fit), dict(resume=Path(folder, "grouped/step=3.ckpt"))
    yield "validate", validate, {}
    yield "validate exactly", validate, dict(last="exact")
    yield "predict", predict, dict(hook=False)
    yield "predict from a hook", predict, dict(hook=True)
    yield "model parallel", fit_with_model_parallel_ranks, {}
    yield "one rank predicts", predict_on_one_rank, {}
    yield "overfit", fit, dict(overfit_batches=2)
    yield "fabric", fabric, {}
    yield "fabric resumed", fabric, dict(resume=True)
    yield "workers", in_workers, dict(context="spawn", persistent=True)
    yield "accelerate", accelerate_training, {}
    yield "accelerate load", accelerate_training, dict(resume="load")
    yield "accelerate skip", accelerate_training, dict(resume="skip")
    yield "accelerate both", accelerate_training, dict(resume="both")
    yield "accumulate", accelerate_training, dict(accumulate=3)
    yield "fixed steps", accelerate_training, dict(fixed_steps=100)
    yield "split", accelerate_training, dict(size=8, split_batches=True)
    yield "dispatch", accelerate_evaluation, dict(dispatch_batches=True)
    yield "stream", accelerate_stream, dict(dispatch_batches=None)
    yield "sharded stream", accelerate_stream, dict(dispatch_batches=False)
    yield "evaluation resumed", evaluate_after_a_resume, {}
    yield "divide again", divide_again, {}
    yield "hugging face", hugging_face, {}
    yield "hugging face resumed", hugging_face, dict(resume=6)
    yield "hugging face prepared", hugging_face, dict(resume=6, prepares=True)
    yield "grouped accelerate", grouped(accelerate_training), {}
    yield "grouped load", grouped(accelerate_training), dict(resume="load")
    yield "grouped skip", grouped(accelerate_training), dict(resume="skip")
    yield "grouped split", grouped(accelerate_training), dict(size=8, split_batches=True)
    yield "grouped gather", grouped(accelerate_gathering), {}
    yield "grouped hugging face", grouped(hugging_face), {}
    yield "grouped hugging face resumed", grouped(hugging_face), dict(resume=1)


def three_ranks(folder):
    yield "gather", accelerate_evaluation, {}
    yield "gather shuffled", accelerate_evaluation, dict(shuffle=True)
    yield "gather padded", accelerate_evaluation, dict(shuffle="block", last="pad")


if __name__ == "__main__":
    folder, runs = sys.argv[1], {"2": two_ranks, "3": three_ranks}[os.environ["WORLD_SIZE"]]
    report = {name: noting_warnings(run, folder, **options) for name, run, options in runs(folder)}
    Path(folder, f"{os.environ['RANK']}-of-{os.environ['WORLD_SIZE']}.json").write_text(
        json.dumps(report)
    )
    leave()
