"""Classifies WAV clips, which a function decodes in the loader and which are then padded.

python examples/audio_clips.py clips.csv

The table has a field "path" that names each 16-bit file, and a field "label".
"""

import argparse
import io
import wave

import numpy as np
import torch

import rowmap
from rowmap import transforms as T

parser = argparse.ArgumentParser()
parser.add_argument("table")
parser.add_argument("--cache", default="clips.rowmap")
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()


def decode(file: bytes) -> np.ndarray:
    """The first channel's samples, from -1 to 1."""
    with wave.open(io.BytesIO(file)) as clip:
        if clip.getsampwidth() != 2:
            raise ValueError("its samples are not 16-bit")
        samples = np.frombuffer(clip.readframes(clip.getnframes()), "<i2")
        return samples[:: clip.getnchannels()] / np.float32(1 << 15)


def noisy(samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return samples + 0.02 * rng.standard_normal(len(samples), np.float32)


ds = rowmap.ingest(args.table, args.cache, files="path", label="label", header=True)
ds = ds.select("path", "label").rename("path", "data")
steps = [T.Lambda(decode), T.Lambda(noisy, random=True), T.PadSequence(mask="is_sound")]
# Files of about one size share a batch. One that does not decode is replaced by filler.
loader = rowmap.torch.Loader(
    ds, 8, shuffle=True, group_by_length="data", transforms={"data": steps}, on_error="pad"
)

torch.manual_seed(0)
filters, head = torch.nn.Conv1d(1, 16, 15, padding="same"), torch.nn.Linear(16, len(ds.classes))
optimizer = torch.optim.Adam([*filters.parameters(), *head.parameters()], lr=0.02)

for epoch in range(args.epochs):
    accuracy = rowmap.metrics.Accuracy()
    for batch in loader:
        is_sound = batch["is_sound"][:, None]
        energy = (filters(batch["data"][:, None]).abs() * is_sound).sum(2) / is_sound.sum(2)
        scores = head(energy)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores, batch["label"]).backward()
        optimizer.step()
        accuracy.update(scores.detach(), batch["label"], pad=batch.pad)
    print(f"epoch {epoch}: accuracy={accuracy.compute():.4f}")
