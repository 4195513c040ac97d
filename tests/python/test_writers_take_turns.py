"""Writers exclude each other whatever the file system refuses, and a dead one holds nobody up."""

import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import shutil
import signal
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from refusals import exit_code, fork, needs_seccomp, refuse, refuse_all_that_is_optional, run

import rowmap

LEASE = Path("cache/rowmap.lock.lease")


def source(name, rows):
    np.save(name, np.array(rows))
    return f"{name}.npy"


def rows_of(cache):
    rowmap.verify(cache)
    return np.ravel(rowmap.open(cache)["data"]).tolist()


def warnings_of(job, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        job(*arguments, **options)
    return [str(warning.message) for warning in caught]


def change_a_cache_in_every_way(calls, phrases):
    refuse(**calls) if calls else refuse_all_that_is_optional()
    first, labels = source("a", range(5)), source("labels", range(5))
    said = [warnings_of(rowmap.ingest, first, "cache")]
    assert warnings_of(rowmap.ingest, first, "cache") == []
    next(Path("cache/shards").iterdir()).unlink()
    said.append(warnings_of(rowmap.repair, "cache"))
    said.append(warnings_of(rowmap.ingest, source("b", [5]), "cache", append=True))
    said.append(warnings_of(rowmap.gc, "cache"))
    said.append(warnings_of(rowmap.ingest, first, "labelled", labels=labels, store="parquet"))
    said.append(warnings_of(rowmap.ingest, ({"data": it} for it in range(3)), "program"))
    for (message,) in said:
        assert [it for it in ["flock", "sync"] if it in message] == phrases
    rowmap.open("cache").export("out.npz")
    assert np.ravel(np.load("out.npz")["data"]).tolist() == rows_of("cache") == [*range(6)]
    assert sorted(os.listdir("cache")) == ["meta", "rowmap.index", "rowmap.lock", "shards"]
    for line in ["ingest a.npy -o command", "gc command"]:
        assert os.system(f"{sys.executable} -m rowmap {line}") == 0


@needs_seccomp
@pytest.mark.parametrize(
    "calls, phrases",
    [
        ({"flock": errno.ENOLCK}, ["flock"]),
        ({"fsync": errno.EINVAL}, ["sync"]),
        ({}, ["flock", "sync"]),
    ],
)
def test_every_change_works_with_one_warning(tmp_path, calls, phrases):
    done = run(change_a_cache_in_every_way, tmp_path, calls, phrases)
    assert done.stderr.count("warning: the cache's file system") == 2


def fail_to_sync_a_file(code):
    rowmap.ingest(source("a", [0]), "cache")
    refuse(fdatasync=code)
    with pytest.raises(rowmap.FileError):
        rowmap.ingest(source("b", [1]), "cache", append=True, threads=1)
    assert rows_of("cache") == [0]


@needs_seccomp
@pytest.mark.parametrize("code", [errno.EACCES, errno.EPERM])
def test_a_write_that_the_server_denied_is_not_committed(tmp_path, code):
    """As when a ticket for NFS expires. Only the first sync after the loss reports it."""
    run(fail_to_sync_a_file, tmp_path, code)


def race(refusals, appends):
    """Eight ranks ingest at once. Then they append, while others collect and repair."""
    warnings.simplefilter("ignore")
    first = source("first", [-1])

    def all_ranks(job):
        def start(rank):
            if (code := refusals[rank % len(refusals)]) is not None:
                refuse(flock=code, link=errno.EPERM, linkat=errno.EPERM)
            job(rank)

        assert [exit_code(it) for it in [fork(start, rank) for rank in range(8)]] == [0] * 8

    def ingest(_):
        assert len(rowmap.ingest(first, "cache", threads=1)) == 1

    def change(rank):
        for row in range(rank * appends, (rank + 1) * appends):
            if rank < 6:
                rowmap.ingest(source(f"rows{row}", [row]), "cache", append=True, threads=1)
            else:
                (rowmap.gc if rank == 6 else rowmap.repair)("cache")

    all_ranks(ingest)
    all_ranks(change)
    assert sorted(rows_of("cache")) == [*range(-1, 6 * appends)]


@needs_seccomp
@pytest.mark.parametrize(
    "refusals",
    [[errno.ENOSYS], [errno.EOPNOTSUPP, None], [0]],
    ids=["no flock", "flock on some nodes", "a flock that excludes nobody"],
)
def test_racing_writers_lose_nothing(tmp_path, refusals):
    run(race, tmp_path, refusals, 3)


def lose_the_lease():
    refuse(flock=errno.ENOSYS)
    warnings.simplefilter("ignore")
    rowmap.ingest(source("a", [0]), "cache")
    stalled = rowmap._native.Ingest([source("b", [1])], "cache", {"append": True})
    for part in stalled.parts():
        rowmap._native.run_part(part)
    shutil.rmtree(LEASE)  # As a waiter does after 30 s of silence.
    assert rowmap.gc("cache").files > 0
    with pytest.raises(rowmap.Error, match="lost its lock"):
        stalled.commit()
    assert rows_of("cache") == [0]
    rowmap.ingest("b.npy", "cache", append=True)
    assert rows_of("cache") == [0, 1]


@needs_seccomp
def test_a_writer_that_was_taken_for_dead_commits_nothing(tmp_path):
    run(lose_the_lease, tmp_path)


def watch_the_heartbeat():
    refuse(flock=errno.ENOSYS)
    with contextlib.closing(rowmap._native.Ingest([source("a", [0])], "cache", {})):
        seen = set()
        while len(seen - {""}) < 2:
            seen |= {it.read_text() for it in LEASE.glob("*/heartbeat")}
            time.sleep(0.05)
    assert not LEASE.exists()


@needs_seccomp
def test_a_lease_is_kept_alive(tmp_path):
    run(watch_the_heartbeat, tmp_path)


def is_locked():
    """As release 1 would find it."""
    with open("cache/rowmap.lock") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def kill_an_ingest_that_has_a_child(how, calls):
    libc, (wait, end) = ctypes.CDLL(None), os.pipe()
    clone = {"x86_64": 56, "aarch64": 220}[platform.machine()]
    forks = {"os": os.fork, "raw": lambda: libc.syscall(clone, signal.SIGCHLD, 0, 0, 0, 0)}
    warnings.simplefilter("ignore")

    def rows():
        yield {"data": 0}
        if forks[how]() == 0:
            os.close(end)
            os.read(wait, 1)  # Until the test ends.
            os._exit(0)
        assert "flock" in calls or is_locked()
        os.kill(os.getpid(), signal.SIGKILL)

    rowmap.ingest(({"data": it} for it in [0]), "imports")
    refuse(**calls)
    killed = fork(rowmap.ingest, rows(), "cache")
    os.waitid(os.P_PID, killed, os.WEXITED | os.WNOWAIT)
    signal.alarm(25)  # A lease would time out after 30 s.
    assert len(rowmap.ingest({"data": [1]}, "cache", threads=1)) == 1
    assert exit_code(killed) == -signal.SIGKILL


@needs_seccomp
@pytest.mark.parametrize(
    "how, calls",
    [("os", {}), ("raw", {}), ("os", {"mmap": errno.ENODEV}), ("os", {"flock": errno.ENOSYS})],
)
def test_a_killed_ingests_children_do_not_keep_its_lock(tmp_path, how, calls):
    run(kill_an_ingest_that_has_a_child, tmp_path, how, calls)


def let_a_child_unwind_through_an_ingest():
    parent = os.getpid()

    def rows():
        yield from ({"data": row} for row in range(5000))
        if (child := os.fork()) == 0:
            sys.exit()
        assert exit_code(child) == 0 and is_locked() and LEASE.exists()
        yield {"data": 5000}

    rowmap.ingest(rows(), "cache")
    assert os.getpid() == parent and rows_of("cache") == [*range(5001)]


def test_a_child_that_exits_leaves_its_parents_ingest_alone(tmp_path):
    run(let_a_child_unwind_through_an_ingest, tmp_path)


def test_threads_of_one_process_take_turns(cache):
    def append(row):
        rowmap.ingest({"data": [row]}, cache, append=True)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(12)))
    assert sorted(rows_of(cache)) == [*range(12)]


