"""Inspects and signals one process, and never a later one that reuses its pid."""

import errno
import os
import re
import signal
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO, ClassVar, Literal

from gputop.base.masking import mask_arguments
from gputop.errors.failure import GputopError
from gputop.linux import procfs
from gputop.linux.environment import EnvVariable, mask_environment
from gputop.linux.privileges import UserRights, check_attachable
from gputop.linux.ranks import RankInfo, read_rank
from gputop.linux.threads import read_wchan

_MAX_RESOLVE_STEPS = 256  # links may go round in a circle
# Before Linux 5.1, under older seccomp rules, or in a Python built without the call.
_NO_PIDFD_ERRNOS = errno.ENOSYS, errno.EPERM, errno.EBADF


@dataclass(frozen=True)
class MemoryMapping:
    """One line of /proc/PID/maps."""

    start: int
    end: int
    permissions: str
    offset: int
    path: str

    @property
    def name(self) -> str:
        return os.path.basename(self.path.removesuffix(" (deleted)"))


def _is_memfd(path: Path, name: str) -> bool:
    try:
        if os.readlink(path).removesuffix(" (deleted)") != f"/memfd:{name}":
            return False
        found = path.stat()
    except FileNotFoundError:
        return False
    return stat.S_ISREG(found.st_mode) and found.st_nlink == 0


def find_memfds(proc: Path, name: str) -> list[Path]:
    paths = (proc / "fd" / descriptor for descriptor in sorted(os.listdir(proc / "fd"), key=int))
    return [path for path in paths if _is_memfd(path, name)]


def open_memfd(path: Path, name: str, mode: Literal["rb", "r+b"] = "r+b") -> BinaryIO:
    """Open a job's descriptor, but only if it is the memfd of that name.

    The job may put any file on the descriptor at any time, and root must not write to that.
    """
    pinned = os.open(path, os.O_PATH)
    try:
        own = Path(f"/proc/self/fd/{pinned}")
        if not _is_memfd(own, name):
            raise FileNotFoundError(path)
        return own.open(mode, buffering=0)
    finally:
        os.close(pinned)


