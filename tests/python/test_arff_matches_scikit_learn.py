"""ARFF files give what scikit-learn's parser reads from them."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import sklearn.datasets
from sklearn.externals import _arff
from tables import columns_of, plain

import rowmap

pytestmark = pytest.mark.filterwarnings("ignore:.*are two classes")

OPENML = sorted(Path(sklearn.datasets.__file__).parent.glob("tests/data/openml/*/*.arff.gz"))
HEAD = "@relation r\n@attribute x numeric\n@attribute kind {b,a}\n@attribute y real\n@data\n"


def assert_same(ours, theirs):
    found, packed = columns_of(ours), []
    for at, (name, kind) in enumerate(theirs["attributes"]):
        values = [row[at] for row in theirs["data"]]
        if isinstance(kind, list):
            kind = [it for it in kind if it is not None]  # One file declares `?` as a value.
            assert list(ours.columns[name].classes) == kind
            assert [it if it is None else kind[it] for it in found[name]] == values
        elif kind == "STRING":
            assert found[name] == values
        else:
            packed.append(values)
    assert found.get("data", []) == plain(np.array(packed, float).T)


@pytest.mark.parametrize("path", OPENML, ids=lambda path: path.parent.name)
def test_openml_files(path, cache):
    theirs = _arff.loads(gzip.decompress(path.read_bytes()).decode())
    assert_same(rowmap.ingest(path, cache, dtype="f64"), theirs)


@pytest.mark.parametrize("cuts", [{}, {"shard_size": 600, "store": "parquet"}])
def test_quotes_and_escapes(read, cuts):
    words = ["it's", 'a "b"', "50%", "c:\\d", "x, {y}", " é ", "one\ntwo\tthree\x01"]
    table = {
        "relation": "odd names",
        "attributes": [("the text", "STRING"), ("kind", words[::-1]), ("a n", "REAL")],
        "data": [[it, it, n / 4] for n, it in enumerate(words * 20)] + [[None] * 3],
    }
    text = _arff.dumps(table).replace("{y}", "y")
    assert_same(read(text, dtype="f64", **cuts), _arff.loads(text))


@pytest.mark.parametrize(
    "text",
    [
        HEAD + "1,a,0\n0,b,?\n",
        (HEAD + "1,a,0\n0,b,?").replace("\n", "\r\n").encode("utf-8-sig"),
        (HEAD + "1,a,0\n0,b,?").encode("utf-16"),
        b"% caf\xe9\n\n" + (HEAD + "% note\n 1 , 'a' , 0 % more\n\n0,\"b\",?,\n%\n").encode(),
        HEAD + "1\ta\t0\n0 b ?\n",
        "@RELATION 'a b'\n@Attribute\t'x'\tINTEGER\n@ATTRIBUTE kind{ b , a } % c\n"
        "@attribute y Real [0, 1]\n@DATA \n1,a,0\n{2 ?}\n",
        HEAD + "{0 1, 1 a}\n{ 2 ? }\n",
        HEAD + "{1 'a',0 1}\n0,b,?\n",
    ],
)
def test_the_same_rows_however_they_are_written(read, text):
    ours = read(text, label="kind")
    assert columns_of(ours) == {"data": [[1, 0], [0, "NaN"]], "label": [1, 0]}
    assert list(ours.columns["label"].classes) == ["b", "a"]
    assert list(ours.columns["data"].fields) == ["x", "y"]


@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_sparse_rows_stay_sparse_unless_they_are_given_a_shape(read, store):
    text = HEAD + "{2 3}\n{}\n"
    matrix = read(text, store=store)[:]["data"].to_scipy()
    assert (matrix.nnz, matrix.toarray().tolist()) == (1, [[0, 3], [0, 0]])
    assert read(text, shape=2)[:]["data"].tolist() == [[0, 3], [0, 0]]


def test_roles_dates_and_weights(read):
    ours = read(
        "@relation r\n@attribute id integer\n@attribute day date 'yyyy-MM-dd HH:mm'\n"
        "@attribute zip numeric\n@attribute y numeric\n@attribute s string\n@data\n"
        "25130987,'2020-01-02 03:04',9,1.5,'?'\n2,?,10,2,?, {0.25}\n",
        label="y",
        keep="id",
        categorical="zip",
    )
    assert columns_of(ours) == {
        "label": [1.5, 2],
        "id": [25130987, 2],
        "day": ["2020-01-02 03:04", None],
        "zip": [1, 0],
        "s": ["?", None],
        "weight": [1, 0.25],
    }


def test_a_later_file_keeps_the_earlier_ids_and_roles(read):
    train = read(HEAD + "1,a,2\n", label="kind", keep="y")
    with pytest.warns(rowmap.RowmapWarning, match="come last"):
        test = read(HEAD.replace("b,a", "z,a,c,b") + "{0 3}\n4,b,5\n", like=train)
    assert list(test.columns["label"].classes) == ["b", "a", "z", "c"]
    assert columns_of(test) == {"data": [[3], [4]], "label": [2, 0], "y": [0, 5]}


@pytest.mark.parametrize(
    "row, problem",
    [
        ("1,c,2", 'field "kind": "c" is not among'),
        ("one,a,2", 'field "x": "one" is not a number'),
        ("25130987,a,2", 'field "x": .*--dtype f64, or --keep "x"'),
        ("1,a", "2 values, but the header declares 3"),
        ("1,a,2,3", "after the 3 attributes"),
        ("1,'a,2", "never closed"),
        ("{3 1}", "an index from 0 to 2"),
        ("{0 1, 0 2}", "twice"),
        ("{0 1", "needs a comma or }"),
    ],
)
def test_a_bad_row_is_named_or_skipped(read, row, problem):
    text = HEAD + "1,a,2\n" * 100 + row + "\n3,b,4\n"
    with pytest.raises(rowmap.SourceError, match=f"line 106[,:].*{problem}"):
        read(text, shard_size=300)
    with pytest.warns(rowmap.RowmapWarning, match="1 bad row"):
        assert read(text, on_error="skip")[:]["kind"].tolist() == [1] * 100 + [0]


@pytest.mark.parametrize(
    "text, problem",
    [
        (HEAD, "no rows"),
        (HEAD[:-6], "no @data line"),
        (HEAD.replace("x numeric", "x z numeric"), "line 2: .*needs quotes"),
        (HEAD.replace("@data", "1,a,2"), "line 5: .*@data"),
    ],
)
def test_a_bad_header_is_refused(read, text, problem):
    with pytest.raises(rowmap.SourceError, match=problem):
        read(text)


def test_a_relational_attribute_can_be_dropped(read):
    bag = "@attribute bag relational\n@attribute v real\n@end bag\n@data\n1,a,2,'1\\n2'\n"
    text = HEAD.replace("@data\n", bag)
    with pytest.raises(rowmap.SourceError, match='field "bag".*--drop'):
        read(text)
    assert columns_of(read(text, drop="bag")) == {"data": [[1, 2]], "kind": [1]}


def test_skipping_the_header_still_reads_the_rows_as_csv(read):
    assert list(read(HEAD + "1,a,2\n3,b,4\n", skip_rows=5)[:]["field_1"]) == ["a", "b"]
