"""Each fault of a store or a network ends in the right rows, or in an error that names the URL."""

import contextlib
import dataclasses
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from proxy import flip_bits, half_body, ignore_range, refuse, reset, stall
from remote_caches import (
    IMPATIENT,
    INDEX,
    SHARD,
    SIDECAR,
    Uploaded,
    assert_same,
    assert_same_batches,
    fails_naming,
    forked,
    noise,
    run_forked,
    uploaded,
)

import rowmap

pytestmark = pytest.mark.usefixtures("proxy")


def less_than_asked(request):
    """A whole reply by its own length, which is not the range's."""
    reply = request.forward()
    body = reply.body[: len(reply.body) // 2]
    headers = reply.headers | {"content-length": str(len(body))}
    return dataclasses.replace(reply, headers=headers, body=body)


FAULTS = {
    "429": refuse(429, "TooManyRequests"),
    "500": refuse(500),
    "503": refuse(503, "SlowDown"),
    "reset": reset,
    "short body": half_body("close"),
    "reset in the body": half_body("reset"),
    "less than asked": less_than_asked,
    "flipped bits": flip_bits,
    "stall": stall,
    "stall in the body": half_body("stall"),
}
FILES = {"index": INDEX, "sidecar": SIDECAR, "shard": SHARD}


@pytest.fixture
def small(minio):
    return uploaded(minio, "small")


@pytest.fixture
def own(small, bucket):
    """A cache that the test may change."""
    return Uploaded(bucket.upload(small.local.path), small.local)


def timeout_for(fault):
    return {"timeout": 0.5} if "stall" in fault else {}


@pytest.mark.parametrize(
    ("fault", "local_size"), [*((it, "1GiB") for it in FAULTS), ("reset in the body", 0)]
)
def test_a_passing_fault_changes_no_row(small, proxy, fault, local_size):
    rules = [proxy.inject(FAULTS[fault], key, times=1) for key in FILES.values()]
    ds = small.open(local_size=local_size, storage_options=timeout_for(fault))
    small.assert_epoch(ds, shuffle=True)
    assert all(rule.hits == 1 for rule in rules)
    assert proxy.sent() < 1.5 * small.size or fault == "flipped bits"


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("fault", ["503", "reset", "less than asked", "flipped bits", "stall"])
def test_a_lasting_fault_is_an_error_and_is_not_remembered(small, proxy, fault, file):
    options = {"storage_options": IMPATIENT | timeout_for(fault)}
    ds = None
    proxy.inject(FAULTS[fault], FILES[file])
    with fails_naming(small.url, "503" * (fault == "503")):
        ds = small.open(**options)
        ds.take([300])
    # The three columns fail side by side, and halving a range takes the most tries.
    assert len(proxy.requests) < 60
    proxy.release()
    small.assert_epoch(small.open(**options) if ds is None else ds)


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("small", {"verify": False}),
        ("small", {"access": "pread"}),
        ("small", {"local_size": 0}),
        ("small parquet", {}),
    ],
)
def test_flipped_bits_never_reach_a_batch(minio, proxy, recipe, options):
    cache = uploaded(minio, recipe)
    rule = proxy.inject(flip_bits, SHARD)
    with fails_naming(cache.url, kind=rowmap.CorruptError):
        next(iter(cache.open(**options).loader(64, shuffle="block")))
    rule.times = 1
    cache.assert_readable(**options)


def test_a_flipped_checksum_is_fetched_again(small, proxy):
    def flip_a_checksum(request):
        reply = request.forward()
        return dataclasses.replace(reply, body=reply.body[:-40] + bytes(4) + reply.body[-36:])

    proxy.inject(flip_a_checksum, SIDECAR, times=1)
    small.assert_readable(local_size=0)
    proxy.inject(flip_a_checksum, SIDECAR, times=1)
    small.assert_readable()


@pytest.mark.parametrize("shuffle", [False, True, "block"])
def test_a_loader_fails_and_never_pads_and_then_goes_on(small, proxy, shuffle):
    ds = small.open(storage_options=IMPATIENT)
    loader = ds.loader(16, shuffle=shuffle, on_error="pad", threads=2)
    proxy.inject(refuse(500), SHARD)
    with fails_naming(small.url, "500", rowmap.FileError):
        next(iter(loader))
    proxy.release()
    assert_same_batches(loader, small.local.loader(16, shuffle=shuffle))


def test_a_store_that_is_down_is_not_called_damaged(small, proxy):
    ds = small.open(storage_options=IMPATIENT)
    proxy.inject(refuse(503), SHARD)
    with fails_naming(small.url, "503", rowmap.FileError):
        ds.verify()


