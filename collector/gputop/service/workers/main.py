"""The worker's own side: it loads its code as root, gives up root for good, then does its task."""

import ctypes
import importlib
import os
import pickle
import struct
import threading
from contextlib import closing, suppress
from typing import BinaryIO

from gputop.errors.failure import GputopError, failure
from gputop.linux.privileges import CAP_SYS_PTRACE, Rights
from gputop.linux.process import Job
from gputop.profiler.inject import attach
from gputop.service import protocol
from gputop.service.workers.launch import CANCELLED, FELLOWS_READY, ITEMS, STOPPED, Controls

_SET_DUMPABLE, _SET_KEEPCAPS, _SET_NO_NEW_PRIVS = 4, 8, 38
_CAPABILITIES_V3 = 0x20080522
# Loaded late elsewhere, by when a Python in root's home would be out of reach.
_LATE = ("edges", "new_graphs", "nvtx_ranges", "records")
_FELLOWS = 0  # stands for the other processes of a capture


def _checked(status: int) -> None:
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def become(rights: Rights) -> None:
    """Before any thread starts, since capabilities are each thread's own."""
    libc, kept = ctypes.CDLL(None, use_errno=True), CAP_SYS_PTRACE * rights.ptrace

    def prctl(option: int, value: int) -> None:
        _checked(libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))

    os.setgroups(rights.groups)
    os.setresgid(rights.gid, rights.gid, rights.gid)
    prctl(_SET_KEEPCAPS, rights.ptrace)
    os.setresuid(rights.uid, rights.uid, rights.uid)
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_V3, 0))
    _checked(libc.capset(header, struct.pack("6I", kept, kept, 0, 0, 0, 0)))
    prctl(_SET_NO_NEW_PRIVS, 1)
    prctl(_SET_DUMPABLE, 0)  # so that its user cannot take it over
    if rights.ptrace:
        Job.confined_to = rights


def _send(item: object) -> None:
    kind = ITEMS.index(None if item is None else type(item))
    message = memoryview(bytes([kind]) + protocol.frame(item))
    while message:
        message = message[os.write(1, message) :]


class _Unready(set[int]):
    def discard(self, pid: object) -> None:
        super().discard(pid)
        _send(None)


def _obey(orders: BinaryIO, controls: Controls) -> None:
    while (word := orders.read(1)) not in (b"", CANCELLED):
        if word == STOPPED:
            controls.stopped.set()
        elif word == FELLOWS_READY and controls.unready:
            controls.unready.clear()
    controls.cancelled.set()


def main() -> None:
    orders = open(0, "rb", buffering=0, closefd=False)  # noqa: SIM115
    rights, task, pid, has_fellows = pickle.load(orders)
    controls = Controls(pid, _Unready({pid, _FELLOWS}) if has_fellows else None)
    if getattr(task, "attaches", False):
        attach.content_of(attach.AGENT)
        for name in _LATE:
            importlib.import_module(f"gputop.profiler.agent.{name}")
        for name in task.late_modules:
            importlib.import_module(name)
        with suppress(ImportError):
            importlib.import_module("pynvml")
    "".encode("unicode_escape")  # loads the codec that safe_text needs
    with suppress(BrokenPipeError):
        try:
            become(rights)
        except OSError as error:
            _send(failure("worker_failed", uid=rights.uid, cause=error.strerror))
            return
        threading.Thread(target=_obey, args=(orders, controls), daemon=True).start()
        try:
            with closing(task(controls)) as items:
                for item in items:
                    _send(item)
        except GputopError as error:
            _send(error.failure)
        except BrokenPipeError:
            raise
        except Exception as error:
            _send(failure("internal_error", cause=repr(error)))


if __name__ == "__main__":
    main()
