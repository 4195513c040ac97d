"""Counts of requests and bytes, and the local copy that keeps them low."""

import functools
import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading

import isolation
import numpy as np
import pytest
from proxy import half_body
from remote_caches import (
    INDEX,
    KIB,
    MIB,
    SHARD,
    SIDECAR,
    assert_same,
    assert_same_batches,
    assert_same_epoch,
    disk_usage,
    files_in,
    forked,
    noise,
    run_forked,
    uploaded,
)

import rowmap

#: Blocks of 1 MiB in the large cache's widest column.
BLOCKS = {"block_rows": 64, "window": 8}

pytestmark = [
    pytest.mark.usefixtures("proxy"),
    pytest.mark.filterwarnings("ignore:.*(sticky order changes little|shuffles poorly)"),
]


@pytest.fixture
def large(minio):
    return uploaded(minio, "large")


@pytest.fixture
def medium(minio):
    return uploaded(minio, "medium")


def test_opening_is_one_request_and_a_row_two_more(large, proxy):
    ds = large.open()
    assert [it.method for it in proxy.requests] == ["GET"] and proxy.asked(INDEX)
    ds["data"][1000]
    assert len(proxy.requests) == 3 and len(proxy.asked(SIDECAR)) == 1
    assert proxy.sent(SHARD) <= 256 * KIB


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("shuffle", [False, True, "block", "sticky"])
def test_a_first_batch_does_not_wait_for_the_rest(large, proxy, shuffle, resumed):
    """Whatever is asked for in large pieces stalls, unless the batch has a row in them."""
    local = large.local.loader(4, shuffle=shuffle)
    batches = iter(local)
    for _ in range(30 * resumed):
        next(batches)
    loader = large.open().loader(4, shuffle=shuffle, threads=1)
    loader.load_state_dict(local.state_dict())
    expected = next(batches)
    wanted = [row.tobytes()[8 * KIB :][:32] for row in expected["data"]]

    def hold_back(request):
        reply = request.forward()
        if len(reply.body) > 512 * KIB and not any(row in reply.body for row in wanted):
            reply.cut, reply.then = 0, "stall"
        return reply

    proxy.inject(hold_back, SHARD)
    assert_same(next(iter(loader)), expected)


@pytest.mark.parametrize("shuffle", [False, True, "block"])
def test_an_epoch_fetches_each_byte_once_in_large_pieces(large, proxy, shuffle):
    ds = large.open()
    large.assert_epoch(ds, 8, shuffle=shuffle)
    assert large.size * 0.99 < proxy.sent(SHARD) <= large.size * 1.1
    assert len(proxy.requests) < len(ds) / 4
    proxy.clear()
    large.assert_epoch(ds, shuffle=shuffle, seed=1)
    assert not proxy.requests


@pytest.mark.parametrize("local_size", ["1GiB", 0])
@pytest.mark.parametrize("shuffle", [False, True, "block"])
def test_only_the_selected_columns_are_fetched(large, proxy, shuffle, local_size):
    ds = large.open(local_size=local_size)
    large.assert_epoch(ds.select("other"), shuffle=shuffle)
    assert proxy.sent(SHARD) <= large.size / 5 * 1.25


def test_only_the_selected_columns_of_parquet_are_fetched(bucket, proxy, cache):
    local = noise(cache, 64, 4 * KIB, store="parquet").select("other")
    assert_same_epoch(rowmap.open(bucket.upload(cache)).select("other"), local)
    assert proxy.sent(SHARD) <= 96 * KIB


@pytest.mark.parametrize("rank", [0, 3])
def test_a_sticky_rank_fetches_its_share_once(large, proxy, rank):
    order = {"shuffle": "sticky", "rank": rank, "world_size": 4, **BLOCKS}
    remote = large.open().select("data").loader(8, **order)
    share = len(large.local) * 16 * KIB / 4
    large.assert_right(remote)
    assert share <= proxy.sent() <= 1.1 * share
    proxy.clear()
    large.assert_right(remote)
    assert remote.epoch == 2 and proxy.sent() < 0.02 * share


def test_the_next_run_fetches_only_the_index(medium, proxy):
    run_forked(medium.assert_readable)
    proxy.clear()
    medium.assert_readable()
    assert proxy.requests == proxy.asked(INDEX)


