"""JPEGs that bend the standard, or use its rare corners, and still hold all their pixels."""

import re
import struct

from imagery import encoded, noise
from PIL import Image

START, END = b"\xff\xd8", b"\xff\xd9"
SOF, DHT, SOS, DQT, DRI, APP0, COM = 0xC0, 0xC4, 0xDA, 0xDB, 0xDD, 0xE0, 0xFE


def jpeg(mode="RGB", size=(43, 29), **options):
    image = Image.fromarray(noise(6, 8, 3)).resize(size, Image.BICUBIC)
    return encoded(image.convert(mode), "JPEG", **options)


def segment(marker, body, length=None):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2 if length is None else length) + body


def split(file):
    """A list of each segment's marker, body, and the coded data that follows it."""
    parts, rest = [], file[2:]
    while rest != END:
        body_end = 2 + int.from_bytes(rest[2:4], "big")
        end = body_end + re.search(rb"\xff[^\0\xd0-\xd7]", rest[body_end:]).start()
        parts.append((rest[1], rest[4:body_end], rest[body_end:end]))
        rest = rest[end:]
    return parts


def rewritten(file, marker, change):
    """The file with `change(body, coded)` in the place of each segment of one kind."""
    parts = (change(*it) if m == marker else segment(m, it[0]) + it[1] for m, *it in split(file))
    return START + b"".join(parts) + END


def before(file, marker, extra):
    return rewritten(file, marker, lambda body, coded: extra + segment(marker, body) + coded)


INSERTS = {
    "a comment of no bytes": segment(COM, b""),
    "a comment of length 0": segment(COM, b"", 0),
    "a comment of length 1": segment(COM, b"", 1),
    **{
        f"APP{n} of length {it}": segment(APP0 + n, b"", it)
        for n in (0, 1, 2, 13, 14, 15)
        for it in (0, 2)
    },
    "no quantisation table": segment(DQT, b""),
    "no Huffman table": segment(DHT, b""),
    "a Huffman table with no codes": segment(DHT, b"\x13" + bytes(16)),
    "an impossible Huffman table that no scan uses": segment(DHT, b"\x13\5" + bytes(15) + b"abcde"),
    "a number of lines": segment(0xDC, b"\0\x1d"),
    "a number of lines of length 0": segment(0xDC, b"", 0),
    "a restart marker": b"\xff\xd3",
    "fill bytes": b"\xff" * 5,
    "junk": b"junk\0\0",
    "a stuffed byte": b"\xff\0",
    "an end marker in a comment": segment(COM, END + START),
    "a broken EXIF": segment(APP0 + 1, b"Exif\0\0II*\0\xff\xff\xff\x7f"),
    "a broken colour profile": segment(APP0 + 2, b"ICC_PROFILE\0\x09\2abc"),
}


def variants(file):
    """Odd forms of one file."""
    for name, extra in INSERTS.items():
        yield f"{name} before the tables", before(file, DQT, extra)
        yield f"{name} before each scan", before(file, SOS, extra)
        yield f"{name} before the end", file[:-2] + extra + END
    yield "zeros after the end", file + bytes(100)
    yield "a second image after the end", file + jpeg("L")
    yield "half a segment after the end", file + b"\xff\xe1\x40\0abc"
    yield "no JFIF segment", rewritten(file, APP0, lambda *_: b"")
    yield "two quantisation tables", before(file, DQT, segment(DQT, b"\0" + b"\7" * 64))


def sequential_variants(file):
    """Odd forms that only a file with one scan and the standard's Huffman tables may take."""
    yield "no Huffman tables, as in MJPEG", rewritten(file, DHT, lambda *_: b"")
    yield "zeros for the end marker", file[:-2] + bytes(16)
    yield (
        "zeros for the spectral range",
        rewritten(file, SOS, lambda body, coded: segment(SOS, body[:-3] + bytes(3)) + coded),
    )


def progressive_variants(file):
    def scan(body, coded):
        is_dc, tables = body[-3] == 0, body[2]
        return segment(SOS, body[:2] + bytes([tables | (9 if is_dc else 0x90)]) + body[3:]) + coded

    yield "an unused table that does not exist", rewritten(file, SOS, scan)


def with_restarts(file, change):
    def scan(body, coded):
        return segment(SOS, body) + re.sub(rb"\xff[\xd0-\xd7]", lambda it: change(it[0]), coded)

    return rewritten(file, SOS, scan)


def restart_variants(file):
    yield "fill bytes before restarts", with_restarts(file, lambda it: b"\xff\xff" + it)
    yield "junk before restarts", with_restarts(file, lambda it: b"junk" * 5 + it)
    yield "misnumbered restarts", with_restarts(file, lambda it: bytes([0xFF, it[1] ^ 4]))
    yield (
        "each restart after the one before",
        with_restarts(file, lambda it: bytes([0xFF, 0xD0 + (it[1] - 1) % 8]) + it),
    )


def laid_out(factors, scans=None, ids=b"\1\2\3\4"):
    """A file with these sampling factors, and with these components in each scan.

    Its blocks are a grey file's. All components use the same tables, so any of them fits anywhere.
    """
    grey = Image.fromarray(noise(72, 72) // 8 + 112)
    file = encoded(grey, "JPEG")
    frame = struct.pack(">BHHB", 8, 29, 43, len(factors))
    frame += b"".join(bytes([ids[n], it, 0]) for n, it in enumerate(factors))

    def scan(components):
        selectors = b"".join(bytes([ids[it], 0]) for it in components)
        return segment(SOS, bytes([len(components)]) + selectors + b"\0\x3f\0")

    scans = scans or [range(len(factors))]
    file = rewritten(file, SOS, lambda _, coded: b"".join(scan(it) + coded for it in scans))
    return rewritten(file, SOF, lambda *_: segment(SOF, frame))


def odd_jpegs():
    """Each file, by a name that says what is odd about it."""
    files = {}
    kinds = {
        "colour": {},
        "grey": {"mode": "L"},
        "CMYK": {"mode": "CMYK"},
        "progressive": {"progressive": True},
    }
    for kind, options in kinds.items():
        file = jpeg(**options)
        forms = [*variants(file), *restart_variants(jpeg(**options, restart_marker_blocks=2))]
        forms += sequential_variants(file) if kind != "progressive" else progressive_variants(file)
        files |= {f"{kind}: {name}": it for name, it in forms}
    samplings = "12 22 44 41,11,11 12,11,11 14,11,11 31,11,11 32,11,11 42,11,11 24,11,11 22,21,12"
    samplings += (
        " 22,22,11 21,21,21 12,12,12 11,22,22 11,21,11 11,11,22 41,21,11 22,11,11,22 11,21,12,11"
    )
    for sampling in samplings.split():
        factors = [int(it, 16) for it in sampling.split(",")]
        files[f"sampling {sampling}"] = laid_out(factors)
    for scans in ([[0], [1], [2]], [[2], [0], [1]], [[0], [1, 2]], [[0, 1], [2]]):
        for factors in ([0x11] * 3, [0x22, 0x11, 0x11]):
            files[f"scans {scans} of {factors}"] = laid_out(factors, scans)
    for ids in (b"\0\1\2", b"\1\1\1", b"\0\0\0", b"RGB", b"\3\2\1"):
        for factors in ([0x21, 0x11, 0x11], [0x12, 0x11, 0x11], [0x11, 0x21, 0x11]):
            files[f"components {factors} named {ids}"] = laid_out(factors, ids=ids)
    return files
