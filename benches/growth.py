"""What each operation costs at ten times the rows, columns, classes, shards, appends and row size.

python benches/growth.py                                # every dimension
ROWMAP_BENCH_SCALE=0.1 python benches/growth.py columns   # smaller, and not recorded
"""

from __future__ import annotations

import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from harness import DATA, bytes_in, drain, figure, main, record

import rowmap
from rowmap.__main__ import main as command_line

SCALE = float(os.environ.get("ROWMAP_BENCH_SCALE", "1"))
#: A cost is flagged when it grows this many times as much as its job does.
TOLERANCE = 2.5
#: Smaller costs count as these, since noise and fixed buffers decide them.
LEAST_SECONDS, LEAST_MIB = 0.004, 40.0
#: This process never starts rowmap's threads, so each child begins as a new program would.
FORK = multiprocessing.get_context("fork")


@dataclass(frozen=True)
class Size:
    """A table of `columns` of `width` f32 each, and a label."""

    rows: int = 200_000
    columns: int = 1
    width: int = 8
    classes: int = 10
    shards: int = 1
    appends: int = 0


#: Each dimension's base size, and the field that grows.
DIMENSIONS = {
    "rows": (Size(rows=500_000), "rows"),
    "columns": (Size(rows=100, columns=1000, width=1), "columns"),
    "classes": (Size(classes=10_000), "classes"),
    "shards": (Size(shards=100), "shards"),
    "appends": (Size(appends=20), "appends"),
    "row-size": (Size(rows=4, width=125_000), "width"),
}


