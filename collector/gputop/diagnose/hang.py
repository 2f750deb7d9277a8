"""Tells a process that waits on its GPU from one that has nothing for it to do."""

from enum import Enum

from gputop.model.snapshot import Gpu, Snapshot

_BUSY_PCT = 90
_OWN_PCT = 10
_TRAFFIC_PCT = 2


class Load(Enum):
    IDLE = "idle"  # or unknown
    WORKING = "working"
    BUSY = "busy"  # and its memory traffic is unknown
    SPINNING = "spinning"  # busy with no memory traffic, as in a hung collective


def _busy_load(gpu: Gpu) -> Load:
    """Tell work from waiting by DRAM activity, or failing that by NVML's coarser figure."""
    traffic_pct = gpu.memory_busy_pct if gpu.dram_active_pct is None else gpu.dram_active_pct
    if traffic_pct is None:
        return Load.BUSY
    return Load.WORKING if traffic_pct > _TRAFFIC_PCT else Load.SPINNING


def load_of(snapshot: Snapshot, pid: int) -> Load:
    loads = set()
    for gpu in snapshot.gpus:
        users = [process for process in snapshot.processes if process.gpu == gpu.index]
        shares = [process.sm_pct for process in users if process.pid == pid]
        own = any(len(users) == 1 or share is None or share >= _OWN_PCT for share in shares)
        if own and (gpu.utilization_pct or 0) >= _BUSY_PCT:
            loads.add(_busy_load(gpu))
    order = Load.WORKING, Load.BUSY, Load.SPINNING
    return next((load for load in order if load in loads), Load.IDLE)
