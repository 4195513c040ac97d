"""Processes that run one task on many items, and never outlive the caller.

`multiprocessing.Process` is not used. Its new interpreters run the caller's script again, which
would wait for the lock that the caller holds, and a daemon cannot start any.
"""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn

import numpy as np

from . import _native
from ._errors import Error, UsageError
from ._imports import when_imported

#: It takes an item, and a function through which it may report its progress.
Task = Callable[[Any, Callable[[int], None]], None]

#: The threads of these do not survive a fork, and a child that uses them may hang.
_NOT_AFTER_FORK = ("jax", "polars", "tensorflow")
#: A worker's own children may keep its pipe open, so its end is also looked for this often.
_POLL_SECONDS = 0.2
_SERVE = "import sys; sys.path[:] = sys.argv[3:]; from rowmap._workers import main; main()"
#: The latest that `seed_globals` was given.
_seed = 0


class WorkerTraceback(Exception):
    """Where an error was raised in another process. It is that error's cause."""


class Failure:
    """An error on its way to another process, with its traceback."""

    def __init__(self, error: BaseException) -> None:
        self._text = "".join(traceback.format_exception(error))
        self._summary = "".join(traceback.format_exception_only(error)).strip()
        self._notes = getattr(error, "__notes__", None)
        try:
            self._pickled = _pickler().dumps(error)
        except Exception:
            self._pickled = b""

    def raise_here(self) -> NoReturn:
        """Raises the error, or an `Error` with its words if pickle cannot carry it."""
        try:
            error = pickle.loads(self._pickled)
            if self._notes:
                error.__notes__ = self._notes
        except Exception:
            error = Error(self._summary)
        raise error from WorkerTraceback(f"in a worker:\n{self._text}")


def seed_globals(seed: int) -> None:
    """Seeds the generators that a user's function is likely to draw from. Only a worker may."""
    global _seed
    _seed = seed
    random.seed(seed)
    np.random.seed(seed % 2**32)
    # The function may be what imports it.
    when_imported("torch", _seed_torch)


def _seed_torch() -> None:
    sys.modules["torch"].manual_seed(_seed)


def _pickler() -> Any:
    try:
        return importlib.import_module("cloudpickle")
    except ImportError:
        return pickle


def _why_not_fork() -> str | None:
    if sys.platform != "linux":
        return "this is not Linux"
    if (method := multiprocessing.get_start_method(allow_none=True)) not in (None, "fork"):
        return f"the start method is {method!r}"
    if (torch := sys.modules.get("torch")) is not None and torch.cuda.is_initialized():
        return "CUDA is in use"
    return next((f"{it} is imported" for it in _NOT_AFTER_FORK if it in sys.modules), None)


def _way_out(why_not_fork: str) -> str:
    """What to do if the function cannot be pickled, or unpickled."""
    install = "install cloudpickle, " if _pickler() is pickle else ""
    return (
        f"none can be forked since {why_not_fork}; {install}define it and what it holds at the top "
        "of a module that can be imported, or give workers=0"
    )


def _cannot_send(problem: BaseException, way_out: str) -> UsageError:
    return UsageError(f"the function cannot be sent to a worker ({problem}), and {way_out}")


