"""What /proc says of the process to be traced."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO, ClassVar

from gputop.base.masking import mask_arguments
from gputop.errors.failure import GputopError
from gputop.linux.environment import read_environment
from gputop.linux.privileges import UserRights, check_attachable
from gputop.linux.procfs import parse_stat, parse_status
from gputop.linux.thread_names import CONTEXT_THREAD_NAME, DRIVER_THREAD_NAME

_MAX_RESOLVE_STEPS = 256  # links may go round in a circle


@dataclass(frozen=True)
class MemoryMapping:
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


def open_memfd(path: Path, name: str) -> BinaryIO:
    """The job may put any file on the descriptor meanwhile, and root must not write to that."""
    pinned = os.open(path, os.O_PATH)
    try:
        own = Path(f"/proc/self/fd/{pinned}")
        if not _is_memfd(own, name):
            raise FileNotFoundError(path)
        return own.open("r+b", buffering=0)
    finally:
        os.close(pinned)


class ProcessHandle:
    """One process, told from any later owner of its pid by its start time."""

    # Set in a worker that holds CAP_SYS_PTRACE for a user, which the kernel would not hold back.
    required_rights: ClassVar[UserRights | None] = None

    def __init__(
        self, pid: int, start_ticks: int | None = None, may_be_stopped: bool = False
    ) -> None:
        self.pid, self._may_be_stopped = pid, may_be_stopped
        self.proc = Path(f"/proc/{pid}")
        self._start_ticks = start_ticks
        self.check()
        # Tools such as htop show thread ids, and /proc answers to those too.
        self.pid = int(self.status()["Tgid"])
        if self.pid != pid:
            self.proc, self._start_ticks = Path(f"/proc/{self.pid}"), None
            self.check()

    def check(self) -> None:
        """Raise unless the process is still the same one, and running."""
        try:
            now = parse_stat((self.proc / "stat").read_bytes())
        except (FileNotFoundError, ProcessLookupError):
            now = None
        if not now or now.state in "ZX" or self._start_ticks not in (None, now.start_ticks):
            raise GputopError("no_such_process", pid=self.pid)
        self._start_ticks = now.start_ticks
        if now.state == "T" and not self._may_be_stopped:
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
        path = self.proc / (f"task/{thread}/status" if thread else "status")
        return parse_status(path.read_bytes())

    def pids(self) -> list[int]:
        """Its pid in each namespace, ending with the one that it sees itself."""
        return [int(pid) for pid in self.status().get("NSpid", str(self.pid)).split()]

    def command(self) -> str:
        """Its command line as safe text, with secrets masked."""
        content = (self.proc / "cmdline").read_bytes()
        return mask_arguments(content.decode("utf-8", "surrogateescape").split("\0"))

    def environment(self) -> dict[str, str]:
        return read_environment(self.proc)

    def waits_in(self, thread: int) -> str:
        """The kernel function in which a thread sleeps; "" or "0" if none, or if not told."""
        try:
            return (self.proc / f"task/{thread}/wchan").read_text()
        except OSError:
            return ""

    def mappings(self) -> list[MemoryMapping]:
        mappings = []
        for line in os.fsdecode((self.proc / "maps").read_bytes()).split("\n")[:-1]:
            span, permissions, offset, _, _, *path = line.split(maxsplit=5)
            start, end = (int(address, 16) for address in span.split("-"))
            mappings.append(MemoryMapping(start, end, permissions, int(offset, 16), "".join(path)))
        return mappings

    def driver_threads(self) -> list[int]:
        """The threads that the CUDA driver keeps waiting in poll()."""
        return self._threads(DRIVER_THREAD_NAME)

    def has_context(self) -> bool:
        return bool(self._threads(CONTEXT_THREAD_NAME))

    def _threads(self, name: re.Pattern[bytes]) -> list[int]:
        threads = []
        for task in (self.proc / "task").iterdir():
            try:
                if name.fullmatch((task / "comm").read_bytes()):
                    threads.append(int(task.name))
            except (FileNotFoundError, ProcessLookupError):
                continue
        return sorted(threads)

    def find_memfds(self, name: str) -> list[Path]:
        descriptors = sorted(os.listdir(self.proc / "fd"), key=int)
        paths = (self.proc / "fd" / descriptor for descriptor in descriptors)
        return [path for path in paths if _is_memfd(path, name)]

    def inside(self, path: str) -> Path:
        """Our way to a path as the job sees it."""
        return self.proc / "root" / path.lstrip("/")

    def resolve(self, path: str) -> str:
        """A path without its links. Through `inside`, an absolute one would lead to our root."""
        done, left = PurePosixPath("/"), list(PurePosixPath(path).parts)
        for _ in range(_MAX_RESOLVE_STEPS):
            if not left:
                break
            part = left.pop(0)
            step = done.parent if part == ".." else done / part
            if step.name and os.path.islink(self.inside(str(step))):
                left[:0] = PurePosixPath(os.readlink(self.inside(str(step)))).parts
            else:
                done = step
        return str(done)

    @contextmanager
    def folder(self, path: str) -> Iterator[int]:
        """A descriptor of a folder of the job's. A link put there meanwhile cannot lead outside."""
        with ExitStack() as stack:
            descriptor = os.open(self.proc / "root", os.O_PATH)
            stack.callback(os.close, descriptor)
            for part in PurePosixPath(self.resolve(path)).parts[1:]:
                flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
                stack.callback(os.close, descriptor := os.open(part, flags, dir_fd=descriptor))
            yield descriptor
