"""Processes that run one task on many items, and never outlive the caller.

`multiprocessing.Process` is not used. Its new interpreters run the caller's script again, which
would wait for the lock that the caller holds, and a daemon cannot start any.
"""

from __future__ import annotations

import contextlib
import dataclasses
import multiprocessing
import os
import pickle
import random
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import wait
from typing import Any, NoReturn

import numpy as np

from . import _native
from ._channel import Channel, cloudpickle, unpickle
from ._errors import Error, UsageError, add_note
from ._imports import when_imported

#: It takes an item, and a function through which it may report its progress.
Task = Callable[[Any, Callable[[int], None]], Any]

#: The threads of these do not survive a fork, and a child that uses them may hang.
_NOT_AFTER_FORK = ("jax", "polars", "tensorflow")
#: A worker's own children may keep its pipe open, so its end is also looked for this often.
_POLL_SECONDS = 0.2
_SERVE = "import sys; sys.path[:] = sys.argv[3:]; from rowmap._workers import main; main()"
#: The latest that `seed_globals` was given.
_seed = 0


class WorkerTraceback(Exception):
    """Where an error was raised in another process. It is that error's cause."""


@dataclasses.dataclass
class Done:
    """What a task returned."""

    value: Any


class Failure:
    """An error on its way to another process, with its traceback."""

    def __init__(self, error: BaseException) -> None:
        self._text = "".join(traceback.format_exception(error))
        self._summary = "".join(traceback.format_exception_only(error)).strip()
        self._notes = getattr(error, "__notes__", None)
        self._class = _identity(type(error))
        self._pickled = _try_pickle(error)
        self._contents = _try_pickle((error.args, vars(error))) or _try_pickle(((str(error),), {}))

    def raise_here(self) -> NoReturn:
        """Raises the error, or an `Error` with its words if its class is unknown here."""
        if (error := self._rebuilt()) is None:
            error = Error(self._summary)
        if self._notes:
            error.__notes__ = self._notes  # type: ignore[attr-defined,unused-ignore]
        raise error from WorkerTraceback(f"in a worker:\n{self._text}")

    def _rebuilt(self) -> BaseException | None:
        """Pickle fails on a class that is local, or whose arguments are not its `args`."""
        classes: list[type[BaseException]] = [BaseException]
        for known in classes:
            classes += type.__subclasses__(known)
        # A class that was there at the fork has the same address in both processes.
        named = [it for it in classes if _identity(it)[:2] == self._class[:2]]
        same = next((it for it in named if _identity(it) == self._class), None)
        with contextlib.suppress(Exception):
            error: BaseException = pickle.loads(self._pickled)
            if same in (None, type(error)):
                return error
        with contextlib.suppress(Exception):
            kind, (arguments, attributes) = same or named[-1], pickle.loads(self._contents)
            error = kind.__new__(kind, *arguments)
            error.args = arguments
            vars(error).update(attributes)
            return error
        return None


def _identity(kind: type) -> tuple[str, str, int]:
    return kind.__module__, kind.__qualname__, id(kind)


def _try_pickle(it: Any) -> bytes:
    for pickler in pickle, _pickler():
        with contextlib.suppress(Exception):
            return bytes(pickler.dumps(it))
    return b""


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
    return cloudpickle() or pickle


def _why_not_fork(uses_cuda: bool) -> str | None:
    if sys.platform != "linux":
        return "this is not Linux"
    if (method := multiprocessing.get_start_method(allow_none=True)) not in (None, "fork"):
        return f"the start method is {method!r}"
    if (
        uses_cuda
        and (torch := sys.modules.get("torch")) is not None
        and torch.cuda.is_initialized()
    ):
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


