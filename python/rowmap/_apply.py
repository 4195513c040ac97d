"""A loader's pass with a function or with workers.

The native pass is driven from the consumer's thread alone. It hands out tasks, which a thread or
some processes run ahead, and moves the loader's state only as their results are delivered.
"""

from __future__ import annotations

import collections
import concurrent.futures
import dataclasses
import functools
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

# Before a fork the latest hook runs first, and this module's calls may need a `Lambda` to end.
from . import _lambda, _native  # noqa: F401
from ._batch import Batch
from ._errors import Error, UsageError, add_note
from ._workers import Failure, Pool, Worker, WorkerDied, seed_globals

#: How many results the thread, or each worker, has ready or in hand, unless `prefetch` says.
_USUAL_AHEAD = 2
#: With no more than this many tasks waiting for a worker, sending one never blocks.
_MOST_AHEAD = 8
#: The longest that a fork waits for the functions that other threads are running.
_FORK_WAIT_SECONDS = 10

NativeLoader = _native.Loader | _native.MixtureLoader


@dataclasses.dataclass
class BatchTask:
    """What turns a native task into the loader's result, in this process or in a worker."""

    runner: _native.Runner | None
    #: Makes the native loader again, in a worker that was not forked.
    remake: Callable[[], NativeLoader]
    #: Gives the function a batch in the form that the loader would have yielded.
    convert: Callable[[Batch], Batch] | None
    function: Callable[[Any], Any] | None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"runner": None}

    def __call__(self, task: _native.Task, _advance: object) -> Any:
        """In a worker. The transforms' draws from the global generators differ from `apply`'s."""
        seed_globals(task.key() ^ 1)
        return self.run(task, seed_globals)

    def run(self, task: _native.Task, seed: Callable[[int], None] | None = None) -> Any:
        if self.runner is None:
            self.runner = self.remake().runner()
        runner, function, key = self.runner, self.function, task.key()
        if function is None:
            return runner.run(task, None)

        def call(batch: Batch) -> Any:
            if self.convert is not None:
                batch = self.convert(batch)
            batch.rng = np.random.default_rng(key)
            if seed is not None:
                seed(key)
            try:
                try:
                    return function(batch)
                except StopIteration as stop:
                    # The consumer would take it for the end of the epoch.
                    raise RuntimeError("apply raised StopIteration") from stop
            except Exception as error:
                add_note(error, f"apply was given the batch of {runner.name_rows(task)}.")
                raise

        if (result := runner.run(task, call)) is None:
            raise UsageError("apply returned None; return the batch, or what the loop should get")
        return result


#: The calls that threads have been given and not finished.
_calls: set[concurrent.futures.Future[Any]] = set()


def _wait_for_calls() -> None:
    """A child would inherit any lock that a function holds, such as that of NumPy's generator."""
    if _calls and not threading.current_thread().name.startswith(_OnThread.NAME):
        concurrent.futures.wait(_calls.copy(), _FORK_WAIT_SECONDS)


os.register_at_fork(before=_wait_for_calls, after_in_child=_calls.clear)


class _OnThread:
    """Runs tasks in order on one thread, which the interpreter waits for before it exits."""

    NAME = "rowmap-apply"

    def __init__(self, work: BatchTask) -> None:
        self._work = work
        self._thread = concurrent.futures.ThreadPoolExecutor(1, self.NAME)

    def begin(self, task: _native.Task) -> Callable[[], Any]:
        """Returns what waits for the task's result."""
        try:
            call = self._thread.submit(self._work.run, task)
        except RuntimeError:
            # The interpreter is exiting, or the system refuses a thread.
            return functools.partial(self._work.run, task)
        _calls.add(call)
        call.add_done_callback(_calls.discard)
        return call.result

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)


