"""Counts of requests and bytes, and the local copy that keeps them low."""

import contextlib
import functools
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys

import isolation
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

pytestmark = pytest.mark.usefixtures("proxy")


@pytest.fixture
def large(minio):
    return uploaded(minio, "large")


@pytest.fixture
def medium(minio):
    return uploaded(minio, "medium")


def read_all(cache, **options):
    assert_same_epoch(cache.open(**options), cache.local)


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
    for _ in range(300 * resumed):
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


@pytest.mark.parametrize("shuffle", [False, True, "block", "sticky"])
def test_an_epoch_fetches_each_byte_once_in_large_pieces(large, proxy, shuffle):
    ds = large.open()
    assert_same_epoch(ds, large.local, 8, shuffle=shuffle)
    assert large.size * 0.99 < proxy.sent(SHARD) <= large.size * 1.1
    assert len(proxy.requests) < len(ds) / 8
    proxy.clear()
    assert_same_epoch(ds, large.local, shuffle=shuffle, seed=1)
    assert not proxy.requests


@pytest.mark.parametrize("local_size", ["1GiB", 0])
@pytest.mark.parametrize("shuffle", [False, True, "block"])
def test_only_the_selected_columns_are_fetched(large, proxy, shuffle, local_size):
    ds = large.open(local_size=local_size)
    assert_same_epoch(ds.select("other"), large.local.select("other"), shuffle=shuffle)
    assert proxy.sent(SHARD) <= large.size / 5 * 1.25


def test_only_the_selected_columns_of_parquet_are_fetched(bucket, proxy, cache):
    local = noise(cache, 256, 16 * KIB, store="parquet").select("other")
    assert_same_epoch(rowmap.open(bucket.upload(cache)).select("other"), local)
    assert proxy.sent(SHARD) <= 1.5 * MIB


@pytest.mark.parametrize("rank", [0, 3])
def test_a_sticky_rank_fetches_its_share_once(large, proxy, rank):
    order = {"shuffle": "sticky", "rank": rank, "world_size": 4, **BLOCKS}
    remote, local = (ds.select("data").loader(8, **order) for ds in (large.open(), large.local))
    share = len(large.local) * 16 * KIB / 4
    assert_same_batches(remote, local)
    assert proxy.sent() <= 1.1 * share
    proxy.clear()
    assert_same_batches(remote, local)
    assert remote.epoch == 2 and proxy.sent() < 0.02 * share


def test_the_next_run_fetches_only_the_index(medium, proxy):
    run_forked(lambda: read_all(medium))
    proxy.clear()
    read_all(medium)
    assert proxy.requests == proxy.asked(INDEX)


def test_processes_that_share_a_folder_fetch_each_byte_about_once(large, proxy):
    together = multiprocessing.get_context("fork").Barrier(3)
    proxy.delay = 0.02

    def job():
        together.wait()
        read_all(large)

    run_forked(job, job, job)
    assert proxy.sent(SHARD) <= 1.1 * large.size


def test_the_folder_and_its_size_come_from_options_or_the_environment(
    medium, tmp_path, local_copies, monkeypatch
):
    monkeypatch.setenv("ROWMAP_LOCAL_SIZE", "0")
    read_all(medium)
    assert not local_copies.exists()
    read_all(medium, local=tmp_path / "mine", local_size="1GiB")
    assert disk_usage(tmp_path / "mine") >= medium.size and not local_copies.exists()
    monkeypatch.setenv("ROWMAP_LOCAL_SIZE", "4MiB")
    read_all(medium)
    assert MIB < disk_usage(local_copies) <= 4 * MIB


def test_several_processes_keep_to_the_size(large, proxy, local_copies):
    usage = []
    proxy.inject(None, when=lambda _: usage.append(disk_usage(local_copies)))

    def job(shuffle):
        assert_same_epoch(large.open(local_size="20MiB"), large.local, shuffle=shuffle)

    run_forked(*(functools.partial(job, shuffle) for shuffle in [False, True, "block"]))
    assert 8 * MIB < max(*usage, disk_usage(local_copies)) <= 20 * MIB


