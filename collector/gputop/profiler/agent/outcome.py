"""Puts what the agent reports into words."""

from gputop.errors.failure import Failure, failure
from gputop.linux.process import Job
from gputop.model.capture import ATTACHED_COST
from gputop.profiler.agent import find_cupti
from gputop.profiler.agent.shared_memory import Header, Outcome, Residue

_LEFT_ALONE = " It was left alone, since tracing would hold its CUDA calls until that work ends."
_RESIDUES: dict[int, str] = {
    Residue.GRAPHS: "detaching it would kill a job that uses CUDA graphs",
    Residue.UNFINISHED: "some of its kernels were still running",
    Residue.IDLE: "it can be detached only from a job that is launching kernels",
    Residue.NO_MOMENT: "the job did not wait for its GPU within 0.2 s, the one safe time to detach",
    Residue.CONTEXTS: "the job uses several GPUs or contexts, and detaching could deadlock them",
    Residue.THREADS: "several threads of the job call CUDA at once, and detaching could crash one",
    Residue.OTHER_TOOL: "another profiler has used it too",
    Residue.OLD_CUPTI: "detaching is not known to be safe before CUDA 12.9",
    Residue.LIMIT: "it has been detached 8 times, and leaks a little GPU memory each time",
    Residue.FROM_START: "it was attached as the job started",
    Residue.COUNTERS: "detaching is not known to be safe once it has read counters",
    Residue.BORROWED: "torch.profiler had already left it attached",
    Residue.ERROR: "one of its calls failed",
}


def lasting_cost(header: Header) -> str | None:
    """Why CUPTI was left attached and what that costs, or None if it was not."""
    reason = _RESIDUES.get(header.residue)
    return reason and f"CUPTI stays loaded until the job ends, because {reason}. {ATTACHED_COST}"


def refusal(job: Job, header: Header) -> Failure | None:
    """Why the agent opened no window, if it did not."""
    pid, detail = job.pid, header.detail.decode(errors="surrogateescape")
    if header.outcome == Outcome.NO_CUPTI:
        return find_cupti.missing(job, f"could not load {detail}" if detail else None)
    if header.outcome == Outcome.OLD_CUPTI:
        return failure("old_cupti", pid=pid, path=detail)
    if header.outcome == Outcome.PROFILER_BUSY:
        return failure("profiler_busy", pid=pid)
    if header.outcome == Outcome.CUPTI_ERROR:
        return find_cupti.failed_call(pid, detail, header.cupti_status)
    if header.outcome == Outcome.NO_MEMORY:
        return failure("job_out_of_memory", pid=pid)
    if header.outcome == Outcome.NOT_DRAINED:
        return failure("gpu_stuck", pid=pid, waiting=_LEFT_ALONE)
    if header.outcome == Outcome.LONG_STEPS:
        return failure("kernels_may_wait", pid=pid)
    if header.outcome == Outcome.DRAIN_UNKNOWN:
        return failure("drain_unknown", pid=pid, cause=detail)
    if header.outcome == Outcome.UNKNOWN_CUPTI:
        return failure("unknown_cupti", pid=pid, version=header.cupti_version)
    return None
