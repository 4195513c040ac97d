"""Learns embeddings with no labels, as SimCLR does: two views of a photo should find each other.

python examples/contrastive.py photos/
"""

import argparse

import torch

import rowmap
from rowmap import transforms as T

parser = argparse.ArgumentParser()
parser.add_argument("photos", help="a folder of images")
parser.add_argument("--cache", default="contrastive.rowmap")
parser.add_argument("--size", type=int, default=96)
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()

ds = rowmap.ingest(args.photos, args.cache).select("data")
steps = [
    T.RandomResizedCrop(args.size, scale=(0.2, 1)),
    T.RandomHorizontalFlip(),
    T.RandomApply([T.ColorJitter(0.2, 0.2)], p=0.8),
    T.RandomApply([T.GaussianBlur(5)]),
    T.ChannelsFirst(),
    T.NegOneToOne(),
]
# Each photo is decoded once, and each view draws its own crop and colours.
transforms = {"data": T.Views(a=steps, b=steps)}
loader = rowmap.torch.Loader(ds, 16, shuffle=True, last="drop", transforms=transforms)

torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Conv2d(3, 32, 3, stride=2),
    torch.nn.ReLU(),
    torch.nn.AdaptiveAvgPool2d(1),
    torch.nn.Flatten(),
    torch.nn.Linear(32, 16),
)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(args.epochs):
    matched = []
    for batch in loader:
        a, b = (torch.nn.functional.normalize(model(batch[view])) for view in "ab")
        scores, own = a @ b.T / 0.1, torch.arange(len(a))
        optimizer.zero_grad()
        sum(torch.nn.functional.cross_entropy(it, own) for it in (scores, scores.T)).backward()
        optimizer.step()
        matched.append(scores.argmax(1) == own)
    print(f"epoch {epoch}: matched={torch.cat(matched).float().mean():.4f}")
