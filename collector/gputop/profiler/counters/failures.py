"""Puts what kept the agent from reading counters into words."""

from contextlib import suppress
from pathlib import Path

from gputop.base.units import duration
from gputop.errors.failure import Failure, failure
from gputop.linux.process import Job
from gputop.model.counters import Counting
from gputop.profiler.agent import find_cupti
from gputop.profiler.counters.control_block import Fault, Hitch, RefusedError
from gputop.profiler.counters.permission import may_count

_CODES: dict[int, str] = {
    26: "counters_busy",
    35: "counters_restricted",
    43: "counters_mig",
    46: "counters_old_cupti",  # it does not know the chip
    Fault.OLD_CUPTI: "counters_old_cupti",
    Fault.OLD_DRIVER: "counters_old_driver",
    Fault.NO_LIBRARY: "counters_no_library",
}
_VAGUE = 9, 999  # "hardware" and "unknown"
_HITCHES = {
    Hitch.BUSY_GPU: "counters_gpu_busy",
    Hitch.GRAPH_BUILDING: "counters_graph_building",
    Hitch.SPENT: "hold_too_short",
    Hitch.UNANSWERED: "hold_too_short",
    Hitch.LEFT: "counters_interrupted",
}


def host_library(cupti_version: int) -> str:
    """For a job that was sent gputop's CUPTI, and so has nothing beside it."""
    copies = (
        path
        for major, path in find_cupti.own_copies()
        if major == find_cupti.major_of(cupti_version)
    )
    return next((str(Path(path).with_name("libnvperf_host.so")) for path in copies), "")


def of_refusal(job: Job, error: RefusedError, gpu: str, cupti_version: int) -> Failure:
    code = _CODES.get(error.status)
    with suppress(OSError):
        code = code or (None if may_count(job) else "counters_restricted")
    code = code or ("counters_mig" if "MIG" in gpu else None)
    if not code and error.status in _VAGUE and error.call.startswith("cuptiRangeProfiler"):
        code = "counters_busy"
    if code:
        return failure(
            code, pid=job.pid, wheel=find_cupti.wheel_for(find_cupti.major_of(cupti_version))
        )
    return find_cupti.failed_call(job.pid, error.call, error.status)


def of_nothing(pid: int, counting: Counting, hitches: int, tried: bool, gpu: str) -> Failure:
    """For when CUPTI refused nothing, and still no kernel has values."""
    if tried:
        return failure("counters_mig" if "MIG" in gpu else "counters_unreadable", pid=pid)
    codes = (code for hitch, code in _HITCHES.items() if hitches & hitch)
    return failure(next(codes, "kernels_not_launched"), pid=pid, hold=duration(counting.hold_ns))
