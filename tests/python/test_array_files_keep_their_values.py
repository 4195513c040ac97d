import gzip
import pickle
import random
import tarfile

import numpy as np
import pytest
import scipy.sparse
from tables import columns_of, plain

import rowmap

DRAW = np.random.default_rng(0)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_each_array_of_an_archive_is_a_column(tmp_path, cache, save):
    arrays = {
        "images": DRAW.integers(0, 255, (500, 3, 4), np.uint8),
        "fortran": np.asfortranarray(DRAW.random((500, 2, 3)).astype(">f4")),
        "flag": DRAW.random(500) < 0.5,
        "name": DRAW.choice(["", "é😀", "abc"], 500),
        "raw": DRAW.choice([b"a\0b", b"\xff"], 500),
    }
    save(tmp_path / "a.npz", **arrays)
    for shard_size in [None, 3000]:
        dataset = rowmap.ingest(tmp_path / "a.npz", cache, shard_size=shard_size)
        assert columns_of(dataset) == {name: plain(array) for name, array in arrays.items()}
    assert rowmap.ingest(tmp_path / "a.npz", cache, label="name").classes == ["", "abc", "é😀"]


def test_arrays_of_other_lengths_and_pickles_must_be_dropped(tmp_path, cache):
    path = tmp_path / "a.npz"
    np.savez(path, x_test=[1], x_train=[2, 3], y_train=np.uint8([0, 1]), about={"a": 1})
    with pytest.raises(
        rowmap.SourceError, match='x_test": it has 1 row, but "x_train" has 2; .*about'
    ):
        rowmap.ingest(path, cache)
    with pytest.raises(rowmap.SourceError, match='field "about": it holds pickled'):
        rowmap.ingest(path, cache, drop="x_test")
    dataset = rowmap.ingest(path, cache, drop="x_test,about", label="y_train")
    assert (columns_of(dataset)["x_train"], dataset["label"].dtype) == ([2, 3], np.int64)
    assert columns_of(rowmap.ingest(path, cache, drop="x_train,y_train,about")) == {"x_test": [1]}


def test_strings_in_a_npy_file_serve_as_labels(from_arrays):
    dataset = from_arrays(np.arange(3), np.array(["dog", "cat", "dog"]))
    assert (dataset.classes, columns_of(dataset)["label"]) == (["cat", "dog"], [1, 0, 1])


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("compressed", [False, True])
def test_scipy_matrices(tmp_path, cache, form, compressed):
    matrix = scipy.sparse.random_array((70_000, 9), density=0.05, format=form, dtype="f4", rng=0)
    scipy.sparse.save_npz(tmp_path / "m.npz", matrix, compressed)
    found = rowmap.ingest(tmp_path / "m.npz", cache)[:]["data"].to_scipy()
    assert (found.shape, found.dtype, (found != matrix).nnz) == (matrix.shape, np.float32, 0)


def test_sparse_rows_that_would_be_misread_are_refused(tmp_path, cache):
    path = tmp_path / "m.npz"
    parts = dict(format="csr", shape=[2, 3], data=[1, 2, 3], indices=[2, 0, 1], indptr=[0, 2, 3])
    np.savez(path, **parts)
    assert columns_of(rowmap.ingest(path, cache)) == {"data": [[2, 0, 1], [0, 3, 0]]}
    for change, problem in [
        ({"indices": [2, 2, 1]}, 'record 0, field "data": the index 2 occurs twice'),
        ({"indices": [2, 0, 3]}, 'record 1, field "data": the index 3 is outside'),
        ({"indices": [2, 0, -1]}, "the index -1 is outside"),
        ({"indptr": [0, 3, 2]}, "do not fit together"),
        ({"indptr": [1, 2, 3]}, "do not fit together"),
        ({"indptr": [0, 1, 2]}, "do not fit together"),
        ({"format": "dia"}, r"format dia; .*\.tocsr\(\)"),
    ]:
        np.savez(path, **parts | change)
        with pytest.raises(rowmap.SourceError, match=problem):
            rowmap.ingest(path, cache)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_damaged_archive_is_refused_or_still_right(tmp_path, cache, compressed, sparse):
    path, values, draw = tmp_path / "a.npz", DRAW.integers(0, 3, (30, 5)), random.Random(0)
    if sparse:
        scipy.sparse.save_npz(path, scipy.sparse.csr_array(values), compressed)
    else:
        (np.savez_compressed if compressed else np.savez)(path, data=values)
    whole, refused = path.read_bytes(), 0
    for at in draw.sample(range(len(whole)), 60):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << draw.randrange(8)]) + whole[at + 1 :])
        try:
            found = columns_of(rowmap.ingest(path, cache, format="npz"))
            assert list(found.values()) == [values.tolist()]
        except rowmap.SourceError:
            refused += 1
    assert refused > 20


