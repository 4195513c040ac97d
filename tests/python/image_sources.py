"""Writers of small image sources, made from the formats' descriptions."""

import io
import struct
import tarfile
import warnings

import numpy as np
from PIL import Image

import rowmap

MAGIC = struct.pack("<I", 0xCED7230A)


def picture(seed, height=6, width=9, format="PNG", mode="RGB"):
    """An image file of noise."""
    noise = np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(noise).convert(mode).save(file, format)
    return file.getvalue()


def pixels(file, mode=None):
    image = Image.open(io.BytesIO(file))
    return np.asarray(image.convert(mode) if mode else image)


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def payload(label, image, id=0):
    """A RecordIO image record, with one label or a list of them."""
    if np.ndim(label) == 0:
        return struct.pack("<IfQQ", 0, label, id, 0) + image
    return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, id, 0, *label) + image


def frames(payload):
    """A record as frames, cut at each aligned magic number."""
    cuts = [at for at in range(0, len(payload), 4) if payload[at : at + 4] == MAGIC]
    starts, ends = [0, *(at + 4 for at in cuts)], [*cuts, len(payload)]
    flags = [1, *[2] * (len(cuts) - 1), 3] if cuts else [0]
    parts = [payload[start:end] for start, end in zip(starts, ends, strict=True)]
    return b"".join(
        MAGIC + struct.pack("<I", flag << 29 | len(part)) + part + bytes(-len(part) % 4)
        for flag, part in zip(flags, parts, strict=True)
    )


def write_rec(path, payloads, index=False):
    """Writes records, and returns where each begins and the last ends."""
    records = [frames(it) for it in payloads]
    offsets = np.cumsum([0, *map(len, records)]).tolist()
    path.write_bytes(b"".join(records))
    if index:
        lines = (f"{key}\t{offset}\n" for key, offset in enumerate(offsets[:-1]))
        path.with_suffix(".idx").write_text("".join(lines))
    return offsets


def write_tar(path, members, mode="w", format=tarfile.PAX_FORMAT):
    with tarfile.open(path, mode, format=format) as tar:
        for name, content in members:
            about = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
            about.size = len(content)
            tar.addfile(about, io.BytesIO(content))
    return path


def ingest(source, cache, **options):
    """The dataset, and its warnings as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dataset = rowmap.ingest(source, cache, **options)
    return dataset, "\n".join(str(warning.message) for warning in caught)


def column(dataset, name):
    """A column's rows as plain lists, numbers, text or bytes."""
    return [it.tolist() if hasattr(it, "tolist") else it for it in dataset[name]]


def skipped(dataset):
    return dataset.info()["ingests"][0]["skipped_rows"]
