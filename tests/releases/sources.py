"""Writes a small source in every format, and says how each is ingested.

Each function writes some rows under a name, and returns the source and the options that name its
other files. Rows from 12 on have a class that the first lack.
"""

import gzip
import io
import json
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

#: The rows of a cache, those that are appended to it, and those that take it with --like.
PARTS = {"first": range(12), "more": range(12, 16), "other": range(16, 19)}


def animal(row):
    return ["dog", "cat"][row % 2] if row < 12 else ["dog", "ant"][row % 2]


def saved(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def npy_bytes(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def grid(rows, *shape):
    size = np.prod(shape)
    return np.array([np.arange(size).reshape(shape) * (r + 1) % 251 for r in rows], np.uint8)


def picture(row, height=5, width=6):
    """Red and green say where a pixel is. Blue is a pattern that tells the filters apart."""
    y, x = np.mgrid[:height, :width]
    return np.dstack([y * 20 + row, x * 16 + row, (x * x + 3 * y + row) % 5 * 60]).astype(np.uint8)


def encoded(pixels, format="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), format)
    return file.getvalue()


def csv(name, rows):
    lines = [
        f"{r},{r / 4},{'-' if r % 5 == 2 else r * r},{['north', 'south'][r // 2 % 2]},"
        f'"note, {r}",{animal(r)}\n'
        for r in rows
    ]
    lines.insert(2, "99,1\n")
    return saved(f"{name}.csv", "id,x,y,island,note,kind\n" + "".join(lines)), {}


def european_csv(name, rows):
    text = "größe;b\n" + "".join(f"{r},5;{r * 3}\n" for r in rows)
    labels = saved(f"{name}-labels.csv", "kind\n" + "".join(f"{animal(r)}\n" for r in rows))
    return saved(f"{name}.csv.gz", gzip.compress(text.encode("latin1"), mtime=0)), dict(
        labels=labels
    )


def libsvm(name, rows):
    # Only the first rows have the index 0 and the widest, so the others need the cache's choices.
    lines = [
        f"{r % 3} qid:{r // 4} {r % 4 + (r >= 12)}:{r / 2} {9 if r < 12 else 6}:1\n" for r in rows
    ]
    return saved(f"{name}.svm", "".join(lines)), {}


def idx(name, rows):
    images = struct.pack(">4I", 0x803, len(rows), 3, 4) + grid(rows, 3, 4).tobytes()
    labels = struct.pack(">2I", 0x801, len(rows)) + bytes(r % 3 for r in rows)
    return saved(f"{name}-images", images), dict(labels=saved(f"{name}-labels", labels))


def npy(name, rows):
    labels = saved(f"{name}-labels.npy", npy_bytes(np.array([animal(r) for r in rows])))
    return saved(f"{name}.npy", npy_bytes(grid(rows, 6).astype(">i2"))), dict(labels=labels)


def zipped(name, **arrays):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for key, array in arrays.items():
            archive.writestr(zipfile.ZipInfo(f"{key}.npy"), npy_bytes(array))
    return saved(f"{name}.npz", file.getvalue()), {}


def npz(name, rows):
    return zipped(name, x=grid(rows, 2, 2), y=np.array(rows) % 3)


def scipy_npz(name, rows):
    numbers = np.array(rows, np.int32)
    ends, shape = np.arange(len(rows) + 1, dtype=np.int32), np.array([len(rows), 7])
    parts = dict(indices=numbers % 7, indptr=ends, format=np.array(b"csr"), shape=shape)
    return zipped(name, **parts, data=numbers / 2)


def records(rows):
    return [
        {
            "x": r / 8,
            "count": None if r % 5 == 1 else r,
            "tokens": list(range(r, r + r % 4)),
            "meta": {"city": ["Oslo", "Zürich"][r // 3 % 2]},
            "kind": animal(r),
        }
        for r in rows
    ]


def jsonl(name, rows):
    return saved(f"{name}.jsonl", "".join(f"{json.dumps(it)}\n" for it in records(rows))), {}


def parquet(name, rows):
    pq.write_table(pa.Table.from_pylist(records(rows)), file := io.BytesIO(), store_schema=False)
    return saved(f"{name}.parquet", file.getvalue()), {}


def arrow(name, rows):
    table = pa.table({"day": pa.array(rows, pa.date32()), "kind": [animal(r) for r in rows]})
    with pa.ipc.new_file(file := io.BytesIO(), table.schema) as writer:
        writer.write(table)
    return saved(f"{name}.arrow", file.getvalue()), {}


def cifar10(name, rows):
    saved(f"{name}/batches.meta.txt", "".join(f"class{it}\n" for it in range(10)))
    return saved(f"{name}/rows.bin", bytes([rows[1] % 10]) + grid(rows[:1], 3072).tobytes()), {}


def cifar100(name, rows):
    return saved(f"{name}.bin", bytes([rows[1], 77]) + grid(rows[:1], 3072).tobytes()), {}


def tokens(name, rows):
    return saved(f"{name}.bin", (np.array(rows) * 1000).astype("<u2").tobytes()), {}


def images(name, rows):
    for r in rows[:4]:
        saved(f"{name}/{animal(r)}/{r}.png", encoded(picture(r)))
    return name, {}


def lst(name, rows):
    for r in rows[:3]:
        saved(f"{name}/{r}.png", encoded(picture(r)))
    return saved(f"{name}/all.lst", "".join(f"{r}\t{r % 3}\t{r}.png\n" for r in rows[:3])), {}


def recordio(name, rows):
    content, index = b"", ""
    for r in rows[:6]:
        body = struct.pack("<IfQQ", 0, r % 3, r, 0) + encoded(picture(r, 12, 14))
        index += f"{r}\t{len(content)}\n"
        content += struct.pack("<II", 0xCED7230A, len(body)) + body + bytes(-len(body) % 4)
    saved(f"{name}.idx", index)
    return saved(f"{name}.rec", content), {}


def webdataset(name, rows):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for r in rows[:3]:
            members = dict(cls=animal(r).encode(), jpg=encoded(picture(r), "JPEG"), txt=b"a pet")
            for field, content in members.items():
                about = tarfile.TarInfo(f"{r}.{field}")
                about.size = len(content)
                tar.addfile(about, io.BytesIO(content))
    return saved(f"{name}.tar.gz", gzip.compress(file.getvalue(), mtime=0)), {}


CSV = dict(label="kind", categorical="island", drop="id", na="-", on_error="skip")
#: For each cache: what writes its sources, its options, and those that --like does not reuse.
FROM_FILES = {
    "csv": (csv, CSV | dict(shard_size=256), "na on_error"),
    "csv-parquet": (csv, CSV | dict(store="parquet"), "na on_error"),
    "csv-labels": (
        european_csv,
        dict(encoding="latin1", dtype="f64", header=True),
        "encoding header",
    ),
    "libsvm": (libsvm, {}, ""),
    "libsvm-parquet": (libsvm, dict(store="parquet"), ""),
    "idx": (idx, dict(transpose=True), ""),
    "npy": (npy, dict(shape=[1, 2, 3], dtype="f16", layout="chw"), "shape layout"),
    "npz": (npz, dict(label="y"), ""),
    "scipy": (scipy_npz, {}, ""),
    "jsonl": (jsonl, dict(label="kind", categorical="meta.city", store="parquet"), ""),
    "parquet": (parquet, dict(label="kind", pack=True, keep="count"), ""),
    "arrow": (arrow, dict(categorical="kind"), ""),
    "cifar10": (cifar10, dict(format="cifar10"), "format"),
    "cifar100": (cifar100, dict(format="cifar100", store="parquet"), "format"),
    "tokens": (tokens, dict(format="tokens", dtype="u16"), "format dtype"),
    "images": (images, dict(keep="path", decode=True), ""),
    "lst": (lst, dict(shape=[3, 5, 6], keep="id"), ""),
    "recordio": (recordio, {}, ""),
    "webdataset": (webdataset, {}, ""),
}


def calls():
    """Writes the sources, and yields each cache's name with a call of `ingest` for each part."""
    for name, (write, options, repeated) in FROM_FILES.items():
        parts = {}
        for part, rows in PARTS.items():
            source, own = write(f"sources/{write.__name__}/{part}", rows)
            given = options if part == "first" else {it: options[it] for it in repeated.split()}
            parts[part] = {"source": repr(source), "options": given | own}
        yield name, parts
