"""What a process's threads are doing, read without stopping any of them."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from gputop.base.masking import mask_command
from gputop.base.text import safe_text
from gputop.errors.failure import GputopError, ProcessState, ThreadGroup
from gputop.linux.process import ProcessHandle
from gputop.linux.thread_names import AGENT_THREAD_NAME, ATTACHED_THREAD_NAME

_PY_SPY_TIMEOUT_S = 3.0
_MAX_STACK_LINES = 200
_SAMPLE_INTERVAL_S = 0.1
_CONTENDED_WAKEUPS_PER_S = 2000


def find_py_spy() -> str | None:
    return shutil.which("py-spy") or shutil.which("py-spy", path=os.path.dirname(sys.executable))


def _is_agent_thread(status: dict[str, str]) -> bool:
    return os.fsencode(status["Name"]) + b"\n" in (AGENT_THREAD_NAME, ATTACHED_THREAD_NAME)


def _summarize_threads(job: ProcessHandle) -> tuple[ThreadGroup, ...]:
    counts: Counter[tuple[str, str, str | None]] = Counter()
    for thread in sorted(map(int, os.listdir(job.proc / "task"))):
        with suppress(OSError, KeyError):
            status, waits_in = job.status(thread), job.waits_in(thread).partition(".")[0]
            if _is_agent_thread(status):
                continue
            name = mask_command(status["Name"]) + " (main)" * (thread == job.pid)
            state = status["State"].partition("(")[2].removesuffix(")")
            counts[name, state, None if waits_in in ("", "0") else safe_text(waits_in)] += 1
    return tuple(ThreadGroup(*key, count) for key, count in counts.items())


def _read_python_stack(job: ProcessHandle) -> tuple[tuple[str, ...], str | None]:
    """The stack, or why there is none."""
    with suppress(OSError):
        if not any("python" in mapping.name for mapping in job.mappings()):
            return (), None
    spy = find_py_spy()
    if not spy:
        return (), f"For its Python stack: {shlex.quote(sys.executable)} -m pip install py-spy"
    command = [spy, "dump", "--nonblocking", "--pid", str(job.pid)]
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PY_SPY_TIMEOUT_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return (), safe_text(f"py-spy gave no stack: {error}")
    if result.returncode:
        cause = safe_text(result.stderr.strip().partition(b"\n")[0][:200])
        return (), f"py-spy gave no stack ({cause}). Try: sudo {safe_text(shlex.join(command))}"
    # The heading is the whole command line, which may have lines of its own, and then the version.
    lines = result.stdout.rpartition(b"\nPython v")[2].partition(b"\n")[2].strip().splitlines()
    return tuple(map(safe_text, lines[:_MAX_STACK_LINES])), None


def _read_process_state(pid: int) -> ProcessState | None:
    try:
        job = ProcessHandle(pid, may_be_stopped=True)
        return ProcessState(pid, job.command(), _summarize_threads(job), *_read_python_stack(job))
    except (OSError, GputopError):
        return None


def read_process_states(pids: Sequence[int]) -> tuple[ProcessState, ...]:
    with ThreadPoolExecutor(len(pids)) as readers:
        return tuple(filter(None, readers.map(_read_process_state, pids)))


def _count_wakeups(job: ProcessHandle) -> tuple[int, bool]:
    """How often its threads have woken, and whether the agent's is running."""
    total, agent_runs = 0, False
    for thread in map(int, os.listdir(job.proc / "task")):
        with suppress(OSError, KeyError):
            status = job.status(thread)
            total += int(status["voluntary_ctxt_switches"])
            agent_runs |= _is_agent_thread(status) and status["State"].startswith("R")
    return total, agent_runs


def attach_is_starved(pid: int) -> bool:
    """Whether a slow attach waits behind threads that keep handing the driver's lock around.

    When it waits for the GPU instead, the agent's thread spins.
    """
    try:
        before, ran = _count_wakeups(job := ProcessHandle(pid))
        time.sleep(_SAMPLE_INTERVAL_S)
        after, runs = _count_wakeups(job)
    except (OSError, GputopError):
        return False
    return not (ran and runs) and after - before > _CONTENDED_WAKEUPS_PER_S * _SAMPLE_INTERVAL_S
