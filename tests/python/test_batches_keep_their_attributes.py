"""`indices`, `pad` and `nulls` follow a batch through copies, moves and casts."""

import copy
import pickle

import numpy as np
import pytest

import rowmap

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR")
ROWS = [8, 9, 10, 11, 12]
COPIES = {
    "copy": lambda it: it.copy(),
    "copy.copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda it: pickle.loads(pickle.dumps(it)),
    "itself": lambda it: type(it)(it),
    "mapping": lambda it: type(it)({name: values for name, values in it.items()}),
    "pairs": lambda it: type(it)(zip(it.keys(), it.values(), strict=True)),
}


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    rows = [
        {
            "n": n,
            "x": np.full(2, n, "f4"),
            "odd": n if n % 2 else None,
            "list": np.full(n % 3, n, "f4"),
            "text": str(n),
        }
        for n in range(13)
    ]
    return rowmap.ingest(rows, tmp_path_factory.mktemp("batches") / "cache")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def batch(ds, torch):
    return list(rowmap.torch.Loader(ds, 8, last="pad"))[-1]


@pytest.fixture
def dense(batch):
    del batch["list"], batch["text"]
    return batch


def check(batch):
    assert (batch.pad, batch.indices.tolist()[:5]) == (3, ROWS)
    assert batch.nulls["odd"].tolist()[:5] == [n % 2 == 0 for n in ROWS]
    assert batch.filler.tolist() == [False] * 5 + [True] * 3
    assert batch["n"].tolist() == batch.indices.tolist()


def check_moved(batch):
    assert (batch.pad, batch.indices.tolist()[:5], batch["text"][0]) == (3, ROWS, "8")
    parts = batch["x"], batch["list"].values, batch["list"].offsets, batch.nulls["odd"]
    assert all(it.is_meta for it in parts)


def check_cast(batch, torch):
    check(batch)
    assert batch["x"].dtype == batch["list"].values.dtype == torch.bfloat16
    assert batch["n"].dtype == batch["list"].offsets.dtype == batch.indices.dtype == torch.int64
    assert batch["text"][:5] == list(map(str, ROWS))


def check_unknown(batch):
    for name in "pad", "indices", "nulls", "filler":
        with pytest.raises(AttributeError, match=f"`{name}` is unknown.*store it as a column"):
            getattr(batch, name)


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_of_arrays_keeps_them(ds, how):
    check(COPIES[how](list(ds.loader(8, last="pad"))[-1]))


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_of_tensors_keeps_them(batch, how):
    check(COPIES[how](batch))


def test_a_batch_never_takes_the_attributes_of_another(ds):
    first, second = ds.select("x").loader(8, last="pad")
    columns = [{name: values for name, values in it.items()} for it in (first, second)]
    check_unknown(rowmap.Batch(columns[0]))
    check_unknown(rowmap.Batch(x=second["x"]))
    assert rowmap.Batch(columns[1]).pad == 3


def test_keys_and_items_are_still_a_dicts(ds):
    batch = ds.select("n", "text")[:1]
    keys, items = batch.keys(), batch.items()
    batch["n"] = batch[7] = 1
    assert keys == {"n", "text", 7} and repr(keys) == "dict_keys(['n', 'text', 7])"
    assert list(reversed(items)) == [(7, 1), ("text", ["0"]), ("n", 1)] == list(items)[::-1]
    assert [type(name) for name in keys] == [str, str, int]


def test_to_takes_what_a_tensors_takes(batch, torch):
    half, other = torch.bfloat16, torch.zeros(1, dtype=torch.bfloat16)
    for cast in (
        batch.to(half),
        batch.to(other),
        batch.to("cpu", half, non_blocking=True),
        batch.to("cpu", half, True, True),
        batch.to(dtype=half, device=None),
    ):
        check_cast(cast, torch)
    for moved in batch.to("meta"), batch.to("meta", True), batch.to(device=torch.device("meta")):
        check_moved(moved)
    assert batch.to("cpu")["x"] is batch["x"] is not batch.to("cpu", copy=True)["x"]
    narrow = batch.to(torch.int32)
    assert (narrow["n"].dtype, narrow["x"].dtype) == (torch.int32, torch.float32)
    assert batch["list"].to(half).offsets.dtype == torch.int64
    for wrong in {"dtype": "f16"}, {"devise": "cpu"}:
        with pytest.raises(TypeError):
            batch.to(**wrong)


