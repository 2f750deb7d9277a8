"""Which jobs take the Kineto route, and where they poll."""

from contextlib import suppress

from gputop.errors.failure import GputopError
from gputop.linux import pytorch
from gputop.linux.process import Job
from gputop.model.capture import PROFILER_RISK, STOP_RISK, Target
from gputop.profiler.inject.attach import check_uses_cuda
from gputop.profiler.kineto.address import Place
from gputop.profiler.kineto.connection import unheard


def is_kineto_job(job: Job) -> bool:
    """Even before its first poll. A cluster may set the variable for other programs too."""
    if pytorch.client_socket(job.pid, pytorch.client_sockets(job.pid)):
        return True
    return pytorch.USE_DAEMON in job.environment() and (
        not job.has_context() or pytorch.is_loaded(job.pid)
    )


def needs_agent(job: Job) -> bool:
    """Say whether a job's own trace could crash it, and the agent can serve in its place."""
    return job.has_context() and not pytorch.traces_safely(pytorch.version_of(job.pid))


def defaults_to_kineto(target: Target) -> bool:
    """Say whether a plain capture goes to PyTorch. That route still refuses an unsafe release."""
    with suppress(OSError, GputopError):
        job = Job(target.pid, target.start_ticks)
        return is_kineto_job(job) and not needs_agent(job)
    return False


def check_traces_safely(job: Job, wanted: str | None = None) -> None:
    """Raise unless its PyTorch is known to survive a trace. `wanted` is what only Kineto has."""
    version = pytorch.version_of(job.pid)
    if pytorch.traces_safely(version):
        return
    if job.has_context():
        instead = f"Without {wanted}, the" if wanted else "The"
        instead += f" agent traces its kernels safely: gputop capture {job.pid}"
    else:
        instead = "gputop's agent is safe with any PyTorch, but needs a job that uses CUDA."
    release = f"PyTorch {version}" if version else "a PyTorch of unknown version"
    raise GputopError("kineto_unsafe_stop", pid=job.pid, release=release, instead=instead)


def risks_of(job: Job) -> tuple[str, ...]:
    """List what a trace that was insisted on can do to the job."""
    version = pytorch.version_of(job.pid)
    if pytorch.traces_safely(version):
        return ()
    # Before 2.12 the trace's thread lives on, and takes the job's own profiles for its own
    # (pytorch/kineto#1327).
    return (STOP_RISK,) if pytorch.is_at_least(version, (2, 12)) else (STOP_RISK, PROFILER_RISK)


def place_of(job: Job) -> Place:
    """Raises if it cannot be polling."""
    environment, sockets = job.environment(), pytorch.client_sockets(job.pid)
    if socket := pytorch.client_socket(job.pid, sockets):
        if pytorch.is_forked(job.pid, socket):
            parent = pytorch.parent_of(job.pid)
            fix = f"Capture its parent: gputop capture {parent}\nOr start it by spawn, not by fork."
            raise unheard(job, "it was forked after PyTorch was imported", fix)
        return Place(sockets[socket])
    if pytorch.USE_DAEMON not in environment:
        raise GputopError("kineto_off", pid=job.pid)
    return Place(environment.get(pytorch.SOCKET_DIR, ""))


def check_runs_model(job: Job) -> None:
    role = pytorch.side_role(job.pid)
    if role is None:
        return
    others = [pytorch.parent_of(job.pid)]
    if role == pytorch.LAUNCHER:
        others = [pid for pid in pytorch.children_of(job.pid) if pytorch.side_role(pid) is None]
        if any(map(pytorch.uses_gpu, others)):
            with suppress(OSError):
                check_uses_cuda(job)
    pids = " ".join(map(str, others)) or "PID"
    raise GputopError("kineto_no_model", pid=job.pid, role=role, pids=pids)
