"""Decides which jobs take the Kineto route, and finds where they poll."""

import logging

from gputop.base.suppress import log_errors
from gputop.errors.failure import GputopError
from gputop.errors.warnings import KINETO_PROFILER_RISK, KINETO_STOP_RISK
from gputop.linux import procfs, pytorch
from gputop.linux.process import ProcessHandle
from gputop.model.capture import CaptureTarget
from gputop.profiler.inject.attach import check_uses_cuda
from gputop.profiler.kineto.address import KinetoAddress
from gputop.profiler.kineto.client.connection import not_polling_error

logger = logging.getLogger(__name__)


def is_kineto_job(job: ProcessHandle) -> bool:
    """Return whether the job polls, or will. A cluster may set the variable for any program."""
    if pytorch.find_client_socket(job.pid, pytorch.list_client_sockets(job.pid)):
        return True
    return pytorch.USE_DAEMON_ENV in job.environment() and (
        not job.has_cuda_context() or pytorch.is_loaded(job.pid)
    )


def needs_agent(job: ProcessHandle) -> bool:
    """Return whether a job's own trace could crash it, and the agent can serve in its place."""
    return job.has_cuda_context() and not pytorch.is_safe_to_trace(pytorch.read_version(job.pid))


def defaults_to_kineto(target: CaptureTarget) -> bool:
    """Return whether a plain capture goes to PyTorch. That still refuses an unsafe release."""
    with log_errors(logger, f"choose a route for {target.pid}", OSError, GputopError):
        job = ProcessHandle(target.pid, target.start_ticks)
        return is_kineto_job(job) and not needs_agent(job)
    return False


def check_traces_safely(job: ProcessHandle, wanted: str | None = None) -> None:
    """Raise unless its PyTorch is known to survive a trace. `wanted` is what only Kineto has."""
    version = pytorch.read_version(job.pid)
    if pytorch.is_safe_to_trace(version):
        return
    if job.has_cuda_context():
        instead = f"Without {wanted}, the" if wanted else "The"
        instead += f" agent traces its kernels safely: gputop capture {job.pid}"
    else:
        instead = "gputop's agent is safe with any PyTorch, but needs a job that uses CUDA."
    release = f"PyTorch {version}" if version else "a PyTorch of unknown version"
    raise GputopError("kineto_unsafe_stop", pid=job.pid, release=release, instead=instead)


def trace_risks(job: ProcessHandle) -> tuple[str, ...]:
    """List what a trace that was insisted on can do to the job."""
    version = pytorch.read_version(job.pid)
    if pytorch.is_safe_to_trace(version):
        return ()
    # Before 2.12 the trace's thread lives on, and takes the job's own profiles for its own
    # (pytorch/kineto#1327).
    if pytorch.is_at_least(version, (2, 12)):
        return (KINETO_STOP_RISK,)
    return KINETO_STOP_RISK, KINETO_PROFILER_RISK


def find_poll_address(job: ProcessHandle) -> KinetoAddress:
    """Return where the job polls. Raises if it cannot be polling."""
    environment = job.environment()
    sockets = pytorch.list_client_sockets(job.pid)
    if socket := pytorch.find_client_socket(job.pid, sockets):
        if pytorch.is_forked(job.pid, socket):
            parent = procfs.read_parent_pid(job.pid)
            fix = f"Capture its parent: gputop capture {parent}\nOr start it by spawn, not by fork."
            raise not_polling_error(job, "it was forked after PyTorch was imported", fix)
        return KinetoAddress(sockets[socket])
    if pytorch.USE_DAEMON_ENV not in environment:
        raise GputopError("kineto_off", pid=job.pid)
    return KinetoAddress(environment.get(pytorch.SOCKET_DIR_ENV, ""))


def check_runs_model(job: ProcessHandle) -> None:
    """Raise for a launcher or a data loader's worker, naming the processes to capture instead."""
    role = pytorch.helper_role(job.pid)
    if role is None:
        return
    others = [procfs.read_parent_pid(job.pid)]
    if role == pytorch.LAUNCHER_ROLE:
        others = [p for p in procfs.read_child_pids(job.pid) if pytorch.helper_role(p) is None]
        if any(map(pytorch.uses_gpu, others)):
            with log_errors(logger, f"inspect the launcher {job.pid}", OSError):
                check_uses_cuda(job)
    pids = " ".join(map(str, others)) or "PID"
    raise GputopError("kineto_no_model", pid=job.pid, role=role, pids=pids)
