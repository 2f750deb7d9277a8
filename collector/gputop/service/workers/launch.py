"""Runs part of the collector's work in a process that has one user's rights and no others."""

import os
import pickle
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any

import msgspec

from gputop.errors.failure import Failure, GputopError, ProcessState
from gputop.linux.privileges import UserRights
from gputop.model.capture import CaptureInfo, CaptureStage, Chunk, RawCapture
from gputop.service import protocol

# What a task may yield. None says that it has left `unready`.
ITEM_TYPES = (
    CaptureStage,
    bytes,
    Chunk,
    RawCapture,
    CaptureInfo,
    ProcessState,
    protocol.Answer,
    Failure,
    None,
)
CANCEL_COMMAND, STOP_COMMAND, ALL_READY_COMMAND = b"c", b"s", b"r"

# py-spy inherits these, and its user can read them there.
_INHERITED_ENV_VARS = ("PATH", "LANG", "LD_LIBRARY_PATH", "PYTHONPATH", "GPUTOP_CUPTI")
_POLL_INTERVAL_MS = 5
_EXIT_TIMEOUT_S = 5.0


@dataclass(frozen=True)
class TaskControls:
    """How a task is steered while it blocks. `unready` is as in a capture's Manner."""

    pid: int = 0
    unready: set[int] | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    stopped: threading.Event = field(default_factory=threading.Event)


WorkerTask = Callable[[TaskControls], Generator[Any, None, None]]  # it must be fit to pickle


def _due_commands(controls: TaskControls) -> set[bytes]:
    ready = controls.unready is not None and not controls.unready
    states = controls.cancelled.is_set(), controls.stopped.is_set(), ready
    return {
        word
        for word, on in zip((CANCEL_COMMAND, STOP_COMMAND, ALL_READY_COMMAND), states, strict=True)
        if on
    }


class _WorkerPipes:
    def __init__(self, orders: IO[bytes], items: IO[bytes], controls: TaskControls) -> None:
        self._orders, self._items, self._controls = orders, items, controls
        self._told: set[bytes] = set()
        self._waiting = select.poll()
        self._waiting.register(items, select.POLLIN)
        self._cancelled_at: float | None = None

    def read(self, count: int) -> bytes:
        """Raises EOFError at the end, and if it ignores a cancel: its user can suspend it."""
        content = bytearray()
        while len(content) < count:
            for word in _due_commands(self._controls) - self._told:
                self._told.add(word)
                with suppress(OSError):
                    self._orders.write(word)
            if CANCEL_COMMAND in self._told:
                self._cancelled_at = self._cancelled_at or time.monotonic()
                if time.monotonic() > self._cancelled_at + _EXIT_TIMEOUT_S:
                    raise EOFError
            if self._waiting.poll(_POLL_INTERVAL_MS):
                if not (piece := self._items.read(count - len(content))):
                    raise EOFError
                content += piece
        return bytes(content)


def _start_worker() -> "subprocess.Popen[bytes]":
    environment = {name: os.environ[name] for name in _INHERITED_ENV_VARS if name in os.environ}
    return subprocess.Popen(
        [sys.executable, "-m", "gputop.service.workers.main"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        cwd="/",
        env=environment | {"OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,
    )


def _read_items(pipes: _WorkerPipes, controls: TaskControls) -> Generator[Any, None, None]:
    """Decoded by type, never unpickled: the worker is the user's, and not to be trusted."""
    with suppress(EOFError):
        while True:
            kind = ITEM_TYPES[pipes.read(1)[0]]
            body = pipes.read(protocol.parse_length(pipes.read(4), protocol.MAX_REPLY_BYTES))
            item = msgspec.msgpack.decode(body, type=kind)
            if isinstance(item, Failure):
                raise GputopError(item)
            if item is not None:
                yield item
            elif controls.unready:
                controls.unready.discard(controls.pid)


def run_as(
    rights: UserRights | None, task: WorkerTask, controls: TaskControls
) -> Generator[Any, None, None]:
    """The task's items. With no rights named it runs here. Blocks, and raises GputopError."""
    if rights is None:
        yield from task(controls)
        return
    try:
        worker = _start_worker()
    except OSError as error:
        raise GputopError("worker_failed", uid=rights.uid, cause=error) from None
    assert worker.stdin and worker.stdout
    try:
        with worker.stdin, worker.stdout, suppress(BrokenPipeError):
            worker.stdin.write(pickle.dumps((rights, task, controls.pid, bool(controls.unready))))
            yield from _read_items(_WorkerPipes(worker.stdin, worker.stdout, controls), controls)
    finally:
        with suppress(subprocess.TimeoutExpired):
            worker.wait(_EXIT_TIMEOUT_S)
        worker.kill()
        status = worker.wait()
    if status and not controls.cancelled.is_set():
        raise GputopError("worker_failed", uid=rights.uid, cause=f"it ended with status {status}")