def test_to_leaves_other_values_alone(batch, torch):
    others = {"step": 3, "name": "a", "none": None, "array": np.zeros(2)}
    batch.update(others, views=[{"a": batch["x"]}, 1], image=torch.zeros(8, 3, 2, 2))
    moved = batch.to("meta", memory_format=torch.channels_last)
    assert all(moved[name] is value for name, value in others.items())
    assert moved["views"][0]["a"].is_meta and moved["views"][1] == 1
    assert moved["image"].is_contiguous(memory_format=torch.channels_last)


def test_torch_keeps_them(batch, torch, monkeypatch):
    from torch.distributed.utils import _to_kwargs
    from torch.utils.data._utils.pin_memory import pin_memory

    # What DDP and FSDP do with their inputs.
    (args,), _ = _to_kwargs((batch,), {}, torch.device("meta"), False)
    check_moved(args[0])
    check(torch.utils.data.default_convert(batch))
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    check(pin_memory(batch))


def test_torch_compiles_a_walk_of_a_batch_once(ds, torch):
    graphs = []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    def total(batch):
        return sum(values.sum() for _, values in batch.items())

    loader = rowmap.torch.Loader(ds.select("n", "x"), 4, last="drop")
    assert [int(total(batch)) for batch in loader] == [18, 66, 114] and len(graphs) == 1


def test_lightning_keeps_them(batch, torch):
    fabric = pytest.importorskip("lightning.fabric")
    check_cast(fabric.plugins.HalfPrecision("bf16-true").convert_input(batch), torch)
    check_moved(fabric.utilities.move_data_to_device(batch, "meta"))


def test_accelerate_keeps_them(batch):
    utils = pytest.importorskip("accelerate.utils")
    check_moved(utils.send_to_device(batch, "meta"))
    check_moved(utils.recursively_apply(lambda it: it.to("meta"), batch))
    check(utils.concatenate([batch]))


def test_a_slice_has_the_attributes_of_its_rows(dense):
    utils = pytest.importorskip("accelerate.utils")
    for rows, pad in (slice(0, 4), 0), (slice(4, 7), 2), (slice(6, None), 2):
        part = utils.slice_tensors(dense, rows)
        assert (part.pad, part.indices.tolist()) == (pad, part["n"].tolist())
        assert part.nulls["odd"].tolist() == dense.nulls["odd"][rows].tolist()


def test_joined_or_picked_rows_say_that_they_have_none(dense):
    utils = pytest.importorskip("accelerate.utils")
    dense["filler"] = dense.filler
    joined = utils.concatenate([dense, dense])
    # `dispatch_batches` cuts the joined rows back to the first batch's size.
    for batch in joined, utils.slice_tensors(joined, slice(8, 16)), joined.to("cpu"):
        check_unknown(batch)
        check_unknown(pickle.loads(pickle.dumps(batch)))
    check_unknown(utils.slice_tensors(dense, [3, 1]))
    assert joined["filler"].sum() == 6


@pytest.mark.parametrize("module", ["_pytree", "_cxx_pytree"])
def test_a_batch_is_a_pytree_in_torch(ds, batch, torch, module):
    if module == "_cxx_pytree":
        pytest.importorskip("optree")
    pytree = pytest.importorskip(f"torch.utils.{module}")

    def cast(tensor):
        return tensor.bfloat16() if tensor.is_floating_point() else tensor

    check_cast(pytree.tree_map_only(torch.Tensor, cast, batch), torch)
    plain = list(ds.select("n", "odd", "list").loader(8, last="pad"))[-1]
    check(pytree.tree_map(torch.from_numpy, plain))
    loader = rowmap.torch.Loader(ds.select("n", "odd", "list"), 8, last="pad")
    first, second = map(pytree.tree_structure, loader)
    assert first == second == pytree.treespec_loads(pytree.treespec_dumps(first))
