"""Follows snapshots, and adds alerts, events and how long each process has been idle."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from gputop.base.units import format_count, format_local_time
from gputop.model.snapshot import (
    Alert,
    Event,
    Gpu,
    Process,
    Severity,
    Snapshot,
    idle_message,
)
from gputop.sources.health.alerts import BUSY_PCT, find_alerts
from gputop.sources.health.xids import explain_xid

_MIN_IDLE_MEMORY_BYTES = 256 << 20
_EVENT_COOLDOWN_S = 60.0  # a condition that comes and goes is logged once
_XID_ALERT_DURATION_S = 600.0
_TRANSIENT_KINDS = ("idle_sms", "pcie_degraded", "unaccounted_memory", "stale_figures")
_DCGM_LAG_S = 35.0  # dcgm-exporter samples every 30 s
_BLANK_ACTIVITY = dict.fromkeys(
    key for key in Gpu.__struct_fields__ if key.endswith(("_active_pct", "_occupancy_pct"))
)
_STALE_ALERT = Alert(
    "stale_figures",
    Severity.WARNING,
    "stale SM figures",
    "It is busy, yet every activity counter reads 0, as after an Xid 31, so they are left out. "
    "If that lasts, reset the GPU.",
)


def _has_stale_gpm(gpu: Gpu) -> bool:
    """DCGM's figures lag, so its source makes this test itself, against its own utilisation."""
    if gpu.sm_active_pct != 0 or gpu.source_of("sm_active_pct") != "gpm":
        return False
    return (gpu.utilization_pct or 0) >= BUSY_PCT and not any(
        getattr(gpu, k) for k in _BLANK_ACTIVITY
    )


def _debounce_s(alert: Alert, gpu: Gpu) -> float:
    """Figures are read at different moments, so one sample can mislead as a job starts or ends."""
    if alert.kind == "idle_sms" and gpu.source_of("sm_active_pct") != "gpm":
        return _DCGM_LAG_S
    return 1.5 * (alert.kind in _TRANSIENT_KINDS)


class _Timestamp(NamedTuple):
    """A moment by both clocks."""

    wall: float  # to show
    steady: float  # to take durations from


@dataclass
class _GpuHealth:
    """One GPU's past."""

    index: int
    due: dict[str, float] | None = None  # what its last reading showed, and from when to say so
    open: dict[str, tuple[Alert, _Timestamp]] = field(
        default_factory=dict
    )  # and when each last held
    xids: dict[int, _Timestamp] = field(default_factory=dict)
    nvlinks: int = 0
    counts: dict[str, tuple[int, float]] = field(default_factory=dict)  # as logged, and when
    had_activity: bool = False

    def _remembered(self, gpu: Gpu, now: float) -> Iterator[Alert]:
        self.xids = {
            n: at for n, at in self.xids.items() if now - at.steady < _XID_ALERT_DURATION_S
        }
        for number, at in self.xids.items():
            severity, message = explain_xid(number)
            yield Alert(
                "xid", severity, f"Xid {number}", f"At {format_local_time(at.wall)}, {message}"
            )
        # Links that were never up may only lack a bridge.
        self.nvlinks = max(self.nvlinks, gpu.nvlinks_active or 0)
        if gpu.nvlinks_active is not None and gpu.nvlinks_active < self.nvlinks:
            down = format_count(self.nvlinks - gpu.nvlinks_active, "NVLink")
            message = f"{down} went down. Collectives slow or hang: reset the GPU, and see dmesg."
            yield Alert("nvlink_down", Severity.ERROR, f"{down} down", message)

    def annotate(self, gpu: Gpu, now: float) -> Gpu:
        alerts = []
        first_figures = gpu.sm_active_pct is not None and not self.had_activity
        self.had_activity |= first_figures
        if _has_stale_gpm(gpu):
            gpu, alerts = replace(gpu, **_BLANK_ACTIVITY), [_STALE_ALERT]
        alerts += [*self._remembered(gpu, now), *find_alerts(gpu)]
        # With no earlier sample to confirm it, one must do: it may be the only one.
        before, at_once = self.due or {}, self.due is None or first_figures
        self.due = {
            alert.kind: before.get(alert.kind, now + (0 if at_once else _debounce_s(alert, gpu)))
            for alert in alerts
        }
        alerts = [alert for alert in alerts if self.due[alert.kind] <= now]
        alerts.sort(key=lambda alert: -list(Severity).index(alert.severity))
        return replace(gpu, alerts=tuple(alerts))

    def changes(self, gpu: Gpu, now: _Timestamp) -> Iterator[Event]:
        holding = {alert.kind: alert for alert in gpu.alerts if alert.kind != "xid"}
        if gpu.error:
            holding["failed"] = Alert("failed", Severity.ERROR, "failed", gpu.error)
        for kind, alert in holding.items():
            if kind not in self.open:
                yield Event(now.wall, kind, alert.severity, alert.message, self.index)
            self.open[kind] = alert, now
        for kind, (alert, last) in list(self.open.items()):
            idle_link = kind == "pcie_degraded" and (gpu.utilization_pct or 0) < BUSY_PCT
            if kind in holding or gpu.error or idle_link:  # then there is no telling
                continue
            if kind == "failed" or now.steady - last.steady >= _EVENT_COOLDOWN_S:
                del self.open[kind]
                if alert.severity != Severity.INFO:
                    over = f"Over since {format_local_time(last.wall)}: {alert.summary}."
                    yield Event(now.wall, kind, Severity.INFO, over, self.index)
        yield from self._rises(gpu, now)

    def _rises(self, gpu: Gpu, now: _Timestamp) -> Iterator[Event]:
        for key, severity in (
            ("ecc_corrected", Severity.INFO),
            ("ecc_uncorrected", Severity.ERROR),
        ):
            if (count := getattr(gpu, key)) is None:
                continue
            logged, at = self.counts.setdefault(key, (count, now.steady - _EVENT_COOLDOWN_S))
            if count < logged or (count > logged and now.steady - at >= _EVENT_COOLDOWN_S):
                self.counts[key] = count, now.steady
                if count > logged and (
                    logged or severity == Severity.INFO
                ):  # else its alert was logged
                    errors = format_count(count - logged, f"more {key[4:]} memory error")
                    yield Event(now.wall, key, severity, f"{errors}, {count:,} in all.", self.index)


