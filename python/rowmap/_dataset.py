"""Datasets and their views."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import numpy as np

from . import _native
from ._arrow_stream import ArrowStream
from ._batch import Batch
from ._checksum import Checksum, dataset_checksum
from ._column import Column
from ._dtypes import Array, as_array, as_row_numbers
from ._errors import OptionError, OutOfRangeError, UsageError, counted, warn
from ._loader import Loader
from ._options import (
    ONE_ROW,
    LoaderOptions,
    MapOptions,
    OpenOptions,
    Path,
    PlainLoaderOptions,
    Shuffle,
    native_options,
    refuse_unknown,
)
from ._recipe import Recipe
from ._report import Bench, Info, Verification
from ._stats import Stats, StatsByColumn, StatsOptions, column_stats
from ._verify import verify_cache
from ._view_options import Names, sort_keys, view_options

if TYPE_CHECKING:
    import pathlib

    from typing_extensions import Unpack

    from ._map import BatchFunction
    from .transforms import Transform

_Result = TypeVar("_Result")

_ITERATION_BYTES = 1 << 20
_ROW_NUMBERS = frozenset({int, np.int64, np.int32})


class Dataset:
    """Rows of named columns: a cache, or a view of other datasets. `open` and `ingest` make one.

    It stays on the version of the cache that it opened, also when it is pickled.
    """

    def __init__(self, native: _native.Dataset, *made_by: Any) -> None:
        self._native = native
        # A view pickles as the call that made it: a function, and then its arguments.
        self._recipe = _recipe(*made_by) if made_by else None

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        if self._recipe is not None:
            return operator.getitem, (self._recipe.steps(), -1)
        return _reopen, (self._native.snapshot(),)

    def __copy__(self) -> Dataset:
        same = Dataset(self._native)
        same._recipe = self._recipe
        return same

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        return repr(self._native)

    def _repr_html_(self) -> str:
        return self._native.to_html()

    def __fspath__(self) -> str:
        if not is_whole(self):
            raise UsageError("a view has no folder of its own; export or ingest it first")
        return self.url or str(self.path)

    @property
    def path(self) -> pathlib.Path | None:
        """The cache's folder, unless this is a view or the cache has a `url`."""
        return self._native.path()

    @property
    def url(self) -> str | None:
        """The cache's URL, unless this is a view or the cache is local."""
        return self._native.url()

    @property
    def columns(self) -> dict[str, Column]:
        """The columns by name, in order."""
        return {name: Column(self, name) for name in self._native.names()}

    @property
    def classes(self) -> list[str]:
        """The names that the ids in `label` stand for; empty if it has none."""
        return self._native.classes()

    @property
    def source_rows(self) -> Array:
        """Each row's number in the cache, if all are rows of the same version of one cache."""
        return _native.source_rows(self._native)

    @overload
    def __getitem__(self, key: str) -> Column: ...
    @overload
    def __getitem__(self, key: int | np.integer[Any]) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int] | Array | Column) -> Batch: ...
    def __getitem__(self, key: Any) -> Any:
        """A lazy column by name; one row, with `None` for a null; a read-only slice; or `take`."""
        if type(key) in _ROW_NUMBERS and (row := self._rows.read(key)) is not None:
            return row
        if isinstance(key, str):
            return Column(self, key)
        if isinstance(key, slice):
            rows = range(len(self))[key]
            if rows.step == 1:
                return self._native.slice(rows.start, max(rows.start, rows.stop))
            return self._native.take(self._row_numbers(rows), False)
        # Asking NumPy about an int would be a large part of the time to read its row.
        if type(key) not in _ROW_NUMBERS:
            if isinstance(key, Column | range) or np.ndim(key) > 0:
                return self.take(key)
            if as_array(key).dtype == bool:
                raise OptionError(
                    f"{key} is one bool, which names no row; give a row number, or a mask of "
                    f'{counted(len(self), "bool")} such as ds["label"] == 1'
                )
        try:
            number = self._native.row_number(operator.index(key))
        except OverflowError:
            raise OutOfRangeError(
                f"row {key} is out of range for {counted(len(self), 'row')}"
            ) from None
        return _row(self._native.take(np.array([number]), True), 0)

    @cached_property
    def _rows(self) -> _native.RowReader:
        return _native.RowReader(self._native)

    def _row_numbers(self, rows: Any) -> Array:
        if isinstance(rows, range) and rows and max(abs(rows[0]), abs(rows[-1])) <= len(self):
            # They are listed here, and again in the native module.
            _native.require_memory(16 * len(rows), f"a list of {len(rows)} rows")
        return as_row_numbers(rows, len(self))

    def __getitems__(self, rows: Sequence[int]) -> Any:
        """For torch's `DataLoader`: these rows, or the batch of a loader's own `batch_sampler`."""
        make_batch = getattr(rows, "_make_batch", None)
        return make_batch(rows) if make_batch else [self[row] for row in rows]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        end = 0
        while end < len(self):
            segment = end, self._native.segment_end(end, _ITERATION_BYTES)
            for start, end in self._native.pieces(*segment):
                batch = self._native.slice(start, end)
                yield from (_row(batch, slot) for slot in range(end - start))

    def take(
        self,
        indices: Sequence[int] | Array | Column,
        *,
        transforms: Mapping[str, Transform | Sequence[Transform]] | None = None,
        seed: int = 0,
    ) -> Batch:
        """Copies these rows, in this order. Negative numbers count from the end.

        `transforms` are a loader's. Random ones draw as if these rows were the first batch of a
        loader with this `seed`, so the same call gives the same result.
        """
        if transforms is None and (batch := self._rows.take(indices)) is not None:
            return batch
        rows = self._row_numbers(indices)
        if transforms is None:
            return self._native.take(rows, True)
        loader: Loader = Loader(self, transforms=transforms, seed=seed, threads=1)
        return loader._native.take(self._native, rows, 0)

    def head(self, n: int = 10) -> Batch:
        """The first `n` rows."""
        return self[:n]

    def sample(self, n: int = 10, seed: int = 0) -> Batch:
        """The first `n` rows of the shuffle with this seed."""
        return self._native.sample(n, seed)

    def contact_sheet(
        self,
        png: Path,
        n: int | None = None,
        seed: int | None = None,
        column: str | None = None,
        *,
        transforms: Mapping[str, Transform | Sequence[Transform]] | None = None,
    ) -> None:
        """Draws the images of `sample(n, seed)` with their labels, masks and boxes, as a PNG file.

        `column` is by default the first that looks like images. With a loader's `transforms` the
        sheet shows what they give, with all the columns of images side by side.
        """
        options = dict(n=n, seed=seed, column=column, transforms=transforms)
        _native.contact_sheet(self._native, png, native_options(options))

    @overload
    def loader(
        self,
        batch_size: int = ONE_ROW,
        *,
        apply: Callable[[Batch], _Result],
        **options: Unpack[PlainLoaderOptions],
    ) -> Loader[_Result, Dataset]: ...
    @overload
    def loader(
        self, batch_size: int = ONE_ROW, **options: Unpack[LoaderOptions]
    ) -> Loader[Batch, Dataset]: ...
    def loader(
        self, batch_size: int = ONE_ROW, **options: Unpack[LoaderOptions]
    ) -> Loader[Any, Dataset]:
        """A loader over these rows.

        Args:
            batch_size: Rows in a batch, on each rank.
            shuffle: `False`, `True` for the whole dataset, or `"block"` for data larger than
                memory. `"sticky"` is a block order in which each rank keeps its rows from epoch to
                epoch.
            block_rows, window: For a block order, the rows in a block, and how many blocks are
                drawn from at once.
            seed: Keys the order and every random transform. Give all ranks the same one.
            last: `"keep"` a short last batch, `"drop"` it, or `"pad"` it with counted filler.
                `"exact"` uses no filler, for evaluation: ranks may differ by a row and a step.
            rank, world_size: This process's share of each epoch.
            epochs: How many epochs one pass streams; `None` streams without end.
            weights, balance: Draw with replacement, by one weight a row or evenly by class.
            group_by_length: A ragged, text or bytes column. Each step then takes rows of about one
                length in it, so that little padding is needed.
            max_tokens: With `group_by_length`, in place of `batch_size`: the most that a batch's
                rows times its padded length may be. Every epoch has the same number of steps.
            batch_sampler: Any iterable of lists of row numbers, in place of all the options above
                but `seed` and `epochs`. It is iterated each epoch, and its lists are this rank's
                batches. Its `set_epoch`, or its `sampler`'s, is given each epoch.
            transforms: A list of transforms for each column that needs one.
            apply: A function that is given each batch, ahead of the loop. The loader yields what
                it returns. Draws from `batch.rng` are the same in every run, and after a resume.
            workers: Processes that make the batches and run `apply`, for code that holds the GIL.
                The order and the state do not depend on it. With 0 all runs in this process.
            on_error: `"pad"` turns a row that a transform or `apply` fails on into counted filler.
            threads, prefetch: The most threads that make batches, and how many they make ahead.
        """
        return Loader(self, batch_size, **options)

    def select(self, *columns: str | Iterable[str]) -> Dataset:
        """A view with only these columns. The others are then never read."""
        names = _flatten_names(columns)
        return Dataset(self._native.select(names), Dataset.select, self, names)

    def rename(self, column: str, name: str) -> Dataset:
        """A view in which one column has another name, as `zip` may need."""
        return Dataset(self._native.rename(column, name), Dataset.rename, self, column, name)

    def subset(self, rows: slice | Sequence[int] | Array) -> Dataset:
        """A view of these rows, in this order: a slice, a range, their numbers, or a mask."""
        rows = range(len(self))[rows] if isinstance(rows, slice) else rows
        if isinstance(rows, range) and rows.step == 1 and 0 <= rows.start <= rows.stop:
            return Dataset(self._native.range(rows.start, rows.stop), Dataset.subset, self, rows)
        numbers = self._row_numbers(rows).copy()
        return Dataset(self._native.subset(numbers), Dataset.subset, self, numbers)

    def unique(
        self,
        *columns: str | Iterable[str],
        against: Dataset | None = None,
        threads: int | None = None,
    ) -> Dataset:
        """A view of the first row of each value of these columns, or of all, in order.

        Numbers are equal by value and class ids by name. All NaNs are one value, as are all nulls.

        Args:
            against: Also leave out each row whose value this dataset has, in its columns of the
                same names.
            threads: One a core by default. The result does not depend on it.
        """
        if any(isinstance(it, Dataset | Column) for it in columns):
            raise OptionError('give the columns by name, as in unique("text", against=test)')
        if not isinstance(against, Dataset | None):
            raise OptionError(f"against: give a dataset, not {type(against).__name__}")
        other = None if against is None else against._native
        options = native_options(dict(threads=threads))
        native, rows = _native.unique(self._native, _flatten_names(columns), other, options)
        return Dataset(native, Dataset.subset, self, rows)

    def sort(
        self,
        *columns: Names,
        reverse: bool | Sequence[bool] = False,
        null_placement: Literal["at_end", "at_start"] = "at_end",
    ) -> Dataset:
        """A view in rising order of the first column, then of the second. Ties keep their order.

        Numbers and times sort by value, classes by id, and text by its bytes. NaN counts as null.
        """
        keys = sort_keys(columns)
        keywords = view_options(reverse=reverse, null_placement=null_placement)
        native = _native.sort(self._native, keys, keywords)
        return Dataset(native, partial(Dataset.sort, **keywords), self, keys)

    def split(
        self,
        fractions: Sequence[float],
        seed: int = 0,
        stratify: str | None = None,
        *,
        group: str | None = None,
        shuffle: bool = True,
    ) -> list[Dataset]:
        """Deals the rows at random into views that keep their order.

        Args:
            fractions: They add up to 1, or are row counts that add up to all.
            stratify: A column of classes, each of which is divided in the same fractions.
            group: A column whose rows of one value stay in one part.
            shuffle: Without it the first rows make the first part, as a split by time needs.
        """
        if not isinstance(fractions, Iterable):
            raise OptionError(f"give each part's share, such as [0.8, 0.2], not just {fractions}")
        shares = list(fractions)
        keywords = view_options(seed=seed, stratify=stratify, group=group, shuffle=shuffle)
        parts = enumerate(_native.split(self._native, shares, keywords))
        split = _recipe(partial(Dataset.split, **keywords), self, shares)
        return [Dataset(part, operator.getitem, split, number) for number, part in parts]

    def folds(
        self, k: int, *, stratify: str | None = None, group: str | None = None, seed: int = 0
    ) -> list[tuple[Dataset, Dataset]]:
        """`k` pairs of a training and a validation view. Each row is validated in just one.

        The options are those of `split`.
        """
        keywords = view_options(seed=seed, stratify=stratify, group=group)
        folds, pairs = _recipe(partial(Dataset.folds, **keywords), self, k), []
        for number, natives in enumerate(_native.folds(self._native, k, keywords)):
            pair = _recipe(operator.getitem, folds, number)
            train, val = (Dataset(it, operator.getitem, pair, at) for at, it in enumerate(natives))
            pairs.append((train, val))
        return pairs

    def rolling(
        self, length: int, stride: int = 1, *, by: Names | None = None, last: Names | None = None
    ) -> Dataset:
        """A view whose rows are `length` consecutive rows of one series, along a new first axis.

        Args:
            stride: The rows from one window's start to the next's.
            by: The columns that tell series apart. They keep one value a window. The rows of a
                series must be adjacent, and one with fewer than `length` has no window.
            last: Columns of any kind, of which a window has only its last row's value.
        """
        keywords = view_options(stride=stride, by=by, last=last)
        native = _native.rolling(self._native, length, keywords)
        return Dataset(native, partial(Dataset.rolling, **keywords), self, length)

    def windows(
        self,
        column: str | Sequence[str],
        length: int,
        stride: int | None = None,
        *,
        boundaries: bool = False,
        end_of_document: int | None = None,
    ) -> Dataset:
        """A view of windows over a column's tokens, laid end to end across rows and shards.

        Row `i` is tokens `i * stride` to `i * stride + length`. `stride` defaults to `length`.

        Args:
            column: One name, or several whose lengths are equal in each row.
            boundaries: Add `position_ids` and `segment_ids`, as `packed` does. Each row of this
                dataset is a document.
            end_of_document: The token of the first column that is the last of each document. It
                implies `boundaries`, and the ends of rows then mean nothing.
        """
        options = dict(stride=stride, boundaries=boundaries, end_of_document=end_of_document)
        keywords = native_options(options)
        names = [column] if isinstance(column, str) else list(column)
        native = _native.windows(self._native, names, length, keywords)
        if len(names) == 1 and not boundaries and end_of_document is None:
            return Dataset(native, Dataset.windows, self, names[0], length, stride)
        return Dataset(native, partial(Dataset.windows, **keywords), self, names, length)

    def packed(
        self,
        length: int,
        fill: Mapping[str, float],
        too_long: Literal["fail", "truncate", "split"] | None = None,
    ) -> Dataset:
        """A view whose rows have `length` tokens: whole rows of this dataset, and then filler.

        It adds `position_ids`, which restart at 0 in each document or piece of one, and
        `segment_ids`, which count those from 1. Both are 0 on filler. Empty and null rows are left
        out. `rowmap.torch.causal_lm_inputs` turns a batch into a language model's arguments.

        Args:
            fill: The ragged columns to keep, each with its filler, such as
                `{"input_ids": 0, "labels": -100}`. Their lengths must be equal in each row.
            too_long: A document over `length` is an error by default. `"truncate"` keeps its first
                tokens, and `"split"` cuts it into pieces.
        """
        keywords = native_options(dict(fill=fill, too_long=too_long))
        native = _native.packed(self._native, length, keywords)
        return Dataset(native, Dataset.packed, self, length, dict(fill), too_long)

    def map(
        self,
        function: BatchFunction,
        cache: Path,
        *,
        workers: int = 0,
        **options: Unpack[MapOptions],
    ) -> Dataset:
        """Runs a function over the batches of these rows, and makes a cache of its results.

        Args:
            function: It takes a batch and returns a dict of columns, with any number of rows. They
                are the whole result.
            cache: The result's folder or URL.
            workers: The number of processes that run it. With 0 it runs in this one.
            key: Any text that stands for what the function depends on besides its own source, such
                as a tokenizer. While the key, the source, the input and the options are as
                recorded, the cache is fresh and this returns at once. A call that was stopped
                resumes. With no key, every call computes again.
            batch_size: The rows in a batch: 1,024 by default.
            store, shard_size, storage_options: As for `ingest`.
        """
        from ._map import map_dataset, on_processes

        return Dataset(map_dataset(self, function, cache, options, on_processes(workers)))

    def add_columns(
        self,
        columns: BatchFunction | Mapping[str, Any],
        *,
        key: str | None = None,
        batch_size: int | None = None,
        workers: int = 0,
        transforms: Mapping[str, Transform | Sequence[Transform]] | None = None,
    ) -> Dataset:
        """Adds columns to these rows in their cache, and returns this dataset or view with them.

        Nothing is rewritten. A view must have distinct rows of one cache, whose others stay null.

        Args:
            columns: A function that takes a batch and returns a dict of columns with the batch's
                rows, or a dict of columns with this dataset's rows.
            key: Any text that stands for what the function depends on besides its own source, or
                for the dict's values. Under one key only the missing rows are computed, and a
                call that was stopped resumes. With no key, every call replaces the columns.
            batch_size, workers: As for `map`.
            transforms: A loader's, which are applied before the function sees a batch.
        """
        from ._added import add_columns

        options = dict(key=key, batch_size=batch_size, transforms=transforms)
        cache, names = add_columns(self, columns, workers, options)
        return _on_version(self, Dataset(cache), names)

    def drop_columns(self, *columns: str | Iterable[str]) -> Dataset:
        """Removes added columns from the cache, and returns this dataset or view without them.

        `gc` then frees their space. To leave a column out of a view only, use `select`.
        """
        names = [name for it in columns for name in ([it] if isinstance(it, str) else it)]
        return _on_version(self, Dataset(_native.drop_columns(self._native, names)), [])

    def tag(self, name: str, *, replace: bool = False) -> None:
        """Names this version of a cache, or this view's rows of it, for `open(cache, tag=name)`.

        The tag has all of the version's columns, and outlives later ingests and `gc`. Giving the
        same rows the same name again changes nothing, so every rank may do it.

        Raises:
            CacheError: If the name stands for other rows or columns, unless `replace` is true.
        """
        warn(_native.tag(self._native, name, {"replace": replace}))

    def export(self, path: Path, format: str | None = None) -> None:
        """Streams the rows to one file, which appears whole or not at all.

        `format` is `"parquet"`, `"arrow"`, `"npz"` or `"csv"`; by default the extension says.
        """
        _native.export(self._native, path, {"format": format})

    def arrow_stream(
        self,
        *,
        row_numbers: str | None = None,
        class_ids: bool = False,
        unpack: bool = False,
        keep_f16: bool = False,
    ) -> ArrowStream:
        """The rows for DuckDB, polars or pyarrow, which take the dataset itself for the defaults.

        Args:
            row_numbers: The name of a first column to add, whose values `subset` takes.
            class_ids: Gives class ids as integers, and not as their names.
            unpack: Gives a row of named fields as a struct, which copies it, and not as a list.
            keep_f16: Leaves float16 as it is, which DuckDB refuses, and does not widen it.
        """
        flags = dict(class_ids=class_ids, unpack=unpack, keep_f16=keep_f16)
        return ArrowStream(self._native, row_numbers=row_numbers, **flags)

    def __arrow_c_schema__(self) -> object:
        return self.arrow_stream().__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.arrow_stream().__arrow_c_stream__(requested_schema)

    def info(self) -> Info:
        """Describes the cache: its shards and sources, what ingest chose, and if it is fresh."""
        return Info(*self._native.info())

    @overload
    def stats(self, column: str, **options: Unpack[StatsOptions]) -> Stats: ...
    @overload
    def stats(self, column: None = None, **options: Unpack[StatsOptions]) -> dict[str, Stats]: ...
    def stats(self, column: str | None = None, **options: Unpack[StatsOptions]) -> Any:
        """One column's statistics, or a dict of every column's. Images are decoded to RGB.

        Args:
            range: The least and greatest value that a row should hold; by default any finite
                number, or any id that has a class name.
            quantiles: Levels from 0 to 1, such as `[0.01, 0.5, 0.99]`. They are exact, and take
                further passes over the column.
            bins: Also count each channel's values into a histogram, in a further pass.
            threads: One a core by default. The result does not depend on it.
        """
        if column is None:
            return StatsByColumn({it: self.stats(it, **options) for it in self._native.names()})
        return column_stats(self._native, column, native_options(options))

    def verify(
        self, *, threads: int | None = None, access: Literal["mmap", "pread"] | None = None
    ) -> Verification:
        """Checks every byte of the cache, and raises `CorruptError` if any is damaged."""
        return verify_cache(self._native, native_options(dict(threads=threads, access=access)))

    def checksum(self, *, threads: int | None = None) -> Checksum:
        """A digest of the rows, which does not depend on how they are stored."""
        return dataset_checksum(self._native, native_options(dict(threads=threads)))

    def bench(
        self,
        *,
        batch_size: int | None = None,
        shuffle: Shuffle | None = None,
        threads: int | None = None,
        seconds: float | None = None,
    ) -> Bench:
        """Draws batches for a short while, and says how fast they came."""
        options = dict(batch_size=batch_size, shuffle=shuffle, threads=threads, seconds=seconds)
        return Bench(*self._native.bench(native_options(options)))


