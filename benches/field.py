"""Shuffled batches of plain rows from other stores, each by its fastest way that we found."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import ffcv_client
import numpy as np
import pyarrow as pa
from harness import CORES, for_a_while, made, warm
from inputs import Stored, as_floats, mapped, scattered

Epoch = Callable[[], Iterator[tuple[Any, Any]]]


def table(folder: Path) -> pa.Table:
    data, label = mapped(folder / "data.npy"), mapped(folder / "label.npy")
    rows = pa.FixedSizeListArray.from_arrays(data.ravel(), data[0].size)
    return pa.table({"data": rows, "label": label})


def write_arrow(folder: Path, to: Path) -> None:
    rows = table(folder)
    with pa.ipc.new_file(to, rows.schema) as file:
        file.write(rows)


def write_hf(folder: Path, to: Path) -> None:
    import datasets

    datasets.disable_progress_bars()
    datasets.Dataset(table(folder), fingerprint=folder.name).save_to_disk(to)


def write_lance(folder: Path, to: Path) -> None:
    import lance

    lance.write_dataset(table(folder), to, mode="overwrite")


def write_litdata(folder: Path, to: Path) -> None:
    from litdata.streaming import Cache

    data, label = mapped(folder / "data.npy"), mapped(folder / "label.npy")
    to.mkdir(exist_ok=True)
    cache = Cache(str(to), chunk_bytes="64MB")
    for row in range(len(data)):
        cache[row] = data[row].ravel(), int(label[row])
    cache.done()
    cache.merge()


def taking(take: Callable[[Any], pa.Table], rows: int, size: int) -> Epoch:
    def arrays(taken: pa.Table) -> tuple[Any, Any]:
        data = taken["data"].combine_chunks().flatten().to_numpy()
        return as_floats(data.reshape(len(taken), -1)), taken["label"].to_numpy()

    return lambda: (arrays(take(batch)) for batch in scattered(rows, size))


def read_arrow(path: Path, size: int) -> Epoch:
    rows = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
    return taking(rows.take, len(rows), size)


def read_hf(path: Path, size: int) -> Epoch:
    import datasets

    rows = datasets.load_from_disk(path).with_format("arrow")
    return taking(rows.__getitem__, len(rows), size)


def read_lance(path: Path, size: int) -> Epoch:
    import lance

    rows = lance.dataset(path)
    return taking(rows.take, rows.count_rows(), size)


def stack(rows: list[Any]) -> tuple[Any, Any]:
    data, labels = zip(*rows, strict=True)
    return np.stack(data), np.array(labels)


def read_litdata(path: Path, size: int, workers: int = 0) -> Epoch:
    import litdata

    def epoch() -> Iterator[tuple[Any, Any]]:
        rows = litdata.StreamingDataset(str(path), shuffle=True)
        options = {"batch_size": size, "num_workers": workers, "collate_fn": stack}
        batches = iter(litdata.StreamingDataLoader(rows, **options))
        next(batches)  # Starting the workers is not timed.
        return ((as_floats(data), label) for data, label in batches)

    return epoch


#: Each store's writer and reader. FFCV reads in a process of its own.
STORES: dict[str, tuple[Callable[[Path, Path], None], Callable[[Path, int], Epoch] | None]] = {
    "pyarrow take": (write_arrow, read_arrow),
    "HF datasets": (write_hf, read_hf),
    "Lance": (write_lance, read_lance),
    "LitData": (write_litdata, read_litdata),
    "LitData with workers": (write_litdata, functools.partial(read_litdata, workers=CORES)),
    "FFCV": (functools.partial(ffcv_client.write, mode="rows"), None),
}


def written(stored: Stored, name: str) -> Path:
    folder, (write, _) = stored[0].parent, STORES[name]
    return made(f"{folder.name}.{name.split()[0].lower()}", lambda to: write(folder, to))


def fingerprints(data: Any, label: Any) -> Any:
    """A number for each row, which any change to its f32 values or its label would change."""
    bits = np.asarray(data, np.float32).reshape(len(data), -1).view(np.int32)
    weights = np.random.default_rng(0).integers(1 << 62, size=bits.shape[1]) | 1
    return np.einsum("ij,j->i", bits, weights) + np.ravel(label)


def contenders(
    stored: Stored, size: int, names: Iterable[str] = STORES
) -> dict[str, Callable[[], float]]:
    """What times each store's epoch, from its first half second, once its rows are checked."""
    data, label = mapped(stored[0]), mapped(stored[1])
    known, found = fingerprints(as_floats(data), label), {}
    # A contender must not keep `data`: mapped pages cannot be evicted and read in again.
    steps, paths = len(data) / size, {name: written(stored, name) for name in names}
    warm(*paths.values())
    for name, path in paths.items():
        if read := STORES[name][1]:
            epoch = read(path, size)
            first = next(epoch())
            found[name] = lambda epoch=epoch: for_a_while(epoch(), steps)
        else:
            first = ffcv_client.ask("first", str(data.dtype), path)
            found[name] = functools.partial(ffcv_client.ask, "time", str(data.dtype), path)
        assert len(first[0]) == size and np.isin(fingerprints(*first), known).all(), name
    return found
