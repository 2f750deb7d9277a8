"""Watches the trace file that the job writes, through the job's own mounts."""

import errno
import logging
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from gputop.base.suppress import log_errors
from gputop.errors.failure import GputopError
from gputop.formats.recognise import read_file_head
from gputop.linux.files import move_aside
from gputop.linux.process import ProcessHandle
from gputop.linux.pytorch import TRACE_DIR_ENV
from gputop.profiler.kineto.config import default_trace_path, path_with_pid

logger = logging.getLogger(__name__)

_TMP_SUFFIX = ".tmp"
_READ_BYTES = 256 << 10
_WORK_EVENT_PATTERN = re.compile(rb'"cat": ?"(cpu_op|kernel|gpu_mem|python_function)')
_TRACE_KEY_PATTERN = re.compile(rb'"(traceEvents|deviceProperties)"\s*:')
_TEMP_OUTPUT_FIX = (
    f"Start the job with {TRACE_DIR_ENV} set to a folder that it can write and that has room."
)
_NAMED_OUTPUT_FIX = "Name a file in a folder that exists, and can be written, where the job runs."


class _WatchedFile:
    """A file name in a folder that is kept open, since the job's mounts may end with the job."""

    def __init__(self, folder: int, name: str, owner: int | None = None) -> None:
        self.folder = folder
        self.name = name
        self._owner = owner
        self._old = {name: self._identity(name) for name in (name, name + _TMP_SUFFIX)}

    def _identity(self, name: str) -> tuple[int, int, int] | None:
        with suppress(OSError):  # it is not there yet
            found = os.stat(name, dir_fd=self.folder, follow_symlinks=False)
            if stat.S_ISREG(found.st_mode) and self._owner in (None, found.st_uid):
                return found.st_size, found.st_ino, found.st_mtime_ns
        return None

    def size(self, suffix: str = "") -> int | None:
        """Return the file's size, or None unless it has appeared or changed since we began."""
        now = self._identity(self.name + suffix)
        return now[0] if now and now != self._old[self.name + suffix] else None

    def open(self, mode: Literal["rb", "xb"] = "rb", suffix: str = "") -> BinaryIO:
        def opener(name: str, flags: int) -> int:
            return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=self.folder)

        return open(self.name + suffix, mode, opener=opener)

    def remove(self, suffix: str = "") -> None:
        if self.size(suffix) is not None:
            with log_errors(logger, f"remove {self.name}{suffix}", OSError):
                os.unlink(self.name + suffix, dir_fd=self.folder)