def _row(batch: Batch, slot: int) -> dict[str, Any]:
    nulls = batch.nulls
    return {
        name: None if name in nulls and nulls[name][slot] else values[slot]
        for name, values in dict.items(batch)
    }


def _reopen(snapshot: dict[str, Any]) -> Dataset:
    return Dataset(_native.Dataset.reopen(snapshot))


def _on_version(view: Dataset, cache: Dataset, added: list[str]) -> Dataset:
    """The view on another version of its cache, with the columns that are `added` there."""
    if is_whole(view):
        return cache
    native = _native.on_version(view._native, cache._native, added)
    return Dataset(native, _on_version, view, cache, added)


def _recipe(function: Callable[..., Any], *arguments: Any) -> Recipe:
    """The recipe of a call whose first arguments are datasets or recipes."""
    count = sum(isinstance(it, Dataset | Recipe) for it in arguments)
    inputs = [getattr(it, "_recipe", None) or it for it in arguments[:count]]
    return Recipe(function, inputs, *arguments[count:])


def _mix(*arguments: Any) -> Dataset:
    *datasets, proportions, rows = arguments
    return mix(datasets, proportions, rows)


def _split_part(dataset: Dataset, number: int, *arguments: Any) -> Dataset:
    """Pickles written by release 1 name this."""
    return dataset.split(*arguments)[number]


