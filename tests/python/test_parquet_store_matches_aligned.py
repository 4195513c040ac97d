import os
import pickle
import shutil

import every_kind
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from every_kind import described, plain

import rowmap
from rowmap import metrics
from rowmap import transforms as T

pytestmark = pytest.mark.filterwarnings("error::rowmap.RowmapWarning")


@pytest.fixture(scope="module")
def aligned(tmp_path_factory):
    return every_kind.ingest(tmp_path_factory.mktemp("stores") / "aligned")


@pytest.fixture(scope="module")
def parquet(aligned):
    options = dict(store="parquet", shard_size="700KiB")
    return rowmap.ingest(aligned, aligned.path.with_name("parquet"), **options)


def shards(dataset):
    """In the order of their rows."""
    index = (dataset.path / "rowmap.index").read_text()
    return sorted((dataset.path / "shards").iterdir(), key=lambda path: index.index(path.stem))


def test_a_copy_in_either_store_has_the_same_columns_and_checksum(aligned, parquet, tmp_path):
    back = rowmap.ingest(parquet, tmp_path / "back", shard_size="100KiB")
    assert {path.suffix for path in shards(parquet)} == {".parquet"}
    assert len(shards(aligned)) < len(shards(parquet)) < len(shards(back))
    assert {path.suffix for path in shards(back)} == {".arrow"}
    assert described(aligned) == described(parquet) == described(back)
    assert aligned.checksum() == parquet.checksum() == back.checksum()


def test_the_shards_do_not_depend_on_the_threads(aligned, parquet, tmp_path):
    again = rowmap.ingest(aligned, tmp_path / "c", store="parquet", shard_size="700KiB", threads=1)
    assert [path.name for path in shards(again)] == [path.name for path in shards(parquet)]


def test_pyarrow_polars_and_duckdb_read_the_shards(aligned, parquet):
    paths, expected = [str(path) for path in shards(parquet)], plain(aligned[:])
    about = pq.read_metadata(paths[0])
    assert about.num_row_groups > 1
    assert about.row_group(0).column(0).compression == "ZSTD"
    assert pq.read_table(paths).to_pydict() == expected
    assert pl.read_parquet(paths).to_dict(as_series=False) == expected
    found = pytest.importorskip("duckdb").read_parquet(paths)
    assert dict(zip(found.columns, map(list, zip(*found.fetchall())))) == expected  # noqa: B905


@pytest.mark.parametrize("options", [{}, {"access": "pread"}, {"cache_size": 0}, {"verify": False}])
def test_indexing_and_views_agree(aligned, parquet, options):
    parquet = rowmap.open(parquet, **options)
    for read in (
        lambda ds: ds[5:9],
        lambda ds: ds[100:2900],
        lambda ds: ds.take([2999, 7, 7, -1, 1500]),
        lambda ds: ds.split([0.7, 0.3], stratify="label")[1][:],
        lambda ds: rowmap.concat(ds, ds)[2990:3010],
        lambda ds: ds.subset(slice(10, 2500)).windows("tokens", 33, 200)[:],
        lambda ds: pickle.loads(pickle.dumps(ds)).sample(50),
    ):
        assert plain(read(parquet)) == plain(read(aligned))


@pytest.mark.parametrize("order", [{}, {"shuffle": True}, {"shuffle": "block", "block_rows": 64}])
def test_loaders_give_the_same_batches(aligned, parquet, order):
    transforms = {"pixels": [T.ZeroToOne()], "label": [T.OneHot(3)]}
    ours, theirs = (
        [plain(batch) for batch in ds.loader(200, transforms=transforms, threads=3, **order)]
        for ds in (rowmap.open(parquet), aligned)
    )
    assert ours == theirs


def test_metrics_and_statistics_agree(aligned, parquet):
    def score(ds):
        accuracy = metrics.Accuracy()
        accuracy.update(ds["pixels"], ds["label"])
        return accuracy.compute()

    assert score(parquet) == score(aligned)
    np.testing.assert_allclose(parquet.stats("data").mean, aligned.stats("data").mean)


