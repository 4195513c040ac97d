"""A zip, or a tar with --format, gives what the folder inside it gives."""

import bz2
import gzip
import io
import lzma
import os
import random
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from image_sources import column, ingest, picture, write_files, write_tar
from provenance import forget

import rowmap

PETS = {
    "dog/b.png": picture(1),
    "cat/z.png": picture(2),
    "cat-like/a.png": picture(3),
    "cat/deep/a.png": picture(4),
    "cat/deep.png": picture(5),
}


def write_zip(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in files.items() if isinstance(files, dict) else files:
            archive.writestr(name, content)
    return path


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def shards(dataset):
    return sorted(path.name for path in Path(dataset.path, "shards").iterdir())


def assert_as_unpacked(tmp_path, archive, files, **options):
    expected, _ = ingest(
        write_files(tmp_path / "unpacked", files), tmp_path / "expected", **options
    )
    dataset, said = ingest(archive, tmp_path / "cache", **options)
    assert dataset.checksum() == expected.checksum()
    assert shards(dataset) == shards(expected)
    assert dataset.info()["status"] == "fresh"
    return dataset, said


NUMBERS = np.arange(600).reshape(200, 3)
CSV = b"a,b,c\n" + b"".join(b"%d,%d,%d\n" % tuple(row) for row in NUMBERS)
TABLE = pa.table({"a": NUMBERS[:, 0], "b": [f"row {it}" for it in range(200)]})
IDX = struct.pack(">4B2I", 0, 0, 8, 2, 4, 3) + bytes(range(12))
FOLDERS = {
    "images": PETS,
    "csv": {"2.csv": CSV, "1.csv.gz": gzip.compress(CSV), "README.md": b"# Notes"},
    "parquet": {"a.parquet": saved(lambda it: pq.write_table(TABLE, it, row_group_size=50))},
    "jsonl": {"sub/a.jsonl": b'{"a": 1}\n{"a": 2}\n', "b.jsonl.xz": lzma.compress(b'{"a": 3}\n')},
    "idx": {"images-idx2-ubyte": IDX},
    "npz": {"sub/a.npz": saved(lambda it: np.savez_compressed(it, x=NUMBERS))},
    "lst": {"a.lst": b"0\t1\tdog/b.png\n1\t0\tcat/deep/../z.png\n", **PETS},
}


@pytest.mark.parametrize("format", FOLDERS)
@pytest.mark.parametrize("kind", ["zip", "tar", "tar.gz"])
def test_every_format_reads_an_archive_as_its_folder(tmp_path, kind, format):
    files, path = FOLDERS[format], tmp_path / f"data.{kind}"
    if kind == "zip":
        write_zip(path, files)
    else:
        write_tar(path, files.items(), "w:gz" if kind == "tar.gz" else "w")
    is_recognised = kind == "zip" and format != "lst"
    options = {} if is_recognised else {"format": format}
    assert_as_unpacked(tmp_path, path, files, shard_size=1000, **options)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_every_method_of_a_zip_is_read(tmp_path, method):
    assert_as_unpacked(tmp_path, write_zip(tmp_path / "download", PETS, method), PETS)


@pytest.mark.parametrize("mode", ["w:bz2", "w:xz"])
def test_every_compression_of_a_tar_is_read(tmp_path, mode):
    path = write_tar(tmp_path / "pets", PETS.items(), mode)
    assert_as_unpacked(tmp_path, path, PETS, format="images")


def patch_zip(path, method=None, flags=None, content=None):
    """Changes what both headers say of a zip's only member."""
    raw = bytearray(path.read_bytes())
    for start in (6, raw.rindex(b"PK\1\2") + 8):
        struct.pack_into("<HH", raw, start, flags or 0, method or 0)
        if content is not None:
            struct.pack_into("<I", raw, start + 8, zlib.crc32(content))
            struct.pack_into("<I", raw, start + 16, len(content))
    path.write_bytes(raw)
    return path


def test_deflate64_is_read(tmp_path):
    # One block of fixed codes: "7\n", then a copy of 50,000 bytes, which plain deflate cannot say.
    literals = "".join(f"{0x30 + byte:08b}" for byte in b"7\n")
    bits = "110" + literals + "11000101" + f"{50_000 - 3:016b}"[::-1] + "00001" + "0000000"
    packed = int(bits[::-1], 2).to_bytes(len(bits) // 8 + 1, "little")
    path = write_zip(tmp_path / "a.zip", {"a.csv": packed}, zipfile.ZIP_STORED)
    patch_zip(path, method=9, content=b"7\n" * 25_001)
    assert_as_unpacked(tmp_path, path, {"a.csv": b"7\n" * 25_001})


def test_zip64_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    path = write_zip(tmp_path / "pets.zip", PETS)
    assert b"PK\6\6" in path.read_bytes()
    assert_as_unpacked(tmp_path, path, PETS)


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: f"pets/{name}",
        lambda name: name.replace("/", "\\"),
        lambda name: f"./{name}",
        lambda name: f"../../{name}",
        lambda name: f"/{name}",
    ],
)
def test_names_are_what_unpacking_makes_of_them(tmp_path, rename):
    files = {rename(name): content for name, content in PETS.items()}
    litter = {
        "__MACOSX/pets/dog/._b.png": b"\0\5\26\7",
        ".DS_Store": b"x",
        rename("dog/._b.png"): b"",
    }
    path = write_zip(tmp_path / "pets.zip", files | litter)
    _, said = assert_as_unpacked(tmp_path, path, PETS, keep="path")
    assert not said


