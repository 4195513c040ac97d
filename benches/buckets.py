"""W13: cold epochs from MinIO, behind a link of 30 ms a request and 90 MB/s a connection."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bucket_readers import BATCH, COUNTS, READERS
from harness import (
    DATA,
    bytes_in,
    drain,
    figure,
    files,
    made,
    main,
    race,
    ratio,
    report,
    take_memory_back,
)

import rowmap

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from object_stores import Bucket, Minio, guarded_environment  # noqa: E402

DELAY, RATE = 0.030, 90e6
PEERS_PYTHON = os.environ.get("ROWMAP_STREAMING_PYTHON", sys.executable)
#: It hands each batch over in stored order, which is another job than the peers do.
UNSHUFFLED = "Lance, batches of neighbours"
RANKS, ROUNDS = 8, 3


class Link:
    """slow_link.c, on a thread of this process."""

    def __init__(self, port: int, folder: str) -> None:
        library, source = f"{folder}/link.so", Path(__file__).with_name("slow_link.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
        self.library = ctypes.CDLL(library)
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = self.listener.getsockname()[1]
        arguments = self.listener.fileno(), port, ctypes.c_double(DELAY), ctypes.c_double(RATE)
        threading.Thread(target=self.library.serve, args=arguments, daemon=True).start()

    def take_counts(self) -> tuple[int, ...]:
        """The requests, and the bytes of their replies, since the last call."""
        counters = [ctypes.c_long.in_dll(self.library, it) for it in ("requests", "reply_bytes")]
        counts = tuple(counter.value for counter in counters)
        for counter in counters:
            counter.value = 0
        return counts


def command(store: str, *arguments: object) -> list[str]:
    python = sys.executable if store == "rowmap" else PEERS_PYTHON
    return [python, str(Path(__file__).with_name("bucket_readers.py")), *map(str, arguments)]


def written(store: str, kind: str) -> Path:
    def write(to: Path) -> None:
        subprocess.run(command(store, "write", store, kind, to), check=True)

    return made(f"bucket-{kind}.{store}", write)


@contextlib.contextmanager
def serving(kind: str, stores: set[str]) -> Iterator[tuple[Bucket, Link]]:
    folders = {store: written(store, kind) for store in stores}
    with (
        guarded_environment(),
        tempfile.TemporaryDirectory(dir=DATA) as folder,
        Minio(f"{folder}/minio") as minio,
    ):
        bucket, link = minio.bucket(), Link(minio.port, folder)
        for store, path in folders.items():
            bucket.upload(path, store)
        minio.make_public(bucket.name)
        os.sync()
        endpoint = f"http://127.0.0.1:{link.port}"
        os.environ.update(
            minio.environment(endpoint), S3_ENDPOINT_URL=endpoint, AWS_ENDPOINT=endpoint
        )
        yield bucket, link
        link.listener.shutdown(socket.SHUT_RDWR)


def cold(name: str, bucket: Bucket, count: int, **options: Any) -> dict[str, float]:
    """The seconds to a new process's first batch and to its last, with nothing local."""
    store = READERS[name][0]
    # Streaming's workers now and then fail to find a sample in its shard.
    for _ in range(3 if store == "streaming" else 1):
        with tempfile.TemporaryDirectory(dir=DATA) as local:
            arguments = name, f"{bucket.url}/{store}", local, count, json.dumps(options)
            take_memory_back()
            done = subprocess.run(
                command(store, "read", *arguments),
                capture_output=True,
                text=True,
                start_new_session=True,
            )
        if (last := done.stdout.rstrip().rpartition("\n")[2]).startswith('{"first"'):
            return json.loads(last)
    raise RuntimeError(done.stderr[-2000:])


def download(bucket: Bucket, link: Link, cache: Path, connections: int) -> float:
    """Fetches rowmap's shards in ranges of 8 MiB, and keeps nothing."""
    step, own = 8 << 20, threading.local()

    def get(path: Path, start: int) -> None:
        if not hasattr(own, "link"):
            own.link = http.client.HTTPConnection("127.0.0.1", link.port)
            own.room = bytearray(1 << 20)
        key = f"/{bucket.name}/rowmap/{path.relative_to(cache)}"
        own.link.request("GET", key, headers={"range": f"bytes={start}-{start + step - 1}"})
        reply = own.link.getresponse()
        assert reply.status == 206
        while reply.readinto(own.room):
            pass

    ranges = [(it, at) for it in files(cache / "shards") for at in range(0, bytes_in(it), step)]
    take_memory_back()
    start = time.perf_counter()
    with ThreadPoolExecutor(connections) as pool:
        drain(pool.map(get, *zip(*ranges, strict=True)))
    return time.perf_counter() - start


