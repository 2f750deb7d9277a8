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
from gputop.errors.failure import GputopError, ProcessState, Threads
from gputop.linux.process import Job
from gputop.linux.thread_names import AGENT_THREAD, ATTACHED_THREAD

_SPY_PATIENCE_S = 3.0
_MOST_STACK_LINES = 200
_LOOK_S = 0.1
_CROWDED_WAKINGS_PER_S = 2000


def find_py_spy() -> str | None:
    return shutil.which("py-spy") or shutil.which("py-spy", path=os.path.dirname(sys.executable))


def _is_ours(status: dict[str, str]) -> bool:
    return os.fsencode(status["Name"]) + b"\n" in (AGENT_THREAD, ATTACHED_THREAD)


def _threads(job: Job) -> tuple[Threads, ...]:
    counts: Counter[tuple[str, str, str | None]] = Counter()
    for thread in sorted(map(int, os.listdir(job.proc / "task"))):
        with suppress(OSError, KeyError):
            status, waits_in = job.status(thread), job.waits_in(thread).partition(".")[0]
            if _is_ours(status):
                continue
            name = mask_command(status["Name"]) + " (main)" * (thread == job.pid)
            state = status["State"].partition("(")[2].removesuffix(")")
            counts[name, state, None if waits_in in ("", "0") else safe_text(waits_in)] += 1
    return tuple(Threads(*key, count) for key, count in counts.items())


def _python_stack(job: Job) -> tuple[tuple[str, ...], str | None]:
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
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SPY_PATIENCE_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return (), safe_text(f"py-spy gave no stack: {error}")
    if result.returncode:
        cause = safe_text(result.stderr.strip().partition(b"\n")[0][:200])
        return (), f"py-spy gave no stack ({cause}). Try: sudo {safe_text(shlex.join(command))}"
    # The heading is the whole command line, which may have lines of its own, and then the version.
    lines = result.stdout.rpartition(b"\nPython v")[2].partition(b"\n")[2].strip().splitlines()
    return tuple(map(safe_text, lines[:_MOST_STACK_LINES])), None


def _state(pid: int) -> ProcessState | None:
    try:
        job = Job(pid, may_be_stopped=True)
        return ProcessState(pid, job.command(), _threads(job), *_python_stack(job))
    except (OSError, GputopError):
        return None


def states(pids: Sequence[int]) -> tuple[ProcessState, ...]:
    with ThreadPoolExecutor(len(pids)) as readers:
        return tuple(filter(None, readers.map(_state, pids)))


def _wakings(job: Job) -> tuple[int, bool]:
    """How often its threads have woken, and whether the agent's is running."""
    total, agent_runs = 0, False
    for thread in map(int, os.listdir(job.proc / "task")):
        with suppress(OSError, KeyError):
            status = job.status(thread)
            total += int(status["voluntary_ctxt_switches"])
            agent_runs |= _is_ours(status) and status["State"].startswith("R")
    return total, agent_runs


def crowds_out_cupti(pid: int) -> bool:
    """Whether a slow attach waits behind threads that keep handing the driver's lock around.

    When it waits for the GPU instead, the agent's thread spins.
    """
    try:
        before, ran = _wakings(job := Job(pid))
        time.sleep(_LOOK_S)
        after, runs = _wakings(job)
    except (OSError, GputopError):
        return False
    return not (ran and runs) and after - before > _CROWDED_WAKINGS_PER_S * _LOOK_S
