"""Tells the agent what NVML says of the job's GPUs, while it checks that their work drains."""

import threading
import time
from contextlib import suppress
from typing import Any

from gputop.linux.process import ProcessHandle
from gputop.linux.procfs import process_age_s, read_stat
from gputop.profiler.agent.shared_memory import AgentChannel, LoadBits

_REPORT_INTERVAL_S = 0.05
_UTILIZATION_WINDOW_S = 0.5
_MIN_OWN_UTILIZATION_PCT = 90
# A kernel that only waits moves no data, and draws little more than an idle GPU.
_MAX_QUIET_MEMORY_PCT = 2
_MAX_QUIET_POWER_RATIO = 0.4


def _is_quiet(nvml: Any, gpu: object, memory_pct: int) -> bool:
    if memory_pct > _MAX_QUIET_MEMORY_PCT:
        return False
    with suppress(nvml.NVMLError):
        limit = nvml.nvmlDeviceGetEnforcedPowerLimit(gpu)
        return bool(nvml.nvmlDeviceGetPowerUsage(gpu) < _MAX_QUIET_POWER_RATIO * limit)
    return True


def _has_mps_clients(nvml: Any, gpu: object) -> bool:
    with suppress(nvml.NVMLError):
        return bool(nvml.nvmlDeviceGetMPSComputeRunningProcesses(gpu))
    return False


def _read_process_utilization(nvml: Any, gpu: object) -> dict[int, int]:
    """Each process's recent share of the GPU, in percent. One that ran nothing is left out."""
    with suppress(nvml.NVMLError):
        samples = nvml.nvmlDeviceGetProcessUtilization(
            gpu, int((time.time() - _UTILIZATION_WINDOW_S) * 1e6)
        )
        return {sample.pid: sample.smUtil for sample in sorted(samples, key=lambda s: s.timeStamp)}
    return {}


def read_load(nvml: Any, gpu: object, pid: int) -> int:
    """Give the `LoadBits` of one GPU. Raises NVMLError, as under MIG."""
    rates = nvml.nvmlDeviceGetUtilizationRates(gpu)
    pids = {process.pid for process in nvml.nvmlDeviceGetComputeRunningProcesses(gpu)}
    busy_pct, flags = min(int(rates.gpu), 100), 0
    if _is_quiet(nvml, gpu, rates.memory):
        flags |= LoadBits.QUIET
    if pid in pids:
        flags |= LoadBits.HOLDS_JOB
    if _has_mps_clients(nvml, gpu):  # their work all counts as the server's
        return busy_pct | flags | LoadBits.SHARED
    if len(pids) == 1:
        return busy_pct | flags | LoadBits.OWN
    shares = _read_process_utilization(nvml, gpu)
    own, others = shares.pop(pid, 0), max(shares.values(), default=0)
    if own >= _MIN_OWN_UTILIZATION_PCT and not others:
        return busy_pct | flags | LoadBits.OWN
    # The GPU takes busy processes in turns, so one that never pauses has as much as any other.
    if pid in pids and 2 * own < others:
        busy_pct = min(busy_pct, 50)
    return busy_pct | flags | (LoadBits.SHARED if others else 0)


def _read_loads(job: ProcessHandle, link: AgentChannel) -> list[int]:
    import pynvml

    header = link.header
    if not (header.primary_contexts or job.has_context()):
        return [0] * header.device_count
    loads: list[int] = []
    for uuid in header.gpu_uuids():
        try:
            pynvml.nvmlInit()
            gpu = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            loads.append(read_load(pynvml, gpu, job.pid))
        except pynvml.NVMLError:
            loads.append(LoadBits.UNKNOWN)
    if not header.primary_contexts and not any(load & LoadBits.HOLDS_JOB for load in loads):
        return [load | LoadBits.HOLDS_JOB for load in loads]  # its context may be on any of them
    return loads


def _report_loop(job: ProcessHandle, link: AgentChannel) -> None:
    while link.checking() and link.alive():
        loads = []
        with suppress(OSError, ImportError, AttributeError):  # the job has ended, or no binding
            loads = _read_loads(job, link)
        link.tell_loads(loads, process_age_s(stat) if (stat := read_stat(job.pid)) else 0)
        time.sleep(_REPORT_INTERVAL_S)


def start_reporting(job: ProcessHandle, link: AgentChannel) -> None:
    """Keep the agent informed until its check ends. On a thread, since any NVML call can hang."""
    threading.Thread(target=_report_loop, args=(job, link), name="gpu-load", daemon=True).start()