def w13(part: str, kind: str, rows: str, target: float) -> None:
    only = os.environ.get("ROWMAP_BENCH_ONLY", "")
    names, count = [name for name in READERS if name.startswith(only)], COUNTS[kind]
    with serving(kind, {READERS[name][0] for name in names}) as (bucket, link):
        cache, firsts, counts = written("rowmap", kind), {name: [] for name in names}, {}

        def epoch(name: str) -> float:
            link.take_counts()
            found = cold(name, bucket, count)
            firsts[name].append(found["first"])
            counts[name] = link.take_counts()
            print(f"{name}: {found}", flush=True)
            return found["epoch"]

        bare = {
            f"limit: a bare download on {it} connections": functools.partial(
                download, bucket, link, cache, it
            )
            for it in (16, 32)
        }
        seconds = race(
            {name: functools.partial(epoch, name) for name in names} | bare, ROUNDS, False
        )
        peers = [name for name in names if not name.startswith(("rowmap", UNSHUFFLED))] or list(
            bare
        )
        report(
            f"W13{part}: a cold epoch of {rows}", seconds, count=count, target=target, peers=peers
        )
        size = bytes_in(cache / "shards")
        fastest = min(bare, key=lambda name: statistics.median(seconds[name]))
        detail = "{:.0f} and {:.0f} MB/s; rowmap made {:,} requests".format(
            *(size / 1e6 / statistics.median(seconds[it]) for it in ("rowmap", fastest)),
            counts["rowmap"][0],
        )
        figure(
            f"W13{part}: that epoch's time over the bare download's",
            1 / ratio(seconds, "rowmap", fastest),
            1.25,
            detail,
        )
        first = {name: statistics.median(times) for name, times in firsts.items()}
        detail = "; ".join(f"{name}: {it:.2f}" for name, it in first.items() if name != "rowmap")
        figure(f"W13{part}: seconds from opening to the first batch", first["rowmap"], 1, detail)
        resumed(part, bucket, cache)
        one_rank(part, bucket, link, cache)


def resumed(part: str, bucket: Bucket, cache: Path) -> None:
    loader = rowmap.open(cache).loader(BATCH, shuffle="sticky")
    steps = len(loader) * 5 // 8
    drain(zip(range(steps), loader, strict=False))
    left, state = len(rowmap.open(cache)) - steps * BATCH, loader.state_dict()
    times = [cold("rowmap", bucket, left, state=state)["first"] for _ in range(ROUNDS)]
    figure(
        f"W13{part}: the same after a resume",
        statistics.median(times),
        1,
        "five eighths into the epoch",
    )


def one_rank(part: str, bucket: Bucket, link: Link, cache: Path) -> None:
    """What one of eight ranks fetches, and how fast an epoch is once all is local."""
    share, url = bytes_in(cache / "shards") / RANKS, f"{bucket.url}/rowmap"
    with tempfile.TemporaryDirectory(dir=DATA) as local:
        link.take_counts()
        options = {"shuffle": "sticky", "rank": 3, "world_size": RANKS}
        loader = rowmap.open(url, local=local).loader(BATCH, **options)
        for epoch, most in ("first", 1.1), ("second", 0.02):
            drain(loader)
            time.sleep(0.5)
            requests, fetched = link.take_counts()
            title = f"W13{part}: one of {RANKS} ranks' bytes in its {epoch} epoch, over its share"
            figure(title, fetched / share, most, f"{requests:,} requests")
    with tempfile.TemporaryDirectory(dir=DATA) as local:
        datasets = {"rowmap": rowmap.open(url, local=local), "a local cache": rowmap.open(cache)}
        loaders = {name: it.loader(BATCH, shuffle="sticky") for name, it in datasets.items()}
        seconds = race({name: functools.partial(drain, it) for name, it in loaders.items()})
        report(
            f"Later epochs of W13{part}, from the local copy",
            seconds,
            count=len(datasets["rowmap"]),
        )


if __name__ == "__main__":
    main(
        {
            "w13a": functools.partial(w13, "a", "large", "20k rows of 50 kB", 3),
            "w13b": functools.partial(w13, "b", "small", "1M rows of 512 bytes", 10),
        }
    )
