"""Reads Python stacks with py-spy. It only reads memory, so the job is never stopped."""

import logging
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from gputop.base.suppress import log_errors
from gputop.base.text import safe_text
from gputop.linux.process import ProcessHandle
from gputop.model.stacks import Frame, Stack

logger = logging.getLogger(__name__)

PY_SPY_TIMEOUT_S = 3.0
MAX_FRAMES = 200
_SAMPLES_PER_S = 50
_MAX_RECORDING_BYTES = 64 << 20
_THREAD_TITLE = re.compile(r'Thread (?:([0-9]+)|\w+) "(.*)"', re.DOTALL)


class PySpyError(Exception):
    """Why there is no stack."""

    @property
    def is_refusal(self) -> bool:
        return "permission denied" in str(self).lower() or "not permitted" in str(self)


class _DumpedFrame(msgspec.Struct):
    name: str
    filename: str
    line: int
    short_filename: str | None = None


class DumpedThread(msgspec.Struct):
    """One item of `py-spy dump --json`."""

    thread_id: int
    active: bool
    owns_gil: bool
    frames: list[_DumpedFrame]
    os_thread_id: int | None = None
    thread_name: str | None = None

    def format_lines(self) -> Iterator[str]:
        """Yield the stack as py-spy itself prints it."""
        status = "idle"
        if self.active:
            status = "active+gil" if self.owns_gil else "active"
        name = f': "{self.thread_name}"' if self.thread_name else ""
        yield f"Thread {self.os_thread_id or f'0x{self.thread_id:X}'} ({status}){name}"
        for frame in self.frames:
            line = f":{frame.line}" if frame.line else ""
            yield f"    {frame.name} ({frame.short_filename or frame.filename}{line})"

    def to_stack(self) -> Stack:
        return tuple(_make_frame(f.name, f.filename, f.line) for f in self.frames[:MAX_FRAMES])


class _RecordedFrame(msgspec.Struct):
    name: str
    file: str | None = None
    line: int | None = None


class _RecordedThread(msgspec.Struct):
    name: str
    samples: list[tuple[int, ...]]  # each from the outermost frame


class _SharedFrames(msgspec.Struct):
    frames: list[_RecordedFrame]


class _Recording(msgspec.Struct):
    """What `py-spy record --format speedscope` writes."""

    profiles: list[_RecordedThread]
    shared: _SharedFrames


class SampledThread(NamedTuple):
    """The stacks in which one Python thread was seen."""

    id: int | None  # the kernel's, as the process sees it; unknown before Python 3.11
    name: str | None
    stacks: Counter[Stack]


def _make_frame(function: str, file: str, line: int | None) -> Frame:
    known_line = line if line and 0 < line < 1 << 31 else None
    return Frame(safe_text(function)[:512], safe_text(file)[-512:], known_line)


def find_py_spy() -> str | None:
    """Find py-spy on PATH, or where pip put it beside gputop."""
    folders = os.pathsep.join((os.path.dirname(sys.executable), f"{site.getuserbase()}/bin"))
    return shutil.which("py-spy") or shutil.which("py-spy", path=folders)


def runs_python(process: ProcessHandle) -> bool:
    """Return False if a process surely has no Python. It blocks while the process is stuck."""
    with log_errors(logger, "read the process's mappings", OSError):
        return any("python" in mapping.name for mapping in process.mappings())
    return True


def _run(action: str, pid: int, *flags: str, pass_fds: tuple[int, ...] = ()) -> bytes:
    if not (program := find_py_spy()):
        install = f"{shlex.quote(sys.executable)} -m pip install py-spy"
        raise PySpyError(f"py-spy is missing. Run: {install}")
    try:
        result = subprocess.run(
            [program, action, "--nonblocking", "--pid", str(pid), *flags],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PY_SPY_TIMEOUT_S,
            pass_fds=pass_fds,
        )
    except subprocess.TimeoutExpired:
        raise PySpyError(f"no answer in {PY_SPY_TIMEOUT_S:.0f} s") from None
    except OSError as error:
        raise PySpyError(error.strerror) from None
    if result.returncode:
        raise PySpyError(safe_text(result.stderr.strip().partition(b"\n")[0][:200]))
    return result.stdout


def dump_threads(pid: int) -> list[DumpedThread]:
    """Return each Python thread's stack, the oldest thread first. Raises PySpyError."""
    try:
        return msgspec.json.decode(_run("dump", pid, "--json"), type=list[DumpedThread])[::-1]
    except ValueError as error:
        raise PySpyError(safe_text(str(error))) from None


def sample_threads(pid: int) -> list[SampledThread]:
    """Sample each Python thread's stack for about a second. Raises PySpyError."""
    with open(os.memfd_create("py-spy"), "rb") as output:
        flags = "--idle", "--duration=1", f"--rate={_SAMPLES_PER_S}", "--full-filenames"
        target = "--format=speedscope", f"--output=/proc/self/fd/{output.fileno()}"
        _run("record", pid, *flags, *target, pass_fds=(output.fileno(),))
        content = output.read(_MAX_RECORDING_BYTES)
    try:
        recording = msgspec.json.decode(content, type=_Recording)
        frames = [_make_frame(f.name, f.file or "", f.line) for f in recording.shared.frames]
        return [_to_sampled_thread(thread, frames) for thread in recording.profiles]
    except (ValueError, IndexError) as error:
        raise PySpyError(safe_text(str(error))) from None


def _to_sampled_thread(thread: _RecordedThread, frames: list[Frame]) -> SampledThread:
    stacks: Counter[Stack] = Counter()
    for indexes, count in Counter(thread.samples).items():
        stacks[tuple(frames[index] for index in indexes[::-1][:MAX_FRAMES])] += count
    title = _THREAD_TITLE.fullmatch(thread.name)
    thread_id = int(title[1]) if title and title[1] else None
    return SampledThread(thread_id, safe_text(title[2])[:80] or None if title else None, stacks)