@contextlib.contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """A worker inherits this for good. Ctrl-C reaches it too, but is its parent's to act on."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _flush() -> None:
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(Exception):
            stream.flush()


def _serve(pipe: Connection, parent: int, load: Callable[[], Task]) -> NoReturn:
    """Answers each item with progress, and then with `None` or a failure."""
    try:
        _native.exit_with_parent(parent)
        task = load()
        # The workers share the cores, and OpenMP's threads do not survive a fork.
        when_imported("torch", lambda: sys.modules["torch"].set_num_threads(1))
        while True:
            task(pipe.recv(), pipe.send)
            _flush()
            pipe.send(None)
    except BaseException as error:
        _flush()
        pipe.send(Failure(error))
    finally:
        os._exit(1)


def main() -> NoReturn:
    """What a worker that is a new interpreter runs."""
    pipe = Connection(int(sys.argv[1]))

    def load() -> Task:
        pickled, way_out = pipe.recv()
        try:
            task: Task = pickle.loads(pickled)
        except Error:
            raise
        except Exception as problem:
            raise _cannot_send(problem, way_out) from problem
        return task

    _serve(pipe, int(sys.argv[2]), load)


class _Worker:
    """A forked process that has `task`, or else a new interpreter that waits to be sent one."""

    def __init__(self, task: Task | None) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        self._status: int | None = None
        self._process, parent = None, os.getpid()
        with theirs:
            if task is None:
                arguments = map(str, [theirs.fileno(), parent, *sys.path])
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _SERVE, *arguments],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                )
                return
            _flush()
            self._pid = os.fork()
            if self._pid == 0:
                _serve(theirs, parent, lambda: task)

    def send(self, message: Any) -> None:
        # If it has died, its answer says so.
        with contextlib.suppress(ConnectionError):
            self.pipe.send(message)

    def status(self, options: int = os.WNOHANG) -> int | None:
        """Its exit status, or minus the signal that ended it. `None` while it runs."""
        if self._process is not None:
            return self._process.poll() if options else self._process.wait()
        if self._status is None:
            try:
                pid, status = os.waitpid(self._pid, options)
                self._status = os.waitstatus_to_exitcode(status) if pid else None
            except ChildProcessError:  # SIGCHLD is ignored, so the status is lost.
                self._status = 1
        return self._status

    def kill(self) -> None:
        if self.status() is None:
            os.kill(self._process.pid if self._process else self._pid, signal.SIGKILL)

    def close(self) -> int:
        """Ends it, and returns its status."""
        self.kill()
        self.pipe.close()
        return self.status(0) or 0


class WorkerDied(Exception):
    """A worker ended while it had `item`, as `how` says."""

    def __init__(self, item: Any, status: int) -> None:
        self.item = item
        self.how = f"exited with status {status}"
        if status < 0:
            self.how = f"was killed by signal {-status} ({signal.strsignal(-status)})"


class Pool:
    """Starts its workers at once, and kills them when it is closed."""

    def __init__(self, task: Task, count: int) -> None:
        self._workers: list[_Worker] = []
        if why := _why_not_fork():
            try:
                pickled = _pickler().dumps(task)
            except Exception as problem:
                raise _cannot_send(problem, _way_out(why)) from problem
        try:
            with _ctrl_c_blocked():
                for _ in range(count):
                    self._workers.append(_Worker(None if why else task))
            if why:
                for worker in self._workers:
                    worker.send((pickled, _way_out(why)))
        except BaseException:
            self.close()
            raise

    def run(
        self, items: Sequence[Any], advance: Callable[[int], None], done: Callable[[Any], None]
    ) -> None:
        """Hands each finished item to `done`. Raises what the task raises, or `WorkerDied`."""
        waiting, idle = list(reversed(items)), list(self._workers)
        busy: dict[_Worker, Any] = {}
        while waiting or busy:
            while waiting and idle:
                worker = idle.pop()
                busy[worker] = waiting.pop()
                worker.send(busy[worker])
            ready = wait([worker.pipe for worker in busy], _POLL_SECONDS)
            for worker, item in list(busy.items()):
                if worker.pipe not in ready and worker.status() is None:
                    continue
                try:
                    if not worker.pipe.poll():
                        raise EOFError
                    answer = worker.pipe.recv()
                except (EOFError, OSError):
                    raise WorkerDied(item, worker.close()) from None
                if isinstance(answer, Failure):
                    answer.raise_here()
                elif answer is not None:
                    advance(answer)
                else:
                    idle.append(worker)
                    done(busy.pop(worker))

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
        for worker in self._workers:
            worker.close()
