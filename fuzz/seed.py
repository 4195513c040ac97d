"""Writes each fuzz target's first inputs into fuzz/corpus. It needs the tests' Python packages.

If ROWMAP_CORPUS names a folder of real files, small pieces of those are added.
"""

import bz2
import gzip
import io
import itertools
import json
import lzma
import os
import struct
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse
from PIL import Image

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests/python"))
from image_sources import frames, payload, picture, write_tar  # noqa: E402
from odd_jpegs import odd_jpegs  # noqa: E402
from tfrecords import example, frame  # noqa: E402

#: First bytes, which choose options.
CHOICES = [0, 1, 4, 7, 9, 14, 21, 39, 69, 135]
#: The JPEG target's first bytes: options, then a crop's left, top, width and height.
CROPS = [bytes([0, 0, 0, 255, 255]), bytes([1, 150, 200, 90, 120])]
#: The most bytes that are taken from a real file.
PIECE = 4000


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def caches():
    folders = [(0, "format-1/kinds-"), (16, "nested/")]
    for (bit, store), (bits, start) in itertools.product(enumerate(["arrow", "parquet"]), folders):
        choice, cache = bit + bits, HERE.parent / f"tests/golden/{start}{store}"
        index = (cache / "rowmap.index").read_bytes().splitlines()[1]
        entry = json.loads(index)["shards"][0]
        shard = (cache / f"shards/{entry['name']}.{store}").read_bytes()
        sidecar = (cache / f"meta/{entry['sidecar']}.sidecar").read_bytes()
        head = sidecar[: 4 * (len(shard) // -4096)]
        for target, content in [("index", index), ("sidecar", head), ("shard", shard)]:
            yield from ((target, bytes([choice + more]) + content) for more in (0, 2, 14))


def sources():
    numbers = np.arange(24).reshape(4, 3, 2)
    for code, dtype in [(8, "u1"), (11, ">i2"), (13, ">f4")]:
        yield "idx", struct.pack(">4B3I", 0, 0, code, 3, 4, 3, 2) + numbers.astype(dtype).tobytes()
    yield "idx", gzip.compress(b"\0\0\x08\1\0\0\0\2ab")
    records = np.zeros(3, [("a", "<i4"), ("b", "<f8", 2), ("c", "U2")])
    words = np.array(["cat", "dog"])
    for array in [numbers, numbers.astype(">f2").T, numbers > 5, records, words]:
        yield "npy", saved(lambda file, array=array: np.save(file, array))
    yield "npz", saved(lambda file: np.savez(file, x=numbers, y=np.arange(4)))
    yield "npz", saved(lambda file: np.savez_compressed(file, x=numbers))
    matrix = scipy.sparse.csr_array(np.eye(3))
    yield "npz", saved(lambda file: scipy.sparse.save_npz(file, matrix, compressed=False))
    yield "cifar10", b"\3" + bytes(3072)
    yield "tokens", struct.pack("<3i1012x4H", 20240520, 1, 4, 1, 2, 3, 4)
    yield "tokens", bytes(range(8))
    lists = struct.pack("<QB2Q3i6q", 1, 8, 3, 3, 1, 2, 1, 0, 2, 6, 0, 2, 3)
    yield "megatron", b"MMIDIDX\0\0" + lists + b"BIN:" + bytes(range(8))

    yield "csv", b'a,b,"c d",y\n1,2.5,"x,""y""\nz",cat\n-3,NA,,dog\n4,1e3,w,cat\n'
    yield "csv", "\ufeffTitle\r\n\r\na;b;y\r\n1,5;2;0\r\n;;\r\n3;1.000,5;1\r\n".encode()
    yield "csv", b"# note\n 1  2.\t3\n4 5 6\n7 8 inf\n"
    yield "csv", "when\tok\n2024-01-02\ttrue\n2024-01-03\tFALSE\n".encode("utf-16")
    yield "dialect", b'a::b, c\n"1"::2.5::"x::""y""\nz", 3\n"2"::NA:: "w" , 4\n'
    yield "text", b"One, two.\r\nThree.\r\n \r\n\nFour\rfive\n" * 20
    head = b"% note\n@relation r\n@attribute 'a b' real\n"
    head += b"@attribute s string\n@attribute y {b,'a\\''}\n"
    yield "arff", head + b"@data\n1,'x\\n',b, {2}\n? y ? % more\n{0 3, 2 'a\\''}\n"
    yield "libsvm", b"# Column indices are zero-based\n1 1:2\n"
    yield "libsvm", b"# note\n+1 1:0.5 3:2 # more\n-1 2:1e-3\n1\n"
    yield "libsvm", b"1,2 qid:3 0:1 8:2\n3 qid:4 5:1 2:7\n"
    rows = [
        {"a": 1, "b": "é\n", "c": [1, 2], "d": {"e": True, "f": [[0.5, 1], [2, 3]]}, "y": "cat"},
        {"a": None, "b": "", "c": [], "d": {"e": False, "f": [[4, 5], [6, 7]]}, "y": "dog"},
    ]
    yield "jsonl", "\n".join(map(json.dumps, rows * 2)).encode()
    yield "jsonl", json.dumps(rows).encode()
    yield "jsonl", json.dumps(rows * 2, indent=1).encode()
    yield "jsonl", json.dumps({"version": 1, "data": rows}).encode()
    turns = [{"role": "a", "args": {"n": 1}}, {"role": None, "args": {"m": [2.5, "x", 2**70]}}]
    chats = [{"x": 1, "chat": turns, "shape": [[1], [2, 3]]}, {"x": "one", "chat": turns[:1]}]
    yield "jsonl", "\n".join(map(json.dumps, chats)).encode()
    table = pa.Table.from_pylist(rows)
    tags = pa.array([[("k", ["a", None])], None], pa.map_(pa.string(), pa.list_(pa.string())))
    table = table.append_column("tags", tags)
    yield "parquet", saved(lambda file: pq.write_table(table, file, compression="none"))
    for writer in (pa.ipc.new_file, pa.ipc.new_stream):
        with writer(sink := io.BytesIO(), table.schema) as file:
            file.write(table)
        yield "arrow", sink.getvalue()

    grey, png = b"P5 2 2 255\nabcd", picture(0, 2, 3)
    yield "images", grey
    yield "images", b"P6\n# note\n1 2\n65535\nabcdefghijkl"
    yield (
        "images",
        b"P7\nWIDTH 1\nHEIGHT 2\nDEPTH 2\nMAXVAL 9\nTUPLTYPE GRAYSCALE_ALPHA\nENDHDR\nabcd",
    )
    yield from (("images", picture(0, 5, 4, kind)) for kind in ["PNG", "JPEG", "BMP", "GIF"])
    first = frames(payload(1, grey))
    split = frames(payload([1, 2], b"P5 2 4 255 \n" + struct.pack("<I", 0xCED7230A) * 2))
    yield "recordio", first + frames(payload(2, png)) + b"IDX:0\t0\n1\t%d\n" % len(first)
    yield "recordio", split * 2
    yield "recordio", frames(payload([2, 3], b"")) + first + frames(payload([1, 2], b""))
    yield "lst", b"0\t1\ta.pgm\n1\t2.5\ta.pgm\r\n"
    yield "lst", b"7 1 2 a.pgm\n8 3 4 5 a.pgm\n"
    members = [("a.pgm", grey), ("a.cls", b"1"), ("b.pgm", grey), ("b.cls", b"2")]
    others = [
        ("d/a.json", b'{"x": 1}'),
        ("d/a.txt.gz", gzip.compress(b"hi")),
        ("e" * 99 + ".txt", b""),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for listed in (members, others):
            tar = write_tar(Path(folder, "tar"), listed).read_bytes()
            yield "webdataset", tar[: len(tar.rstrip(b"\0")) + 1536]


def containers():
    """Archives, compressions and TFRecord."""
    files = [
        ("top/a/1.pgm", b"P5 2 1 255 ab"),
        ("top/b/2.pgm", b"P5 1 1 255 c"),
        ("top/a.csv", b"1,2\n"),
    ]
    for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        with zipfile.ZipFile(sink := io.BytesIO(), "w", method) as archive:
            for name, content in files:
                archive.writestr(zipfile.ZipInfo(name), content, method)
        yield "zip", sink.getvalue()
    with tempfile.TemporaryDirectory() as folder:
        tar = write_tar(Path(folder, "tar"), files).read_bytes()[:4096]
    for compress in (gzip.compress, bytes, bz2.compress, lzma.compress):
        yield "tar", compress(tar)
    yield from (("csv", compress(b"1,2\n") * 2) for compress in (bz2.compress, lzma.compress))
    features = {"a": [1], "b": [0.5, 2.0], "c": [b"x"], "d": [b"y", b"z"]}
    examples = [example(features), example({"a": [-3]}, {"e": [[1], [2, 3]]}, packed=False)]
    yield "tfrecord", b"~".join(examples)
    yield "tfrecord", zlib.compress(b"".join(map(frame, examples)))


def manifests():
    """In the order of the target's first byte."""
    part = "part-0-tid-1-.parquet"
    actions = [
        {"protocol": {"minReaderVersion": 3, "readerFeatures": ["deletionVectors"]}},
        {"metaData": {"partitionColumns": ["k"], "configuration": {"delta.appendOnly": "true"}}},
        {"add": {"path": part.replace("-", "%2D"), "deletionVector": None}},
        {"remove": {"path": "old.parquet"}},
    ]
    checkpoint = pa.table({"add": [{"path": part}, None], "sidecar": [None, {"path": "a"}]})
    snapshot = {"snapshot-id": 1, "summary": {"operation": "append", "total-data-files": "1"}}
    contents = [
        "\n".join(map(json.dumps, actions)).encode(),
        saved(lambda file: pq.write_table(checkpoint, file, compression="none")),
        json.dumps({"_data_files": [{"filename": "a.arrow"}]}).encode(),
        json.dumps({"current-snapshot-id": 1, "snapshots": [snapshot]}).encode(),
        json.dumps({"added": [], "removed": [part]}).encode(),
        b"v1\n" + json.dumps({"path": f"file:/out/{part}"}).encode(),
    ]
    return [("manifests", bytes([choice]) + it) for choice, it in enumerate(contents)]


def annotations():
    """For an image `a.pgm` of 4 × 4."""
    image = {"id": 1, "file_name": "a.pgm", "width": 4, "height": 4}
    box = {"image_id": 1, "category_id": 5, "bbox": [1, 0.5, 2, 3], "iscrowd": 1}
    coco = {"images": [image], "annotations": [box], "categories": [{"id": 5, "name": "kite"}]}
    yield "coco", json.dumps(coco).encode()
    yield "yolo", b"0 0.5 0.5 0.2 0.4\r\n1 0.1 0.1 0.9 0.2 0.5 1\n"
    yield "yaml", b"path: &p ..\nnames:\n  0: cat\n  1: 'dog'\nval: *p\n"
    yield "yaml", b"kpt_shape: [2, 3]\nnames: [cat, dog]\n"
    ids = Image.fromarray(np.arange(16, dtype=np.uint8).reshape(4, 4))
    kinds = [("P", it) for it in ("PNG", "GIF", "BMP", "TIFF")]
    for mode, kind in [*kinds, ("1", "PNG"), ("I;16", "PNG"), ("RGB", "PNG")]:
        ids.convert(mode).save(sink := io.BytesIO(), kind)
        yield "mask", sink.getvalue()


def written():
    """The codecs and layouts of pyarrow and Pillow."""
    table = pa.table(
        {
            "a": pa.array([1, None, 3], pa.int16()),
            "b": pa.array(["x", "y", "x"]).dictionary_encode(),
            "c": pa.array([[1, 2]] * 3, pa.list_(pa.float32(), 2)),
            "d": pa.array([b"ab", b"", b"c"], pa.large_binary()),
            "e": pa.array([1, 2, 3], pa.timestamp("ms")),
        }
    )
    for codec, version in zip(["snappy", "zstd", "gzip", "brotli", "lz4"], itertools.cycle("12")):
        options = {"compression": codec, "data_page_version": f"{version}.0"}
        pq.write_table(table, sink := io.BytesIO(), **options)
        yield "parquet", sink.getvalue()
    for codec in [None, "lz4", "zstd"]:
        options = pa.ipc.IpcWriteOptions(compression=codec)
        with pa.ipc.new_stream(sink := io.BytesIO(), table.schema, options=options) as file:
            file.write(table)
        yield "arrow", sink.getvalue()
    image = Image.open(io.BytesIO(picture(0, 9, 7)))
    for mode, kind, options in [
        ("RGBA", "WEBP", {"lossless": True}),
        ("RGB", "WEBP", {}),
        ("P", "BMP", {}),
        ("CMYK", "TIFF", {}),
        ("P", "TIFF", {"compression": "packbits"}),
        ("RGB", "TIFF", {"compression": "tiff_lzw"}),
        ("LA", "TIFF", {"compression": "tiff_adobe_deflate"}),
        ("RGB", "TIFF", {"compression": "jpeg"}),
        ("1", "TIFF", {"compression": "group4"}),
    ]:
        image.convert(mode).save(sink := io.BytesIO(), kind, **options)
        yield "images", sink.getvalue()


def jpegs(image):
    """Each kind of JPEG that Pillow writes, and each relabelled as a kind that it does not."""
    exif = Image.Exif()
    exif[0x0112] = 6
    kinds = [("L", 0), ("RGB", 0), ("RGB", 1), ("RGB", 2), ("CMYK", 0), ("CMYK", 2)]
    for (mode, subsampling), options in itertools.product(
        kinds,
        [
            {},
            {"optimize": True, "restart_marker_blocks": 2, "exif": exif, "comment": "note"},
            {"progressive": True},
            {"progressive": True, "restart_marker_rows": 1, "icc_profile": b"profile"},
        ],
    ):
        image.convert(mode).save(sink := io.BytesIO(), "JPEG", subsampling=subsampling, **options)
        yield (file := sink.getvalue())
        # Arithmetic coding, which decodes any bits.
        yield file.replace(b"\xff\xc0", b"\xff\xc9").replace(b"\xff\xc2", b"\xff\xca")
        if not options:
            # Lossless coding, and 12 bits.
            yield file.replace(b"\xff\xc0", b"\xff\xc3").replace(b"\0\x3f\0", b"\1\0\0")
            yield file.replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c")


def real(corpus):
    """Small files whole, the first lines or records of large ones, and shrunken photos."""
    pictures = dict.fromkeys(["png", "bmp", "gif", "tiff", "webp"], "images")
    for path in sorted(path for path in corpus.glob("*/**/*") if path.is_file()):
        folder, content = path.relative_to(corpus).parts[0], path.read_bytes()
        target = {".npz": "npz", ".lst": "lst"}.get(path.suffix, pictures.get(folder, folder))
        if ".json" in path.suffixes or not (HERE / "kept" / target).exists():
            continue
        if len(content) <= PIECE or (target in ("arrow", "parquet") and len(content) <= 2 * PIECE):
            yield target, content
            continue
        if path.suffix in (".gz", ".tgz"):
            content = gzip.decompress(content)
        if target in ("csv", "jsonl", "libsvm", "lst"):
            yield target, b"".join(content[:PIECE].splitlines(keepends=True)[:-1][:6])
        elif target == "idx":
            start = 4 + 4 * content[3]
            row = (len(content) - start) // int.from_bytes(content[4:8], "big")
            yield target, content[:4] + struct.pack(">I", 2) + content[8 : start + 2 * row]
        elif target == "recordio":
            yield target, content[: 8 + (int.from_bytes(content[4:7], "little") + 3) // 4 * 4]
        elif target == "webdataset":
            yield target, content[:4096]
    for path, size in zip(
        sorted(corpus.glob("photos/*/*.jpg")), [(33, 18), (70, 50)], strict=False
    ):
        yield from (("jpeg", file) for file in jpegs(Image.open(path).resize(size)))


if __name__ == "__main__":
    files = [*written(), *(("jpeg", it) for it in jpegs(Image.open(io.BytesIO(picture(0, 17, 9)))))]
    files += [("jpeg", it) for it in odd_jpegs().values()]
    if "ROWMAP_CORPUS" in os.environ:
        files += real(Path(os.environ["ROWMAP_CORPUS"]))
    seeds = [*caches(), *manifests()]
    seeds += [
        (name, bytes([choice]) + it)
        for name, it in [*sources(), *containers(), *annotations()]
        for choice in CHOICES
    ]
    for (name, content), choice in zip(files, itertools.cycle(CHOICES)):
        seeds += [(name, it + content) for it in (CROPS if name == "jpeg" else [bytes([choice])])]
    for number, (target, content) in enumerate(seeds):
        (HERE / "corpus" / target).mkdir(parents=True, exist_ok=True)
        (HERE / "corpus" / target / f"seed-{number}").write_bytes(content)
