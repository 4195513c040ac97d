import csv
import os
import resource
import signal
import zipfile

import every_kind
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from every_kind import described, plain

import rowmap

FORMATS = ["parquet", "arrow", "npz", "csv"]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return every_kind.ingest(tmp_path_factory.mktemp("export") / "cache", 600, shard_size="50KiB")


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("format", ["parquet", "arrow"])
@pytest.mark.parametrize("rows", [slice(None), [599, 3, 3, 250] * 30])
def test_tables_are_read_by_others_and_come_back_the_same(ds, tmp_path, format, rows):
    view, path = ds.subset(rows), tmp_path / f"out.{format}"
    view.export(path)
    table = pq.read_table(path) if format == "parquet" else pa.ipc.open_file(path).read_all()
    assert table.to_pydict() == plain(view[:])
    assert table["flag"].type == table["mask"].type.value_type == pa.bool_()
    frame = pl.read_parquet(path) if format == "parquet" else pl.read_ipc(path)
    assert frame.to_dict(as_series=False) == plain(view[:])
    back = rowmap.ingest(path, tmp_path / "back")
    assert plain(back[:]) == plain(view[:])
    if rows == slice(None):
        assert described(back) == described(ds)
        assert back.checksum() == ds.checksum()


def test_bf16_layouts_and_field_names_survive(tmp_path, from_arrays):
    numbers = np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2)
    images = from_arrays(numbers, dtype="bf16", layout="chw")
    packed = rowmap.ingest({"a": [1.5, 2], "b": [3.0, 4]}, tmp_path / "packed", pack=True)
    both = rowmap.zip(images, packed.rename("data", "table"))
    for format in ["parquet", "arrow"]:
        both.export(tmp_path / f"out.{format}")
        back = rowmap.ingest(tmp_path / f"out.{format}", tmp_path / format)
        assert described(back) == described(both)
        assert back.checksum() == both.checksum()
    both.export(tmp_path / "out.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["data"], numbers, strict=True)
    both.export(tmp_path / "out.csv")
    assert [row[-3:] for row in rows_of(tmp_path / "out.csv")[:2]] == [
        ["data_11", "a", "b"],
        ["11.0", "1.5", "3.0"],
    ]


def test_numpy_loads_an_npz_with_no_pickle(ds, tmp_path):
    ds.export(tmp_path / "out.npz")
    arrays, rows = np.load(tmp_path / "out.npz", allow_pickle=False), ds[:]
    for name, column in ds.columns.items():
        if column.kind == "tensor":
            np.testing.assert_array_equal(arrays[name], rows[name], strict=True)
        elif column.kind == "ragged":
            np.testing.assert_array_equal(arrays[f"{name}.values"], rows[name].values, strict=True)
            np.testing.assert_array_equal(arrays[f"{name}.offsets"], rows[name].offsets)
        np.testing.assert_array_equal(arrays.get(f"{name}.nulls"), rows.nulls.get(name))
    parts = tuple(arrays[f"bag.{part}"] for part in ("data", "indices", "indptr"))
    bag = scipy.sparse.csr_array(parts, arrays["bag.shape"])
    np.testing.assert_array_equal(bag.toarray(), rows["bag"].toarray())
    assert arrays["text"].tolist() == [text or "" for text in rows["text"]]
    blobs = np.split(arrays["blob.values"], arrays["blob.offsets"][1:-1])
    assert [blob.tobytes() for blob in blobs] == list(rows["blob"])
    assert arrays["label.classes"].tolist() == ds.classes


def test_an_npz_member_is_never_a_path_and_text_is_never_cut(tmp_path):
    def export(columns):
        rowmap.ingest(columns, tmp_path / "cache").export(tmp_path / "out.npz")

    export({"../km/h": [1], "c:\\x": [2]})
    assert zipfile.ZipFile(tmp_path / "out.npz").namelist() == ["..%2Fkm%2Fh.npy", "c:%5Cx.npy"]
    with pytest.raises(rowmap.Error, match="row 1 of t: NumPy would drop the NUL"):
        export({"t": ["a", "b\0"]})
    with pytest.raises(rowmap.Error, match="pads each row"):
        export({"t": ["x" * 200_000] + [""] * 2000})
    with pytest.raises(rowmap.Error, match="two arrays"):
        export({"t": [[1], [2, 3]], "t.values": [1, 2]})


def test_csv_numbers_read_back_exactly(ds, tmp_path):
    view = ds.select("data", "half", "wide", "double", "flag", "count", "text", "label")
    view.export(tmp_path / "out.csv")
    header, *rows = rows_of(tmp_path / "out.csv")
    fields, batch = dict(zip(header, np.array(rows).T, strict=True)), view[:]
    for name, width in [("data", 32), ("half", 2)]:
        found = np.stack([fields[f"{name}_{at}"] for at in range(width)], 1).astype(float)
        expected = batch[name].reshape(600, -1)
        np.testing.assert_array_equal(found.astype(expected.dtype), expected)
    expected = plain(batch)
    assert [int(it) for it in fields["wide"]] == expected["wide"]
    assert [float(it) for it in fields["double"]] == expected["double"]
    assert [{"true": True, "false": False}[it] for it in fields["flag"]] == expected["flag"]
    assert [int(it) if it else None for it in fields["count"]] == expected["count"]
    assert [it or None for it in fields["text"]] == expected["text"]
    assert fields["label"].tolist() == [ds.classes[it] for it in expected["label"]]


def test_csv_text_stays_text_in_a_spreadsheet(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "-inf", "＝1"]
    harmless = ["-5", "+1.5e3", "a=b", 'say "hi", twice\n', "'quoted"]
    texts = formulas + harmless
    columns = {"=head": texts, "y": texts, "n": [-1] * len(texts)}
    rowmap.ingest(columns, tmp_path / "cache", label="y").select("=head", "label", "n").export(
        tmp_path / "out.csv"
    )
    expected = [f"'{it}" for it in formulas] + harmless
    header, *rows = rows_of(tmp_path / "out.csv")
    assert header == ["'=head", "label", "n"]
    assert rows == [[it, it, "-1"] for it in expected]


@pytest.mark.parametrize("format", FORMATS)
def test_no_rows_make_a_file_with_only_the_columns(ds, tmp_path, format):
    path = tmp_path / f"out.{format}"
    ds.select("wide", "text").subset([]).export(path)
    readers = {"parquet": pl.read_parquet, "arrow": pl.read_ipc, "npz": np.load, "csv": pl.read_csv}
    found = readers[format](path)
    assert len(found["wide"]) == len(found["text"]) == 0


@pytest.mark.parametrize("format", FORMATS)
def test_a_failed_export_leaves_what_was_there(ds, tmp_path, cli, format):
    def small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    path = tmp_path / f"out.{format}"
    path.write_text("earlier")
    command = ("export", ds.path, "-o", path, "--select", "data,label")
    assert f"{path}: File too large" in cli(*command, status=1, preexec_fn=small_files).stderr
    assert os.listdir(tmp_path) == [path.name]
    assert path.read_text() == "earlier"
    mode = path.stat().st_mode
    cli(*command)
    assert path.stat().st_size > 20_000
    assert path.stat().st_mode == mode


def test_refusals_name_the_way_out(ds, tmp_path, cli):
    def refusal(*arguments, status=2):
        return cli("export", ds.path, "-o", *arguments, status=status).stderr

    assert '"tokens", which is ragged u16; select the others' in refusal(tmp_path / "out.csv")
    assert ".parquet, .arrow, .npz or .csv" in refusal(tmp_path / "out.xlsx")
    assert "not a regular file" in refusal(tmp_path, "--format", "npz")
    assert "no column is named" in refusal(tmp_path / "out.npz", "--select", "nothing")
    assert str(tmp_path / "gone") in refusal(tmp_path / "gone/out.npz", status=1)
    assert os.listdir(tmp_path) == []
    ds.export(tmp_path / "OUT.NPZ")
    ds.export(tmp_path / "rows", format="parquet")
    assert pq.read_metadata(tmp_path / "rows").num_rows == len(
        np.load(tmp_path / "OUT.NPZ")["wide"]
    )


def test_a_source_is_never_written_over(tmp_path):
    source, text = tmp_path / "rows.csv", "id,x\n1,2\n3,4\n"
    source.write_text(text)
    (tmp_path / "link").symlink_to(tmp_path)
    dataset = rowmap.ingest(source, tmp_path / "cache", drop="id")
    for rows, path in [(dataset, source), (dataset.subset([0]), tmp_path / "link/rows.csv")]:
        with pytest.raises(rowmap.UsageError, match="is a source of this cache"):
            rows.export(path)
    assert source.read_text() == text
