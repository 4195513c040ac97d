"""Trains a small language model on windows of tokens, which here are a text's bytes.

python examples/language_model.py README.md docs/*.md
"""

import argparse
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import nn

import rowmap
from rowmap import transforms as T

parser = argparse.ArgumentParser()
parser.add_argument("texts", type=Path, nargs="+")
parser.add_argument("--cache", default="tokens.rowmap")
parser.add_argument("--context", type=int, default=64)
parser.add_argument("--steps", type=int, default=300)
args = parser.parse_args()

END = 256  # the token after each document


def documents():
    for path in args.texts:
        for paragraph in path.read_bytes().split(b"\n\n"):
            yield {"tokens": np.array([*paragraph, END], np.uint16)}


def batches(part, **options):
    """A window has one token more than the context, which is the last target."""
    windows = part.windows("tokens", args.context + 1, stride=args.context)
    return rowmap.torch.Loader(windows, 32, transforms={"tokens": [T.Cast("i64")]}, **options)


# Whole documents are split first, so that no window holds text from both sides.
train, val = rowmap.ingest(documents(), args.cache).split([0.9, 0.1], seed=0)

torch.manual_seed(0)
embed, recur, head = (
    nn.Embedding(END + 1, 32),
    nn.GRU(32, 64, batch_first=True),
    nn.Linear(64, END + 1),
)
optimizer = torch.optim.Adam(nn.ModuleList([embed, recur, head]).parameters(), lr=0.01)


def predict(tokens):
    return head(recur(embed(tokens[:, :-1]))[0]), tokens[:, 1:]


for batch in islice(batches(train, shuffle=True, epochs=None), args.steps):
    logits, targets = predict(batch["tokens"])
    optimizer.zero_grad()
    nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten()).backward()
    optimizer.step()

perplexity = rowmap.metrics.Perplexity(logits=True)
with torch.no_grad():
    for batch in batches(val):
        perplexity.update(*predict(batch["tokens"]))
print(f"{perplexity} on {perplexity.count} tokens")
