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
# Of each period's rate to the mean: to find a leak, and so that its steps do not then hide it.
_STEADY_RATIOS, _LOOSE_RATIOS = (0.7, 1.4), (0.4, 2.0)
_MIN_LATE_RATIO = 0.85  # of a late rate to an early one
_FREED_PEAK_S = 600  # for this long, growth up to an earlier peak only takes back what was freed
_MAX_FORECAST_S = 86400
# Weights that are being loaded come over PCIe as fast as memory grows, while the SMs rest.
_LOADING_RATIOS = 0.5, 4.0
_MAX_LOADING_SM_PCT = 10
_SMOOTHING_S = 15


class _Means:
    """The rates of growth between the mean memory of the last few periods of one length."""

    def __init__(self, period_s: float, now: float) -> None:
        self._period_s = period_s
        self._began = now
        self._sums = 0.0, 0.0
        self._count = self._periods = 0
        self._means: deque[tuple[float, float]] = deque(maxlen=_MEANS)
        self._rates: list[float] = []  # in bytes a second

    def add(self, now: float, held: int) -> bool:
        """Take a sample, and return whether a period has ended."""
        if has_ended := now - self._began >= self._period_s:
            self._means.append((self._sums[0] / self._count, self._sums[1] / self._count))
            self._rates = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in pairwise(self._means)]
            self._began, self._sums, self._count = now, (0.0, 0.0), 0
            self._periods += 1
        self._sums = self._sums[0] + now, self._sums[1] + held
        self._count += 1
        return has_ended

    @property
    def is_fading(self) -> bool:
        """Whether each period grew less than the one before. The very first holds the start-up."""
        rates = self._rates[1:] if self._periods <= _MEANS else self._rates
        declines = all(earlier > later for earlier, later in pairwise(rates))
        return len(rates) > 1 and declines and rates[-1] < _MIN_LATE_RATIO * rates[0]

    def find_steady_rate(self, low: float, high: float) -> float | None:
        mean = sum(self._rates) / (_MEANS - 1)
        is_steady = all(low * mean <= rate <= high * mean for rate in self._rates)
        return mean if len(self._means) == _MEANS and mean > 0 and is_steady else None


class _Trend:
    """The memory of one process on one GPU."""

    def __init__(self, now: float) -> None:
        self._tiers = [_Means(period_s, now) for period_s in _PERIODS_S]
        self._rate: float | None = None
        self._tier: _Means | None = None  # that shows it
        self._held = self._freed_peak = 0
        self._freed_at = self._sampled_at = now
        self._received_per_s = self._sm_pct = 0.0

    def _update_rate(self) -> None:
        found, self._tier, self._rate = self._tier, None, None
        for number, tier in enumerate(self._tiers):
            rate = tier.find_steady_rate(*(_LOOSE_RATIOS if tier is found else _STEADY_RATIOS))
            if rate and (tier is found or not any(t.is_fading for t in self._tiers[number:])):
                self._tier, self._rate = tier, rate
                return

    def _is_loading(self, rate: float) -> bool:
        low, high = _LOADING_RATIOS
        is_resting = self._sm_pct < _MAX_LOADING_SM_PCT
        return is_resting and low * rate <= self._received_per_s <= high * rate

    def add(self, now: float, held: int, gpu: Gpu) -> float | None:
        """Take a sample, and return the rate of steady growth, if there is any."""
        weight, self._sampled_at = min(1, (now - self._sampled_at) / _SMOOTHING_S), now
        self._received_per_s += weight * ((gpu.pcie_rx_bytes_per_s or 0) - self._received_per_s)
        self._sm_pct += weight * ((gpu.sm_active_pct or 0) - self._sm_pct)
        if now - self._freed_at > _FREED_PEAK_S:
            self._freed_peak = 0
        if held < self._held and self._held >= self._freed_peak:
            self._freed_peak, self._freed_at = self._held, now
        self._held = held
        if sum(tier.add(now, held) for tier in self._tiers):
            self._update_rate()
        is_leak = self._rate and held > self._freed_peak and not self._is_loading(self._rate)
        return self._rate if is_leak else None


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
        gpus: dict[int | None, Gpu] = {gpu.index: gpu for gpu in snapshot.gpus}
        earlier, self._trends = self._trends, {}
        rates: dict[tuple[int | None, int | None], dict[int, float]] = defaultdict(dict)
        for number, row in enumerate(rows):
            if row.gpu_memory_bytes is not None and row.gpu in gpus:
                key = row.identity, row.gpu, row.gpu_instance
                if key in self._trends:  # the driver has listed it twice
                    continue
                trend = self._trends[key] = earlier.get(key) or _Trend(now)
                if rate := trend.add(now, row.gpu_memory_bytes, gpus[row.gpu]):
                    rates[row.gpu, row.gpu_instance][number] = rate
        alerts = {}
        for (index, _), growing in rates.items():
            fastest = max(growing, key=growing.__getitem__)
            room = _find_room(rows[fastest], gpus[index])
            if room is not None and (left_s := room / sum(growing.values())) <= _MAX_FORECAST_S:
                for number in growing:
                    rows[number] = replace(rows[number], memory_full_in_s=round(left_s, 1))
                alerts[gpus[index].index] = _make_alert(rows[fastest], growing[fastest])
        return tuple(rows), alerts
