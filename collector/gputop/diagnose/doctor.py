"""Whether a capture would work, found out without attaching."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing

from gputop.base.text import safe_text
from gputop.errors.failure import GputopError, make_failure
from gputop.linux.process import ProcessHandle
from gputop.model.capture import CaptureTarget
from gputop.model.check import Check, CheckStatus
from gputop.profiler.agent import find_cupti
from gputop.profiler.agent.outcome import describe_lasting_cost
from gputop.profiler.agent.shared_memory import AgentOutcome, AgentState, peek_header
from gputop.profiler.counters.permission import is_profiling_admin_only
from gputop.profiler.host.stacks import find_py_spy
from gputop.profiler.inject import attach, permission, preload, ptrace
from gputop.profiler.kineto import connection, route
from gputop.profiler.kineto.address import TraceRequest

_IDLE_WCHAN = re.compile(r"poll|^0?$")  # the kernel may also keep the name to itself


def _check_ptrace() -> Check:
    scope, way_out = permission.read_yama_scope(), "Jobs started with gputop run need none."
    if scope >= 3 or not ptrace.is_available():
        return Check(
            "ptrace", CheckStatus.WARNING, f"This machine or container forbids ptrace. {way_out}"
        )
    if permission.has_cap_sys_ptrace():
        return Check("ptrace", CheckStatus.OK, "You may attach to any process.")
    if scope:
        sudo = safe_text(f"sudo {permission.gputop_command()}")
        message = f"Yama lets only root attach (ptrace_scope is {scope}), so use: {sudo}\n{way_out}"
        return Check("ptrace", CheckStatus.WARNING, message)
    return Check("ptrace", CheckStatus.OK, "You may attach to your own processes.")


def check_machine(cuda_major: int | None) -> Iterator[Check]:
    yield _check_ptrace()
    if copies := [copy for copy in find_cupti.find_bundled() if copy[0] <= (cuda_major or copy[0])]:
        yield Check(
            "CUPTI", CheckStatus.OK, f"A job that has none gets gputop's {max(copies)[1].name}."
        )
    else:
        install = safe_text(find_cupti.install_command(cuda_major))
        message = f"gputop has none that fits the driver, for jobs that lack one. Run: {install}"
        yield Check("CUPTI", CheckStatus.WARNING, message)
    if admins_only := is_profiling_admin_only():
        refusal = make_failure("counters_restricted", pid=0)
        message = f"The driver lets only administrators' jobs read them. {refusal.fix}"
        yield Check("counters", CheckStatus.WARNING, message)
    elif admins_only is False:
        yield Check("counters", CheckStatus.OK, "The driver lets any job read them.")
    elif cuda_major:
        message = "The driver does not say who may read them. Try: gputop capture --counters"
        yield Check("counters", CheckStatus.UNKNOWN, message)
    if find_py_spy():
        yield Check("py-spy", CheckStatus.OK, "A stuck job is shown with its Python stack.")
    else:
        yield Check(
            "py-spy", CheckStatus.WARNING, "Install py-spy to see the Python stack of a stuck job."
        )


def _check_cuda_process(job: ProcessHandle) -> Check:
    attach.check_uses_cuda(job)
    message = f"{job.pid} uses CUDA: {job.command()[:200]}"
    if route.is_kineto_job(job):
        message += "\nThe agent traces it, since its PyTorch is not known to be 2.14 or later."
    return Check("process", CheckStatus.OK, message)


def _check_attach(job: ProcessHandle) -> Check:
    if header := peek_header(job):
        if header.state != AgentState.IDLE:
            return Check.of(
                "attach", make_failure("capture_running", pid=job.pid), CheckStatus.WARNING
            )
        return Check(
            "attach", CheckStatus.OK, "The agent is in it already, so no ptrace is needed."
        )
    attach.check_has_driver_thread(job)
    # Opening its memory takes the same leave as attaching, and touches nothing.
    with (job.proc / "mem").open("r+b", buffering=0) as memory:
        if permission.find_tracer_pid(job) or not ptrace.is_available():
            raise PermissionError
        attach.check_can_load_agent(job, memory.fileno())
    places = [job.waits_in(thread) for thread in job.driver_threads()]
    if places and not any(map(_IDLE_WCHAN.search, places)):
        return Check.of("attach", make_failure("no_safe_thread", pid=job.pid), CheckStatus.WARNING)
    return Check("attach", CheckStatus.OK, "You may attach, and it has a thread to borrow.")


def _check_cupti(job: ProcessHandle) -> Check:
    mappings = job.mappings()
    if header := peek_header(job):
        if cost := describe_lasting_cost(header):
            return Check("its CUPTI", CheckStatus.WARNING, cost)
        if header.state != AgentState.IDLE:
            return Check("its CUPTI", CheckStatus.OK, "A capture has it attached now.")
        if header.cupti_version:
            return Check(
                "its CUPTI", CheckStatus.OK, "An earlier capture loaded it, and it is not attached."
            )
    own = find_cupti.find_loaded(mappings)
    path = own.path if own else find_cupti.find_library_path(job, mappings)
    if not path:
        raise GputopError(find_cupti.not_found_failure(job))
    if release := re.search(r"libcupti\.so\.(1\d)(?:\.(\d+))?(?!\d)", path):
        major = int(release[1])
        if (major, int(release[2] or 8)) < (11, 8):
            raise GputopError("old_cupti", pid=job.pid, path=path)
        if major > (find_cupti.driver_cuda_major(mappings) or major):
            message = f"It is of CUDA {major}, which is too new for the driver."
            error = find_cupti.call_failure(job.pid, "cuptiSubscribe", 15)
            return Check("its CUPTI", CheckStatus.FAILED, message, error)
    return Check(
        "its CUPTI", CheckStatus.OK, safe_text(f"It {'has loaded' if own else 'will get'} {path}")
    )


def _check_other_profilers(job: ProcessHandle) -> Check:
    other_tool, header = preload.find_other_injection(job.environment()), peek_header(job)
    if other_tool:
        raise GputopError("profiler_busy", pid=job.pid)
    if header and header.outcome in (AgentOutcome.PROFILER_BUSY, AgentOutcome.YIELDED):
        return Check(
            "profilers", CheckStatus.WARNING, "The last capture met another profiler at work."
        )
    if not find_cupti.find_loaded(job.mappings()):
        return Check(
            "profilers", CheckStatus.OK, "It has loaded no CUPTI, so no other profiler holds one."
        )
    message = "None shows from outside. One that is recording is found only by a capture."
    return Check("profilers", CheckStatus.UNKNOWN, message)


_AGENT_CHECKS: dict[str, Callable[[ProcessHandle], Check]] = {
    "process": _check_cuda_process,
    "attach": _check_attach,
    "its CUPTI": _check_cupti,
    "profilers": _check_other_profilers,
}


def _check_pytorch(job: ProcessHandle) -> Check:
    route.check_runs_model(job)
    route.check_traces_safely(job)
    return Check(
        "process", CheckStatus.OK, f"{job.pid} is traced through PyTorch: {job.command()[:200]}"
    )


def _check_kineto_polling(job: ProcessHandle) -> Check:
    place = route.find_poll_address(job)
    if connection.has_poll_server(job, place):
        with closing(
            connection.RequestConnection(job, place, TraceRequest(job.pids(), job.start_ticks, ""))
        ) as asking:
            asking.open()
            if any(heard.busy and not heard.ours for heard in asking.listen(1)):
                raise GputopError("kineto_own_profiler", pid=job.pid)
        return Check("Kineto", CheckStatus.OK, safe_text(f"A gputop answers its polls at {place}."))
    message = f"Nothing answers at {place} until a capture, so the job logs errors meanwhile. "
    return Check(
        "Kineto", CheckStatus.WARNING, safe_text(message + "gputop serve would answer it.")
    )


_KINETO_CHECKS: dict[str, Callable[[ProcessHandle], Check]] = {
    "process": _check_pytorch,
    "Kineto": _check_kineto_polling,
}


def check_process(pid: int) -> Iterator[Check]:
    """Ends at a failure that leaves the rest unknowable."""
    by_kineto = route.defaults_to_kineto(CaptureTarget(pid))
    for name, check in (_KINETO_CHECKS if by_kineto else _AGENT_CHECKS).items():
        try:
            with permission.open_process(pid) as job:
                yield check(job)
        except GputopError as error:
            yield Check.of(name, error.failure)
            if name == "process" or not os.access(f"/proc/{pid}/root", os.R_OK):
                return