def test_verify_reads_the_store_and_not_the_local_copy(own, bucket):
    ds = own.open()
    ds[:]
    key = bucket.keys("cache/shards/")[0]
    content = bucket.get(key)
    bucket.put(key, content[:9000] + bytes(8) + content[9008:])
    with pytest.raises(rowmap.CorruptError):
        ds.verify()


def test_a_server_that_is_not_there_is_named(small):
    nowhere = os.environ["AWS_METADATA_ENDPOINT"]
    with fails_naming(small.url, "(?i)connect", rowmap.FileError):
        small.open(storage_options=IMPATIENT | {"endpoint": nowhere})


def test_latency_is_hidden_by_requests_at_once(minio, proxy):
    cache = uploaded(minio, "medium")
    proxy.delay = 0.05
    cache.assert_epoch(cache.open(), shuffle=True, threads=1)
    assert 4 <= proxy.most_at_once <= 128


def test_a_slow_body_outlasts_the_timeout_while_bytes_come(small, proxy):
    def trickle(request):
        return dataclasses.replace(request.forward(), pause=0.6)

    proxy.inject(trickle, SHARD, times=1)
    ds = small.open(storage_options={"timeout": 2, "retry_timeout": 0})
    assert (ds["data"][0] == small.local["data"][0]).all() and len(proxy.asked(SHARD)) == 1


def test_retry_after_is_obeyed(small, proxy):
    arrivals = []
    proxy.inject(None, INDEX, when=lambda _: arrivals.append(time.monotonic()))
    proxy.inject(refuse(429, retry_after=1), INDEX, times=1)
    small.open()
    # No load on the machine can shorten a wait.
    assert len(arrivals) == 2 and arrivals[1] - arrivals[0] >= 1


@pytest.mark.parametrize("status", [400, 403])
def test_a_refusal_is_not_retried_for_long(small, proxy, status):
    proxy.inject(refuse(status, "AccessDenied"))
    with fails_naming(small.url, str(status), rowmap.FileError):
        small.open()
    assert len(proxy.requests) <= 3


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_a_server_that_ignores_ranges_is_refused(own, minio, bucket, proxy, scheme):
    minio.make_public(bucket.name)
    url = own.url if scheme == "s3" else f"{proxy.endpoint}/{bucket.name}/cache"
    proxy.inject(ignore_range, when=lambda request: request.range)
    with fails_naming(url, "(?i)range"):
        rowmap.open(url, storage_options={"anon": True}).take([300])
    assert len(proxy.requests) < 12


@pytest.mark.parametrize("change", ["other bytes", "shorter", "empty", "vanishes"])
@pytest.mark.parametrize("folder", ["shards", "meta"])
def test_an_object_that_changes_is_damage(own, bucket, folder, change):
    ds = own.open()
    assert (ds["data"][0] == own.local["data"][0]).all()
    for key in bucket.keys(f"cache/{folder}/"):
        content = bucket.get(key)
        if change == "vanishes":
            bucket.delete(key)
        else:
            changed = {"other bytes": content[::-1], "shorter": content[:100], "empty": b""}
            bucket.put(key, changed[change])
    with fails_naming(own.url, kind=rowmap.CorruptError):
        ds[:]
    bucket.upload(own.local.path)
    assert_same(ds[:], own.local[:])


@pytest.mark.parametrize("local_size", ["1GiB", 0])
def test_a_fork_in_mid_flight_leaves_both_sides_working(minio, proxy, local_size):
    cache = uploaded(minio, "medium")
    ds = cache.open(local_size=local_size)
    stalled = proxy.inject(half_body("stall"), SHARD)
    with ThreadPoolExecutor() as pool:
        parents = pool.submit(cache.assert_epoch, ds, threads=2)
        proxy.wait_for(lambda: stalled.hits)
        with forked(lambda: cache.assert_epoch(ds, shuffle=True)):
            proxy.release()
            parents.result()


