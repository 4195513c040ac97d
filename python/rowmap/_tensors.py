"""A batch's values as torch tensors over the same memory."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterator, KeysView
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from . import _values
from ._batch import Batch, attributes
from ._cast import Cast
from ._dtypes import Array, as_array, bfloat16
from ._pytrees import register_with_torch


def tensor(array: Array) -> torch.Tensor:
    """A tensor over an array's memory."""
    try:
        return torch.from_numpy(array)
    except TypeError:
        if array.dtype != bfloat16:
            raise
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)


@dataclass(eq=False, slots=True)
class Ragged:
    """Lists of any length, as tensors: row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: torch.Tensor
    offsets: torch.Tensor

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> torch.Tensor:
        row = range(len(self))[row]
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[torch.Tensor]:
        yield from self.values.split(self.lengths.tolist())

    @property
    def lengths(self) -> torch.Tensor:
        """Each row's number of items."""
        return self.offsets.diff()

    def padded(self, fill: float = 0, length: int | None = None) -> torch.Tensor:
        """One tensor, with `fill` after each row's end. Rows longer than `length` are cut.

        The work is done on the CPU, so it is cheapest to pad first and move the result.
        """
        rows = _values.Ragged(as_array(self.values), as_array(self.offsets))
        return tensor(rows.padded(fill, length)).to(self.values.device)

    def to(self, *args: Any, **options: Any) -> Ragged:
        """The same rows, moved or cast as by a batch's `to`. The offsets are never cast."""
        return self._cast(Cast(*args, **options))

    def _cast(self, cast: Cast) -> Ragged:
        return Ragged(cast(self.values), cast.move(self.offsets))

    def pin_memory(self) -> Ragged:
        """A copy in pinned memory, which `DataLoader(pin_memory=True)` asks for."""
        return Ragged(self.values.pin_memory(), self.offsets.pin_memory())


_dict_items, _ndarray = dict.items, np.ndarray


def _tensor_when_read(name: str) -> Any:
    """Few loops read `indices` or `source`, so each becomes a tensor only when one does."""
    slot = vars(Batch)[name]

    def read(batch: Batch) -> Any:
        """As a `rowmap.Batch` has it, in a tensor on the CPU."""
        rows = slot.__get__(batch)
        return torch.as_tensor(rows, device="cpu") if isinstance(rows, np.ndarray | list) else rows

    return property(read, lambda batch, rows: slot.__set__(batch, rows))


class TensorBatch(Batch):
    """A `rowmap.Batch` of tensors, as `Loader` yields it. Its attributes hold tensors too."""

    __slots__ = ()
    indices: torch.Tensor = _tensor_when_read("indices")
    source: torch.Tensor = _tensor_when_read("source")
    nulls: dict[str, torch.Tensor]

    if TYPE_CHECKING:

        @property
        def filler(self) -> torch.Tensor:
            """A mask that is true for the last `pad` rows, on the batch's device."""

    def to(self, *args: Any, **options: Any) -> TensorBatch:
        """The same batch, moved or cast. It takes what `Tensor.to` takes.

        A float dtype casts only floats, as in `Module.to`, and an integer one only integers.
        `indices`, text, bytes and whatever else is no tensor stay as they are.
        """
        return self._cast(Cast(*args, **options))

    def _cast(self, cast: Cast) -> TensorBatch:
        moved = self.copy()
        for name in self:
            moved[name] = cast(self[name])
        if nulls := attributes(self).get("nulls"):
            moved.nulls = {name: cast.move(mask) for name, mask in nulls.items()}
        return moved

    # `torch.compile` can trace a dict's own views, but not the record of a walk.
    def keys(self) -> KeysView[str]:  # type: ignore[override]
        return dict.keys(self) if torch.compiler.is_compiling() else super().keys()

    def items(self) -> ItemsView[str, Any]:  # type: ignore[override]
        return dict.items(self) if torch.compiler.is_compiling() else super().items()

    def _mask_last(self, count: int) -> torch.Tensor:
        devices = [it.device for it in self.values() if isinstance(it, torch.Tensor)]
        rows = len(self.indices)
        return torch.arange(rows, device=devices[0] if devices else "cpu") >= rows - count

    def _follow(self, source: Batch) -> None:
        super()._follow(source)
        pairs = [(source[name], self[name]) for name in source if name in self]
        if not attributes(self) and "indices" in attributes(source):
            self._follow_slice(source, {_sliced_rows(*pair) for pair in pairs})
        devices = {new.device for old, new in pairs if _has_moved(old, new)}
        if len(devices) == 1:
            self._bring_along(Cast(*devices))

    def _follow_slice(self, source: Batch, slices: set[range | None]) -> None:
        """Takes the attributes of some of the source's rows, if every column is a view of them."""
        if len(slices) == 1 and (rows := slices.pop()) is not None:
            part = slice(rows.start, rows.stop)
            self.indices, self.pad = source.indices[part], int(source.filler[part].sum())
            self.nulls = {name: mask[part] for name, mask in source.nulls.items()}
            if "source" in attributes(source):
                self.source = source.source[part]

    def _bring_along(self, cast: Cast) -> None:
        """Moves what a framework that knows only mappings and tensors has left behind."""
        for name in self:
            if isinstance(self[name], Ragged):
                self[name] = cast(self[name])
        if nulls := attributes(self).get("nulls"):
            self.nulls = {name: cast.move(mask) for name, mask in nulls.items()}


register_with_torch([TensorBatch, Ragged])


def _has_moved(old: Any, new: Any) -> bool:
    are_tensors = isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)
    return are_tensors and old.device != new.device


def _sliced_rows(whole: Any, part: Any) -> range | None:
    """The consecutive rows of a tensor that another is a view of, if it is one."""
    for it in whole, part:
        if type(it) is not torch.Tensor or it.layout != torch.strided or not it.dim():
            return None
    forms = [
        (it.untyped_storage().data_ptr(), it.dtype, it.shape[1:], it.stride())
        for it in (whole, part)
    ]
    if forms[0] != forms[1] or not whole.data_ptr() or not whole.stride(0):
        return None
    start, rest = divmod(part.storage_offset() - whole.storage_offset(), whole.stride(0))
    rows = range(start, start + len(part))
    return rows if not rest and rows.start >= 0 and rows.stop <= len(whole) else None


def tensors(batch: Batch, convert: Callable[[Array], torch.Tensor] = torch.from_numpy) -> Batch:
    """Turns a batch's arrays into tensors, in place. `indices` stays on the CPU."""
    for name, values in _dict_items(batch):
        try:
            batch[name] = convert(values) if type(values) is _ndarray else _other(values, convert)
        except TypeError:
            if convert is not torch.from_numpy:
                raise
            # Only bf16 needs `tensor`, and calling that for every column would slow the rest.
            batch[name] = tensor(values) if type(values) is _ndarray else _other(values, tensor)
    if batch.nulls:
        batch.nulls = {name: convert(mask) for name, mask in batch.nulls.items()}
    batch.__class__ = TensorBatch
    return batch


def _other(values: Any, convert: Callable[[Array], torch.Tensor]) -> Any:
    """A column that is no plain array, with tensors for any arrays in it."""
    if type(values) is _values.Ragged:
        return Ragged(convert(values.values), convert(values.offsets))
    if type(values) is _values.Sparse:
        indices = values.indices.astype(values.indptr.dtype, copy=False)
        parts = map(convert, (values.indptr, indices, values.data))
        return torch.sparse_csr_tensor(*parts, values.shape, check_invariants=False)
    return values
