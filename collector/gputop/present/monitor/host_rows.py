"""A host in one row, for the screen and for plain text."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from gputop.base.hostlist import natural_sort_key
from gputop.base.units import UNKNOWN, format_int, format_pct, format_used_total
from gputop.errors.failure import Failure
from gputop.model.snapshot import Gpu, Severity, Snapshot, idle_message
from gputop.present.monitor.columns import Column, job_label, ratio

# From the most pressing.
UNHEALTHY, DOWN, WARNED, OUTLIER, IDLE, CONNECTING, HEALTHY = range(7)
_STATUS_BY_SEVERITY = {Severity.ERROR: UNHEALTHY, Severity.WARNING: WARNED}


class HostIssue(NamedTuple):
    level: int
    summary: str
    message: str
    gpu: int | None = None


@dataclass(frozen=True)
class HostRow:
    label: str
    snapshot: Snapshot | None = None
    failure: Failure | None = None
    outliers: Mapping[int, str] = field(
        default_factory=dict
    )  # how each outlier among its GPUs differs

    @property
    def fresh(self) -> Snapshot | None:
        """None of a host that has fallen silent, whose figures would pass for new ones."""
        return None if self.failure else self.snapshot

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.fresh.gpus if self.fresh else ()

    @property
    def error(self) -> Failure | None:
        return self.failure or (self.snapshot.error if self.snapshot else None)

    def gpu_values(self, key: str) -> list[float]:
        return [value for gpu in self.gpus if (value := getattr(gpu, key)) is not None]

    def mean(self, key: str) -> float | None:
        return sum(values) / len(values) if (values := self.gpu_values(key)) else None

    def total(self, key: str) -> int | None:
        return round(sum(values)) if (values := self.gpu_values(key)) else None

    def _remarks(self) -> Iterable[HostIssue]:
        if trouble := self.error:
            summary = trouble.message.removeprefix(self.label.partition(" ")[0] + " ")
            words = f"{trouble.message} {trouble.fix}"
            yield HostIssue(DOWN if self.failure else UNHEALTHY, summary.split("\n")[0][:-1], words)
        elif not self.snapshot:
            yield HostIssue(CONNECTING, "connecting…", "")
        elif not self.gpus:
            yield HostIssue(IDLE, "no GPU to show", "It has no GPU, or none that --gpu names.")
        for warning in self.fresh.warnings if self.fresh else ():
            yield HostIssue(UNHEALTHY, "driver", warning)
        for gpu in self.gpus:
            if not (gpu.alerts or gpu.error or self.outliers):
                continue
            name, alerts = (
                f"GPU {gpu.index}",
                [a for a in gpu.alerts if a.severity != Severity.INFO],
            )
            for alert in alerts:
                concern, summary = (
                    _STATUS_BY_SEVERITY.get(alert.severity, WARNED),
                    f"{name} {alert.summary}",
                )
                yield HostIssue(concern, summary, f"{name}: {alert.message}", gpu.index)
            if gpu.error and not alerts:
                yield HostIssue(UNHEALTHY, f"{name} failed", f"{name}: {gpu.error}", gpu.index)
            if odd := self.outliers.get(gpu.index):
                message = f"{name} is unlike the median GPU of its job: {odd}."
                yield HostIssue(OUTLIER, f"{name} {odd}", message, gpu.index)
        for process in self.snapshot.processes if self.snapshot and self.gpus else ():
            if process.long_idle:
                summary = f"GPU {format_int(process.gpu)} held but idle"
                yield HostIssue(IDLE, summary, idle_message(process))

    @cached_property
    def issues(self) -> list[HostIssue]:
        return sorted(self._remarks(), key=lambda remark: remark.level)

    @property
    def level(self) -> int:
        return self.issues[0].level if self.issues else HEALTHY

    @property
    def status(self) -> str:
        if not (remarks := self.issues):
            return ""
        mark = "! " if self.level <= WARNED else "~ " * (self.level == OUTLIER)
        return mark + remarks[0].summary + f", +{len(remarks) - 1}" * (len(remarks) > 1)

    @cached_property
    def owners(self) -> list[str]:
        """Users with their jobs, those with the most processes first."""
        processes = self.fresh.processes if self.fresh else ()
        names = ("/".join(filter(None, (p.user, job_label(p)))) for p in processes)
        return [name for name, _ in Counter(filter(None, names)).most_common()]


def _format_owners(row: HostRow) -> str:
    first, *others = row.owners or [""]
    return first + f" +{len(others)}" * bool(others)


def _memory_fraction(row: HostRow) -> float | None:
    return ratio(row.total("memory_used_bytes"), row.total("memory_total_bytes"))


def _value_column(
    title: str,
    meaning: str,
    value: Callable[[HostRow], float | None],
    text: Callable[[float | None], str],
    width: int,
    drop_priority: int,
) -> Column[HostRow]:
    return Column(
        title,
        meaning,
        lambda row: text(value(row)),
        width,
        drop_priority=drop_priority,
        value=value,
    )


def _mean_column(title: str, meaning: str, key: str, drop_priority: int) -> Column[HostRow]:
    return _value_column(
        title, meaning, lambda row: row.mean(key), format_pct, max(4, len(title)), drop_priority
    )


HOST_COLUMNS: tuple[Column[HostRow], ...] = (
    Column("Host", "as you named it", lambda row: row.label, 4, left=True),
    Column(
        "GPUs",
        "a bar for each one's utilisation",
        lambda row: str(len(row.gpus) or UNKNOWN),
        4,
        value=lambda row: len(row.gpus) or None,
    ),
    _mean_column("Util", "utilisation, the mean of its GPUs", "utilization_pct", 0),
    _mean_column("SM", "SM activity, likewise", "sm_active_pct", 1),
    _mean_column("Tensor", "tensor cores' activity, likewise", "tensor_active_pct", 6),
    Column(
        "Memory",
        "used and total, of all its GPUs",
        lambda row: format_used_total(
            row.total("memory_used_bytes"), row.total("memory_total_bytes")
        ),
        10,
        drop_priority=0,
        value=_memory_fraction,
    ),
    _value_column(
        "Power",
        "of all its GPUs",
        lambda row: row.total("power_w"),
        lambda w: format_int(w, "W"),
        6,
        4,
    ),
    _value_column(
        "Temp",
        "of its hottest GPU",
        lambda row: max(row.gpu_values("temperature_c"), default=None),
        lambda degrees: format_int(degrees, "C"),
        4,
        2,
    ),
    _value_column(
        "CPU",
        "the host's own load",
        lambda row: row.fresh.cpu_pct if row.fresh else None,
        format_pct,
        4,
        5,
    ),
    Column(
        "User/job",
        "the user and job with the most processes",
        _format_owners,
        16,
        left=True,
        drop_priority=3,
    ),
    Column(
        "Status",
        "unhealthy GPUs, lost hosts, warnings, then outliers",
        lambda row: row.status,
        6,
        left=True,
        value=lambda row: HEALTHY - row.level,
    ),
)


def sort_host_rows(
    rows: Iterable[HostRow], column: Column[HostRow], reverse: bool
) -> list[HostRow]:
    """Amounts go from the largest down, and unknown ones come last either way."""
    rows = sorted(rows, key=lambda row: natural_sort_key(row.label))
    if not (value := column.value):
        return sorted(rows, key=lambda row: natural_sort_key(column.text(row)), reverse=reverse)
    sign = 1 if reverse else -1
    return sorted(rows, key=lambda row: ((figure := value(row)) is None, sign * (figure or 0)))
