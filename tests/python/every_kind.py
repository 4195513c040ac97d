"""Rows with a column of every kind, and ways to see them as plain Python values."""

import numpy as np
import scipy.sparse

import rowmap


def columns(rows, seed=0):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 6, rows)

    def sometimes(values):
        return [None if rng.random() < 0.2 else value for value in values]

    return {
        "data": rng.standard_normal((rows, 4, 8), np.float32),
        "pixels": rng.integers(0, 256, (rows, 5), np.uint8),
        "half": rng.standard_normal((rows, 2)).astype(np.float16),
        "wide": rng.integers(0, 2**64, rows, np.uint64),
        "double": rng.standard_normal(rows),
        "flag": rng.random(rows) < 0.5,
        "mask": rng.random((rows, 3)) < 0.5,
        "count": sometimes(rng.integers(-9, 9, rows).tolist()),
        "pair": sometimes(rng.integers(0, 99, (rows, 2), np.int16)),
        "tokens": sometimes(rng.integers(0, 50_000, n, np.uint16) for n in lengths),
        "boxes": [rng.random((n, 4), np.float32) for n in lengths],
        "bag": scipy.sparse.random(rows, 40, 0.05, "csr", np.float32, random_state=seed),
        "text": sometimes("é" * n + str(row) for row, n in enumerate(lengths)),
        "blob": [rng.bytes(n) for n in lengths],
        "label": [("cat", "dog", "emu")[n % 3] for n in lengths],
    }


def ingest(cache, rows=3000, seed=0, **options):
    return rowmap.ingest(columns(rows, seed), cache, label="label", **options)


def plain(batch):
    """Each column as a list, with each item flat, as an Arrow reader shows the stored types."""

    def listed(name, values):
        if isinstance(values, rowmap.Sparse):
            pairs = zip(values.indices.tolist(), values.data.tolist(), strict=True)
            entries = [{"index": index, "value": value} for index, value in pairs]
            rows = [entries[a:b] for a, b in zip(values.indptr, values.indptr[1:], strict=False)]
        elif isinstance(values, rowmap.Ragged):
            rows = [row.tolist() for row in values]
        elif isinstance(values, np.ndarray):
            rows = [row.ravel().tolist() for row in values] if values.ndim > 1 else values.tolist()
        else:
            rows = list(values)
        nulls = batch.nulls.get(name, [False] * len(rows))
        return [None if null else row for row, null in zip(rows, nulls, strict=True)]

    return {name: listed(name, values) for name, values in batch.items()}


def described(dataset):
    """All that a dataset says of its columns."""
    return [
        {key: value for key, value in vars(column).items() if not key.startswith("_")}
        for column in dataset.columns.values()
    ]
