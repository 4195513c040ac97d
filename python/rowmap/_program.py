"""Rows that come from a program."""

from __future__ import annotations

from typing import Any

from . import _native
from ._options import Path


def ingest(source: Any, cache: Path, options: dict[str, Any]) -> tuple[_native.Dataset, list[str]]:
    """Returns the dataset and the warnings."""
    raise NotImplementedError
