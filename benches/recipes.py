"""W11: W3's photos through a supervised recipe, a contrastive one, and with masks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import CORES, made, main, report, warm
from images import Contender, Photos, checked_race, contender, normalised
from inputs import MEAN, PHOTOS, STD, write_photos
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.io import decode_jpeg, decode_png
from torchvision.transforms import v2

import rowmap
from rowmap import transforms as T

BATCH = 64
SCALE = [T.ChannelsFirst(), T.Normalize(MEAN, STD)]


def ours(steps: Any, columns: list[str]) -> Contender:
    folder = made("photos", write_photos)
    cache = made("photos.rowmap", lambda path: rowmap.ingest(folder, path))
    warm(cache)
    loader = rowmap.open(cache).loader(BATCH, shuffle=True, transforms={"data": steps})
    return contender(lambda: (batch[name] for batch in loader for name in columns))


def torchvision(views: Callable[[Any], list[Any]]) -> Contender:
    """One decode gives all the views. As in W3, workers send u8, which is normalised in place."""
    photos = Photos(made("photos", write_photos))
    photos.steps = views
    loader = DataLoader(photos, BATCH, True, num_workers=CORES, persistent_workers=True)
    mean, std = (torch.tensor(it, dtype=torch.float32).view(3, 1, 1) for it in (MEAN, STD))
    batch = torch.empty(BATCH, 3, 224, 224)
    torch.set_num_threads(1)

    def epoch() -> Iterator[Any]:
        for images in (view for views, _ in loader for view in views):
            for target, image in zip(batch, images, strict=True):
                target.copy_(image).sub_(mean).div_(std)
            yield batch

    return contender(epoch)


def crop(library: Any) -> list[Any]:
    return [library.RandomResizedCrop(224), library.RandomHorizontalFlip()]


def supervised() -> None:
    """torchvision erases u8 pixels with the mean colour: its fast way to the same zeros."""
    erase = v2.RandomErasing(0.1, value=np.round(MEAN).tolist())
    theirs = v2.Compose([*crop(v2), v2.TrivialAugmentWide(), erase])
    contenders = {
        "rowmap": ours([*crop(T), T.TrivialAugmentWide(), *SCALE, T.RandomErasing(0.1)], ["data"]),
        "torchvision": torchvision(lambda image: [theirs(image)]),
    }
    title = "W11a: crop, flip, TrivialAugment, normalise, erase"
    report(title, checked_race(contenders, 5), count=PHOTOS, unit="images", target=3)


def contrastive() -> None:
    def view(library: Any) -> list[Any]:
        return [
            *crop(library),
            library.RandomApply([library.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
            library.RandomGrayscale(0.2),
            library.RandomApply([library.GaussianBlur(23)], p=0.5),
            library.RandomSolarize(128, p=0.2),
        ]

    steps, theirs = [*view(T), *SCALE], v2.Compose(view(v2))
    contenders = {
        "rowmap": ours(T.Views(a=steps, b=steps), ["a", "b"]),
        "torchvision": torchvision(lambda image: [theirs(image), theirs(image)]),
    }
    title = "W11b: two views of crop, flip, colour jitter, grey, blur, solarise, normalise"
    # The draws of brightness and solarising alone move an epoch's mean by about 0.02.
    report(title, checked_race(contenders, 3, 0.12), count=PHOTOS, unit="images", target=3)


def write_masks(folder: Path) -> None:
    """For each photograph, a PNG of 21 ids in a few smooth regions."""
    photos = made("photos", write_photos)
    for path in photos.glob("*/*.jpg"):
        with Image.open(path) as photo:
            coarse = photo.convert("L").resize((8, 6)).resize(photo.size, Image.BICUBIC)
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        ids = coarse.point(lambda level: level // 32 * 3 % 21)
        ids.save(folder / path.relative_to(photos).with_suffix(".png"))


class Masked(Photos):
    def __init__(self, folder: Path, masks: Path) -> None:
        super().__init__(folder)
        paths = sorted(masks.glob("*/*.png"))
        self.masks = [torch.from_numpy(np.fromfile(path, np.uint8)) for path in paths]

    def __getitem__(self, index: int) -> Any:
        mask = tv_tensors.Mask(decode_png(self.masks[index])[0])
        return self.steps(decode_jpeg(self.files[index]), mask)


def masks() -> None:
    folder, ids = made("photos", write_photos), made("masks", write_masks)
    cache = made("masked.rowmap", lambda path: rowmap.ingest(folder, path, masks=ids))
    warm(cache)
    steps = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ChannelsFirst()]
    transforms = {
        "data": [*steps, T.Normalize(MEAN, STD)],
        "mask": [T.Follow("data"), T.Cast("i64")],
    }
    loader = rowmap.open(cache).loader(64, shuffle=True, transforms=transforms)
    theirs, targets = normalised(Masked(folder, ids)), torch.empty(64, 224, 224, dtype=torch.int64)
    epochs = {
        "rowmap": lambda: ((batch["data"], batch["mask"]) for batch in loader),
        "torchvision": lambda: ((images, targets.copy_(masks)) for images, masks in theirs()),
    }
    mean_ids = [np.mean([np.asarray(it).mean() for _, it in epoch()]) for epoch in epochs.values()]
    np.testing.assert_allclose(*mean_ids, rtol=0.05)
    contenders = {
        name: contender(lambda epoch=epoch: (images for images, _ in epoch()))
        for name, epoch in epochs.items()
    }
    title = "W3 with a mask that follows"
    report(title, checked_race(contenders, 7), count=PHOTOS, unit="images", target=2.5)


if __name__ == "__main__":
    main({"supervised": supervised, "contrastive": contrastive, "masks": masks})