@dataclass
class _IdleState:
    since: float
    memory: int | None
    logged: bool = False


def _is_idle(process: Process, gpu: Gpu | None) -> bool | None:
    if process.sm_pct is not None:
        shares = process.sm_pct, process.memory_busy_pct, process.encoder_pct, process.decoder_pct
        return not any(shares)
    if gpu is None:
        return None
    own = [i.sm_active_pct for i in gpu.mig_instances if i.gpu_instance == process.gpu_instance]
    # Where only the whole GPU is measured, it says something of a process only while it is idle.
    return True if (own[0] if own else gpu.utilization_pct) == 0 else None


class HealthTracker:
    def __init__(self, idle_after_s: float) -> None:
        self._idle_after_s = idle_after_s
        self._watches: dict[int, _GpuHealth] = {}
        self._uses: dict[object, _IdleState] = {}

    def _watch(self, index: int) -> _GpuHealth:
        return self._watches.get(index) or self._watches.setdefault(index, _GpuHealth(index))

    def _with_idle_times(self, snapshot: Snapshot, events: list[Event]) -> tuple[Process, ...]:
        gpus, now = {gpu.index: gpu for gpu in snapshot.gpus}, snapshot.steady_time
        earlier, self._uses, rows = self._uses, {}, []
        for process in snapshot.processes:
            idle = _is_idle(process, None if process.gpu is None else gpus.get(process.gpu))
            key, memory = (process.identity, process.gpu), process.gpu_memory_bytes
            use = earlier.get(key)
            if not (idle and use and use.memory == memory and use.since <= now):
                use = _IdleState(now, memory)
            if idle is not None:
                self._uses[key] = use
                holds = (memory or 0) >= _MIN_IDLE_MEMORY_BYTES and "graphics" not in (
                    process.type or ""
                )
                long_idle = holds and now - use.since >= self._idle_after_s
                process = replace(process, idle_s=round(now - use.since, 1), long_idle=long_idle)
            if process.long_idle and not use.logged:
                use.logged = True
                message, place = idle_message(process), (process.gpu, process.pid)
                events.append(Event(snapshot.time, "idle_process", Severity.INFO, message, *place))
            rows.append(process)
        return tuple(rows)

    def annotate(self, snapshot: Snapshot, xids: Iterable[tuple[int, float, int]] = ()) -> Snapshot:
        """`xids` are the new ones: each a GPU, a Unix time and a number."""
        events, now = [], _Timestamp(snapshot.time, snapshot.steady_time)
        for index, at, number in xids:
            recent = self._watch(index).xids
            # One fault is often announced by every SM.
            if number not in recent or now.steady - recent[number].steady >= 1:
                recent[number] = _Timestamp(at, now.steady)
                events.append(Event(round(at, 3), "xid", *explain_xid(number), index, xid=number))
        gpus = tuple(self._watch(gpu.index).annotate(gpu, now.steady) for gpu in snapshot.gpus)
        for gpu in gpus:
            events += self._watch(gpu.index).changes(gpu, now)
        processes = self._with_idle_times(snapshot, events)
        stamped = tuple(replace(event, monotonic_s=snapshot.monotonic_s) for event in events)
        return replace(snapshot, gpus=gpus, processes=processes, events=stamped)