def _serve(pipe: Channel, parent: int, load: Callable[[], Task]) -> NoReturn:
    """Answers each item with any progress, and then with `Done` or a `Failure`."""
    try:
        _native.exit_with_parent(parent)
        task = load()
        # The workers share the cores, and OpenMP's threads do not survive a fork.
        when_imported("torch", lambda: sys.modules["torch"].set_num_threads(1))
        while True:
            _answer(pipe, task, unpickle(pipe.receive()))
    except BaseException as error:
        _flush()
        pipe.send(Failure(error))
    finally:
        os._exit(1)


def _answer(pipe: Channel, task: Task, item: Any) -> None:
    try:
        done = Done(task(item, pipe.send))
        _flush()
        try:
            pipe.send(done)
        except Exception as error:
            add_note(error, "A worker could not send its result back, which must pickle.")
            raise
    except Exception as error:
        _flush()
        pipe.send(Failure(error))


def main() -> NoReturn:
    """What a worker that is a new interpreter runs."""
    pipe = Channel(socket.socket(fileno=int(sys.argv[1])))

    def load() -> Task:
        pickled, way_out = unpickle(pipe.receive())
        try:
            task: Task = pickle.loads(pickled)
        except Error:
            raise
        except Exception as problem:
            raise _cannot_send(problem, way_out) from problem
        return task

    _serve(pipe, int(sys.argv[2]), load)


class Worker:
    """A forked process that has `task`, or else a new interpreter that waits to be sent one."""

    def __init__(self, task: Task | None) -> None:
        ours, theirs = socket.socketpair()
        self.pipe = Channel(ours)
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
                _serve(Channel(theirs), parent, lambda: task)

    def send(self, message: Any) -> None:
        # If it has died, its answer says so.
        if self.pipe.fileno() >= 0:
            with contextlib.suppress(ConnectionError):
                self.pipe.send(message)

    def receive(self, item: Any) -> Any:
        """The answer of a worker that is `Pool.ready`, and has `item`. Raises `WorkerDied`."""
        try:
            if self.pipe.fileno() < 0 or not wait([self.pipe.fileno()], 0):
                raise EOFError
            received = self.pipe.receive()
        except (EOFError, ConnectionError):
            raise WorkerDied(item, self.close()) from None
        return unpickle(received)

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

    def __init__(self, task: Task, count: int, uses_cuda: bool = True) -> None:
        self.workers: list[Worker] = []
        if why := _why_not_fork(uses_cuda):
            try:
                pickled = _pickler().dumps(task)
            except Exception as problem:
                raise _cannot_send(problem, _way_out(why)) from problem
        try:
            with _ctrl_c_blocked():
                for _ in range(count):
                    self.workers.append(Worker(None if why else task))
            if why:
                for worker in self.workers:
                    worker.send((pickled, _way_out(why)))
        except BaseException:
            self.close()
            raise

    def ready(self, busy: Sequence[Worker]) -> list[Worker]:
        """Those that have an answer or have ended. It waits a short while for one."""
        if closed := [it for it in busy if it.pipe.fileno() < 0]:
            return closed
        readable = wait([it.pipe.fileno() for it in busy], _POLL_SECONDS)
        return [it for it in busy if it.pipe.fileno() in readable or it.status() is not None]

    def run(
        self, items: Sequence[Any], advance: Callable[[int], None], done: Callable[[Any], None]
    ) -> None:
        """Hands each finished item to `done`. Raises what the task raises, or `WorkerDied`."""
        waiting, idle = list(reversed(items)), list(self.workers)
        busy: dict[Worker, Any] = {}
        while waiting or busy:
            while waiting and idle:
                worker = idle.pop()
                busy[worker] = waiting.pop()
                worker.send(busy[worker])
            for worker in self.ready(list(busy)):
                answer = worker.receive(busy[worker])
                if isinstance(answer, Failure):
                    answer.raise_here()
                elif not isinstance(answer, Done):
                    advance(answer)
                else:
                    idle.append(worker)
                    done(busy.pop(worker))

    def close(self) -> None:
        for worker in self.workers:
            worker.kill()
        for worker in self.workers:
            worker.close()
