"""The batch, which the native module fills, and how it keeps its attributes when it is rebuilt.

To move or cast a mapping, a framework walks its `items` or `keys` and calls `type(batch)` on the
results. Only the names pass from the old batch to the new one. So each walk hands out its own
copies of the names, and a batch that is built from those very objects knows which one it came
from. They are plain strings, since they end up in users' dicts and keyword arguments.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import ItemsView, Iterator, KeysView, Sized
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ._describe import describe_batch
from ._dtypes import Array

_Batch = TypeVar("_Batch", bound="Batch")


class Batch(dict[str, Any]):
    """Some rows, as a mapping from each column's name to its values.

    The attributes follow it through copies, and through the moves and casts of frameworks.
    If its rows were joined or picked in a way that it cannot follow, reading one is an error.

    Attributes:
        indices: Each row's number in the dataset that it came from.
        source: Only from a mixture: the number of each row's source, which `indices` count within.
        pad: How many of the last rows are filler, which a metric should leave out.
        nulls: For each column that can hold nulls, a mask that is true where a row is one.
        rng: Only in a loader's `apply`: a NumPy generator, which the loader's seed, the epoch and
            the batch's position decide.
    """

    # A batch that was rebuilt from a pytree's leaves has the mask `_filler` in place of `pad`.
    __slots__ = ("__weakref__", "_filler", "indices", "nulls", "pad", "rng", "source")
    indices: Array
    source: Array
    pad: int
    nulls: dict[str, Array]
    rng: np.random.Generator
    _filler: Array

    def __init__(self, columns: Any = None, /, **more: Any) -> None:
        if columns is not None or more:
            dict.__init__(self, () if columns is None else columns, **more)
            source = columns if isinstance(columns, Batch) else _walked_for(self)
            if source is not None:
                self._follow(source)

    @property
    def filler(self) -> Array:
        """A mask that is true for the last `pad` rows. Compiled code can weigh rows by it."""
        if "pad" not in (known := attributes(self)) and "_filler" in known:
            return self._filler
        return self._mask_last(self.pad)

    def _mask_last(self, count: int) -> Array:
        rows = len(self.indices)
        return np.arange(rows) >= rows - count

    def copy(self: _Batch) -> _Batch:
        """A batch with the same values and attributes."""
        same = type(self).__new__(type(self))
        dict.update(same, self)
        same._take_attributes(self)
        # A subclass may have more.
        if hasattr(self, "__dict__"):
            vars(same).update(vars(self))
        return same

    __copy__ = copy

    def __repr__(self) -> str:
        return describe_batch(self, attributes(self))

    def keys(self) -> KeysView[str]:  # type: ignore[override]
        """The columns' names."""
        return _Keys(self)

    def items(self) -> ItemsView[str, Any]:  # type: ignore[override]
        """Each column's name and values."""
        return _Items(self)

    def _follow(self, source: Batch) -> None:
        """Takes the attributes of the batch that this was built from, if it has the same rows."""
        if all(
            _row_count(self[name]) == _row_count(source[name]) for name in source if name in self
        ):
            self._take_attributes(source)

    def _take_attributes(self, source: Batch) -> None:
        for name, value in attributes(source).items():
            setattr(self, name, dict(value) if name == "nulls" else value)
        if (rng := getattr(source, "rng", None)) is not None:
            self.rng = rng

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name == "pad" and "_filler" in attributes(self):
                count = (self._filler != 0).sum()
                try:
                    return int(count)
                except TypeError:  # JAX is tracing it.
                    return count
            if name == "rng":
                raise AttributeError(
                    "only a batch that a loader gives to its `apply` has an `rng`; elsewhere, set "
                    "batch.rng = numpy.random.default_rng(seed)"
                )
            if name == "source" and "indices" in attributes(self):
                raise AttributeError("only the batches of a rowmap.Mixture have a `source`")
            if name in ("filler", "indices", "nulls", "pad", "source"):
                raise AttributeError(
                    f"this batch's `{name}` is unknown, since it was built by hand or from rows "
                    "that were joined or picked. Read it before that, or store it as a column, as "
                    "in batch['filler'] = batch.filler, so that it goes where the rows go"
                )
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


_SLOTS = {name: vars(Batch)[name] for name in ("_filler", "indices", "nulls", "pad", "source")}


def attributes(batch: Batch) -> dict[str, Any]:
    """The attributes that a batch has, as they are stored."""
    known = {}
    for name, slot in _SLOTS.items():
        try:
            known[name] = slot.__get__(batch)
        except AttributeError:
            continue
    return known


def _row_count(values: Any) -> int | None:
    shape = getattr(values, "shape", None)
    if shape is not None:
        return shape[0] if len(shape) else None
    return len(values) if isinstance(values, Sized) else None


#: `walk` is the batch that this thread walked last, held weakly, and the names that it handed out.
_latest = threading.local()


def _walk(batch: Batch) -> list[str]:
    # Joining makes a new object, which `str(name)` and `name + ""` do not.
    names = ["".join((name, "")) if type(name) is str else name for name in batch]
    _latest.walk = weakref.ref(batch), names
    return names


def _walked_for(rebuilt: Batch) -> Batch | None:
    """The batch whose walk gave this one its names, if there is one."""
    if not hasattr(_latest, "walk"):
        return None
    source, names = _latest.walk
    handed_out = {name: name for name in names}
    shared = [name is handed_out[name] for name in rebuilt if name in handed_out]
    return source() if shared and all(shared) else None


class _Keys(KeysView[str]):
    __slots__ = ()
    _mapping: Batch

    def __iter__(self) -> Iterator[str]:
        return iter(_walk(self._mapping))

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._mapping)

    def __repr__(self) -> str:
        return repr(dict.keys(self._mapping))


class _Items(ItemsView[str, Any]):
    __slots__ = ()
    _mapping: Batch

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return zip(_walk(self._mapping), self._mapping.values(), strict=True)

    def __reversed__(self) -> Iterator[tuple[str, Any]]:
        return reversed(dict.items(self._mapping))

    def __repr__(self) -> str:
        return repr(dict.items(self._mapping))
