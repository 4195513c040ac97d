"""W10: batches of token lists. Their lengths are log-normal: a median of 200, at most 2,048."""

from __future__ import annotations

import itertools
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from harness import drain, figure, for_a_while, made, main, race, report, warm

import rowmap
from rowmap import transforms as T

ROWS, BATCH, LONGEST, VOCABULARY = 200_000, 32, 2048, 50_000
PLANNED = 10_000_000
#: Prints the seconds that a plan takes in a new process, and what it adds to the peak of the
#: process's own memory. Mapped pages are the page cache's.
PLAN = """
import json, re, sys, time, rowmap
def status(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
ds = rowmap.concat([rowmap.open(sys.argv[1])] * int(sys.argv[2]))
ds = rowmap.zip(ds, ds.rename("input_ids", "labels"))
before, start = status("VmRSS") - status("RssFile"), time.perf_counter()
ds.packed(int(sys.argv[3]), {"input_ids": 0, "labels": -100})
print(json.dumps([time.perf_counter() - start, status("VmHWM") - status("RssFile") - before]))
"""


def lengths(rows: int = ROWS) -> Any:
    drawn = np.random.default_rng(0).lognormal(np.log(200), 0.85, rows)
    return drawn.clip(1, LONGEST).astype(np.int64)


def write_arrays(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    offsets = np.concatenate([[0], lengths().cumsum()])
    tokens = np.random.default_rng(1).integers(1, VOCABULARY, offsets[-1], np.int32)
    np.save(folder / "offsets.npy", offsets)
    np.save(folder / "tokens.npy", tokens)


def arrays() -> tuple[Any, Any]:
    """All rows' tokens, mapped, and where each row starts."""
    folder = made("sequences", write_arrays)
    warm(folder)
    return np.asarray(np.load(folder / "tokens.npy", "r")), np.load(folder / "offsets.npy")


def table() -> Any:
    tokens, offsets = arrays()
    return pa.table({"input_ids": pa.ListArray.from_arrays(offsets.astype(np.int32), tokens)})


def dataset() -> rowmap.Dataset:
    """The rows, as the ragged i32 column `input_ids`."""
    cache = made("sequences.rowmap", lambda path: rowmap.ingest(table(), path))
    warm(cache)
    return rowmap.open(cache)


def shuffled() -> Any:
    return np.random.default_rng(0).permutation(ROWS).reshape(-1, BATCH)


def pad_with_numpy(tokens: Any, offsets: Any, rows: Any, masks: bool) -> dict[str, Any]:
    starts, ends = offsets[rows], offsets[rows + 1]
    counts = ends - starts
    ids = np.zeros((len(rows), counts.max()), tokens.dtype)
    for at, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        ids[at, : end - start] = tokens[start:end]
    if not masks:
        return {"input_ids": ids}
    places = np.arange(ids.shape[1], dtype=np.int16)
    return {"input_ids": ids, "attention_mask": places < counts.astype(np.int16)[:, None]}


def collated() -> Any:
    """A function from row numbers to what Hugging Face's datasets and collator make of them."""
    import datasets
    import tokenizers
    import transformers

    datasets.disable_progress_bars()
    saved = made("sequences.hf", lambda path: datasets.Dataset(table()).save_to_disk(path))
    warm(saved)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0}, "<pad>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    collate = transformers.DataCollatorWithPadding(tokenizer, return_tensors="np")
    theirs = datasets.load_from_disk(saved)
    return lambda rows: collate(theirs[rows.tolist()])


def padded() -> None:
    collate, ours, (tokens, offsets) = collated(), dataset(), arrays()
    for masks in False, True:
        steps = {"input_ids": [T.PadSequence(0, mask="attention_mask" if masks else None)]}
        some = shuffled()[0]
        for theirs in pad_with_numpy(tokens, offsets, some, masks), collate(some):
            for name, values in ours.take(some, transforms=steps).items():
                np.testing.assert_array_equal(values, theirs[name])

        def numpy_loop(masks: bool = masks) -> Iterator[object]:
            return (pad_with_numpy(tokens, offsets, rows, masks) for rows in shuffled())

        loaders = [ours.loader(BATCH, shuffle=True, transforms=steps, threads=n) for n in (None, 1)]
        contenders = {
            "rowmap": lambda loader=loaders[0]: drain(loader),
            "rowmap, 1 thread": lambda loader=loaders[1]: drain(loader),
            "NumPy loop": lambda loop=numpy_loop: drain(loop()),
        }
        if masks:
            contenders["HF datasets with its collator"] = lambda: for_a_while(
                map(collate, shuffled()), ROWS / BATCH
            )
        title = "The same with a mask" if masks else f"W10: padded batches of {BATCH} token lists"
        report(title, race(contenders, rounds=5), count=ROWS, target=4)


def group_with_numpy(counts: Any) -> Iterator[Any]:
    """Batches of rows from sorted pools as large as rowmap's, in a random order."""
    rng = np.random.default_rng(0)
    for pool in np.split(rng.permutation(ROWS), range(128 * BATCH, ROWS, 128 * BATCH)):
        yield from rng.permutation(pool[np.argsort(counts[pool])].reshape(-1, BATCH))