def cifar(path, *classes, rows=30):
    labels = [DRAW.integers(0, count, (rows, 1), np.uint8) for count in classes]
    table = np.hstack([*labels, DRAW.integers(0, 256, (rows, 3072), np.uint8)])
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(table.tobytes()) if path.suffix == ".gz" else table.tobytes())
    return table


def test_cifar10_keeps_its_splits_apart(tmp_path, cache):
    folder = tmp_path / "cifar-10-batches-bin"
    rows = np.vstack(
        [cifar(folder / name, 10) for name in ["data_batch_1.bin", "data_batch_2.bin.gz"]]
    )
    cifar(folder / "test_batch.bin", 10)
    (folder / "batches.meta.txt").write_text("\n".join("jihgfedcba") + "\n\n")
    dataset = rowmap.ingest(folder / "data_batch_*", cache, shard_size=20_000)
    np.testing.assert_array_equal(dataset["data"], rows[:, 1:].reshape(-1, 3, 32, 32))
    np.testing.assert_array_equal(dataset["label"], rows[:, 0])
    assert ("".join(dataset.classes), dataset["data"].layout) == ("jihgfedcba", "chw")
    with pytest.raises(rowmap.SourceError, match="test_batch.bin: it would be mixed with training"):
        rowmap.ingest(folder, cache)
    with pytest.warns(rowmap.RowmapWarning, match="test_batch.bin is mixed with training"):
        assert len(rowmap.ingest(folder / "*.bin", cache)) == 60
    with tarfile.open(tmp_path / "all.tar.gz", "w:gz", format=tarfile.GNU_FORMAT) as archive:
        archive.add(folder, folder.name)
    with pytest.raises(rowmap.SourceError, match="unpack it, or run `rowmap get cifar10`"):
        rowmap.ingest(tmp_path / "all.tar.gz", cache)
    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({"data": []}, 2))
    with pytest.raises(rowmap.SourceError, match="the Python version"):
        rowmap.ingest(tmp_path / "data_batch_1", cache)


def test_cifar100_has_two_labels_and_checks_them(tmp_path, cache):
    path = tmp_path / "train.bin"
    rows = cifar(path, 20, 100)
    batch = rowmap.ingest(path, cache)[:]
    np.testing.assert_array_equal(np.c_[batch["coarse_label"], batch["label"]], rows[:, :2])
    np.testing.assert_array_equal(batch["data"].reshape(30, -1), rows[:, 2:])
    rows[29, 1] = 100
    rows.tofile(path)
    with pytest.raises(rowmap.SourceError, match='record 29, field "label": 100 is not one of'):
        rowmap.ingest(path, cache)
    path.write_bytes(rows.tobytes()[:-1])
    with pytest.raises(rowmap.SourceError, match="cut short"):
        rowmap.ingest(path, cache)


def test_raw_tokens_make_one_stream(tmp_path, cache):
    tokens = DRAW.integers(0, 50_000, 3000).astype("<u2")
    tokens[:2000].tofile(tmp_path / "a.bin")
    (tmp_path / "b.bin.gz").write_bytes(gzip.compress(tokens[2000:].tobytes()))
    raw = dict(format="tokens", dtype="u16")
    dataset = rowmap.ingest(tmp_path / "*.bin*", cache, shard_size=999, **raw)
    np.testing.assert_array_equal(dataset.windows("data", 100)["data"], tokens.reshape(-1, 100))
    assert rowmap.ingest(tmp_path / "a.bin", cache, shape=8, **raw)["data"].shape == (250, 8)
    with pytest.raises(rowmap.SourceError, match=r"no whole number of rows of u16\[7\]"):
        rowmap.ingest(tmp_path / "a.bin", cache, shape=7, **raw)
    with pytest.raises(rowmap.UsageError, match="give --dtype"):
        rowmap.ingest(tmp_path / "a.bin", cache, format="tokens")

    header = np.pad(np.int32([20240520, 1, len(tokens)]), (0, 253))
    (tmp_path / "llm.bin").write_bytes(header.tobytes() + tokens.tobytes())
    np.testing.assert_array_equal(rowmap.ingest(tmp_path / "llm.bin", cache)["data"], tokens)


@pytest.mark.parametrize(
    "names", [("test_data", "train_data"), ("data", "a_val"), ("test/0", "train/0")], ids=str
)
def test_a_folder_of_training_and_held_out_tokens_is_refused(tmp_path, cache, names):
    for name in names:
        path = tmp_path / "tokens" / f"{name}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(8))
    with pytest.raises(rowmap.SourceError, match="would be mixed with training rows"):
        rowmap.ingest(tmp_path / "tokens", cache, format="tokens", dtype="u16")
