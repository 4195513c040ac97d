"""`open(expect=)`, and the record that saves it from reading the rows."""

import fcntl
import json
import pickle
import shutil

import numpy as np
import pytest
from blake3 import blake3

import rowmap

OTHER = "0" * 64


@pytest.fixture
def digest(cache):
    """The checksum of a new cache. It is a view's, and so has not been recorded."""
    return rowmap.ingest({"data": np.arange(5000)}, cache).select("data").checksum()


def record(cache):
    return (
        cache / "meta" / f"{blake3((cache / 'rowmap.index').read_bytes()).hexdigest(16)}.checksum"
    )


def sealed(index, checksum):
    body = json.dumps({"index": index, "checksum": checksum}, separators=(",", ":"))
    text = f"rowmap checksum 1\n{body}\n"
    return f"{text}{blake3(text.encode()).hexdigest()}\n"


def damage_a_row(cache):
    (shard,) = (cache / "shards").iterdir()
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)


def test_only_the_datasets_checksum_opens_it(cache, digest):
    for _ in "computed", "recorded":
        with pytest.raises(rowmap.MismatchError, match=f"{OTHER}, found {digest}") as raised:
            rowmap.open(cache, expect=OTHER)
        assert (raised.value.expected, raised.value.actual) == (OTHER, digest)
    for expect in digest, digest.upper(), f"{digest}\n", None:
        assert len(rowmap.open(cache, expect=expect)) == 5000
    for slip in "", digest[:16], 5:
        with pytest.raises(rowmap.UsageError, match="expect"):
            rowmap.open(cache, expect=slip)


@pytest.mark.parametrize("way", ["expect", "unverified expect", "method", "command"])
def test_the_record_follows_the_spec_and_spares_expect_the_rows(cli, cache, digest, way):
    assert not record(cache).exists()
    {
        "expect": lambda: rowmap.open(cache, expect=digest),
        "unverified expect": lambda: rowmap.open(cache, expect=digest, verify=False),
        "method": lambda: rowmap.open(cache).checksum(),
        "command": lambda: cli("checksum", cache, "--expect", digest),
    }[way]()
    assert record(cache).read_text() == sealed(record(cache).stem, digest)
    damage_a_row(cache)
    ds = rowmap.open(cache, expect=digest)
    with pytest.raises(rowmap.CorruptError):
        ds.checksum()


def test_a_bad_record_is_computed_again(cache, digest):
    good = sealed(record(cache).stem, digest)
    for bad in "", good[:-9], good.replace(digest, OTHER), sealed("f" * 32, OTHER):
        record(cache).write_text(bad)
        assert rowmap.verify(cache).ok
        rowmap.open(cache, expect=digest)
        assert record(cache).read_text() == good
    record(cache).write_text(sealed(record(cache).stem, OTHER))
    assert rowmap.checksum(cache) == digest
    assert record(cache).read_text() == good


def test_unverified_bytes_are_never_recorded(cache, digest):
    damage_a_row(cache)
    wrong = rowmap.open(cache, verify=False).checksum()
    assert wrong != digest
    with pytest.raises(rowmap.CorruptError):
        rowmap.open(cache, verify=False, expect=wrong)
    assert not record(cache).exists()


@pytest.mark.parametrize("obstacle", ["permissions", "a folder"])
def test_a_cache_that_takes_no_record_still_opens(cache, digest, obstacle):
    # Permissions do not stop root, but a folder in the record's place does.
    record(cache).mkdir() if obstacle == "a folder" else (cache / "meta").chmod(0o555)
    try:
        assert rowmap.open(cache, expect=digest).checksum() == digest
        with pytest.raises(rowmap.MismatchError):
            rowmap.open(cache, expect=OTHER)
        assert not list(cache.glob("meta/rowmap-tmp-*"))
    finally:
        (cache / "meta").chmod(0o755)


def test_recording_does_not_wait_for_a_writer(cli, cache, digest):
    with open(cache / "rowmap.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        cli("checksum", cache)
    assert record(cache).exists()


def test_a_record_belongs_to_its_version(cache, digest):
    saved, old = pickle.dumps(rowmap.open(cache, expect=digest)), record(cache)
    assert rowmap.gc(cache).files == 0
    rowmap.ingest({"data": np.arange(3)}, cache, append=True)
    shutil.copy(old, record(cache))
    with pytest.raises(rowmap.MismatchError):
        rowmap.open(cache, expect=digest)
    rowmap.gc(cache)
    assert list(cache.glob("meta/*.checksum")) == [record(cache)]
    assert len(pickle.loads(saved)) == 5000
