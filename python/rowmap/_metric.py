"""The base class of metrics, the base of the built-in ones, and collections."""

from __future__ import annotations

import copy
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeGuard

from . import _native
from ._column import Column
from ._dataset import Dataset
from ._dtypes import Array, as_array
from ._errors import MismatchError, OptionError, UsageError, warn
from ._values import Sparse

if TYPE_CHECKING:
    from typing_extensions import Self


def _native_input(values: Any) -> Array | _native.Dataset:
    if isinstance(values, Column):
        values = values._view
    if isinstance(values, Dataset):
        return values._native
    return as_array(values.toarray() if isinstance(values, Sparse) else values)


def _native_arguments(predictions: Any, labels: Any, pad: int) -> tuple[Any, Any, int]:
    if operator.index(pad) < 0:
        raise UsageError(f"pad cannot be {pad}")
    return _native_input(predictions), None if labels is None else _native_input(labels), pad


class Metric(ABC):
    """A running score. For one of your own, write `add`, `compute`, `merge` and `reset`."""

    @cached_property
    def name(self) -> str:
        """Its name in a collection; by default that of its class, in snake case."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()

    def update(self, predictions: Any, labels: Any = None, *, pad: int = 0) -> None:
        """Counts a batch or whole columns, except for the last `pad` rows.

        Each side is an array, a torch tensor, a list, or a column such as `ds["label"]`. Columns
        are read in place, and their rows with a null label are left out.
        """
        arguments = _native_arguments(predictions, labels, pad)
        if isinstance(self, BuiltIn) and type(self).add is BuiltIn.add:
            _native.update_metrics([self._state], *arguments)
        else:
            _native.feed_metric(self.add, *arguments)

    @abstractmethod
    def add(self, predictions: Array, labels: Any) -> None:
        """Counts NumPy arrays with no filler: a whole batch, or one segment of a column."""

    @abstractmethod
    def compute(self) -> Any:
        """The value of everything counted so far."""

    @abstractmethod
    def merge(self, other: Self) -> None:
        """Adds what `other` has counted."""

    @abstractmethod
    def reset(self) -> None:
        """Forgets everything counted."""

    def empty(self) -> Self:
        """A metric with the same options that has counted nothing."""
        metric = copy.deepcopy(self)
        metric.reset()
        return metric

    def values(self) -> dict[str, float]:
        """The numbers that a collection lists for it, by name."""
        return {self.name: self.compute()}

    def __format__(self, spec: str) -> str:
        """`name=value` for each value, with four decimals unless `spec` says otherwise."""
        return " ".join(f"{name}={value:{spec or '.4f'}}" for name, value in self.values().items())

    def __str__(self) -> str:
        return format(self)


class BuiltIn(Metric):
    """A metric whose options and totals are native."""

    def __init__(self, kind: str, **options: Any) -> None:
        self._state = _native.MetricState(kind, options)

    @cached_property
    def name(self) -> str:
        return self._state.empty().values()[0][0]

    @property
    def count(self) -> int:
        """How many predictions have been counted."""
        return self._state.count()

    def add(self, predictions: Array, labels: Any) -> None:
        _native.update_metrics([self._state], *_native_arguments(predictions, labels, 0))

    def compute(self) -> float:
        return self._prepared().values()[0][1]

    def _prepared(self) -> _native.MetricState:
        """The state, ready to be read, once its warnings have been issued."""
        warn(self._state.prepare())
        return self._state

    def merge(self, other: Self) -> None:
        if not isinstance(other, BuiltIn):
            raise MismatchError(f"{type(self).__name__} cannot merge {type(other).__name__}")
        self._state.merge(other._state)

    def reset(self) -> None:
        self._state = self._state.empty()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_state": self._state.recipe()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _state=_native.MetricState(*state["_state"]))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"


class Collection(Metric):
    """Metrics that all get the same batches. An update that fails changes none of them.

    It is indexed by, and iterates over, its members' names. `compute` gives a dict of their values.

    Args:
        metrics: The members, or a mapping of new names to them. For a member that lists several
            values, the new name is a prefix.
        phase: A prefix for every value's name, such as `"train"`.
    """

    def __init__(self, metrics: Iterable[Metric] | Mapping[str, Metric], phase: str = "") -> None:
        self.phase = phase
        self._renames = isinstance(metrics, Mapping)
        members = list(metrics.values() if isinstance(metrics, Mapping) else metrics)
        if wrong := [member for member in members if not isinstance(member, Metric)]:
            raise OptionError(f"a collection holds instances of Metric, not {wrong[0]!r}")
        names = list(metrics) if isinstance(metrics, Mapping) else [it.name for it in members]
        self._members = dict(zip(_check_unique(names), members, strict=True))

    def __getitem__(self, name: str) -> Any:
        return self._members[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def __repr__(self) -> str:
        return f"<Collection {self}>"

    def update(self, predictions: Any, labels: Any = None, *, pad: int = 0) -> None:
        members = self._members.values()
        native = [member._state for member in members if _is_native(member)]
        others = [(member, member.empty()) for member in members if not _is_native(member)]
        for _, part in others:
            part.update(predictions, labels, pad=pad)
        if native:
            _native.update_metrics(native, *_native_arguments(predictions, labels, pad))
        for member, part in others:
            member.merge(part)

    def add(self, predictions: Array, labels: Any) -> None:
        self.update(predictions, labels)

    def compute(self) -> dict[str, float]:
        """Every member's values, by name."""
        return self.values()

    def values(self) -> dict[str, float]:
        names, numbers = [], []
        for key, member in self._members.items():
            values = member.values()
            for name, value in values.items():
                words = [name] if not self._renames else [key] if len(values) == 1 else [key, name]
                names.append("_".join(filter(None, [self.phase, *words])))
                numbers.append(value)
        return dict(zip(_check_unique(names), numbers, strict=True))

    def merge(self, other: Self) -> None:
        if not isinstance(other, Collection) or [self.phase, *self] != [other.phase, *other]:
            raise MismatchError(f"{self!r} cannot merge {other!r}")
        # Merging empty copies first finds options that differ, before any member has changed.
        for name, member in self._members.items():
            member.empty().merge(other[name].empty())
            if isinstance(member, BuiltIn) and isinstance(other[name], BuiltIn):
                member._state.expect_mergeable(other[name]._state)
        for name, member in self._members.items():
            member.merge(other[name])

    def reset(self) -> None:
        for member in self._members.values():
            member.reset()


def _is_native(metric: Metric) -> TypeGuard[BuiltIn]:
    """Whether it is built in, and no subclass has changed how it counts."""
    return type(metric).add is BuiltIn.add and type(metric).update is Metric.update


def _check_unique(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        duplicate = max(names, key=names.count)
        raise UsageError(
            f"two metrics are named {duplicate!r}; give the collection a dict of names"
        )
    return names