@pytest.mark.skipif(sys.platform != "linux", reason="it needs GNU tar")
def test_a_tars_volume_label_is_no_member(tmp_path):
    write_files(tmp_path / "pets", PETS)
    subprocess.run(["tar", "-V", "disk 1", "-czf", "a.tgz", "pets"], cwd=tmp_path, check=True)
    assert not assert_as_unpacked(tmp_path, tmp_path / "a.tgz", PETS, format="images")[1]


def test_a_name_that_is_not_utf8_is_cp437(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"cafX/a.png": picture(0), "thé/a.png": picture(1)})
    path.write_bytes(path.read_bytes().replace(b"cafX", b"caf\x82"))
    assert list(rowmap.ingest(path, tmp_path / "cache").classes) == ["café", "thé"]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_the_last_of_a_repeated_name_is_read(tmp_path):
    path = write_zip(tmp_path / "a.zip", [("dog/b.png", picture(9)), *PETS.items()])
    _, said = assert_as_unpacked(tmp_path, path, PETS)
    assert 'such as "dog/b.png"' in said


def test_links_lead_to_members_and_nowhere_else(tmp_path):
    def link(name, kind, target):
        about = tarfile.TarInfo(name)
        about.type, about.linkname = kind, target
        return about, b""

    hard, soft = tarfile.LNKTYPE, tarfile.SYMTYPE
    links = [link("dog/c.png", hard, "cat/z.png"), link("dog/d.png", soft, "../cat/deep.png")]
    path = write_tar(tmp_path / "a.tar", [*PETS.items(), *links])
    files = PETS | {"dog/c.png": PETS["cat/z.png"], "dog/d.png": PETS["cat/deep.png"]}
    assert_as_unpacked(tmp_path, path, files, format="images")
    for target in (str(tmp_path / "unpacked/dog/b.png"), "../../unpacked/dog/b.png", "e.png"):
        write_tar(path, [*PETS.items(), link("dog/e.png", soft, target)])
        with pytest.raises(rowmap.SourceError, match="e.png: .* leads to no file in its archive"):
            rowmap.ingest(path, tmp_path / "cache", format="images")


def test_paths_and_patterns_reach_into_an_archive(tmp_path):
    files = {"set/train.csv": CSV, "set/test.csv": b"a,b,c\n1,2,3\n", "set/y.txt": b"1\n" * 200}
    path = write_zip(tmp_path / "set.zip", files)
    for source in ("set/train.csv", "train.csv", "tr*.csv", "set/tr*.csv"):
        assert len(rowmap.ingest(path / source, tmp_path / "cache", labels=path / "y.txt")) == 200
    with pytest.raises(FileNotFoundError, match="archive has no such file"):
        rowmap.ingest(path / "val.csv", tmp_path / "cache")


