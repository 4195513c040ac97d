"""What views and tensors cost beside the plain loader, and token windows beside NumPy."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import drain, made, main, race, report, warm
from inputs import fashion, floats, mapped

import rowmap
from rowmap import transforms as T

#: The least share of the plain loader's rate that the torch loader and a split must reach.
KEPT = 0.8
TOKENS = 1 << 28
WINDOW = 2049


def overheads(title: str, ds: rowmap.Dataset, size: int, rounds: int) -> None:
    warm(ds)
    transforms = {"data": [T.ZeroToOne()] if ds["data"].dtype == np.uint8 else []}
    options: dict[str, Any] = {"shuffle": True, "transforms": transforms}
    train, val = ds.split([0.9, 0.1])
    loaders = {
        "plain loader": ds.loader(size, **options),
        "torch loader": rowmap.torch.Loader(ds, size, **options),
        "a split": train.loader(size, **options),
        "concat": rowmap.concat(train, val).loader(size, **options),
        "mix": rowmap.mix([train, val], [1, 1], len(ds)).loader(size, **options),
        "balance": ds.loader(size, balance="label", **options),
    }
    runs = {name: functools.partial(drain, it) for name, it in loaders.items()}
    seconds = race({name: it for name, it in runs.items() if name != "torch loader"}, rounds)
    # The split has fewer rows, so each time is scaled to the whole dataset's.
    seconds["a split"] = [each * len(ds) / len(train) for each in seconds["a split"]]
    against: dict[str, Any] = {"count": len(ds), "target": KEPT, "peers": ["plain loader"]}
    # The target is within the noise of a few rounds, so this pair has many of its own.
    tensors = race({name: runs[name] for name in ("plain loader", "torch loader")}, 10 * rounds)
    report(
        f"{title} through the torch loader",
        tensors,
        ours="torch loader",
        **against | {"target": 0.95},
    )
    report(f"{title} over a split", seconds, ours="a split", **against)


def dataloader() -> None:
    data, label, ds = fashion()
    in_memory = torch.utils.data.TensorDataset(*(torch.tensor(mapped(it)) for it in (data, label)))

    def epoch(dataset: Any) -> Callable[[], None]:
        return lambda: drain(torch.utils.data.DataLoader(dataset, 256, shuffle=True))

    contenders = {"rowmap": epoch(rowmap.torch.Dataset(ds)), "TensorDataset": epoch(in_memory)}
    report("A plain DataLoader over Fashion-MNIST as u8", race(contenders, 5), count=len(ds))


def tokens() -> tuple[Any, rowmap.Dataset]:
    """The same u16 tokens as one flat file, and as a cache of documents of about 1,000."""

    def write(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        rng = np.random.default_rng(0)
        stream = rng.integers(0, 50_257, TOKENS, np.uint16)
        np.save(folder / "tokens.npy", stream)
        documents = np.split(stream, np.sort(rng.integers(0, TOKENS, TOKENS // 1000)))
        rowmap.ingest(({"data": document} for document in documents), folder / "cache")

    folder = made("token-documents", write)
    warm(folder)
    return mapped(folder / "tokens.npy"), rowmap.open(folder / "cache")


def windows(size: int, dtype: str, target: float | None) -> None:
    stream, ds = tokens()
    view = ds.windows("data", WINDOW, WINDOW - 1)
    every = np.lib.stride_tricks.sliding_window_view(stream, WINDOW)

    def starts() -> Iterator[Any]:
        order = np.random.default_rng().permutation(len(view)) * (WINDOW - 1)
        return (order[at : at + size] for at in range(0, len(order), size))

    def loop(firsts: Any) -> Any:
        return np.stack([stream[first : first + WINDOW] for first in firsts], dtype=dtype)

    def at_once(firsts: Any) -> Any:
        return every[firsts].astype(dtype, copy=False)

    def loader(rows: rowmap.Dataset = view, threads: int | None = None) -> rowmap.Loader:
        return rows.loader(size, shuffle=True, transforms={"data": T.Cast(dtype)}, threads=threads)

    batch = next(iter(loader()))
    for peer in loop, at_once:
        np.testing.assert_array_equal(
            peer(batch.indices * (WINDOW - 1)), batch["data"], strict=True
        )

    all_cores, one_core = loader(), loader(threads=1)
    of_split = loader(ds.split([0.9, 0.1])[0].windows("data", WINDOW, WINDOW - 1))
    seconds = race(
        {
            "rowmap": lambda: drain(all_cores),
            "rowmap, 1 thread": lambda: drain(one_core),
            "rowmap, over a split of the documents": lambda: drain(of_split),
            "NumPy memmap loop": lambda: drain(map(loop, starts())),
            "NumPy, one fancy index a batch": lambda: drain(map(at_once, starts())),
        },
        rounds=5,
    )
    scale, name = len(view) / len(of_split.dataset), "rowmap, over a split of the documents"
    seconds[name] = [each * scale for each in seconds[name]]
    title = f"Shuffled {WINDOW:,}-token windows as {dtype}, batches of {size}"
    report(
        title, seconds, count=len(view), unit="windows", target=target, peers=["NumPy memmap loop"]
    )


SECTIONS: dict[str, Callable[[], None]] = {
    "w1": lambda: overheads("W1", fashion()[2], 256, 41),
    "w2": lambda: overheads("W2", floats()[2], 1024, 11),
    "dataloader": dataloader,
    "windows": lambda: windows(32, "uint16", 2),
    "windows-i64": lambda: windows(32, "int64", 2),
}

if __name__ == "__main__":
    main(SECTIONS)
