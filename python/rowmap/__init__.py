"""A memory-mapped columnar dataset cache for machine learning.

`ingest` turns files into a cache, `open` maps one, and `Dataset.loader` draws batches from it.
"""

import importlib
from typing import TYPE_CHECKING

from . import _frameworks, metrics, transforms
from ._arrow_stream import ArrowStream
from ._batch import Batch
from ._checksum import Checksum
from ._column import Column
from ._dataset import Dataset, concat, mix, open, zip
from ._dtypes import bfloat16
from ._errors import (
    CacheError,
    CorruptError,
    Error,
    FileError,
    MismatchError,
    NoColumnError,
    NotFoundError,
    OptionError,
    OutOfRangeError,
    RowError,
    RowmapWarning,
    SourceError,
    UsageError,
)
from ._eval import eval
from ._get import get
from ._ingest import ingest
from ._integrity import checksum, copy, diff, gc, repair, verify
from ._loader import Loader
from ._mixture import Drawn, Mixture, MixtureLoader
from ._native import __version__
from ._report import Bench, Copied, Diff, Freed, Info, Repaired, Report, TagInfo, Verification
from ._segments import cu_seqlens
from ._stats import ClassCount, FlaggedRows, Histogram, Stats
from ._tags import delete_tag, tags
from ._values import Ragged, Sparse

__all__ = [
    "ArrowStream",
    "Batch",
    "Bench",
    "CacheError",
    "Checksum",
    "ClassCount",
    "Column",
    "Copied",
    "CorruptError",
    "Dataset",
    "Diff",
    "Drawn",
    "Error",
    "FileError",
    "FlaggedRows",
    "Freed",
    "Histogram",
    "Info",
    "Loader",
    "MismatchError",
    "Mixture",
    "MixtureLoader",
    "NoColumnError",
    "NotFoundError",
    "OptionError",
    "OutOfRangeError",
    "Ragged",
    "Repaired",
    "Report",
    "RowError",
    "RowmapWarning",
    "SourceError",
    "Sparse",
    "Stats",
    "TagInfo",
    "UsageError",
    "Verification",
    "__version__",
    "bfloat16",
    "checksum",
    "concat",
    "copy",
    "cu_seqlens",
    "delete_tag",
    "diff",
    "eval",
    "gc",
    "get",
    "ingest",
    "metrics",
    "mix",
    "mxnet",
    "open",
    "repair",
    "tags",
    "transforms",
    "verify",
    "zip",
]

# To keep this import quick, the modules for workers, `map` and a program's rows are imported by the
# calls that use them.

_frameworks.register()

if TYPE_CHECKING:
    from . import mxnet
    from . import ray as ray
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        """These are imported when they are first used, and with them Ray or torch."""
        if name in ("mxnet", "ray", "torch"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
