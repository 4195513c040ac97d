"""Readers that know only format-spec.md, or only Arrow, agree with rowmap."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import spec_reader as spec

import rowmap

SPEC = (Path(__file__).parents[2] / "format-spec.md").read_text()
VECTORS = re.findall(r"^\| (\w+) \| (\d+) \| `(.*)` \| ([\d ]+) \|$", SPEC, re.MULTILINE)
STEPS = re.findall(r"^\| (\w+) \| (\d+) \| (\d+) \| (\d+) \| (\d+) \| (.*) \|$", SPEC, re.MULTILINE)


def counting(from_arrays, n):
    """A dataset of n rows, which needs little disk however large n is."""
    if n <= 10_000:
        return from_arrays(np.arange(n))
    return rowmap.mix([from_arrays(np.arange(2))], [1], rows=n)


def drawn(ds, order, count, epoch=0, **options):
    shuffle = {"shuffled": True, "weighted": False}.get(order, order)
    loader = ds.loader(count, shuffle=shuffle, **options)
    loader.set_epoch(epoch)
    return next(iter(loader)).indices.tolist()


def test_the_spec_has_vectors_for_every_order():
    orders = {"shuffled", "block", "sticky", "weighted", "split", "mix"}
    assert {order for order, *_ in VECTORS} == orders
    assert {last for last, *_ in STEPS} == {"keep", "drop", "pad", "exact"}


@pytest.mark.parametrize("vector", STEPS, ids=str)
def test_both_readers_give_each_rank_the_same_batches(from_arrays, vector):
    last, (n, ranks, size, start) = vector[0], map(int, vector[1:5])
    ds = counting(from_arrays, n)
    for rank, text in zip(range(ranks), vector[5].split("; "), strict=True):
        positions = [list(map(int, it.split())) for it in text.split(",") if it != "none"]
        assert list(spec.batches(last, n, ranks, size, start, rank)) == positions
        loader = ds.loader(size, last=last, rank=rank, world_size=ranks)
        loader.load_state_dict({**loader.state_dict(), "position": start})
        rows = [[p % n for p in batch] for batch in positions]
        assert [batch.indices.tolist() for batch in loader] == rows


def test_gathered_steps_are_dealt_in_runs(from_arrays):
    ds, (vector,) = counting(from_arrays, 10), re.findall(r"the stored order is `(.*)`", SPEC)
    for rank, text in enumerate(vector.split("; ")):
        options = dict(rank=rank, world_size=3, _gathered=True)
        rows = [[int(it) % 10 for it in batch.split()] for batch in text.split(",")]
        assert [batch.indices.tolist() for batch in ds.loader(2, **options)] == rows
        order = next(iter(ds.loader(10, shuffle=True))).indices
        shuffled = [batch.indices.tolist() for batch in ds.loader(2, shuffle=True, **options)]
        assert shuffled == [order[[rank, rank + 3]].tolist(), order[rows[1]].tolist()]


@pytest.mark.parametrize(("order", "n", "parameters", "rows"), VECTORS)
@pytest.mark.filterwarnings("ignore:each rank draws")
def test_both_readers_give_the_test_vectors(from_arrays, order, n, parameters, rows):
    n, given, rows = int(n), eval(f"dict({parameters})"), list(map(int, rows.split()))
    ds, positions = counting(from_arrays, n), range(len(rows))
    if order == "split":
        theirs = spec.split([0] * n, **given)[0]
        ours = ds.split(**given)[0][:]["data"].tolist()
    elif order == "mix":
        theirs = [spec.mix(given["sizes"], given["proportions"], i) for i in positions]
        ends = np.cumsum([0, *given["sizes"]]).tolist()
        parts = [ds.subset(range(a, b)) for a, b in zip(ends, ends[1:], strict=False)]
        ours = rowmap.mix(parts, given["proportions"])[: len(rows)]["data"].tolist()
    else:
        theirs = [getattr(spec, order)(n, p, **given) for p in positions]
        ours = drawn(ds, order, len(rows), **given)
    assert ours == theirs == rows


@pytest.mark.parametrize("n", [1, 2, 17, 256, 257, 1001])
@pytest.mark.filterwarnings("ignore:each rank draws", "ignore:.*changes little")
def test_whole_epochs_agree(from_arrays, n):
    ds, keys = counting(from_arrays, n), {"seed": 2**64 - 1, "epoch": 3}
    weights = {"weights": [(row + 1) % 3 for row in range(n)]}
    blocks = [{"block_rows": b, "window": w} for b, w in [(1, 1), (7, 4), (16, 384), (2000, 3)]]
    in_blocks = [(order, given) for order in ("block", "sticky") for given in blocks]
    for order, given in [("shuffled", {}), ("weighted", weights), *in_blocks]:
        step = 1 + n // 100 if order == "sticky" else 1
        theirs = [getattr(spec, order)(n, p, **keys, **given) for p in range(0, n, step)]
        assert drawn(ds, order, n, **keys, **given)[::step] == theirs


def test_stratified_splits_agree(from_arrays):
    labels = np.random.default_rng(0).geometric(0.3, 300)
    parts = from_arrays(np.arange(300), labels).split([0.5, 0.3, 0.2], seed=4, stratify="label")
    theirs = spec.split(labels.tolist(), [0.5, 0.3, 0.2], 4)
    assert [part[:]["data"].tolist() for part in parts] == theirs


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "u4", "i8", "f2", "f4", "f8"])
def test_the_spec_reader_and_arrow_readers_see_the_values(from_arrays, dtype):
    data = np.random.default_rng(0).integers(0, 100, (500, 3, 5)).astype(dtype)
    ds = from_arrays(data, np.arange(500), shard_size=5000)
    table = spec.read(ds.path)
    np.testing.assert_array_equal(np.stack(table["data"]), data, strict=True)
    np.testing.assert_array_equal(table["label"], np.arange(500))

    entries = spec.read_index(ds.path)["shards"]
    shards = [ds.path / "shards" / f"{entry['name']}.arrow" for entry in entries]
    assert len(shards) > 1
    arrow = pa.concat_tables(pa.ipc.open_file(shard).read_all() for shard in shards)
    arrow.validate(full=True)
    flat = arrow["data"].combine_chunks().flatten().to_numpy()
    np.testing.assert_array_equal(flat.reshape(data.shape), data)
    assert pl.concat(map(pl.read_ipc, shards))["label"].to_list() == list(range(500))