def test_gc_clears_an_unfinished_first_ingest_and_nothing_else(tmp_path, cache):
    table = tmp_path / "table.csv"
    table.write_text("a,b\n" + "1,2\n" * 30_000 + "1,2,3\n")
    with pytest.raises(rowmap.SourceError):
        rowmap.ingest(table, cache, shard_size="50KB", threads=1)
    others = {cache / "notes.txt", cache / "shards/mine.arrow", cache / "meta/notes.txt"}
    for path in [*others, cache / "meta/rowmap-tmp-left"]:
        path.write_text("text")

    def files():
        return {path for path in cache.rglob("*") if path.is_file()} - {cache / "rowmap.lock"}

    before = files()
    (cache / "rowmap.lock").unlink()
    with pytest.raises(rowmap.Error, match="not a rowmap cache"):
        rowmap.gc(cache)
    (cache / "rowmap.lock").touch()
    assert rowmap.gc(cache, dry_run=True).files == len(before - others) > 3 and files() == before
    assert rowmap.gc(cache).files == len(before - others) and files() == others


def test_a_lease_that_outlasted_its_lock_file_does_not_make_the_folder_foreign(cache):
    (cache / "rowmap.lock.lease").mkdir(parents=True)
    assert len(rowmap.ingest({"data": [7]}, cache)) == 1
    assert not (cache / "rowmap.lock.lease").exists()


def write_after_another_user(is_claimed):
    os.umask(0)
    rowmap.ingest(source("a", [0]), "cache")
    claim = LEASE / "writer-elsewhere-1-0"
    (claim if is_claimed else LEASE).mkdir(parents=True)
    (temporary := Path("cache/meta/rowmap-tmp-left")).mkdir()
    (temporary / "rows").write_text("text")
    for folder in LEASE, temporary:
        folder.chmod(0o555)

    def append():
        if os.getuid() == 0:
            os.setuid(65534)
        rowmap.ingest("b.npy", "cache", append=True)
        assert [rowmap.gc("cache").files > 0 for _ in range(2)] == [True, False]

    source("b", [1])
    assert exit_code(fork(append)) == 0 and rows_of("cache") == [0, 1]
    for path in [temporary, *Path("cache").iterdir()]:
        path.chmod(0o777)  # As it is to the first user.
    assert rowmap.gc("cache").files == 1
    assert sorted(os.listdir("cache")) == ["meta", "rowmap.index", "rowmap.lock", "shards"]


@pytest.mark.parametrize("is_claimed", [True, False])
def test_another_users_leftovers_hold_nobody_up(is_claimed):
    # Another user cannot enter pytest's folders.
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        run(write_after_another_user, folder, is_claimed)


def test_gc_spares_a_cache_whose_index_is_lost(cache):
    rowmap.ingest({"data": [7]}, cache)
    (cache / "rowmap.index").unlink()
    with pytest.raises(rowmap.Error, match="rowmap repair"):
        rowmap.gc(cache)
    assert rowmap.repair(cache).index_restored and rows_of(cache) == [7]