def arrays(size: Size, rows: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng()
    shape = (rows, size.width) if size.width > 1 else rows
    numbers = {f"c{at}": rng.integers(1, 1000, shape).astype("f4") for at in range(size.columns)}
    names = np.array([f"class{at}" for at in range(size.classes)], object)
    return numbers | {"label": names[np.arange(rows) % size.classes]}


def write_parquet(size: Size, rows: int, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def column(values: np.ndarray) -> pa.Array:
        flat = pa.array(values.ravel())
        return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, size.width)

    table = pa.table({name: column(values) for name, values in arrays(size, rows).items()})
    pq.write_table(table, path, row_group_size=100_000)


def write_other_formats(size: Size) -> None:
    """The text files repeat one block of rows, which has every class."""
    block = arrays(size, min(size.rows, max(size.classes, 1000)))
    rows = list(zip(*(values.tolist() for values in block.values()), strict=True))
    flat = np.column_stack(list(block.values())[:-1])
    fields = [f"f{at}" for at in range(flat.shape[1])]
    pairs = [
        (row.astype(int).tolist(), name) for row, name in zip(flat, block["label"], strict=True)
    ]
    texts = {
        "rows.csv": (",".join([*map(str, row), name]) for row, name in pairs),
        "rows.jsonl": (json.dumps(dict(zip(block, row, strict=True))) for row in rows),
        "rows.libsvm": (
            " ".join([name[5:], *(f"{at}:{x}" for at, x in enumerate(row))]) for row, name in pairs
        ),
    }
    for name, lines in texts.items():
        text = "\n".join(lines) + "\n"
        with open(name, "w") as file:
            file.write(",".join([*fields, "label"]) + "\n" if name == "rows.csv" else "")
            file.writelines([text] * (size.rows // len(rows)))
    np.save("rows.npy", np.resize(flat, (size.rows, flat.shape[1])))
    folders = max(size.classes // 10, 1)
    for at in range(max(size.rows // 100, folders)):
        path = Path(f"images/class{at % folders}/{at}.pgm")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"P5 8 8 255\n" + at.to_bytes(64, "little"))


def options(size: Size) -> dict[str, object]:
    row_bytes = 4 * size.columns * size.width + 8
    sharded = {"shard_size": size.rows * row_bytes // size.shards} if size.shards > 1 else {}
    return {"label": "label", **sharded}


def ingest_last(size: Size, cache: str) -> None:
    rowmap.ingest(f"{size.appends}.parquet", cache, append=size.appends > 0, **options(size))


def prepare(size: Size) -> None:
    """Writes the sources, and `original`: a cache of a Parquet file and any appended ones."""
    for number in range(size.appends + 1):
        write_parquet(size, size.rows // (size.appends + 1), Path(f"{number}.parquet"))
        ingest_last(replace(size, appends=number), "original")
    write_parquet(size, min(size.rows, 100), Path("more.parquet"))
    if size.shards == 1 and size.appends == 0:
        write_other_formats(size)


def command(*arguments: str) -> None:
    sys.argv[1:] = arguments
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    assert command_line() == 0


Job = Callable[[], object]


def lookups(_: Size) -> Job:
    ds = rowmap.open("cache")
    ds[0]
    return lambda: drain(ds[0] for _ in range(20))


def repair(_: Size) -> Job:
    min(Path("cache/shards").iterdir()).unlink()
    return partial(rowmap.repair, "cache")


def evaluate(ds: rowmap.Dataset) -> None:
    rowmap.metrics.MeanSquaredError().update(ds["c0"], ds["c0"])
    rowmap.metrics.Accuracy().update(ds["label"], ds["label"])


def call(
    function: Callable[..., object], *arguments: object, **more: object
) -> Callable[[Size], Job]:
    return lambda _: partial(function, *arguments, **more)


def on_dataset(job: Callable[[rowmap.Dataset], object]) -> Callable[[Size], Job]:
    return lambda _: partial(job, rowmap.open("cache"))


def export(extension: str) -> Callable[[Size], Job]:
    return on_dataset(lambda ds: ds.export(f"out/rows.{extension}"))


@dataclass(frozen=True)
class Operation:
    #: Does what is not measured, and returns the job.
    set_up: Callable[[Size], Job]
    #: The dimensions in which its time, and its memory, should stay level. In the others they
    #: may grow tenfold.
    level_time: str = ""
    level_memory: str = "rows"
    only: str = " ".join(DIMENSIONS)
    #: The most memory that it may take for each row, where that is promised.
    row_bytes: int | None = None


SOURCES = "rows columns classes row-size"
METADATA = dict(level_time="rows row-size", level_memory="rows row-size")
OPERATIONS = {
    # A CSV cannot have as many fields as the widest rows.
    "ingest CSV": Operation(
        call(rowmap.ingest, "rows.csv", "out", label="label"), only="rows columns classes"
    ),
    "ingest JSON Lines": Operation(
        call(rowmap.ingest, "rows.jsonl", "out", label="label"), only=SOURCES
    ),
    "ingest LibSVM": Operation(call(rowmap.ingest, "rows.libsvm", "out"), only=SOURCES),
    "ingest .npy": Operation(call(rowmap.ingest, "rows.npy", "out"), only="rows row-size"),
    # Each file is listed and recorded.
    "ingest images": Operation(
        call(rowmap.ingest, "images", "out"), level_memory="", only="rows classes"
    ),
    "ingest Parquet": Operation(
        lambda size: partial(ingest_last, size, "out"), only=f"{SOURCES} shards"
    ),
    "ingest a program's rows": Operation(
        lambda size: partial(rowmap.ingest, arrays(size, size.rows), "out", **options(size)),
        only=f"{SOURCES} shards",
    ),
    "ingest a cache as Parquet": Operation(call(rowmap.ingest, "cache", "out", store="parquet")),
    "append": Operation(
        call(rowmap.ingest, "more.parquet", "cache", append=True, label="label"), level_time="rows"
    ),
    "a fresh check": Operation(lambda size: partial(ingest_last, size, "cache"), **METADATA),
    "open": Operation(call(rowmap.open, "cache"), **METADATA),
    "info": Operation(call(command, "info", "cache"), **METADATA),
    "head": Operation(call(command, "head", "cache"), **METADATA),
    "20 row lookups": Operation(lookups, level_time="rows classes shards appends"),
    "a shuffled epoch": Operation(on_dataset(lambda ds: drain(ds.loader(256, shuffle=True)))),
    # A split lists its rows.
    "a stratified split": Operation(
        on_dataset(lambda ds: ds.split([0.5, 0.5], stratify="label")), "row-size", "row-size"
    ),
    # It holds a hash of each row.
    "unique": Operation(on_dataset(lambda ds: ds.unique()), level_memory="", row_bytes=32),
    "stats": Operation(call(command, "stats", "cache")),
    "eval": Operation(on_dataset(evaluate)),
    "verify": Operation(call(rowmap.verify, "cache")),
    "checksum": Operation(call(rowmap.checksum, "cache")),
    "export Arrow": Operation(export("arrow")),
    "export Parquet": Operation(export("parquet")),
    "export .npz": Operation(export("npz")),
    "export CSV": Operation(export("csv")),
    "repair of a shard": Operation(repair),
    "gc": Operation(call(rowmap.gc, "cache"), **METADATA),
}


def own_mib(process: int | None) -> float:
    """Anonymous memory. The resident set also counts mapped files, which can be dropped."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024


def work(operation: Operation, size: Size, parent: Connection) -> None:
    job = operation.set_up(size)
    parent.send(own_mib(os.getpid()))
    start = time.process_time()
    kept = job()
    parent.send((time.process_time() - start, own_mib(os.getpid())))
    del kept


def measure_once(operation: Operation, size: Size) -> tuple[float, float]:
    """CPU seconds, and the most MiB that the job added, sampled every millisecond."""
    shutil.copytree("original", "cache", copy_function=os.link)
    os.mkdir("out")
    receiver, sender = FORK.Pipe(duplex=False)
    child = FORK.Process(target=work, args=(operation, size, sender))
    child.start()
    sender.close()
    peak = before = receiver.recv()
    while not receiver.poll(0.001):
        peak = max(peak, own_mib(child.pid))
    seconds, last = receiver.recv()
    child.join()
    shutil.rmtree("cache")
    shutil.rmtree("out")
    return seconds, max(peak, last) - before


def measure(
    size: Size, operations: dict[str, Operation]
) -> tuple[dict[str, tuple[float, float]], int]:
    """Each operation's cost, and the bytes of metadata. A short job runs three times."""
    found, home = {}, Path.cwd()
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        os.chdir(folder)
        child = FORK.Process(target=prepare, args=(size,))
        child.start()
        child.join()
        assert child.exitcode == 0
        for name, operation in operations.items():
            runs = [measure_once(operation, size)]
            runs += [measure_once(operation, size) for _ in range(2 * (runs[0][0] < 0.03))]
            found[name] = min(it[0] for it in runs), max(it[1] for it in runs)
        metadata = bytes_in("original") - bytes_in("original/shards")
        os.chdir(home)
    return found, metadata


def growth(costs: tuple[float, float], least: float, is_level: bool) -> tuple[float, bool]:
    """How many times as much the larger job cost, and whether that is too much."""
    factor = max(costs[1], least) / max(costs[0], least)
    return factor, factor > TOLERANCE * (1 if is_level else 10)


def grow(dimension: str) -> None:
    base, field = DIMENSIONS[dimension]
    scaled = {it: max(round(getattr(base, it) * SCALE), 4) for it in ("rows", field)}
    small = replace(base, **scaled)
    large = replace(small, **{field: 10 * scaled[field]})
    operations = {name: it for name, it in OPERATIONS.items() if dimension in it.only.split()}
    (before, little), (after, much) = measure(small, operations), measure(large, operations)
    heading = f"{field.capitalize()}: {scaled[field]:,} to {10 * scaled[field]:,}"
    print(f"\n{heading:28}{'CPU ms':>24}{'peak MiB':>26}")
    for name, it in operations.items():
        seconds, mib = zip(before[name], after[name], strict=True)
        time_factor, slow = growth(seconds, LEAST_SECONDS, dimension in it.level_time.split())
        memory_factor, big = growth(mib, LEAST_MIB, dimension in it.level_memory.split())
        flags = " TIME GROWS FASTER THAN THE JOB" * slow + " MEMORY GROWS FASTER THAN THE JOB" * big
        print(
            f"  {name:26}{seconds[0] * 1e3:8.1f}{seconds[1] * 1e3:9.1f}{time_factor:6.1f}×"
            f"{mib[0]:11.0f}{mib[1]:8.0f}{memory_factor:6.1f}×{flags}",
            flush=True,
        )
        if it.row_bytes and dimension == "rows":
            each = mib[1] * 2**20 / large.rows
            print(f"  {'':26}{each:8.1f} bytes of memory a row")
            if SCALE == 1:
                figure(
                    f"Bytes of memory a row for `{name}`",
                    each,
                    it.row_bytes,
                    f"{large.rows:,} rows",
                )
        if SCALE == 1:
            costs = [seconds[1] * 1e3, time_factor, slow], [mib[1], memory_factor, big]
            record(title=name, dimension=heading, ms=costs[0], mib=costs[1])
    if dimension == "appends" and SCALE == 1:
        detail = f"{little / 1e6:.2f} MB, then {much / 1e6:.2f} MB"
        figure(
            "Growth of the metadata on disk at ten times the appends",
            much / little,
            10 * TOLERANCE,
            detail,
        )


if __name__ == "__main__":
    # A fresh check after an append says that it added nothing.
    warnings.simplefilter("ignore", rowmap.RowmapWarning)
    main({dimension: partial(grow, dimension) for dimension in DIMENSIONS})
