"""Checking every byte of a cache."""

from __future__ import annotations

from typing import Any

from . import _native
from ._errors import warn
from ._options import Path
from ._report import Verification


def verify_cache(cache: Path | _native.Dataset, options: dict[str, Any]) -> Verification:
    """Returns the report, or raises the first damage with the report attached."""
    found, error = _native.verify(cache, options)
    report = Verification(*found)
    warn(report.warnings)
    if error is not None:
        error.report = report
        raise error
    return report
