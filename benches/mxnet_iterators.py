"""Each of MXNet's iterators beside rowmap's, from the second epoch on.

ROWMAP_MXNET_PYTHON names an interpreter that has MXNet. It runs this file as a server.
"""

from __future__ import annotations

import gzip
import io
import json
import os
import struct
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import CORES, DATA, FASHION, drain, made, main, race, report, warm


def epoch(iterator: Any) -> tuple[float, int, float]:
    """The seconds, the rows, and the sum of the labels in one epoch.

    The clock starts before the reset, at which MXNet begins to read ahead.
    """
    start, rows, labels = time.perf_counter(), 0, []
    iterator.reset()
    for batch in iterator:
        rows += iterator.batch_size
        if len(labels) < 4:
            labels.append(float(batch.label[0].asnumpy().sum()))
    return time.perf_counter() - start, rows, sum(labels)


def serve(kind: str, parameters: str) -> None:
    import mxnet

    iterator = getattr(mxnet.io, kind)(**json.loads(parameters))
    # After a reset in the middle of an epoch, MXNet's CSVIter gives rows too many.
    drain(iterator)
    for _ in sys.stdin:
        print(json.dumps(epoch(iterator)), flush=True)


def write_svm(path: Path) -> None:
    rng = np.random.default_rng(0)
    with open(path, "w") as file:
        for row in range(102_400):
            pairs = zip(np.cumsum(rng.integers(1, 2500, 40)), rng.random(40))  # noqa: B905
            print(row % 2, *(f"{at}:{value:.6f}" for at, value in pairs), file=file)


def write_records(path: Path) -> None:
    from PIL import Image

    photos = sorted(Path(os.environ["ROWMAP_CORPUS"]).glob("photos/*/*.jpg"))
    with open(path, "wb") as file:
        for row in range(1024):
            jpeg = io.BytesIO()
            Image.open(photos[row % len(photos)]).resize((500, 375)).save(jpeg, "jpeg", quality=90)
            payload = struct.pack("<IfQQ", 0, row % 10, row, 0) + jpeg.getvalue()
            file.write(
                struct.pack("<II", 0xCED7230A, len(payload)) + payload + bytes(-len(payload) % 4)
            )


def workloads() -> dict[str, dict[str, Any]]:
    def unzipped(name: str) -> str:
        return str(
            made(
                name,
                lambda to: to.write_bytes(gzip.decompress((FASHION / f"{name}.gz").read_bytes())),
            )
        )

    table = np.random.default_rng(0).random((51_200, 128))
    return {
        "CSVIter": {
            "data_csv": str(made("mxnet.csv", lambda to: np.savetxt(to, table, "%.6f", ","))),
            "data_shape": [128],
            "batch_size": 1024,
        },
        "MNISTIter": {
            "image": unzipped("train-images-idx3-ubyte"),
            "label": unzipped("train-labels-idx1-ubyte"),
            "batch_size": 256,
            "silent": True,
        },
        "LibSVMIter": {
            "data_libsvm": str(made("mxnet.svm", write_svm)),
            "data_shape": [100_000],
            "batch_size": 1024,
        },
        "ImageRecordIter": {
            "path_imgrec": str(made("mxnet.rec", write_records)),
            "data_shape": [3, 224, 224],
            "batch_size": 64,
            "random_resized_crop": True,
            "min_random_area": 0.08,
            "min_aspect_ratio": 0.75,
            "max_aspect_ratio": 1.33,
            "rand_mirror": True,
            **{"mean_r": 124, "mean_g": 117, "mean_b": 104, "std_r": 58, "std_g": 57, "std_b": 57},
            "preprocess_threads": CORES,
            "verbose": False,
        },
    }


def compare(kind: str, parameters: dict[str, Any]) -> None:
    from rowmap import mxnet

    getattr(mxnet, kind)(**parameters, cache_dir=DATA / kind)
    warm(DATA / kind, *(path for path in parameters.values() if isinstance(path, str)))
    ours = getattr(mxnet, kind)(**parameters, cache_dir=DATA / kind)
    drain(ours)
    command = [os.environ["ROWMAP_MXNET_PYTHON"], __file__, "serve", kind, json.dumps(parameters)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def theirs() -> list[Any]:
            print(file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        (_, rows, labels), (_, their_rows, their_labels) = epoch(ours), theirs()
        assert rows == their_rows, (rows, their_rows)
        assert labels == their_labels or kind == "MNISTIter", (labels, their_labels)
        seconds = race({"rowmap": lambda: epoch(ours)[0], "MXNet": lambda: theirs()[0]}, 9, False)
    report(kind, seconds, count=rows, target=2)


if __name__ == "__main__":
    if sys.argv[1:2] == ["serve"]:
        serve(*sys.argv[2:])
    else:
        main({kind: partial(compare, kind, given) for kind, given in workloads().items()})
