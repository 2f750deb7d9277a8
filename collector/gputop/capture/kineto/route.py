"""Which jobs take the Kineto route, and where they poll."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from gputop.capture.attach import check_uses_cuda
from gputop.capture.job import Job
from gputop.capture.kineto.line import unheard
from gputop.capture.kineto.place import Place
from gputop.model import pytorch
from gputop.model.capture import Target
from gputop.model.failure import Failure, GputopError, failure

_VERSION = re.compile(rb"__version__ = .(\d+)\.(\d+)(\.0a|\.0\.dev)?")


def is_kineto_job(target: Target, starting_too: bool = True) -> bool:
    """Even before its first poll. A cluster may set the variable for other programs too."""
    with suppress(OSError, GputopError):
        job = Job(target.pid, target.start_ticks)
        if pytorch.client_socket(job.pid, pytorch.client_sockets(job.pid)):
            return True
        return pytorch.USE_DAEMON in job.environment() and (
            (starting_too and not job.has_context())
            or any(m.name.startswith("libtorch") for m in job.mappings())
        )
    return False


def holds_cupti(pid: int) -> Failure:
    """CUPTI itself would let the agent in: with that variable, Kineto records without subscribing.
    Taking its records while it does so empties its profile, and aborts the job at exit."""
    return replace(
        failure("profiler_busy", pid=pid),
        message=f"Process {pid} was started with KINETO_USE_DAEMON, so PyTorch holds CUPTI, which "
        "serves one tool at a time. The agent, live kernels and counters cannot work in it.",
        fix=f"Take a capture, which goes through PyTorch: gputop capture {pid}\n"
        "Or start the job without that variable.",
    )


class Risks(NamedTuple):
    """What an on-demand trace can do to a job whose PyTorch is known to be old."""

    # Before 2.12 the thread that the trace starts lives on, takes the job's own profiles for its
    # own, and crashes (pytorch/kineto#1327).
    fragile: bool = False
    # Before 2.14 the trace's end frees the queues that the job's threads may still be recording
    # into (pytorch/pytorch#185741).
    stops_unsafely: bool = False


def risks_of(job: Job) -> Risks:
    """A release's previews count as older than it."""
    with suppress(OSError):
        for library in {Path(m.path) for m in job.mappings() if m.name == "libtorch_cpu.so"}:
            file = job.inside(job.resolve(str(library.parent.parent / "version.py")))
            with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as version:
                if found := _VERSION.search(version.read(4096) or b""):
                    release = int(found[1]), int(found[2]), not found[3]
                    return Risks(release < (2, 12, True), release < (2, 14, True))
    return Risks()


def is_fragile(job: Job) -> bool:
    return risks_of(job).fragile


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
