"""`rowmap.torch` in one process: the plain loader's batches, as tensors."""

import contextlib
import pickle
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import rowmap
from rowmap import transforms as T

torch = pytest.importorskip("torch")
DataLoader = torch.utils.data.DataLoader
pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR", "ignore:This DataLoader will create")

ROWS = 23
DENSE = (np.arange(ROWS * 6, dtype="f4").reshape(ROWS, 6) % 4) * (np.arange(ROWS) % 5)[
    :, None
].astype("f4")


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    """A column of every kind. Each value follows from its row's number."""
    folder = tmp_path_factory.mktemp("torch")
    rows = [
        {"n": n, "tokens": np.full(n % 4, n, "u2"), "text": str(n), "odd": n if n % 2 else None}
        for n in range(ROWS)
    ]
    lines = [" ".join(f"{at}:{it}" for at, it in enumerate(row) if it) for row in DENSE]
    (folder / "rows.svm").write_text("".join(f"0 {line}\n" for line in lines))
    sparse = rowmap.ingest(folder / "rows.svm", folder / "sparse", index_base=0, width=6)
    half = rowmap.ingest({"half": DENSE}, folder / "half", dtype="bf16")
    listed = rowmap.ingest(rows, folder / "rows")
    return rowmap.zip(listed, half, sparse.select("data").rename("data", "sparse"))


def test_habits_from_other_libraries_are_shown_the_way(ds):
    with pytest.raises(rowmap.OptionError, match=r'drop_last: .*give last="drop"'):
        rowmap.torch.Loader(ds, 4, drop_last=True)
    with pytest.raises(rowmap.OptionError, match=r"rowmap\.ingest .* not TensorDataset"):
        rowmap.torch.Loader(torch.utils.data.TensorDataset(torch.zeros(4)), 4)
    with pytest.raises(rowmap.OptionError, match="not 0; to pick rows, use subset"):
        ds.select(range(3))


def check(batch, rows):
    rows = list(rows)
    assert batch["n"].tolist() == rows and batch["text"] == list(map(str, rows))
    assert batch["half"].dtype == torch.bfloat16 and batch["sparse"].layout == torch.sparse_csr
    for dense in batch["half"].float(), batch["sparse"].to_dense():
        assert torch.equal(dense, torch.from_numpy(DENSE[rows]))
    tokens = batch["tokens"]
    assert tokens.lengths.tolist() == [n % 4 for n in rows]
    assert [row.tolist() for row in tokens] == [[n] * (n % 4) for n in rows]
    assert tokens.padded(9, 3).tolist() == [[n] * (n % 4) + [9] * (3 - n % 4) for n in rows]