def grouped() -> None:
    ours, (tokens, offsets) = dataset(), arrays()
    counts, steps = np.diff(offsets), {"input_ids": [T.PadSequence(0)]}
    options: dict[str, Any] = dict(shuffle=True, group_by_length="input_ids", transforms=steps)
    sizes = {f"batches of {BATCH}": {"batch_size": BATCH}, "8,192 tokens": {"max_tokens": 8192}}
    for (name, size), ranks in itertools.product(sizes.items(), [1, 8]):
        shares = [ours.loader(rank=it, world_size=ranks, **size, **options) for it in range(ranks)]
        cells = sum(batch["input_ids"].size for share in shares for batch in share)
        steps_each = len(shares[0])
        figure(
            f"W10: the share of padding in grouped steps of {ranks} × {name}",
            1 - counts.sum() / cells,
            0.07,
            f"{steps_each:,} steps, with {cells / ranks / steps_each:,.0f} tokens in a mean batch",
        )

    by_rows, by_tokens = (ours.loader(**size, **options) for size in sizes.values())
    alone = ours.loader(BATCH, threads=1, **options)
    contenders = {
        "rowmap": lambda: drain(by_rows),
        "rowmap, 1 thread": lambda: drain(alone),
        "rowmap, max_tokens=8192": lambda: drain(by_tokens),
        "NumPy loop": lambda: drain(
            pad_with_numpy(tokens, offsets, rows, False) for rows in group_with_numpy(counts)
        ),
    }
    report(f"W10: grouped batches of {BATCH} token lists", race(contenders, rounds=5), count=ROWS)


def sources(count: int) -> list[rowmap.Dataset]:
    """The same rows, in this many caches."""

    def write(folder: Path) -> None:
        whole = table()
        for at in range(count):
            rowmap.ingest(whole.slice(at * ROWS // count, ROWS // count), folder / str(at))

    folder = made(f"sequences-in-{count}", write)
    warm(folder)
    return [rowmap.open(folder / str(at)) for at in range(count)]


def mixture() -> None:
    whole, parts = dataset(), sources(100)
    named = {str(at): part for at, part in enumerate(parts)}
    # The weights differ, though little enough for an epoch to read most of the rows.
    weights = dict(zip(named, np.random.default_rng(0).uniform(1, 2, len(parts)), strict=True))
    kinds: list[tuple[str, int, Any, Any]] = [
        ("padded rows", BATCH, lambda it: it, {"input_ids": [T.PadSequence(0)]}),
        ("windows of 1,024 tokens", BATCH, lambda it: it.windows("input_ids", 1024), None),
        ("packed rows", 8, lambda it: it.packed(LONGEST, {"input_ids": 0}), None),
    ]
    for name, size, view, steps in kinds:
        views, single = {at: view(part) for at, part in named.items()}, view(whole)
        datasets = rowmap.Mixture(views, weights), rowmap.concat(views.values()), single
        for threads in None, 1:
            options: dict[str, Any] = dict(shuffle=True, threads=threads, transforms=steps)
            ours, both, one = (it.loader(size, **options) for it in datasets)
            count = len(one)
            contenders = {
                "rowmap": lambda it=ours, count=count: drain(itertools.islice(it, count)),
                "rowmap, their concat": lambda it=both: drain(it),
                "one source": lambda it=one: drain(it),
            }
            title = f"W10: batches of {size} {name} from a mixture of 100 sources"
            title = f"The same {name} on 1 thread" if threads else title
            report(title, race(contenders, rounds=5), count=len(single), target=0.8)


def packed() -> None:
    import datasets
    import trl

    datasets.disable_progress_bars()
    ours, theirs, tokens = dataset(), datasets.Dataset(table()), lengths().sum()
    for length in LONGEST, 2 * LONGEST:
        rows = len(ours.packed(length, {"input_ids": 0}))
        of_trl = 100 - 100 * tokens / (len(trl.pack_dataset(theirs, length)) * length)
        title = f"W10: filler in packed rows of {length:,} tokens, in percent"
        figure(title, 100 - 100 * tokens / (rows * length), 0.5, f"TRL's best fit: {of_trl:.3f}")

    contenders = {
        "rowmap": lambda: ours.packed(length, {"input_ids": 0}),
        "TRL's pack_dataset, which also copies the tokens": lambda: trl.pack_dataset(
            theirs, length
        ),
    }
    title = f"W10: packing {ROWS:,} documents into rows of {length:,} tokens"
    report(title, race(contenders, rounds=3), count=ROWS, unit="documents")

    command = [sys.executable, "-c", PLAN, str(ours.path), str(PLANNED // ROWS), str(length)]
    seconds, peak = np.median([json.loads(subprocess.check_output(command)) for _ in range(3)], 0)
    title = f"W10: the plan for {PLANNED:,} documents"
    detail = f"two columns, over {PLANNED // ROWS} copies of W10's cache"
    figure(f"{title}, in seconds", seconds, 5, detail)
    detail = "at the peak; the offsets that it maps, 8 bytes a document and column, are not counted"
    figure(f"{title}, in bytes a document", peak / PLANNED, 16, detail)

    loader = ours.packed(length, {"input_ids": 0}).loader(8, shuffle=True)
    (seconds,) = race({"rowmap": lambda: drain(loader)}, rounds=5).values()
    title = "W10: shuffled batches of 8 packed rows, in tokens a second"
    figure(title, tokens / np.median(seconds), detail="with position_ids and segment_ids")


if __name__ == "__main__":
    main({"padded": padded, "grouped": grouped, "packed": packed, "mixture": mixture})
