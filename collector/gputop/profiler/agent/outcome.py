"""Explains the agent's outcome: why it refused, left CUPTI attached or has no stacks."""

from gputop.base.units import format_bytes
from gputop.errors.failure import Failure, make_failure
from gputop.errors.warnings import ATTACHED_COST_NOTE
from gputop.linux.process import ProcessHandle
from gputop.profiler.agent import find_cupti
from gputop.profiler.agent.shared_memory import (
    AgentOutcome,
    ChannelHeader,
    StackNote,
    StayAttachedReason,
)

_LEFT_ALONE = " It was left alone, since tracing would hold its CUDA calls until that work ends."
_STAY_ATTACHED_REASONS: dict[int, str] = {
    StayAttachedReason.GRAPHS: "detaching it would kill a job that uses CUDA graphs",
    StayAttachedReason.UNFINISHED: "some of its kernels were still running",
    StayAttachedReason.IDLE: "it can be detached only from a job that is launching kernels",
    StayAttachedReason.NO_SYNC_POINT: (
        "the job did not wait for its GPU within 0.2 s, the one safe time to detach"
    ),
    StayAttachedReason.MULTIPLE_CONTEXTS: (
        "the job uses several GPUs or contexts, and detaching could deadlock them"
    ),
    StayAttachedReason.CONCURRENT_CALLS: (
        "several threads of the job call CUDA at once, and detaching could crash one"
    ),
    StayAttachedReason.OTHER_TOOL: "another profiler has used it too",
    StayAttachedReason.OLD_CUPTI: "detaching is not known to be safe before CUDA 12.9",
    StayAttachedReason.FINALIZE_LIMIT: (
        "it has been detached 8 times, and leaks a little GPU memory each time"
    ),
    StayAttachedReason.FROM_START: "it was attached as the job started",
    StayAttachedReason.COUNTERS: "detaching is not known to be safe once it has read counters",
    StayAttachedReason.BORROWED: "torch.profiler had already left it attached",
    StayAttachedReason.TRACING: (
        "the job made its first CUDA graph during the capture, and stopping this CUPTI could then "
        "kill it. So it goes on tracing, at the capture's own cost, which is more than this"
    ),
    StayAttachedReason.ERROR: "one of its calls failed",
}
_LEAK_NOTE = " It now also leaks a little GPU memory in each capture, up to a limit."
_STACK_NOTES = {
    StackNote.UNKNOWN_PYTHON: (
        "No lines were recorded: gputop cannot read this build of Python {python}. It reads "
        "releases of CPython 3.9 to 3.15 that have the GIL."
    ),
    StackNote.MEMORY_CLOSED: (
        "No lines were recorded: the job cannot open its own /proc/self/mem, as after a change of "
        "user."
    ),
    StackNote.NO_UNWINDER: "No callers were recorded: the job's system has no libgcc_s.so.1.",
    StackNote.UNKNOWN_TORCH: (
        "No operators were recorded, and backward work has no line: gputop does not know this "
        "build of PyTorch."
    ),
    StackNote.NO_SHAPES: "No shapes were recorded: they need a known PyTorch, from 2.2.",
    StackNote.FULL: "Some work has no line: the job has too many distinct stacks or shapes.",
    StackNote.REPEATED_IDS: (
        "Some work has no line: CUPTI gave launches one id, as it can before CUDA 13.1 Update 1."
    ),
}
CUPTI_ERROR_NOT_INITIALIZED = 15
_FIX_BY_STATUS = {
    15: "That CUPTI does not fit the driver. Upgrade the driver, or use an older CUPTI.",
    26: "Another tool is using the GPU's profiling hardware. Stop it and try again.",
    33: "This virtual GPU does not allow tracing. Enable profiling for it on the hypervisor.",
    35: "The driver restricts profiling to administrators (NVreg_RestrictProfilingToAdminUsers).",
    41: "A GPU in confidential computing mode cannot be traced; its devtools mode can.",
}
_LEAKED_BYTES_PER_RECORD = 42  # on the GPU: a 4 MiB buffer for each 100,000
_DEFAULT_FIX = "Check that the job's CUPTI is no newer than the driver's CUDA."


