"""W6: metrics over mapped columns, beside NumPy, torch and torchmetrics over mapped .npy files.

Three in four predictions are right, as a trained model's are. Each peer runs both in one call and
in chunks that stay in cache. The limit is a bare read of the same bytes on all cores.
"""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torch.nn.functional as F
from harness import made, race, report, warm
from torchmetrics.functional.classification import multiclass_accuracy

import rowmap
from rowmap import metrics

ELEMENTS = 50_000_000
CHUNK_ELEMENTS = 1_000_000


def data(classes):
    def write(folder):
        rng, rows = np.random.default_rng(0), ELEMENTS // classes
        logits, labels = (
            rng.standard_normal((rows, classes), "f4"),
            rng.integers(classes, size=rows),
        )
        logits[np.arange(rows), labels] += 6 * (rng.random(rows) < 0.75)
        folder.mkdir(exist_ok=True)
        np.save(folder / "logits.npy", logits)
        np.save(folder / "labels.npy", labels)

    folder = made(f"w6-{classes}", write)
    files = [folder / "logits.npy", folder / "labels.npy"]
    caches = [rowmap.ingest(file, file.with_suffix(".rowmap")).path for file in files]
    warm(*files, *caches)
    columns = [rowmap.open(cache)["data"] for cache in caches]
    return columns, [np.asarray(np.load(file, mmap_mode="r")) for file in files]


def run(classes, pool, threads):
    columns, arrays = data(classes)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns that the maps are read-only.
        tensors = [torch.from_numpy(array) for array in arrays]
    rows, step = len(arrays[0]), CHUNK_ELEMENTS // classes

    def both(name, total, sides):
        """A peer's mean, from a function that sums over some rows."""
        chunks = [[side[start : start + step] for side in sides] for start in range(0, rows, step)]
        return {
            name: lambda: float(total(*sides)) / rows,
            f"{name} in chunks": lambda: sum(float(total(*chunk)) for chunk in chunks) / rows,
        }

    def compare(title, metric, target, peers):
        def ours():
            metric.reset()
            metric.update(*columns)
            return metric.compute()

        contenders = {"rowmap": ours, **peers}
        for name, value in contenders.items():
            np.testing.assert_allclose(value(), ours(), rtol=1e-3, err_msg=name)
        # A returned float would be taken for a contender's own timing.
        timed = {name: lambda value=value: [value()] for name, value in contenders.items()}
        words = np.array_split(np.asarray(arrays[0]).reshape(-1).view(np.int64), threads)
        timed["limit: bare read"] = lambda: list(pool.map(np.bitwise_xor.reduce, words))
        seconds = race(timed, rounds=5, warm_up=False)
        report(f"W6 {title}, {rows:,} × {classes:,} f32", seconds, target=target)

    def torchmetrics_hits(x, y):
        return multiclass_accuracy(x, y, classes, "micro", validate_args=False) * len(y)

    accuracy = both("NumPy", lambda x, y: np.count_nonzero(x.argmax(1) == y), arrays)
    accuracy |= both("torch", lambda x, y: (x.argmax(1) == y).sum(), tensors)
    accuracy |= both("torchmetrics", torchmetrics_hits, tensors)
    compare("accuracy", metrics.Accuracy(), 2.5, accuracy)

    def numpy_loss(x, y):
        shifted = x - x.max(1, keepdims=True)
        own = shifted[np.arange(len(y)), y]
        return (np.log(np.exp(shifted, out=shifted).sum(1)) - own).sum()

    loss = both("NumPy", numpy_loss, arrays)
    loss |= both("torch", lambda x, y: F.cross_entropy(x, y, reduction="sum"), tensors)
    compare("cross-entropy from logits", metrics.CrossEntropy(logits=True), 2, loss)

    columns = columns[:1]
    norm = both("NumPy", lambda x: np.sqrt(np.einsum("ij,ij->i", x, x)).sum(), arrays[:1])
    norm |= both("torch", lambda x: torch.linalg.vector_norm(x, dim=1).sum(), tensors[:1])
    compare("L2 norm", metrics.Norm(), 1, norm)


if __name__ == "__main__":
    cores = len(os.sched_getaffinity(0))
    torch.set_num_threads(cores)
    with ThreadPoolExecutor(cores) as readers:
        for width in (1000, 10):
            run(width, readers, cores)