def test_processes_that_share_a_folder_fetch_each_byte_about_once(large, proxy):
    together = multiprocessing.get_context("fork").Barrier(3)
    proxy.delay = 0.02

    def job():
        together.wait()
        large.assert_readable()

    run_forked(job, job, job)
    assert proxy.sent(SHARD) <= 1.1 * large.size


def test_the_folder_and_its_size_come_from_options_or_the_environment(
    medium, tmp_path, local_copies, monkeypatch
):
    monkeypatch.setenv("ROWMAP_LOCAL_SIZE", "0")
    medium.assert_readable()
    assert not local_copies.exists()
    medium.assert_readable(local=tmp_path / "mine", local_size="1GiB")
    assert disk_usage(tmp_path / "mine") >= medium.size and not local_copies.exists()
    monkeypatch.setenv("ROWMAP_LOCAL_SIZE", "2MiB")
    medium.assert_readable()
    assert MIB < disk_usage(local_copies) <= 2 * MIB


def test_several_processes_keep_to_the_size(large, proxy, local_copies):
    usage = []
    proxy.inject(None, when=lambda _: usage.append(disk_usage(local_copies)))

    def job(shuffle):
        large.assert_epoch(large.open(local_size="10MiB"), shuffle=shuffle)

    run_forked(*(functools.partial(job, shuffle) for shuffle in [False, True, "block"]))
    assert 4 * MIB < max(*usage, disk_usage(local_copies)) <= 10 * MIB


def test_a_folder_with_room_for_half_spares_about_half(large, proxy):
    run_forked(lambda: large.assert_readable(local_size="12MiB"))
    proxy.clear()
    large.assert_readable(local_size="12MiB")
    assert proxy.sent(SHARD) <= 0.65 * large.size


@pytest.mark.slow
@pytest.mark.parametrize(("local_size", "kept"), [(0, 64 * MIB), ("20MiB", 84 * MIB)])
def test_rows_that_fit_nowhere_are_fetched_once_an_epoch(minio, proxy, local_size, kept):
    huge = uploaded(minio, "huge")
    ds = huge.open(local_size=local_size, cache_size="64MiB")
    for seed, least in enumerate([huge.size * 0.99, huge.size - kept]):
        proxy.clear()
        huge.assert_epoch(ds, 8, shuffle="block", block_rows=16, window=8, seed=seed)
        assert least <= proxy.sent(SHARD) <= 1.1 * huge.size and len(proxy.requests) < 400
    with pytest.warns(rowmap.RowmapWarning, match="sticky"):
        huge.assert_right(itertools.islice(ds.loader(8, shuffle=True), 20))


def test_eviction_takes_closed_files_and_spares_open_ones(minio, medium, proxy, local_copies):
    small, large = uploaded(minio, "small"), uploaded(minio, "large")
    run_forked(lambda: medium.assert_readable(local_size="6MiB"))
    kept = small.open(local_size="6MiB")
    kept[:]
    run_forked(lambda: large.assert_readable(local_size="6MiB"))
    assert disk_usage(local_copies) <= 6 * MIB
    proxy.clear()
    assert_same(kept[:], small.local[:])
    small.assert_readable(local_size="6MiB")
    assert not proxy.asked(SHARD)
    medium.assert_readable(local_size="6MiB")
    assert proxy.sent(SHARD) > medium.size / 2


def test_eviction_leaves_other_files_alone(medium, tmp_path):
    (tmp_path / "thesis.arrow").write_bytes(b"x" * 4 * MIB)
    medium.assert_readable(local=tmp_path, local_size="2MiB")
    assert (tmp_path / "thesis.arrow").stat().st_size == 4 * MIB


def test_a_killed_process_leaves_nothing_in_the_way(medium, proxy):
    arrived = lambda _: len(proxy.asked(SHARD)) > 3  # noqa: E731
    stalled = proxy.inject(half_body("stall"), SHARD, when=arrived)
    with forked(medium.assert_readable) as [child]:
        proxy.wait_for(lambda: stalled.hits)
        stalled.times = 0
        # This one may be waiting for the bytes that the first has claimed.
        with forked(medium.assert_readable):
            proxy.wait_for(lambda: len(proxy.asked(INDEX)) == 2)
            child.kill()
            child.join()
    proxy.clear()
    medium.assert_readable()
    assert not proxy.asked(SHARD)


