"""Explains why the agent could not read counters."""

import logging

from gputop.base.suppress import log_errors
from gputop.base.units import format_ns
from gputop.errors.failure import Failure, make_failure
from gputop.linux.process import ProcessHandle
from gputop.model.counters import Counting
from gputop.profiler.agent import find_cupti
from gputop.profiler.agent.outcome import call_failure
from gputop.profiler.counters.control_block import AgentStatus, CounterCallError, SkipReason
from gputop.profiler.counters.permission import can_read_counters

logger = logging.getLogger(__name__)

_FAILURE_BY_STATUS: dict[int, str] = {
    26: "counters_busy",
    35: "counters_restricted",
    43: "counters_mig",
    46: "counters_old_cupti",  # it does not know the chip
    AgentStatus.OLD_CUPTI: "counters_old_cupti",
    AgentStatus.OLD_DRIVER: "counters_old_driver",
    AgentStatus.NO_LIBRARY: "counters_no_library",
}
_AMBIGUOUS_STATUSES = 9, 999  # "hardware" and "unknown"
_FAILURE_BY_SKIP_REASON = {
    SkipReason.BUSY_GPU: "counters_gpu_busy",
    SkipReason.GRAPH_BUILDING: "counters_graph_building",
    SkipReason.BUDGET_SPENT: "hold_too_short",
    SkipReason.UNANSWERED: "hold_too_short",
    SkipReason.UNSUBSCRIBED: "counters_interrupted",
}


def explain_counter_error(
    job: ProcessHandle, error: CounterCallError, gpu_name: str, cupti_version: int
) -> Failure:
    """Find the likeliest cause of a failed call, since CUPTI's status is often vague."""
    code = _FAILURE_BY_STATUS.get(error.status)
    with log_errors(logger, "read the job's capabilities", OSError):
        if not code and not can_read_counters(job):
            code = "counters_restricted"
    if not code and "MIG" in gpu_name:
        code = "counters_mig"
    in_profiler = error.call.startswith("cuptiRangeProfiler")
    if not code and in_profiler and error.status in _AMBIGUOUS_STATUSES:
        code = "counters_busy"
    if not code:
        return call_failure(job.pid, error.call, error.status)
    wheel = find_cupti.wheel_name(find_cupti.cuda_major_of(cupti_version))
    return make_failure(code, pid=job.pid, wheel=wheel)


def explain_no_samples(
    pid: int, counting: Counting, skip_reasons: int, measured: bool, gpu_name: str
) -> Failure:
    """Explain why no kernel has values, though no call failed."""
    if measured:
        return make_failure("counters_mig" if "MIG" in gpu_name else "counters_unreadable", pid=pid)
    codes = (code for reason, code in _FAILURE_BY_SKIP_REASON.items() if skip_reasons & reason)
    code = next(codes, "kernels_not_launched")
    return make_failure(code, pid=pid, hold=format_ns(counting.hold_ns))
