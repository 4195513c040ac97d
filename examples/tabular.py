"""Classifies the rows of a CSV file, and scores a validation split after each epoch.

python examples/tabular.py flowers.csv species
"""

import argparse

import torch

import rowmap
from rowmap import metrics
from rowmap import transforms as T

parser = argparse.ArgumentParser()
parser.add_argument("csv")
parser.add_argument("label", help="the field that holds each row's class")
parser.add_argument("--cache", default="tabular.rowmap")
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()

ds = rowmap.ingest(args.csv, args.cache, label=args.label).select("data", "label")
train, val = ds.split([0.8, 0.2], seed=0, stratify="label")

# The statistics come from the training rows alone, and a missing value becomes their mean.
stats = train.stats("data")
transforms = {"data": [T.Normalize(stats.mean, stats.std), T.FillNaN(0)]}
train_loader = rowmap.torch.Loader(train, 32, balance="label", transforms=transforms)
val_loader = rowmap.torch.Loader(val, 1024, transforms=transforms)

torch.manual_seed(0)
classes = len(ds.classes) or int(ds["label"][:].max()) + 1
model = torch.nn.Sequential(
    torch.nn.Linear(ds["data"].shape[1], 64), torch.nn.ReLU(), torch.nn.Linear(64, classes)
)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(args.epochs):
    for batch in train_loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch["data"]), batch["label"]).backward()
        optimizer.step()

    scores = metrics.Collection([metrics.Accuracy(), metrics.CrossEntropy(logits=True)])
    with torch.no_grad():
        for batch in val_loader:
            scores.update(model(batch["data"]), batch["label"])
    print(f"epoch {epoch}: {scores}")
