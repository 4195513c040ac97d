"""Random stacks of views, each beside the row numbers that it should have."""

import hashlib
import json
import random

import numpy as np

import rowmap


def stack(base, seed, depth):
    """Yields each view of a stack over `base`, and which of its rows the view has."""
    rng = random.Random(seed)
    names = list(base.columns)
    recent = [(base, np.arange(len(base)))]

    def part(view, rows):
        start = rng.randrange(len(rows))
        cut = slice(start, rng.randint(start, len(rows)))
        return view.subset(cut), rows[cut]

    for _ in range(depth):
        (view, rows), (other, theirs) = recent[-1], rng.choice(recent)
        kind = rng.choice(["list", "split", "select", "zip", "cut", "cut", "join", "join", "mix"])
        if kind == "list" or len(rows) > 400:
            chosen = [rng.randrange(len(rows)) for _ in range(rng.randint(20, 200))]
            view, rows = view.subset(chosen), rows[chosen]
        elif kind == "split":
            first, second = view.split([0.3, 0.7], seed=rng.randrange(9))
            view, rows = rowmap.concat(second, first), None
        elif kind == "select":
            view = view.select(rng.sample(names, len(names)))
            view = view.rename(names[0], "renamed").rename("renamed", names[0])
        elif kind == "zip":
            view = rowmap.zip(view.select(names[1:]), view.subset(slice(None)).select(names[0]))
        elif kind == "cut":
            gone = rng.randrange(len(rows))
            halves = view.subset(slice(gone)), view.subset(slice(gone + 1, None))
            view = rowmap.concat(*halves, base.subset(slice(1)))
            rows = np.append(np.delete(rows, gone), 0)
        elif kind == "join":
            parts = [(view, rows), *(part(other, theirs) for _ in range(rng.randint(0, 3)))]
            rng.shuffle(parts)
            view, rows = rowmap.concat(it for it, _ in parts), np.hstack([it for _, it in parts])
        else:
            view, rows = rowmap.mix([view, other], [2, 1], rows=rng.randint(50, 300)), None
        rows = view[:]["row"] if rows is None else rows
        recent = [*recent[-3:], (view, rows)]
        yield view, rows


def fingerprint(base, seed, depth):
    """A digest of every view's identity, default blocks and rows in block order."""
    digest = hashlib.sha256()
    for view, _ in stack(base, seed, depth):
        loader = view.loader(1000, shuffle="block", window=8, threads=1)
        state = loader.state_dict()
        rows = next(iter(loader))["row"].tolist()
        digest.update(json.dumps([state["data"], state["order"], rows]).encode())
    return digest.hexdigest()[:16]


def base_rows(count=100):
    """Rows of every kind, whose sizes differ enough to decide the default blocks."""
    return {
        "row": np.arange(count),
        "text": [None if row % 7 == 0 else f"row {row}" for row in range(count)],
        "tokens": [[row] * (row % 4) for row in range(count)],
        "sparse": rowmap.Sparse(
            np.arange(count) + 1.0, np.arange(count, dtype="i4"), np.arange(count + 1), (count, 100)
        ),
    }
