"""The digest of a dataset's rows."""

from __future__ import annotations

from typing import Any

from . import _native


class Checksum(str):
    """The BLAKE3 digest of a dataset's content, in hexadecimal.

    Attributes:
        columns: Each column's own digest, by name.
        rows: The number of rows.
    """

    columns: dict[str, str]
    rows: int


def dataset_checksum(dataset: _native.Dataset, options: dict[str, Any]) -> Checksum:
    found = _native.checksum(dataset, options)
    digest = Checksum(found["digest"])
    digest.columns, digest.rows = found["columns"], found["rows"]
    return digest