class ProcessHandle:
    """A running process, told from any later owner of its pid by its start time.

    Its methods raise OSError where /proc cannot be read.
    """

    # Set in a worker that holds CAP_SYS_PTRACE for a user. The kernel would let that worker attach
    # to anything, so each check applies the user's own rights.
    required_rights: ClassVar[UserRights | None] = None

    def __init__(
        self, pid: int, start_ticks: int | None = None, allow_stopped: bool = False
    ) -> None:
        self.pid = pid
        self._allow_stopped = allow_stopped
        self.proc = Path(f"/proc/{pid}")
        self._start_ticks = start_ticks
        self.check()
        # Tools such as htop show thread ids, and /proc answers to those too.
        self.pid = int(self.status()["Tgid"])
        if self.pid != pid:
            self.proc = Path(f"/proc/{self.pid}")
            self._start_ticks = None
            self.check()

    def _read(self, name: str) -> bytes:
        return procfs.read_file(self.proc / name)

    def check(self) -> None:
        """Raise unless the process is still the same one, and running."""
        try:
            now = procfs.parse_stat(self._read("stat"))
        except (FileNotFoundError, ProcessLookupError):
            now = None
        if not now or now.state in "ZX" or self._start_ticks not in (None, now.start_ticks):
            raise GputopError("no_such_process", pid=self.pid)
        self._start_ticks = now.start_ticks
        if now.state == "T" and not self._allow_stopped:
            raise GputopError("process_stopped", pid=self.pid)
        if self.required_rights:
            check_attachable(self.required_rights, self.pid)

    @property
    def start_ticks(self) -> int:
        return self._start_ticks or 0

    def is_alive(self) -> bool:
        try:
            self.check()
        except GputopError as error:
            return error.failure.code == "process_stopped"
        return True

    def status(self, thread: int | None = None) -> dict[str, str]:
        return procfs.parse_status(self._read(f"task/{thread}/status" if thread else "status"))

    def namespace_pids(self) -> list[int]:
        """Return its pid in each namespace, ending with the one that it sees itself."""
        return procfs.parse_namespace_pids(self.status(), self.pid)

    def command(self) -> str:
        """Return its command line as safe text, with secrets masked."""
        return mask_arguments(self._read("cmdline").decode("utf-8", "surrogateescape").split("\0"))

    def environment(self) -> dict[str, str]:
        return procfs.read_environment(self.proc)

    def rank_info(self) -> RankInfo:
        return read_rank(self.proc)

    def read_wchan(self, thread: int) -> str:
        return read_wchan(self.pid, thread)

    def mappings(self) -> list[MemoryMapping]:
        mappings = []
        for line in os.fsdecode(self._read("maps")).split("\n")[:-1]:
            span, permissions, offset, _, _, *path = line.split(maxsplit=5)
            start, end = (int(address, 16) for address in span.split("-"))
            mappings.append(MemoryMapping(start, end, permissions, int(offset, 16), "".join(path)))
        return mappings

    def driver_threads(self) -> list[int]:
        """Return the threads that the CUDA driver keeps waiting in poll()."""
        return self._find_threads(procfs.DRIVER_THREAD_NAME)

    def has_cuda_context(self) -> bool:
        return bool(self._find_threads(procfs.CONTEXT_THREAD_NAME))

    def _find_threads(self, name: re.Pattern[bytes]) -> list[int]:
        threads = []
        for thread in os.listdir(self.proc / "task"):
            with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
                if name.fullmatch(self._read(f"task/{thread}/comm")):
                    threads.append(int(thread))
        return sorted(threads)

    def host_path(self, path: str) -> Path:
        """Return the path by which we reach what the process sees at `path`."""
        return self.proc / "root" / path.lstrip("/")

    def resolve(self, path: str) -> str:
        """Resolve links within the root of the process. The kernel would resolve them in ours."""
        resolved = PurePosixPath("/")
        remaining = list(PurePosixPath(path).parts)
        for _ in range(_MAX_RESOLVE_STEPS):
            if not remaining:
                break
            part = remaining.pop(0)
            step = resolved.parent if part == ".." else resolved / part
            if step.name and os.path.islink(self.host_path(str(step))):
                remaining[:0] = PurePosixPath(os.readlink(self.host_path(str(step)))).parts
            else:
                resolved = step
        return str(resolved)

    @contextmanager
    def open_folder(self, path: str) -> Iterator[int]:
        """Open a folder within the root of the process. No link put in the way can lead outside."""
        with ExitStack() as stack:
            descriptor = os.open(self.proc / "root", os.O_PATH)
            stack.callback(os.close, descriptor)
            for part in PurePosixPath(self.resolve(path)).parts[1:]:
                flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
                stack.callback(os.close, descriptor := os.open(part, flags, dir_fd=descriptor))
            yield descriptor


@contextmanager
def _open_proc_dir(pid: int, start_ticks: int, action: str) -> Iterator[int]:
    """Open /proc/PID. The descriptor never passes to a later owner of the pid."""
    try:
        folder = os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            now = procfs.parse_stat(procfs.read_file("stat", folder))
            if now is None or now.start_ticks != start_ticks:
                raise ProcessLookupError
            yield folder
        finally:
            os.close(folder)
    except (FileNotFoundError, ProcessLookupError):
        raise GputopError("no_such_process", pid=pid) from None
    except PermissionError:
        raise GputopError("not_yours", pid=pid, action=action) from None


def read_process_environment(pid: int, start_ticks: int, reveal: bool) -> list[EnvVariable]:
    """Read the environment for display, with its secrets masked unless `reveal` is set."""
    with _open_proc_dir(pid, start_ticks, "read the environment of") as folder:
        variables = procfs.parse_environment(procfs.read_file("environ", folder))
    return mask_environment(variables, reveal)


def send_signal(pid: int, start_ticks: int, name: str) -> None:
    """Send the signal of this name, such as "TERM"."""
    number = signal.Signals[f"SIG{name}"]
    with _open_proc_dir(pid, start_ticks, "signal") as folder:
        try:
            signal.pidfd_send_signal(folder, number)
        except (AttributeError, OSError) as error:
            if getattr(error, "errno", errno.ENOSYS) not in _NO_PIDFD_ERRNOS:
                raise
            if os.readlink("/proc/self") != str(os.getpid()):  # another namespace's /proc
                raise ProcessLookupError from None
            procfs.read_file("stat", folder)  # raises if the process has ended since
            os.kill(pid, number)
