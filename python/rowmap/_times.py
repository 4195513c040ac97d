"""The dates and times inside nested rows, as the objects that pyarrow gives for them."""

from __future__ import annotations

import re
from datetime import date, datetime, timedelta, timezone, tzinfo
from typing import Any

from ._errors import UsageError

_NANOSECONDS = {"ms": 1_000_000, "us": 1_000, "ns": 1}
_EPOCH = datetime(1970, 1, 1)


def _zone(name: str) -> tzinfo:
    if offset := re.fullmatch(r"([+-])(\d\d):?(\d\d)?", name):
        delta = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-delta if offset[1] == "-" else delta)
    from zoneinfo import ZoneInfo

    return timezone.utc if name == "UTC" else ZoneInfo(name)


def _convert(kind: str, count: int, unit: str, zone: str | None) -> Any:
    if kind == "date":
        return date(1970, 1, 1) + timedelta(days=count)
    microseconds, nanoseconds = divmod(count * _NANOSECONDS[unit], 1000)
    elapsed = timedelta(microseconds=microseconds)
    if kind == "time":
        return (_EPOCH + elapsed).time()
    if nanoseconds:
        import pandas  # type: ignore[import-untyped, import-not-found, unused-ignore]

        if kind == "duration":
            return pandas.Timedelta(count)
        return pandas.Timestamp(count, tz=_zone(zone) if zone else None)
    if kind == "duration":
        return elapsed
    moment = _EPOCH + elapsed
    return moment.replace(tzinfo=timezone.utc).astimezone(_zone(zone)) if zone else moment


def time_value(kind: str, count: int, unit: str, zone: str | None) -> Any:
    """A date, time, timestamp or duration. One that is finer than a microsecond needs pandas."""
    try:
        return _convert(kind, count, unit, zone)
    except (ImportError, KeyError, OSError, OverflowError, ValueError) as problem:
        raise UsageError(
            f"Python cannot hold the {kind} {count} {unit or 'days'} of a nested row ({problem}); "
            "leave its column out with ds.select(...), or export it to .arrow"
        ) from problem
