"""GPM's metrics (Hopper and later), which are rates between two samples."""

import math
import time
from collections.abc import Iterable
from typing import Any

from gputop.model.gpu import ALL_GPU_METRICS
from gputop.sources.nvml.calls import NvmlDevice, call_or_none, pynvml
from gputop.sources.reading import GpuFields

_METRIC_IDS = {metric.key: metric.gpm_id for metric in ALL_GPU_METRICS if metric.gpm_id}
ALL_KEYS = sorted(_METRIC_IDS, key=_METRIC_IDS.__getitem__)
_MIN_WINDOW_S = 0.1


def has_gpm(device: NvmlDevice) -> bool:
    support = call_or_none("nvmlGpmQueryDeviceSupport", device.handle)
    return bool(support and support.isSupportedDevice)


class GpmReader:
    """Reads the metrics `keys` of a whole GPU, or of one of its MIG instances."""

    def __init__(
        self, device: NvmlDevice, keys: Iterable[str], instance: int | None = None
    ) -> None:
        self._keys = [key for key in keys if key in _METRIC_IDS]
        self._call = (
            ("nvmlGpmSampleGet", device.handle)
            if instance is None
            else ("nvmlGpmMigSampleGet", device.handle, instance)
        )
        self._samples = [call_or_none("nvmlGpmSampleAlloc") for _ in range(2)]
        self._query: Any = None
        self._sampled_at: float | None = None
        self._values: GpuFields = {}
        self.is_unavailable = not all(self._samples)

    def read(self) -> GpuFields:
        earlier = self._sampled_at
        now = time.monotonic()
        if all(self._samples) and (earlier is None or now - earlier > _MIN_WINDOW_S):
            self._samples.reverse()
            self.is_unavailable = call_or_none(*self._call, self._samples[1]) is None
            self._sampled_at = None if self.is_unavailable else now
            self._values = {} if self.is_unavailable or earlier is None else self._compute_metrics()
        return self._values

    def _new_query(self) -> Any:
        query = pynvml.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = 1, len(self._keys)
        for metric, key in zip(query.metrics, self._keys, strict=False):
            metric.metricId = _METRIC_IDS[key]
        return query

    def _compute_metrics(self) -> dict[str, float]:
        query = self._query = self._query or self._new_query()
        query.sample1, query.sample2 = self._samples
        if call_or_none("nvmlGpmMetricsGet", query) is None:
            return {}
        # GPM gives percentages, and rates in MiB a second.
        return {
            key: round(min(value, 100.0), 1) if key.endswith("_pct") else round(value * 2**20)
            for key, metric in zip(self._keys, query.metrics, strict=False)
            if metric.nvmlReturn == 0 and math.isfinite(value := metric.value) and value >= 0
        }

    def close(self) -> None:
        while self._samples:
            if sample := self._samples.pop():
                call_or_none("nvmlGpmSampleFree", sample)
