"""Tells a process that waits on its GPU from one that has nothing for it to do."""

from enum import Enum

from gputop.model.snapshot import Gpu, Snapshot
from gputop.service.sampler import Sampler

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


async def load_now(sampler: Sampler, pid: int) -> Load:
    """The driver's figures lag, so a busy GPU gets a second look."""
    asker, snapshot, load = object(), await sampler.recent(), Load.IDLE
    try:
        for interval_s in (0.1, 0.4):
            sampler.want(asker, interval_s)
            snapshot = await sampler.next(snapshot, interval_s)
            if (load := load_of(snapshot, pid)) is Load.IDLE:
                break
    finally:
        sampler.want(asker, None)
    return load
