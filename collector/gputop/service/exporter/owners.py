"""What each job and each user holds, in a bounded number of series."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from gputop.model.snapshot import Process
from gputop.service.exporter.series import Labels, MetricFamily, Series, sanitize_label

MAX_OWNERS = 64
OTHER_OWNERS_LABEL = "(other)"  # sanitize_label lets no bracket through

Key = TypeVar("Key")
_Owner = tuple[str | None, ...]
# By name: the key in Process, how the values of several make one, and the help.
_Table = dict[str, tuple[str, Callable[[list[float]], float], str]]


def _sum_as_ratio(percentages: list[float]) -> float:
    return sum(percentages) / 100


_PER_HOST_METRICS: _Table = {
    "processes": ("pid", len, "Its GPU processes"),
    "cpu_cores": ("cpu_pct", _sum_as_ratio, "CPU that its GPU processes use"),
    "ram_bytes": ("ram_bytes", sum, "RAM that its GPU processes hold"),
}
_PER_GPU_METRICS: _Table = {
    "gpu_processes": ("pid", len, "Its processes on this GPU"),
    "gpu_memory_bytes": ("gpu_memory_bytes", sum, "Memory that it holds on this GPU"),
    "gpu_utilization_ratio": ("sm_pct", _sum_as_ratio, "Its share of this GPU's time"),
    "gpu_idle_seconds": ("idle_s", min, "How long it has left this GPU unused"),
}


def _group_by(rows: Iterable[Process], key: Callable[[Process], Key]) -> dict[Key, list[Process]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def _user_key(process: Process) -> _Owner | None:
    return (sanitize_label(process.user),) if process.user else None


def _job_key(process: Process) -> _Owner | None:
    names = {"slurm": process.slurm_job, "pod": process.pod, "container": process.container}
    user = process.user and sanitize_label(process.user)
    return next(((kind, sanitize_label(name), user) for kind, name in names.items() if name), None)


def _aggregate(
    rows: Sequence[Process], table: _Table, kind: str, labels: Labels
) -> Iterator[Series]:
    for name, (key, fold, help) in table.items():
        if None not in (parts := [getattr(row, key) for row in rows]):
            yield MetricFamily(f"gputop_{kind}_{name}", help), labels, fold(parts)


def _capped_series(
    kind: str, keys: Sequence[str], groups: dict[_Owner | None, list[Process]]
) -> Iterator[Series]:
    """Yield owners' series. The oldest keep their names, so newcomers cannot break a series."""
    ranked = sorted(
        ((owner, rows) for owner, rows in groups.items() if owner),
        key=lambda group: min((row.start_ticks or 0, row.pid) for row in group[1]),
    )
    if rest := [row for _, rows in ranked[MAX_OWNERS:] for row in rows]:
        ranked[MAX_OWNERS:] = [((OTHER_OWNERS_LABEL,) * len(keys), rest)]
    for owner, rows in ranked:
        labels = dict(zip(keys, owner, strict=True))
        distinct = [*{row.pid: row for row in rows}.values()]
        yield from _aggregate(distinct, _PER_HOST_METRICS, kind, labels)
        for gpu, on_gpu in _group_by(rows, lambda row: row.gpu).items():
            if gpu is not None:
                yield from _aggregate(on_gpu, _PER_GPU_METRICS, kind, {**labels, "gpu": gpu})


def owner_series(processes: Sequence[Process]) -> Iterator[Series]:
    # Prometheus itself sets `job` and `instance`, and in Kubernetes `pod` and `container` too.
    yield from _capped_series("job", ("kind", "name", "user"), _group_by(processes, _job_key))
    yield from _capped_series("user", ("user",), _group_by(processes, _user_key))
