"""IDX and .npy files come in as NumPy reads them, or are refused with the cache left as it was."""

import gzip
import os
import signal
import struct
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rowmap

IDX_TYPES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}
DATA = np.random.default_rng(0).integers(0, 120, (50, 3, 4))


def idx(array):
    header = struct.pack(
        f">HBB{array.ndim}I", 0, IDX_TYPES[array.dtype.str[1:]], array.ndim, *array.shape
    )
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def write(path, content):
    path.write_bytes(content)
    return path


def files(cache):
    return {path: path.read_bytes() for path in cache.rglob("*") if path.is_file()}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("dtype", IDX_TYPES)
def test_idx_of_every_type(tmp_path, dtype, pack):
    data, labels = (DATA - 3).astype(dtype), np.arange(50, dtype="i4") * 70_001
    labels_file = write(tmp_path / "labels", pack(idx(labels)))
    source = write(tmp_path / "images", pack(idx(data)))
    rows = rowmap.ingest(source, tmp_path / "cache", labels=labels_file, shard_size=300)[:]
    assert_array_equal(rows["data"], data, strict=True)
    assert_array_equal(rows["label"], labels.astype("i8"), strict=True)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["?", "u1", "<i2", ">i2", ">u4", ">u8", ">f2", "<f4", ">f8"])
def test_npy_in_either_byte_order_and_axis_order(from_arrays, dtype, order):
    data = DATA.astype(dtype, order=order)
    native = data.astype(data.dtype.newbyteorder("="))
    assert_array_equal(from_arrays(data, shard_size=400)[:]["data"], native, strict=True)


def test_the_mnist_test_set(corpus, tmp_path):
    images, labels = (
        corpus / f"idx/mnist/t10k-{it}-ubyte.gz" for it in ("images-idx3", "labels-idx1")
    )
    rows = rowmap.ingest(images, tmp_path, labels=labels)[:]
    assert rows["data"].shape == (10_000, 28, 28)
    assert rows["data"].tobytes() == gzip.decompress(images.read_bytes())[16:]
    assert rows["label"].tolist() == list(gzip.decompress(labels.read_bytes())[8:])


def test_rows_are_reshaped_retyped_and_transposed(from_arrays):
    ds = from_arrays(DATA, shape=(1, 4, 3), dtype=np.float32, layout="chw", transpose=True)
    assert_array_equal(ds["data"], DATA.swapaxes(1, 2)[:, None].astype("f4"), strict=True)
    assert ds["data"].layout == "chw"
    with pytest.warns(rowmap.RowmapWarning, match="made with --transpose"):
        flat = from_arrays(DATA.reshape(50, 12), like=ds)
    assert_array_equal(flat["data"], DATA.reshape(50, 1, 4, 3))


@pytest.mark.filterwarnings("error::rowmap.RowmapWarning")
@pytest.mark.parametrize("width", [3, 4])
def test_like_and_append_transpose_as_the_earlier_cache_did(from_arrays, tmp_path, width):
    data, labels = DATA[:, :, :width], DATA[:, :2, :2]
    train = from_arrays(data, labels, transpose=True)
    test = from_arrays(data, labels, like=train)
    assert_array_equal(test["data"], data.swapaxes(1, 2))
    assert_array_equal(test["label"], labels)
    more = write(tmp_path / "more.idx", idx(data.astype("u1")))
    both = rowmap.ingest(more, from_arrays(data, like=test).path, append=True)
    assert_array_equal(both["data"], np.concatenate([data, data]).swapaxes(1, 2))


def test_a_file_of_labels_gives_whole_numbers_as_i64_and_floats_as_they_are(from_arrays):
    for dtype, stored in [("u1", "i8"), ("f4", "f4")]:
        labels = from_arrays(DATA, np.arange(50, dtype=dtype))["label"]
        assert_array_equal(labels, np.arange(50, dtype=stored), strict=True)


def test_a_value_that_does_not_fit_is_named_or_skipped_with_its_label(from_arrays):
    data = DATA.copy()
    data[[7, 31, 49], 1, 1] = 300
    with pytest.raises(rowmap.SourceError, match="record 7: 300 does not fit u8") as caught:
        from_arrays(data, dtype="u8", shard_size=60)
    assert caught.value.record == 7
    with pytest.warns(rowmap.RowmapWarning, match="3 bad rows"):
        ds = from_arrays(data, np.arange(50), dtype="u8", shard_size=60, on_error="skip")
    kept = np.setdiff1d(np.arange(50), [7, 31, 49])
    assert_array_equal(ds["label"], kept)
    assert_array_equal(ds["data"], data[kept])
    assert [row["record"] for row in ds.info().ingests[0]["skipped_rows"]] == [7, 31, 49]


def test_folders_patterns_and_lists_are_read_in_order(tmp_path):
    (tmp_path / "parts").mkdir()
    for name, rows in [("b", DATA[20:]), ("a", DATA[:20]), (".hidden", DATA), ("c", DATA[:0])]:
        np.save(tmp_path / "parts" / name, rows)
    listed = [tmp_path / "parts/a.npy", tmp_path / "parts/b.npy"]
    for source in (
        tmp_path / "parts",
        tmp_path / "parts/*.npy",
        tmp_path / "parts/{a,b}.npy",
        listed,
    ):
        assert_array_equal(rowmap.ingest(source, tmp_path / "cache")["data"], DATA)


