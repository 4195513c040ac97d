"""What the reporting commands return. The classes have the names of Rust's structs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

if TYPE_CHECKING:
    from typing_extensions import NotRequired, TypedDict

    # The plain dicts inside reports.

    class _Range(TypedDict):
        start: int
        end: int

    class _Damage(TypedDict):
        path: str
        column: str | None
        rows: _Range | None
        problem: str

    class _DifferingRows(TypedDict):
        count: int
        ranges: list[_Range]

    class _ColumnDiff(TypedDict):
        name: str
        types: list[str | None]
        changes: list[str]
        rows: _DifferingRows | None

    class _AddedInfo(TypedDict):
        columns: list[str]
        key: str | None
        rows: int
        bytes: int

    class _SkippedRow(TypedDict):
        path: str
        line: int | None
        record: int | None
        field: str | None
        problem: str

    class _IngestInfo(TypedDict):
        sources: list[str]
        key: NotRequired[str]
        files: int
        format: str
        options: dict[str, Any]
        choices: dict[str, Any]
        warnings: list[str]
        rows: int
        skipped: int
        skipped_rows: list[_SkippedRow]


class Report(dict[str, Any]):
    """What the command's `--json` prints, by key or as attributes. It prints as its text."""

    #: What makes the value of each attribute whose key the JSON leaves out when it is empty.
    _OMITTED: ClassVar[Mapping[str, Callable[[], object]]] = {}

    def __init__(self, fields: dict[str, Any], text: str) -> None:
        super().__init__(fields)
        self._text = text

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        if name in self._OMITTED:
            return self._OMITTED[name]()
        raise AttributeError(name)

    def __repr__(self) -> str:
        return self._text


class Info(Report):
    """What `Dataset.info` says of a cache.

    Attributes:
        tag: The tag that it was opened by. But for `rows`, the rest is of that tag's whole version.
        tags: The names of the cache's tags, unless it was opened by one.
        bytes: The shards' total size.
        status: Whether its sources are still as they were.
        reason: Why it is stale, if it is.
        ingests: The ingest that made it, and each append since.
        added: The columns that were added to it, by the call that added them.
    """

    _OMITTED = {"tag": type(None), "tags": list, "reason": type(None)}

    path: str
    format_version: int
    rows: int
    tag: str | None
    tags: list[str]
    columns: list[dict[str, Any]]
    store: Literal["arrow", "parquet"]
    shards: int
    bytes: int
    status: Literal["fresh", "stale", "sources_gone", "unknown"]
    reason: str | None
    ingests: list[_IngestInfo]
    added: list[_AddedInfo]


class Verification(Report):
    """What `verify` checked and found.

    Attributes:
        ok: Whether nothing is damaged.
        damage: Each damaged place, with its `path`, `column`, `rows` and `problem`.
    """

    path: str
    ok: bool
    rows: int
    shards: int
    bytes: int
    damage: list[_Damage]
    warnings: list[str]


class Repaired(Report):
    """What `repair` did.

    Attributes:
        rows_discarded: How many rows of added columns `discard` made null.
        damage: What was found, as in a `Verification`.
    """

    path: str
    shards_rebuilt: int
    vocabularies_rebuilt: int
    index_restored: bool
    tags_restored: int
    rows_discarded: int
    damage: list[_Damage]
    warnings: list[str]


class Copied(Report):
    """What `copy` did.

    Attributes:
        path: The destination.
        files, bytes: What was copied.
        files_skipped: How many files the destination had already.
    """

    path: str
    files: int
    bytes: int
    files_skipped: int
    warnings: list[str]


class Freed(Report):
    """What `gc` removed.

    Attributes:
        dry_run: Whether the files were only counted.
        files_spared, bytes_spared: What is unused, but within the grace period.
    """

    _OMITTED = {"files_spared": int, "bytes_spared": int}

    path: str
    files: int
    bytes: int
    dry_run: bool
    warnings: list[str]
    files_spared: int
    bytes_spared: int


class Diff(Report):
    """How the two datasets of `diff` differ.

    Attributes:
        equal: Whether nothing differs.
        lengths: The rows of each. Only those that both have are compared.
        reordered: Whether the columns that both have stand in another order.
        columns: Those that differ, each with its `name`, `types`, `changes` and `rows`.
        rows: The `count` and the first `ranges` of the rows that differ in any column.
    """

    equal: bool
    lengths: list[int]
    reordered: bool
    columns: list[_ColumnDiff]
    rows: _DifferingRows


class Bench(Report):
    """How fast the batches of `Dataset.bench` came."""

    first_batch_seconds: float
    first_epoch_rows_per_second: float
    rows_per_second: float
    bytes_per_second: float
    first_epoch_finished: bool
    warnings: list[str]


class TagInfo(Report):
    """One of the tags that `tags` lists.

    Attributes:
        selection: Whether it was made of a view, and not of a whole version.
        version: The digest of its version, which the tags of one version share.
        current: Whether the cache still has that version's rows and columns.
    """

    name: str
    rows: int
    selection: bool
    version: str
    current: bool
