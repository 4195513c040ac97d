"""FFCV's side of images.py, run by the Python of FFCV's own environment.

`write SOURCE FILE MODE` writes a dataset. `serve` reads lines of a workload and a file, and
answers each with the seconds that one epoch takes.
"""

import functools
import os
import sys
import time
from pathlib import Path

import cv2
import numpy as np
from ffcv import transforms
from ffcv.fields import IntField, RGBImageField, decoders
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter

MEAN, STD = np.array([0.485, 0.456, 0.406]) * 255, np.array([0.229, 0.224, 0.225]) * 255
#: FFCV allocates its ring of batches anew for each epoch, which a long epoch would not notice. So
#: its rate is taken once it has been round the ring.
UNTIMED = 6


class Rows:
    """A folder of JPEG files, or a .npy file of images with their channels first."""

    def __init__(self, source: Path) -> None:
        self.rows = sorted(source.glob("*/*.jpg")) if source.is_dir() else np.load(source)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        row = self.rows[index]
        image = cv2.imread(str(row))[..., ::-1] if isinstance(row, Path) else row.transpose(1, 2, 0)
        return np.ascontiguousarray(image), index % 10


def write(source: str, file: str, mode: str) -> None:
    fields = {"image": RGBImageField(write_mode=mode, jpeg_quality=90), "label": IntField()}
    DatasetWriter(file, fields, num_workers=1).from_indexed_dataset(Rows(Path(source)))


@functools.cache
def loader(workload: str, file: str) -> Loader:
    if workload == "cifar":
        size, first = 256, [decoders.SimpleRGBImageDecoder(), transforms.RandomTranslate(padding=4)]
    else:
        size, first = 64, [decoders.RandomResizedCropRGBImageDecoder((224, 224))]
    image = [
        *first,
        transforms.RandomHorizontalFlip(),
        transforms.NormalizeImage(MEAN, STD, np.float32),
        transforms.ToTensor(),
        transforms.ToTorchImage(),
    ]
    return Loader(
        file,
        batch_size=size,
        num_workers=len(os.sched_getaffinity(0)),
        os_cache=True,
        order=OrderOption.RANDOM,
        drop_last=False,
        pipelines={"image": image, "label": [decoders.IntDecoder(), transforms.ToTensor()]},
    )


def serve() -> None:
    for line in sys.stdin:
        batches = loader(*line.rstrip("\n").split(" ", 1))
        times = [time.perf_counter() for _ in batches][UNTIMED - 1 :]
        print((times[-1] - times[0]) / (len(times) - 1) * len(batches), flush=True)


if __name__ == "__main__":
    {"write": write, "serve": serve}[sys.argv[1]](*sys.argv[2:])
