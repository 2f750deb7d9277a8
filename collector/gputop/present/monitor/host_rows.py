"""A host in one row, for the screen and for plain text."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from gputop.base.hostlist import natural
from gputop.base.units import UNKNOWN, percent, size_of, whole
from gputop.errors.failure import Failure
from gputop.model.snapshot import ERROR, INFO, WARNING, Gpu, Snapshot, idle_message
from gputop.present.monitor.columns import Column, job_of, ratio

# From the most pressing.
UNHEALTHY, DOWN, WARNED, OUTLIER, IDLE, CONNECTING, WELL = range(7)
_CONCERNS = {ERROR: UNHEALTHY, WARNING: WARNED}


class Remark(NamedTuple):
    concern: int
    summary: str
    message: str
    gpu: int | None = None


@dataclass(frozen=True)
class HostRow:
    label: str
    snapshot: Snapshot | None = None
    failure: Failure | None = None
    odd: Mapping[int, str] = field(default_factory=dict)  # how each outlier among its GPUs differs

    @property
    def fresh(self) -> Snapshot | None:
        """None of a host that has fallen silent, whose figures would pass for new ones."""
        return None if self.failure else self.snapshot

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.fresh.gpus if self.fresh else ()

    @property
    def trouble(self) -> Failure | None:
        return self.failure or (self.snapshot.error if self.snapshot else None)

    def known(self, key: str) -> list[float]:
        return [value for gpu in self.gpus if (value := getattr(gpu, key)) is not None]

    def mean(self, key: str) -> float | None:
        return sum(values) / len(values) if (values := self.known(key)) else None

    def total(self, key: str) -> int | None:
        return round(sum(values)) if (values := self.known(key)) else None

    def _remarks(self) -> Iterable[Remark]:
        if trouble := self.trouble:
            summary = trouble.message.removeprefix(self.label.partition(" ")[0] + " ")
            words = f"{trouble.message} {trouble.fix}"
            yield Remark(DOWN if self.failure else UNHEALTHY, summary.split("\n")[0][:-1], words)
        elif not self.snapshot:
            yield Remark(CONNECTING, "connecting…", "")
        elif not self.gpus:
            yield Remark(IDLE, "no GPU to show", "It has no GPU, or none that --gpu names.")
        for warning in self.fresh.warnings if self.fresh else ():
            yield Remark(UNHEALTHY, "driver", warning)
        for gpu in self.gpus:
            if not (gpu.alerts or gpu.error or self.odd):
                continue
            name, alerts = f"GPU {gpu.index}", [a for a in gpu.alerts if a.severity != INFO]
            for alert in alerts:
                concern, summary = _CONCERNS.get(alert.severity, WARNED), f"{name} {alert.summary}"
                yield Remark(concern, summary, f"{name}: {alert.message}", gpu.index)
            if gpu.error and not alerts:
                yield Remark(UNHEALTHY, f"{name} failed", f"{name}: {gpu.error}", gpu.index)
            if odd := self.odd.get(gpu.index):
                message = f"{name} is unlike the median GPU of its job: {odd}."
                yield Remark(OUTLIER, f"{name} {odd}", message, gpu.index)
        for process in self.snapshot.processes if self.snapshot and self.gpus else ():
            if process.long_idle:
                summary = f"GPU {whole(process.gpu)} held but idle"
                yield Remark(IDLE, summary, idle_message(process))

    @cached_property
    def remarks(self) -> list[Remark]:
        return sorted(self._remarks(), key=lambda remark: remark.concern)

    @property
    def concern(self) -> int:
        return self.remarks[0].concern if self.remarks else WELL

    @property
    def status(self) -> str:
        if not (remarks := self.remarks):
            return ""
        mark = "! " if self.concern <= WARNED else "~ " * (self.concern == OUTLIER)
        return mark + remarks[0].summary + f", +{len(remarks) - 1}" * (len(remarks) > 1)

    @cached_property
    def owners(self) -> list[str]:
        """Users with their jobs, those with the most processes first."""
        processes = self.fresh.processes if self.fresh else ()
        names = ("/".join(filter(None, (p.user, job_of(p)))) for p in processes)
        return [name for name, _ in Counter(filter(None, names)).most_common()]


def _owners(row: HostRow) -> str:
    first, *others = row.owners or [""]
    return first + f" +{len(others)}" * bool(others)


def _memory(row: HostRow) -> float | None:
    return ratio(row.total("memory_used_bytes"), row.total("memory_total_bytes"))


def _figure(
    title: str,
    meaning: str,
    value: Callable[[HostRow], float | None],
    text: Callable[[float | None], str],
    width: int,
    spare: int,
) -> Column[HostRow]:
    return Column(title, meaning, lambda row: text(value(row)), width, spare=spare, value=value)


def _mean(title: str, meaning: str, key: str, spare: int) -> Column[HostRow]:
    return _figure(title, meaning, lambda row: row.mean(key), percent, max(4, len(title)), spare)


HOST_COLUMNS: tuple[Column[HostRow], ...] = (
    Column("Host", "as you named it", lambda row: row.label, 4, left=True),
    Column(
        "GPUs",
        "a bar for each one's utilisation",
        lambda row: str(len(row.gpus) or UNKNOWN),
        4,
        value=lambda row: len(row.gpus) or None,
    ),
    _mean("Util", "utilisation, the mean of its GPUs", "utilization_pct", 0),
    _mean("SM", "SM activity, likewise", "sm_active_pct", 1),
    _mean("Tensor", "tensor cores' activity, likewise", "tensor_active_pct", 6),
    Column(
        "Memory",
        "used and total, of all its GPUs",
        lambda row: size_of(row.total("memory_used_bytes"), row.total("memory_total_bytes")),
        10,
        spare=0,
        value=_memory,
    ),
    _figure(
        "Power", "of all its GPUs", lambda row: row.total("power_w"), lambda w: whole(w, "W"), 6, 4
    ),
    _figure(
        "Temp",
        "of its hottest GPU",
        lambda row: max(row.known("temperature_c"), default=None),
        lambda degrees: whole(degrees, "C"),
        4,
        2,
    ),
    _figure(
        "CPU",
        "the host's own load",
        lambda row: row.fresh.cpu_pct if row.fresh else None,
        percent,
        4,
        5,
    ),
    Column("User/job", "the user and job with the most processes", _owners, 16, left=True, spare=3),
    Column(
        "Status",
        "unhealthy GPUs, lost hosts, warnings, then outliers",
        lambda row: row.status,
        6,
        left=True,
        value=lambda row: WELL - row.concern,
    ),
)


def in_order(rows: Iterable[HostRow], column: Column[HostRow], reverse: bool) -> list[HostRow]:
    """Amounts go from the largest down, and unknown ones come last either way."""
    rows = sorted(rows, key=lambda row: natural(row.label))
    if not (value := column.value):
        return sorted(rows, key=lambda row: natural(column.text(row)), reverse=reverse)
    sign = 1 if reverse else -1
    return sorted(rows, key=lambda row: ((figure := value(row)) is None, sign * (figure or 0)))
