"""One column's statistics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

import numpy as np

from . import _native
from ._dtypes import Array
from ._errors import counted

_PER_CHANNEL = ("count", "nans", "infinities", "min", "max", "mean", "std")
_SHOWN_COLUMNS = 20


class StatsOptions(TypedDict, total=False):
    range: tuple[float, float] | None
    quantiles: Sequence[float] | Array
    bins: int | None
    threads: int | None


class ClassCount(NamedTuple):
    """How often a class occurs."""

    id: int
    name: str | None
    count: int  # type: ignore[assignment]


class FlaggedRows(NamedTuple):
    """How many rows have some property, and the numbers of the first hundred."""

    count: int  # type: ignore[assignment]
    first: list[int]


class Histogram(NamedTuple):
    """What `np.histogram` gives for one channel's finite values."""

    counts: Array
    edges: Array


@dataclass(frozen=True, eq=False, repr=False)
class Stats:
    """One column's statistics. It prints as `rowmap stats` does.

    Each array has one number for each channel of an image, one for each field of a flat or
    sparse row, or else one for the whole column: what `Normalize` takes.

    Attributes:
        fields: The channels' or fields' names, if they have any.
        count: How many finite values there are, outside null rows.
        mean, std: Those of the finite values, or 0 if there is none. `std` divides by `count`.
        quantiles: For each level that was asked for, what `np.quantile` gives for the finite
            values, or NaN if there is none.
        histograms: One for each channel if `bins` was given, and otherwise none.
        class_counts: By rising id; empty unless the column holds class ids.
        blank_rows: Rows that are empty, or are several zeros that are not class ids.
    """

    column: str
    type: str
    rows: int
    fields: list[str]
    count: Array
    nans: Array
    infinities: Array
    min: Array
    max: Array
    mean: Array
    std: Array
    class_counts: list[ClassCount]
    null_rows: FlaggedRows
    blank_rows: FlaggedRows
    out_of_range_rows: FlaggedRows
    undecodable_rows: FlaggedRows
    _text: str
    quantiles: dict[float, Array] = field(default_factory=dict)
    histograms: list[Histogram] = field(default_factory=list)
    _html: str | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Release 1's pickles have none of these.
        vars(self).update({"quantiles": {}, "histograms": [], "_html": None} | state)

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str | None:
        return self._html


class StatsByColumn(dict[str, Stats]):
    """A dict that a notebook shows as the statistics of its first columns."""

    def _repr_html_(self) -> str | None:
        parts = [getattr(it, "_html", None) or "" for it in list(self.values())[:_SHOWN_COLUMNS]]
        if len(self) > _SHOWN_COLUMNS:
            parts.append(f"<div>and {counted(len(self) - _SHOWN_COLUMNS, 'more column')}</div>")
        return '<div style="height:1em"></div>'.join(parts) if parts and all(parts) else None


def column_stats(dataset: _native.Dataset, column: str, options: dict[str, Any]) -> Stats:
    (found, text), html = _native.stats(dataset, column, options)
    found |= {name: np.array(found[name]) for name in _PER_CHANNEL}
    found |= {name: FlaggedRows(**found[name]) for name in found if name.endswith("_rows")}
    found["class_counts"] = [ClassCount(**each) for each in found["class_counts"]]
    found["quantiles"] = {each["q"]: np.array(each["values"]) for each in found["quantiles"]}
    found["histograms"] = [
        Histogram(np.array(each["counts"]), np.array(each["edges"]))
        for each in found.get("histograms", ())
    ]
    return Stats(**found, _text=text, _html=html)
