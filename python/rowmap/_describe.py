"""The short texts of `repr`, for values that only Python holds."""

from __future__ import annotations

import itertools
import math
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ._errors import counted

_COLUMNS = 20
_VALUES = 10
_WIDTH = 72

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 40
_brief.maxlevel = 3


def some_of(values: Iterable[Any], count: int, most: int) -> str:
    """The first of `count` values, each abridged, as far as a line has room."""
    shown: list[str] = []
    for value in itertools.islice(values, most):
        if sum(len(it) + 2 for it in shown) > _WIDTH:
            break
        shown.append(_abridged(value))
    return ", ".join(shown + ["..."] * (count > len(shown)))


def _abridged(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, bytes) and len(value) > 12:
        return f"<{len(value)} bytes>"
    text = _brief.repr(value)
    return text if len(text) <= _WIDTH else f"{text[:_WIDTH]}..."


def describe_batch(columns: Mapping[Any, Any], known: Mapping[str, Any]) -> str:
    """A line for each column, with its type and first values. `known` are the attributes."""
    rows = getattr(known.get("indices"), "shape", None)
    head = [counted(rows[0], "row")] if rows else []
    if isinstance(pad := known.get("pad"), int) and pad:
        head.append(f"{pad} of them filler")
    lines = [f"Batch({', '.join([*head, counted(len(columns), 'column')])})"]
    names = {name: _brief.repr(name) for name in itertools.islice(columns, _COLUMNS)}
    width = max(map(len, names.values()), default=0)
    for name, shown in names.items():
        nulls = known.get("nulls", {}).get(name)
        count = int(nulls.sum()) if isinstance(nulls, np.ndarray) else 0
        note = f", {counted(count, 'null')}" if count else ""
        kind, first = _describe(columns[name])
        lines.append(f"  {shown:{width}}  {kind}{note}{f': {first}' if first else ''}")
    if len(columns) > _COLUMNS:
        lines.append(f"  and {counted(len(columns) - _COLUMNS, 'more column')}")
    return "\n".join(lines)


def _describe(values: Any) -> tuple[str, str]:
    """The type of a batch's entry, which may be anything, and its first values."""
    if isinstance(values, list | tuple):
        return f"{type(values).__name__} of {len(values)}", some_of(values, len(values), _VALUES)
    if hasattr(values, "offsets") and hasattr(getattr(values, "values", None), "shape"):
        kind, first = _describe(values.values)
        return f"ragged, {kind} in all", first
    if hasattr(values, "indptr") and hasattr(getattr(values, "data", None), "shape"):
        stored = counted(values.data.shape[0], "value")
        return f"sparse {values.data.dtype}{list(values.shape)}, {stored}", ""
    if not (hasattr(values, "dtype") and isinstance(getattr(values, "shape", None), tuple)):
        return _abridged(values), ""
    kind = f"{values.dtype}{list(values.shape)}"
    if isinstance(values, np.ndarray):
        return kind, some_of(values.flat[:_VALUES].tolist(), values.size, _VALUES)
    # A tensor may be sparse, traced, or without data, and then shows only its type.
    try:
        if "cpu" not in str(values.device).lower():
            return f"{kind} on {values.device}", ""
        first = values.reshape(-1)[:_VALUES].tolist()
        return kind, some_of(first, math.prod(values.shape), _VALUES)
    except Exception:
        return kind, ""


def describe_options(options: Mapping[str, Any]) -> list[str]:
    """Phrases for those of a loader's options that say what its batches are."""
    given = {name: value for name, value in options.items() if value is not None}
    seed, shuffle, phrases = f"seed {given.get('seed', 0)}", given.get("shuffle", False), []
    if "weights" in given or given.get("balance"):
        phrases.append(f"{'weighted' if 'weights' in given else 'balanced'} with {seed}")
    elif shuffle:
        phrases.append(f"{f'{shuffle}-' if isinstance(shuffle, str) else ''}shuffled with {seed}")
    if "group_by_length" in given:
        phrases.append(f"grouped by the length of {_brief.repr(given['group_by_length'])}")
    if given.get("world_size", 1) > 1:
        phrases.append(f"rank {given.get('rank', 0)} of {given['world_size']}")
    if transforms := given.get("transforms"):
        phrases.append(f"transforms on {some_of(transforms, len(transforms), 4)}")
    if (apply := given.get("apply")) is not None:
        phrases.append(f"apply {getattr(apply, '__name__', type(apply).__name__)}")
    if given.get("workers"):
        phrases.append(counted(given["workers"], "worker"))
    if "device" in given:
        phrases.append(f"on {given['device']}")
    return phrases
