"""Keyword options, and their conversion for the native module, which holds every default."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from ._dtypes import as_fill, dtype_name
from ._errors import OptionError, UsageError
from ._transform import specs

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from .transforms import Transform

Path = str | os.PathLike[str]
Fields = str | int | Sequence[str | int]
Shuffle = bool | Literal["block", "sticky"]


class OpenOptions(TypedDict, total=False):
    verify: bool
    access: Literal["mmap", "pread"]
    cache_size: int | str
    local: Path | None
    local_size: int | str | None
    storage_options: Mapping[str, Any] | None
    expect: str | None
    tag: str | None


class IngestOptions(TypedDict, total=False):
    format: str | None
    labels: Path | None
    on: str | int | None
    files: str | int | None
    masks: Path | None
    classes: Path | None
    label: str | int | None
    shape: int | Sequence[int] | None
    label_shape: int | Sequence[int] | None
    dtype: Any
    layout: Literal["chw", "hwc"] | None
    transpose: bool
    keep: Fields
    drop: Fields
    categorical: Fields
    pack_categorical: str | None
    min_count: int | None
    hash: int | None
    pack: bool
    header: bool | Literal["yes", "no"] | None
    delimiter: str | None
    quote: Literal["double", "none"] | None
    row: Literal["line", "paragraph", "file"] | None
    decimal: Literal[".", ","] | None
    skip_rows: int | None
    na: str | Sequence[str] | None
    encoding: str | None
    index_base: Literal[0, 1] | None
    width: int | None
    sort_indices: bool
    decode: bool
    resize: int | None
    exif: bool | Literal["yes", "no"] | None
    root: Path | None
    like: Path | None
    store: Literal["arrow", "parquet"] | None
    shard_size: int | str | None
    on_error: Literal["fail", "skip"]
    append: bool
    key: str | None
    threads: int | None
    storage_options: Mapping[str, Any] | None


class MapOptions(TypedDict, total=False):
    key: str | None
    batch_size: int | None
    store: Literal["arrow", "parquet"] | None
    shard_size: int | str | None
    storage_options: Mapping[str, Any] | None


class PlainLoaderOptions(TypedDict, total=False):
    """All but `apply`, which decides the type of what a loader yields."""

    shuffle: Shuffle
    seed: int
    last: Literal["keep", "drop", "pad", "exact"]
    rank: int
    world_size: int
    epochs: int | None
    block_rows: int | None
    window: int | None
    weights: ArrayLike | None
    balance: str | None
    group_by_length: str | None
    max_tokens: int | None
    batch_sampler: Iterable[Any] | None
    transforms: Mapping[str, Transform | Sequence[Transform]] | None
    workers: int
    on_error: Literal["fail", "pad"]
    threads: int | None
    prefetch: int | None


class LoaderOptions(PlainLoaderOptions, total=False):
    apply: Callable[[Any], Any] | None


class PlainMixtureOptions(TypedDict, total=False):
    shuffle: Shuffle
    seed: int
    rank: int
    world_size: int
    block_rows: int | None
    window: int | None
    weights: Mapping[str, float] | None
    transforms: Mapping[str, Transform | Sequence[Transform]] | None
    workers: int
    on_error: Literal["fail", "pad"]
    threads: int | None
    prefetch: int | None


class MixtureOptions(PlainMixtureOptions, total=False):
    apply: Callable[[Any], Any] | None


def refuse_unknown(options: Mapping[str, Any], known: Any) -> None:
    """Fails on an option that is not `None`, and that the `TypedDict` `known` lacks."""
    names = known.__optional_keys__
    if unknown := [it for it in options.keys() - names if options[it] is not None]:
        listed = ", ".join(sorted(names))
        raise OptionError(f"{min(unknown)}: there is no such option; there are {listed}")


#: The native loader's options that are no keywords of a caller's. `rowmap.torch` gives them.
_PRIVATE = {"_defer_scaling": "defer_scaling", "_gathered": "gathered", "_worker": "worker"}


#: What takes the place of each of a `DataLoader`'s arguments.
_FROM_DATA_LOADER = {
    "collate_fn": "give apply= a function of the whole batch",
    "drop_last": 'give last="drop"',
    "generator": "give seed=",
    "num_workers": "leave it out, since threads make the batches; workers= is for slow Python code",
    "persistent_workers": "leave it out",
    "pin_memory": "give rowmap.torch.Loader a device=",
    "prefetch_factor": "give prefetch= a number of batches",
    "sampler": "give shuffle=, weights= or batch_sampler=; rowmap.torch.Loader finds its own rank",
    "worker_init_fn": "leave it out, since workers are seeded for each batch",
}


def loader_keywords(options: Mapping[str, Any], known: Any) -> dict[str, Any]:
    """A loader's `native_options`, with `batch_size` and those of the `TypedDict` `known`."""
    for name, advice in _FROM_DATA_LOADER.items():
        if options.get(name) is not None:
            raise OptionError(f"{name}: that is an argument of torch's DataLoader; {advice}")
    refuse_unknown({it: options[it] for it in options.keys() - {"batch_size", *_PRIVATE}}, known)
    return native_options({_PRIVATE.get(name, name): value for name, value in options.items()})