def test_rowmap_imports_a_framework_only_when_it_is_used():
    script = (
        "import sys, rowmap; assert not {'torch', 'ray'} & set(sys.modules); rowmap.torch.Loader"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_loader_gives_the_plain_loaders_batches_as_tensors(ds):
    options = {"shuffle": True, "seed": 3, "rank": 1, "world_size": 2, "last": "pad"}
    for batch, plain in zip(
        rowmap.torch.Loader(ds, 5, **options), ds.loader(5, **options), strict=True
    ):
        check(batch, plain.indices.tolist())
        assert batch.pad == plain.pad and torch.equal(batch.indices, batch["n"])
        assert torch.equal(batch.nulls["odd"], batch["n"] % 2 == 0)


def test_tensors_lie_over_the_batchs_own_memory(ds):
    plain = next(iter(ds.loader(8)))
    sparse, tokens = plain["sparse"], plain["tokens"]
    arrays = plain["n"], plain["half"], tokens.values, sparse.data, sparse.indices, sparse.indptr
    loader = rowmap.torch.Loader(ds, 8)
    with mock.patch.object(loader, "_batches", lambda _: iter([plain])):
        (batch,) = loader
    csr = batch["sparse"]
    held = (
        batch["n"],
        batch["half"],
        batch["tokens"].values,
        csr.values(),
        csr.col_indices(),
        csr.crow_indices(),
    )
    assert [it.data_ptr() for it in held] == [it.ctypes.data for it in arrays]


@pytest.mark.parametrize(
    "name", ["bool", "uint8", "int8", "uint16", "uint32", "uint64", "float16", "float64"]
)
def test_every_element_type_has_its_tensor(from_arrays, name):
    (batch,) = rowmap.torch.Loader(from_arrays(np.array([1, 0, 1], name)), 3)
    assert batch["data"].dtype == getattr(torch, name) and batch["data"].tolist() == [1, 0, 1]


def test_a_kept_tensor_is_never_overwritten(from_arrays):
    data = np.arange(4000).reshape(1000, 4)
    loader = rowmap.torch.Loader(from_arrays(data), 4, prefetch=1)
    kept = [batch["data"][1:] for batch in loader]
    np.testing.assert_array_equal(torch.stack(kept), data.reshape(250, 4, 4)[:, 1:])


def test_a_pickled_loader_resumes_with_tensors(ds):
    loader = rowmap.torch.Loader(ds, 5)
    next(iter(loader))
    check(next(iter(pickle.loads(pickle.dumps(loader)))), range(5, 10))


@pytest.mark.parametrize(("ranks", "threads"), [(None, 64), ("8", 8), ("100", 1)])
def test_ranks_on_one_machine_share_its_cores(ds, monkeypatch, ranks, threads):
    monkeypatch.setattr(rowmap._native, "cores", lambda: 64)
    if ranks:
        monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    with mock.patch.object(rowmap._native, "Loader", wraps=rowmap._native.Loader) as native:
        assert rowmap.torch.Loader(ds, 5).threads == threads
    assert native.call_args.args[1]["threads"] == threads
    assert rowmap.torch.Loader(ds, 5, threads=3).threads == 3


def test_a_loader_made_before_the_process_group_warns(ds, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.warns(rowmap.RowmapWarning, match="call init_process_group first"):
        next(iter(rowmap.torch.Loader(ds, 5)))


def test_merging_without_ranks_gives_a_copy():
    accuracy = rowmap.metrics.Accuracy()
    accuracy.update([1, 0], [1, 1])
    merged = rowmap.torch.merge_metrics(accuracy)
    accuracy.reset()
    assert merged.compute() == 0.5


@pytest.mark.parametrize("epochs", [1, 2, None])
def test_working_ahead_for_a_device_does_not_show_in_the_state(ds, epochs):
    rows = ds.select("n", "tokens", "odd")
    ahead = rowmap.torch.Loader(rows, 5, device="meta", shuffle=True, epochs=epochs)
    plain = rows.loader(5, shuffle=True, epochs=epochs)
    for steps in 4, 1, 5, 7, 4, 12:
        passes = iter(ahead), iter(plain)
        for _ in range(steps):
            batch, wanted = (next(batches, None) for batches in passes)
            assert ahead.state_dict() == plain.state_dict()
            if wanted is None:
                assert batch is None
            else:
                assert batch.indices.tolist() == wanted.indices.tolist()
                assert batch["n"].is_meta and batch["tokens"].offsets.is_meta


def test_a_bad_row_ahead_fails_in_its_own_step(from_arrays):
    bytes_only = {"data": T.Cast("u8")}
    loader = rowmap.torch.Loader(
        from_arrays(np.arange(300)), 100, device="meta", transforms=bytes_only
    )
    batches = iter(loader)
    assert [int(next(batches).indices[0]) for _ in range(2)] == [0, 100]
    with pytest.raises(rowmap.RowError, match="row 256"):
        next(batches)
    assert loader.state_dict()["position"] == 200


def test_the_calls_to_cuda_come_in_a_safe_order(from_arrays):
    """CUDA is a stand-in here, so this shows the order of the calls and nothing of a real copy."""
    log = []

    def noting(word):
        return lambda first, *_, **options: (log.append(" ".join([word, *options])), first)[1]

    @contextlib.contextmanager
    def on_side(_):
        log.append("(")
        yield
        log.append(")")

    def event(number):
        ends = {"query": lambda: False, "synchronize": lambda: log.append(f"end {number}")}
        return mock.Mock(number=number, **ends)

    def empty(size, **options):
        log.append(f"allocate {options.pop('pin_memory')}")
        return torch.zeros(size, **options)

    events = map(event, range(9))
    side = mock.Mock(record_event=lambda: next(events))
    current = mock.Mock(wait_event=lambda event: log.append(f"wait {event.number}"))
    cuda = {"Stream": lambda _: side, "stream": on_side, "current_stream": lambda _: current}
    methods = {name: noting(name) for name in ("pin_memory", "to", "record_stream")}
    with (
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch.multiple(torch.Tensor, **methods),
        mock.patch.object(torch, "empty", empty),
    ):
        for batch in rowmap.torch.Loader(from_arrays(np.arange(2)), device="cuda", threads=1):
            log.append(f"use {batch['data'].item()}")
    copy = ["(", "pin_memory", "to non_blocking", ")"]
    assert log == [
        "allocate True",
        *copy,
        "wait 0",
        "record_stream",
        *copy,
        "use 0",
        "wait 1",
        "record_stream",
        "end 0",
        "use 1",
        "end 1",
    ]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_batches_reach_a_gpu_intact(from_arrays):
    data = np.arange(2**22, dtype="i4").reshape(-1, 2**10)
    loader = rowmap.torch.Loader(from_arrays(data), 64, device="cuda")
    np.testing.assert_array_equal(
        torch.cat([batch["data"] + 1 for batch in loader]).cpu(), data + 1
    )


@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_a_dataloader_collates_every_kind_of_column(ds, start):
    workers = (
        {"num_workers": 2 if start == "fork" else 1, "multiprocessing_context": start}
        if start
        else {}
    )
    seen = []
    for batch in DataLoader(rowmap.torch.Dataset(ds), 5, shuffle=True, **workers):
        check(batch, batch.indices.tolist())
        assert torch.equal(batch.nulls["odd"], batch["n"] % 2 == 0)
        seen += batch["n"].tolist()
    assert sorted(seen) == list(range(ROWS)) != seen


def test_a_dataloader_makes_one_native_call_a_batch(ds):
    dataset = rowmap.torch.Dataset(ds)
    with mock.patch.object(dataset._loader, "_native", wraps=dataset._loader._native) as native:
        assert len(list(DataLoader(torch.utils.data.Subset(dataset, range(20)), 10))) == 2
    assert native.take.call_count == 2


def test_rows_work_one_by_one_and_with_any_collate_function(ds):
    dataset = rowmap.torch.Dataset(ds)
    assert (dataset[-1]["n"], dataset[2]["odd"], dataset[3]["odd"]) == (ROWS - 1, None, 3)
    assert len(list(dataset)) == ROWS
    check(next(iter(DataLoader(dataset + dataset, 30))), [*range(ROWS), *range(7)])

    def backwards(rows):
        rows.sort(key=lambda row: -row["n"])
        return torch.utils.data.default_collate(rows[1:])

    check(next(iter(DataLoader(dataset, 6, collate_fn=backwards))), [4, 3, 2, 1, 0])


@pytest.mark.parametrize("dtype", ["u16", "u64"])
def test_unsigned_sparse_rows_are_collated_one_by_one(read, dtype):
    sparse = read("0 1:7 3:60000\n0\n0 2:5\n", format="libsvm").select("data")
    dataset = rowmap.torch.Dataset(sparse, {"data": T.Cast(dtype)})
    rows = next(iter(DataLoader(dataset + dataset, 4)))["data"]
    assert (rows.shape, rows.dtype) == ((4, 3), getattr(torch, f"uint{dtype[1:]}"))
    assert rows.crow_indices().tolist() == [0, 2, 2, 3, 5]
    assert rows.col_indices().tolist() == [0, 2, 1, 0, 2]
    assert rows.values().tolist() == [7, 60000, 5, 7, 60000]


def test_random_transforms_follow_torchs_seed(from_arrays):
    images = from_arrays(np.tile(np.arange(4, dtype="u1"), (64, 1, 4, 1)), layout="chw")
    dataset = rowmap.torch.Dataset(images, {"data": [T.RandomHorizontalFlip()]})

    def flips(seed):
        torch.manual_seed(seed)
        return [batch["data"][:, 0, 0, 0].tolist() for batch in DataLoader(dataset, 32)]

    first = flips(0)
    assert first == flips(0) != flips(1)
    assert first[0] != first[1] and set(first[0]) == {0, 3}


def test_a_datasets_error_names_its_own_row(from_arrays):
    dataset = rowmap.torch.Dataset(from_arrays(np.arange(300)), {"data": T.Cast("u8")})
    with pytest.raises(rowmap.RowError, match="row 299"):
        dataset.__getitems__([1, 299])


def test_a_subclass_is_fetched_through_its_own_getitem(ds):
    class Doubled(rowmap.torch.Dataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)["n"]

    assert next(iter(DataLoader(Doubled(ds), 3))).tolist() == [0, 2, 4]


def test_a_batch_moves_whole(ds):
    batch = next(iter(rowmap.torch.Loader(ds.select("n", "tokens", "text", "odd"), 30, last="pad")))
    moved = batch.to("meta")
    assert moved["n"].is_meta and moved["tokens"].values.is_meta and moved.nulls["odd"].is_meta
    assert (moved.pad, moved["text"], moved.indices.is_cpu) == (7, batch["text"], True)
