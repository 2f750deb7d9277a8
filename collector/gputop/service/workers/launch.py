"""The collector's side of a worker, a process that runs a task with only one user's rights."""

import logging
import os
import pickle
import select
import subprocess
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from typing import IO, ClassVar, Generic, TypeGuard, TypeVar

import msgspec

from gputop.base.suppress import log_errors
from gputop.base.text import safe_text
from gputop.errors.failure import GputopError
from gputop.linux.privileges import UserRights
from gputop.profiler.start_barrier import StartBarrier
from gputop.service import protocol

logger = logging.getLogger(__name__)

_ReplyT = TypeVar("_ReplyT", bound=protocol.Message)

# py-spy inherits these, and its user can read them there.
_INHERITED_ENV_VARS = ("PATH", "LANG", "LD_LIBRARY_PATH", "PYTHONPATH", "GPUTOP_CUPTI")
_POLL_INTERVAL_MS = 5
_EXIT_TIMEOUT_S = 5.0


@dataclass(frozen=True)
class TaskControls:
    """Lets other threads start, stop or cancel a task while it blocks."""

    barrier: StartBarrier | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)  # end, with no result
    stopped: threading.Event = field(default_factory=threading.Event)  # end early, with a result


@dataclass(frozen=True)
class Task(ABC, Generic[_ReplyT]):
    """Work on one process for one request. It is pickled on its way to a worker, never back."""

    request_id: int
    pid: int

    def preload(self) -> None:
        """Load all that `run` would load later: gputop may be installed where only root reads."""

    @abstractmethod
    def run(self, controls: TaskControls) -> Generator[_ReplyT, None, None]:
        """Do the work. Blocks, and raises GputopError."""

    @abstractmethod
    def may_send(self, message: protocol.Message) -> TypeGuard[_ReplyT]:
        """Return whether a worker's message is of this task's kind, request and process."""


class QueryTask(Task[protocol.Answer]):
    """Sends one answer about a process."""

    extra_time_s: ClassVar[float] = 0.0  # added to the timeout, for work that is slow by nature

    def may_send(self, message: protocol.Message) -> TypeGuard[protocol.Answer]:
        return isinstance(message, protocol.Answer) and message.id == self.request_id


class WorkerCommand(Enum):
    """A byte from the collector, which passes on a change in the TaskControls."""

    CANCEL = b"c"
    STOP = b"s"
    OPEN_BARRIER = b"r"


class ArrivedAtBarrier(protocol.Message, frozen=True, tag="arrived"):
    """From a worker: its process is ready to start."""


class WorkerLogLine(protocol.Message, frozen=True, tag="log"):
    """From a worker: a line for the collector's debug log. No client gets it."""

    text: str


# Decoded by type, never unpickled: the worker is the user's, and not to be trusted.
_WorkerMessage = protocol.Reply | ArrivedAtBarrier | WorkerLogLine
_DECODER: msgspec.msgpack.Decoder[_WorkerMessage] = msgspec.msgpack.Decoder(_WorkerMessage)


class _WorkerPipes:
    """Reads a worker's messages, and meanwhile sends it each command that falls due."""

    def __init__(self, commands: IO[bytes], messages: IO[bytes], controls: TaskControls) -> None:
        self._commands, self._messages = commands, messages
        self._controls = controls
        self._sent_at: dict[WorkerCommand, float] = {}
        self._poller = select.poll()
        self._poller.register(messages, select.POLLIN)

    def _send_due_commands(self) -> None:
        controls = self._controls
        for command, is_due in (
            (WorkerCommand.CANCEL, controls.cancelled.is_set()),
            (WorkerCommand.STOP, controls.stopped.is_set()),
            (WorkerCommand.OPEN_BARRIER, controls.barrier and controls.barrier.wait(0)),
        ):
            if is_due and command not in self._sent_at:
                self._sent_at[command] = time.monotonic()
                with log_errors(logger, "send a worker a command", OSError):
                    self._commands.write(command.value)

    def _read(self, count: int) -> bytes:
        content = bytearray()
        while len(content) < count:
            self._send_due_commands()
            cancelled_at = self._sent_at.get(WorkerCommand.CANCEL)
            if cancelled_at and time.monotonic() > cancelled_at + _EXIT_TIMEOUT_S:
                logger.debug("A worker ignores its cancel")
                raise EOFError
            if self._poller.poll(_POLL_INTERVAL_MS):
                if not (piece := self._messages.read(count - len(content))):
                    raise EOFError
                content += piece
        return bytes(content)

    def read_message(self) -> _WorkerMessage:
        """Read a message. Raises ValueError for a bad one, and EOFError at the end.

        A worker that ignores a cancel counts as ended, since its user can suspend it.
        """
        header = self._read(protocol.LENGTH_HEADER.size)
        body = self._read(protocol.parse_length(header, protocol.MAX_REPLY_BYTES))
        return protocol.decode_body(_DECODER.decode, body)


def _read_replies(
    pipes: _WorkerPipes, task: Task[_ReplyT], barrier: StartBarrier | None
) -> Generator[_ReplyT, None, None]:
    with suppress(EOFError):
        while True:
            match message := pipes.read_message():
                case protocol.Refused(failure):
                    raise GputopError(failure)
                case WorkerLogLine(text):
                    for line in text.splitlines():
                        logger.debug("The worker for process %d: %s", task.pid, safe_text(line))
                case ArrivedAtBarrier() if barrier:
                    barrier.arrive(task.pid)
                case _ if task.may_send(message):
                    yield message
                case _:
                    raise ValueError("it sent a message that is not its task's")


def run_as(
    rights: UserRights | None, task: Task[_ReplyT], controls: TaskControls
) -> Generator[_ReplyT, None, None]:
    """Yield a task's replies: from a worker with those rights, or with none, from this process.

    Blocks, and raises GputopError.
    """
    if rights is None:
        yield from task.run(controls)
        return
    environment = {name: os.environ[name] for name in _INHERITED_ENV_VARS if name in os.environ}
    try:
        worker = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.main"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd="/",
            env=environment | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )
    except OSError as error:
        raise GputopError("worker_failed", uid=rights.uid, cause=error) from None
    assert worker.stdin and worker.stdout
    setup = rights, task, bool(controls.barrier), logger.isEnabledFor(logging.DEBUG)
    try:
        with worker.stdin, worker.stdout, log_errors(logger, "reach a worker", BrokenPipeError):
            worker.stdin.write(pickle.dumps(setup))
            pipes = _WorkerPipes(worker.stdin, worker.stdout, controls)
            yield from _read_replies(pipes, task, controls.barrier)
    except ValueError as error:
        raise GputopError("worker_failed", uid=rights.uid, cause=error) from None
    finally:
        with log_errors(logger, "wait for a worker", subprocess.TimeoutExpired):
            worker.wait(_EXIT_TIMEOUT_S)
        worker.kill()
        status = worker.wait()
    if status and not controls.cancelled.is_set():
        raise GputopError("worker_failed", uid=rights.uid, cause=f"it ended with status {status}")