def test_a_stopped_process_does_not_hold_up_the_others(medium, proxy):
    stalled = proxy.inject(half_body("stall"), SHARD)
    with forked(medium.assert_readable) as [child]:
        proxy.wait_for(lambda: stalled.hits)
        os.kill(child.pid, signal.SIGSTOP)
        stalled.times = 0
        run_forked(lambda: medium.assert_readable(storage_options={"timeout": 1}))
        child.kill()
        child.join()


def overwrite(file, byte, step):
    content = bytearray(file.read_bytes())
    content[::step] = byte * len(content[::step])
    file.write_bytes(content)


DAMAGE = {
    "some bytes": lambda file: overwrite(file, b"\x5a", 30_011),
    "ones": lambda file: overwrite(file, b"\xff", 1),
    "zeros": lambda file: overwrite(file, b"\0", 1),
    "a lost first half": lambda file: file.write_bytes(
        bytes(half := file.stat().st_size // 2) + file.read_bytes()[half:]
    ),
    "cut": lambda file: os.truncate(file, file.stat().st_size // 2),
    "emptied": lambda file: os.truncate(file, 0),
    "deleted": os.remove,
}


@pytest.mark.parametrize(
    ("damage", "options"),
    [*((it, {}) for it in DAMAGE), ("some bytes", {"verify": False, "access": "pread"})],
)
def test_a_damaged_local_copy_is_fetched_again(minio, proxy, local_copies, damage, options):
    cache = uploaded(minio, "small")
    cache.open()[:]
    for file in files_in(local_copies):
        DAMAGE[damage](file)
    run_forked(lambda: cache.assert_readable(**options))
    assert len(proxy.requests) < 60


def test_the_folder_may_be_deleted_during_a_run(medium, local_copies):
    batches, expected = iter(medium.open().loader(64)), iter(medium.local.loader(64))
    assert_same(next(batches), next(expected))
    shutil.rmtree(local_copies, ignore_errors=True)
    assert_same_batches(batches, expected)
    medium.assert_readable()


def test_a_folder_that_cannot_be_made_is_named(medium, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(rowmap.Error, match="file/copies"):
        medium.assert_readable(local=tmp_path / "file/copies")


def test_a_limit_on_the_size_of_files_streams_through_memory(medium):
    def job():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100 * KIB, 100 * KIB))
        medium.assert_readable()

    run_forked(job)


@pytest.mark.parametrize("room", ["4k", "3m"])
def test_a_full_disk_streams_through_memory(medium, tmp_path, room):
    if isolation.refusal():
        pytest.skip(f"no namespace can be made: {isolation.refusal()}")
    unshare = ["unshare", *["--map-root-user"] * (os.geteuid() != 0), "--mount"]
    mount = ["sh", "-c", f'mount -t tmpfs -o size={room} small "$0" && exec "$@"', tmp_path]
    program = f"""
import rowmap
ds = rowmap.open({medium.url!r}, local={str(tmp_path)!r}, local_size="1GiB")
assert sum(len(batch["row"]) for batch in ds.loader(64, shuffle="block", epochs=2)) == 512
print(ds.checksum())
"""
    command = [*unshare, *mount, sys.executable, "-c", program]
    printed = subprocess.check_output(command, text=True, timeout=120)
    assert printed.strip() == str(medium.local.checksum())


def test_a_rows_columns_are_asked_for_together(bucket, proxy, tmp_path):
    """No column's request is answered until all three have come."""
    columns = {name: np.full((8, 16 * KIB), at, np.uint8) for at, name in enumerate("abc")}
    url = bucket.upload(rowmap.ingest(columns, tmp_path / "cache").path)
    together = threading.Barrier(3, timeout=60)

    def wait_for_the_others(request):
        together.wait()
        return request.forward()

    proxy.inject(wait_for_the_others, key=SHARD)
    row = rowmap.open(url, storage_options={"timeout": 120, "retry_timeout": 0})[0]
    assert [it[0] for it in row.values()] == [0, 1, 2] and len(proxy.asked(SHARD)) == 3


def test_a_mixture_whose_source_ends_in_every_batch_goes_on(large, minio):
    caches = large, uploaded(minio, "small")

    def batches(first, second):
        sources = {"many": first.select("row"), "few": second.select("row").subset(slice(0, 10))}
        loader = rowmap.Mixture(sources, {"many": 1, "few": 1}).loader(
            32, shuffle="block", threads=4
        )
        return [it["row"].tolist() for it in itertools.islice(loader, 10)]

    expected = batches(*(it.local for it in caches))
    for _ in range(5):
        assert batches(*(it.open() for it in caches)) == expected
