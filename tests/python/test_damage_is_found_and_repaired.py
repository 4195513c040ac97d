"""`verify` names damage, reads refuse it, and `repair` undoes it or changes nothing."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest
import spec_reader
from image_sources import payload, picture, write_files, write_rec, write_tar

import rowmap

DATA = np.arange(4000 * 16, dtype="f4").reshape(-1, 16)


def files(cache):
    return {path: path.read_bytes() for path in cache.rglob("*") if path.is_file()}


def inodes(cache):
    return {path: path.stat().st_ino for path in cache.rglob("*") if path.is_file()}


def shard(cache, number):
    """The paths of a shard and of its sidecar."""
    index = spec_reader.read_index(cache)
    entry = index["shards"][number]
    name = f"{entry['name']}.{index['store']}"
    return cache / "shards" / name, cache / "meta" / f"{entry['sidecar']}.sidecar"


def flip(path, at=None):
    """Changes a byte of a file, by default the middle one."""
    content = bytearray(path.read_bytes())
    content[len(content) // 2 if at is None else at] ^= 1
    path.write_bytes(content)


@pytest.fixture(params=["arrow", "parquet"])
def cache(request, from_arrays):
    return from_arrays(DATA, np.arange(4000) % 7, shard_size="64KiB", store=request.param).path


def test_a_read_raises_what_verify_reports_and_other_rows_stay_readable(from_arrays, cli):
    cache = from_arrays(DATA, np.arange(4000), shard_size="64KiB").path
    assert rowmap.verify(cache).rows == rowmap.open(cache).verify().rows == 4000
    path, _ = shard(cache, 1)
    flip(path, path.read_bytes().index(DATA[1200].tobytes()))
    with pytest.raises(rowmap.CorruptError) as verifying:
        rowmap.verify(cache)
    found, dataset = verifying.value, rowmap.open(cache)
    assert (found.path, found.column) == (path, "data")
    assert 1200 in found.rows and len(found.rows) <= 4096 // 64 + 1
    assert len(pickle.loads(pickle.dumps(found)).report.damage) == 1

    for read in (lambda: dataset[1200], lambda: list(dataset.loader(64)), dataset.checksum):
        with pytest.raises(rowmap.CorruptError) as reading:
            read()
        assert str(reading.value) == str(found)
    others = np.setdiff1d(np.arange(4000), found.rows)
    assert np.array_equal(dataset.take(others)["data"], DATA[others])
    assert np.array_equal(dataset["label"], np.arange(4000))

    damage, way_out = str(found).rsplit("; ", 1)
    assert cli("verify", cache, status=1).stdout == f"{damage}\n" and "rowmap repair" in way_out
    assert json.loads(cli("verify", cache, "--json", status=1).stdout) == found.report
    assert cli("repair", cache).stdout == f"{cache}: rebuilt 1 shard\n"
    assert "is intact" in cli("verify", cache, "--access", "pread").stdout


@pytest.mark.parametrize("spoil", [flip, os.remove, lambda path: os.truncate(path, 40)])
@pytest.mark.parametrize("which", [0, 1])
def test_repair_replaces_only_what_is_damaged(cache, spoil, which):
    intact, before = files(cache), inodes(cache)
    damaged = [shard(cache, number) for number in (1, -1)]
    for pair in damaged:
        spoil(pair[which])
    with pytest.raises(rowmap.CorruptError) as raised:
        rowmap.open(cache).verify()
    assert {it["path"] for it in raised.value.report.damage} == {str(it[which]) for it in damaged}
    assert rowmap.repair(cache).shards_rebuilt == 2
    assert files(cache) == intact
    replaced = {path for path, inode in inodes(cache).items() if inode != before[path]}
    assert replaced <= {*damaged[0], *damaged[1]}
    assert rowmap.repair(cache).shards_rebuilt == 0


def test_repair_takes_touched_sources_and_a_moved_cache_with_no_shards(cache, tmp_path):
    expected = rowmap.checksum(cache)
    shutil.rmtree(cache / "shards")
    for source in tmp_path.glob("*.npy"):
        os.replace(shutil.copy(source, tmp_path / "copy"), source)
    moved = cache.rename(tmp_path / "moved")
    assert rowmap.repair(moved).shards_rebuilt == rowmap.verify(moved).shards
    assert rowmap.checksum(moved) == expected


@pytest.mark.parametrize("source", ["data1.npy", "labels1.npy"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: flip(path, -8), "has changed"),
        (lambda path: np.save(path, np.load(path)[:-1]), "has changed"),
        (os.remove, "has gone"),
    ],
)
def test_repair_refuses_a_changed_source(cache, tmp_path, source, change, message):
    flip(shard(cache, 0)[0])
    flip(shard(cache, -1)[0])
    change(tmp_path / source)
    before = files(cache)
    with pytest.raises(rowmap.SourceError, match=f"{source}: it {message} since"):
        rowmap.repair(cache)
    assert files(cache) == before


@pytest.mark.parametrize("row", ["2,cat", "1,cow", "x,cat", "1,,at", '1,"at', "1\n2,c"])
def test_repair_refuses_text_that_changed_but_kept_its_size(tmp_path, row):
    (tmp_path / "a.csv").write_text("x,y\n1,cat\n3,dog\n")
    cache = rowmap.ingest(tmp_path / "a.csv", tmp_path / "cache", label="y").path
    flip(shard(cache, 0)[0])
    (tmp_path / "a.csv").write_text(f"x,y\n{row}\n3,dog\n")
    with pytest.raises(rowmap.SourceError, match="a.csv: it has changed since"):
        rowmap.repair(cache)


def sources(folder):
    """A source of each format, with its options."""
    images = [picture(seed) for seed in range(12)]
    lines = range(400)
    texts = {
        "a.csv": "x,kind\n" + "".join(f"{n if n != 7 else 'bad'},k{n % 3}\n" for n in lines),
        "a.libsvm": "".join(f"{n % 2} {n % 9 + 1}:{n}\n" for n in lines),
        "a.jsonl": "".join(f'{{"x": [{n}], "kind": "k{n % 3}"}}\n' for n in lines),
        "a.lst": "".join(f"{n}\t{n % 2}\ta.images/{n % 2}/{n}.png\n" for n in range(12)),
    }
    write_files(folder, {name: text.encode() for name, text in texts.items()})
    write_files(folder / "a.images", {f"{n % 2}/{n}.png": it for n, it in enumerate(images)})
    write_rec(folder / "a.rec", [payload(n, it) for n, it in enumerate(images)], index=True)
    write_tar(folder / "a.tar", [(f"{n}.png", it) for n, it in enumerate(images)])
    np.savez(folder / "a.npz", x=DATA[:100], y=np.arange(100))
    rowmap.ingest({"x": DATA[:100], "t": ["text"] * 100}, folder / "a.rowmap").export(
        folder / "a.parquet"
    )
    skipping = dict(label="kind", on_error="skip")
    return {"csv": skipping, "jsonl": dict(label="kind"), "images": dict(decode=True)}


@pytest.mark.filterwarnings("ignore::rowmap.RowmapWarning")
@pytest.mark.parametrize(
    "name",
    ["csv", "libsvm", "jsonl", "lst", "rec", "tar", "npz", "parquet", "rowmap", "images"],
)
def test_every_format_repairs(tmp_path, name):
    options, cache = sources(tmp_path).get(name, {}), tmp_path / "cache"
    assert (
        rowmap.ingest(tmp_path / f"a.{name}", cache, shard_size=1000, **options).info().shards > 1
    )
    intact = files(cache)
    for path in tmp_path.rglob("*"):
        os.utime(path)
    for path in (cache / "shards").iterdir():
        flip(path)
    rowmap.repair(cache)
    assert files(cache) == intact


def test_rows_from_a_program_cannot_be_rebuilt_but_appended_files_can(tmp_path):
    cache = rowmap.ingest({"data": DATA[:9]}, tmp_path / "cache").path
    np.save(tmp_path / "more.npy", DATA[9:20])
    rowmap.ingest(tmp_path / "more.npy", cache, append=True)
    flip(shard(cache, 1)[0])
    assert rowmap.repair(cache).shards_rebuilt == 1
    flip(shard(cache, 0)[0])
    with pytest.raises(rowmap.CacheError, match="no source files are on record"):
        rowmap.repair(cache)
    with pytest.warns(rowmap.RowmapWarning, match="no longer in the cache"):
        assert rowmap.ingest({"data": DATA[:9]}, cache).verify().ok


def three_versions(tmp_path):
    """A cache that is back at the first of two versions."""
    for rows in (10, 20, 10):
        np.save(tmp_path / "x.npy", DATA[:rows])
        rowmap.ingest(tmp_path / "x.npy", tmp_path / "cache")
    return tmp_path / "cache"


@pytest.mark.parametrize("at", [0, 100, -70, -2])
def test_a_damaged_index_is_restored_to_its_own_version(tmp_path, at):
    cache = three_versions(tmp_path)
    intact = files(cache)
    flip(cache / "rowmap.index", at)
    damaged = files(cache)
    appending = dict(source=tmp_path / "x.npy", append=True)
    for command in (
        rowmap.verify,
        rowmap.gc,
        lambda cache: rowmap.ingest(cache=cache, **appending),
    ):
        with pytest.raises(rowmap.CorruptError, match="rowmap.index"):
            command(cache)
    assert files(cache) == damaged
    assert rowmap.repair(cache).index_restored
    assert files(cache) == intact


def test_a_lost_index_is_restored_only_if_its_version_is_certain(tmp_path):
    cache = three_versions(tmp_path)
    os.remove(cache / "rowmap.index")
    with pytest.raises(rowmap.CacheError, match="which of the cache's 2 versions"):
        rowmap.repair(cache)
    rowmap.ingest(tmp_path / "x.npy", cache)
    rowmap.gc(cache)
    os.remove(cache / "rowmap.index")
    assert rowmap.repair(cache).index_restored
    assert np.array_equal(rowmap.open(cache)["data"], DATA[:10])


def test_a_damaged_record_of_sources_costs_no_rows(cache, tmp_path):
    (record,) = cache.glob("meta/*.provenance")
    flip(record)
    assert np.array_equal(rowmap.open(cache)["data"], DATA)
    source = dict(source=tmp_path / "data1.npy", labels=tmp_path / "labels1.npy")
    for refused in (
        lambda: rowmap.verify(cache),
        lambda: rowmap.ingest(cache=cache, append=True, **source),
        lambda: rowmap.ingest(cache=tmp_path / "other", like=cache, **source),
    ):
        with pytest.raises(rowmap.CorruptError, match="provenance"):
            refused()
    with pytest.warns(rowmap.RowmapWarning, match="has been removed"):
        rowmap.repair(cache)
    with pytest.warns(rowmap.RowmapWarning, match="cannot be repaired"):
        assert rowmap.verify(cache).ok
    with pytest.warns(rowmap.RowmapWarning, match="no record of its sources"):
        assert len(rowmap.ingest(cache=cache, append=True, **source)) == 8000
    # The append is all that is on record, and must not pass for the whole cache.
    assert rowmap.ingest(cache=cache, **source).verify().rows == 4000


@pytest.mark.parametrize("command", [rowmap.verify, rowmap.repair, rowmap.gc, rowmap.checksum])
def test_what_is_no_cache_is_left_alone(tmp_path, command):
    with pytest.raises(rowmap.CacheError, match="not a rowmap cache"):
        command(tmp_path)
    with pytest.raises(rowmap.NotFoundError):
        command(tmp_path / "absent")
    assert not list(tmp_path.iterdir())


def test_many_reads_of_sound_rows_do_not_clear_a_damaged_one(tmp_path):
    cache = tmp_path / "cache"
    rowmap.ingest({"x": np.arange(10_000) + 10**9}, cache)
    path, _ = shard(cache, 0)
    path.write_bytes(path.read_bytes().replace(np.int64(10**9 + 9000).tobytes(), bytes(8)))
    dataset = rowmap.open(cache)
    for _ in range(100):
        assert dataset.take(np.arange(8000))["x"][-1] == 10**9 + 7999
    with pytest.raises(rowmap.CorruptError):
        dataset.take(np.arange(1000, 9001))
