"""Augmented image batches (W3, W3d), beside torchvision and FFCV."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import ffcv_client
import numpy as np
import torch
from harness import CORES, drain, made, main, race, report, warm
from inputs import MEAN, PHOTOS, STD, write_photos
from torch.utils.data import DataLoader, Dataset
from torchvision.io import decode_jpeg
from torchvision.transforms import v2

import rowmap
from rowmap import transforms as T

SMALL = 50_000

#: What times an epoch, and the mean of each channel over one.
Contender = tuple[Callable[[], object], Any]


def contender(epoch: Callable[[], Iterable[Any]]) -> Contender:
    means = [np.asarray(batch).mean(axis=(0, 2, 3), dtype=np.float64) for batch in epoch()]
    return lambda: drain(epoch()), np.mean(means, axis=0)


def ours(name: str, source: Path, size: int, crop: T.Transform, **options: Any) -> Contender:
    cache = made(f"{name}.rowmap", lambda path: rowmap.ingest(source, path, **options))
    warm(cache)
    steps = [crop, T.RandomHorizontalFlip(), T.ChannelsFirst(), T.Normalize(MEAN, STD)]
    loader = rowmap.open(cache).loader(batch_size=size, shuffle=True, transforms={"data": steps})
    return contender(lambda: (batch["data"] for batch in loader))


def ffcv(workload: str, source: Path, mode: str) -> Contender:
    file = made(f"{workload}-{mode}.beton", lambda to: ffcv_client.write(source, to, mode))
    warm(file)
    return lambda: ffcv_client.ask("time", workload, file), ffcv_client.ask("mean", workload, file)


def checked_race(
    contenders: dict[str, Contender], rounds: int, within: float = 0.05
) -> dict[str, list[float]]:
    """Each draws crops of its own, so only their means over an epoch can agree."""
    for name, (_, means) in contenders.items():
        np.testing.assert_allclose(means, contenders["rowmap"][1], atol=within, err_msg=name)
    return race({name: epoch for name, (epoch, _) in contenders.items()}, rounds)


class Photos(Dataset):
    """The files' bytes are in memory, and are resized as u8, which is torchvision's fast path."""

    def __init__(self, folder: Path) -> None:
        paths = sorted(folder.glob("*/*.jpg"))
        self.files = [torch.from_numpy(np.fromfile(path, np.uint8)) for path in paths]
        self.steps = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.steps(decode_jpeg(self.files[index])), index % 10


def normalised(photos: Photos) -> Callable[[], Iterator[Any]]:
    """Workers send u8, to be normalised into one reused batch. Sending floats is far slower."""
    loader = DataLoader(photos, 64, True, num_workers=CORES, persistent_workers=True)
    mean, std = (torch.tensor(it, dtype=torch.float32).view(3, 1, 1) for it in (MEAN, STD))
    batch = torch.empty(64, 3, 224, 224)
    torch.set_num_threads(1)

    def epoch() -> Iterator[Any]:
        for images, others in loader:
            for target, image in zip(batch, images, strict=True):
                target.copy_(image).sub_(mean).div_(std)
            yield batch, others

    return epoch


def torchvision(folder: Path) -> Contender:
    epoch = normalised(Photos(folder))
    return contender(lambda: (images for images, _ in epoch()))


def photos() -> None:
    folder, crop = made("photos", write_photos), T.RandomResizedCrop(224)
    contenders = {
        "rowmap": ours("photos", folder, 64, crop),
        "torchvision": torchvision(folder),
        "FFCV": ffcv("photos", folder, "jpg"),
        "rowmap, stored pixels": ours("pixels", folder, 64, crop, decode=True),
        "FFCV raw": ffcv("photos", folder, "raw"),
    }
    seconds = checked_race(contenders, 7)

    def table(title: str, target: float, *names: str) -> None:
        shown = {name: seconds[name] for name in names}
        report(title, shown, count=PHOTOS, unit="images", target=target, ours=names[0])

    size = sum(path.stat().st_size for path in folder.glob("*/*.jpg")) / PHOTOS / 1e3
    title = f"W3: {size:.0f} kB JPEG, random resized crop 224, flip, normalise, batch 64"
    table(title, 2, "rowmap", "torchvision", "FFCV")
    table("W3d: the same from stored pixels", 6, "rowmap, stored pixels", "torchvision")
    table("W3d beside FFCV's stored pixels", 3, "rowmap, stored pixels", "FFCV raw")


def cifar() -> None:
    draws = np.random.default_rng(0)
    source = made(
        "cifar.npy", lambda path: np.save(path, draws.integers(0, 256, (SMALL, 3, 32, 32), "u1"))
    )
    labels = made("cifar-labels.npy", lambda path: np.save(path, np.arange(SMALL) % 10))
    crop = T.RandomCrop(32, padding=4)
    contenders = {
        "rowmap": ours("cifar", source, 256, crop, labels=labels, layout="chw"),
        "FFCV": ffcv("cifar", source, "raw"),
    }
    title = "CIFAR size: pad 4, crop, flip, normalise, batch 256"
    report(title, checked_race(contenders, 7), count=SMALL, unit="images")


if __name__ == "__main__":
    main({"photos": photos, "cifar": cifar})
