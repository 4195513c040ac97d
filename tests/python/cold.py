"""Counts what comes from the disk when a cache is not in memory."""

import gc
import os
import time
from pathlib import Path

import pytest

import rowmap

MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def disk_bytes(of="self"):
    lines = Path("/proc", of, "io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)["read_bytes"])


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