class _Default(int):
    """A default that can be told from the same number when a caller gives it."""


ONE_ROW = _Default(1)


def worker_count(workers: Any) -> int:
    """The option `workers`, once it is checked."""
    if isinstance(workers, bool) or not hasattr(workers, "__index__") or workers < 0:
        raise OptionError(f"workers: give a number of processes, or 0 for none, not {workers!r}")
    return operator.index(workers)


def take_apply(keywords: dict[str, Any]) -> tuple[Callable[[Any], Any] | None, int]:
    """Takes `apply` and `workers` out of a loader's options."""
    function = keywords.pop("apply", None)
    if isinstance(function, type) and function.__module__.startswith("rowmap"):
        raise OptionError(f"apply: give {function.__name__}(...), and not the class")
    if function is not None and not callable(function):
        raise OptionError(
            f"apply: give a function that takes a batch, not {type(function).__name__}; a "
            "column's steps go in transforms"
        )
    return function, worker_count(keywords.pop("workers", 0))


def with_batch_size(batch_size: int | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """A loader's options, whose `batch_size` is `None` under `max_tokens`."""
    has_budget = options.get("max_tokens") is not None
    if batch_size is ONE_ROW:
        batch_size = None if has_budget else 1
    if has_budget and batch_size is not None:
        raise UsageError("give batch_size or max_tokens, not both")
    return {"batch_size": batch_size, **options}


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _fields(value: Any) -> list[str]:
    return value.split(",") if isinstance(value, str) else [str(it) for it in _as_list(value)]


def _shape(value: Any) -> list[Any]:
    return [int(size) for size in value.split(",")] if isinstance(value, str) else _as_list(value)


def _flag(value: Any) -> bool:
    """The native module would take any string, `"no"` too, for true."""
    if value not in (True, False):
        raise TypeError(f"give True or False, not {value!r}")
    return bool(value)


def _yes_or_no(value: Any) -> bool:
    """A number is refused, since pandas' `header=0` means that there is one."""
    if type(value) is int:
        raise TypeError(f"give True or False, not the number {value}")
    return _flag({"yes": True, "no": False}.get(value, value))


def native_source(source: Any) -> Any:
    """A path, or the native form of an open dataset, which so stays on its version."""
    path = os.fsdecode(source)
    return getattr(source, "_native", path)


def _size(value: Any) -> int | str:
    return value if isinstance(value, str) else operator.index(value)


def _fill(columns: Any) -> list[tuple[str, float]]:
    if not isinstance(columns, Mapping):
        raise TypeError('give each column its filler, as in {"input_ids": 0, "labels": -100}')
    return [(name, as_fill(fill, f"that of {name!r}")) for name, fill in columns.items()]


def _transforms(columns: Any) -> dict[str, list[Any]]:
    if not hasattr(columns, "items"):
        raise TypeError(
            'give each column a list from rowmap.transforms, such as {"data": [ZeroToOne()]}'
        )
    return {name: specs(steps) for name, steps in columns.items()}


_FLAGS = (
    "append",
    "class_ids",
    "decode",
    "dry_run",
    "keep_f16",
    "pack",
    "replace",
    "unpack",
    "sort_indices",
    "transpose",
    "verify",
)

_CONVERTERS: dict[str, Any] = {
    **dict.fromkeys(_FLAGS, _flag),
    "boundaries": _flag,
    "cache_size": _size,
    "categorical": _fields,
    "classes": os.fsdecode,
    "drop": _fields,
    "dtype": dtype_name,
    "exif": _yes_or_no,
    "files": str,
    "fill": _fill,
    "grace": lambda time: time.total_seconds() if isinstance(time, timedelta) else time,
    "header": _yes_or_no,
    "keep": _fields,
    "label": str,
    "label_shape": _shape,
    "labels": native_source,
    "like": native_source,
    "local": os.fsdecode,
    "local_size": _size,
    "masks": os.fsdecode,
    "na": lambda value: [str(text) for text in _as_list(value)],
    "on": str,
    "quantiles": lambda levels: [float(q) for q in _as_list(levels)],
    "root": os.fsdecode,
    "shape": _shape,
    "shard_size": _size,
    "shuffle": lambda value: {False: "off", True: "whole"}.get(value, value),
    "transforms": _transforms,
}


def native_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options as plain data. `None` means the default and is dropped, except for `epochs`."""
    converted = {}
    for name, value in options.items():
        if value is not None or name == "epochs":
            try:
                converted[name] = _CONVERTERS[name](value) if name in _CONVERTERS else value
            except (TypeError, ValueError) as problem:
                raise OptionError(f"{name}: {problem}") from None
    return converted
