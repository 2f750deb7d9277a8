"""Reads a process's environment, or signals it, once it is known to be the same process."""

import errno
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from gputop.errors.failure import GputopError
from gputop.linux.environment import EnvVariable, mask_environment, parse_environment
from gputop.linux.procfs import parse_stat


def _read_at(folder: int, name: str) -> bytes:
    with open(os.open(name, os.O_RDONLY, dir_fd=folder), "rb") as file:
        return file.read()


@contextmanager
def _open_proc_dir(pid: int, start_ticks: int, deed: str) -> Iterator[int]:
    """Its folder in /proc, which never passes to a later owner of the pid."""
    try:
        folder = os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            stat = parse_stat(_read_at(folder, "stat"))
            if stat is None or stat.start_ticks != start_ticks:
                raise ProcessLookupError
            yield folder
        finally:
            os.close(folder)
    except (FileNotFoundError, ProcessLookupError):
        raise GputopError("no_such_process", pid=pid) from None
    except PermissionError:
        raise GputopError("not_yours", pid=pid, deed=deed) from None


def read_process_environment(pid: int, start_ticks: int, reveal: bool) -> list[EnvVariable]:
    with _open_proc_dir(pid, start_ticks, "read the environment of") as folder:
        return mask_environment(parse_environment(_read_at(folder, "environ")), reveal)


def send_signal(pid: int, start_ticks: int, name: str) -> None:
    number = signal.Signals[f"SIG{name}"]
    with _open_proc_dir(pid, start_ticks, "signal") as folder:
        try:
            signal.pidfd_send_signal(folder, number)
        except (AttributeError, OSError) as error:
            # Before Linux 5.1, under older seccomp rules, or in a Python built without the call.
            if getattr(error, "errno", errno.ENOSYS) not in (
                errno.ENOSYS,
                errno.EPERM,
                errno.EBADF,
            ):
                raise
            if os.readlink("/proc/self") != str(os.getpid()):  # another namespace's /proc
                raise ProcessLookupError from None
            _read_at(folder, "stat")
            os.kill(pid, number)
