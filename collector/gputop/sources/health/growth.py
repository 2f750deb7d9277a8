"""Finds the processes whose GPU memory keeps growing, and forecasts when the GPU will be full.

A leak grows at a steady rate. A caching allocator grows fast, then in rare steps, then not at all.
"""

from collections import defaultdict, deque
from collections.abc import Hashable
from itertools import pairwise

from msgspec.structs import replace

from gputop.base.units import format_bytes
from gputop.model.gpu import Alert, Gpu, Severity
from gputop.model.snapshot import Process, Snapshot, format_forecast

_PERIODS_S = 5, 20, 80, 320, 1280  # the longer see leaks that come in rarer steps
_MEANS = 6  # periods that must each show growth
_STEADY_RATIOS = 0.4, 2.0  # of each period's rate to the mean rate
_MIN_LATE_RATIO = 0.85  # of the last two rates to the first two
_PEAK_PERIOD = 2  # under a peak of these periods, growth only takes back what was freed
_MAX_FORECAST_S = 86400


class _Means:
    """The mean time and memory of the last few periods of one length."""

    def __init__(self, period_s: float, now: float) -> None:
        self._period_s = period_s
        self._began = now
        self._sums = 0.0, 0.0
        self._count = self._peak = 0
        self._means: deque[tuple[float, float]] = deque(maxlen=_MEANS)
        self.peaks: deque[int] = deque(maxlen=_MEANS)
        self.rate: float | None = None  # in bytes a second, if it is steady

    def add(self, now: float, held: int) -> None:
        if now - self._began >= self._period_s:
            self._means.append((self._sums[0] / self._count, self._sums[1] / self._count))
            self.peaks.append(self._peak)
            self._began, self._sums, self._count, self._peak = now, (0.0, 0.0), 0, 0
            self.rate = self._find_steady_rate()
        self._sums = self._sums[0] + now, self._sums[1] + held
        self._count += 1
        self._peak = max(self._peak, held)

    def _find_steady_rate(self) -> float | None:
        if len(self._means) < _MEANS:
            return None
        rates = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in pairwise(self._means)]
        mean = sum(rates) / len(rates)
        low, high = _STEADY_RATIOS
        is_steady = mean > 0 and all(low * mean <= rate <= high * mean for rate in rates)
        # Once it is found, the steps of a leak must not make it come and go.
        is_fading = not self.rate and sum(rates[-2:]) < _MIN_LATE_RATIO * sum(rates[:2])
        return mean if is_steady and not is_fading else None


class _Trend:
    """The memory of one process on one GPU."""

    def __init__(self, now: float) -> None:
        self._tiers = [_Means(period_s, now) for period_s in _PERIODS_S]

    def add(self, now: float, held: int) -> float | None:
        """Take a sample, and return the rate of steady growth, if there is any."""
        for tier in self._tiers:
            tier.add(now, held)
        for tier in self._tiers:
            if tier.rate:
                is_highest = held >= max((*self._tiers[_PEAK_PERIOD].peaks, *tier.peaks))
                return tier.rate if is_highest else None
        return None


def find_free_bytes(gpu: Gpu) -> int | None:
    if gpu.memory_used_bytes is None or gpu.memory_total_bytes is None:
        return None
    return max(0, gpu.memory_total_bytes - gpu.memory_used_bytes - (gpu.memory_reserved_bytes or 0))


def _find_room(process: Process, gpu: Gpu) -> int | None:
    """Return the free memory of the process's GPU, or of its MIG instance."""
    for part in gpu.mig_instances:
        if part.gpu_instance == process.gpu_instance:
            used, total = part.memory_used_bytes, part.memory_total_bytes
            return None if used is None or total is None else max(0, total - used)
    return find_free_bytes(gpu)


def _make_alert(process: Process, rate: float) -> Alert:
    forecast = format_forecast(process.memory_full_in_s or 0)
    message = (
        f"Process {process.pid} keeps taking memory, {format_bytes(60 * rate)} a minute, so the "
        f"GPU will be {forecast}. Look for tensors that are kept from step to step."
    )
    return Alert("memory_growing", Severity.WARNING, forecast, message)


class GrowthTracker:
    """Follows each process's GPU memory."""

    def __init__(self) -> None:
        self._trends: dict[Hashable, _Trend] = {}

    def annotate(self, snapshot: Snapshot) -> tuple[tuple[Process, ...], dict[int, Alert]]:
        """Return the processes with `memory_full_in_s`, and the alerts by GPU."""
        now, rows = snapshot.steady_time, list(snapshot.processes)
        earlier, self._trends = self._trends, {}
        rates: dict[tuple[int | None, int | None], dict[int, float]] = defaultdict(dict)
        for number, row in enumerate(rows):
            if row.gpu_memory_bytes is not None:
                key = row.identity, row.gpu, row.gpu_instance
                if key in self._trends:  # the driver has listed it twice
                    continue
                trend = self._trends[key] = earlier.get(key) or _Trend(now)
                if rate := trend.add(now, row.gpu_memory_bytes):
                    rates[row.gpu, row.gpu_instance][number] = rate
        gpus: dict[int | None, Gpu] = {gpu.index: gpu for gpu in snapshot.gpus}
        alerts = {}
        for (index, _), growing in rates.items():
            fastest = max(growing, key=growing.__getitem__)
            room = _find_room(rows[fastest], gpus[index]) if index in gpus else None
            if room is not None and (left_s := room / sum(growing.values())) <= _MAX_FORECAST_S:
                for number in growing:
                    rows[number] = replace(rows[number], memory_full_in_s=round(left_s, 1))
                alerts[gpus[index].index] = _make_alert(rows[fastest], growing[fastest])
        return tuple(rows), alerts
