"""Puts what kept the agent from reading counters into words."""

from contextlib import suppress
from pathlib import Path

from gputop.base.units import format_ns
from gputop.errors.failure import Failure, make_failure
from gputop.linux.process import ProcessHandle
from gputop.model.counters import Counting
from gputop.profiler.agent import find_cupti
from gputop.profiler.counters.control_block import AgentStatus, CounterCallError, SkipReason
from gputop.profiler.counters.permission import can_read_counters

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
    SkipReason.SPENT: "hold_too_short",
    SkipReason.UNANSWERED: "hold_too_short",
    SkipReason.LEFT: "counters_interrupted",
}


def find_nvperf_host(cupti_version: int) -> str:
    """For a job that was sent gputop's CUPTI, and so has nothing beside it."""
    copies = (
        path
        for major, path in find_cupti.find_bundled()
        if major == find_cupti.cuda_major_of(cupti_version)
    )
    return next((str(Path(path).with_name("libnvperf_host.so")) for path in copies), "")


def explain_counter_error(
    job: ProcessHandle, error: CounterCallError, gpu: str, cupti_version: int
) -> Failure:
    code = _FAILURE_BY_STATUS.get(error.status)
    with suppress(OSError):
        code = code or (None if can_read_counters(job) else "counters_restricted")
    code = code or ("counters_mig" if "MIG" in gpu else None)
    if (
        not code
        and error.status in _AMBIGUOUS_STATUSES
        and error.call.startswith("cuptiRangeProfiler")
    ):
        code = "counters_busy"
    if code:
        return make_failure(
            code, pid=job.pid, wheel=find_cupti.wheel_name(find_cupti.cuda_major_of(cupti_version))
        )
    return find_cupti.call_failure(job.pid, error.call, error.status)


def explain_no_samples(
    pid: int, counting: Counting, hitches: int, tried: bool, gpu: str
) -> Failure:
    """For when CUPTI refused nothing, and still no kernel has values."""
    if tried:
        return make_failure("counters_mig" if "MIG" in gpu else "counters_unreadable", pid=pid)
    codes = (code for hitch, code in _FAILURE_BY_SKIP_REASON.items() if hitches & hitch)
    return make_failure(
        next(codes, "kernels_not_launched"), pid=pid, hold=format_ns(counting.hold_ns)
    )
