"""A reader of aligned caches and their orders, from format-spec.md alone. It imports no rowmap."""

import collections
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


def read_index(cache, file="rowmap.index"):
    first, body, digest = (cache / file).read_bytes().splitlines(keepends=True)
    assert first == b"rowmap index 1\n"
    assert blake3(first + body).hexdigest() == digest.decode().strip()
    return json.loads(body)


def chunks(cache, entry, kinds):
    """Each chunk's rows, and each column's four buffers; for a nested one, its tree too."""
    shard = (cache / "shards" / f"{entry['name']}.arrow").read_bytes()
    sidecar = (cache / "meta" / f"{entry['sidecar']}.sidecar").read_bytes()
    magic, block, columns, count, length = struct.unpack_from("<8sIIQQ", sidecar)
    end = chunks_end = 64 + count * (8 + 72 * columns)
    trees = {}
    for number in (at for at, kind in enumerate(kinds) if kind == "nested"):
        (size,) = struct.unpack_from("<Q", sidecar, end)
        kind = json.loads(sidecar[end + 8 : end + 8 + size])
        arrays = np.frombuffer(sidecar, "<u8", count * node_count(kind) * 9, end + 8 + size)
        trees[number] = kind, arrays.reshape(count, -1, 9).tolist()
        end += 8 + size + arrays.nbytes
    assert (magic, columns, length) == (b"ROWMAPSC", len(kinds), len(shard))
    assert blake3(shard).hexdigest(16) == entry["name"]
    assert blake3(sidecar[:end]).hexdigest(16) == entry["sidecar"]
    assert blake3(sidecar[end:]).digest() == sidecar[32:64]
    crcs = [zlib.crc32(shard[at : at + block]) for at in range(0, length, block)]
    assert np.frombuffer(sidecar[end:], "<u4").tolist() == crcs
    for chunk, words in enumerate(np.frombuffer(sidecar[64:chunks_end], "<u8").reshape(count, -1)):
        extents = words[1:].reshape(columns, 9)[:, 1:].reshape(columns, 4, 2).tolist()
        assert all(start % 64 == 0 for column in extents for start, _ in column)
        buffers = [[shard[at : at + n] for at, n in column] for column in extents]
        for number, (kind, arrays) in trees.items():
            buffers[number].append((kind, arrays[chunk]))
        yield int(words[0]), buffers


def parts(kind):
    """A nested type's name, its argument, and the types of its children."""
    ((name, argument),) = kind.items() if isinstance(kind, dict) else [(kind, None)]
    if name == "map":
        pair = zip(["key", "value"], argument, strict=True)
        return name, argument, [{"struct": [dict(name=n, type=t, optional=False) for n, t in pair]}]
    if name == "struct":
        return name, argument, [member["type"] for member in argument]
    return name, argument, [argument] if name == "list" else []


def node_count(kind):
    return 1 + sum(map(node_count, parts(kind)[2]))


class Encoded(bytes):
    """A value that has no plain form in Python, as the checksum encodes it."""


class Pairs(list):
    """A map."""


NULL = object()


