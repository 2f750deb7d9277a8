"""Opens the files that a job names: within its root, with its rights, and for a limited time."""

import ctypes
import errno
import logging
import os
import stat
import struct
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import BinaryIO

from gputop.base.suppress import log_errors
from gputop.errors.failure import GputopError
from gputop.linux.process import ProcessHandle
from gputop.linux.sudo import set_fs_ids

logger = logging.getLogger(__name__)

_libc = ctypes.CDLL(None)
_SYS_SETGROUPS = 159 if os.uname().machine == "aarch64" else 116
_LINUX_CAPABILITY_VERSION_3 = 0x20080522
_KERNEL_FILE_SYSTEMS = 0x9FA0, 0x62656572  # proc and sysfs
_MAX_PATH_STEPS = 256  # links may go round in a circle


def take_file_ids(status: dict[str, str]) -> None:
    """Give this thread, for good, the user and groups of the process with this status.

    Raises PermissionError if the system refuses.
    """
    uid, gid = (int(status[key].split()[3]) for key in ("Uid", "Gid"))
    groups = [*map(int, status["Groups"].split())]
    cause = f"gputop cannot take the file rights of uid {uid}"
    # This binds only this thread; glibc's setgroups would bind them all.
    _libc.syscall(_SYS_SETGROUPS, len(groups), (ctypes.c_uint * len(groups))(*groups))
    if not set(os.getgroups()) <= {gid, *groups}:
        raise PermissionError(errno.EPERM, cause)
    if (uid, gid) != (os.geteuid(), os.getegid()):
        set_fs_ids(uid, gid, cause)


def _limit_capabilities(allowed: int) -> None:
    """Take all other capabilities from this thread. Root in a container has only some."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _LINUX_CAPABILITY_VERSION_3, 0))
    sets = (ctypes.c_uint32 * 6)()  # effective, permitted, inheritable: low halves, then high
    failed = _libc.capget(header, sets)
    if (sets[0] | sets[3] << 32) & ~allowed:
        sets[0] &= allowed
        sets[3] &= allowed >> 32
        failed = _libc.capset(header, sets)
    if failed:
        raise PermissionError(errno.EPERM, "gputop cannot give up its capabilities")


def _read_capabilities(job: ProcessHandle) -> int:
    """Read those that count here. In a user namespace of its own, they reach nothing outside."""
    with log_errors(logger, f"read the user namespace of {job.pid}", OSError):
        if os.readlink(job.proc / "ns/user") == os.readlink("/proc/self/ns/user"):
            return int(job.status()["CapEff"], 16)
    return 0


def _is_kernel_file(descriptor: int) -> bool:
    fields = (ctypes.c_long * 32)()  # a struct statfs, which begins with the type
    return bool(_libc.fstatfs(descriptor, fields)) or fields[0] in _KERNEL_FILE_SYSTEMS


class JobFiles:
    """The files of a job, as the job would see them. It holds the root, so it outlasts the job."""

    def __init__(self, job: ProcessHandle, time_limit_s: float) -> None:
        self._time_left_s = 0.0
        with log_errors(logger, f"reach the files of {job.pid}", OSError, GputopError):
            self._root = os.open(job.proc / "root", os.O_PATH)
            weakref.finalize(self, os.close, self._root)
            self._status, self._capabilities = job.status(), _read_capabilities(job)
            if job.is_alive():  # so all of that was the job's, and no later process's
                self._time_left_s = time_limit_s

    @property
    def is_usable(self) -> bool:
        return self._time_left_s > 0

    def run(self, work: Callable[[], object]) -> None:
        """Do the work on a thread that has the job's rights, and log its failure.

        All calls share the time limit. Work that outlasts it is left behind, and none follows.
        """

        def work_as_job() -> None:
            with log_errors(logger, "read a job's files", Exception):
                take_file_ids(self._status)
                _limit_capabilities(self._capabilities)
                work()

        if not self.is_usable:
            return
        began = time.monotonic()
        thread = threading.Thread(target=work_as_job, name="job-files", daemon=True)
        with log_errors(logger, "start a thread", RuntimeError):
            thread.start()
            thread.join(self._time_left_s)
        self._time_left_s -= time.monotonic() - began
        if not self.is_usable:
            logger.debug("Cannot read more of a job's files: the time is up")

    def open(
        self, path: str, unchanged_since_ns: int, suffixes: tuple[str, ...] = ("",)
    ) -> BinaryIO:
        """Open a regular file, from the work given to `run`. Raises OSError.

        Neither it nor a link to it may have changed since that time, and its own name must end in
        one of the suffixes.
        """
        if not path.startswith("/") or not self.is_usable:
            raise OSError(errno.EINVAL, "the path is relative, or the time is up")
        with ExitStack() as stack:
            pinned, name = self._pin(path, unchanged_since_ns, stack)
            if not stat.S_ISREG(os.fstat(pinned).st_mode) or not name.endswith(suffixes):
                raise OSError(errno.EINVAL, "it is the wrong kind of file")
            return open(os.open(f"/proc/self/fd/{pinned}", os.O_RDONLY | os.O_NONBLOCK), "rb")

    def _pin(self, path: str, unchanged_since_ns: int, stack: ExitStack) -> tuple[int, str]:
        """Return a descriptor that opens nothing, and the file's name. Links stay in the root."""
        trail, remaining, name = [self._root], list(PurePosixPath(path).parts), ""
        for _ in range(_MAX_PATH_STEPS):
            if not remaining:
                return trail[-1], name
            name = remaining.pop(0)
            if name == ".." or name.startswith("/"):
                del trail[max(len(trail) - 1, 1) if name == ".." else 1 :]
                continue
            step = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=trail[-1])
            stack.callback(os.close, step)
            found = os.fstat(step)
            if not found.st_blocks and _is_kernel_file(step):
                raise OSError(errno.EINVAL, "it is in /proc or /sys")
            # Unlike the time of modification, this one is not carried over by mv or rsync.
            if found.st_ctime_ns > unchanged_since_ns and not stat.S_ISDIR(found.st_mode):
                raise OSError(errno.ESTALE, "it has changed")
            if stat.S_ISLNK(found.st_mode):
                remaining[:0] = PurePosixPath(os.readlink(name, dir_fd=trail[-1])).parts
            else:
                trail.append(step)
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
