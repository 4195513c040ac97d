"""A dataset's rows as the blocks of a Ray Data dataset."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.data.block import BlockMetadata
from ray.data.extensions import ArrowTensorArray

from ._dataset import Dataset
from ._dtypes import Array, widen_bf16
from ._values import Ragged, Sparse

#: Ray Data joins blocks up to its own target size.
_BLOCK_BYTES = 16 << 20
#: How many rows the size of the rest is estimated from.
_SAMPLE_ROWS = 64


def _fixed_size_lists(values: Array) -> Any:
    """Nested lists of a fixed size, one level for each axis after the first."""
    items = pa.array(widen_bf16(values).ravel())
    for size in reversed(values.shape[1:]):
        items = pa.FixedSizeListArray.from_arrays(items, size)
    return items


def _arrow_array(values: Any, kind: str, nulls: Array | None) -> Any:
    mask = None if nulls is None else pa.array(nulls)
    if isinstance(values, Ragged):
        return pa.LargeListArray.from_arrays(
            values.offsets, _fixed_size_lists(values.values), mask=mask
        )
    if isinstance(values, Sparse):
        fields = [pa.array(values.indices), _fixed_size_lists(values.data)]
        entries = pa.StructArray.from_arrays(fields, ["index", "value"])
        return pa.LargeListArray.from_arrays(values.indptr.astype(np.int64), entries, mask=mask)
    if kind != "tensor":
        return pa.array(values, pa.large_string() if kind == "text" else pa.large_binary())
    if nulls is not None:
        # Ray's tensor type cannot hold a null row.
        return _fixed_size_lists(values).take(pa.array(np.arange(len(values)), mask=nulls))
    return (
        _fixed_size_lists(values)
        if values.ndim == 1
        else ArrowTensorArray.from_numpy(widen_bf16(values))
    )


def _arrow_table(rows: Dataset) -> Any:
    """A nested column has the Arrow type that stores it, so no Python object is made for it."""
    arrays = {}
    for name, column in rows.columns.items():
        only = rows.select(name)
        if column.kind == "nested":
            arrays[name] = pa.table(only.arrow_stream(keep_f16=True))[0]
        else:
            batch = only[:]
            arrays[name] = _arrow_array(batch[name], column.kind, batch.nulls.get(name))
    return pa.table(arrays)


def _blocks(dataset_ref: Any, start: int, end: int) -> Iterator[Any]:
    rows: Dataset = ray.get(dataset_ref).subset(range(start, end))
    for first, last in rows._native.segments(_BLOCK_BYTES):
        yield _arrow_table(rows.subset(range(first, last)))


class RowmapDatasource(ray.data.Datasource):  # type: ignore[misc]
    """Gives each task a run of consecutive rows."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__()
        drawn = dataset.sample(_SAMPLE_ROWS).indices
        sample = _arrow_table(dataset.subset(drawn)) if len(drawn) else None
        self._rows = len(dataset)
        self._row_bytes: float = sample.nbytes / len(sample) if sample else 0
        # A pickled dataset holds its whole index, so the tasks share one copy.
        self._dataset_ref = ray.put(dataset)

    def estimate_inmemory_data_size(self) -> int:
        return round(self._rows * self._row_bytes)

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[Any]:
        count = min(parallelism, self._rows)
        bounds = [self._rows * task // max(count, 1) for task in range(count + 1)]
        tasks = []
        for start, end in pairwise(bounds):
            rows, size = end - start, round((end - start) * self._row_bytes)
            metadata = BlockMetadata(
                num_rows=rows, size_bytes=size, input_files=None, exec_stats=None
            )
            tasks.append(
                ray.data.ReadTask(partial(_blocks, self._dataset_ref, start, end), metadata)
            )
        return tasks
