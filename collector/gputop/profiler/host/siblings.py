"""The other processes of a job: a launcher's workers, and a worker's fellow ranks."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import psutil

from gputop.errors.failure import GputopError, ProcessState
from gputop.linux.process import ProcessHandle

MAX_RANKS = 16


def _filter_gpu_processes(processes: Iterable[psutil.Process]) -> Iterator[ProcessState]:
    for process in sorted(processes, key=lambda process: process.pid):
        with suppress(OSError, GputopError):
            job = ProcessHandle(process.pid, may_be_stopped=True)
            if job.has_context():
                yield ProcessState(job.pid, job.command())


def find_gpu_children(job: ProcessHandle) -> tuple[ProcessState, ...]:
    try:
        return tuple(_filter_gpu_processes(psutil.Process(job.pid).children(recursive=True)))
    except psutil.Error:
        return ()


def sibling_ranks(job: ProcessHandle) -> list[int]:
    """The GPU processes that have the same parent and the same user."""
    try:
        own = psutil.Process(job.pid)
        others = psutil.Process(own.ppid()).children()
        others = [p for p in others if p.pid != job.pid and p.uids() == own.uids()]
    except psutil.Error:
        return []
    return [state.pid for state in _filter_gpu_processes(others)][: MAX_RANKS - 1]