def entries(kind, arrays, region):
    """The entries of the next array, with `NULL` for Arrow's null."""
    name, argument, children = parts(kind)
    count, *words = next(arrays)
    validity, offsets, values = (region[words[at] :][: words[at + 1]] for at in (0, 2, 4))
    inner = [entries(child, arrays, region) for child in children]
    ends = np.frombuffer(offsets, "<i4" if name == "map" else "<i8")

    def bit(bits, at):
        return bits[at // 8] >> at % 8 & 1 == 1

    def member(about, value):
        is_absent = about["optional"] and (not about["nullable"] or about["type"] == "json")
        return [] if value is NULL and is_absent else [(about["name"], or_none(value))]

    def entry(at):
        if name == "null" or (validity and not bit(validity, at)):
            return NULL
        if name == "struct":
            each = zip(argument, inner, strict=True)
            return dict(it for about, own in each for it in member(about, own[at]))
        if len(ends):
            found = (inner[0] if inner else values)[ends[at] : ends[at + 1]]
            return {
                "list": lambda: [or_none(it) for it in found],
                "map": lambda: Pairs((it["key"], it["value"]) for it in found),
                "text": lambda: found.decode(),
                "json": lambda: json.loads(found),
                "bytes": lambda: found,
            }[name]()
        if argument == "bool":
            return bit(values, at)
        if name in ("number", "numeric"):
            number = np.frombuffer(values, dtype_of(argument or "f64"))[at].item()
            return int(number) if name == "numeric" and number.is_integer() else number
        if name == "decimal":
            return Encoded(b"\5" + values[16 * at :][:16] + bytes(argument[1:]))
        narrow = name == "date" or (name, argument) == ("time", "ms")
        ticks = struct.pack("<q", np.frombuffer(values, "<i4" if narrow else "<i8")[at])
        unit, *zone = argument if name == "timestamp" else [argument]
        tag = 8 + ["date", "time", "timestamp", "duration"].index(name)
        unit = bytes([["ms", "us", "ns"].index(unit)] if unit else [])
        return Encoded(bytes([tag]) + ticks + unit + b"".join(run(it or "") for it in zone))

    return [entry(at) for at in range(count)]


def or_none(value):
    return None if value is NULL else value


def run(content):
    content = content.encode() if isinstance(content, str) else content
    return struct.pack("<I", len(content)) + content


def encode(value):
    if value is None or isinstance(value, Encoded):
        return value or b"\0"
    if isinstance(value, bool):
        return bytes([1, value])
    if isinstance(value, int):
        fits = -(2**63) <= value < 2**63
        return b"\2" + struct.pack("<q", value) if fits else b"\3" + run(str(value))
    if isinstance(value, float):
        return b"\4" + (struct.pack("<d", value) if value == value else bytes(6) + b"\xf8\x7f")
    if isinstance(value, str | bytes):
        return bytes([6 + isinstance(value, bytes)]) + run(value)
    if isinstance(value, dict):
        tag, each = 13, [run(name) + encode(it) for name, it in value.items()]
    elif isinstance(value, Pairs):
        tag, each = 14, [encode(key) + encode(it) for key, it in value]
    else:
        tag, each = 12, map(encode, value)
    return struct.pack("<BI", tag, len(value)) + run(b"".join(each))


def nested_digest(rows):
    """The checksum of a nested column that has no class names."""
    names = b"".join(struct.pack("<Q", len(it)) + it for it in (b"nested", b"u8"))
    digest = blake3(names + struct.pack("<4Q", 0, 0, 0, len(rows)))
    for group in (rows[at : at + 1024] for at in range(0, len(rows), 1024)):
        values = [b"" if row is None else encode(row) for row in group]
        lengths = b"".join(struct.pack("<Q", len(it)) for it in values)
        for stream in bytes(row is None for row in group), lengths, b"", b"".join(values):
            digest.update(blake3(stream).digest())
    return digest.hexdigest()


def cells(column, rows, validity, offsets, values, indices, tree=None):
    kind = column["kind"]
    if tree:
        yield from map(or_none, entries(tree[0], iter(tree[1]), values))
        return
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


def read_shards(cache, columns, entries):
    table = {column["name"]: [] for column in columns}
    for entry in entries:
        for rows, buffers in chunks(cache, entry, [it["kind"] for it in columns]):
            for column, own in zip(columns, buffers, strict=True):
                table[column["name"]].extend(cells(column, rows, *own))
    return table


def read_group(cache, group, count):
    """The columns that a cache of `count` rows has from a group."""
    places = []
    for placed in group["shards"]:
        ((how, at),) = placed["at"].items()
        if how == "from":
            places.extend(range(at, at + placed["shard"]["rows"]))
        else:
            column = dict(name="row", kind="tensor", dtype="u64", shape=[])
            places.extend(map(int, read_shards(cache, [column], [at])["row"]))
    assert len(set(places)) == len(places) and ("null" in group) == (len(places) < count)
    if "null" in group:
        null = read_shards(cache, group["columns"], [group["null"]])
        assert all(rows == [None] for rows in null.values())
    stored = read_shards(cache, group["columns"], [it["shard"] for it in group["shards"]])
    by_row = {name: dict(zip(places, rows, strict=True)) for name, rows in stored.items()}
    names = [name for name in stored if name not in group.get("dropped", [])]
    return {name: [by_row[name].get(row) for row in range(count)] for name in names}


def read(cache, file="rowmap.index"):
    """Each column's list of rows."""
    index = read_index(cache, file)
    table = read_shards(cache, index["columns"], index["shards"])
    for group in index.get("groups", []):
        assert "added-columns" in index["features"]["write"]
        table.update(read_group(cache, group, index["rows"]))
    return table


def read_tag(cache, name):
    """Each column's list of the rows that a tag names."""
    index = read_index(cache)
    assert "tags" in index["features"]["write"]
    [tag] = [it for it in index["tags"] if it["name"] == name]

    def named(key, extension):
        content = (cache / "meta" / f"{tag[key]}.{extension}").read_bytes()
        assert blake3(content).hexdigest(16) == tag[key]
        return content

    version = json.loads(named("index", "index").splitlines()[1])
    assert version.get("identity", tag["index"]) == tag["identity"] and "tags" not in version
    rows = range(tag["start"], tag["start"] + tag["rows"])
    if "list" in tag:
        rows = np.frombuffer(named("list", "rows"), "<u4" if version["rows"] < 2**32 else "<u8")
    assert len(rows) == tag["rows"]
    table = read(cache, f"meta/{tag['index']}.index")
    return {column: [values[row] for row in rows] for column, values in table.items()}


def read_vocabulary(cache, field):
    content = (cache / "meta" / f"{field['vocabulary']}.vocabulary").read_bytes()
    assert (blake3(content).hexdigest()[:32], len(content)) == (field["vocabulary"], field["bytes"])
    magic, count, *ends = struct.unpack_from(f"<8sQ{field['values']}Q", content)
    assert (magic, count) == (b"ROWMAPVO", field["values"])
    text = content[16 + 8 * count :]
    return [text[start:end].decode() for start, end in itertools.pairwise([0, *ends])]


def murmur3(content):
    def rotate(x, by):
        return (x << by | x >> 32 - by) % 2**32

    def scramble(some):
        word = int.from_bytes(some, "little")
        return rotate(word * 0xCC9E2D51 % 2**32, 15) * 0x1B873593 % 2**32

    h, whole = 0, len(content) // 4 * 4
    for at in range(0, whole, 4):
        h = (rotate(h ^ scramble(content[at : at + 4]), 13) * 5 + 0xE6546B64) % 2**32
    h ^= scramble(content[whole:]) ^ len(content)
    h = (h ^ h >> 16) * 0x85EBCA6B % 2**32
    h = (h ^ h >> 13) * 0xC2B2AE35 % 2**32
    return h ^ h >> 16


def hashed_id(value, buckets):
    return 1 + murmur3(value.encode()) % buckets if value else 0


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


def in_window(n, p, seed, epoch, block_rows, window):
    """What O4 and O4a share. `moved` is None for a position that fills no turn."""
    blocks = n // block_rows
    hands = max(1, min(window, blocks))
    windows = max(1, blocks // hands)
    w = min(p // block_rows // hands, windows - 1)
    start = w * hands * block_rows
    size = ((n if w == windows - 1 else start + hands * block_rows) - start) // hands
    (turn, hand), moved = divmod(p - start, hands), None
    if turn < size:
        shifts = Stream(3, seed, epoch, w, 1)
        shift = [shifts.below(size) for _ in range(hand + 1)][-1]
        drawn = permutation(size, Stream(3, seed, epoch, w, 0))(turn)
        moved = (drawn + shift) % size
    return hands, hand, start, size, moved


def block(n, p, seed, epoch, block_rows, window):
    _, hand, start, size, moved = in_window(n, p, seed, epoch, block_rows, window)
    blocks, at = n // block_rows, p if moved is None else start + hand * size + moved
    if at < blocks * block_rows:
        moved = permutation(blocks, Stream(2, seed, epoch))(at // block_rows)
        at = moved * block_rows + at % block_rows
    return (at + Stream(4, seed, epoch).below(n)) % n


def sticky(n, p, seed, epoch, block_rows, window):
    hands, hand, start, _, moved = in_window(n, p, seed, epoch, block_rows, window)
    t = p // hands if moved is None else start // hands + moved

    def nth(count, below, *key):
        stream = Stream(*key)
        return [stream.below(below) for _ in range(count + 1)][-1]

    edges = [k * n // hands for k in range(hands + 1)]
    rows = n // hands + (hand < n % hands)
    alike = [k for k in range(hands) if edges[k + 1] - edges[k] == rows]
    kind, number = (0, hand) if hand < n % hands else (1, hand - n % hands)
    home = alike[permutation(len(alike), Stream(13, seed, kind))(number)]

    run = 8 * block_rows
    full = n // hands // run
    short = rows - full * run
    slot = permutation(full + 1, Stream(14, seed, epoch, 0))
    j, i = slot(t // run), t % run
    if j == full and i >= short:
        j = slot(full)
    stripe = home if j == full else (home + nth(j, hands, 13, seed, 2)) % hands
    length = short if j == full else run
    first = nth(stripe, full + 1, 13, seed, 3)
    begin = edges[stripe + (j < first)] + (j - first) * run
    return begin + (i + nth(hand, length, 14, seed, epoch, 1)) % length


def batches(last, n, world_size, batch_size, start, rank):
    """One rank's batches of positions."""
    for s in range(start, n, world_size * batch_size):
        own = [p for p in range(s, s + world_size * batch_size) if p % world_size == rank]
        if n - s < world_size * batch_size:
            kept, real = own[: math.ceil((n - s) / world_size)], [p for p in own if p < n]
            own = {"drop": [], "keep": kept, "pad": own, "exact": real}[last]
        if own:
            yield own


class Grouped:
    """Rules L1 to L7. `order` holds the row at each position, and `blocks` is B and `window`."""

    def __init__(self, lengths, order, world_size=1, batch_size=1, last="keep", **given):
        self.n, self.ranks, self.last = len(order), world_size, last
        self.round, self.given = world_size * batch_size, given
        self.length = [lengths[row] for row in order]
        self.counts = collections.Counter(map(self.capacity, lengths))
        self.shares = sum(-(-rows * 2**32 // c) for c, rows in self.counts.items())

    def capacity(self, length):
        if "max_tokens" not in self.given:
            return 1
        padded = length + -length % self.given.get("multiple_of", 1)
        padded = min(padded, self.given.get("max_length", 2**32 - 1))
        return self.given["max_tokens"] // max(padded, self.given.get("min_length", 1))

    def reach(self, start, end):
        end += (start - end) % self.round
        return self.n if end + self.round > self.n else end

    def pools(self, start):
        size = 128 * self.round
        if "max_tokens" in self.given and self.n:
            size *= 2 * max(1, self.n * 2**32 // self.shares)
        while start < self.n:
            limit = self.n
            if "blocks" in self.given:
                rows, window = self.given["blocks"]
                span = rows * max(1, min(window, self.n // rows))
                limit = (start // span + 1) * span if start // span + 1 < self.n // span else limit
            end = self.reach(start, start + size if limit - start >= 2 * size else limit)
            yield range(start, end)
            start = end

    def fill(self, positions, drop):
        """The steps that a pool needs, and its remainder."""
        whole = len(positions) - len(positions) % self.round
        ordered = sorted(
            positions, key=lambda p: (drop and p in positions[whole:], -self.length[p], p)
        )
        steps, left = [], ordered[:whole]
        while left:
            size = self.capacity(self.length[left[0]]) * self.round
            steps.append(left[:size])
            left = left[size:]
        return steps, ordered[whole:]

    def given_steps(self):
        """Each pool's steps in an unbroken epoch, by its start."""
        pools = list(self.pools(0))
        steps = {pool[0]: len(self.fill(pool, self.last == "drop")[0]) for pool in pools}
        total = self.n // self.round
        if len(pools) == 1:
            total = len(self.fill(pools[0], False)[0])
        elif "max_tokens" in self.given:
            pairs = itertools.pairwise(sorted(self.counts))
            loss = sum(-((a - b) * 2**32 // b) for a, b in pairs)
            enough = (-(-self.shares // self.round) + len(pools) * loss) // 2**32 + len(pools)
            total = min(total, enough)
        for pool in itertools.cycle(pools):
            if sum(steps.values()) == total:
                break
            steps[pool[0]] += steps[pool[0]] < len(pool) // self.round
        return steps

    def cut(self, start, positions, count=0):
        steps, remainder = self.fill(positions, self.last == "drop")
        while len(steps) < count:
            at = steps.index(max(steps, key=len))
            half = len(steps[at]) // self.round // 2 * self.round
            steps[at : at + 1] = steps[at][:half], steps[at][half:]
        if steps and "keys" in self.given:
            image = permutation(len(steps), Stream(8, *self.given["keys"], start))
            steps = [steps[image(i)] for i in range(len(steps))]
        return steps + [remainder] * bool(remainder)

    def steps(self, start=0, left=()):
        """Each step's positions, and what it leaves of its pool. `left` is cut again first."""
        pools, counts = [], self.given_steps()
        if left:
            end = self.reach(start, start + len(left))
            pools.append(self.cut(start, [*sorted(left), *range(start + len(left), end)]))
            start = end
        pools += [self.cut(it[0], it, counts.get(it[0], 0)) for it in self.pools(start)]
        return [(step, sum(it[at + 1 :], [])) for it in pools for at, step in enumerate(it)]

    def batch(self, step, rank):
        """One rank's positions in a step, filler included."""
        size = max(len(step), self.round) // self.ranks
        dealt = batches(self.last, len(step), self.ranks, size, 0, rank)
        return [step[p % len(step)] for own in dealt for p in own]


def mixture_tree(weights):
    """A subtree is its share, and then a source's name or a pair of subtrees."""
    names = sorted((name for name in weights if weights[name] > 0), key=str.encode)
    largest = max(weights.values())
    waiting = [(max(1, math.floor(weights[it] / largest * 2**44 + 0.5)), it) for it in names]
    rest = None
    while waiting:
        waiting.sort(key=lambda subtree: subtree[0])
        a = waiting.pop(0)
        if waiting and waiting[0][0] <= 1 << (a[0] - 1).bit_length():
            b = waiting.pop(0)
            waiting.append((a[0] + b[0], a, b))
        else:
            rest = a if rest is None else (rest[0] + a[0], rest, a)
    return rest


def mixture_counts(tree, n):
    """How many of the first n positions each source has."""
    if len(tree) == 2:
        return {tree[1]: n}
    share, first, second = tree
    taken = (n * (first[0] * 2**64 // share) + 2**63) >> 64
    return mixture_counts(first, taken) | mixture_counts(second, n - taken)


def mixture(sizes, weights, p, seed, start=0, given=None, **blocks):
    """The source and row at position p, if each source had `given` so many rows at `start`."""
    tree = mixture_tree(weights)
    then, before, after = (mixture_counts(tree, n) for n in (start, p, p + 1))
    (name,) = [name for name in after if after[name] > before[name]]
    epoch, at = divmod((given or {}).get(name, 0) + before[name] - then[name], sizes[name])
    own_seed = Stream(9, seed, *name.encode()).next()
    return name, (block if blocks else shuffled)(sizes[name], at, own_seed, epoch, **blocks)


def mixture_positions(world_size, batch_size, start, rank, seed):
    turn, step = divmod(start // (world_size * batch_size), world_size)
    shift = permutation(world_size, Stream(10, seed, turn))(step)
    first = start + (rank + shift) % world_size * batch_size
    return range(first, first + batch_size)


def apportion(n, shares):
    sums = list(itertools.accumulate(shares))
    return np.diff([0] + [math.floor(part / sums[-1] * n + 0.5) for part in sums]).tolist()


def split(labels, fractions, seed, shuffle=True):
    parts, dealt = [[] for _ in fractions], 0
    for c, label in enumerate(sorted(set(labels))):
        rows = [row for row, own in enumerate(labels) if own == label]
        dealt += len(rows)
        due = apportion(dealt, fractions)
        ends = np.cumsum([max(0, d - len(part)) for d, part in zip(due, parts, strict=True)])
        rank = permutation(len(rows), Stream(5, seed, c)) if shuffle else int
        for j, row in enumerate(rows):
            parts[np.searchsorted(ends, rank(j), side="right")].append(row)
    return [sorted(part) for part in parts]


def rows_by_value(values):
    return [[row for row, it in enumerate(values) if it == value] for value in sorted(set(values))]


def group_split(groups, labels, fractions, seed):
    random, due = Stream(12, seed), apportion(len(groups), fractions)
    parts = [[] for _ in fractions]

    def cost(rows, part):
        ours, theirs, total = [labels[it] for it in rows], [labels[it] for it in part], 0.0
        for c in sorted(set(ours)):
            total += ours.count(c) * (2 * theirs.count(c) + ours.count(c)) / labels.count(c) ** 2
        return total

    weighed = [(cost(rows, []) * (1 + random.unit()), rows) for rows in rows_by_value(groups)]
    for _, rows in sorted(weighed, key=lambda it: -it[0]):
        offers = [
            (cost(rows, part) / fractions[p], len(part) / fractions[p], p)
            for p, part in enumerate(parts)
            if len(part) < due[p]
        ]
        parts[min(offers)[2]] += rows
    return [sorted(part) for part in parts]


def cut(groups, fractions):
    n = len(groups)
    places = [at for at in range(n, -1, -1) if at in (0, n) or groups[at - 1] != groups[at]]
    ends = np.cumsum(apportion(n, fractions))
    ends = [min(places, key=lambda at, end=end: abs(at - end)) for end in ends]
    return [list(range(*it)) for it in itertools.pairwise([0, *ends])]


def folds(labels, k, seed, groups=None):
    """Each fold's rows."""
    if groups:
        return group_split(groups, labels, [1] * k, seed)
    parts, before = [[] for _ in range(k)], 0
    for c, rows in enumerate(rows_by_value(labels)):
        rank = permutation(len(rows), Stream(5, seed, c))
        for j, row in enumerate(rows):
            parts[(before + rank(j)) % k].append(row)
        before += len(rows)
    return [sorted(part) for part in parts]


def sort(values, reverse=False, null_placement="at_end"):
    missing = [row for row, it in enumerate(values) if it is None or it != it]
    rows = [row for row in range(len(values)) if row not in missing]
    rows.sort(key=values.__getitem__, reverse=reverse)
    return rows + missing if null_placement == "at_end" else missing + rows


def rolling(series, length, stride):
    """Each window's first row."""
    runs = [
        [row for row, _ in run] for _, run in itertools.groupby(enumerate(series), lambda it: it[1])
    ]
    return [row for run in runs for row in run[: max(0, len(run) - length + 1) : stride]]


def packed(lengths, length, too_long):
    """Each row's pieces, as (document, k)."""
    pools, total = [{}], 0
    for document, n in enumerate(lengths):
        assert n <= length or too_long != "fail"
        for k in range(math.ceil((n if too_long == "split" else min(n, length)) / length)):
            pools[-1][document, k] = min(n - k * length, length)
            total += pools[-1][document, k]
            if total >= 1024 * length:
                pools, total = [*pools, {}], 0
    rows = []
    for pool in pools:
        own, rooms = [], np.zeros(0, int)
        for piece, n in sorted(pool.items(), key=lambda item: -item[1]):
            if not (rooms >= n).any():
                own, rooms = [*own, []], np.append(rooms, length)
            best = np.where(rooms >= n, rooms, length + 1).argmin()
            own[best].append(piece)
            rooms[best] -= n
        rows += own
    return sorted(map(sorted, rows))


def segments(sizes, length):
    """The `position_ids` and `segment_ids` of a row whose segments have these sizes."""
    filler = [0] * (length - sum(sizes))
    positions = [position for size in sizes for position in range(size)]
    ids = [number for number, size in enumerate(sizes, 1) for _ in range(size)]
    return positions + filler, ids + filler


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
