"""LibSVM text gives the matrix, labels and query ids that scikit-learn gives."""

import gzip
import itertools

import numpy as np
import pytest
import scipy.sparse
from provenance import edit_provenance, forget
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import rowmap


def assert_same(ours, theirs):
    assert ours.shape == theirs.shape
    for part in ["indptr", "indices", "data"]:
        np.testing.assert_array_equal(getattr(ours, part), getattr(theirs, part))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_file_of_the_corpus(corpus, tmp_path, dtype):
    paths = sorted((corpus / "libsvm").iterdir())
    assert len(paths) == 6
    for path in paths:
        rows = rowmap.ingest(path, tmp_path / path.name, dtype=dtype, shard_size=99_000)[:]
        if path.suffix == ".query":
            assert rows["data"][:, 0].tolist() == np.loadtxt(path).tolist()
            continue
        is_multi = "multilabel" in path.name
        matrix, labels = load_svmlight_file(path, dtype=dtype, multilabel=is_multi)
        assert_same(rows["data"], matrix)
        found = [tuple(sorted(row)) for row in rows["label"]] if is_multi else rows["label"]
        assert list(found) == list(labels)


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize("cuts", [{}, {"shard_size": 3000, "threads": 3}])
def test_what_scikit_learn_writes_comes_back(tmp_path, zero_based, cuts):
    matrix = scipy.sparse.random(300, 40, 0.08, "csr", random_state=0)
    labels, queries = np.linspace(-1, 1, 300), np.arange(300) // 7 + 2**40
    path = str(tmp_path / "rows")
    dump_svmlight_file(matrix, labels, path, zero_based=zero_based, query_id=queries, comment="a")
    dataset = rowmap.ingest(path, tmp_path / "cache", dtype="f64", **cuts)
    rows, expected = dataset[:], load_svmlight_file(path, query_id=True)
    assert_same(rows["data"], expected[0])
    assert (rows["label"].tolist(), rows["qid"].tolist()) == (list(expected[1]), list(queries))
    assert dataset.info()["ingests"][0]["choices"] == {"index_base": 1 - zero_based, "width": 40}


CLEAN = "+1 1:0.5 3:-2\n-1\n25130987 2:1e-3 \n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", " \t ").replace("\n", "\n \n  "),
        "# 9:9\n" + CLEAN.replace("\n", "#id 7:1\n# note\n"),
        CLEAN.replace("-1\n", "-1.0\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
    ids=itertools.count(),
)
def test_every_way_of_saving_gives_the_same_rows(read, text):
    rows = read(text)[:]
    expected = np.array([[0.5, 0, -2], [0, 0, 0], [0, 1e-3, 0]], "f4")
    np.testing.assert_array_equal(rows["data"].toarray(), expected)
    assert (rows["label"].dtype, rows["label"].tolist()) == ("int64", [1, -1, 25130987])


def test_a_test_split_takes_the_base_and_width_from_like(read):
    train = read("1 0:1 4:1\n")
    assert read("1 1:7\n")[0]["data"].toarray().tolist() == [7]
    assert read("1 1:7\n", like=train.path)[0]["data"].toarray().tolist() == [0, 7, 0, 0, 0]
    assert read("1 1:7\n", index_base=0, width=3)[0]["data"].toarray().tolist() == [0, 7, 0]
    with pytest.raises(rowmap.SourceError, match="past the width of 5"):
        read("1 5:7\n", like=train.path)


def test_lists_of_labels_may_be_empty(read):
    rows = read("3 1:1\n 2:1\n1:1 2:1\n2,0 1:1\n")[:]
    assert [row.tolist() for row in rows["label"]] == [[3], [], [], [2, 0]]


@pytest.mark.filterwarnings("ignore:some rows have no label")
def test_a_missing_label_or_query_id_is_null(read):
    rows = read("3 qid:4 1:1\n 2:1\nnan qid:5 1:1\n")[:]
    assert rows.nulls["label"].tolist() == [False, True, True]
    assert rows.nulls["qid"].tolist() == [False, True, False]


def test_indices_are_sorted_on_request(read):
    row = read("1 3:30 2000000000:90 0:5 2:20\n", sort_indices=True)[0]["data"]
    assert (row.indices.tolist(), row.data.tolist()) == ([0, 2, 3, 2 * 10**9], [5, 20, 30, 90])


def test_the_features_of_a_label_file_are_a_sparse_label(read, tmp_path):
    (tmp_path / "labels").write_text("0 1:1\n0\n0 2:0.5\n")
    options = {"labels": tmp_path / "labels", "label_shape": [3]}
    rows = read(CLEAN, **options)[:]
    assert rows["label"].toarray().tolist() == [[1, 0, 0], [0, 0, 0], [0, 0.5, 0]]


def test_a_batch_becomes_a_scipy_matrix_without_a_copy(read):
    (batch,) = read(CLEAN).loader(batch_size=3)
    matrix = batch["data"].to_scipy()
    assert np.shares_memory(matrix.data, batch["data"].data)
    assert np.shares_memory(matrix.indices, batch["data"].indices)
    np.testing.assert_array_equal(matrix.toarray(), batch["data"].toarray())


FIRST_IS_EMPTY = np.array([[0, 1, 2], [0, 3, 4]])


def dumped(path, zero_based):
    dump_svmlight_file(FIRST_IS_EMPTY, [0, 1], str(path), zero_based=zero_based, comment="note")
    return path


def test_each_file_is_read_by_the_base_that_it_states(tmp_path, cache):
    paths = [dumped(tmp_path / f"{name}.svm", name == "a") for name in "ab"]
    for sources in [paths[:1], paths[1:], paths, paths[::-1]]:
        ours = rowmap.ingest(sources, cache)[:]["data"].toarray()
        assert ours.tolist() == FIRST_IS_EMPTY.tolist() * len(sources)
    assert rowmap.ingest(paths[0], cache, index_base=1)[0]["data"].toarray().tolist() == [1, 2]


def test_a_stated_base_that_differs_from_the_earlier_caches_gets_a_warning(tmp_path, cache):
    rowmap.ingest(dumped(tmp_path / "a.svm", False), cache)
    with pytest.warns(rowmap.RowmapWarning, match="were counted from 0.*--index-base 1"):
        ours = rowmap.ingest(dumped(tmp_path / "b.svm", True), cache, append=True)
    assert ours[:]["data"].toarray().tolist() == FIRST_IS_EMPTY.tolist() * 2


def test_release_1_is_corrected_where_it_ignored_the_stated_base(tmp_path, cache):
    rowmap.ingest(path := dumped(tmp_path / "a.svm", True), cache)
    forget(cache, "rules")
    assert rowmap.open(cache).info().status == "fresh"
    edit_provenance(cache, lambda fields: "index_base" in fields and fields.update(index_base=1))
    assert "index base" in rowmap.open(cache).info().reason
    assert rowmap.ingest(path, cache).info().status == "fresh"


def test_the_correction_covers_a_file_of_labels(tmp_path, cache):
    np.save(tmp_path / "x.npy", np.zeros((2, 1)))
    rowmap.ingest(tmp_path / "x.npy", cache, labels=dumped(tmp_path / "y.svm", True))
    forget(cache, "rules")
    assert rowmap.open(cache).info().status == "fresh"
    edit_provenance(cache, lambda fields: "index_base" in fields and fields.update(index_base=1))
    assert "index base" in rowmap.open(cache).info().reason
