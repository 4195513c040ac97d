"""W13's contenders. Each writes or reads in a process of its own, so every epoch begins cold.

    python bucket_readers.py write STORE KIND FOLDER
    python bucket_readers.py read READER URL LOCAL COUNT OPTIONS

Peers may live in another environment, so this imports nothing of the other benchmarks.
"""

from __future__ import annotations

import collections
import functools
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

BATCH = 256
CORES = len(os.sched_getaffinity(0))
#: A reader is stopped this long after its first batch. The rest is reckoned at its latest rate.
SECONDS = 5.0
COUNTS = {"large": 20_000, "small": 1_000_000}

#: Opens a dataset, and gives the labels of one epoch's batches.
Epoch = Callable[[], Iterable[Any]]


def rows(kind: str) -> Any:
    """Strings of 40 to 60 kB, or 128 floats each. A row's label is its number."""
    random, count = np.random.default_rng(0), COUNTS[kind]
    if kind == "large":
        return [random.bytes(size) for size in random.integers(40_000, 60_001, count)]
    return random.random((count, 128), np.float32)


def table(data: Any) -> Any:
    import pyarrow as pa

    if not isinstance(data, list):
        data = pa.FixedSizeListArray.from_arrays(data.ravel(), data.shape[1])
    return pa.table({"data": data, "label": np.arange(len(data))})


def write_rowmap(data: Any, to: str) -> None:
    import rowmap

    rowmap.ingest({"data": data, "label": np.arange(len(data))}, to)


def write_lance(data: Any, to: str) -> None:
    import lance

    lance.write_dataset(table(data), to, mode="overwrite")


def write_litdata(data: Any, to: str) -> None:
    from litdata.streaming import Cache

    os.makedirs(to, exist_ok=True)
    cache = Cache(to, chunk_bytes="64MB")
    for label, row in enumerate(data):
        cache[label] = row, label
    cache.done()
    cache.merge()


def write_streaming(data: Any, to: str) -> None:
    from streaming import MDSWriter

    columns = {"data": "bytes" if isinstance(data, list) else "ndarray:float32:128", "label": "int"}
    with MDSWriter(out=to, columns=columns, exist_ok=True) as writer:
        for label, row in enumerate(data):
            writer.write({"data": row, "label": label})


def read_rowmap(url: str, local: str, **options: Any) -> Epoch:
    import rowmap

    state, size = options.pop("state", None), options.pop("local_size", None)

    def epoch() -> Iterator[Any]:
        dataset = rowmap.open(url, local=local, local_size=size)
        loader = dataset.loader(BATCH, **{"shuffle": "sticky", **options})
        if state:
            loader.load_state_dict(state)
        return (batch["label"] for batch in loader)

    return epoch


def collate(batch: list[Any]) -> tuple[Any, Any]:
    pairs = [(row["data"], row["label"]) if isinstance(row, dict) else row for row in batch]
    data, labels = zip(*pairs, strict=True)
    return data if isinstance(data[0], bytes) else np.stack(data), np.array(labels)


def read_litdata(url: str, local: str, workers: int) -> Epoch:
    import litdata

    # Its fastest downloader has no other way to take an endpoint without TLS.
    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True

    def epoch() -> Iterator[Any]:
        dataset = litdata.StreamingDataset(url, cache_dir=local, shuffle=True, max_pre_download=16)
        options = {"batch_size": BATCH, "num_workers": workers, "collate_fn": collate}
        return (labels for _, labels in litdata.StreamingDataLoader(dataset, **options))

    return epoch


def read_streaming(url: str, local: str, workers: int) -> Epoch:
    import streaming

    streaming.base.util.clean_stale_shared_memory()

    def epoch() -> Iterator[Any]:
        dataset = streaming.StreamingDataset(
            remote=url, local=local, shuffle=True, batch_size=BATCH
        )
        options = {"batch_size": BATCH, "num_workers": workers, "collate_fn": collate}
        return (labels for _, labels in streaming.StreamingDataLoader(dataset, **options))

    return epoch


def read_lance(url: str, _: str, shuffles_rows: bool) -> Epoch:
    import lance

    # Its default for an object store, on a machine of any size.
    os.environ["LANCE_IO_THREADS"] = "64"

    def epoch() -> Iterator[Any]:
        dataset, random = lance.dataset(url), np.random.default_rng(0)
        order = np.arange(dataset.count_rows())
        if shuffles_rows:
            random.shuffle(order)
        starts = random.permutation(np.arange(0, len(order), BATCH))
        ahead, pool = collections.deque(), ThreadPoolExecutor(32)
        for start in starts:
            ahead.append(pool.submit(dataset.take, np.sort(order[start : start + BATCH])))
            if len(ahead) > (2 if shuffles_rows else 32):
                yield ahead.popleft().result()["label"].to_numpy()
        yield from (taken.result()["label"].to_numpy() for taken in ahead)

    return epoch


def timed(epoch: Epoch, count: int) -> dict[str, float]:
    """The seconds from opening to the first batch, and to the last of `count` rows."""
    start, labels, times = time.perf_counter(), [], []
    for batch in epoch():
        labels.append(np.array(batch))
        times.append(time.perf_counter() - start)
        if times[-1] > times[0] + SECONDS:
            break
    seen = np.concatenate(labels)
    assert len(np.unique(seen)) == len(seen)
    rest = 0.0
    if times[-1] > times[0] + SECONDS:
        half = min(np.searchsorted(times, times[0] + SECONDS / 2), len(times) - 2)
        rest = (count - len(seen)) / BATCH * (times[-1] - times[half]) / (len(times) - 1 - half)
    else:
        assert len(seen) == count, len(seen)
    return {"first": times[0], "epoch": times[-1] + rest}


WRITERS = {
    "rowmap": write_rowmap,
    "lance": write_lance,
    "litdata": write_litdata,
    "streaming": write_streaming,
}
#: Each reader's store, and what makes its epoch.
READERS: dict[str, tuple[str, Callable[..., Epoch]]] = {
    "rowmap": ("rowmap", read_rowmap),
    "rowmap, `shuffle=True`": ("rowmap", functools.partial(read_rowmap, shuffle=True)),
    "rowmap, no local copy": ("rowmap", functools.partial(read_rowmap, local_size=0)),
    "LitData": ("litdata", functools.partial(read_litdata, workers=0)),
    "LitData with workers": ("litdata", functools.partial(read_litdata, workers=CORES)),
    # Without workers it took twice as long on large rows.
    "Streaming": ("streaming", functools.partial(read_streaming, workers=CORES)),
    "Lance": ("lance", functools.partial(read_lance, shuffles_rows=True)),
    "Lance, batches of neighbours": ("lance", functools.partial(read_lance, shuffles_rows=False)),
}

if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", store, kind, to]:
            WRITERS[store](rows(kind), to)
        case ["read", name, url, local, count, options]:
            epoch = READERS[name][1](url, local, **json.loads(options))
            print("\n" + json.dumps(timed(epoch, int(count))), flush=True)
            # A peer's threads and workers may still be fetching. The caller made this group for it.
            os.killpg(os.getpid(), 9)
