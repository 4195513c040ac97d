"""Feeds a detector: jittered crops, with the boxes and labels that are left in each.

python examples/detection.py yolo/images/train

The model stands in for a real one. It learns which class's box covers each cell of a grid.
"""

import argparse

import torch

import rowmap
from rowmap import transforms as T

CELL = 4

parser = argparse.ArgumentParser()
parser.add_argument("images", help="a folder in YOLO's layout")
parser.add_argument("--cache", default="detection.rowmap")
parser.add_argument("--size", type=int, default=512)
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()

ds = rowmap.ingest(args.images, args.cache).select("data", "boxes", "box_labels")
transforms = {
    "data": [
        T.ScaleJitter((args.size, args.size), (0.7, 1.6)),
        T.RandomCrop(args.size, pad_if_needed=True),
        T.RandomHorizontalFlip(),
        T.ChannelsFirst(),
        T.NegOneToOne(),
    ],
    # Without PadSequence both are Ragged, and `batch["boxes"][i]` has one image's boxes.
    "boxes": [
        T.Follow("data", boxes="xyxy", labels="box_labels", min_size=1),
        T.PadSequence(0, multiple_of=4),
    ],
    "box_labels": [T.Cast("int64"), T.PadSequence(-1, multiple_of=4)],
}
loader = rowmap.torch.Loader(ds, 8, shuffle=True, transforms=transforms)


def targets(boxes: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """For each cell, 0 or else 1 + the class of a box that covers its centre."""
    centres = (torch.arange(args.size // CELL) + 0.5) * CELL
    left, top, right, bottom = boxes[..., None].unbind(2)
    rows, columns = (top < centres) & (centres < bottom), (left < centres) & (centres < right)
    covers = rows[..., :, None] & columns[..., None, :]
    # The padding's label of -1 becomes the background. A batch may have no box at all.
    classes = covers * (labels + 1)[..., None, None]
    return torch.nn.functional.pad(classes, (0, 0, 0, 0, 0, 1)).amax(1)


torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Conv2d(3, 16, CELL, stride=CELL),
    torch.nn.ReLU(),
    torch.nn.Conv2d(16, int(ds["box_labels"][:].values.max()) + 2, 1),
)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

for epoch in range(args.epochs):
    found = union = 0
    for batch in loader:
        scores, wanted = model(batch["data"]), targets(batch["boxes"], batch["box_labels"])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores, wanted).backward()
        optimizer.step()
        guess = scores.argmax(1)
        found += int(((guess == wanted) & (wanted > 0)).sum())
        union += int(((guess > 0) | (wanted > 0)).sum())
    print(f"epoch {epoch}: iou={found / max(union, 1):.4f}")
