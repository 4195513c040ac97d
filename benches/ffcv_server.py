"""FFCV's side of the benchmarks, run by the Python of FFCV's own environment.

`write SOURCE FILE MODE` writes a dataset. `serve` answers each line, which holds a question, a
workload and a file, with a line. Both are JSON.
"""

import functools
import json
import os
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from ffcv import transforms
from ffcv.fields import IntField, NDArrayField, RGBImageField, decoders
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter

MEAN, STD = np.array([0.485, 0.456, 0.406]) * 255, np.array([0.229, 0.224, 0.225]) * 255
#: FFCV allocates its ring of batches anew for each epoch, which a long epoch would not notice. So
#: its rate is taken once it has been round the ring.
UNTIMED = 6


class Images:
    """A folder of JPEG files, or a .npy file of images with their channels first."""

    def __init__(self, source: Path) -> None:
        self.rows = sorted(source.glob("*/*.jpg")) if source.is_dir() else np.load(source)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        row = self.rows[index]
        image = cv2.imread(str(row))[..., ::-1] if isinstance(row, Path) else row.transpose(1, 2, 0)
        return np.ascontiguousarray(image), index % 10


class Rows:
    """A folder that holds data.npy and label.npy. Rows of bytes become images of one channel."""

    def __init__(self, source: Path) -> None:
        self.data, self.label = (np.load(source / f"{it}.npy") for it in ("data", "label"))
        self.data = self.data[..., None] if self.data.dtype == np.uint8 else self.data

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self.data[index], int(self.label[index])


class ToUnit(torch.nn.Module):
    """FFCV's own NormalizeImage takes only three channels."""

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.float().div_(255)


def write(source: str, file: str, mode: str) -> None:
    if mode == "rows":
        rows = Rows(Path(source))
        field = NDArrayField(rows.data.dtype, rows.data.shape[1:])
    else:
        rows, field = Images(Path(source)), RGBImageField(write_mode=mode, jpeg_quality=90)
    DatasetWriter(file, {"data": field, "label": IntField()}).from_indexed_dataset(rows)


@functools.cache
def loader(workload: str, file: str) -> Loader:
    finish = [
        transforms.RandomHorizontalFlip(),
        transforms.NormalizeImage(MEAN, STD, np.float32),
        transforms.ToTensor(),
        transforms.ToTorchImage(),
    ]
    size, steps = {
        "uint8": (256, [decoders.NDArrayDecoder(), transforms.ToTensor(), ToUnit()]),
        "float32": (1024, [decoders.NDArrayDecoder(), transforms.ToTensor()]),
        "cifar": (256, [decoders.SimpleRGBImageDecoder(), transforms.RandomTranslate(4), *finish]),
        "photos": (64, [decoders.RandomResizedCropRGBImageDecoder((224, 224)), *finish]),
    }[workload]
    return Loader(
        file,
        batch_size=size,
        num_workers=len(os.sched_getaffinity(0)),
        os_cache=True,
        order=OrderOption.RANDOM,
        drop_last=False,
        pipelines={"data": steps, "label": [decoders.IntDecoder(), transforms.ToTensor()]},
    )


def answer(question: str, workload: str, file: str) -> Any:
    batches = loader(workload, file)
    if question == "first":
        return [part.tolist() for part in next(iter(batches))]
    if question == "mean":
        return np.mean([data.double().mean((0, 2, 3)).numpy() for data, _ in batches], 0).tolist()
    times = [time.perf_counter() for _ in batches][UNTIMED - 1 :]
    return (times[-1] - times[0]) / (len(times) - 1) * len(batches)


def abort(failure: Any) -> None:
    """A loader whose thread has died would wait for ever."""
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def serve() -> None:
    threading.excepthook = abort
    for line in sys.stdin:
        print(json.dumps(answer(*json.loads(line))), flush=True)


if __name__ == "__main__":
    {"write": write, "serve": serve}[sys.argv[1]](*sys.argv[2:])
