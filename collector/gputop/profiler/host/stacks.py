"""Reads what a process's threads are doing, without stopping any of them."""

import logging
import os
import shlex
import time
from collections import Counter

from gputop.base.masking import mask_command
from gputop.base.suppress import log_errors
from gputop.base.text import safe_text
from gputop.errors.failure import GputopError, ProcessState, ThreadGroup
from gputop.linux.process import ProcessHandle
from gputop.linux.procfs import AGENT_THREAD_NAME, ATTACHED_THREAD_NAME
from gputop.linux.threads import read_wchan
from gputop.profiler.host import py_spy

logger = logging.getLogger(__name__)

_MAX_STACK_LINES = 200
_SAMPLE_INTERVAL_S = 0.1
_CONTENDED_WAKEUPS_PER_S = 2000


def _read_python_stack(process: ProcessHandle) -> tuple[list[str], str | None]:
    """Return the lines of the Python threads' stacks, and a note if they could not be read."""
    if not py_spy.runs_python(process):
        return [], None
    try:
        threads = py_spy.dump_threads(process.pid)
    except py_spy.PySpyError as error:
        if not (program := py_spy.find_py_spy()):
            return [], str(error)
        command = shlex.join([program, "dump", "--nonblocking", "--pid", str(process.pid)])
        return [], f"py-spy gave no stack ({error}). Try: sudo {safe_text(command)}"
    return [safe_text(line) for thread in threads for line in thread.format_lines()], None


def _list_threads(process: ProcessHandle) -> list[int]:
    return sorted(map(int, os.listdir(process.proc / "task")))


def _is_agent_thread(status: dict[str, str]) -> bool:
    return os.fsencode(status["Name"]) + b"\n" in (AGENT_THREAD_NAME, ATTACHED_THREAD_NAME)


def _summarize_threads(process: ProcessHandle) -> tuple[ThreadGroup, ...]:
    counts: Counter[tuple[str, str, str | None]] = Counter()
    for thread in _list_threads(process):
        with log_errors(logger, "read a thread's state", OSError, KeyError):
            status = process.status(thread)
            waits_in = read_wchan(process.pid, thread)
            if _is_agent_thread(status):
                continue
            name = mask_command(status["Name"]) + (" (main)" if thread == process.pid else "")
            state = status["State"].partition("(")[2].removesuffix(")")
            counts[name, state, safe_text(waits_in) or None] += 1
    return tuple(ThreadGroup(*key, count) for key, count in counts.items())


def read_process_state(pid: int) -> ProcessState | None:
    """Return a process's state with its Python stacks, or None if it cannot be read."""
    with log_errors(logger, f"read the state of process {pid}", OSError, GputopError):
        process = ProcessHandle(pid, allow_stopped=True)
        command = process.command()
        groups = _summarize_threads(process)
        lines, note = _read_python_stack(process)
        return ProcessState(pid, command, groups, tuple(lines[:_MAX_STACK_LINES]), note)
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
