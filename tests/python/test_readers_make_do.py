"""Readers give the same rows without maps, with few descriptors, and within one `cache_size`."""

import errno
import os
import resource
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from refusals import exit_code, fork, needs_seccomp, refuse, run

import rowmap

ROWS = 3000

needs_proc = pytest.mark.skipif(not Path("/proc/self").exists(), reason="there is no /proc")


def make(store):
    rows = {"data": np.arange(ROWS), "label": np.arange(ROWS) % 2}
    made = rowmap.ingest(rows, "cache", store=store, shard_size=1000)
    assert len(os.listdir("cache/shards")) > 40
    return made.checksum()


def read_in_every_way(ds, checksum):
    for shuffle in [False, True, "block"]:
        batches = ds.loader(500, shuffle=shuffle, threads=8)
        assert sorted(np.concatenate([it["data"] for it in batches]).ravel()) == [*range(ROWS)]
    assert np.ravel(ds[5:8]["data"]).tolist() == [5, 6, 7]
    assert ds.checksum(threads=8) == checksum and ds.verify(threads=8).ok
    ds.export("out.parquet")
    assert rowmap.ingest("out.parquet", "back", threads=8).checksum() == checksum
    assert rowmap.ingest("cache", "copy", threads=8).checksum() == checksum


def read_without_maps(store, code):
    checksum = make(store)
    read_in_every_way(rowmap.open("cache"), checksum)  # Python maps what it imports.
    os.system("rm -r back copy")
    refuse(mmap=code, madvise=errno.EINVAL, fadvise=errno.ENOSYS, mincore=errno.ENOSYS)
    ds = rowmap.open("cache")
    read_in_every_way(ds, checksum)
    assert ".sidecar" not in Path("/proc/self/maps").read_text()


@needs_seccomp
@pytest.mark.parametrize("store, code", [("arrow", errno.ENODEV), ("parquet", errno.ENOMEM)])
def test_a_refused_map_is_read_with_pread(tmp_path, store, code):
    run(read_without_maps, tmp_path, store, code)


def read_with_little_address_space():
    rowmap.ingest({"data": np.ones((4096, 1024), "u1")}, "cache", shard_size="8MiB")
    opened = [rowmap.open("cache", verify=False) for _ in range(400)]
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30), resource.RLIM_INFINITY))
    assert all(ds[0]["data"][0] == 1 for ds in opened)
    assert np.zeros(200 << 20, "u1").size


@needs_proc
def test_maps_leave_room_in_a_limited_address_space(tmp_path):
    run(read_with_little_address_space, tmp_path)


def leave_descriptors(count):
    """Opens files until only `count` more can be."""
    taken = []
    with pytest.raises(OSError, match="Too many open files"):
        while True:
            taken.append(os.open(os.devnull, os.O_RDONLY))
    for _ in range(count):
        os.close(taken.pop())


def read_with_few_descriptors(store):
    checksum = make(store)
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    many = [rowmap.open("cache", access="pread") for _ in range(1000)]
    assert len(rowmap.concat(many).take(range(0, 1000 * ROWS, 9973))["data"]) == 301
    assert len(os.listdir("/dev/fd")) < 24
    leave_descriptors(0)
    many[-1].export("first.arrow")
    read_in_every_way(many[-1], checksum)


@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_kept_descriptors_are_given_up_when_there_are_no_others(tmp_path, store):
    run(read_with_few_descriptors, tmp_path, store)


def ingest_with_few_descriptors():
    for number in range(100):
        Path(f"{number:03}.csv").write_text("data\n" + f"{number}\n" * 300)
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    leave_descriptors(6)
    ds = rowmap.ingest("*.csv", "cache", shard_size=1000, threads=32)
    assert np.array_equal(np.ravel(ds["data"]), np.repeat(range(100), 300))


def test_many_threads_ingest_many_files_with_few_descriptors(tmp_path):
    run(ingest_with_few_descriptors, tmp_path)


def open_with_no_descriptors():
    del sys.modules["pathlib"]
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    leave_descriptors(0)
    with pytest.raises(rowmap.FileError) as raised:
        rowmap.open("cache")
    assert raised.value.errno == errno.EMFILE
    assert raised.value.path.startswith(os.path.abspath("cache"))


def test_the_want_of_a_descriptor_can_be_raised_without_one(tmp_path):
    rowmap.ingest({"data": np.zeros((3, 2))}, tmp_path / "cache")
    run(open_with_no_descriptors, tmp_path)


def private_mib():
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) >> 10


def scan_parquet_caches():
    # This one has the default cache_size, which the others must not borrow.
    _made = rowmap.ingest({"data": np.zeros((4096, 4096), "u1")}, "cache", store="parquet")
    parts = [rowmap.open("cache", cache_size="48MiB") for _ in range(12)]
    whole, before = rowmap.concat(parts), private_mib()

    def scan(ds):
        assert max(private_mib() for _ in ds.loader(256, threads=1)) - before < 72

    scan(whole)
    scan(rowmap.mix(parts, [1] * len(parts)))
    assert exit_code(fork(scan, whole)) == 0
    with warnings.catch_warnings(record=True) as caught:
        rowmap.concat(parts[:2]).loader(256, shuffle=True)
        whole.loader(256, shuffle=True)
    assert ["48.0 MiB stay decoded" in str(it.message) for it in caught] == [True]


@pytest.mark.slow
@needs_proc
def test_one_cache_size_bounds_several_caches_and_a_forked_child(tmp_path, monkeypatch):
    # Freed row groups then go back to the system, where the test can see it.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")
    run(scan_parquet_caches, tmp_path)


def fork_while_decoding():
    make("parquet")
    ds, stop = rowmap.open("cache", cache_size=20_000), threading.Event()

    def read():
        assert np.ravel(ds.take(range(0, ROWS, 50))["data"]).tolist() == [*range(0, ROWS, 50)]

    def keep_reading():
        while not stop.is_set():
            read()

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(keep_reading) for _ in range(2)]
        codes = [exit_code(fork(read)) for _ in range(20)]
        stop.set()
    assert codes == [0] * 20 and not any(reader.exception() for reader in readers)


def test_a_child_does_not_wait_for_its_parents_threads(tmp_path):
    run(fork_while_decoding, tmp_path)
