"""The speed and peak memory of ingest from each container and lesser format, at two sizes."""

from __future__ import annotations

import bz2
import io
import json
import lzma
import struct
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import DATA, figure, ingest_apart, main

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from tfrecords import records  # noqa: E402

#: A source is one block of about a megabyte, repeated this many times, and then ten times as often.
BLOCKS = 30
NUMBERS = np.random.default_rng(0).integers(0, 1000, (8000, 32)).tolist()
SENTENCES = [" ".join(f"w{it}" for it in row) for row in NUMBERS[:6000]]

Write = Callable[[Path, int], object]


def repeated(block: bytes, start: bytes = b"", end: bytes = b"") -> Write:
    return lambda path, blocks: path.write_bytes(start + block * blocks + end)


def delimited(delimiter: str) -> bytes:
    return "".join(delimiter.join(map(str, row)) + "\n" for row in NUMBERS).encode()


def json_rows(row: Callable[[str], object], separator: str) -> bytes:
    return "".join(json.dumps(row(it)) + separator for it in SENTENCES).encode()


def write_zip(path: Path, blocks: int) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("rows.csv", delimited(",") * blocks)


def write_images(path: Path, blocks: int) -> None:
    """A class folder for each block."""
    image = b"P5 256 256 255\n" + np.random.default_rng(0).bytes(256 * 256)
    with tarfile.open(path, "w:gz", compresslevel=0) as archive:
        for number in range(16 * blocks):
            member = tarfile.TarInfo(f"{number // 16:03}/{number:05}.pgm")
            member.size = len(image)
            archive.addfile(member, io.BytesIO(image))


def write_megatron(path: Path, blocks: int) -> None:
    documents, length = 1000 * blocks, 500
    np.ones(documents * length, "<u2").tofile(path.with_suffix(".bin"))
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, documents, documents + 1)
    starts = np.arange(documents + 1, dtype="<i8")
    arrays = np.full(documents, length, "<i4"), starts[:-1] * 2 * length, starts
    path.write_bytes(header + b"".join(map(bytes, arrays)))


def sources() -> dict[str, tuple[str, Write, dict[str, Any]]]:
    """Each source's file name, its writer, and its options."""
    items = json_rows(lambda text: {"text": text}, ",\n")
    chats = json_rows(lambda text: {"messages": [{"role": "user", "content": text}]}, "\n")
    lines = "".join(f"{it}\n" for it in SENTENCES).encode()
    arff = "@relation r\n" + "".join(f"@attribute x{it} numeric\n" for it in range(32)) + "@data\n"
    examples = records([{"tokens": row} for row in NUMBERS])
    return {
        "a JSON array": ("rows.json", repeated(items, b"[", b'{"text": ""}]'), {}),
        "chats in JSON Lines": ("rows.jsonl", repeated(chats), {}),
        "lines of text": ("rows.txt", repeated(lines), {"format": "text"}),
        "ARFF": ("rows.arff", repeated(delimited(","), arff.encode()), {}),
        "text delimited by `::`": ("rows.dat", repeated(delimited("::")), {"delimiter": "::"}),
        "TFRecord": ("rows.tfrecord", repeated(examples), {}),
        "Megatron's tokens": ("rows.idx", write_megatron, {}),
        "CSV in bzip2": ("rows.csv.bz2", repeated(bz2.compress(delimited(","))), {}),
        "CSV in xz": ("rows.csv.xz", repeated(lzma.compress(delimited(","))), {}),
        "CSV in a zip": ("rows.zip", write_zip, {}),
        "class folders in a gzipped tar": ("images.tgz", write_images, {"format": "images"}),
    }


def tenfold() -> None:
    def ingest(name: str, write: Write, options: dict[str, Any], blocks: int) -> list[float]:
        """Its megabytes on disk, seconds, and peak MiB."""
        with tempfile.TemporaryDirectory(dir=DATA) as folder:
            write(Path(folder, name), blocks)
            size = sum(path.stat().st_size for path in Path(folder).iterdir())
            return [size / 1e6, *ingest_apart(Path(folder, name), Path(folder, "cache"), **options)]

    for title, source in sources().items():
        (_, _, before), (size, seconds, peak) = (ingest(*source, BLOCKS * it) for it in (1, 10))
        detail = f"{before:.0f} MiB, then {peak:.0f} MiB for {size:.0f} MB in {seconds:.1f} s"
        figure(f"Peak memory at ten times the size: {title}", peak / before, 1.5, detail)


if __name__ == "__main__":
    main({"tenfold": tenfold})
