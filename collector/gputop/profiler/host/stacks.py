"""Reads what a process's threads are doing, without stopping any of them."""

import logging
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator

import msgspec

from gputop.base.masking import mask_command
from gputop.base.suppress import log_errors
from gputop.base.text import safe_text
from gputop.errors.failure import GputopError, ProcessState, ThreadGroup
from gputop.linux.process import ProcessHandle
from gputop.linux.procfs import AGENT_THREAD_NAME, ATTACHED_THREAD_NAME
from gputop.model.diagnosis import ThreadStack
from gputop.model.stacks import Frame

logger = logging.getLogger(__name__)

PY_SPY_TIMEOUT_S = 3.0
_MAX_STACK_LINES = 200
_SAMPLE_INTERVAL_S = 0.1
_CONTENDED_WAKEUPS_PER_S = 2000


class _SpyFrame(msgspec.Struct):
    name: str
    filename: str
    line: int
    short_filename: str | None = None


class _SpyThread(msgspec.Struct):
    """One item of `py-spy dump --json`."""

    thread_id: int
    active: bool
    owns_gil: bool
    frames: list[_SpyFrame]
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

    def to_stack(self, pid: int) -> ThreadStack:
        frames = tuple(
            Frame(safe_text(frame.name), safe_text(frame.filename), frame.line or None)
            for frame in self.frames[:_MAX_STACK_LINES]
        )
        name = self.thread_name and safe_text(self.thread_name)
        return ThreadStack(pid, self.os_thread_id, name, frames)


def find_py_spy() -> str | None:
    return shutil.which("py-spy") or shutil.which("py-spy", path=os.path.dirname(sys.executable))


def _run_py_spy(process: ProcessHandle) -> tuple[list[_SpyThread], str | None]:
    """Return the Python threads, the oldest first, and a note if they could not be read."""
    with log_errors(logger, "read the process's mappings", OSError):
        if not any("python" in mapping.name for mapping in process.mappings()):
            return [], None
    program = find_py_spy()
    if not program:
        return [], f"For its Python stack: {shlex.quote(sys.executable)} -m pip install py-spy"
    command = [program, "dump", "--nonblocking", "--pid", str(process.pid)]
    try:
        result = subprocess.run(
            [*command, "--json"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PY_SPY_TIMEOUT_S,
        )
        if result.returncode == 0:
            return msgspec.json.decode(result.stdout, type=list[_SpyThread])[::-1], None
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        return [], safe_text(f"py-spy gave no stack: {error}")
    cause = safe_text(result.stderr.strip().partition(b"\n")[0][:200])
    return [], f"py-spy gave no stack ({cause}). Try: sudo {safe_text(shlex.join(command))}"


def _list_threads(process: ProcessHandle) -> list[int]:
    return sorted(map(int, os.listdir(process.proc / "task")))


def _is_agent_thread(status: dict[str, str]) -> bool:
    return os.fsencode(status["Name"]) + b"\n" in (AGENT_THREAD_NAME, ATTACHED_THREAD_NAME)


def _summarize_threads(process: ProcessHandle) -> tuple[ThreadGroup, ...]:
    counts: Counter[tuple[str, str, str | None]] = Counter()
    for thread in _list_threads(process):
        with log_errors(logger, "read a thread's state", OSError, KeyError):
            status = process.status(thread)
            waits_in = process.read_wchan(thread).partition(".")[0]
            if _is_agent_thread(status):
                continue
            name = mask_command(status["Name"]) + (" (main)" if thread == process.pid else "")
            state = status["State"].partition("(")[2].removesuffix(")")
            counts[name, state, None if waits_in in ("", "0") else safe_text(waits_in)] += 1
    return tuple(ThreadGroup(*key, count) for key, count in counts.items())


def read_process_state(pid: int) -> tuple[ProcessState, list[ThreadStack]] | None:
    """Return a process's state and its Python stacks, or None if it cannot be read."""
    with log_errors(logger, f"read the state of process {pid}", OSError, GputopError):
        process = ProcessHandle(pid, allow_stopped=True)
        command = process.command()
        groups = _summarize_threads(process)
        threads, note = _run_py_spy(process)
        lines = [safe_text(line) for thread in threads for line in thread.format_lines()]
        state = ProcessState(pid, command, groups, tuple(lines[:_MAX_STACK_LINES]), note)
        return state, [thread.to_stack(pid) for thread in threads[:_MAX_STACK_LINES]]
    return None


def _count_wakeups(process: ProcessHandle) -> tuple[int, bool]:
    """Return how often its threads have woken, and whether the agent's thread is running."""
    total, agent_runs = 0, False
    for thread in _list_threads(process):
        with log_errors(logger, "read a thread's status", OSError, KeyError):
            status = process.status(thread)
            total += int(status["voluntary_ctxt_switches"])
            agent_runs |= _is_agent_thread(status) and status["State"].startswith("R")
    return total, agent_runs


def attach_is_starved(pid: int) -> bool:
    """Return whether a slow attach waits behind threads that keep passing the driver's lock around.

    When it waits for the GPU instead, the agent's thread spins.
    """
    with log_errors(logger, f"count the wake-ups of process {pid}", OSError, GputopError):
        process = ProcessHandle(pid)
        before, agent_ran = _count_wakeups(process)
        time.sleep(_SAMPLE_INTERVAL_S)
        after, agent_runs = _count_wakeups(process)
        is_contended = after - before > _CONTENDED_WAKEUPS_PER_S * _SAMPLE_INTERVAL_S
        return is_contended and not (agent_ran and agent_runs)
    return False