@pytest.mark.parametrize("kind", ["zip", "tgz"])
def test_joins_find_their_files_in_archives(tmp_path, kind):
    images = {"images/a.png": picture(0), "images/b.png": picture(1)}
    folders = {
        "images": images,
        "masks": {f"masks/{it}.png": picture(ord(it), mode="L") for it in "ba"},
        "yolo": images | {"labels/a.txt": b"1 0.5 0.5 0.2 0.2\n", "labels/b.txt": b""},
        "table": images | {"y.csv": b"file,y\nimages/b.png,1\nimages/a.png,0\n"},
    }
    (keys := tmp_path / "keys.csv").write_text("file,y\nb.png,1\na.png,0\n")

    def checksums(at, **options):
        joins = [
            (at["images"], {"labels": keys, **options}),
            (at["images"], {"masks": at["masks"], **options}),
            (at["yolo"], options),
            (at["table"] / "y.csv", {"files": "file"}),
            (keys, {"files": "file", "root": at["images"]}),
        ]
        datasets = [
            ingest(it, tempfile.mkdtemp(dir=tmp_path) + "/c", **how)[0] for it, how in joins
        ]
        assert all(it.info()["status"] == "fresh" for it in datasets) and "boxes" in datasets[2][0]
        return [it.checksum() for it in datasets]

    unpacked, packed = {}, {}
    for name, files in folders.items():
        folder, packed[name] = write_files(tmp_path / name, files), tmp_path / f"{name}.{kind}"
        unpacked[name] = folder / name if name in ("images", "masks") else folder
        write_zip(packed[name], files) if kind == "zip" else write_tar(
            packed[name], files.items(), "w:gz"
        )
    assert checksums(packed, format="images") == checksums(unpacked)


def test_archives_in_a_folder_are_opened_only_if_it_has_nothing_else(tmp_path):
    cats = saved(lambda it: write_zip(it, {"1.png": picture(1)}))
    dogs = saved(lambda it: write_zip(it, {"1.png": picture(2), "2.png": picture(3)}))
    classes = {"cat.zip": cats, "dog.zip": dogs}
    for source in (write_files(tmp_path / "zips", classes), write_zip(tmp_path / "a.zip", classes)):
        dataset = rowmap.ingest(source, tmp_path / "cache")
        assert list(dataset.classes) == ["cat", "dog"] and column(dataset, "label") == [0, 1, 1]
    folder = write_files(tmp_path / "both", {"a.csv": CSV})
    write_zip(folder / "a.zip", {"a.csv": CSV})
    dataset, said = ingest(folder, tmp_path / "cache")
    assert len(dataset) == 200 and "a.zip" in said


def test_zips_that_are_formats_of_their_own_stay_files(tmp_path):
    arrays = saved(lambda it: np.savez(it, x=NUMBERS, y=NUMBERS))
    for name in ("a.npz", "a.zip"):
        path = write_files(tmp_path, {name: arrays}) / name
        assert len(rowmap.ingest(path, tmp_path / "cache")["y"]) == 200
    assert len(rowmap.ingest(path, tmp_path / "cache", format="npy")) == 400
    model = write_zip(tmp_path / "a.pt", {"a/data.pkl": b"\x80\2", "a/version": b"3\n"})
    with pytest.raises(rowmap.SourceError, match="a.pt: its format is not recognised"):
        rowmap.ingest(model, tmp_path / "cache")
    (tmp_path / "a.bin").write_bytes(b"PK\3\4" + bytes(96))
    assert len(rowmap.ingest(tmp_path / "a.bin", tmp_path / "cache", format="tokens", dtype="u16"))


def test_a_zip_of_a_cache_is_refused(tmp_path, read):
    path = shutil.make_archive(tmp_path / "a", "zip", read(CSV).path)
    with pytest.raises(rowmap.SourceError, match="holds a cache"):
        rowmap.ingest(path, tmp_path / "cache")


