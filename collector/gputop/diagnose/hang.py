"""Tells a process that waits on its GPU from one that has nothing for it to do."""

import logging
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from gputop.base.suppress import log_errors
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.errors.warnings import LASTING_COST_NOTE
from gputop.linux.process import ProcessHandle
from gputop.model.diagnosis import Diagnosis, GpuActivity
from gputop.model.gpu import Gpu
from gputop.model.snapshot import Snapshot
from gputop.profiler.host.siblings import sibling_ranks
from gputop.profiler.host.stacks import attach_is_starved, read_process_state

logger = logging.getLogger(__name__)

_MIN_BUSY_PCT = 90
_MIN_PROCESS_SM_PCT = 10
_MAX_SPIN_TRAFFIC_PCT = 2
_ATTACH_PENDING_NOTE = (
    " CUPTI attaches once that work ends, and until then new CUDA calls in the job wait."
)


def _classify_busy_gpu(gpu: Gpu) -> GpuActivity:
    """Tell work from waiting by DRAM activity, or failing that by NVML's coarser metric."""
    traffic_pct = gpu.memory_busy_pct if gpu.dram_active_pct is None else gpu.dram_active_pct
    if traffic_pct is None:
        return GpuActivity.BUSY
    return GpuActivity.WORKING if traffic_pct > _MAX_SPIN_TRAFFIC_PCT else GpuActivity.SPINNING


def classify_activity(snapshot: Snapshot, pid: int) -> GpuActivity:
    """Return what the process keeps its GPUs doing. If they differ, the healthiest counts."""
    found = set()
    for gpu in snapshot.gpus:
        processes = [process for process in snapshot.processes if process.gpu == gpu.index]
        shares = [process.sm_pct for process in processes if process.pid == pid]
        is_own_load = any(
            len(processes) == 1 or share is None or share >= _MIN_PROCESS_SM_PCT for share in shares
        )
        if is_own_load and (gpu.utilization_pct or 0) >= _MIN_BUSY_PCT:
            found.add(_classify_busy_gpu(gpu))
    order = GpuActivity.WORKING, GpuActivity.BUSY, GpuActivity.SPINNING
    return next((activity for activity in order if activity in found), GpuActivity.NOT_BUSY)


def diagnose(
    pid: int,
    activity: GpuActivity | None,
    *,
    attaching: bool = False,
    stacks: bool = False,
    siblings: bool = False,
) -> Diagnosis:
    """Gather the evidence on a process, whose `activity` the caller has from its snapshots.

    `attaching` says that an attach is pending, which is then watched for 0.1 s. `stacks` reads
    the threads and Python stacks, which can take seconds. `siblings` adds its sibling ranks'.
    """
    starved = attach_is_starved(pid) if attaching else None
    pids = [pid] if stacks else []
    if siblings:
        with log_errors(logger, f"find the siblings of process {pid}", OSError, GputopError):
            pids += sibling_ranks(ProcessHandle(pid, allow_stopped=True))
    with ThreadPoolExecutor(len(pids) or 1) as pool:
        states = tuple(filter(None, pool.map(read_process_state, pids)))
    return Diagnosis(pid=pid, activity=activity, attach_starved=starved, processes=states)


def stuck_failure(diagnosis: Diagnosis) -> Failure:
    """Return the failure `gpu_stuck`, with the cost of the attach if one is pending."""
    attaching = diagnosis.attach_starved is not None
    waiting = _ATTACH_PENDING_NOTE if attaching else ""
    return replace(
        make_failure("gpu_stuck", pid=diagnosis.pid, waiting=waiting),
        processes=diagnosis.processes,
        lasting_cost=LASTING_COST_NOTE if attaching else None,
    )


def explain_failure(failure: Failure, diagnosis: Diagnosis) -> Failure:
    """Return the true cause of `no_kernels` or `agent_silent`, if the diagnosis shows one.

    Seen from inside, a job that waits on a hung GPU looks like an idle one.
    """
    if failure.code == "no_kernels" and diagnosis.activity is GpuActivity.SPINNING:
        return replace(stuck_failure(diagnosis), lasting_cost=failure.lasting_cost)
    if failure.code == "agent_silent" and diagnosis.attach_starved:
        crowded = make_failure("driver_crowded", pid=diagnosis.pid)
        return replace(crowded, lasting_cost=LASTING_COST_NOTE)
    if failure.code == "agent_silent" and diagnosis.activity not in (None, GpuActivity.NOT_BUSY):
        return stuck_failure(diagnosis)
    return failure
