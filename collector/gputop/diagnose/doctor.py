"""Whether a capture would work, found out without attaching."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing

from gputop.base.text import safe_text
from gputop.errors.failure import GputopError, failure
from gputop.linux.process import Job
from gputop.model.capture import Target
from gputop.model.check import FAILED, OK, UNKNOWN, WARNING, Check
from gputop.profiler.agent import find_cupti
from gputop.profiler.agent.outcome import lasting_cost
from gputop.profiler.agent.shared_memory import Outcome, State, peek
from gputop.profiler.counters.permission import restricted
from gputop.profiler.host.stacks import find_py_spy
from gputop.profiler.inject import attach, permission, preload, ptrace
from gputop.profiler.kineto import connection, route
from gputop.profiler.kineto.address import Order

_AT_REST = re.compile(r"poll|^0?$")  # the kernel may also keep the name to itself


def _ptrace_here() -> Check:
    scope, way_out = permission.yama_scope(), "Jobs started with gputop run need none."
    if scope >= 3 or not ptrace.available():
        return Check("ptrace", WARNING, f"This machine or container forbids ptrace. {way_out}")
    if permission.may_ptrace_any():
        return Check("ptrace", OK, "You may attach to any process.")
    if scope:
        sudo = safe_text(f"sudo {permission.own_command()}")
        message = f"Yama lets only root attach (ptrace_scope is {scope}), so use: {sudo}\n{way_out}"
        return Check("ptrace", WARNING, message)
    return Check("ptrace", OK, "You may attach to your own processes.")


def machine_checks(cuda_major: int | None) -> Iterator[Check]:
    yield _ptrace_here()
    if copies := [copy for copy in find_cupti.own_copies() if copy[0] <= (cuda_major or copy[0])]:
        yield Check("CUPTI", OK, f"A job that has none gets gputop's {max(copies)[1].name}.")
    else:
        install = safe_text(find_cupti.install_command(cuda_major))
        message = f"gputop has none that fits the driver, for jobs that lack one. Run: {install}"
        yield Check("CUPTI", WARNING, message)
    if admins_only := restricted():
        refusal = failure("counters_restricted", pid=0)
        message = f"The driver lets only administrators' jobs read them. {refusal.fix}"
        yield Check("counters", WARNING, message)
    elif admins_only is False:
        yield Check("counters", OK, "The driver lets any job read them.")
    elif cuda_major:
        message = "The driver does not say who may read them. Try: gputop capture --counters"
        yield Check("counters", UNKNOWN, message)
    if find_py_spy():
        yield Check("py-spy", OK, "A stuck job is shown with its Python stack.")
    else:
        yield Check("py-spy", WARNING, "Install py-spy to see the Python stack of a stuck job.")


def _process(job: Job) -> Check:
    attach.check_uses_cuda(job)
    message = f"{job.pid} uses CUDA: {job.command()[:200]}"
    if route.is_kineto_job(job):
        message += "\nThe agent traces it, since its PyTorch is not known to be 2.14 or later."
    return Check("process", OK, message)


def _access(job: Job) -> Check:
    if header := peek(job):
        if header.state != State.IDLE:
            return Check.of("attach", failure("capture_running", pid=job.pid), WARNING)
        return Check("attach", OK, "The agent is in it already, so no ptrace is needed.")
    attach.check_borrowable(job)
    # Opening its memory takes the same leave as attaching, and touches nothing.
    with (job.proc / "mem").open("r+b", buffering=0) as memory:
        if permission.tracer_of(job) or not ptrace.available():
            raise PermissionError
        attach.check_loadable(job, memory.fileno())
    places = [job.waits_in(thread) for thread in job.driver_threads()]
    if places and not any(map(_AT_REST.search, places)):
        return Check.of("attach", failure("no_safe_thread", pid=job.pid), WARNING)
    return Check("attach", OK, "You may attach, and it has a thread to borrow.")


def _library(job: Job) -> Check:
    mappings = job.mappings()
    if header := peek(job):
        if cost := lasting_cost(header):
            return Check("its CUPTI", WARNING, cost)
        if header.state != State.IDLE:
            return Check("its CUPTI", OK, "A capture has it attached now.")
        if header.cupti_version:
            return Check("its CUPTI", OK, "An earlier capture loaded it, and it is not attached.")
    own = find_cupti.loaded_by(mappings)
    path = own.path if own else find_cupti.find_cupti(job, mappings)
    if not path:
        raise GputopError(find_cupti.missing(job))
    if release := re.search(r"libcupti\.so\.(1\d)(?:\.(\d+))?(?!\d)", path):
        major = int(release[1])
        if (major, int(release[2] or 8)) < (11, 8):
            raise GputopError("old_cupti", pid=job.pid, path=path)
        if major > (find_cupti.driver_major(mappings) or major):
            message = f"It is of CUDA {major}, which is too new for the driver."
            error = find_cupti.failed_call(job.pid, "cuptiSubscribe", 15)
            return Check("its CUPTI", FAILED, message, error)
    return Check("its CUPTI", OK, safe_text(f"It {'has loaded' if own else 'will get'} {path}"))


def _profilers(job: Job) -> Check:
    other_tool, header = preload.other_tool(job.environment()), peek(job)
    if other_tool:
        raise GputopError("profiler_busy", pid=job.pid)
    if header and header.outcome in (Outcome.PROFILER_BUSY, Outcome.YIELDED):
        return Check("profilers", WARNING, "The last capture met another profiler at work.")
    if not find_cupti.loaded_by(job.mappings()):
        return Check("profilers", OK, "It has loaded no CUPTI, so no other profiler holds one.")
    message = "None shows from outside. One that is recording is found only by a capture."
    return Check("profilers", UNKNOWN, message)


_CHECKS: dict[str, Callable[[Job], Check]] = {
    "process": _process,
    "attach": _access,
    "its CUPTI": _library,
    "profilers": _profilers,
}


def _pytorch(job: Job) -> Check:
    route.check_runs_model(job)
    route.check_traces_safely(job)
    return Check("process", OK, f"{job.pid} is traced through PyTorch: {job.command()[:200]}")


def _polls(job: Job) -> Check:
    place = route.place_of(job)
    if connection.has_station(job, place):
        with closing(connection.Line(job, place, Order(job.pids(), job.start_ticks, ""))) as asking:
            asking.open()
            if any(heard.busy and not heard.ours for heard in asking.listen(1)):
                raise GputopError("kineto_own_profiler", pid=job.pid)
        return Check("Kineto", OK, safe_text(f"A gputop answers its polls at {place}."))
    message = f"Nothing answers at {place} until a capture, so the job logs errors meanwhile. "
    return Check("Kineto", WARNING, safe_text(message + "gputop serve would answer it."))


_KINETO_CHECKS: dict[str, Callable[[Job], Check]] = {
    "process": _pytorch,
    "Kineto": _polls,
}


def process_checks(pid: int) -> Iterator[Check]:
    """Ends at a failure that leaves the rest unknowable."""
    by_kineto = route.defaults_to_kineto(Target(pid))
    for name, check in (_KINETO_CHECKS if by_kineto else _CHECKS).items():
        try:
            with permission.reaching(pid) as job:
                yield check(job)
        except GputopError as error:
            yield Check.of(name, error.failure)
            if name == "process" or not os.access(f"/proc/{pid}/root", os.R_OK):
                return
