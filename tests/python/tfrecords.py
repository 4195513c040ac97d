"""A writer of TFRecord files, made from TensorFlow's definitions of the format."""

import struct


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def frame(record):
    length = struct.pack("<Q", len(record))
    return length + masked_crc(length) + record + masked_crc(record)


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def part(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def feature(values, packed=True):
    """`None` has no kind, and an empty list is one of bytes."""
    if values is None:
        return b""
    if all(isinstance(it, bytes) for it in values):
        return part(1, b"".join(part(1, it) for it in values))
    if isinstance(values[0], float):
        kind, tag, each = 2, b"\x0d", [struct.pack("<f", it) for it in values]
    else:
        kind, tag, each = 3, b"\x08", [varint(it) for it in values]
    return part(kind, part(1, b"".join(each)) if packed else b"".join(tag + it for it in each))


def example(features, sequences=None, packed=True):
    def entries(named):
        return b"".join(part(1, part(1, name.encode()) + part(2, it)) for name, it in named)

    def steps(lists):
        return b"".join(part(1, feature(it, packed)) for it in lists)

    record = part(1, entries((name, feature(it, packed)) for name, it in features.items()))
    if sequences is not None:
        record += part(2, entries((name, steps(it)) for name, it in sequences.items()))
    return record


def records(rows, **options):
    return b"".join(frame(example(row, **options)) for row in rows)
