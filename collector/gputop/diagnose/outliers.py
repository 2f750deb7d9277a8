"""GPUs that are unlike the others of their job."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from statistics import median
from typing import NamedTuple

from gputop.model.snapshot import Process, Snapshot

_FEWEST_PEERS = 3
_NO_DIGITS = str.maketrans("", "", "0123456789")
_WEIGHT = 0.2  # of each new sample, so that one pause makes no outlier


class _Sign(NamedTuple):
    key: str
    label: str
    unit: str
    below: float | None  # how far under the job's median is odd, and how far over it
    above: float | None


# In a collective the slow rank may be the only one at work, or the only one at rest.
_SIGNS = (
    _Sign("utilization_pct", "util", "%", 30, 30),
    _Sign("sm_active_pct", "SM", "%", 25, 25),
    _Sign("sm_clock_mhz", "clock", " MHz", 300, None),
    _Sign("temperature_c", "temp", "C", None, 15),
)
Figures = Sequence[float | None]
_figures_of = attrgetter(*(sign.key for sign in _SIGNS))


@lru_cache(4096)
def _without_numbers(command: str) -> str:
    """Ranks differ in those, as in --local-rank=3."""
    return command.translate(_NO_DIGITS)


def _work(process: Process) -> Hashable:
    return process.slurm_job or (process.user, _without_numbers((process.command or "")[:400]))


class Recent:
    """One host's GPUs that are in use: whose each is, and its figures, smoothed."""

    def __init__(self) -> None:
        self.gpus: dict[int, tuple[Hashable, Figures]] = {}

    def add(self, snapshot: Snapshot | None) -> None:
        processes = [p for p in snapshot.processes if p.command] if snapshot else []
        mains = {p.gpu: p for p in sorted(processes, key=lambda p: p.gpu_memory_bytes or 0)}
        earlier, self.gpus = self.gpus, {}
        for gpu in snapshot.gpus if snapshot else ():
            if gpu.index not in mains or gpu.error:
                continue
            work = gpu.name, _work(mains[gpu.index])
            figures: Figures = _figures_of(gpu)
            known, before = earlier.get(gpu.index, (None, ()))
            if known == work:
                figures = [
                    new if new is None or old is None else old + _WEIGHT * (new - old)
                    for new, old in zip(figures, before, strict=True)
                ]
            self.gpus[gpu.index] = work, figures


def _odd(sign: _Sign, values: Figures) -> Iterator[tuple[int, str]]:
    if len(known := [value for value in values if value is not None]) < _FEWEST_PEERS:
        return
    usual = median(known)
    low, high = usual - (sign.below or float("inf")), usual + (sign.above or float("inf"))
    if low < min(known) and max(known) < high:
        return
    odd = [(n, v) for n, v in enumerate(values) if v is not None and not low < v < high]
    for place, value in odd if 3 * len(odd) <= len(known) else ():
        yield place, f"{sign.label} {value:.0f}{sign.unit} vs {usual:.0f}{sign.unit}"


def outliers(hosts: Mapping[str, Recent]) -> dict[str, dict[int, str]]:
    """For each host that has any: each such GPU's index, and the first way in which it is odd."""
    jobs: dict[Hashable, list[tuple[str, int, Figures]]] = defaultdict(list)
    for name, recent in hosts.items():
        for index, (work, figures) in recent.gpus.items():
            jobs[work].append((name, index, figures))
    found: dict[str, dict[int, str]] = {}
    for peers in jobs.values():
        columns = zip(*(figures for _, _, figures in peers), strict=True)
        for sign, values in zip(_SIGNS, columns, strict=True):
            for place, words in _odd(sign, values):
                name, index, _ = peers[place]
                found.setdefault(name, {}).setdefault(index, words)
    return found
