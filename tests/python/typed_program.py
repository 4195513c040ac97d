"""A user's program, which `mypy` checks and nothing runs.

Under `--strict` an ignore that is not needed is an error, so each one shows that a slip is caught.
"""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from typing_extensions import assert_type

import rowmap
import rowmap.torch
from rowmap import Batch, Dataset, metrics
from rowmap import transforms as T
from rowmap.torch import TensorBatch

Array = NDArray[Any]


def pair(batch: Batch) -> tuple[Array, int]:
    return batch.indices, batch.pad


def options(ds: Dataset) -> None:
    rowmap.ingest("a.csv", "a", label=-1, drop=["id"], like=ds, shard_size="64MiB", quote="none")
    rowmap.ingest("a.csv", "a", lable="y")  # type: ignore[call-arg]
    rowmap.open("s3://bucket/a", tag="v1", local_size="1GiB", storage_options={"region": "eu"})
    rowmap.open("a", access="read")  # type: ignore[arg-type]
    assert_type(ds.map(lambda batch: {"x": batch["x"]}, "b", key="v1", workers=2), Dataset)
    ds.map(dict, "b", shuffle=True)  # type: ignore[call-arg]
    steps: dict[str, list[T.Transform]] = {
        "data": [T.Resize(8), T.ZeroToOne()],
        "mask": [T.Follow("data")],
    }
    ds.loader(32, shuffle="sticky", last="exact", weights=np.ones(3), transforms=steps)
    ds.loader(32, worker=2)  # type: ignore[call-overload]


def loaders(ds: Dataset, plain: rowmap.Loader) -> None:
    assert_type(iter(plain), Iterator[Batch])
    assert_type(ds.loader(32).dataset, Dataset)
    assert_type(iter(ds.loader(32, apply=None)), Iterator[Batch])
    assert_type(iter(ds.loader(32, apply=pair)), Iterator[tuple[Array, int]])
    assert_type(iter(ds.loader(32, apply=T.MixUp(num_classes=10))), Iterator[Batch])
    mixture = rowmap.Mixture({"a": ds}, {"a": 1})
    assert_type(mixture.loader(8).dataset, rowmap.Mixture)
    assert_type(mixture.loader(8).drawn["a"].epochs, float)
    assert_type(iter(mixture.loader(8, apply=pair)), Iterator[tuple[Array, int]])
    loaders(ds, ds.loader(32))
    loaders(ds, mixture.loader(8))


def torch_loaders(ds: Dataset, mixture: rowmap.Mixture) -> None:
    loader = rowmap.torch.Loader(ds, 32, shuffle=True, device="cpu")
    assert_type(loader.dataset, Dataset)
    for batch in loader:
        assert_type(batch.to("cpu"), TensorBatch)
    for applied in rowmap.torch.Loader(ds, 32, apply=pair):
        assert_type(applied, tuple[Array, int])
    assert_type(rowmap.torch.Loader(mixture, 8, weights={"a": 1}).dataset, rowmap.Mixture)
    rowmap.torch.MixtureLoader(mixture, 8).set_weights({"a": 1})


class OwnLoader(rowmap.torch.Loader):
    def __init__(self, ds: Dataset) -> None:
        super().__init__(ds, 32, shuffle=True)


def reports(ds: Dataset) -> None:
    assert_type(ds.info().store, Literal["arrow", "parquet"])
    assert_type(ds.info().ingests[0]["skipped"], int)
    assert_type(ds.verify().damage[0]["column"], str | None)
    assert_type(ds.bench().rows_per_second, float)
    assert_type(ds.stats("data").mean, Array)
    assert_type(rowmap.diff(ds, "b").rows["count"], int)
    assert_type(rowmap.repair("a").shards_rebuilt + rowmap.gc("a").files_spared, int)
    assert_type(rowmap.copy("a", "b").bytes + rowmap.tags("a")["v1"].rows, int)


def values(ds: Dataset) -> None:
    assert_type(ds[np.int64(0)], dict[str, Any])
    assert_type(ds[:8].filler, Array)
    assert_type(ds.subset(ds["quality"] > 0.7), Dataset)
    assert_type(ds["cat"].encode("news", "site"), int)
    assert_type(ds["cat"].encode(["news"], "site"), Array)
    assert_type(ds["cat"].decode(1, "site"), str | None)
    assert_type(metrics.Accuracy().compute(), float)
    assert_type(metrics.ConfusionMatrix().f1(), float)
    assert_type(metrics.ConfusionMatrix().f1(average=None), Array)
    assert_type(rowmap.eval(metrics.Collection([metrics.AUC()]), ds, ds), dict[str, float])