def test_a_folder_with_room_for_half_spares_about_half(large, proxy):
    run_forked(lambda: read_all(large, local_size="25MiB"))
    proxy.clear()
    read_all(large, local_size="25MiB")
    assert proxy.sent(SHARD) <= 0.65 * large.size


def test_eviction_takes_closed_files_and_spares_open_ones(minio, medium, proxy, local_copies):
    small, large = uploaded(minio, "small"), uploaded(minio, "large")
    run_forked(lambda: read_all(medium, local_size="12MiB"))
    kept = small.open(local_size="12MiB")
    kept[:]
    run_forked(lambda: read_all(large, local_size="12MiB"))
    assert disk_usage(local_copies) <= 12 * MIB
    proxy.clear()
    assert_same(kept[:], small.local[:])
    read_all(small, local_size="12MiB")
    assert not proxy.asked(SHARD)
    read_all(medium, local_size="12MiB")
    assert proxy.sent(SHARD) > medium.size / 2


def test_eviction_leaves_other_files_alone(medium, tmp_path):
    (tmp_path / "thesis.arrow").write_bytes(b"x" * 4 * MIB)
    read_all(medium, local=tmp_path, local_size="2MiB")
    assert (tmp_path / "thesis.arrow").stat().st_size == 4 * MIB


def test_a_killed_process_leaves_nothing_in_the_way(medium, proxy):
    arrived = lambda _: len(proxy.asked(SHARD)) > 3  # noqa: E731
    stalled = proxy.inject(half_body("stall"), SHARD, when=arrived)
    with forked(lambda: read_all(medium)) as [child]:
        proxy.wait_for(lambda: stalled.hits)
        stalled.times = 0
        # This one may be waiting for the bytes that the first has claimed.
        with forked(lambda: read_all(medium)):
            proxy.wait_for(lambda: len(proxy.asked(INDEX)) == 2)
            child.kill()
            child.join()
    proxy.clear()
    read_all(medium)
    assert not proxy.asked(SHARD)


def test_a_stopped_process_does_not_hold_up_the_others(medium, proxy):
    stalled = proxy.inject(half_body("stall"), SHARD)
    with forked(lambda: read_all(medium)) as [child]:
        proxy.wait_for(lambda: stalled.hits)
        os.kill(child.pid, signal.SIGSTOP)
        stalled.times = 0
        run_forked(lambda: read_all(medium, storage_options={"timeout": 1}))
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


@pytest.mark.parametrize("options", [{}, {"verify": False}, {"access": "pread"}], ids=str)
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_local_copy_is_fetched_again(minio, proxy, local_copies, damage, options):
    cache = uploaded(minio, "small")
    run_forked(lambda: read_all(cache))
    for file in files_in(local_copies):
        DAMAGE[damage](file)
    run_forked(lambda: read_all(cache, **options))
    assert len(proxy.requests) < 60


def test_the_folder_may_be_deleted_during_a_run(medium, local_copies):
    batches, expected = iter(medium.open().loader(64)), iter(medium.local.loader(64))
    assert_same(next(batches), next(expected))
    shutil.rmtree(local_copies, ignore_errors=True)
    assert_same_batches(batches, expected)
    read_all(medium)


def test_a_folder_that_cannot_be_made_streams_or_is_named(medium, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(rowmap.Error, match="file/copies"):
        read_all(medium, local=tmp_path / "file/copies")


def test_a_limit_on_the_size_of_files_streams_through_memory(medium):
    def job():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100 * KIB, 100 * KIB))
        with contextlib.suppress(OSError):
            read_all(medium)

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
assert sum(len(batch["row"]) for batch in ds.loader(64, shuffle="block", epochs=2)) == 4096
print(ds.checksum())
"""
    command = [*unshare, *mount, sys.executable, "-c", program]
    printed = subprocess.check_output(command, text=True, timeout=120)
    assert printed.strip() == str(medium.local.checksum())
