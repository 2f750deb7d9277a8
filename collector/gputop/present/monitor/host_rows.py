"""A host in one row, for the screen and for plain text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import cached_property
from typing import NamedTuple

from gputop.base.hostlist import natural_sort_key
from gputop.base.units import format_int, format_pct, format_used_total
from gputop.errors.failure import Failure
from gputop.model.gpu import Gpu, Severity
from gputop.model.snapshot import Snapshot, idle_message, job_label
from gputop.present.monitor.columns import Column, ratio, value_column


class HostStatus(IntEnum):
    """How a host is doing, the most pressing first."""

    UNHEALTHY = auto()
    DOWN = auto()
    WARNED = auto()
    OUTLIER = auto()
    IDLE = auto()
    CONNECTING = auto()
    HEALTHY = auto()


class HostIssue(NamedTuple):
    """Something to tell about a host, or about one of its GPUs."""

    level: HostStatus
    summary: str
    message: str
    gpu: int | None = None


@dataclass(frozen=True)
class HostRow:
    label: str
    snapshot: Snapshot | None = None
    failure: Failure | None = None  # why the connection was lost
    outliers: Mapping[int, str] = field(default_factory=dict)  # by GPU, how it differs

    @property
    def current_snapshot(self) -> Snapshot | None:
        """The snapshot, unless the host is lost: its old values would pass for new ones."""
        return None if self.failure else self.snapshot

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.current_snapshot.gpus if self.current_snapshot else ()

    @property
    def error(self) -> Failure | None:
        return self.failure or (self.snapshot.error if self.snapshot else None)

    def gpu_values(self, key: str) -> list[float]:
        return [value for gpu in self.gpus if (value := getattr(gpu, key)) is not None]

    def mean(self, key: str) -> float | None:
        return sum(values) / len(values) if (values := self.gpu_values(key)) else None

    def total(self, key: str) -> int | None:
        return round(sum(values)) if (values := self.gpu_values(key)) else None

    def _find_gpu_issues(self, gpu: Gpu) -> Iterator[HostIssue]:
        index, name = gpu.index, f"GPU {gpu.index}"
        alerts = [alert for alert in gpu.alerts if alert.severity != Severity.INFO]
        for alert in alerts:
            level = HostStatus.UNHEALTHY if alert.severity == Severity.ERROR else HostStatus.WARNED
            yield HostIssue(level, f"{name} {alert.summary}", f"{name}: {alert.message}", index)
        if gpu.error and not alerts:
            yield HostIssue(HostStatus.UNHEALTHY, f"{name} failed", f"{name}: {gpu.error}", index)
        if difference := self.outliers.get(index):
            message = f"{name} is unlike the median GPU of its job: {difference}."
            yield HostIssue(HostStatus.OUTLIER, f"{name} {difference}", message, index)

    def _find_issues(self) -> Iterator[HostIssue]:
        if error := self.error:
            level = HostStatus.DOWN if self.failure else HostStatus.UNHEALTHY
            # The message's first line, without the host's name and the full stop.
            text = error.message.removeprefix(self.label.partition(" ")[0] + " ")
            yield HostIssue(level, text.split("\n")[0][:-1], error.message_and_fix)
        elif not self.snapshot:
            yield HostIssue(HostStatus.CONNECTING, "connecting…", "")
        elif not self.gpus:
            message = "It has no GPU, or none that --gpu names."
            yield HostIssue(HostStatus.IDLE, "no GPU to show", message)
        if not (snapshot := self.current_snapshot):
            return
        for warning in snapshot.warnings:
            yield HostIssue(HostStatus.UNHEALTHY, "driver", warning)
        for gpu in snapshot.gpus:
            if gpu.alerts or gpu.error or self.outliers:
                yield from self._find_gpu_issues(gpu)
        for process in snapshot.processes:
            if process.long_idle and snapshot.gpus:
                summary = f"GPU {format_int(process.gpu)} held but idle"
                yield HostIssue(HostStatus.IDLE, summary, idle_message(process))

    @cached_property
    def issues(self) -> list[HostIssue]:
        return sorted(self._find_issues(), key=lambda issue: issue.level)

    @property
    def level(self) -> HostStatus:
        return self.issues[0].level if self.issues else HostStatus.HEALTHY

    @property
    def status(self) -> str:
        """The most pressing issue in a few words, and how many more there are."""
        if not self.issues:
            return ""
        first, *others = self.issues
        text = f"{first.summary}, +{len(others)}" if others else first.summary
        if first.level <= HostStatus.WARNED:
            return f"! {text}"
        return f"~ {text}" if first.level == HostStatus.OUTLIER else text

    @cached_property
    def owners(self) -> list[str]:
        """Users with their jobs, those with the most processes first."""
        processes = self.current_snapshot.processes if self.current_snapshot else ()
        names = ("/".join(filter(None, (p.user, job_label(p)))) for p in processes)
        return [name for name, _ in Counter(filter(None, names)).most_common()]


def _format_owners(row: HostRow) -> str:
    first, *others = row.owners or [""]
    return f"{first} +{len(others)}" if others else first


def _total_memory(row: HostRow) -> tuple[int | None, int | None]:
    return row.total("memory_used_bytes"), row.total("memory_total_bytes")


HOST_COLUMNS: tuple[Column[HostRow], ...] = (
    Column("Host", "as you named it", lambda row: row.label, 4, align_left=True),
    value_column("GPUs", "a bar for each one's utilisation",
        lambda row: len(row.gpus) or None, format_int, 4),
    value_column("Util", "utilisation, the mean of its GPUs",
        lambda row: row.mean("utilization_pct"), format_pct, 4),
    value_column("SM", "SM activity, likewise",
        lambda row: row.mean("sm_active_pct"), format_pct, 4, drop_priority=1),
    value_column("Tensor", "tensor cores' activity, likewise",
        lambda row: row.mean("tensor_active_pct"), format_pct, 6, drop_priority=6),
    Column("Memory", "used and total, of all its GPUs",
        lambda row: format_used_total(*_total_memory(row)), 10,
        sort_key=lambda row: ratio(*_total_memory(row))),
    value_column("Power", "of all its GPUs",
        lambda row: row.total("power_w"), lambda watts: format_int(watts, "W"), 6, drop_priority=4),
    value_column("Temp", "of its hottest GPU",
        lambda row: max(row.gpu_values("temperature_c"), default=None),
        lambda degrees: format_int(degrees, "C"), 4, drop_priority=2),
    value_column("CPU", "the host's own load",
        lambda row: row.current_snapshot.cpu_pct if row.current_snapshot else None, format_pct, 4,
        drop_priority=5),
    Column("User/job", "the user and job with the most processes", _format_owners, 16,
        align_left=True, drop_priority=3),
    Column("Status", "unhealthy GPUs, lost hosts, warnings, then outliers", lambda row: row.status,
        6, align_left=True, sort_key=lambda row: HostStatus.HEALTHY - row.level),
)  # fmt: skip


def sort_host_rows(
    rows: Iterable[HostRow], column: Column[HostRow], reverse: bool
) -> list[HostRow]:
    """Sort by a column. Amounts go from the largest down, and unknown ones always last."""
    rows = sorted(rows, key=lambda row: natural_sort_key(row.label))
    if not (sort_key := column.sort_key):
        return sorted(rows, key=lambda row: natural_sort_key(column.format(row)), reverse=reverse)
    sign = 1 if reverse else -1
    return sorted(rows, key=lambda row: ((value := sort_key(row)) is None, sign * (value or 0)))
