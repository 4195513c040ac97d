"""Caches that each pytest process uploads once, and ways to compare them with their folders."""

import contextlib
import dataclasses
import functools
import multiprocessing
import os
from pathlib import Path

import every_kind
import numpy as np
import pytest

import rowmap

KIB, MIB = 2**10, 2**20
#: Options with which a lasting fault ends in an error soon.
IMPATIENT = {"retry_timeout": 0.2}
SHARD, SIDECAR, INDEX = r"\.(arrow|parquet)$", r"\.sidecar$", r"rowmap\.index$"


@dataclasses.dataclass
class Uploaded:
    url: str
    #: The cache that was uploaded.
    local: rowmap.Dataset

    def __post_init__(self):
        self.rows = self.local[:]

    @property
    def size(self):
        return sum(file.stat().st_size for file in self.local.path.glob("shards/*"))

    def open(self, **options):
        return rowmap.open(self.url, **options)

    def assert_right(self, batches):
        """For a cache of `noise`. This is quicker than making the folder's batches too."""
        for batch in batches:
            for name, values in batch.items():
                assert np.array_equal(values, self.rows[name][batch.indices])

    def assert_epoch(self, ds, batch_size=64, **options):
        """An epoch of `ds`, which is this cache or some of its columns, has each row once."""
        batches = list(ds.loader(batch_size, **options))
        self.assert_right(batches)
        assert sorted(row for it in batches for row in it.indices) == list(range(len(self.local)))

    def assert_readable(self, **options):
        self.assert_epoch(self.open(**options))


def noise(folder, rows, width, seed=0, **options):
    """Rows that are all different, and four times as wide in `data` as in `other`."""
    rng = np.random.default_rng(seed)
    columns = {
        "data": rng.integers(0, 256, (rows, width), np.uint8),
        "other": rng.integers(0, 256, (rows, width // 4), np.uint8),
        "row": np.arange(rows),
    }
    return rowmap.ingest(columns, folder, **options)


def kinds(folder, store):
    columns = every_kind.columns(300)
    columns["chat"] = [
        [{"role": "user", "turn": turn} for turn in range(n % 3)] for n in range(300)
    ]
    return rowmap.ingest(columns, folder, label="label", store=store, shard_size="32KiB")


SMALL = functools.partial(noise, rows=512, width=KIB, shard_size="256KiB")
RECIPES = {
    "arrow": functools.partial(kinds, store="arrow"),
    "parquet": functools.partial(kinds, store="parquet"),
    # They have 640 KiB, 5 MiB, 20 MiB and 100 MiB.
    "small": SMALL,
    "small parquet": functools.partial(SMALL, store="parquet"),
    "medium": functools.partial(noise, rows=256, width=16 * KIB, shard_size="512KiB"),
    "large": functools.partial(noise, rows=1024, width=16 * KIB, shard_size="4MiB"),
    "huge": functools.partial(noise, rows=1280, width=64 * KIB, shard_size="8MiB"),
}


@functools.cache
def uploaded(server, recipe):
    """Tests share it, so none may change it."""
    local = RECIPES[recipe](server.folder.with_name(f"{server.folder.name} {recipe}"))
    return Uploaded(server.bucket().upload(local.path), local)


def assert_same(batch, expected):
    assert list(batch) == list(expected) and batch.indices.tolist() == expected.indices.tolist()
    if all(isinstance(it, np.ndarray) for it in batch.values()) and not expected.nulls:
        assert all(np.array_equal(batch[name], expected[name]) for name in batch)
    else:
        assert every_kind.plain(batch) == every_kind.plain(expected)


def assert_same_batches(loader, expected):
    for batch, wanted in zip(loader, expected, strict=True):
        assert_same(batch, wanted)


def assert_same_epoch(remote, local, batch_size=64, **options):
    assert_same_batches(remote.loader(batch_size, **options), local.loader(batch_size, **options))


@contextlib.contextmanager
def fails_naming(url, pattern="", kind=rowmap.Error):
    with pytest.raises(kind, match=pattern or None) as caught:
        yield caught
    assert url in str(caught.value), caught.value


def files_in(folder):
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


def disk_usage(folder):
    """The bytes that a folder's files take, while other processes may be removing some."""
    total = 0
    for file in files_in(folder):
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_blocks * 512
    return total


@contextlib.contextmanager
def forked(*jobs):
    """Runs each job in a child. Those that the block does not kill must then succeed."""
    children = [multiprocessing.get_context("fork").Process(target=job) for job in jobs]
    try:
        for child in children:
            child.start()
        yield children
        for child in children:
            if child.exitcode != -9:
                child.join(120)
                assert child.exitcode == 0
    finally:
        for child in children:
            child.kill()
            child.join()


def run_forked(*jobs):
    with forked(*jobs):
        pass
