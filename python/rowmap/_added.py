"""Adding columns to a cache: from a function, on the parts of a map, or from a dict of columns."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from . import _native
from ._batch import Batch
from ._column_dict import GivenColumn, flatten, row_count
from ._dtypes import Array
from ._errors import MismatchError, OptionError, counted, warn
from ._fingerprint import fingerprint
from ._map import BatchFunction, PartTask, as_columns, on_processes, run_parts
from ._options import native_options
from ._pieces import Piece, members, plain_value


class _View(Protocol):
    _native: _native.Dataset

    def select(self, *columns: Sequence[str]) -> _View: ...
    def subset(self, rows: Any) -> _View: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class _MissingRowsTask(PartTask):
    """Its `dataset` has some `rows` of a view, and its batches have their numbers in that view."""

    view: _View
    rows: slice | Array
    #: As the native module takes them.
    transforms: Any

    def read(self, start: int, end: int) -> Batch:
        view, rows = self.view._native, self.rows
        rows = rows.start + np.arange(start, end) if isinstance(rows, slice) else rows[start:end]
        if not self.transforms:
            return view.take(rows, True)
        # With its first row for an epoch, each batch has draws of its own.
        loader = _native.Loader(view, dict(transforms=self.transforms, threads=1), None, None)
        return loader.take(view, rows, start)


def add_columns(
    view: _View, columns: Any, workers: int, options: Mapping[str, Any]
) -> tuple[_native.Dataset, list[str]]:
    """Returns the whole cache with the columns, and their names."""
    keywords = native_options(options)
    if callable(columns):
        cache, names, warnings = _add_computed(view, columns, workers, keywords)
    elif extra := keywords.keys() - {"key"} or ({"workers"} if workers else None):
        raise OptionError(f"{min(extra)} is for a function, and these columns are given whole")
    else:
        cache, names, warnings = _add_given(view, columns, keywords)
    warn(warnings)
    return cache, names


def _add_computed(
    view: _View, function: BatchFunction, workers: int, keywords: dict[str, Any]
) -> _native._Added:
    runner, key = on_processes(workers), keywords.get("key")
    keywords = {**keywords, "fingerprint": fingerprint(function)}
    with contextlib.closing(_native.AddColumns(view._native, keywords)) as plan:
        if reason := plan.stale():
            warn([reason])
        if left := plan.input():
            view, rows, transforms = view.select(left[0]), left[1], keywords.get("transforms")
            task = _MissingRowsTask(
                view.subset(rows), function, key, view=view, rows=rows, transforms=transforms
            )
            run_parts(plan, task, runner)
        return plan.commit()


def _add_given(view: _View, given: Any, keywords: dict[str, Any]) -> _native._Added:
    if members(given) is None and not hasattr(given, "columns"):
        raise OptionError(
            f"give a function that takes a batch, or a dict of columns, not {type(given).__name__}"
        )
    nulls = getattr(given, "nulls", {}) if isinstance(given, Mapping) else {}
    columns = {
        name: GivenColumn(name, values, nulls=nulls.get(name))
        for name, values in flatten(as_columns(given)).items()
    }
    if (count := row_count(columns)) != len(view._native):
        raise MismatchError(
            f"{next(iter(columns))!r} has {counted(count, 'row')}, but the dataset has "
            f"{len(view._native)}; add it to the view that it belongs to"
        )

    def pieces(start: int, end: int) -> list[tuple[str, Piece]]:
        advice = "convert it, or leave it out"
        return [(name, column.piece(start, end, advice)) for name, column in columns.items()]

    return _native.add_values(view._native, pieces, keywords, plain_value)
