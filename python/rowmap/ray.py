"""Ingest and map on a Ray cluster, and caches as Ray Data datasets.

Every node must see the sources and the cache at the same paths, and have the same rowmap. For a
URL, a task is sent the `storage_options` that are no secret, and takes keys from its environment.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import ray

from . import _dataset, _native
from ._dataset import Dataset
from ._errors import Error, MismatchError, UsageError, counted, warn
from ._ingest import source_paths
from ._map import BatchFunction, Part, PartTask, Plan, map_dataset
from ._options import IngestOptions, MapOptions, Path, native_options, refuse_unknown
from ._storage import StorageOptions, StorageScope, ingest_scope
from ._workers import Failure

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["ingest", "map", "read"]

#: Ray's scheduler slows down under many more waiting tasks than this.
_MAX_PENDING = 10_000


def ingest(
    source: Any,
    cache: Path,
    *,
    remote_args: Mapping[str, Any] | None = None,
    **options: Unpack[IngestOptions],
) -> Dataset:
    """`rowmap.ingest`, with each part of the work as a Ray task. It writes the same shards.

    The caller surveys the sources and commits. Ray retries the part of a worker that dies, and
    after any other stop a second call runs only the parts that are left.

    Args:
        source: A file, folder, pattern or cache, or a list of them.
        cache: The cache's folder or URL.
        remote_args: Options for each task, such as `max_retries`, `memory` or `resources`.
        options: Those of `rowmap.ingest`.
    """
    if (files := source_paths(source)) is None:
        raise UsageError("Ray's workers read from files; give rows in memory to rowmap.ingest")
    refuse_unknown(options, IngestOptions)
    rest = dict(options)
    with (
        ingest_scope(rest, cache, *files) as storage,
        contextlib.closing(_native.Ingest(files, cache, native_options(rest))) as plan,
    ):
        if parts := plan.parts():
            _run_all(parts, storage, {"name": "rowmap.ingest", **(remote_args or {})})
            if unseen := len(plan.parts()):
                problem = f"{counted(unseen, 'part')} that workers wrote cannot be seen from here"
                warn([f"{problem}, so they are written again; is {cache} a shared folder?"])
        native, warnings = plan.commit()
    warn(warnings)
    return Dataset(native)


def _run_all(parts: list[str], storage: StorageScope, remote_args: dict[str, Any]) -> None:
    task = ray.remote(_run).options(**remote_args)
    pending: deque[Any] = deque()

    def finish_oldest() -> None:
        # In order, so that the error is the first in the sources, as on one machine.
        error = ray.get(pending[0])
        pending.popleft()
        if error is not None:
            raise error

    try:
        for part in parts:
            pending.append(task.remote(part, _native.__version__, storage))
            if len(pending) >= _MAX_PENDING:
                finish_oldest()
        while pending:
            finish_oldest()
    finally:
        for unfinished in pending:
            ray.cancel(unfinished)


def _run(part: str, version: str, storage: StorageScope) -> Error | None:
    """Returns rowmap's errors, since Ray would wrap a raised one in its own and a traceback."""
    try:
        _check_version(version)
        with storage:
            _native.run_part(part)
    except Error as error:
        return error
    return None


def _check_version(version: str) -> None:
    if version != _native.__version__:
        raise MismatchError(
            f"a worker has rowmap {_native.__version__} and the driver has {version}; "
            "install the same version on every node"
        )


def map(
    dataset: Dataset | Path,
    function: BatchFunction,
    cache: Path,
    *,
    remote_args: Mapping[str, Any] | None = None,
    **options: Unpack[MapOptions],
) -> Dataset:
    """`Dataset.map`, with each part of the work as a Ray task. It writes the same shards.

    The caller reads the input once to cut it into parts, and commits. Ray retries the part of a
    worker that dies, from its last shard on.

    Args:
        dataset: A dataset, a view, or a cache's folder.
        function: It takes a batch and returns a dict of columns.
        cache: The result's folder or URL.
        remote_args: Options for each task, such as `num_gpus`, `max_retries` or `memory`.
        options: Those of `Dataset.map`, but for `workers`.
    """

    def run(plan: Plan, parts: list[Part], task: PartTask) -> None:
        remote = ray.remote(_run_map_part).options(**{"name": "rowmap.map", **(remote_args or {})})
        shared = ray.put(dataclasses.replace(task, is_worker=True))
        waiting, progress = deque(parts), plan.progress()
        pending: dict[Any, Part] = {}
        try:
            with progress:
                while waiting or pending:
                    while waiting and len(pending) < _MAX_PENDING:
                        part = waiting.popleft()
                        pending[remote.remote(shared, part, _native.__version__)] = part
                    (done,), _ = ray.wait(list(pending))
                    text, start, end = pending.pop(done)
                    _raise_failure(done, _native.input_rows(start, end))
                    plan.collect(text)
                    progress.advance(end - start)
        finally:
            for unfinished in pending:
                ray.cancel(unfinished)

    rows = _opened(dataset, options.get("storage_options"))
    return Dataset(map_dataset(rows, function, cache, options, run))


def _opened(dataset: Dataset | Path, storage_options: StorageOptions | None) -> Dataset:
    with StorageScope(storage_options, dataset):
        return dataset if isinstance(dataset, Dataset) else _dataset.open(dataset)


def _run_map_part(task: PartTask, part: Part, version: str) -> Failure | None:
    """Returns an error, since Ray would raise one of a class of its own."""
    try:
        _check_version(version)
        task(part, lambda rows: None)
    except Exception as error:
        return Failure(error)
    return None


def _raise_failure(done: Any, rows: str) -> None:
    try:
        failure = ray.get(done)
    except ray.exceptions.RayError as error:
        raise Error(f"Ray could not run the task for {rows}: {type(error).__name__}") from error
    if failure is not None:
        failure.raise_here()


def read(
    dataset: Dataset | Path, *, storage_options: StorageOptions | None = None, **options: Any
) -> ray.data.Dataset:
    """A cache, or any view of one, as a Ray Data dataset. Workers read it from the shared folder.

    Tensors keep their shapes, bf16 becomes float32, ragged rows become lists, and sparse rows
    become lists of `index` and `value`. Nested rows have the Arrow type that `export` writes.

    Args:
        dataset: A dataset, a view, or a cache's folder.
        storage_options: For a URL, as for `rowmap.open`.
        options: Those of `ray.data.read_datasource`, such as `override_num_blocks`.
    """
    # Ray Data takes seconds to import, which the workers of an ingest should not pay.
    from ._ray_data import RowmapDatasource

    rows = _opened(dataset, storage_options)
    return ray.data.read_datasource(RowmapDatasource(rows), **options)
