"""Stops one thread of another process with ptrace, and reads and writes its registers."""

import ctypes
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

NT_PRSTATUS = 1
_PTRACE_DETACH, _PTRACE_GETREGSET, _PTRACE_SETREGSET = 17, 0x4204, 0x4205
_PTRACE_SEIZE, _PTRACE_INTERRUPT, _PTRACE_GETSIGMASK = 0x4206, 0x4207, 0x420A
_PTRACE_EVENT_STOP = 128
_WALL = 0x40000000  # __WALL

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = (ctypes.c_long,) * 4
_libc.ptrace.restype = ctypes.c_long


def _ptrace(request: int, thread: int, address: int = 0, data: int = 0) -> None:
    if _libc.ptrace(request, thread, address, data) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def is_available() -> bool:
    """Return whether seccomp allows ptrace, by a harmless request about our own process."""
    try:
        _ptrace(_PTRACE_INTERRUPT, os.getpid())
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return True


class StoppedThread:
    def __init__(self, thread: int) -> None:
        self.id = thread

    def _transfer(self, request: int, regset: int, content: bytes) -> bytes:
        buffer = ctypes.create_string_buffer(content, len(content))
        vector = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), len(content))
        _ptrace(request, self.id, regset, ctypes.addressof(vector))
        return buffer.raw[: vector[1]]

    def read_regset(self, regset: int) -> bytes:
        return self._transfer(_PTRACE_GETREGSET, regset, bytes(65536))

    def write_regset(self, regset: int, content: bytes) -> None:
        self._transfer(_PTRACE_SETREGSET, regset, content)

    def signal_mask(self) -> int:
        mask = ctypes.c_uint64()
        _ptrace(_PTRACE_GETSIGMASK, self.id, ctypes.sizeof(mask), ctypes.addressof(mask))
        return mask.value


def _wait_for_stop(thread: int, deadline: float) -> int:
    # WNOWAIT leaves a signal with the thread, so that it is delivered even if we are killed now.
    options = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | _WALL
    while not (event := os.waitid(os.P_PID, thread, options)):
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.0001)
    if event.si_code in (os.CLD_EXITED, os.CLD_KILLED, os.CLD_DUMPED):
        raise ProcessLookupError
    return event.si_status


@contextmanager
def stop_thread(thread: int, deadline: float) -> Iterator[StoppedThread | None]:
    """Stop a thread for the block. Yields None if a signal stopped it first, and passes that on.

    Call this from a thread that ends soon after. A tracee that died or never stopped cannot be
    detached; the kernel lets it go when the tracing thread ends.
    """
    _ptrace(_PTRACE_SEIZE, thread)
    _ptrace(_PTRACE_INTERRUPT, thread)
    event, stop_signal = divmod(_wait_for_stop(thread, deadline), 256)
    try:
        stopped_by_us = (event, stop_signal) == (_PTRACE_EVENT_STOP, signal.SIGTRAP)
        yield StoppedThread(thread) if stopped_by_us else None
    finally:
        with suppress(ProcessLookupError):
            _ptrace(_PTRACE_DETACH, thread, 0, 0 if event else stop_signal)