def test_names_need_not_be_utf8(tmp_path):
    source, labels, cache = (tmp_path / os.fsdecode(b"\xff" + it) for it in (b"x", b"y", b"cache"))
    write(source, idx(DATA.astype("u1")))
    ds = rowmap.ingest(source, cache, labels=write(labels, idx(np.zeros(50, "u1"))))
    assert (len(ds), ds.info().status) == (50, "fresh")


def test_any_thread_count_writes_the_same_shards(from_arrays):
    data = np.random.default_rng(1).random((3000, 9))
    caches = [
        from_arrays(data, np.arange(3000), shard_size="20KiB", threads=n).path for n in (1, 2, 8)
    ]
    assert len({(cache / "rowmap.index").read_bytes() for cache in caches}) == 1
    assert len(list((caches[0] / "shards").iterdir())) > 8


def test_a_fresh_cache_is_not_touched_and_an_edit_is_never_missed(tmp_path):
    source = write(tmp_path / "source", idx(np.array([1, 2], "u1")))
    index = rowmap.ingest(source, tmp_path / "cache").path / "rowmap.index"
    written, before = index.stat(), source.stat()
    rowmap.ingest(source, tmp_path / "cache", threads=1)
    assert index.stat().st_ino == written.st_ino

    time.sleep(0.02)
    write(source, idx(np.array([3, 4], "u1")))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert rowmap.ingest(source, tmp_path / "cache")[:]["data"].tolist() == [3, 4]
    assert rowmap.ingest(source, tmp_path / "cache", dtype="f32")["data"].dtype == np.float32


GOOD = idx(DATA.astype("u1"))


def npy(header):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\x00\x01\x02\x03" * 50, "not recognised"),
        (GOOD[:9], "cut short"),
        (GOOD[:-1], "cut short: its header promises 50 rows"),
        (GOOD + b"x", "too long"),
        (gzip.compress(GOOD)[:-30], "cut short"),
        (gzip.compress(GOOD[:-1]), "cut short"),
        (gzip.compress(GOOD + b"x"), "too long"),
        (gzip.compress(GOOD)[:-8] + bytes(8), "damaged"),
        (gzip.compress(b"\0\0\x0e\x03" + b"\xff" * 12), "1 GiB"),
        (b"\xfd7zXZ\0\0", "cut short"),
        (npy("{'descr': '|O', 'fortran_order': False, 'shape': (1,)}"), "pickled"),
        (npy("{'descr': '<c8', 'fortran_order': False, 'shape': (1,)}"), "complex"),
        (npy("{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}"), "header is damaged"),
        (npy(f"{{'descr': '<f4', 'fortran_order': True, 'shape': ({2**63}, 8)}}"), "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_source_is_refused_and_the_cache_stays(tmp_path, content, message):
    cache = rowmap.ingest(write(tmp_path / "good", GOOD), tmp_path / "cache").path
    before = files(cache)
    with pytest.raises(rowmap.SourceError, match=message) as caught:
        rowmap.ingest(write(tmp_path / "bad", content), cache)
    assert caught.value.path == tmp_path / "bad"
    assert files(cache) == before


@pytest.mark.parametrize("count", [49, 51])
def test_labels_must_match_the_rows(from_arrays, count):
    with pytest.raises(rowmap.SourceError, match=f"{count} labels, but .* has 50 rows"):
        from_arrays(DATA, np.arange(count))


def test_mistaken_arguments_are_named(tmp_path):
    source, cache = write(tmp_path / "good", GOOD), tmp_path / "cache"
    with pytest.raises(FileNotFoundError, match="absent"):
        rowmap.ingest(tmp_path / "absent", cache)
    with pytest.raises(rowmap.OptionError, match="lables"):
        rowmap.ingest(source, cache, lables=source)
    with pytest.raises(rowmap.UsageError, match="--delimiter does not apply"):
        rowmap.ingest(source, cache, delimiter=";")
    assert not cache.exists()
    with pytest.raises(rowmap.CacheError, match="not a rowmap cache"):
        rowmap.ingest(source, tmp_path)
    with pytest.raises(rowmap.SourceError, match="give it to --labels"):
        rowmap.ingest([source, write(tmp_path / "labels", idx(np.zeros(50, "u1")))], cache)


@pytest.mark.parametrize(
    "call",
    [
        ["-c", "import rowmap; rowmap.ingest('huge', 'cache', dtype='f16')"],
        ["-m", "rowmap", "ingest", "huge", "-o", "cache", "--dtype", "f16"],
    ],
)
def test_ctrl_c_stops_an_ingest_and_the_cache_stays(tmp_path, call):
    rowmap.ingest(write(tmp_path / "good", GOOD), tmp_path / "cache")
    with open(tmp_path / "huge", "wb") as sparse:
        sparse.write(struct.pack(">III", 0x802, 2**20, 2**16))
        sparse.truncate(12 + 2**36)
    with subprocess.Popen(
        [sys.executable, *call], cwd=tmp_path, stderr=subprocess.DEVNULL
    ) as child:
        try:
            while child.poll() is None and not list(tmp_path.glob("cache/meta/rowmap-tmp-*")):
                time.sleep(0.01)
            child.send_signal(signal.SIGINT)
            assert child.wait(60) == -signal.SIGINT
        finally:
            child.kill()
    assert_array_equal(rowmap.open(tmp_path / "cache")["data"], DATA)
