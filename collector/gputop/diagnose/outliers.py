"""Finds the GPUs whose metrics are unlike the others of their job."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from math import inf
from operator import attrgetter
from statistics import median
from typing import NamedTuple

from gputop.base.text import strip_digits
from gputop.model.snapshot import Process, Snapshot

_MIN_GPUS = 3
_EMA_WEIGHT = 0.2  # of each new sample, so that one pause makes no outlier


class _Threshold(NamedTuple):
    key: str
    label: str
    unit: str
    below: float  # how far under the job's median makes an outlier, and how far over it
    above: float


# In a collective the slow rank may be the only one at work, or the only one at rest.
_THRESHOLDS = (
    _Threshold("utilization_pct", "util", "%", 30, 30),
    _Threshold("sm_active_pct", "SM", "%", 25, 25),
    _Threshold("sm_clock_mhz", "clock", " MHz", 300, inf),
    _Threshold("temperature_c", "temp", "C", inf, 15),
)
MetricValues = Sequence[float | None]
_metric_values = attrgetter(*(threshold.key for threshold in _THRESHOLDS))


@lru_cache(4096)
def _job_key(process: Process) -> Hashable:
    return process.slurm_job or (process.user, strip_digits((process.command or "")[:400]))


class SmoothedGpuMetrics:
    """The moving averages of one host's busy GPUs, each with the job that uses it."""

    def __init__(self) -> None:
        self.gpus: dict[int, tuple[Hashable, MetricValues]] = {}

    def add(self, snapshot: Snapshot | None) -> None:
        earlier, self.gpus = self.gpus, {}
        if not snapshot:
            return
        processes = [p for p in snapshot.processes if p.command]
        largest = {p.gpu: p for p in sorted(processes, key=lambda p: p.gpu_memory_bytes or 0)}
        for gpu in snapshot.gpus:
            if gpu.index not in largest or gpu.error:
                continue
            job = gpu.name, _job_key(largest[gpu.index])
            metrics: MetricValues = _metric_values(gpu)
            earlier_job, before = earlier.get(gpu.index, (None, ()))
            if earlier_job == job:
                metrics = [
                    new if new is None or old is None else old + _EMA_WEIGHT * (new - old)
                    for new, old in zip(metrics, before, strict=True)
                ]
            self.gpus[gpu.index] = job, metrics


def _find_deviations(threshold: _Threshold, values: MetricValues) -> Iterator[tuple[int, str]]:
    """Yield the index and description of each outlier, unless over a third of the values are."""
    if len(known := [value for value in values if value is not None]) < _MIN_GPUS:
        return
    middle = median(known)
    low = middle - threshold.below
    high = middle + threshold.above
    if low < min(known) and max(known) < high:
        return
    outliers = [(n, v) for n, v in enumerate(values) if v is not None and not low < v < high]
    if 3 * len(outliers) <= len(known):
        label, unit = threshold.label, threshold.unit
        for position, value in outliers:
            yield position, f"{label} {value:.0f}{unit} vs {middle:.0f}{unit}"


def find_outliers(hosts: Mapping[str, SmoothedGpuMetrics]) -> dict[str, dict[int, str]]:
    """Return the first deviation of each outlier, by host and GPU index."""
    jobs: dict[Hashable, list[tuple[str, int, MetricValues]]] = defaultdict(list)
    for name, host in hosts.items():
        for index, (job, metrics) in host.gpus.items():
            jobs[job].append((name, index, metrics))
    found: dict[str, dict[int, str]] = {}
    for peers in jobs.values():
        columns = zip(*(metrics for _, _, metrics in peers), strict=True)
        for threshold, values in zip(_THRESHOLDS, columns, strict=True):
            for position, description in _find_deviations(threshold, values):
                name, index, _ = peers[position]
                found.setdefault(name, {}).setdefault(index, description)
    return found
