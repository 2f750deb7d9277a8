"""Finds the other GPU processes of a job: a launcher's children, and a rank's siblings."""

import logging
from collections.abc import Iterable, Iterator

from gputop.base.suppress import log_errors
from gputop.errors.failure import GputopError, ProcessState
from gputop.linux import procfs
from gputop.linux.process import ProcessHandle

logger = logging.getLogger(__name__)

MAX_RANKS = 16


def _filter_gpu_processes(pids: Iterable[int]) -> Iterator[ProcessState]:
    for pid in sorted(pids):
        with log_errors(logger, f"inspect process {pid}", OSError, GputopError):
            job = ProcessHandle(pid, allow_stopped=True)
            if job.has_cuda_context():
                yield ProcessState(job.pid, job.command())


def find_gpu_children(job: ProcessHandle) -> tuple[ProcessState, ...]:
    """Return the descendants that have a CUDA context."""
    return tuple(_filter_gpu_processes(procfs.read_descendant_pids(job.pid)))


def sibling_ranks(job: ProcessHandle) -> list[int]:
    """Return the pids of the GPU processes that have the same parent and the same user."""
    parent = procfs.read_parent_pid(job.pid)
    uids = procfs.read_uids(job.pid)[:3]  # real, effective and saved
    if not (parent and uids):
        return []
    others = [pid for pid in procfs.read_child_pids(parent) if pid != job.pid]
    others = [pid for pid in others if procfs.read_uids(pid)[:3] == uids]
    return [state.pid for state in _filter_gpu_processes(others)][: MAX_RANKS - 1]
