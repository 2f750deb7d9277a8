"""Checks whether a capture would work, without attaching to anything."""

import os
import re
from collections.abc import Iterator
from contextlib import closing

from gputop.base.text import safe_text
from gputop.errors.failure import GputopError, make_failure
from gputop.linux.process import ProcessHandle
from gputop.model.capture import CaptureTarget
from gputop.model.check import Check, CheckStatus
from gputop.profiler.agent import find_cupti, outcome
from gputop.profiler.agent.shared_memory import AgentOutcome, AgentState, peek_header
from gputop.profiler.counters.permission import is_profiling_admin_only
from gputop.profiler.host.py_spy import find_py_spy
from gputop.profiler.inject import attach, permission, preload, ptrace
from gputop.profiler.kineto import route
from gputop.profiler.kineto.address import TraceRequest
from gputop.profiler.kineto.client import connection

_IDLE_WCHAN = re.compile(r"poll|^0?$")  # the kernel may also hide the name


def _ok(name: str, message: str) -> Check:
    return Check(name, CheckStatus.OK, message)


def _warning(name: str, message: str) -> Check:
    return Check(name, CheckStatus.WARNING, message)


def _check_ptrace() -> Check:
    scope = permission.read_yama_scope()
    way_out = "Jobs started with gputop run need none."
    if scope >= 3 or not ptrace.is_available():
        return _warning("ptrace", f"This machine or container forbids ptrace. {way_out}")
    if permission.has_cap_sys_ptrace():
        return _ok("ptrace", "You may attach to any process.")
    if scope:
        sudo = safe_text(f"sudo {permission.gputop_command()}")
        message = f"Yama lets only root attach (ptrace_scope is {scope}), so use: {sudo}\n{way_out}"
        return _warning("ptrace", message)
    return _ok("ptrace", "You may attach to your own processes.")


def check_machine(cuda_major: int | None) -> Iterator[Check]:
    """Check ptrace, CUPTI, counters and py-spy. `cuda_major` is the driver's, if known."""
    yield _check_ptrace()
    if copies := [copy for copy in find_cupti.find_bundled() if copy[0] <= (cuda_major or copy[0])]:
        yield _ok("CUPTI", f"A job that has none gets gputop's {max(copies)[1].name}.")
    else:
        install = safe_text(find_cupti.install_command(cuda_major))
        message = f"gputop has none that fits the driver, for jobs that lack one. Run: {install}"
        yield _warning("CUPTI", message)
    if admins_only := is_profiling_admin_only():
        failure = make_failure("counters_restricted", pid=0)
        message = f"The driver lets only administrators' jobs read them. {failure.fix}"
        yield _warning("counters", message)
    elif admins_only is False:
        yield _ok("counters", "The driver lets any job read them.")
    elif cuda_major:
        message = "The driver does not say who may read them. Try: gputop capture --counters"
        yield Check("counters", CheckStatus.UNKNOWN, message)
    if find_py_spy():
        yield _ok("py-spy", "A stuck job is shown with its Python stack.")
    else:
        yield _warning("py-spy", "It is missing, so a stuck job has no stack: pip install py-spy")


def _check_cuda_process(job: ProcessHandle) -> Check:
    attach.check_uses_cuda(job)
    message = f"{job.pid} uses CUDA: {job.command()[:200]}"
    if route.is_kineto_job(job):
        message += "\nThe agent traces it, since its PyTorch is not known to be 2.14 or later."
    return _ok("process", message)


def _check_attach(job: ProcessHandle) -> Check:
    if header := peek_header(job):
        if header.state != AgentState.IDLE:
            failure = make_failure("capture_running", pid=job.pid)
            return Check.from_failure("attach", failure, CheckStatus.WARNING)
        return _ok("attach", "The agent is in it already, so no ptrace is needed.")
    attach.check_has_driver_thread(job)
    # Opening its memory takes the same permission as attaching, and touches nothing.
    with (job.proc / "mem").open("r+b", buffering=0) as memory:
        if permission.find_tracer_pid(job) or not ptrace.is_available():
            raise PermissionError
        attach.check_can_load_agent(job, memory.fileno())
    wchans = [job.read_wchan(thread) for thread in job.driver_threads()]
    if wchans and not any(map(_IDLE_WCHAN.search, wchans)):
        failure = make_failure("no_safe_thread", pid=job.pid)
        return Check.from_failure("attach", failure, CheckStatus.WARNING)
    return _ok("attach", "You may attach, and it has a thread to borrow.")