def test_damage_is_refused_by_name(tmp_path):
    def refusal(path, **options):
        with pytest.raises(rowmap.SourceError) as caught:
            rowmap.ingest(path, tmp_path / "cache", **options)
        return str(caught.value)

    def stored(files):
        return write_zip(tmp_path / "a.zip", files, zipfile.ZIP_STORED)

    assert "a.csv: it is encrypted" in refusal(patch_zip(stored({"a.csv": CSV}), flags=1))
    assert "method that rowmap lacks" in refusal(patch_zip(stored({"a.csv": CSV}), method=98))
    assert "both a file and a folder" in refusal(stored({"a": CSV, "a/b": CSV}))
    assert "over 256 parts" in refusal(stored({"a/" * 300 + "b": CSV}))
    assert "holds no files" in refusal(stored({}))
    path = stored({"a.csv": CSV})
    path.write_bytes(path.read_bytes()[:-30])
    assert "cut short" in refusal(path)
    path.write_bytes(bytes(range(200)))
    assert "piece of a split one" in refusal(path)
    for head in (b"7z\xbc\xaf'\x1c", b"Rar!\x1a\7"):
        path.write_bytes(head + bytes(99))
        assert "7z or RAR archive" in refusal(path)
    # The second is large enough to be cut into parts, and the damage is in the first of them.
    for array in (NUMBERS, np.zeros((600, 1000))):
        path = stored({"sub/": b"", "sub/a.npy": saved(lambda it, array=array: np.save(it, array))})
        raw = bytearray(path.read_bytes())
        raw[1000] ^= 1
        path.write_bytes(raw)
        assert "does not match the checksum" in refusal(path, shard_size=1 << 20)
    whole = write_tar(tmp_path / "a.tgz", PETS.items(), "w:gz").read_bytes()
    for raw, problem in [
        (whole[:-100], "cut short"),
        (whole[:-8] + bytes(8), "checksum"),
        (gzip.decompress(whole)[:2700], "cut short"),
    ]:
        (tmp_path / "a.tgz").write_bytes(raw)
        assert problem in refusal(tmp_path / "a.tgz", format="images")


def test_a_damaged_image_is_one_bad_row(tmp_path):
    path = write_zip(tmp_path / "a.zip", PETS, zipfile.ZIP_STORED)
    raw = bytearray(path.read_bytes())
    raw[raw.index(PETS["cat/z.png"]) + 100] ^= 1
    path.write_bytes(raw)
    dataset, said = ingest(path, tmp_path / "cache", on_error="skip")
    assert len(dataset) == 4 and "cat/z.png" in said


def bytes_read():
    if not os.path.exists("/proc/self/io"):
        pytest.skip("this system does not count a process's reads")
    return int(Path("/proc/self/io").read_text().split()[1])


def test_a_shuffled_gzipped_tar_is_read_a_few_times_and_not_once_a_member(tmp_path):
    noise = random.Random(0)
    files = {
        f"{it % 3}/{it}.pgm": b"P5 300 300 255\n" + noise.randbytes(90_000) for it in range(250)
    }
    whole = write_tar(tmp_path / "a.tar", noise.sample([*files.items()], 250)).read_bytes()
    # Two streams, as `cat` and parallel compressors write them, and bsdtar's padding.
    path = tmp_path / "a.tgz"
    path.write_bytes(
        gzip.compress(whole[:999_999], 0) + gzip.compress(whole[999_999:], 0) + bytes(99)
    )
    before = bytes_read()
    dataset = rowmap.ingest(path, tmp_path / "cache", format="images", shard_size=2 << 20)
    assert bytes_read() - before < 8 * len(whole)
    assert column(dataset, "data") == [files[name] for name in sorted(files)]


def status(cache):
    return rowmap.open(cache).info()


