"""Runs functions in worker processes, and gives what each did as if it had been called then.

multiprocessing's pools will not do: they fork, which is unsafe beside threads or CUDA, or else
import the user's main module again.
"""

import logging
import math
import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import gputop
from gputop.base.suppress import log_errors
from gputop.errors.failure import GputopError
from gputop.formats.parallel import worker
from gputop.formats.parallel.worker import LogLine, Message, Outcome
from gputop.formats.source import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

T = TypeVar("T")

_WEIGHT_PER_NICENESS = 1.25  # each step of it divides a process's share of a busy CPU by this
# Ctrl-C is the parent's to act on. The path is set first, so that the working folder is not on it.
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    f"from {worker.__name__} import main; main(int(sys.argv[1]))"
)
_DIED_FIX = "If memory ran out, free some, or read on one CPU: taskset -c 0 gputop ..."


class WorkerDiedError(GputopError):
    """A worker ended in the middle of a task, which is no fault of its file."""


@dataclass(eq=False)
class Task(Generic[T]):
    """A call that reads from a file, and its messages that have not been passed on."""

    path: Path
    function: Callable[..., T]
    arguments: tuple[object, ...]
    messages: deque[Message] = field(default_factory=deque)


def _worker_command() -> list[str]:
    """Return the command for a Python that finds the modules that this one does."""
    if not os.path.basename(sys.executable or "").startswith("python"):
        raise OSError("Python is embedded in another program")
    folders = [*filter(os.path.isabs, sys.path), str(Path(gputop.__file__).parents[1])]
    flags = ["-I"] if sys.flags.isolated else []
    return [sys.executable, *flags, "-c", _BOOTSTRAP, str(logger.getEffectiveLevel()), *folders]


def _died_error(path: Path, status: int) -> WorkerDiedError:
    how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
    cause = f"the process that was reading it {how}"
    return WorkerDiedError("trace_unreadable", path=path, cause=cause, fix=_DIED_FIX)


class WorkerPool(AbstractContextManager["WorkerPool"]):
    """Workers that take tasks in order. They are killed on leaving, or when this thread ends."""

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        self._processes: dict[Connection, subprocess.Popen[bytes]] = {}
        self._running: dict[Connection, Task[Any]] = {}
        self._queued: deque[Task[Any]] = deque()

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self, count: int) -> int:
        """Start workers, and return how many there are, which may be fewer or none.

        On busy CPUs, all of them together weigh less than this one process.
        """
        niceness = os.nice(0) + math.ceil(math.log(count + 1, _WEIGHT_PER_NICENESS))
        with log_errors(logger, "start a worker", OSError):
            for _ in range(count):
                os.setpriority(os.PRIO_PROCESS, self._start_worker(), niceness)
        return len(self._processes)

    def _start_worker(self) -> int:
        ours, theirs = Pipe()
        self._cleanup.enter_context(ours)
        with theirs:
            process = subprocess.Popen(
                _worker_command(),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        self._processes[ours] = process
        return process.pid

    def submit(self, function: Callable[..., T], path: Path, *arguments: object) -> Task[T]:
        """Have a worker call `function(parent, path, *arguments)`."""
        self._queued.append(task := Task(path, function, (path, *arguments)))
        self._assign()
        return task

    def _assign(self) -> None:
        for connection in self._processes:
            if self._queued and connection not in self._running:
                task = self._running[connection] = self._queued.popleft()
                with suppress(ConnectionError):  # its end will be seen in receiving
                    connection.send((task.function, task.arguments))

    def hurry(self, task: Task[Any]) -> None:
        """Ask a task to end early, which it sees as `Parent.is_waiting`."""
        for connection in (each for each, running in self._running.items() if running is task):
            with suppress(ConnectionError):
                connection.send(None)

    def _receive(self) -> None:
        for connection in cast(list[Connection], wait(list(self._running))):
            task = self._running[connection]
            try:
                task.messages += connection.recv()
            except (EOFError, OSError):
                process = self._processes.pop(connection)
                task.messages.append(Outcome(error=_died_error(task.path, process.wait())))
            if isinstance(task.messages[-1], Outcome):
                del self._running[connection]
                self._assign()

    def result(self, task: Task[T], progress: ProgressCallback = ignore_progress) -> T:
        """Pass on a task's progress and log, then return or raise what it did. Ask in order."""
        while True:
            while not task.messages:
                self._receive()
            match task.messages.popleft():
                case Outcome(result, None):
                    return cast(T, result)
                case Outcome(_, Exception() as error):
                    raise error
                case LogLine(name, level, text):
                    logging.getLogger(name).log(level, "%s", text)
                case int() | float() as done:
                    progress(done)
