"""What views and tensors cost beside the plain loader, token windows beside NumPy, and what the
sticky order costs in accuracy."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import FASHION, drain, figure, made, main, race, report, warm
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


@functools.cache
def by_class(name: str) -> tuple[rowmap.Dataset, torch.Tensor, torch.Tensor]:
    """A part of Fashion-MNIST sorted by class, with its pixels and labels."""
    images, labels = (FASHION / f"{name}-{it}-ubyte.gz" for it in ("images-idx3", "labels-idx1"))
    ds = rowmap.open(made(f"fashion-{name}", lambda to: rowmap.ingest(images, to, labels=labels)))
    ds = ds.subset(np.argsort(ds["label"], kind="stable"))
    rows = ds[:]
    return ds, torch.tensor(rows["data"]).flatten(1) / 255, torch.tensor(rows["label"]).long()


def accuracy(seed: int, ranks: int = 1, epochs: int = 3, **order: Any) -> float:
    """The percentage of the test set that a small network gets right after training in this order.

    Each step joins the ranks' batches into one of 128. Without batch norm, that is what DDP does.
    """
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    (train, data, label), nn = by_class("train"), torch.nn
    loaders = [
        train.loader(128 // ranks, seed=seed, rank=rank, world_size=ranks, **order)
        for rank in range(ranks)
    ]
    model, steps = (
        nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10)),
        len(loaders[0]),
    )
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, epochs * steps)
    for epoch, step in np.ndindex(epochs, steps):
        rows = np.concatenate([it.rows_at(step=step, epoch=epoch) for it in loaders])
        optimiser.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(data[rows]), label[rows]))
        optimiser.step()
        schedule.step()
    _, data, label = by_class("t10k")
    return 100 * float((model(data).argmax(1) == label).double().mean())


def sticky(seeds: int = 6) -> None:
    def runs(**order: Any) -> list[float]:
        return [accuracy(seed, ranks=8, **order) for seed in range(seeds)]

    whole = runs(shuffle=True)
    settings: dict[str, dict[str, int]] = {
        "by default (4 windows of 384 blocks)": {},
        "in 29 windows of 64 blocks": {"block_rows": 32, "window": 64},
    }
    for name, blocks in settings.items():
        found = {True: whole, **{it: runs(shuffle=it, **blocks) for it in ("block", "sticky")}}
        detail = ", ".join(
            f"{statistics.mean(each):.2f}% ± {statistics.stdev(each):.2f} with shuffle={it!r}"
            for it, each in found.items()
        )
        figure(
            f"Points of accuracy that 8 sticky ranks lose on Fashion-MNIST sorted by class, {name}",
            statistics.mean(whole) - statistics.mean(found["sticky"]),
            0.5,
            f"{detail}; the mean and standard deviation of {seeds} seeds",
        )


SECTIONS: dict[str, Callable[[], None]] = {
    "w1": lambda: overheads("W1", fashion()[2], 256, 41),
    "w2": lambda: overheads("W2", floats()[2], 1024, 11),
    "dataloader": dataloader,
    "windows": lambda: windows(32, "uint16", 2),
    "windows-i64": lambda: windows(32, "int64", 2),
    "sticky": sticky,
}

if __name__ == "__main__":
    main(SECTIONS)
