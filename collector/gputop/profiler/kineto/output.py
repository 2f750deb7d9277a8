"""The file that the job writes, seen through its own mounts."""

import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from gputop.errors.failure import GputopError
from gputop.linux.process import ProcessHandle
from gputop.linux.pytorch import TRACE_DIR_ENV
from gputop.profiler.kineto.config import default_trace_path, path_with_pid
from gputop.profiler.kineto.existing_file import protect_existing_trace

_TMP_SUFFIX = ".tmp"
_READ_BYTES = 256 << 10
_WORK_EVENT_PATTERN = re.compile(rb'"cat": ?"(cpu_op|kernel|gpu_mem|python_function)')
_TEMP_OUTPUT_FIX = (
    f"Start the job with {TRACE_DIR_ENV} set to a folder that it can write and that has room."
)
_NAMED_OUTPUT_FIX = "Name a file in a folder that exists, and can be written, where the job runs."


class _WatchedFile:
    """A name in a folder that stays open, since the job may end and take its mounts along."""

    def __init__(self, folder: int, name: str, owner: int | None = None) -> None:
        self.folder, self.name, self._owner = folder, name, owner
        self._old = {name: self._identity(name) for name in (name, name + _TMP_SUFFIX)}

    def _identity(self, name: str) -> tuple[int, int, int] | None:
        with suppress(OSError):
            found = os.stat(name, dir_fd=self.folder, follow_symlinks=False)
            if stat.S_ISREG(found.st_mode) and self._owner in (None, found.st_uid):
                return found.st_size, found.st_ino, found.st_mtime_ns
        return None

    def size(self, suffix: str = "") -> int | None:
        """None unless the file is new."""
        now = self._identity(self.name + suffix)
        return now[0] if now and now != self._old[self.name + suffix] else None

    def open(self, mode: str = "rb", suffix: str = "") -> BinaryIO:
        def opener(name: str, flags: int) -> int:
            return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=self.folder)

        return open(self.name + suffix, "xb" if mode == "xb" else "rb", opener=opener)

    def remove(self, suffix: str) -> None:
        if self.size(suffix) is not None:
            with suppress(OSError):
                os.unlink(self.name + suffix, dir_fd=self.folder)


class TraceOutput:
    """`path` is as Kineto is told it. Raises unless the job can write there."""

    def __init__(
        self, job: ProcessHandle, path: str, stack: ExitStack, fix: str = _NAMED_OUTPUT_FIX
    ) -> None:
        self.path, self._job, self._fix = path, job, fix
        usual = default_trace_path(pid := job.pids()[-1])
        self.file = os.path.join(
            os.readlink(job.proc / "cwd"), path_with_pid(path, pid) if path else usual
        )
        try:
            self._spots = [self._spot(self.file, stack)]
        except OSError as error:
            raise self.unwritable(error.strerror or str(error)) from None
        self.check_writable()
        with suppress(OSError):  # in /tmp, anybody could plant a file of that name
            self._spots.append(self._spot(usual, stack, int(job.status()["Uid"].split()[3])))

    def _spot(self, path: str, stack: ExitStack, owner: int | None = None) -> _WatchedFile:
        folder, name = os.path.split(path)
        return _WatchedFile(stack.enter_context(self._job.folder(folder)), name, owner)

    def unwritable(self, cause: str) -> GputopError:
        facts = {"pid": self._job.pid, "path": self.file, "cause": cause, "fix": self._fix}
        return GputopError("kineto_unwritable", **facts)

    def check_writable(self) -> None:
        spot = self._spots[0]
        if not os.fstat(spot.folder).st_nlink:
            raise self.unwritable("its folder is gone")
        if not os.access(".", os.W_OK | os.X_OK, dir_fd=spot.folder):
            raise self.unwritable("the job may not write in that folder")
        if not spot.name or os.path.isdir(f"/proc/self/fd/{spot.folder}/{spot.name}"):
            raise self.unwritable("it is a folder")

    def _finished(self) -> _WatchedFile | None:
        return next((spot for spot in self._spots if spot.size() is not None), None)

    @property
    def finished(self) -> bool:
        """Kineto renames the file once it is whole."""
        return self._finished() is not None

    @property
    def partial_size(self) -> int | None:
        """The size of the unfinished file, which appears as the warm-up begins."""
        sizes = (spot.size(_TMP_SUFFIX) for spot in self._spots)
        return next((size for size in sizes if size is not None), None)

    def open(self) -> BinaryIO:
        try:
            return (self._finished() or self._spots[0]).open()
        except OSError as error:
            raise self.unwritable(f"it could not be read back ({error.strerror})") from None

    def has_work(self) -> bool:
        with self.open() as file:
            head = file.read(_READ_BYTES)
        return len(head) == _READ_BYTES or bool(_WORK_EVENT_PATTERN.search(head))

    def write(self, pieces: Iterable[bytes], remark: str = "") -> None:
        """Write the trace in the job's place, whole or not at all. `remark` goes in the error."""
        home, partial = self._spots[0], f".{secrets.token_hex(4)}"
        try:
            with home.open("xb", partial) as file:
                file.writelines(pieces)
            os.replace(
                home.name + partial, home.name, src_dir_fd=home.folder, dst_dir_fd=home.folder
            )
        except OSError as error:
            with suppress(OSError):
                os.unlink(home.name + partial, dir_fd=home.folder)
            raise self.unwritable(f"{error.strerror}{remark}") from None

    def bring_home(self) -> None:
        """From where PyTorch 2.14 puts a trace whose name is outside its allowed folder."""
        found = self._finished()
        if found is None or found is self._spots[0]:
            return
        with self.open() as source:
            pieces = iter(lambda: source.read(_READ_BYTES), b"")
            self.write(pieces, f"; the trace is in /tmp/{found.name}")
        found.remove("")

    def remove(self, suffixes: tuple[str, ...] = (_TMP_SUFFIX,)) -> None:
        for spot in self._spots:
            for suffix in suffixes:
                spot.remove(suffix)


@contextmanager
def open_named_output(job: ProcessHandle, path: str) -> Iterator[TraceOutput]:
    with ExitStack() as stack:
        home = (output := TraceOutput(job, path, stack))._spots[0]
        try:
            stack.enter_context(protect_existing_trace(home.folder, home.name))
        except OSError as error:
            raise output.unwritable(error.strerror or str(error)) from None
        yield output


@contextmanager
def open_temp_output(job: ProcessHandle) -> Iterator[TraceOutput]:
    """In a new private folder, under the one to which PyTorch 2.14 confines its traces."""
    parent = job.environment().get(TRACE_DIR_ENV) or "/tmp"
    name = f"gputop-trace-{secrets.token_hex(6)}"
    path = os.path.join(parent, name, "trace")
    with ExitStack() as stack:
        try:
            if re.search(r"[=#\n]|\.\.|\.json|^[^/]", parent):
                raise OSError("Kineto takes only a full path with no =, #, .. or .json in it")
            folder = stack.enter_context(job.folder(parent))
            os.mkdir(name, 0o700, dir_fd=folder)
        except OSError as error:
            facts = {"path": parent, "cause": error.strerror or error, "fix": _TEMP_OUTPUT_FIX}
            raise GputopError("kineto_unwritable", pid=job.pid, **facts) from None
        stack.callback(shutil.rmtree, f"/proc/self/fd/{folder}/{name}", ignore_errors=True)
        output = TraceOutput(job, path, stack, _TEMP_OUTPUT_FIX)
        stack.callback(output.remove, ("", _TMP_SUFFIX))
        yield output
