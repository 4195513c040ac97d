"""Checks of batches in JAX. `test_jax_and_keras_take_batches.py` runs them in a process of their
own, since JAX's threads do not survive the forks of other tests."""

import sys
import tempfile

import numpy as np
import pytest

import rowmap

assert "jax" not in sys.modules
folder = tempfile.TemporaryDirectory()
rows = [
    {"n": n, "odd": n if n % 2 else None, "list": np.full(n % 3, n, "f4"), "text": str(n)}
    for n in range(13)
]
listed = rowmap.ingest(rows, f"{folder.name}/rows")
half = rowmap.ingest({"half": np.arange(13.0)[:, None]}, f"{folder.name}/half", dtype="bf16")
ds = rowmap.zip(listed.select("n", "odd"), half)
# Made before JAX is imported.
last = list(ds.loader(8, last="pad"))[-1]

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402

jax.config.update("jax_num_cpu_devices", 2)


def check(batch):
    assert type(batch) is rowmap.Batch and type(batch.pad) is int
    assert (batch.pad, batch.indices.tolist()[:5]) == (3, [8, 9, 10, 11, 12])
    assert batch.nulls["odd"].tolist()[:3] == [True, False, True]
    assert batch["half"].dtype == jnp.bfloat16
    assert batch["half"][:, 0].tolist() == batch["n"].tolist() == batch.indices.tolist()


def a_step_compiles_once():
    traces = []

    @jax.jit
    def step(batch):
        traces.append(batch["half"].dtype)
        return jnp.where(batch.filler, -1, batch["n"]), batch.pad, batch

    seen = []
    for batch in ds.loader(4, shuffle=True, last="pad", epochs=2):
        ids, pad, same = step(batch)
        assert pad == same.pad == batch.pad and same.indices.tolist() == batch.indices.tolist()
        seen += [it for it in ids.tolist() if it >= 0]
    assert traces == [jnp.bfloat16]
    assert sorted(seen[:13]) == sorted(seen[13:]) == list(range(13)) and seen[:13] != seen[13:]


def moves_keep_the_attributes():
    check(jax.device_put(last))
    check(jax.device_get(jax.device_put(last)).copy())
    check(jax.tree.map(jnp.asarray, last))
    tail = jax.tree.map(lambda it: it[4:6], last)
    assert (tail.pad, tail.indices[0]) == (1, 12)
    assert jax.eval_shape(lambda it: it, last)["n"].shape == (8,)
    assert jax.vmap(lambda row: row["n"] * ~row.filler)(last).sum() == 50
    assert jnp.asarray(last["half"].view(jnp.bfloat16))[0, 0] == 8
    assert last["half"].dtype == rowmap.bfloat16


def a_batch_is_sharded_by_rows():
    mesh = jax.sharding.Mesh(jax.devices(), "rows")
    shared = jax.device_put(last, jax.NamedSharding(mesh, jax.P("rows")))
    check(shared)
    assert [it.data.shape for it in shared["half"].addressable_shards] == [(4, 1), (4, 1)]
    assert jax.jit(lambda it: (it["n"] * ~it.filler).sum())(shared) == 50


def ragged_and_sparse_are_pytrees():
    lengths, same = jax.jit(lambda it: (it["list"].lengths, it))(listed.select("list")[:3])
    assert lengths.tolist() == [0, 1, 2]
    assert same["list"].padded().tolist() == [[0, 0], [1, 0], [2, 2]]
    sparse = rowmap.Sparse(np.float32([5]), np.int32([1]), np.int32([0, 0, 1]), (2, 3))
    assert jax.jit(lambda it: it)(sparse).toarray().tolist() == [[0, 0, 0], [0, 5, 0]]


def text_has_a_way_out():
    batch = listed.select("n", "text")[:3]
    for call in jax.jit(lambda it: it["n"]), jax.device_put:
        with pytest.raises(rowmap.UsageError, match=r"batch.pop\('text'\)"):
            call(batch)
    batch.pop("text")
    assert jax.jit(lambda it: it["n"].sum())(batch) == 3
    chats = rowmap.ingest([{"turns": []}, {"turns": [{"role": "user"}]}], f"{folder.name}/chats")
    with pytest.raises(rowmap.UsageError, match=r"batch.pop\('turns'\)"):
        jax.device_put(chats[:])


a_step_compiles_once()
moves_keep_the_attributes()
a_batch_is_sharded_by_rows()
ragged_and_sparse_are_pytrees()
text_has_a_way_out()
