"""Each table and array of the corpus has an independent reader's values, or is refused."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from tables import columns_of, expected_columns, plain

import rowmap

#: The reason that is given, and the fields without which the rest is read.
REFUSED = {
    "1.0.0-bigendian/generated_primitive.arrow_file": ("big-endian; read it with pyarrow", None),
    "1.0.0-bigendian/generated_primitive.stream": ("big-endian; read it with pyarrow", None),
    "cpp-21.0.0/generated_nested.arrow_file": ("list holds a null, which i32", [0, 1]),
    "cpp-21.0.0/generated_nested.stream": ("list holds a null, which i32", [0, 1]),
    "parquet/list_columns.parquet": ('field "int64_list": its list holds a null.*--keep', [0]),
    "npy/example_c64_little_endian_standard.npy": ("complex numbers", None),
    "npy/compressed.npz": ('floats": it has 2 rows, but "ints" has 4.*--drop', ["floats"]),
    "npy/structured.npy": ("records", None),
}


def read_table(path):
    if path.suffix == ".parquet":
        return pq.read_table(path)
    if path.suffix == ".jsonl":
        return pa.json.read_json(path)
    return (pa.ipc.open_stream if path.suffix == ".stream" else pa.ipc.open_file)(path).read_all()


def read(path, dropped):
    if path.name == "csr.npz":
        return {"data": plain(scipy.sparse.load_npz(path).toarray())}
    if path.suffix == ".npz":
        return {name: plain(array) for name, array in np.load(path).items() if name not in dropped}
    if path.suffix == ".npy":
        return {"data": plain(np.load(path))}
    table = read_table(path)
    return expected_columns(table.drop_columns([table.column_names[at] for at in dropped]))


@pytest.mark.parametrize(
    "folder, count", [("arrow", 14), ("parquet", 23), ("jsonl", 2), ("npy", 11)]
)
def test_every_file(corpus, tmp_path, folder, count):
    files = [path for path in (corpus / folder).rglob("*.*") if path.is_file()]
    files = sorted(path for path in files if path.suffix not in (".gz", ".csv"))
    assert len(files) == count
    for path in files:
        reason, dropped = REFUSED.get(f"{path.parent.name}/{path.name}", (None, []))
        if reason:
            with pytest.raises(rowmap.SourceError, match=reason):
                rowmap.ingest(path, tmp_path / "cache")
        if dropped is not None:
            dataset = rowmap.ingest(path, tmp_path / "cache", drop=dropped)
            assert columns_of(dataset) == read(path, dropped), path


def test_the_ways_out_of_a_refusal_work(corpus, tmp_path):
    path = corpus / "parquet/list_columns.parquet"
    dataset = rowmap.ingest(path, tmp_path / "cache", drop="utf8_list", dtype="f64")
    assert columns_of(dataset) == {"int64_list": [[1, 2, 3], ["NaN", 1], [4]]}
    kept = rowmap.ingest(path, tmp_path / "cache", keep="int64_list")
    assert list(kept) == read_table(path).to_pylist()
    table = read_table(corpus / "arrow/1.0.0-bigendian/generated_primitive.stream")
    assert columns_of(rowmap.ingest(table, tmp_path / "cache")) == expected_columns(table)
    records = np.load(corpus / "npy/structured.npy")
    expected = {name: plain(records[name]) for name in records.dtype.names}
    assert columns_of(rowmap.ingest(records, tmp_path / "cache")) == expected


def test_json_lines_agree_with_pythons_own_reader(corpus, tmp_path):
    path = corpus / "jsonl/gsm8k-test.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    assert list(rowmap.ingest(path, tmp_path / "cache", shard_size="64KiB")) == rows
