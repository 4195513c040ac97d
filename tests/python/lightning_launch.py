"""A whole Lightning program, which starts its own ranks with the strategy that it is given."""

import json
import sys
import warnings
from pathlib import Path

import lightning
import torch
from trainer_runs import lightning_trainer, real_rows, shuffled

import rowmap

folder, strategy = sys.argv[1:]
warnings.simplefilter("error", rowmap.RowmapWarning)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.linear, self.steps = torch.nn.Linear(1, 1), []

    def training_step(self, batch):
        self.steps.append([self.current_epoch, real_rows(batch)])
        return self.linear(batch["x"]).mean()

    def on_train_end(self):
        Path(folder, f"{strategy}-{self.global_rank}.json").write_text(json.dumps(self.steps))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-3)


if __name__ == "__main__":
    loader = shuffled(folder)
    if strategy == "ddp_spawn":
        next(iter(loader))
    lightning_trainer(folder, devices=2, strategy=strategy).fit(Model(), loader)
