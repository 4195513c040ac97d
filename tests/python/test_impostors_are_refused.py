"""Git LFS pointers and HDF5 files are refused by name, and never read as something else."""

import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from image_sources import ingest, picture, write_files, write_tar
from provenance import edit_provenance

import rowmap

POINTER = (
    b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4d" * 32 + b"\nsize 12345\n"
)
FORMATS = """npy npz tokens cifar10 idx parquet arrow jsonl tfrecord
             recordio webdataset lst images libsvm csv"""


@pytest.mark.parametrize("format", [None, *FORMATS.split()])
def test_a_pointer_is_refused_under_any_format(read, format):
    for pointer in (POINTER, POINTER.replace(b"\n", b"\r\n")):
        with pytest.raises(rowmap.SourceError, match="Git LFS pointer.*git lfs pull"):
            read(pointer, format=format, on_error="skip")


@pytest.mark.parametrize("extension", ["png", "parquet", "tar", "json", "csv", "npy", "zip"])
def test_a_pointer_is_refused_among_its_folders_files(tmp_path, extension):
    real = tmp_path / f"in/a.{extension}"
    write_files(tmp_path / "in", {f"b.{extension}": POINTER})
    for _ in range(2):
        with pytest.raises(rowmap.SourceError, match=f"b.{extension}: it is a Git LFS pointer"):
            rowmap.ingest(tmp_path / "in", tmp_path / "cache")
        match extension:
            case "png":
                real.write_bytes(picture(0))
            case "parquet":
                pq.write_table(pa.table({"a": [1]}), real)
            case "tar":
                write_tar(real, [("a.txt", b"one")])
            case "json":
                real.write_text('{"a": 1}\n{"a": 2}\n')
            case "csv":
                real.write_text("1,2\n")
            case "npy":
                np.save(real, [1, 2])
            case "zip":
                shutil.make_archive(
                    real.with_suffix(""), "zip", write_files(tmp_path / "z", {"a": b"1\n"})
                )


def test_a_pointer_to_what_holds_no_rows_is_passed_over(tmp_path):
    folder = write_files(tmp_path / "in", {"model.safetensors": POINTER})
    pq.write_table(pa.table({"a": [1]}), folder / "a.parquet")
    dataset, said = ingest(folder, tmp_path / "cache")
    assert len(dataset) == 1 and "model.safetensors" in said


def test_release_1_took_a_pointer_for_tokens(tmp_path):
    path, cache, content = tmp_path / "a.bin", tmp_path / "cache", POINTER
    path.write_bytes(bytes(len(content)))
    rowmap.ingest(path, cache, format="tokens", dtype="u8")
    path.write_bytes(content)
    stat = path.stat()

    def as_if_read_by_release_1(fields):
        fields.pop("rules", None)
        if fields.get("path") == str(path):
            fields["modified"] = divmod(stat.st_mtime_ns, 10**9)
            fields["changed"] = divmod(stat.st_ctime_ns, 10**9)

    edit_provenance(cache, as_if_read_by_release_1)
    assert "took a Git LFS pointer" in rowmap.open(cache).info()["reason"]


@pytest.mark.parametrize("format", [None, "csv", "tokens", "images", "webdataset"])
@pytest.mark.parametrize("block", [0, 512, 1 << 17])
def test_hdf5_is_refused_after_any_user_block(read, block, format):
    with pytest.raises(rowmap.SourceError, match="it is HDF5"):
        read(b"1,2\n" * (block // 4) + b"\x89HDF\r\n\x1a\n" + bytes(88), format=format)


def test_hdf5_in_a_webdataset_is_only_bytes(tmp_path):
    path = write_tar(tmp_path / "a.tar", [("a.h5", b"\x89HDF\r\n\x1a\n")])
    assert rowmap.ingest(path, tmp_path / "cache")[0]["h5"] == b"\x89HDF\r\n\x1a\n"


@pytest.mark.parametrize("is_matlab", [False, True])
def test_the_advice_for_hdf5_works(tmp_path, is_matlab):
    h5py = pytest.importorskip("h5py")
    path, rows = tmp_path / "in/a.mat", np.arange(6).reshape(2, 3)
    path.parent.mkdir()
    with h5py.File(path, "w", userblock_size=512 * is_matlab) as file:
        file["set/x"] = rows.T if is_matlab else rows
    if is_matlab:
        with open(path, "r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file, Platform: GLNXA64".ljust(116))
    with pytest.raises(rowmap.SourceError, match="HDF5") as caught:
        rowmap.ingest(path.parent, tmp_path / "cache")
    take, list_names = re.findall("`(.*?)`", str(caught.value))
    names = {"rowmap": rowmap, "h5py": h5py, "PATH": path, "NAME": "set/x", "CACHE": tmp_path / "c"}
    eval(list_names, names)
    assert np.array_equal(eval(take, names)["data"], rows)