class _InWorkers:
    """Gives each task to the worker that has the fewest."""

    def __init__(self, work: BatchTask, count: int, runner: _native.Runner) -> None:
        self._pool, self._runner = Pool(work, count, uses_cuda=False), runner
        #: For each worker, its tasks in order, each with the list that its answer will go into.
        self._given: dict[Worker, collections.deque[tuple[_native.Task, list[Any]]]] = {
            worker: collections.deque() for worker in self._pool.workers
        }

    def begin(self, task: _native.Task) -> Callable[[], Any]:
        """Returns what waits for the task's result."""
        # Tasks that went stale may still fill the workers' sockets.
        while min(map(len, self._given.values())) > _MOST_AHEAD:
            self._collect()
        worker = min(self._given, key=lambda it: len(self._given[it]))
        answer: list[Any] = []
        self._given[worker].append((task, answer))
        worker.send(task)
        return functools.partial(self._wait_for, answer)

    def _wait_for(self, answer: list[Any]) -> Any:
        while not answer:
            self._collect()
        if isinstance(answer[0], WorkerDied):
            raise Error(
                f"a worker {answer[0].how} while it had the batch of "
                f"{self._runner.name_rows(answer[0].item)}; if memory ran out, give fewer workers "
                "or a smaller batch_size"
            )
        if isinstance(answer[0], Failure):
            answer[0].raise_here()
        return answer[0].value

    def _collect(self) -> None:
        """Waits for some answers. An error is raised only in its batch's turn."""
        for worker in self._pool.ready([it for it, given in self._given.items() if given]):
            task, answer = self._given[worker].popleft()
            try:
                answer.append(worker.receive(task))
            except WorkerDied as death:
                answer.append(death)

    def close(self) -> None:
        self._pool.close()


def _close(executor: _OnThread | _InWorkers, process: int) -> None:
    if os.getpid() == process:
        executor.close()


class AppliedBatches(Iterator[Any]):
    """A pass with the methods of a native one. It ends after an error, but for Ctrl-C."""

    def __init__(
        self, loader: NativeLoader, work: BatchTask, workers: int, prefetch: int | None
    ) -> None:
        self._native, self._runner = loader.tasks(not workers), loader.runner()
        self._work, self._workers = work, workers
        most = (_MOST_AHEAD if workers else _USUAL_AHEAD) * max(workers, 1)
        self._ahead = _USUAL_AHEAD * max(workers, 1) if prefetch is None else min(prefetch, most)
        #: The tasks that have been taken from the native pass, and for the first so many of them,
        #: what waits for the result.
        self._tasks: collections.deque[_native.Task] = collections.deque()
        self._results: collections.deque[Callable[[], Any]] = collections.deque()
        #: What the native pass raised after those tasks.
        self._error: Exception | None = None
        self._has_failed = False
        self._executor: _OnThread | _InWorkers | None = None
        self._close: Callable[[], object] = lambda: None
        self._process = os.getpid()

    def __next__(self) -> Any:
        while True:
            if (result := self.fetch()) is None:
                raise StopIteration
            if self.deliver():
                return result

    def is_stale(self) -> bool:
        return self._native.is_stale()

    def deliver(self) -> bool:
        return self._native.deliver_all_but(len(self._tasks))

    def fetch(self) -> Any:
        if self._process != os.getpid():
            self._stop()
        if self.is_stale():
            self._tasks.clear()
            self._results.clear()
            self._error, self._has_failed = None, False
        if self._has_failed:
            return None
        try:
            self._fill()
            if not self._tasks:
                if self._error is not None:
                    raise self._error
                return None
            result = self._results.popleft()()
            self._tasks.popleft()
        except BaseException as error:
            self._stop()
            if not isinstance(error, KeyboardInterrupt):
                self._has_failed, self._error = True, None
            raise
        if not self._tasks and self._ahead:
            self._stop()
        return result

    def _fill(self) -> None:
        """Begins the task that is wanted now, and those that are made ahead of it."""
        while len(self._results) <= self._ahead:
            if len(self._results) == len(self._tasks) and not self._take_task():
                break
            if self._executor is None:
                self._start()
            assert self._executor is not None
            self._results.append(self._executor.begin(self._tasks[len(self._results)]))
        if not self._tasks:
            self._stop()

    def _take_task(self) -> bool:
        if self._error is None:
            try:
                # One call, so that Ctrl-C cannot come between taking a task and keeping it.
                self._tasks.extend(itertools.islice(self._native, 1))
            except Exception as error:
                self._error = error
        # Another thread may just have given a mixture other weights.
        while len(self._tasks) > self._native.undelivered():
            self._tasks.popleft()
            self._results.clear()
        return len(self._tasks) > len(self._results)

    def _start(self) -> None:
        if self._workers:
            self._executor = _InWorkers(self._work, self._workers, self._runner)
        else:
            self._executor = _OnThread(self._work)
        self._close = weakref.finalize(self, _close, self._executor, self._process)

    def _stop(self) -> None:
        """Gives up the results. Their tasks stay, and begin again if the pass goes on."""
        self._results.clear()
        self._executor, self._process = None, os.getpid()
        self._close()
