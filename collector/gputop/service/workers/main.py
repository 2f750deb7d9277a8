"""The worker's own side: it loads its code as root, gives up root for good, then does its task."""

import ctypes
import logging
import os
import pickle
import struct
import threading
from contextlib import closing, suppress
from typing import Any, BinaryIO

from gputop.base.log import format_traceback
from gputop.base.masking import mask_command
from gputop.errors.explain import failure_from_exception
from gputop.errors.failure import make_failure
from gputop.linux.privileges import CAP_SYS_PTRACE, UserRights
from gputop.linux.process import ProcessHandle
from gputop.profiler.start_barrier import StartBarrier
from gputop.service import protocol
from gputop.service.workers import launch

logger = logging.getLogger("gputop")  # the parent of all its loggers; this module is __main__

_PR_SET_DUMPABLE, _PR_SET_KEEPCAPS, _PR_SET_NO_NEW_PRIVS = 4, 8, 38
_LINUX_CAPABILITY_VERSION_3 = 0x20080522
_send_lock = threading.Lock()  # any thread may log


def _check_errno(status: int) -> None:
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def drop_privileges(rights: UserRights) -> None:
    """Become the user. Call it before any thread starts: capabilities are each thread's own."""
    libc = ctypes.CDLL(None, use_errno=True)
    kept = CAP_SYS_PTRACE if rights.ptrace else 0

    def prctl(option: int, value: int) -> None:
        _check_errno(libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))

    os.setgroups(rights.groups)
    os.setresgid(rights.gid, rights.gid, rights.gid)
    prctl(_PR_SET_KEEPCAPS, rights.ptrace)
    os.setresuid(rights.uid, rights.uid, rights.uid)
    header = ctypes.create_string_buffer(struct.pack("Ii", _LINUX_CAPABILITY_VERSION_3, 0))
    _check_errno(libc.capset(header, struct.pack("6I", kept, kept, 0, 0, 0, 0)))
    prctl(_PR_SET_NO_NEW_PRIVS, 1)
    prctl(_PR_SET_DUMPABLE, 0)  # so that its user cannot take it over
    if rights.ptrace:
        ProcessHandle.required_rights = rights


def _send(message: protocol.Message) -> None:
    rest = memoryview(protocol.encode_frame(message))
    with _send_lock:
        while rest:
            rest = rest[os.write(1, rest) :]


class _CollectorLogHandler(logging.Handler):
    """Sends log records to the collector, which writes them wherever its own go."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Exception):  # a lost line must not cost a capture
            # Masked here, since the collector sees only lines and a secret may span several.
            lines = [f"{record.name}: {mask_command(record.getMessage())}"]
            if record.exc_info:
                lines += format_traceback(record.exc_info[1])
            _send(launch.WorkerLogLine("\n".join(lines)))


class _CollectorBarrier(StartBarrier):
    """Stands for the barrier in the collector, which opens this one by a command."""

    def arrive(self, pid: int) -> None:
        _send(launch.ArrivedAtBarrier())


def _read_commands(commands: BinaryIO, controls: launch.TaskControls) -> None:
    while (command := commands.read(1)) not in (b"", launch.WorkerCommand.CANCEL.value):
        if command == launch.WorkerCommand.STOP.value:
            controls.stopped.set()
        elif controls.barrier:
            controls.barrier.open()
    controls.cancelled.set()


def _run_task(task: launch.Task[Any], controls: launch.TaskControls) -> None:
    try:
        with closing(task.run(controls)) as replies:
            for reply in replies:
                _send(reply)
    except BrokenPipeError:
        raise
    except Exception as error:
        _send(protocol.Refused(failure_from_exception(error)))


def main() -> None:
    commands = open(0, "rb", buffering=0, closefd=False)  # noqa: SIM115
    rights, task, has_barrier, verbose = pickle.load(commands)
    controls = launch.TaskControls(_CollectorBarrier(gated=True) if has_barrier else None)
    if verbose:
        logger.setLevel(logging.DEBUG)
        logger.addHandler(_CollectorLogHandler())
    task.preload()
    "".encode("unicode_escape")  # loads the codec that safe_text needs
    with suppress(BrokenPipeError):  # the collector wants no more
        try:
            drop_privileges(rights)
        except OSError as error:
            failure = make_failure("worker_failed", uid=rights.uid, cause=error.strerror)
            _send(protocol.Refused(failure))
            return
        threading.Thread(target=_read_commands, args=(commands, controls), daemon=True).start()
        _run_task(task, controls)


if __name__ == "__main__":
    main()