def _check_cupti(job: ProcessHandle) -> Check:
    mappings = job.mappings()
    if header := peek_header(job):
        if cost := outcome.describe_lasting_cost(header):
            return _warning("its CUPTI", cost)
        if header.state != AgentState.IDLE:
            return _ok("its CUPTI", "A capture has it attached now.")
        refusal = outcome.outcome_failure(job, header)
        if refusal and refusal.code == "graphs_old_cupti":  # unlike the others, it is for good
            raise GputopError(refusal)
        if header.cupti_version:
            return _ok("its CUPTI", "An earlier capture loaded it, and it is not attached.")
    loaded = find_cupti.find_loaded(mappings)
    path = loaded.path if loaded else find_cupti.find_library_path(job, mappings)
    if not path:
        raise GputopError(find_cupti.not_found_failure(job))
    if release := re.search(r"libcupti\.so\.(1\d)(?:\.(\d+))?(?!\d)", path):
        major = int(release[1])
        if (major, int(release[2] or 8)) < (11, 8):
            raise GputopError("old_cupti", pid=job.pid, path=path)
        if major > (find_cupti.driver_cuda_major(mappings) or major):
            message = f"It is of CUDA {major}, which is too new for the driver."
            status = outcome.CUPTI_ERROR_NOT_INITIALIZED
            error = outcome.call_failure(job.pid, "cuptiSubscribe", status)
            return Check("its CUPTI", CheckStatus.FAILED, message, error)
    message = safe_text(f"It {'has loaded' if loaded else 'will get'} {path}")
    if release and int(release[1]) < 13:
        message += ", with which a job that uses CUDA graphs is refused."
    return _ok("its CUPTI", message)


def _check_other_profilers(job: ProcessHandle) -> Check:
    header = peek_header(job)
    if preload.find_other_injection(job.environment()):
        raise GputopError("profiler_busy", pid=job.pid)
    if header and header.outcome in (AgentOutcome.PROFILER_BUSY, AgentOutcome.YIELDED):
        return _warning("profilers", "The last capture met another profiler at work.")
    if not find_cupti.find_loaded(job.mappings()):
        return _ok("profilers", "It has loaded no CUPTI, so no other profiler holds one.")
    message = "None shows from outside. One that is recording is found only by a capture."
    return Check("profilers", CheckStatus.UNKNOWN, message)


_AGENT_CHECKS = {
    "process": _check_cuda_process,
    "attach": _check_attach,
    "its CUPTI": _check_cupti,
    "profilers": _check_other_profilers,
}


def _check_pytorch(job: ProcessHandle) -> Check:
    route.check_runs_model(job)
    route.check_traces_safely(job)
    return _ok("process", f"{job.pid} is traced through PyTorch: {job.command()[:200]}")


def _check_kineto_polling(job: ProcessHandle) -> Check:
    address = route.find_poll_address(job)
    if connection.has_poll_server(job, address):
        status_query = TraceRequest(job.namespace_pids(), job.start_ticks, config="")
        with closing(connection.RequestConnection(job, address, status_query)) as query:
            query.open()
            if any(status.busy and not status.ours for status in query.listen(1)):
                raise GputopError("kineto_own_profiler", pid=job.pid)
        return _ok("Kineto", safe_text(f"A gputop answers its polls at {address}."))
    message = f"Nothing answers at {address} until a capture, so the job logs errors meanwhile. "
    return _warning("Kineto", safe_text(message + "gputop serve would answer it."))


_KINETO_CHECKS = {"process": _check_pytorch, "Kineto": _check_kineto_polling}


def check_process(pid: int) -> Iterator[Check]:
    """Check one process, stopping at a failure that leaves the rest unknowable."""
    by_kineto = route.defaults_to_kineto(CaptureTarget(pid))
    for name, check in (_KINETO_CHECKS if by_kineto else _AGENT_CHECKS).items():
        try:
            with permission.open_process(pid) as job:
                yield check(job)
        except GputopError as error:
            yield Check.from_failure(name, error.failure)
            if name == "process" or not os.access(f"/proc/{pid}/root", os.R_OK):
                return
