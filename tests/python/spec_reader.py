"""A reader of aligned caches and their orders, from format-spec.md alone. It imports no rowmap."""

import itertools
import json
import math
import struct
import zlib

import numpy as np
from blake3 import blake3

MASK = 2**64 - 1
G = 0x9E3779B97F4A7C15


def dtype_of(name):
    return {"bool": "?", "bf16": "<u2"}.get(name) or f"<{name[0]}{int(name[1:]) // 8}"


def read_index(cache):
    first, body, digest = (cache / "rowmap.index").read_bytes().splitlines(keepends=True)
    assert first == b"rowmap index 1\n"
    assert blake3(first + body).hexdigest() == digest.decode().strip()
    return json.loads(body)


def chunks(cache, entry, width):
    """Each chunk's rows, and each column's four buffers."""
    shard = (cache / "shards" / f"{entry['name']}.arrow").read_bytes()
    sidecar = (cache / "meta" / f"{entry['sidecar']}.sidecar").read_bytes()
    magic, block, columns, count, length = struct.unpack_from("<8sIIQQ", sidecar)
    end = 64 + count * (8 + 72 * columns)
    assert (magic, columns, length) == (b"ROWMAPSC", width, len(shard))
    assert blake3(shard).hexdigest(16) == entry["name"]
    assert blake3(sidecar[:end]).hexdigest(16) == entry["sidecar"]
    assert blake3(sidecar[end:]).digest() == sidecar[32:64]
    crcs = [zlib.crc32(shard[at : at + block]) for at in range(0, length, block)]
    assert np.frombuffer(sidecar[end:], "<u4").tolist() == crcs
    for words in np.frombuffer(sidecar[64:end], "<u8").reshape(count, -1):
        extents = words[1:].reshape(columns, 9)[:, 1:].reshape(columns, 4, 2).tolist()
        assert all(start % 64 == 0 for column in extents for start, _ in column)
        yield int(words[0]), [[shard[at : at + n] for at, n in column] for column in extents]


def cells(column, rows, validity, offsets, values, indices):
    kind = column["kind"]
    shape = [] if kind == "sparse" else column["shape"]
    items = np.frombuffer(values, dtype_of(column["dtype"])).reshape(-1, *shape)
    ends = np.frombuffer(offsets, "<i8")
    for row in range(rows):
        if validity and not validity[row // 8] >> row % 8 & 1:
            yield None
        elif kind == "tensor":
            yield items[row]
        else:
            span = slice(ends[row], ends[row + 1])
            yield {
                "ragged": lambda span: items[span],
                "sparse": lambda span: (np.frombuffer(indices, "<i4")[span], items[span]),
                "text": lambda span: values[span].decode(),
                "bytes": lambda span: values[span],
            }[kind](span)


def read(cache):
    """Each column's list of rows."""
    index = read_index(cache)
    table = {column["name"]: [] for column in index["columns"]}
    for entry in index["shards"]:
        for rows, buffers in chunks(cache, entry, len(table)):
            for column, own in zip(index["columns"], buffers, strict=True):
                table[column["name"]].extend(cells(column, rows, *own))
    return table


def mix_bits(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


class Stream:
    def __init__(self, purpose, *words):
        self.state = mix_bits(purpose)
        for word in words:
            self.state = mix_bits((self.state + G) & MASK ^ word)

    def next(self):
        self.state = (self.state + G) & MASK
        return mix_bits(self.state)

    def below(self, n):
        return self.next() * n >> 64

    def unit(self):
        return (self.next() >> 11) / 2**53


def permutation(n, stream):
    height = max(16, math.isqrt(n - 1) + 1)
    width = max(16, -(-n // height))
    keys = [stream.next() >> 32 for _ in range(8)]

    def f(x, key, side):
        x = (x ^ key) * 0x85EBCA6B % 2**32
        return (x ^ x >> 15) * 0xC2B2AE35 % 2**32 * side >> 32

    def image(v):
        high, low = divmod(v, width)
        for i in (0, 2, 4, 6):
            high = (high + f(low, keys[i], height)) % height
            low = (low + f(high, keys[i + 1], width)) % width
        return high * width + low

    def walk(v):
        while (v := image(v)) >= n:
            pass
        return v

    return walk


def shuffled(n, p, seed, epoch):
    return permutation(n, Stream(1, seed, epoch))(p)


def weighted(n, p, seed, epoch, weights):
    total = list(itertools.accumulate(map(float, weights)))
    last = max(row for row in range(n) if weights[row])
    target = Stream(6, seed, epoch, p).unit() * total[last]
    return next((row for row in range(n) if total[row] > target), last)


def block(n, p, seed, epoch, block_rows, window):
    blocks = n // block_rows
    hands = max(1, min(window, blocks))
    windows = max(1, blocks // hands)
    w = min(p // block_rows // hands, windows - 1)
    start = w * hands * block_rows
    size = ((n if w == windows - 1 else start + hands * block_rows) - start) // hands
    (turn, hand), at = divmod(p - start, hands), p
    if turn < size:
        shifts = Stream(3, seed, epoch, w, 1)
        shift = [shifts.below(size) for _ in range(hand + 1)][-1]
        drawn = permutation(size, Stream(3, seed, epoch, w, 0))(turn)
        at = start + hand * size + (drawn + shift) % size
    if at < blocks * block_rows:
        moved = permutation(blocks, Stream(2, seed, epoch))(at // block_rows)
        at = moved * block_rows + at % block_rows
    return (at + Stream(4, seed, epoch).below(n)) % n


def batches(last, n, world_size, batch_size, start, rank):
    """One rank's batches of positions."""
    for s in range(start, n, world_size * batch_size):
        own = [p for p in range(s, s + world_size * batch_size) if p % world_size == rank]
        if n - s < world_size * batch_size:
            kept, real = own[: math.ceil((n - s) / world_size)], [p for p in own if p < n]
            own = {"drop": [], "keep": kept, "pad": own, "exact": real}[last]
        if own:
            yield own


def apportion(n, shares):
    sums = list(itertools.accumulate(shares))
    return np.diff([0] + [math.floor(part / sums[-1] * n + 0.5) for part in sums]).tolist()


def split(labels, fractions, seed):
    parts, dealt = [[] for _ in fractions], 0
    for c, label in enumerate(sorted(set(labels))):
        rows = [row for row, own in enumerate(labels) if own == label]
        dealt += len(rows)
        due = apportion(dealt, fractions)
        ends = np.cumsum([max(0, d - len(part)) for d, part in zip(due, parts, strict=True)])
        rank = permutation(len(rows), Stream(5, seed, c))
        for j, row in enumerate(rows):
            parts[np.searchsorted(ends, rank(j), side="right")].append(row)
    return [sorted(part) for part in parts]


def mix(sizes, proportions, i):
    """The row, numbered through all the datasets."""
    pairs = zip(sizes, proportions, strict=True)
    left = max(math.ceil(n * sum(proportions) / share - 1e-6) for n, share in pairs)
    while any(share < n for n, share in zip(sizes, apportion(left, proportions), strict=True)):
        left += 1
    for d, (n, share) in enumerate(zip(sizes, apportion(left, proportions), strict=True)):
        before = i * share // left
        if (i + 1) * share // left > before:
            late = before - (share - share % n)
            return sum(sizes[:d]) + (before % n if late < 0 else late * n // (share % n))
        i, left = i - before, left - share