class TraceOutput:
    """One trace's file. Raises GputopError unless the job can write there.

    `path` is what Kineto is told. The trace appears at `actual_path`, or at the default path.
    """

    def __init__(self, job: ProcessHandle, path: str, stack: ExitStack, fix: str) -> None:
        self.path = path
        self._job = job
        self._fix = fix
        pid = job.namespace_pids()[-1]
        default = default_trace_path(pid)
        relative = path_with_pid(path, pid) if path else default
        self.actual_path = os.path.join(os.readlink(job.proc / "cwd"), relative)
        try:
            self.target = self._watch(self.actual_path, stack)
        except OSError as error:
            raise self.unwritable_error(error.strerror or str(error)) from None
        self.check_writable()
        self._candidates = [self.target]
        with log_errors(logger, f"watch {default}", OSError):
            owner = int(job.status()["Uid"].split()[3])  # anybody could plant a file in /tmp
            self._candidates.append(self._watch(default, stack, owner))

    def _watch(self, path: str, stack: ExitStack, owner: int | None = None) -> _WatchedFile:
        folder, name = os.path.split(path)
        return _WatchedFile(stack.enter_context(self._job.open_folder(folder)), name, owner)

    def unwritable_error(self, cause: str) -> GputopError:
        facts = {"pid": self._job.pid, "path": self.actual_path, "cause": cause, "fix": self._fix}
        return GputopError("kineto_unwritable", **facts)

    def check_writable(self) -> None:
        folder, name = self.target.folder, self.target.name
        if not os.fstat(folder).st_nlink:
            raise self.unwritable_error("its folder is gone")
        if not os.access(".", os.W_OK | os.X_OK, dir_fd=folder):
            raise self.unwritable_error("the job may not write in that folder")
        if not name or os.path.isdir(f"/proc/self/fd/{folder}/{name}"):
            raise self.unwritable_error("it is a folder")

    def _find_finished(self) -> _WatchedFile | None:
        return next((file for file in self._candidates if file.size() is not None), None)

    @property
    def finished(self) -> bool:
        """Whether the trace is complete, which Kineto shows by renaming the file."""
        return self._find_finished() is not None

    @property
    def partial_size(self) -> int | None:
        """The size of the unfinished file, which appears as the warm-up begins."""
        sizes = (file.size(_TMP_SUFFIX) for file in self._candidates)
        return next((size for size in sizes if size is not None), None)

    def open(self) -> BinaryIO:
        try:
            return (self._find_finished() or self.target).open()
        except OSError as error:
            raise self.unwritable_error(f"it could not be read back ({error.strerror})") from None

    def has_events(self) -> bool:
        """Return whether the trace holds any operator or GPU work. A large one is assumed to."""
        with self.open() as file:
            head = file.read(_READ_BYTES)
        return len(head) == _READ_BYTES or bool(_WORK_EVENT_PATTERN.search(head))

    def write(self, pieces: Iterable[bytes], remark: str = "") -> None:
        """Write the trace to `actual_path` atomically. `remark` is added to any error."""
        folder, name = self.target.folder, self.target.name
        suffix = f".{secrets.token_hex(4)}"
        try:
            with self.target.open("xb", suffix) as file:
                file.writelines(pieces)
            os.replace(name + suffix, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError as error:
            with log_errors(logger, f"remove {name}{suffix}", OSError):
                os.unlink(name + suffix, dir_fd=folder)
            raise self.unwritable_error(f"{error.strerror}{remark}") from None

    def move_to_actual_path(self) -> None:
        """Move the trace from /tmp, where PyTorch 2.14 puts one whose path it does not allow."""
        found = self._find_finished()
        if found is None or found is self.target:
            return
        with self.open() as source:
            pieces = iter(lambda: source.read(_READ_BYTES), b"")
            self.write(pieces, f"; the trace is in /tmp/{found.name}")
        found.remove()

    def remove(self, suffix: str = "") -> None:
        for file in self._candidates:
            file.remove(suffix)

    def remove_partial(self) -> None:
        self.remove(_TMP_SUFFIX)


@contextmanager
def protect_existing_trace(folder: int, name: str) -> Iterator[None]:
    """Move an earlier trace aside, and back if the request fails before a new one is there.

    Raises OSError for a file that is neither empty nor a trace, since Kineto would replace it.
    """
    path = Path(f"/proc/self/fd/{folder}", name)
    # Kineto replaces a link itself, and leaves what it leads to.
    if path.is_symlink() or not path.exists() or (path.is_file() and not path.stat().st_size):
        yield
        return
    head = read_file_head(path) if path.is_file() else b""
    if not (head.lstrip().startswith(b"{") and _TRACE_KEY_PATTERN.search(head)):
        raise OSError(errno.EEXIST, "it is there already, and is not a trace")
    aside = move_aside(path)
    try:
        yield
    except BaseException:
        with log_errors(logger, f"restore the earlier trace {name}", OSError):
            if not os.path.lexists(path):
                aside.rename(path)
        raise


@contextmanager
def open_named_output(job: ProcessHandle, path: str) -> Iterator[TraceOutput]:
    """Watch a path that the user named, keeping any earlier trace there."""
    with ExitStack() as stack:
        output = TraceOutput(job, path, stack, _NAMED_OUTPUT_FIX)
        try:
            stack.enter_context(protect_existing_trace(output.target.folder, output.target.name))
        except OSError as error:
            raise output.unwritable_error(error.strerror or str(error)) from None
        yield output


@contextmanager
def open_temp_output(job: ProcessHandle) -> Iterator[TraceOutput]:
    """Watch a path in a new private folder, inside the one that PyTorch 2.14 allows for traces."""
    parent = job.environment().get(TRACE_DIR_ENV) or "/tmp"
    name = f"gputop-trace-{secrets.token_hex(6)}"
    path = os.path.join(parent, name, "trace")
    with ExitStack() as stack:
        try:
            if re.search(r"[=#\n]|\.\.|\.json|^[^/]", parent):
                raise OSError("Kineto takes only a full path with no =, #, .. or .json in it")
            folder = stack.enter_context(job.open_folder(parent))
            os.mkdir(name, 0o700, dir_fd=folder)
        except OSError as error:
            facts = {"path": parent, "cause": error.strerror or error, "fix": _TEMP_OUTPUT_FIX}
            raise GputopError("kineto_unwritable", pid=job.pid, **facts) from None
        stack.callback(shutil.rmtree, f"/proc/self/fd/{folder}/{name}", ignore_errors=True)
        output = TraceOutput(job, path, stack, _TEMP_OUTPUT_FIX)
        stack.callback(output.remove_partial)
        stack.callback(output.remove)
        yield output
