"""GPM's figures (Hopper and later), which are rates between two samples."""

import math
import time
from collections.abc import Iterable
from typing import Any

from gputop.sources.nvml.calls import NvmlDevice, call_or_none, pynvml

METRIC_IDS = {
    "sm_active_pct": 2,
    "sm_occupancy_pct": 3,
    "tensor_active_pct": 5,
    "dram_active_pct": 10,
    "fp64_active_pct": 11,
    "fp32_active_pct": 12,
    "fp16_active_pct": 13,
    "pcie_tx_bytes_per_s": 20,
    "pcie_rx_bytes_per_s": 21,
    "nvlink_rx_bytes_per_s": 60,
    "nvlink_tx_bytes_per_s": 61,
}
_MIN_WINDOW_S = 0.1


def has_gpm(device: NvmlDevice) -> bool:
    support = call_or_none("nvmlGpmQueryDeviceSupport", device.handle)
    return bool(support and support.isSupportedDevice)


class GpmReader:
    """Of a whole GPU, or of one of its MIG instances."""

    def __init__(
        self, device: NvmlDevice, keys: Iterable[str], instance: int | None = None
    ) -> None:
        self._keys = [key for key in keys if key in METRIC_IDS]
        self._call = (
            ("nvmlGpmSampleGet", device.handle)
            if instance is None
            else ("nvmlGpmMigSampleGet", device.handle, instance)
        )
        self._samples = [call_or_none("nvmlGpmSampleAlloc") for _ in range(2)]
        self._query: Any = None
        self._taken: float | None = None
        self._figures: dict[str, Any] = {}
        self.refused = not all(self._samples)

    def read(self) -> dict[str, Any]:
        earlier, now = self._taken, time.monotonic()
        if all(self._samples) and (earlier is None or now - earlier > _MIN_WINDOW_S):
            self._samples.reverse()
            self.refused = call_or_none(*self._call, self._samples[1]) is None
            self._taken = None if self.refused else now
            self._figures = {} if self.refused or earlier is None else self._compare()
        return self._figures

    def _new_query(self) -> Any:
        query = pynvml.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = 1, len(self._keys)
        for metric, key in zip(query.metrics, self._keys, strict=False):
            metric.metricId = METRIC_IDS[key]
        return query

    def _compare(self) -> dict[str, float]:
        query = self._query = self._query or self._new_query()
        query.sample1, query.sample2 = self._samples
        if call_or_none("nvmlGpmMetricsGet", query) is None:
            return {}
        return {
            key: round(min(value, 100.0), 1) if key.endswith("_pct") else round(value * 2**20)
            for key, metric in zip(self._keys, query.metrics, strict=False)
            if metric.nvmlReturn == 0 and math.isfinite(value := metric.value) and value >= 0
        }

    def close(self) -> None:
        while self._samples:
            if sample := self._samples.pop():
                call_or_none("nvmlGpmSampleFree", sample)
