"""A caller's function in the loader: what `apply` costs, and `workers` beside a `DataLoader`."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from harness import CORES, drain, figure, made, main, race, ratio, report, warm
from inputs import MEAN, PHOTOS, STD, fashion, mapped, write_photos
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler

import rowmap
import rowmap.torch
from rowmap import transforms as T

BATCH = 256


def idle() -> None:
    folder = made("photos", write_photos)
    cache = made("photos.rowmap", lambda path: rowmap.ingest(folder, path))
    warm(cache)
    steps = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ChannelsFirst()]
    options = dict(
        batch_size=64, shuffle=True, transforms={"data": [*steps, T.Normalize(MEAN, STD)]}
    )
    ds = rowmap.open(cache)
    loaders = {
        "plain": ds.loader(**options),
        "apply": ds.loader(**options, apply=lambda batch: batch),
        "workers": ds.loader(**options, apply=lambda batch: batch, workers=CORES),
    }
    first, *others = (next(iter(loader))["data"] for loader in loaders.values())
    assert all(np.array_equal(first, other) for other in others)
    seconds = race({name: lambda it=it: drain(it) for name, it in loaders.items()}, 15)
    for name, title, most in [
        ("apply", "an `apply` that does nothing", 1.1),
        ("workers", f"the same in {CORES} workers, which send floats back", None),
    ]:
        rate = f"{PHOTOS / np.median(seconds[name]):,.0f} images/s"
        figure(
            f"W3's time with {title}, over its time without",
            ratio(seconds, "plain", name),
            most,
            rate,
        )


def with_ink(images: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Counts each image's bright pixels in a loop that holds the GIL."""
    ink = [sum(pixel > 127 for pixel in image) for image in images.flatten(1).tolist()]
    return images / 255, labels, torch.tensor(ink)


class Batches(Dataset):
    """It gathers a whole batch at a time, which is a `DataLoader`'s fast way."""

    def __init__(self, *arrays: Any) -> None:
        self.arrays = arrays

    def __getitem__(self, rows: list[int]) -> tuple[torch.Tensor, ...]:
        return with_ink(*(torch.from_numpy(array[rows]) for array in self.arrays))


def python_bound() -> None:
    data, label, ds = fashion()
    warm(data, label, ds)

    def ours(workers: int) -> Any:
        def function(batch: Any) -> Any:
            return with_ink(batch["data"], batch["label"])

        return rowmap.torch.Loader(ds, BATCH, shuffle=True, apply=function, workers=workers)

    def theirs(persistent: bool) -> Any:
        rows = Batches(mapped(data), mapped(label))
        lists = BatchSampler(RandomSampler(range(len(ds))), BATCH, False)
        options = dict(num_workers=CORES, persistent_workers=persistent)
        return DataLoader(rows, batch_size=None, sampler=lists, **options)

    # rowmap starts its workers for each epoch, as a `DataLoader` does by default.
    loaders = {
        "rowmap": ours(CORES),
        "DataLoader": theirs(False),
        "DataLoader, persistent": theirs(True),
        "rowmap, no workers": ours(0),
    }
    torch.set_num_threads(1)
    assert len({sum(int(ink.sum()) for *_, ink in loader) for loader in loaders.values()}) == 1
    seconds = race({name: lambda it=it: drain(it) for name, it in loaders.items()})
    title = f"Fashion-MNIST through a loop in Python, batch {BATCH}, {CORES} workers"
    report(title, seconds, count=len(ds), target=1)


if __name__ == "__main__":
    main({"idle": idle, "python_bound": python_bound})
