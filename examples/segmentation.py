"""Trains a small network to label each pixel, on crops that the masks follow.

python examples/segmentation.py images/ masks/ --classes 21
"""

import argparse

import torch

import rowmap
from rowmap import transforms as T

IGNORE = 255

parser = argparse.ArgumentParser()
parser.add_argument("images")
parser.add_argument("masks", help="a folder with a mask of class ids for each image")
parser.add_argument("--classes", type=int, required=True)
parser.add_argument("--cache", default="segmentation.rowmap")
parser.add_argument("--size", type=int, default=256)
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()

ds = rowmap.ingest(args.images, args.cache, masks=args.masks).select("data", "mask")
train, val = ds.split([0.8, 0.2], seed=0)


def transforms(*steps: T.Transform) -> dict[str, list[T.Transform]]:
    # The mask takes the geometry alone, and whatever that adds around the image is ignored.
    return {
        "data": [*steps, T.ChannelsFirst(), T.NegOneToOne()],
        "mask": [T.Follow("data", fill=IGNORE), T.Cast("int64")],
    }


augmented = transforms(
    T.ColorJitter(0.2, 0.2),
    T.RandomResizedCrop(args.size, scale=(0.3, 1)),
    T.RandomRotation(15, "bilinear"),
    T.RandomHorizontalFlip(),
)
train_loader = rowmap.torch.Loader(train, 8, shuffle=True, transforms=augmented)
val_loader = rowmap.torch.Loader(val, 8, transforms=transforms(T.Letterbox(args.size)))

torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Conv2d(3, 16, 3, padding=1),
    torch.nn.ReLU(),
    torch.nn.Conv2d(16, args.classes, 3, padding=1),
)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

for epoch in range(args.epochs):
    for batch in train_loader:
        optimizer.zero_grad()
        scores = model(batch["data"])
        torch.nn.functional.cross_entropy(scores, batch["mask"], ignore_index=IGNORE).backward()
        optimizer.step()

    confusion = torch.zeros(args.classes**2)
    with torch.no_grad():
        for batch in val_loader:
            pairs = batch["mask"] * args.classes + model(batch["data"]).argmax(1)
            confusion += pairs[batch["mask"] != IGNORE].bincount(minlength=args.classes**2)
    confusion = confusion.view(args.classes, args.classes)
    overlap = confusion.diag() / (confusion.sum(0) + confusion.sum(1) - confusion.diag())
    print(f"epoch {epoch}: mean_iou={overlap.nanmean():.4f}")
