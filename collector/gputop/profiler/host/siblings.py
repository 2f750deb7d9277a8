"""The other processes of a job: a launcher's workers, and a worker's fellow ranks."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import psutil

from gputop.errors.failure import GputopError, ProcessState
from gputop.linux.process import Job

MOST_RANKS = 16


def _on_a_gpu(processes: Iterable[psutil.Process]) -> Iterator[ProcessState]:
    for process in sorted(processes, key=lambda process: process.pid):
        with suppress(OSError, GputopError):
            job = Job(process.pid, may_be_stopped=True)
            if job.has_context():
                yield ProcessState(job.pid, job.command())


def gpu_children(job: Job) -> tuple[ProcessState, ...]:
    try:
        return tuple(_on_a_gpu(psutil.Process(job.pid).children(recursive=True)))
    except psutil.Error:
        return ()


def fellow_ranks(job: Job) -> list[int]:
    """The GPU processes that have the same parent and the same user."""
    try:
        own = psutil.Process(job.pid)
        others = psutil.Process(own.ppid()).children()
        others = [p for p in others if p.pid != job.pid and p.uids() == own.uids()]
    except psutil.Error:
        return []
    return [state.pid for state in _on_a_gpu(others)][: MOST_RANKS - 1]
