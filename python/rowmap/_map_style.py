"""A dataset for torch's own `DataLoader`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from . import _dataset
from ._batch import Batch
from ._dtypes import as_row_numbers
from ._tensors import Ragged, tensors

if TYPE_CHECKING:
    from .transforms import Transform

_STRING_TYPES = frozenset({str, bytes, type(None)})


class Dataset(torch.utils.data.Dataset):  # type: ignore[misc]
    """A map-style dataset, from which a `DataLoader` fetches each batch in one native call.

    A row is a dict of tensors, `str`, `bytes` and nested values, with `None` for a null. The
    default collate function gives the same batches as `rowmap.torch.Loader`. Random transforms take
    their seed from torch's generator, so `torch.manual_seed` repeats them and every worker differs.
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
        return _rows(self._fetch([index]), range(1))[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        if type(self).__getitem__ is not Dataset.__getitem__:
            return [self[index] for index in indices]
        batch = self._fetch(indices)
        return _Rows.of(batch, len(batch.indices))

    def _fetch(self, indices: Sequence[int]) -> Batch:
        draw = int(torch.randint(1 << 62, (), device="cpu")) if self._is_transformed else 0
        rows = as_row_numbers(indices, len(self))
        return tensors(self._loader._native.take(self.dataset._native, rows, draw))


class _Row(dict[str, Any]):
    """One row. Torch's default collate function dispatches on its type to `_collate`."""

    ragged: frozenset[str] = frozenset()
    #: The columns whose values are collated as a plain list, and not member by member.
    nested: Set[str] = frozenset()


def _rows(batch: Batch, slots: range) -> list[_Row]:
    """The batch's rows. Their dense tensors are views, so an edit in place changes the batch."""
    columns, nested = [], set()
    for name in batch:
        values = batch[name]
        if len(slots) > 1 and (_is_view(values) or isinstance(values, Ragged)):
            cells = list(values)[slots.start : slots.stop]
        else:
            cells = [values[slot] for slot in slots]
        if name in batch.nulls:
            nulls = batch.nulls[name].tolist()[slots.start : slots.stop]
            cells = [None if is_null else it for it, is_null in zip(cells, nulls, strict=True)]
        if isinstance(values, list) and not _STRING_TYPES.issuperset(map(type, cells)):
            nested.add(name)
        columns.append(cells)
    rows = [_Row(zip(batch, cells, strict=True)) for cells in zip(*columns, strict=True)]
    if ragged := frozenset(name for name in batch if isinstance(batch[name], Ragged)):
        for row in rows:
            row.ragged = ragged
    if nested:
        for row in rows:
            row.nested = nested
    return rows


def _shape(cell: Any) -> Any:
    return (cell.shape, cell.stride()) if _is_view(cell) else None


def _is_view(cell: Any) -> bool:
    return isinstance(cell, torch.Tensor) and cell.layout == torch.strided


class _Rows(list[Any]):
    """A list of rows, which stays one batch until a collate function looks past the first.

    Making the rows costs several times more than fetching them, and the default collate function
    needs only the first. Every method of a list makes the others before it runs.
    """

    _batch: Batch | None = None
    #: How often the first row was handed out, and what it held when it was made.
    _looks: int
    _made: list[tuple[str, Any, Any]]

    @classmethod
    def of(cls, batch: Batch, count: int) -> _Rows:
        if not count:
            return cls()
        (first,) = _rows(batch, range(1))
        rows = cls([first] + [None] * (count - 1))
        rows._batch, rows._looks = batch, 0
        rows._made = [(name, cell, _shape(cell)) for name, cell in first.items()]
        return rows

    def fill(self) -> None:
        if self._batch is not None:
            list.__setitem__(self, slice(1, None), _rows(self._batch, range(1, len(self))))
            self._batch = None

    def unedited_batch(self) -> Batch | None:
        """The batch, unless a row may now differ from it."""
        # One look is torch's own, for the type of the rows.
        if self._batch is None or self._looks <= 1:
            return self._batch
        first = list.__getitem__(self, 0)
        is_same = len(first) == len(self._made) and all(
            name in first
            and first[name] is cell
            and _shape(cell) == shape
            # A sparse row is a copy, which may have been edited in place.
            and (_is_view(cell) or not isinstance(cell, torch.Tensor))
            for name, cell, shape in self._made
        )
        return self._batch if is_same else None

    def __getitem__(self, at: Any) -> Any:
        if self._batch is not None and type(at) is int and at == 0:
            self._looks += 1
        else:
            self.fill()
        return list.__getitem__(self, at)

    def __radd__(self, other: Any) -> Any:
        # A plain list's `+` reads this one's memory, and asks here first.
        self.fill()
        return NotImplemented

    def __reduce_ex__(self, protocol: Any) -> Any:
        return list, (list(self),)


def _filling(name: str) -> Callable[..., Any]:
    method = getattr(list, name)

    @functools.wraps(method)
    def call(*args: Any, **options: Any) -> Any:
        for it in args:
            if isinstance(it, _Rows):
                it.fill()
        return method(*args, **options)

    return call


_NEEDS_NO_ROWS = {"__class_getitem__", "__getattribute__", "__init__", "__len__", "__new__"}
for _name, _method in vars(list).items():
    if callable(_method) and _name not in _NEEDS_NO_ROWS and _name not in vars(_Rows):
        setattr(_Rows, _name, _filling(_name))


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
    if isinstance(rows, _Rows) and (batch := rows.unedited_batch()) is not None:
        return batch
    # Rows that were fetched one by one, as by `ConcatDataset`, or that a caller has handled.
    joined = {}
    for name, first in rows[0].items():
        values = [row[name] for row in rows]
        is_nested = name in rows[0].nested and not isinstance(first, torch.Tensor)
        if is_nested or isinstance(first, str | bytes) or any(value is None for value in values):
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
