"""The worker's own side: it loads its code as root, gives up root for good, then does its task."""

import ctypes
import importlib
import os
import pickle
import struct
import threading
from contextlib import closing, suppress
from typing import BinaryIO

from gputop.errors.failure import GputopError, make_failure
from gputop.linux.privileges import CAP_SYS_PTRACE, UserRights
from gputop.linux.process import ProcessHandle
from gputop.profiler.inject import attach
from gputop.service import protocol
from gputop.service.workers.launch import (
    ALL_READY_COMMAND,
    CANCEL_COMMAND,
    ITEM_TYPES,
    STOP_COMMAND,
    TaskControls,
)

_PR_SET_DUMPABLE, _PR_SET_KEEPCAPS, _PR_SET_NO_NEW_PRIVS = 4, 8, 38
_LINUX_CAPABILITY_VERSION_3 = 0x20080522
# Loaded late elsewhere, by when a Python in root's home would be out of reach.
_PRELOAD_MODULES = ("edges", "new_graphs", "nvtx_ranges", "records")
_OTHER_RANKS_SENTINEL = 0  # stands for the other processes of a capture


def _check_errno(status: int) -> None:
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def drop_privileges(rights: UserRights) -> None:
    """Before any thread starts, since capabilities are each thread's own."""
    libc, kept = ctypes.CDLL(None, use_errno=True), CAP_SYS_PTRACE * rights.ptrace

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


def _send_item(item: object) -> None:
    kind = ITEM_TYPES.index(None if item is None else type(item))
    message = memoryview(bytes([kind]) + protocol.encode_frame(item))
    while message:
        message = message[os.write(1, message) :]


class _NotifyingPidSet(set[int]):
    def discard(self, pid: object) -> None:
        super().discard(pid)
        _send_item(None)


def _read_commands(orders: BinaryIO, controls: TaskControls) -> None:
    while (word := orders.read(1)) not in (b"", CANCEL_COMMAND):
        if word == STOP_COMMAND:
            controls.stopped.set()
        elif word == ALL_READY_COMMAND and controls.unready:
            controls.unready.clear()
    controls.cancelled.set()


def main() -> None:
    orders = open(0, "rb", buffering=0, closefd=False)  # noqa: SIM115
    rights, task, pid, has_fellows = pickle.load(orders)
    controls = TaskControls(
        pid, _NotifyingPidSet({pid, _OTHER_RANKS_SENTINEL}) if has_fellows else None
    )
    if getattr(task, "attaches", False):
        attach.read_library(attach.AGENT_PATH)
        for name in _PRELOAD_MODULES:
            importlib.import_module(f"gputop.profiler.agent.{name}")
        for name in task.late_modules:
            importlib.import_module(name)
        with suppress(ImportError):
            importlib.import_module("pynvml")
    "".encode("unicode_escape")  # loads the codec that safe_text needs
    with suppress(BrokenPipeError):
        try:
            drop_privileges(rights)
        except OSError as error:
            _send_item(make_failure("worker_failed", uid=rights.uid, cause=error.strerror))
            return
        threading.Thread(target=_read_commands, args=(orders, controls), daemon=True).start()
        try:
            with closing(task(controls)) as items:
                for item in items:
                    _send_item(item)
        except GputopError as error:
            _send_item(error.failure)
        except BrokenPipeError:
            raise
        except Exception as error:
            _send_item(make_failure("internal_error", cause=repr(error)))


if __name__ == "__main__":
    main()