def test_a_child_outlives_a_parent_that_was_fetching(minio, proxy):
    """A lock that the child inherited must not keep the parent's claims alive."""
    cache = uploaded(minio, "medium")
    program = f"""
import os, sys, threading, rowmap
ds = rowmap.open({cache.url!r})
threading.Thread(target=lambda: ds[:], daemon=True).start()
input()
if os.fork():
    os._exit(0)
print(ds.checksum(), flush=True)
os._exit(0)
"""
    stalled = proxy.inject(half_body("stall"), SHARD)
    with running("-c", program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        proxy.wait_for(lambda: stalled.hits)
        stalled.times = 0
        assert job.communicate("\n", 120)[0].strip() == str(cache.local.checksum())


@contextlib.contextmanager
def running(*arguments, **options):
    with subprocess.Popen([sys.executable, *map(str, arguments)], **options) as job:
        try:
            yield job
        finally:
            job.kill()


FOREVER = {"timeout": 3600, "retry_timeout": 3600}
WAITS = {
    "open": (INDEX, stall, "rowmap.open(ds.url)"),
    "tags": (INDEX, stall, "rowmap.tags(ds.url)"),
    "a pause before a retry": (SHARD, refuse(503, retry_after=3000), "ds.take([5])"),
    "a sidecar": (SIDECAR, stall, "ds[5]"),
    "a row": (SHARD, half_body("stall"), "ds[5]"),
    "a cell": (SHARD, stall, "ds['data'][5]"),
    "a preview": (SHARD, stall, "repr(ds.head())"),
    "a loader on one thread": (SHARD, stall, "list(ds.loader(8, shuffle=True, threads=1))"),
    "a loader on three": (SHARD, stall, "list(ds.loader(8, shuffle=True, threads=3))"),
    "a window": (SHARD, stall, "list(ds.loader(8, shuffle='block', block_rows=32, threads=3))"),
    "a window's sidecars": (SIDECAR, stall, "list(ds.loader(8, threads=3))"),
    "an iteration": (SIDECAR, stall, "list(ds.select('text'))"),
    "a checksum": (SHARD, stall, "ds.select('data').checksum()"),
    "verify": (SHARD, stall, "ds.verify()"),
}


def assert_ctrl_c_stops(call, proxy, rule):
    def job():
        with pytest.raises(KeyboardInterrupt):
            call()

    with forked(job) as [child]:
        proxy.wait_for(lambda: rule.hits)
        os.kill(child.pid, signal.SIGINT)


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_stops_a_wait(minio, proxy, wait):
    key, fault, call = WAITS[wait]
    cache = uploaded(minio, "arrow" if "text" in call else "small")
    names = {"ds": cache.open(storage_options=FOREVER), "rowmap": rowmap}
    assert_ctrl_c_stops(lambda: eval(call, names), proxy, proxy.inject(fault, key))


def test_ctrl_c_stops_a_wait_for_the_thread_that_decodes(minio, proxy):
    ds = uploaded(minio, "small parquet").open(storage_options=FOREVER)

    def read_second():
        threading.Thread(target=lambda: ds.take([5]), daemon=True).start()
        os.read(asked, 1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            ds.take([5])

    asked, tell = os.pipe()
    proxy.inject(stall, SHARD, when=lambda _: os.write(tell, b"!"))
    run_forked(read_second)


def test_ctrl_c_stops_the_loading_of_a_tags_pickle(bucket, proxy, cache):
    noise(cache, 9, 8).subset([4, 2, 7]).tag("some")
    pickled = pickle.dumps(rowmap.open(bucket.upload(cache), tag="some", storage_options=FOREVER))
    assert_ctrl_c_stops(lambda: pickle.loads(pickled), proxy, proxy.inject(stall))


def test_ctrl_c_stops_a_wait_for_another_process(small, proxy):
    def job():
        ds = small.open(storage_options=FOREVER)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            ds[5]

    stalled = proxy.inject(stall, SHARD)
    with forked(lambda: small.open(storage_options=FOREVER)[5]):
        proxy.wait_for(lambda: stalled.hits)
        run_forked(job)
        proxy.release()


@pytest.mark.parametrize(("command", "key"), [("info", INDEX), ("verify", SHARD)])
def test_ctrl_c_stops_a_command(small, proxy, command, key):
    stalled = proxy.inject(stall, key)
    with running("-m", "rowmap", command, small.url, stderr=subprocess.PIPE) as job:
        proxy.wait_for(lambda: stalled.hits)
        job.send_signal(signal.SIGINT)
        assert (job.wait(120), job.stderr.read()) == (-signal.SIGINT, b"")


def test_a_program_ends_while_a_fetch_is_stalled(minio, proxy):
    cache = uploaded(minio, "medium")
    program = f"""
import rowmap
batches = iter(rowmap.open({cache.url!r}, storage_options={FOREVER}).loader(1, threads=3))
next(batches)
input()
"""
    index = json.loads((cache.local.path / "rowmap.index").read_text().splitlines()[1])
    stalled = proxy.inject(stall, index["shards"][-1]["name"])
    with running("-c", program, stdin=subprocess.PIPE, bufsize=0) as job:
        proxy.wait_for(lambda: stalled.hits)
        job.stdin.write(b"\n")
        assert job.wait(120) == 0
