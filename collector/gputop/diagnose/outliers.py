"""GPUs that are unlike the others of their job."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from statistics import median
from typing import NamedTuple

from gputop.model.snapshot import Process, Snapshot

_MIN_GPUS = 3
_DELETE_DIGITS = str.maketrans("", "", "0123456789")
_EMA_WEIGHT = 0.2  # of each new sample, so that one pause makes no outlier


class _Threshold(NamedTuple):
    key: str
    label: str
    unit: str
    below: float | None  # how far under the job's median is odd, and how far over it
    above: float | None


# In a collective the slow rank may be the only one at work, or the only one at rest.
_THRESHOLDS = (
    _Threshold("utilization_pct", "util", "%", 30, 30),
    _Threshold("sm_active_pct", "SM", "%", 25, 25),
    _Threshold("sm_clock_mhz", "clock", " MHz", 300, None),
    _Threshold("temperature_c", "temp", "C", None, 15),
)
MetricValues = Sequence[float | None]
_metric_values = attrgetter(*(sign.key for sign in _THRESHOLDS))


@lru_cache(4096)
def _strip_digits(command: str) -> str:
    """Ranks differ in those, as in --local-rank=3."""
    return command.translate(_DELETE_DIGITS)


def _job_key(process: Process) -> Hashable:
    return process.slurm_job or (process.user, _strip_digits((process.command or "")[:400]))


class SmoothedGpuMetrics:
    """One host's GPUs that are in use: whose each is, and its figures, smoothed."""

    def __init__(self) -> None:
        self.gpus: dict[int, tuple[Hashable, MetricValues]] = {}

    def add(self, snapshot: Snapshot | None) -> None:
        processes = [p for p in snapshot.processes if p.command] if snapshot else []
        mains = {p.gpu: p for p in sorted(processes, key=lambda p: p.gpu_memory_bytes or 0)}
        earlier, self.gpus = self.gpus, {}
        for gpu in snapshot.gpus if snapshot else ():
            if gpu.index not in mains or gpu.error:
                continue
            work = gpu.name, _job_key(mains[gpu.index])
            figures: MetricValues = _metric_values(gpu)
            known, before = earlier.get(gpu.index, (None, ()))
            if known == work:
                figures = [
                    new if new is None or old is None else old + _EMA_WEIGHT * (new - old)
                    for new, old in zip(figures, before, strict=True)
                ]
            self.gpus[gpu.index] = work, figures


def _find_deviations(sign: _Threshold, values: MetricValues) -> Iterator[tuple[int, str]]:
    if len(known := [value for value in values if value is not None]) < _MIN_GPUS:
        return
    usual = median(known)
    low, high = usual - (sign.below or float("inf")), usual + (sign.above or float("inf"))
    if low < min(known) and max(known) < high:
        return
    odd = [(n, v) for n, v in enumerate(values) if v is not None and not low < v < high]
    for place, value in odd if 3 * len(odd) <= len(known) else ():
        yield place, f"{sign.label} {value:.0f}{sign.unit} vs {usual:.0f}{sign.unit}"


def find_outliers(hosts: Mapping[str, SmoothedGpuMetrics]) -> dict[str, dict[int, str]]:
    """For each host that has any: each such GPU's index, and the first way in which it is odd."""
    jobs: dict[Hashable, list[tuple[str, int, MetricValues]]] = defaultdict(list)
    for name, recent in hosts.items():
        for index, (work, figures) in recent.gpus.items():
            jobs[work].append((name, index, figures))
    found: dict[str, dict[int, str]] = {}
    for peers in jobs.values():
        columns = zip(*(figures for _, _, figures in peers), strict=True)
        for sign, values in zip(_THRESHOLDS, columns, strict=True):
            for place, words in _find_deviations(sign, values):
                name, index, _ = peers[place]
                found.setdefault(name, {}).setdefault(index, words)
    return found
