"""Tells the agent what NVML says of the job's GPUs, while it checks that their work drains."""

import logging
import threading
import time
from typing import Any

from gputop.base.suppress import log_once
from gputop.linux.process import ProcessHandle
from gputop.linux.procfs import process_age_s, read_stat
from gputop.profiler.agent.shared_memory import AgentChannel, LoadBits

logger = logging.getLogger(__name__)

_REPORT_INTERVAL_S = 0.05
_UTILIZATION_WINDOW_S = 0.5
_MIN_OWN_UTILIZATION_PCT = 90
# A kernel that only waits moves no data, and draws little more than an idle GPU.
_MAX_QUIET_MEMORY_PCT = 2
_MAX_QUIET_POWER_RATIO = 0.4


def _is_quiet(nvml: Any, gpu: object, memory_pct: int) -> bool:
    if memory_pct > _MAX_QUIET_MEMORY_PCT:
        return False
    try:
        limit = nvml.nvmlDeviceGetEnforcedPowerLimit(gpu)
        return bool(nvml.nvmlDeviceGetPowerUsage(gpu) < _MAX_QUIET_POWER_RATIO * limit)
    except nvml.NVMLError as error:
        log_once(logger, "read", "a GPU's power", error)
        return True


def _has_mps_clients(nvml: Any, gpu: object) -> bool:
    try:
        return bool(nvml.nvmlDeviceGetMPSComputeRunningProcesses(gpu))
    except nvml.NVMLError as error:
        log_once(logger, "list", "a GPU's MPS clients", error)
        return False


def _read_process_utilization(nvml: Any, gpu: object) -> dict[int, int]:
    """Return each process's recent share of the GPU, in percent. Idle ones are left out."""
    try:
        since_us = int((time.time() - _UTILIZATION_WINDOW_S) * 1e6)
        samples = nvml.nvmlDeviceGetProcessUtilization(gpu, since_us)
        return {sample.pid: sample.smUtil for sample in sorted(samples, key=lambda s: s.timeStamp)}
    except nvml.NVMLError as error:
        log_once(logger, "read", "a GPU's utilization by process", error)
        return {}


def read_load(nvml: Any, gpu: object, pid: int) -> int:
    """Return the `LoadBits` of one GPU. Raises NVMLError, as under MIG."""
    rates = nvml.nvmlDeviceGetUtilizationRates(gpu)
    pids = {process.pid for process in nvml.nvmlDeviceGetComputeRunningProcesses(gpu)}
    busy_pct = min(int(rates.gpu), 100)
    flags = 0
    if _is_quiet(nvml, gpu, rates.memory):
        flags |= LoadBits.LOW_ACTIVITY
    if pid in pids:
        flags |= LoadBits.HAS_JOB
    if _has_mps_clients(nvml, gpu):  # their work all counts as the server's
        return busy_pct | flags | LoadBits.SHARED
    if len(pids) == 1:
        return busy_pct | flags | LoadBits.JOB_ONLY
    shares = _read_process_utilization(nvml, gpu)
    own, others = shares.pop(pid, 0), max(shares.values(), default=0)
    if own >= _MIN_OWN_UTILIZATION_PCT and not others:
        return busy_pct | flags | LoadBits.JOB_ONLY
    # The GPU takes busy processes in turns, so one that never pauses has as much as any other.
    if pid in pids and 2 * own < others:
        busy_pct = min(busy_pct, 50)
    return busy_pct | flags | (LoadBits.SHARED if others else 0)


def _read_loads(job: ProcessHandle, channel: AgentChannel) -> list[int]:
    import pynvml

    header = channel.header
    if not (header.primary_contexts or job.has_cuda_context()):
        return [0] * header.device_count
    loads: list[int] = []
    for uuid in header.gpu_uuids():
        try:
            pynvml.nvmlInit()
            gpu = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            loads.append(read_load(pynvml, gpu, job.pid))
        except pynvml.NVMLError as error:
            log_once(logger, "read", f"the load of {uuid}", error)
            loads.append(LoadBits.UNKNOWN)
    if not header.primary_contexts and not any(load & LoadBits.HAS_JOB for load in loads):
        return [load | LoadBits.HAS_JOB for load in loads]  # its context may be on any of them
    return loads


def _report_loop(job: ProcessHandle, channel: AgentChannel) -> None:
    while channel.is_checking_drain() and channel.is_alive():
        try:
            loads = _read_loads(job, channel)
        except (OSError, ImportError, AttributeError) as error:  # the job ended, or pynvml is old
            log_once(logger, "read", "the GPUs' loads", error)
            loads = []
        stat = read_stat(job.pid)
        channel.write_gpu_loads(loads, process_age_s(stat) if stat else 0)
        time.sleep(_REPORT_INTERVAL_S)


def start_reporting(job: ProcessHandle, channel: AgentChannel) -> None:
    """Report the loads until the drain check ends. Uses a thread, since any NVML call can hang."""
    threading.Thread(target=_report_loop, args=(job, channel), name="gpu-load", daemon=True).start()