def _flatten_names(columns: tuple[str | Iterable[str], ...]) -> list[str]:
    names = [name for it in columns for name in ([it] if isinstance(it, str) else it)]
    if others := [it for it in names if not isinstance(it, str)]:
        raise OptionError(f"give columns' names, not {others[0]!r}; to pick rows, use subset")
    return names


def _flatten_datasets(datasets: tuple[Dataset | Iterable[Dataset], ...]) -> list[Dataset]:
    return [each for it in datasets for each in ([it] if isinstance(it, Dataset) else it)]


def is_whole(dataset: Dataset) -> bool:
    """Whether it is a cache, and no view of one."""
    return (dataset.path or dataset.url) is not None


def open(cache: Path, **options: Unpack[OpenOptions]) -> Dataset:
    """Opens a cache, in a folder or at a URL. This reads its index and no shard.

    Args:
        tag: Open the rows that this tag names, instead of the current version.
        expect: Raise `MismatchError` unless this is the dataset's checksum. That reads every row
            the first time; the result is recorded in the cache, if it can be written.
        verify: Check each block the first time that it is read. On by default.
        access: `"pread"` copies from the shards instead of mapping them.
        cache_size: The most bytes of rows to keep in the process's own memory: a Parquet store's
            decoded row groups, a loader's windows of a cache that is larger than memory, or its
            copy of many scalar columns. Open caches share it for row groups: together they keep
            no more than the largest of their sizes. It also bounds the fetched bytes that `local`
            has no room for.
        local: For a URL, the folder in which a machine's processes keep what they fetch. The
            default is `ROWMAP_LOCAL`, or else `~/.cache/rowmap/local`.
        local_size: The most bytes in that folder; 0 keeps nothing on disk. The default is
            `ROWMAP_LOCAL_SIZE`, or else half of what the folder holds and its disk has free.
        storage_options: For a URL, how to reach its store, such as `{"endpoint_url": ...}`. What
            they leave out comes from the environment. Keys among them are never pickled.
    """
    refuse_unknown(options, OpenOptions)
    return Dataset(_native.Dataset.open(cache, native_options(options)))


def concat(*datasets: Dataset | Iterable[Dataset]) -> Dataset:
    """A view of the rows of all these datasets, whose columns and classes must agree."""
    parts = _flatten_datasets(datasets)
    return Dataset(_native.Dataset.concat([part._native for part in parts]), concat, *parts)


def zip(*datasets: Dataset | Iterable[Dataset]) -> Dataset:
    """A view with the columns of all these datasets, which have the same number of rows."""
    parts = _flatten_datasets(datasets)
    return Dataset(_native.Dataset.zip([part._native for part in parts]), zip, *parts)


def mix(
    datasets: Iterable[Dataset], proportions: Sequence[float], rows: int | None = None
) -> Dataset:
    """A view in which each dataset fills its proportion of the rows, evenly interleaved.

    By default it is just long enough to hold every row of every dataset, so smaller ones repeat.
    """
    parts, shares = list(datasets), list(proportions)
    native = _native.Dataset.mix([part._native for part in parts], shares, rows)
    return Dataset(native, _mix, *parts, shares, rows)
