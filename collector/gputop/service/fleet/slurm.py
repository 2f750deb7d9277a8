"""Asks Slurm where a job runs."""

import asyncio
import os
import re
from contextlib import suppress
from typing import NamedTuple

from gputop.model.failure import GputopError
from gputop.model.hostlist import MOST_HOSTS, expand
from gputop.model.text import safe_text

_PATIENCE_S = 30.0
_ENDING = re.compile("COMPLET|CANCELLED|FAIL|TIMEOUT|OUT_OF_MEMORY|PREEMPTED|DEADLINE")


class Task(NamedTuple):
    """A job, an element of an array or a component of a heterogeneous job."""

    id: str  # as its processes know it
    name: str  # as in 81234_7
    state: str
    nodes: list[str]  # none unless it is running


def _task(line: str) -> Task:
    number, name, state, nodes, reason = line.split("|", 4)
    if not (number.isascii() and number.isdecimal()):
        raise ValueError(f"{number[:80]!r} is not a job's id")
    why = state.lower() + f" ({reason})" * (reason != "None")
    return Task(number, safe_text(name), safe_text(why), expand(nodes) * (state == "RUNNING"))


async def _squeue(job: str) -> str:
    # SQUEUE_STATES and the like would filter the answer.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
    pipe, none = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    try:
        squeue = await asyncio.create_subprocess_exec(
            *("squeue", "--noheader", "--all", f"--jobs={job}", "--format=%A|%i|%T|%N|%r"),
            stdin=none, stdout=pipe, stderr=pipe, env=environment,
        )  # fmt: skip
    except OSError as error:
        raise GputopError("program_missing", program="squeue", cause=error.strerror) from None
    try:
        listed, complaints = await asyncio.wait_for(squeue.communicate(), _PATIENCE_S)
    except asyncio.TimeoutError:
        raise GputopError("slurm_failed", cause=f"no answer in {_PATIENCE_S:.0f} s") from None
    finally:
        with suppress(ProcessLookupError):
            squeue.kill()
        await squeue.wait()
    if squeue.returncode and b"Invalid job id" not in complaints:
        last = complaints.decode(errors="replace").strip().rpartition("\n")[2]
        raise GputopError("slurm_failed", cause=last[:300] or f"status {squeue.returncode}")
    return listed.decode(errors="replace")


async def tasks_of(job: str) -> list[Task]:
    """Those that have not ended, of which there is at least one. Raises GputopError."""
    try:
        tasks = [_task(line) for line in (await _squeue(job)).splitlines() if "|" in line]
        if sum(len(task.nodes) for task in tasks) > MOST_HOSTS:
            raise ValueError(f"the job is on over {MOST_HOSTS:,} nodes; name one of its tasks")
    except ValueError as error:
        raise GputopError("slurm_failed", cause=error) from None
    if not (tasks := [task for task in tasks if not _ENDING.search(task.state.upper().split()[0])]):
        raise GputopError("no_such_job", job=job)
    return tasks
