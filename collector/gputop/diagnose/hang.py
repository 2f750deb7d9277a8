"""Tells a process that waits on its GPU from one that has nothing for it to do."""

from enum import Enum

from gputop.model.snapshot import Gpu, Snapshot

_MIN_BUSY_PCT = 90
_MIN_PROCESS_SM_PCT = 10
_MAX_SPIN_TRAFFIC_PCT = 2


class GpuActivity(Enum):
    IDLE = "idle"  # or unknown
    WORKING = "working"
    BUSY = "busy"  # and its memory traffic is unknown
    SPINNING = "spinning"  # busy with no memory traffic, as in a hung collective


def _classify_busy_gpu(gpu: Gpu) -> GpuActivity:
    """Tell work from waiting by DRAM activity, or failing that by NVML's coarser figure."""
    traffic_pct = gpu.memory_busy_pct if gpu.dram_active_pct is None else gpu.dram_active_pct
    if traffic_pct is None:
        return GpuActivity.BUSY
    return GpuActivity.WORKING if traffic_pct > _MAX_SPIN_TRAFFIC_PCT else GpuActivity.SPINNING


def classify_activity(snapshot: Snapshot, pid: int) -> GpuActivity:
    loads = set()
    for gpu in snapshot.gpus:
        users = [process for process in snapshot.processes if process.gpu == gpu.index]
        shares = [process.sm_pct for process in users if process.pid == pid]
        own = any(
            len(users) == 1 or share is None or share >= _MIN_PROCESS_SM_PCT for share in shares
        )
        if own and (gpu.utilization_pct or 0) >= _MIN_BUSY_PCT:
            loads.add(_classify_busy_gpu(gpu))
    order = GpuActivity.WORKING, GpuActivity.BUSY, GpuActivity.SPINNING
    return next((load for load in order if load in loads), GpuActivity.IDLE)
