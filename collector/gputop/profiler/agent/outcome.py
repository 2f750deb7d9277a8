"""Puts what the agent reports into words."""

from gputop.errors.failure import Failure, make_failure
from gputop.linux.process import ProcessHandle
from gputop.model.capture import ATTACHED_COST_NOTE
from gputop.profiler.agent import find_cupti
from gputop.profiler.agent.shared_memory import AgentOutcome, ChannelHeader, StayAttachedReason

_NOT_TRACED_NOTE = (
    " It was left alone, since tracing would hold its CUDA calls until that work ends."
)
_STAY_ATTACHED_REASONS: dict[int, str] = {
    StayAttachedReason.GRAPHS: "detaching it would kill a job that uses CUDA graphs",
    StayAttachedReason.UNFINISHED: "some of its kernels were still running",
    StayAttachedReason.IDLE: "it can be detached only from a job that is launching kernels",
    StayAttachedReason.NO_MOMENT: "the job did not wait for its GPU within 0.2 s, the one safe time to detach",
    StayAttachedReason.CONTEXTS: "the job uses several GPUs or contexts, and detaching could deadlock them",
    StayAttachedReason.THREADS: "several threads of the job call CUDA at once, and detaching could crash one",
    StayAttachedReason.OTHER_TOOL: "another profiler has used it too",
    StayAttachedReason.OLD_CUPTI: "detaching is not known to be safe before CUDA 12.9",
    StayAttachedReason.LIMIT: "it has been detached 8 times, and leaks a little GPU memory each time",
    StayAttachedReason.FROM_START: "it was attached as the job started",
    StayAttachedReason.COUNTERS: "detaching is not known to be safe once it has read counters",
    StayAttachedReason.BORROWED: "torch.profiler had already left it attached",
    StayAttachedReason.ERROR: "one of its calls failed",
}


def describe_lasting_cost(header: ChannelHeader) -> str | None:
    """Why CUPTI was left attached and what that costs, or None if it was not."""
    reason = _STAY_ATTACHED_REASONS.get(header.residue)
    return (
        reason and f"CUPTI stays loaded until the job ends, because {reason}. {ATTACHED_COST_NOTE}"
    )


def outcome_failure(job: ProcessHandle, header: ChannelHeader) -> Failure | None:
    """Why the agent opened no window, if it did not."""
    pid, detail = job.pid, header.detail.decode(errors="surrogateescape")
    if header.outcome == AgentOutcome.NO_CUPTI:
        return find_cupti.not_found_failure(job, f"could not load {detail}" if detail else None)
    if header.outcome == AgentOutcome.OLD_CUPTI:
        return make_failure("old_cupti", pid=pid, path=detail)
    if header.outcome == AgentOutcome.PROFILER_BUSY:
        return make_failure("profiler_busy", pid=pid)
    if header.outcome == AgentOutcome.CUPTI_ERROR:
        return find_cupti.call_failure(pid, detail, header.cupti_status)
    if header.outcome == AgentOutcome.NO_MEMORY:
        return make_failure("job_out_of_memory", pid=pid)
    if header.outcome == AgentOutcome.NOT_DRAINED:
        return make_failure("gpu_stuck", pid=pid, waiting=_NOT_TRACED_NOTE)
    if header.outcome == AgentOutcome.LONG_STEPS:
        return make_failure("kernels_may_wait", pid=pid)
    if header.outcome == AgentOutcome.DRAIN_UNKNOWN:
        return make_failure("drain_unknown", pid=pid, cause=detail)
    if header.outcome == AgentOutcome.UNKNOWN_CUPTI:
        return make_failure("unknown_cupti", pid=pid, version=header.cupti_version)
    return None
