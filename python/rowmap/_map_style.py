"""A dataset for torch's own `DataLoader`."""

from __future__ import annotations

from collections import UserList
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from . import _dataset
from ._batch import Batch
from ._dtypes import as_row_numbers
from ._tensors import Ragged, tensors

if TYPE_CHECKING:
    from .transforms import Transform


class Dataset(torch.utils.data.Dataset):  # type: ignore[misc]
    """A map-style dataset, from which a `DataLoader` fetches each batch in one native call.

    A row is a dict of tensors, `str` and `bytes`, with `None` for a null. The default collate
    function gives the same batches as `rowmap.torch.Loader`. Random transforms take their seed
    from torch's generator, so `torch.manual_seed` repeats them and every worker differs.
    A subclass that has its own `__getitem__` is fetched through that, row by row.

    Attributes:
        dataset: The dataset or view that it reads.
    """

    def __init__(
        self,
        dataset: _dataset.Dataset,
        transforms: Mapping[str, Transform | Sequence[Transform]] | None = None,
    ) -> None:
        self.dataset = dataset
        self._loader = dataset.loader(transforms=transforms)
        self._is_transformed = bool(transforms)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._fetch([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Any]:
        if type(self).__getitem__ is not Dataset.__getitem__:
            return [self[index] for index in indices]
        return self._fetch(indices)

    def _fetch(self, indices: Sequence[int]) -> Sequence[_Row]:
        draw = int(torch.randint(1 << 62, (), device="cpu")) if self._is_transformed else 0
        rows = as_row_numbers(indices, len(self))
        return _Rows.of(tensors(self._loader._native.take(self.dataset._native, rows, draw)))


class _Row(dict[str, Any]):
    """One row. Torch's default collate function dispatches on its type to `_collate`."""

    ragged: frozenset[str] = frozenset()

    @classmethod
    def of(cls, batch: Batch, slot: int) -> _Row:
        row = cls()
        for name, values in batch.items():
            is_null = name in batch.nulls and batch.nulls[name][slot]
            row[name] = None if is_null else values[slot]
            if isinstance(values, Ragged):
                row.ragged |= {name}
        return row


class _Rows(UserList[_Row]):
    """A list of rows, which stays one batch until a collate function looks past the first."""

    batch: Batch
    first: _Row

    @classmethod
    def of(cls, batch: Batch) -> _Rows:
        if len(batch.indices) == 0:
            return cls()
        rows = cls.__new__(cls)
        rows.batch, rows.first = batch, _Row.of(batch, 0)
        return rows

    @cached_property
    def data(self) -> list[_Row]:  # type: ignore[override]
        rest = range(1, len(self.batch.indices))
        return [self.first, *(_Row.of(self.batch, slot) for slot in rest)]

    @property
    def is_batched(self) -> bool:
        return "data" not in vars(self)

    def __getitem__(self, at: Any) -> Any:
        return self.first if self.is_batched and at == 0 else self.data[at]


def _stack_sparse(rows: list[torch.Tensor]) -> torch.Tensor:
    """Sparse rows as one CSR tensor. Torch's own conversion takes no unsigned type but uint8."""
    if len({row.shape for row in rows}) > 1 or rows[0].dim() != 1:
        return torch.stack(rows).to_sparse_csr()
    rows = [row.coalesce() for row in rows]
    values = [row.values() for row in rows]
    offsets = torch.tensor([0, *map(len, values)], device=rows[0].device).cumsum(0)
    indices = torch.cat([row.indices()[0] for row in rows])
    shape = len(rows), len(rows[0])
    return torch.sparse_csr_tensor(
        offsets, indices, torch.cat(values), shape, check_invariants=False
    )


def _collate(rows: Sequence[_Row], *, collate_fn_map: Any) -> Any:
    if isinstance(rows, _Rows) and rows.is_batched:
        return rows.batch
    # Rows that were fetched one by one, as by `ConcatDataset`, or that a caller has handled.
    joined = {}
    for name, first in rows[0].items():
        values = [row[name] for row in rows]
        if isinstance(first, str | bytes) or any(value is None for value in values):
            joined[name] = values
        elif name in rows[0].ragged:
            offsets = torch.tensor([0, *map(len, values)]).cumsum(0)
            joined[name] = Ragged(torch.cat(values), offsets)  # type: ignore[assignment]
        elif isinstance(first, torch.Tensor) and first.is_sparse:
            joined[name] = _stack_sparse(values)
        else:
            joined[name] = collate(values, collate_fn_map=collate_fn_map)
    return joined


default_collate_fn_map[_Row] = _collate
