import os
import sys
import warnings

import numpy as np
import pytest
from cold import MEMORY, read_cold

import rowmap

pytestmark = pytest.mark.filterwarnings("error::rowmap.RowmapWarning")

ROWS, ROW_BYTES = 65_536, 1024
BLOCKS = {"shuffle": "block", "block_rows": 256, "window": 64}


def drawn(loader, steps=None):
    """The rows that are not filler."""
    batches = zip(range(steps or sys.maxsize), loader, strict=False)
    return [int(row) for _, it in batches for row in it["data"][: len(it.indices) - it.pad]]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("shuffle", ["block", "sticky"])
def test_any_view_resumes_on_any_ranks_with_each_row_once(from_arrays, shuffle, seed):
    warnings.simplefilter("ignore", rowmap.RowmapWarning)
    rng = np.random.default_rng(seed)
    ds = from_arrays(np.arange(rng.choice([1, 2, 97, 1000, 5003])), shard_size=2048)
    view = [ds, ds.split([0.8, 0.2])[0], rowmap.concat(ds, ds.subset(slice(None, None, -3)))][
        seed % 3
    ]
    order = {"shuffle": shuffle, "seed": seed}
    if seed % 4:
        order |= {"block_rows": int(rng.integers(1, 60)), "window": int(rng.integers(1, 30))}
    alone = drawn(view.loader(64, **order))
    assert sorted(alone) == sorted(np.asarray(view["data"]))

    before, after, size = rng.integers(1, 8, 3).tolist()
    steps, seen, state = len(view) // (before * size) // 2, [], None
    for rank in range(before if steps else 0):
        loader = view.loader(size, rank=rank, world_size=before, **order)
        seen.append(drawn(loader, steps))
        state = loader.state_dict()
    done = steps * before * size
    assert seen == [alone[rank:done:before] for rank in range(len(seen))]
    for rank in range(after):
        loader = view.loader(13, rank=rank, world_size=after, **order)
        loader.load_state_dict(state or loader.state_dict())
        assert drawn(loader) == alone[done + (rank - done) % after :: after]


def test_sorted_rows_are_mixed_in_every_batch_and_anew_each_epoch(from_arrays):
    loader = from_arrays(np.arange(60_000)).loader(256, shuffle="block", last="drop")
    first, second = (np.reshape(drawn(loader), (-1, 256)) for _ in range(2))
    assert min(len(set(batch // 6000)) for batch in first) == 10
    assert np.mean(first == second) < 0.01


def test_a_window_that_suits_the_ranks_badly_is_warned_of(from_arrays):
    ds = from_arrays(np.arange(60_000))
    for ranks, options, problem in [
        (5, {}, "every rank reads every block; make window a multiple of 5"),
        (40, {}, "5 ranks read each block; make window a multiple of 40"),
        (4, {"window": 16}, "only 4 of the blocks at a time.*make window at least 32"),
        (4, {"block_rows": 9000}, "lower block_rows and make window a multiple of 4"),
    ]:
        with pytest.warns(rowmap.RowmapWarning, match=problem):
            ds.loader(8, shuffle="block", world_size=ranks, **options)
    for ranks in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48):
        ds.loader(8, shuffle="block", world_size=ranks)
    ds.subset(slice(100)).loader(8, shuffle="block", world_size=7)


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    """Each holds 64 MiB that do not compress."""
    folder = tmp_path_factory.mktemp("cold")
    data = np.random.default_rng(0).integers(0, 2**63, (ROWS, ROW_BYTES // 8))
    np.save(folder / "data.npy", data)
    ragged = rowmap.Ragged(data.ravel(), np.arange(ROWS + 1) * data.shape[1])
    return {
        "tensor": rowmap.ingest(folder / "data.npy", folder / "tensor").path,
        "ragged": rowmap.ingest({"data": ragged}, folder / "ragged").path,
        "parquet": rowmap.ingest(folder / "data.npy", folder / "parquet", store="parquet").path,
    }


def test_a_shuffle_of_more_than_memory_warns_and_keeps_its_order(caches):
    huge = rowmap.concat(rowmap.open(caches["tensor"]) for _ in range(MEMORY // (60 << 20)))
    with pytest.warns(rowmap.RowmapWarning, match='of memory.*use shuffle="block"') as warned:
        batch = next(iter(huge.loader(16, shuffle=True, seed=3, threads=1)))
    assert len(warned) == 1
    np.testing.assert_array_equal(batch.indices, huge.sample(16, seed=3).indices)
    huge.loader(16, shuffle="block")
    huge.loader(16)


@pytest.mark.parametrize("access", ["mmap", "pread"])
@pytest.mark.parametrize("kind", ["tensor", "ragged"])
@pytest.mark.parametrize("ranks", [1, 8])
def test_a_rank_reads_little_more_than_its_share(caches, kind, ranks, access):
    def epoch(ds):
        list(ds.loader(250, rank=ranks - 1, world_size=ranks, **BLOCKS))

    assert 0.95 < read_cold(caches[kind], epoch, access=access) / (ROWS * ROW_BYTES / ranks) < 1.2


def test_a_sticky_rank_reads_its_share_once_in_several_epochs(caches):
    def epochs(ds):
        list(ds.loader(250, rank=7, world_size=8, epochs=3, **BLOCKS | {"shuffle": "sticky"}))

    assert 0.95 < read_cold(caches["tensor"], epochs) / (ROWS * ROW_BYTES / 8) < 1.1


def test_a_rank_reads_only_the_row_groups_of_its_blocks(caches):
    def epoch(ds):
        list(ds.loader(250, world_size=4, shuffle="block", block_rows=1024, window=32))

    assert 0.95 < read_cold(caches["parquet"], epoch) / (ROWS * ROW_BYTES / 4) < 1.4


@pytest.mark.parametrize("access", ["mmap", "pread"])
@pytest.mark.parametrize("size", [1, 64])
def test_a_cold_shuffle_reads_only_the_pages_of_its_rows(caches, size, access):
    def some(ds):
        list(zip(range(1024 // size), ds.loader(size, shuffle=True, threads=1), strict=False))

    pages = read_cold(caches["tensor"], some, access=access) / os.sysconf("SC_PAGE_SIZE")
    assert pages < 1.5 * 1024


def test_a_column_that_is_not_selected_is_not_read(from_arrays):
    cache = from_arrays(np.ones((ROWS, 512), np.uint8), np.arange(ROWS)).path
    # Several times, since the threads that read ahead take turns differently each time.
    for order in [{}, {"shuffle": "block", "block_rows": 4096, "window": 8}] * 5:
        read = read_cold(
            cache, lambda ds, order=order: list(ds.select("label").loader(64, **order))
        )
        assert read < 1.5 * 8 * ROWS
