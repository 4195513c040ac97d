"""Counts what comes from the disk when a cache is not in memory."""

import contextlib
import gc
import os
import time
import types
from pathlib import Path

import pytest

import rowmap

MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def io_counts(of="self"):
    lines = Path("/proc", of, "io").read_text().splitlines()
    return {name: int(count) for name, count in (line.split(": ") for line in lines)}


def disk_bytes(of="self"):
    return io_counts(of)["read_bytes"]


def is_reading_ahead():
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if name.read_text().startswith("rowmap-readahea"):
                return True
    return False


@contextlib.contextmanager
def counting_read_bytes():
    """Counts the bytes of `read` calls, which leaves out whatever is read through a map.

    It waits for the windows that are being read ahead, so their loader's iterator must be kept.
    """
    counted, before = types.SimpleNamespace(), io_counts()["rchar"]
    yield counted
    deadline = time.monotonic() + 30
    # A thread has its name only once it has begun to run.
    while time.sleep(0.1) or is_reading_ahead():
        assert time.monotonic() < deadline
    counted.bytes = io_counts()["rchar"] - before


def read_cold(cache, use, **options):
    """How many bytes come from the disk while `use` reads the cache, which was evicted."""
    if not Path("/proc/self/io").exists():
        pytest.skip("this system does not count a process's reads")
    # Pages that an earlier test or its threads still map could not be evicted.
    gc.collect()
    deadline = time.monotonic() + 30
    while str(cache) in Path("/proc/self/maps").read_text():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    for path in cache.rglob("*.*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = disk_bytes()
    ds = rowmap.open(cache, **options)
    if disk_bytes() == before:
        pytest.skip("the temporary folder is not on a disk")
    use(ds)
    return disk_bytes() - before
