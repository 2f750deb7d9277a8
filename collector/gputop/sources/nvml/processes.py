"""The processes on a GPU, under the driver's pids."""

import time
from collections.abc import Collection, Sequence
from typing import Any

from gputop.model.gpu import Gpu, valid_percent
from gputop.model.snapshot import Process, ProcessType
from gputop.sources.nvml.calls import NOT_FOUND, NvmlDevice, call_with_status
from gputop.sources.reading import MAX_PID

_NO_INSTANCE = 0xFFFFFFFF
_GPU_UTILIZATION_KEYS = "utilization_pct", "memory_busy_pct", "encoder_pct", "decoder_pct"
_STEADY_TOLERANCE_PCT = 5
_MAX_CACHE_AGE_S = 30.0
_UTILIZATION_FIELDS = {
    "sm_pct": "smUtil",
    "memory_busy_pct": "memUtil",
    "encoder_pct": "encUtil",
    "decoder_pct": "decUtil",
}


def _list_processes(device: NvmlDevice, kind: str) -> dict[int, Any] | None:
    listed = device.get(f"{kind}RunningProcesses")
    if listed is None:
        listed = device.get(f"{kind}RunningProcesses_v2")
    return None if listed is None else {e.pid: e for e in listed if 0 < e.pid <= MAX_PID}


def _instance_id(entry: object, name: str) -> int | None:
    number: int = getattr(entry, name, _NO_INSTANCE)
    return None if number == _NO_INSTANCE else number


def _list_all_processes(device: NvmlDevice) -> dict[int, tuple[Any, ProcessType]] | None:
    if (compute := _list_processes(device, "Compute")) is None:
        return None
    graphics = _list_processes(device, "Graphics") or {}
    mps = _list_processes(device, "MPSCompute") or {}
    entries = {pid: (entry, ProcessType.GRAPHICS) for pid, entry in graphics.items()}
    for pid, entry in compute.items():
        kind = ProcessType.COMPUTE_AND_GRAPHICS if pid in graphics else ProcessType.COMPUTE
        entries[pid] = entry, kind
    return entries | {pid: (entry, ProcessType.MPS) for pid, entry in mps.items()}


def _are_near(one: int | None, other: int | None) -> bool:
    """Compare percentages. 0 is near nothing: a GPU's can miss a burst that a process's counts."""
    return bool(one and other and abs(one - other) < _STEADY_TOLERANCE_PCT)


def _is_steady(before: Gpu, now: Gpu) -> bool:
    pairs = ((getattr(before, key), getattr(now, key)) for key in _GPU_UTILIZATION_KEYS)
    return all(a == b or _are_near(a, b) for a, b in pairs)


class NvmlProcessReader:
    """Lists a GPU's processes, with their memory and their share of its utilisation."""

    def __init__(self, device: NvmlDevice, index: int) -> None:
        self._device = device
        self._index = index
        self._sampled_at = self._queried_at = time.time()
        self._cached: tuple[Gpu, dict[int, Any]] | None = None

    def _recent_shares(self, pids: Collection[int], gpu: Gpu | None) -> dict[int, Any] | None:
        """Return the utilisation of each pid, from the cache if it cannot have changed.

        Asking takes the driver 2.4 ms, more than all else in a sample. A GPU's only process
        cannot change its share unless the GPU's own utilisation changes. But the share lags that,
        so it is cached only once it has caught up.
        """
        now = time.time()
        # The driver takes these a few times a second, so a short look back can miss a process.
        since = min(self._sampled_at, now - 1)
        self._sampled_at = now
        is_recent = 0 <= now - self._queried_at < _MAX_CACHE_AGE_S
        if gpu and self._cached and len(pids) == 1 and is_recent:
            before, shares = self._cached
            settled = all(_are_near(s.smUtil, before.utilization_pct) for s in shares.values())
            if settled and shares.keys() == set(pids) and _is_steady(before, gpu):
                return shares
        fresh = self._read_shares(since)
        self._queried_at = now
        self._cached = (gpu, fresh) if gpu and fresh else None
        return fresh

    def _read_shares(self, since: float) -> dict[int, Any] | None:
        samples, status = call_with_status(
            "nvmlDeviceGetProcessUtilization", self._device.handle, int(since * 1e6)
        )
        if samples is None:
            return {} if status == NOT_FOUND else None
        return {sample.pid: sample for sample in sorted(samples, key=lambda s: s.timeStamp)}

    def read(
        self, instances: Sequence[NvmlDevice] | None, gpu: Gpu | None = None
    ) -> tuple[Process, ...] | None:
        """Return the rows, or None if the driver will not say. Without MIG, give no `instances`."""
        entries = _list_all_processes(self._device)
        if entries is None and instances:  # a container may ask only about its own instances
            lists = [found for found in map(_list_all_processes, instances) if found is not None]
            entries = {pid: e for found in lists for pid, e in found.items()} if lists else None
        if entries is None:
            return None
        # Under MIG the driver reports no share, or 0 for a busy process.
        shares = self._recent_shares(entries, gpu) if entries and instances is None else None
        rows = []
        for pid, (entry, kind) in entries.items():
            used: dict[str, Any] = {}
            # One that is left out ran nothing: a measured 0. But MPS's work counts as its server's.
            if shares is not None and (pid in shares or kind != ProcessType.MPS):
                for key, field in _UTILIZATION_FIELDS.items():
                    used[key] = valid_percent(getattr(shares.get(pid), field, 0))
            rows.append(
                Process(
                    pid,
                    self._index,
                    gpu_memory_bytes=entry.usedGpuMemory,
                    type=kind,
                    gpu_instance=_instance_id(entry, "gpuInstanceId"),
                    compute_instance=_instance_id(entry, "computeInstanceId"),
                    **used,
                )
            )
        return tuple(rows)