@pytest.mark.parametrize("kind", ["images", "csv", "member"])
def test_an_unchanged_compressed_tar_is_fresh_without_being_read(tmp_path, kind):
    filler = {"set/.filler": random.Random(0).randbytes(3 << 20)}
    files = {f"set/{name}": content for name, content in PETS.items()}
    if kind != "images":
        files = {os.fsdecode(b"set/\xff.csv"): CSV, "set/a.csv": CSV}
    path = write_tar(tmp_path / "a.tgz", (filler | files).items(), "w:gz")
    source, options = (path / "a.csv", {}) if kind == "member" else (path, {"format": kind})
    cache = tmp_path / "cache"
    rowmap.ingest(source, cache, **options)
    before = bytes_read()
    assert rowmap.ingest(source, cache, **options).info()["status"] == "fresh"
    assert bytes_read() - before < 1 << 20
    # Other options read the members where the record says that they are.
    expected = rowmap.open(cache).checksum()
    assert rowmap.ingest(source, cache, shard_size=999, **options).checksum() == expected
    # Here they lie elsewhere, and one has other bytes.
    files["set/dog/b.png" if kind == "images" else "set/a.csv"] += b"1,2,3\n"
    write_tar(path, (files | filler).items(), "w:gz")
    assert "has changed" in status(cache)["reason"]
    expected = rowmap.ingest(source, tmp_path / "new", **options).checksum()
    assert rowmap.ingest(source, cache, **options).checksum() == expected


def test_freshness_and_appends_go_by_the_members(tmp_path):
    path, cache = write_zip(tmp_path / "a.zip", {"1.csv": CSV}), tmp_path / "cache"
    rowmap.ingest(path, cache)
    # Large members have no digest on record.
    forget(cache, "digest")
    write_zip(path, {"1.csv": CSV}, zipfile.ZIP_STORED)
    assert status(cache)["status"] == "fresh"
    write_zip(path, {"1.csv": CSV.replace(b"597", b"111")})
    assert "1.csv has changed" in status(cache)["reason"]
    write_zip(path, {"1.csv": CSV, "2.csv": b"a,b,c\n1,2,3\n"})
    assert "2.csv is new" in status(cache)["reason"]
    for _ in range(2):
        assert len(ingest(path, cache, append=True)[0]) == 201
    assert status(cache)["status"] == "fresh"
    path = path.rename(tmp_path / "b.zip")
    assert len(ingest(path, cache, append=True)[0]) == 201


def test_an_append_does_not_know_an_undated_member_by_its_size(tmp_path):
    def append(files):
        path = write_tar(tmp_path / "a.tar", files.items())
        return len(ingest(path, tmp_path / "cache", format="csv", append=True)[0])

    assert append({"1.csv": CSV}) == 200
    assert append({"1.csv": CSV, "2.csv": CSV[:-1]}) == 400
    # Large members have no digest on record.
    forget(tmp_path / "cache", "digest")
    assert append({"1.csv": CSV.replace(b"597", b"111")}) == 600


@pytest.mark.parametrize("kind", ["zip", "tgz"])
def test_parts_run_elsewhere_and_shards_are_repaired_after_a_move(tmp_path, kind):
    (folder := tmp_path / "here").mkdir()
    path = folder / f"a.{kind}"
    write_zip(path, PETS) if kind == "zip" else write_tar(path, PETS.items(), "w:gz")
    options = {"format": "images", "shard_size": 10_000}
    plan = rowmap._native.Ingest([path], folder / "cache", rowmap._options.native_options(options))
    run = "import sys, rowmap; [rowmap._native.run_part(it) for it in sys.argv[1:]]"
    assert len(plan.parts()) > 1
    subprocess.run([sys.executable, "-c", run, *plan.parts()], check=True)
    assert not plan.parts()
    plan.commit()
    folder = folder.rename(tmp_path / "there")
    assert status(folder / "cache")["status"] == "fresh"
    next((folder / "cache/shards").iterdir()).unlink()
    rowmap.repair(folder / "cache")
    dataset = rowmap.open(folder / "cache")
    assert sorted(column(dataset, "data")) == sorted(PETS.values())
    with pytest.raises(rowmap.Error, match="source"):
        dataset.export(folder / path.name, format="parquet")


def test_an_ingest_leaves_no_archive_open(tmp_path):
    path = write_tar(tmp_path / "a.tgz", PETS.items(), "w:gz")
    rowmap.ingest(path, tmp_path / "cache", format="images").info()
    assert path not in [it.resolve() for it in Path("/dev/fd").iterdir()]


