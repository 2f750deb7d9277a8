"""A worker's own side: it runs the tasks that come on its standard input, and answers there."""

import ctypes
import io
import logging
import pickle
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gputop.base.log import format_traceback
from gputop.base.suppress import log_errors
from gputop.errors.failure import GputopError

logger = logging.getLogger(__name__)

_PR_SET_PDEATHSIG = 1
_PROGRESS_INTERVAL_S = 0.05


class Outcome(NamedTuple):
    """A task's last message."""

    result: Any = None
    error: Exception | None = None


class LogLine(NamedTuple):
    """A message for the parent's log."""

    logger: str
    level: int
    text: str


Message = float | LogLine | Outcome  # a number is the task's progress


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, GputopError):
            return GputopError, (value.failure,)
        if isinstance(value, np.ndarray) and value.size and not any(value.strides):
            return np.broadcast_to, (value.flat[0], value.shape)  # so it still takes no memory
        return NotImplemented


class Parent(logging.Handler):
    """The process that a task works for. It also takes the worker's log."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection
        self._unsent: list[Message] = []
        self._sent_at = 0.0

    def send(self, message: Message) -> None:
        """Send a message, in a list. Progress is saved up, so as not to wake the parent often."""
        self._unsent.append(message)
        if isinstance(message, float) and time.monotonic() < self._sent_at + _PROGRESS_INTERVAL_S:
            return
        content = io.BytesIO()
        _Pickler(content, pickle.HIGHEST_PROTOCOL).dump(self._unsent)
        self._connection.send_bytes(content.getbuffer())
        self._unsent, self._sent_at = [], time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self.send(LogLine(record.name, record.levelno, record.getMessage()))

    @property
    def is_waiting(self) -> bool:
        """Whether it has asked for the task to end early, with what it has."""
        return self._connection.poll()


def _run(function: Callable[..., object], *arguments: object) -> Outcome:
    try:
        return Outcome(function(*arguments))
    except GputopError as error:
        return Outcome(error=error)
    except Exception as error:  # its traceback cannot be sent with it
        logger.debug("A task failed: %s", " ".join(format_traceback(error)))
        return Outcome(error=error)


def main(log_level: int) -> None:
    """Run tasks until the parent ends, however it does, or kills this process."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    connection = Connection(0)
    parent = Parent(connection)
    logging.basicConfig(level=log_level, handlers=[parent])
    with log_errors(logger, "offer to be killed for memory before any job", OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    while True:
        if task := connection.recv():  # None asked the last task to end early
            function, arguments = task
            parent.send(_run(function, parent, *arguments))
