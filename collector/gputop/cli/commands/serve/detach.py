"""Puts a collector in the background, where it outlives its terminal, and stops one."""

import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gputop.errors.failure import GputopError
from gputop.history.store.location import history_path, open_private, prepare_folder
from gputop.linux import procfs
from gputop.linux.sockets import read_peer_credentials

_MAX_LOG_BYTES = 1 << 20  # as a collector starts, a longer log is begun anew
_STOP_TIMEOUT_S = 15.0


def _open_log() -> tuple[int, Path | None]:
    path = history_path().with_suffix(".log")
    try:
        prepare_folder(path)
        descriptor = open_private(path, os.O_WRONLY | os.O_APPEND)
    except OSError:  # the collector has said that it cannot write there
        return os.open(os.devnull, os.O_WRONLY), None
    if os.fstat(descriptor).st_size > _MAX_LOG_BYTES:
        os.ftruncate(descriptor, 0)
    return descriptor, path


def _leave_terminal(ready_fd: int, stop_command: str) -> None:
    log, path = _open_log()
    lines = [f"The collector runs in the background as process {os.getpid()}."]
    lines += [f"Its log is {path}"] if path else []
    with suppress(OSError):
        print(*lines, f"To stop it: {stop_command}", sep="\n", flush=True)
    for fd, source in enumerate((os.open(os.devnull, os.O_RDONLY), log, log)):
        os.dup2(source, fd)
    with suppress(OSError):
        os.write(ready_fd, b"\n")
    os.close(ready_fd)


def detach(stop_command: str) -> Callable[[], None]:
    """Fork into the background, and return a function for the child to call once it serves.

    Until that call the child prints its errors to the terminal, and the parent waits. The parent
    exits with 0 after the call, or with the child's status if the child ends first.
    """
    sys.stdout.flush()
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        is_ready = os.read(reading, 1)
        sys.exit(0 if is_ready else abs(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) or 1)
    os.close(reading)
    os.setsid()
    return lambda: _leave_terminal(writing, stop_command)


def stop_collector(path: Path) -> int:
    """End the collector that listens at a path, wait for that, and return its pid."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_STOP_TIMEOUT_S)
        try:
            connection.connect(str(path))
        except OSError as error:
            raise GputopError("not_serving", path=path, cause=error.strerror or error) from None
        pid, uid, _ = read_peer_credentials(connection)
    if not (pid and (stat := procfs.read_stat(pid))) or os.geteuid() not in (0, uid):
        raise GputopError("not_stopped", cause="it is another user's, or in another container")
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGCONT)
    deadline = time.monotonic() + _STOP_TIMEOUT_S
    while procfs.is_running(pid, stat.start_ticks):
        if time.monotonic() > deadline:
            raise GputopError("not_stopped", cause=f"process {pid} has not ended")
        time.sleep(0.02)
    return pid
