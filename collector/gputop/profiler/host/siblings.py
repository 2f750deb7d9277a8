"""Finds the other GPU processes of a job: a launcher's children, and a rank's siblings."""

import logging
from collections.abc import Iterable, Iterator

import psutil

from gputop.base.suppress import log_errors
from gputop.errors.failure import GputopError, ProcessState
from gputop.linux.process import ProcessHandle

logger = logging.getLogger(__name__)

MAX_RANKS = 16


def _filter_gpu_processes(processes: Iterable[psutil.Process]) -> Iterator[ProcessState]:
    for process in sorted(processes, key=lambda process: process.pid):
        with log_errors(logger, f"inspect process {process.pid}", OSError, GputopError):
            job = ProcessHandle(process.pid, may_be_stopped=True)
            if job.has_context():
                yield ProcessState(job.pid, job.command())


def find_gpu_children(job: ProcessHandle) -> tuple[ProcessState, ...]:
    """Return the descendants that have a CUDA context."""
    with log_errors(logger, f"list the children of {job.pid}", psutil.Error):
        return tuple(_filter_gpu_processes(psutil.Process(job.pid).children(recursive=True)))
    return ()


def sibling_ranks(job: ProcessHandle) -> list[int]:
    """Return the pids of the GPU processes that have the same parent and the same user."""
    with log_errors(logger, f"list the siblings of {job.pid}", psutil.Error):
        own = psutil.Process(job.pid)
        others = psutil.Process(own.ppid()).children()
        others = [p for p in others if p.pid != job.pid and p.uids() == own.uids()]
        return [state.pid for state in _filter_gpu_processes(others)][: MAX_RANKS - 1]
    return []