def describe_lasting_cost(header: ChannelHeader) -> str | None:
    """Say why CUPTI was left attached and what that costs, or return None if it was not."""
    if reason := _STAY_ATTACHED_REASONS.get(header.stay_attached_reason):
        leak = _LEAK_NOTE if header.pool_is_stuck else ""
        return (
            f"CUPTI stays loaded until the job ends, because {reason}. {ATTACHED_COST_NOTE}{leak}"
        )
    return None


def describe_stack_notes(header: ChannelHeader) -> tuple[str, ...]:
    """Say why a window lacks some stacks, operators or shapes."""
    python = f"{header.python_version >> 24}.{header.python_version >> 16 & 255}"
    notes = (text for note, text in _STACK_NOTES.items() if header.stack_notes & note)
    return tuple(text.format(python=python) for text in notes)


def call_failure(pid: int, call: str, status: int) -> Failure:
    fix = _FIX_BY_STATUS.get(status, _DEFAULT_FIX)
    return make_failure("cupti_error", pid=pid, call=call, status=status, fix=fix)


def outcome_failure(job: ProcessHandle, header: ChannelHeader) -> Failure | None:
    """Explain why the agent opened no window, or return None if it opened one."""
    detail = header.detail.decode(errors="surrogateescape")
    match header.outcome:
        case AgentOutcome.NO_CUPTI:
            return find_cupti.not_found_failure(job, f"could not load {detail}" if detail else None)
        case AgentOutcome.OLD_CUPTI:
            return make_failure("old_cupti", pid=job.pid, path=detail)
        case AgentOutcome.PROFILER_BUSY:
            return make_failure("profiler_busy", pid=job.pid)
        case AgentOutcome.CUPTI_ERROR:
            return call_failure(job.pid, detail, header.cupti_status)
        case AgentOutcome.NO_MEMORY:
            return make_failure("job_out_of_memory", pid=job.pid)
        case AgentOutcome.NOT_DRAINED:
            return make_failure("gpu_stuck", pid=job.pid, waiting=_LEFT_ALONE)
        case AgentOutcome.LONG_STEPS:
            return make_failure("kernels_may_wait", pid=job.pid)
        case AgentOutcome.DRAIN_UNKNOWN:
            return make_failure("drain_unknown", pid=job.pid, cause=detail)
        case AgentOutcome.UNKNOWN_CUPTI:
            return make_failure("unknown_cupti", pid=job.pid, version=header.cupti_version)
        case AgentOutcome.WOULD_STAY:
            return make_failure("would_stay_attached", pid=job.pid, cause=detail)
        case AgentOutcome.LEAK_LIMIT:
            return leak_failure(job, header)
        case AgentOutcome.GRAPHS_OLD_CUPTI:
            return _graphs_failure(job)
    return None


def leak_failure(job: ProcessHandle, header: ChannelHeader) -> Failure:
    """Explain that tracing has stopped, to limit what CUPTI's stuck pool leaks."""
    size = format_bytes(header.leaked_records * _LEAKED_BYTES_PER_RECORD)
    return make_failure("cupti_leaks", pid=job.pid, size=size)


def preempted_failure(job: ProcessHandle, header: ChannelHeader) -> Failure:
    """Explain a window that gave way to the job before it had recorded anything."""
    if header.outcome == AgentOutcome.FIRST_GRAPH:
        return _graphs_failure(job)
    if header.outcome == AgentOutcome.BACKLOG:
        return make_failure("kernels_unfinished", pid=job.pid)
    return make_failure("profiler_busy", pid=job.pid)


def _graphs_failure(job: ProcessHandle) -> Failure:
    return make_failure("graphs_old_cupti", pid=job.pid, install=find_cupti.install_command(13))
