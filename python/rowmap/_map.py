"""A function over the batches of a dataset, in this process or in others."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from . import _native
from ._batch import Batch
from ._column_dict import GivenColumn, flatten, row_count
from ._errors import Error, OptionError, UsageError, add_note, warn
from ._fingerprint import fingerprint
from ._options import MapOptions, Path, native_options, refuse_unknown, worker_count
from ._pieces import Piece, members, plain_value
from ._storage import StorageScope
from ._values import Ragged, Sparse

BatchFunction = Callable[[Batch], Any]
#: A part as text, with the start and the end of its rows.
Part = tuple[str, int, int]


class Input(Protocol):
    """A dataset, which pickles."""

    _native: _native.Dataset


class Plan(Protocol):
    """The parts that are left of some job, and what takes them back when they have been run."""

    def progress(self) -> _native.Progress: ...
    def parts(self) -> list[Part]: ...
    def collect(self, part: str) -> None: ...


@dataclasses.dataclass(frozen=True)
class PartTask:
    """What runs a part, in any process that it is forked or pickled into."""

    dataset: Input
    function: BatchFunction
    key: str | None
    #: Whether the process is a worker, whose global generators may be seeded for each batch.
    is_worker: bool = False
    #: It takes the result's storage options to another process.
    storage: StorageScope | None = None

    def __call__(self, part: Part, advance: Callable[[int], None]) -> None:
        self.run([part], advance, lambda _: None)

    def run(
        self, parts: list[Part], advance: Callable[[int], None], finished: Callable[[str], None]
    ) -> None:
        """Runs parts in order, and gives each to `finished` once it is on disk."""

        def compute(start: int, end: int) -> list[tuple[str, Piece]]:
            digest = hashlib.sha256(ascii((self.key, start)).encode()).digest()
            seed = int.from_bytes(digest[:7], "little")
            if self.is_worker:
                from ._workers import seed_globals

                # For a `Lambda` among the transforms, whose draws differ from the function's.
                seed_globals(seed ^ 1)
            batch = self.read(start, end)
            if self.is_worker:
                seed_globals(seed)
            try:
                pieces = self._pieces(batch, start, end)
            except Exception as error:
                add_note(error, f"The function was given {_native.input_rows(start, end)}.")
                raise
            advance(end - start)
            return pieces

        texts = [part[0] for part in parts]
        _native.run_map_parts(texts, self.dataset._native, compute, finished, plain_value)

    def read(self, start: int, end: int) -> Batch:
        """The batch of these rows, which the function may change."""
        return self.dataset._native.take(np.arange(start, end), True)

    def _pieces(self, batch: Batch, start: int, end: int) -> list[tuple[str, Piece]]:
        # The values are held, since the function may replace them and their ids be used again.
        stored_names = set(self.dataset._native.names())
        given = {id(it[1]): it for it in dict.items(batch) if it[0] in stored_names}
        result = flatten(as_columns(self.function(batch)))
        columns = {name: GivenColumn(name, values) for name, values in result.items()}
        count = row_count(columns) if columns else 0

        def piece(name: str) -> Piece:
            values, advice = result[name], "convert it, or leave it out"
            if id(values) not in given or count != end - start:
                return columns[name].piece(0, count, advice)
            own = given[id(values)][0]
            stored = self.dataset._native.select([own]).slice(start, end)
            if _is_same(values, stored[own]):
                return Piece("input", rest=own)
            # A null must not depend on whether other rows of its batch were changed.
            nulls = np.zeros(count, bool)
            for row in np.flatnonzero(stored.nulls.get(own, nulls)):
                nulls[row] = _is_same(values[row], stored[own][row])
            changed = columns[name].piece(0, count, advice)
            return changed._replace(nulls=nulls) if nulls.any() else changed

        return [(name, piece(name)) for name in columns]


def as_columns(result: Any) -> Mapping[Any, Any]:
    """A dict of columns, or a table, as a mapping."""
    if (columns := members(result)) is not None:
        return columns
    if hasattr(result, "columns"):
        # A table of pyarrow, pandas or polars.
        return {name: result[name] for name in getattr(result, "column_names", result.columns)}
    raise UsageError(f"the function must return a dict of columns, not {type(result).__name__}")


def _is_same(ours: Any, theirs: Any) -> bool:
    """Whether the function has left a column of its batch, or a row of one, as it is stored."""
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, Ragged | Sparse):
        return all(_is_same(getattr(ours, it), getattr(theirs, it)) for it in ours.__slots__)
    if isinstance(ours, np.ndarray | np.generic):
        is_alike = (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        return is_alike and ours.tobytes() == theirs.tobytes()
    if isinstance(ours, list) and set(map(type, ours)) <= {str, bytes, type(None)}:
        return bool(ours == theirs)
    # In nested rows, `==` would take 1 for 1.0 or True, and no NaN for another.
    return repr(ours) == repr(theirs)


#: Runs and collects these parts of a plan.
Runner = Callable[[Plan, list[Part], PartTask], None]


def on_processes(workers: int) -> Runner:
    """The runner for this many worker processes, or for none."""
    workers = worker_count(workers)

    def run_here(plan: Plan, parts: list[Part], task: PartTask) -> None:
        progress = plan.progress()
        with progress:
            task.run(parts, progress.advance, plan.collect)

    def run_in_workers(plan: Plan, parts: list[Part], task: PartTask) -> None:
        from ._workers import Pool, WorkerDied

        count, progress = min(workers, len(parts)), plan.progress()
        pool = Pool(dataclasses.replace(task, is_worker=True), count)
        try:
            with contextlib.closing(pool), progress:
                pool.run(parts, progress.advance, lambda part: plan.collect(part[0]))
        except WorkerDied as death:
            raise Error(
                f"a worker {death.how} while it had {_native.input_rows(*death.item[1:])}; if "
                "memory ran out, give fewer workers or a smaller batch_size"
            ) from None

    return run_in_workers if workers else run_here


def run_parts(plan: Plan, task: PartTask, runner: Runner) -> None:
    """Runs all that is left of a plan."""
    while parts := plan.parts():
        runner(plan, parts, task)


def function_options(function: BatchFunction, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options for the native module, with the function's fingerprint."""
    if not callable(function):
        raise OptionError(f"give a function that takes a batch, not {type(function).__name__}")
    refuse_unknown(options, MapOptions)
    rest = {name: value for name, value in options.items() if name != "storage_options"}
    return {**native_options(rest), "fingerprint": fingerprint(function)}


def map_dataset(
    dataset: Input, function: BatchFunction, cache: Path, options: MapOptions, runner: Runner
) -> _native.Dataset:
    """Makes the cache of a function's results, unless it is fresh."""
    keywords = function_options(function, options)
    with (
        StorageScope(options.get("storage_options"), cache) as storage,
        contextlib.closing(_native.Map(dataset._native, cache, keywords)) as plan,
    ):
        if reason := plan.stale():
            warn([f"{cache} is stale, since {reason}"])
        run_parts(plan, PartTask(dataset, function, options.get("key"), storage=storage), runner)
        native, warnings = plan.commit()
    warn(warnings)
    return native
