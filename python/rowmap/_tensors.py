"""A batch's values as torch tensors over the same memory, and their copy to a device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from . import _native, _values
from ._batch import Batch
from ._dtypes import Array, as_array, bfloat16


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

    def to(self, device: Any, non_blocking: bool = False) -> Ragged:
        """The same rows on a device."""
        parts = self.values, self.offsets
        return Ragged(*(part.to(device=device, non_blocking=non_blocking) for part in parts))

    def pin_memory(self) -> Ragged:
        """A copy in pinned memory, which `DataLoader(pin_memory=True)` asks for."""
        return Ragged(self.values.pin_memory(), self.offsets.pin_memory())


_INDICES = vars(Batch)["indices"]


class TensorBatch(Batch):
    """A batch of tensors. Few loops read `indices`, so it becomes a tensor only when one does."""

    __slots__ = ()

    @property
    def indices(self) -> torch.Tensor:
        return torch.as_tensor(_INDICES.__get__(self), device="cpu")

    @indices.setter
    def indices(self, rows: Any) -> None:
        _INDICES.__set__(self, rows)

    def to(self, device: Any, non_blocking: bool = False) -> TensorBatch:
        """The same batch on a device. `indices`, text and bytes stay where they are."""

        def move(values: Any) -> Any:
            is_list = isinstance(values, list)
            return values if is_list else values.to(device=device, non_blocking=non_blocking)

        moved = TensorBatch({name: move(values) for name, values in self.items()})
        moved.indices, moved.pad = self.indices, self.pad
        moved.nulls = {name: move(mask) for name, mask in self.nulls.items()}
        return moved


def tensors(batch: Batch, convert: Callable[[Array], torch.Tensor] = tensor) -> Batch:
    """Turns a batch's arrays into tensors, in place. `indices` stays on the CPU."""
    for name, values in batch.items():
        kind = type(values)
        if kind is np.ndarray:
            batch[name] = convert(values)
        elif kind is _values.Ragged:
            batch[name] = Ragged(convert(values.values), convert(values.offsets))
        elif kind is _values.Sparse:
            indices = values.indices.astype(values.indptr.dtype, copy=False)
            parts = map(convert, (values.indptr, indices, values.data))
            batch[name] = torch.sparse_csr_tensor(*parts, values.shape, check_invariants=False)
    batch.__class__ = TensorBatch
    if batch.nulls:
        batch.nulls = {name: convert(mask) for name, mask in batch.nulls.items()}
    return batch


class _DeviceCopy:
    """The copy of one batch to a device. With a CUDA stream, it is asynchronous."""

    def __init__(self, batch: Batch, device: torch.device, stream: Any) -> None:
        self._device = device
        self._copies: list[torch.Tensor] = []
        self._done = None
        if stream is None:
            self._batch = tensors(batch, lambda array: tensor(array).to(device))
        else:
            with torch.cuda.stream(stream):
                self._batch = tensors(batch, self._begin)
            self._done = stream.record_event()

    def _begin(self, array: Array) -> torch.Tensor:
        # Torch's pinned allocator records the copy, and reuses the buffer only after it has ended.
        self._copies.append(tensor(array).pin_memory().to(self._device, non_blocking=True))
        return self._copies[-1]

    def finish(self) -> Batch:
        """The batch, which work on the caller's stream may now use."""
        if self._done is not None:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(self._done)
            for copy in self._copies:
                # Otherwise its memory could go to a later copy while this stream still reads it.
                copy.record_stream(stream)
        return self._batch


def on_device(batches: _native._Batches, device: torch.device) -> Iterator[Batch]:
    """The batches on a device. Each one's copy begins before the one before it is delivered."""
    stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def begin() -> _DeviceCopy | None:
        batch = batches.fetch()
        return None if batch is None else _DeviceCopy(batch, device, stream)

    pending = begin()
    while pending is not None:
        batch = pending.finish()
        batches.deliver()
        try:
            pending = begin()
        except Exception:
            # The error is the next batch's. The loader's state already counts this one.
            yield batch
            raise
        yield batch
