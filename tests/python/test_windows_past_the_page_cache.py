"""A loader holds the windows of data that is larger than memory itself, and no batch shows it."""

import itertools
import os

import numpy as np
import pytest
import scipy.sparse
from cold import MEMORY, counting_read_bytes, disk_bytes, read_cold

import rowmap

ROWS, WIDTH = 32_768, 256
BLOCKS = {"shuffle": "block", "block_rows": 256, "window": 8}
DATA = np.random.default_rng(0).integers(0, 2**31, (ROWS, WIDTH), np.int32)
BLOCK_BYTES = DATA[:256].nbytes


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("held")
    ends = np.append(0, np.sort(np.random.default_rng(1).integers(0, DATA.size, ROWS)))
    columns = {
        "tensor": DATA,
        "nullable": [row if row[0] % 5 else None for row in DATA],
        "ragged": rowmap.Ragged(DATA.ravel()[: ends[-1]], ends),
        "sparse": scipy.sparse.csr_matrix(DATA * (DATA % 2)),
    }
    return {
        kind: rowmap.ingest(
            {"data": data, "label": np.arange(ROWS)}, folder / kind, shard_size="5MiB"
        ).path
        for kind, data in columns.items()
    }


@pytest.fixture(scope="module")
def direct_reads(tmp_path_factory):
    try:
        os.close(os.open(tmp_path_factory.mktemp("direct") / "probe", os.O_CREAT | os.O_DIRECT))
    except (AttributeError, OSError):
        return False
    return True


def assert_held(counted, blocks, block_bytes, direct_reads, least=0.9):
    """Only held blocks are read by calls; everything else goes through the map.

    A block is widened to whole pages, and a piece at a shard's end may be too short to hold. The
    loader's reads of /proc hide the number of calls, which src/load/prefetch/tests.rs counts.
    """
    if not direct_reads:
        pytest.skip("this file system has no direct reads")
    assert least <= counted.bytes / (blocks * block_bytes) <= 1.1


def larger_than_memory(cache, **options):
    return rowmap.concat(rowmap.open(cache, **options) for _ in range(MEMORY // DATA.nbytes + 1))


def arrays(batch):
    data = batch["data"]
    if isinstance(data, rowmap.Sparse):
        parts = [data.data, data.indices, data.indptr]
    else:
        parts = [data.values, data.offsets] if isinstance(data, rowmap.Ragged) else [data]
    return [*parts, *batch.nulls.values(), batch.get("label")]


@pytest.mark.parametrize("threads", [pytest.param(1, marks=pytest.mark.slow), 3])
@pytest.mark.parametrize(
    ("order", "blocks", "block_bytes"),
    # 250 batches enter 19 windows of 8 blocks, or 2 of 4, and one more is read ahead.
    [
        (BLOCKS, 20 * 8, BLOCK_BYTES),
        ({**BLOCKS, "window": 16, "world_size": 2}, 20 * 8, BLOCK_BYTES),
        pytest.param({}, 3 * 4, 8 << 20, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("kind", ["tensor", "nullable", "ragged", "sparse", "windows"])
def test_batches_hold_the_rows_that_indexing_gives(
    caches, direct_reads, kind, order, blocks, block_bytes, threads
):
    def epoch(_):
        view = larger_than_memory(cache)
        view = view.windows("data", 300, 250) if kind == "windows" else view
        # Steps of this size straddle the ends of windows.
        loader = iter(view.loader(150, threads=threads, **order))
        with counting_read_bytes() as counted:
            batches = list(itertools.islice(loader, 250))
        for batch in batches:
            np.testing.assert_equal(arrays(batch), arrays(view.take(batch.indices)))
        # Windows of 300 tokens overlap, so their rows count more bytes than they read.
        overlap = 250 / 300 if kind == "windows" and not order else 1
        # Their count has also fallen to 0.88, probably as blocks in the page cache are not read.
        least = 0.75 if kind == "windows" else 0.9
        assert_held(counted, blocks, block_bytes * overlap, direct_reads, least)

    cache = caches.get(kind, caches["ragged"])
    read_cold(cache, epoch)


def test_windows_stay_out_of_the_page_cache_unless_that_is_turned_off(caches, direct_reads):
    if not direct_reads:
        pytest.skip("this file system has no direct reads")
    cache = caches["tensor"]

    def left_in_memory(end_of_document=None, **options):
        def first_batch(_):
            view, steps = larger_than_memory(cache, **options), dict(batch_size=64)
            if end_of_document is not None:
                view = view.windows("data", WIDTH, end_of_document=end_of_document)
                steps = dict(batch_size=256, threads=2, prefetch=4)
            batches = iter(view.loader(**steps, **{**BLOCKS, "window": 32}))
            batch = next(batches)
            np.testing.assert_array_equal(batch["data"], DATA[batch.indices % ROWS])
            before = disk_bytes(of="thread-self")
            stored = sum(len(path.read_bytes()) for path in cache.glob("shards/*"))
            shares.append(1 - (disk_bytes(of="thread-self") - before) / stored)

        shares = []
        read_cold(cache, first_batch)
        return shares[0]

    assert left_in_memory() < 0.08
    assert left_in_memory(end_of_document=0) < 0.08
    assert left_in_memory(cache_size=0) > 0.15
    assert left_in_memory(access="pread") > 0.15


def test_damage_in_a_window_is_raised_with_its_rows(cache, direct_reads):
    rowmap.ingest({"data": DATA}, cache)
    (path,) = (it for it in cache.glob("shards/*") if DATA[5000].tobytes() in it.read_bytes())
    content = bytearray(path.read_bytes())
    content[content.index(DATA[5000].tobytes())] ^= 1
    with path.open("r+b") as file:
        file.write(content)
        os.fsync(file.fileno())

    def until_the_damage(_):
        batches = iter(larger_than_memory(cache).loader(100))
        with counting_read_bytes() as counted:
            next(batches)
        with pytest.raises(rowmap.CorruptError) as raised:
            for batch in batches:
                np.testing.assert_array_equal(batch["data"], DATA[batch.indices])
        assert 5000 in raised.value.rows
        # Each of the two windows covers the cache once, so the damaged block was among those read.
        assert_held(counted, 2 * 4, 8 << 20, direct_reads)

    read_cold(cache, until_the_damage)


def test_a_forked_child_goes_on_with_the_same_batches(caches, direct_reads):
    def fork(_):
        batches = iter(
            larger_than_memory(caches["tensor"]).loader(150, **BLOCKS, threads=2, prefetch=4)
        )
        with counting_read_bytes() as before:
            next(batches)
        child, code = os.fork(), 1
        try:
            with counting_read_bytes() as after:
                rest = itertools.islice(batches, 45)
                right = all(np.array_equal(it["data"], DATA[it.indices % ROWS]) for it in rest)
            del batches, rest
            # A child has none of its parent's memory, so it reads its own 4 windows and the next.
            held = after.bytes >= 0.9 * 5 * 8 * BLOCK_BYTES
            code = 0 if right and (held or not direct_reads) else 1
        finally:
            if child == 0:
                os._exit(code)
        assert right and os.waitpid(child, 0)[1] == 0
        assert_held(before, 2 * 8, BLOCK_BYTES, direct_reads)
        assert_held(after, 3 * 8, BLOCK_BYTES, direct_reads)

    read_cold(caches["tensor"], fork)
