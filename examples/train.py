"""Trains a softmax classifier from shuffled batches: python examples/train.py TRAIN TEST"""

import sys

import numpy as np

import rowmap
from rowmap import metrics
from rowmap import transforms as T

CLASSES = 10
EPOCHS = 4


def main(train: rowmap.Dataset, test: rowmap.Dataset) -> None:
    pixels = [T.ZeroToOne(), T.Flatten()]
    loader = train.loader(
        128, shuffle=True, transforms={"data": pixels, "label": [T.OneHot(CLASSES)]}
    )
    weights = np.zeros((train[0]["data"].size, CLASSES), np.float32)
    bias = np.zeros(CLASSES, np.float32)
    for epoch in range(1, EPOCHS + 1):
        for batch in loader:
            scores = batch["data"] @ weights + bias
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            error = odds / odds.sum(axis=1, keepdims=True) - batch["label"]
            step = 0.2 / epoch / len(error)
            weights -= step * (batch["data"].T @ error)
            bias -= step * error.sum(axis=0)

    accuracy = metrics.Accuracy()
    for batch in test.loader(128, transforms={"data": pixels}):
        accuracy.update(batch["data"] @ weights + bias, batch["label"], pad=batch.pad)
    print(f"test accuracy: {accuracy.compute():.4f}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(rowmap.open, sys.argv[1:]))