def test_a_tar_of_class_folders_is_a_webdataset_with_a_warning(tmp_path):
    path = write_tar(tmp_path / "a.tar", PETS.items())
    dataset, said = ingest(path, tmp_path / "cache")
    assert "__key__" in dataset[0] and "--format images" in said
    assert list(rowmap.ingest(path, tmp_path / "cache", format="images").classes)
    labelled = [
        (f"{it}/a.{end}", content)
        for it in "01"
        for end, content in [("png", picture(0)), ("cls", b"1")]
    ]
    assert not ingest(write_tar(path, labelled), tmp_path / "cache")[1]


def sparse_tar(tmp_path, *flags):
    folder = write_files(tmp_path / "in", {"a.txt": b"one", "b.txt": b"two", "c.txt": b"three"})
    with open(folder / "b.npy", "wb") as file:
        # More holes than a GNU header has room for.
        for at in range(30):
            file.seek(at << 16)
            file.write(b"x")
    names = sorted(os.listdir(folder))
    subprocess.run(["tar", "-C", folder, *flags, "-cf", tmp_path / "a.tar", *names], check=True)
    return tmp_path / "a.tar"


@pytest.mark.skipif(sys.platform != "linux", reason="it needs GNU tar")
@pytest.mark.parametrize(
    "flags",
    [
        ["--format=gnu"],
        *(["--format=pax", f"--sparse-version={it}"] for it in ["0.0", "0.1", "1.0"]),
    ],
)
def test_a_sparse_member_is_refused(tmp_path, flags):
    path, cache = sparse_tar(tmp_path, "--sparse", *flags), tmp_path / "cache"
    with pytest.raises(rowmap.SourceError, match='"b.npy": the tar holds it as a sparse file'):
        rowmap.ingest(path, cache)
    with pytest.raises(rowmap.SourceError, match="b.npy: the tar holds it as a sparse file"):
        rowmap.ingest(path / "b.npy", cache)
    assert column(ingest(path, cache, on_error="skip")[0], "txt") == ["one", "three"]
    forget(cache, "rules")
    assert "sparse member" in status(cache)["reason"]
    assert len(ingest(sparse_tar(tmp_path, flags[0]), cache)[0][1]["npy"]) == (29 << 16) + 1
    forget(cache, "rules")
    assert status(cache)["status"] == "fresh"


@pytest.mark.parametrize(("compress", "extension"), [(bz2.compress, "bz2"), (lzma.compress, "xz")])
def test_bzip2_and_xz_are_undone(tmp_path, compress, extension):
    tar = write_tar(tmp_path / "a.tar", [("a.txt", b"one"), ("b.txt", b"two")]).read_bytes()
    plain = {"a.csv": CSV, "a.svm": b"1 1:2\n0 2:3\n", "a-idx2-ubyte": IDX, "a.tar": tar}
    for name, content in plain.items():
        streams = compress(b"") + compress(content[:9]) + compress(content[9:])
        write_files(tmp_path, {name: content, f"{name}.{extension}": streams})
        expected, _ = ingest(tmp_path / name, tmp_path / "plain")
        path = tmp_path / f"{name}.{extension}"
        assert ingest(path, tmp_path / "cache")[0].checksum() == expected.checksum()
        flipped = streams[:-25] + bytes([streams[-25] ^ 1]) + streams[-24:]
        for damaged in (streams[:-5], flipped):
            path.write_bytes(damaged)
            with pytest.raises(rowmap.SourceError, match="copy or download it again"):
                rowmap.ingest(path, tmp_path / "cache")


def test_an_xz_dictionary_has_a_limit(tmp_path, read):
    raw = bytearray(lzma.compress(CSV))
    raw[16] = 38
    raw[20:24] = struct.pack("<I", zlib.crc32(raw[12:20]))
    with pytest.raises(rowmap.SourceError, match="limit of 256 MiB"):
        read(bytes(raw))


def test_release_1_passed_over_xz_in_a_folder(tmp_path):
    rowmap.ingest(write_files(tmp_path / "in", FOLDERS["jsonl"]), tmp_path / "cache")
    forget(tmp_path / "cache", "rules")
    assert "bzip2 or xz" in status(tmp_path / "cache")["reason"]