def test_a_slice_outlives_its_dataset_and_a_forked_child_reads_on(aligned, parquet):
    kept = rowmap.open(parquet, cache_size=0)[3:6]["data"]
    assert not kept.flags.writeable
    np.testing.assert_array_equal(kept, aligned[3:6]["data"])
    busy = rowmap.open(parquet)
    batches = iter(busy.loader(50, shuffle=True, threads=3, prefetch=40))
    next(batches)
    if (child := os.fork()) == 0:
        try:
            os._exit(int(plain(busy[:]) != plain(aligned[:]) or len(list(batches)) != 59))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("options", [{}, {"verify": False}, {"access": "pread"}])
def test_damage_is_named_and_repaired(aligned, tmp_path, options):
    cache = rowmap.ingest(aligned, tmp_path / "cache", store="parquet")
    [shard] = shards(cache)
    about = pq.read_metadata(shard)
    first, count = about.row_group(0).num_rows, about.row_group(1).num_rows
    spoilt = bytearray(shard.read_bytes())
    spoilt[about.row_group(1).column(0).data_page_offset + 20_000] ^= 4
    shard.write_bytes(spoilt)

    damaged = rowmap.open(cache, **options)
    for read in (damaged.verify, lambda: damaged[first], lambda: damaged[first : first + count]):
        with pytest.raises(
            rowmap.CorruptError, match=f'"data", rows {first} to {first + count - 1}'
        ):
            read()
    assert plain(damaged[:first]) == plain(aligned[:first])
    rowmap.repair(cache.path)
    assert rowmap.open(cache).checksum() == aligned.checksum()


def test_append_keeps_the_store(aligned, parquet, tmp_path):
    shutil.copytree(parquet.path, tmp_path / "cache")
    longer = every_kind.ingest(tmp_path / "cache", rows=500, seed=1, append=True)
    tail = every_kind.ingest(tmp_path / "tail", rows=500, seed=1)
    assert {path.suffix for path in shards(longer)} == {".parquet"}
    assert longer.checksum() == rowmap.concat(aligned, tail).checksum()


def test_joined_caches_keep_what_their_labels_mean(tmp_path):
    names = [["dog", "emu", None], ["ant", "dog"], ["cat", "ant"]]
    with pytest.warns(rowmap.RowmapWarning, match="no label"):
        caches = [
            rowmap.ingest({"x": np.ones(len(it)), "y": it}, tmp_path / str(at), label="y")
            for at, it in enumerate(names)
        ]
        rowmap.ingest(caches[:2], tmp_path / "all")
    with pytest.warns(rowmap.RowmapWarning, match="cat"):
        joined = rowmap.ingest(caches[2], tmp_path / "all", append=True)
    assert joined.classes == ["dog", "emu", "ant", "cat"]
    assert plain(joined[:])["label"] == [0, 1, None, 2, 0, 3, 2]


def test_a_cache_can_lose_columns_give_labels_and_be_converted_in_place(aligned, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((3000, 2)))
    labelled = rowmap.ingest(tmp_path / "x.npy", tmp_path / "c", labels=aligned.path)
    assert labelled.select("label").checksum() == aligned.select("label").checksum()
    converted = rowmap.ingest(labelled, labelled.path, store="parquet", drop=["data"])
    assert converted.checksum() == aligned.select("label").checksum()
    with pytest.raises(rowmap.Error, match="has the columns"):
        rowmap.ingest([aligned, converted], tmp_path / "mixed")


def test_an_order_that_would_thrash_the_decoded_rows_is_warned_of(from_arrays):
    cache = from_arrays(np.zeros((8192, 1024), np.uint8), store="parquet")
    small, blocks = rowmap.open(cache, cache_size="4MiB"), dict(shuffle="block", block_rows=128)
    with pytest.warns(rowmap.RowmapWarning, match='8.0 MiB.*4.0 MiB.*shuffle="block".*cache_size'):
        small.loader(8, shuffle=True)
    with pytest.warns(rowmap.RowmapWarning, match="lower block_rows or window"):
        small.loader(8, **blocks, window=32)
    # A tenth of the rows, but in every row group.
    with pytest.warns(rowmap.RowmapWarning, match="cache_size"):
        small.split([0.9, 0.1])[1].loader(8, shuffle=True)
    small.loader(8)
    small.loader(8, **blocks, window=8)
    small.subset(slice(0, 2048)).loader(8, shuffle=True)
    rowmap.concat(cache.split([0.9, 0.1])).loader(8, shuffle=True)
