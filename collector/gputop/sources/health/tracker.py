"""Follows snapshots, and adds alerts, events and how long each process has been idle."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from gputop.base.units import format_count, format_local_time
from gputop.model.gpu import Alert, Gpu, Severity
from gputop.model.snapshot import Event, Process, ProcessType, Snapshot, idle_message
from gputop.sources.health.alerts import find_alerts
from gputop.sources.health.growth import GrowthTracker
from gputop.sources.health.spinning import SpinTracker
from gputop.sources.health.xids import explain_xid
from gputop.sources.reading import BUSY_PCT

_MIN_IDLE_BYTES = 256 << 20
_EVENT_COOLDOWN_S = 60.0  # a condition that comes and goes is logged once
_XID_ALERT_S = 600.0  # how long its alert lasts
_TRANSIENT_KINDS = ("idle_sms", "pcie_degraded", "unaccounted_memory", "stale_figures")
_TRANSIENT_DEBOUNCE_S = 1.5
_ECC_SEVERITIES = {"ecc_corrected": Severity.INFO, "ecc_uncorrected": Severity.ERROR}
_GRAPHICS_TYPES = ProcessType.GRAPHICS, ProcessType.COMPUTE_AND_GRAPHICS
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
    """Return whether GPM shows a busy GPU as wholly idle. DCGM's reader makes its own test."""
    if gpu.sm_active_pct != 0 or gpu.source_of("sm_active_pct") != "gpm":
        return False
    is_busy = (gpu.utilization_pct or 0) >= BUSY_PCT
    return is_busy and not any(getattr(gpu, key) for key in _BLANK_ACTIVITY)


def _debounce_s(alert: Alert, gpu: Gpu) -> float:
    """Return how long an alert must hold. A sample's values are read at different moments."""
    if alert.kind == "idle_sms" and gpu.source_of("sm_active_pct") != "gpm":
        return _DCGM_LAG_S
    return _TRANSIENT_DEBOUNCE_S if alert.kind in _TRANSIENT_KINDS else 0


class _Timestamp(NamedTuple):
    wall: float  # to show
    steady: float  # to take durations from


class _GpuHealth:
    """What is remembered of one GPU, to confirm its alerts and to log their changes."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.xids: dict[int, _Timestamp] = {}
        self._confirm_at: dict[str, float] | None = None  # for the alerts of its last reading
        self._active: dict[str, tuple[Alert, _Timestamp]] = {}  # and when each last held
        self._peak_nvlinks = 0
        self._logged_ecc: dict[str, tuple[int, float]] = {}  # the count, and when it was logged
        self._had_activity = False

    def _alerts_from_past(self, gpu: Gpu, now: float) -> Iterator[Alert]:
        self.xids = {n: at for n, at in self.xids.items() if now - at.steady < _XID_ALERT_S}
        for number, at in self.xids.items():
            severity, text = explain_xid(number)
            message = f"At {format_local_time(at.wall)}, {text}"
            yield Alert("xid", severity, f"Xid {number}", message)
        # Links that were never up may only lack a bridge.
        self._peak_nvlinks = max(self._peak_nvlinks, gpu.nvlinks_active or 0)
        if gpu.nvlinks_active is not None and gpu.nvlinks_active < self._peak_nvlinks:
            down = format_count(self._peak_nvlinks - gpu.nvlinks_active, "NVLink")
            message = f"{down} went down. Collectives slow or hang: reset the GPU, and see dmesg."
            yield Alert("nvlink_down", Severity.ERROR, f"{down} down", message)

    def annotate(self, gpu: Gpu, now: float, of_processes: Iterable[Alert]) -> Gpu:
        """Add the alerts that have held for long enough, the most serious first."""
        alerts = list(of_processes)
        is_first_activity = gpu.sm_active_pct is not None and not self._had_activity
        self._had_activity |= is_first_activity
        if _has_stale_gpm(gpu):
            gpu = replace(gpu, **_BLANK_ACTIVITY)
            alerts.append(_STALE_ALERT)
        alerts += [*self._alerts_from_past(gpu, now), *find_alerts(gpu)]
        if any(alert.kind == "hung" for alert in alerts):
            alerts = [alert for alert in alerts if alert.kind != "idle_sms"]
        # With no earlier sample to confirm it, one must do: it may be the only one.
        before = self._confirm_at or {}
        at_once = self._confirm_at is None or is_first_activity
        self._confirm_at = {
            alert.kind: before.get(alert.kind, now + (0 if at_once else _debounce_s(alert, gpu)))
            for alert in alerts
        }
        alerts = [alert for alert in alerts if self._confirm_at[alert.kind] <= now]
        alerts.sort(key=lambda alert: -list(Severity).index(alert.severity))
        return replace(gpu, alerts=tuple(alerts))

    def events(self, gpu: Gpu, now: _Timestamp) -> Iterator[Event]:
        """Yield an event for each alert that has begun or is over, and for new memory errors."""
        holding = {alert.kind: alert for alert in gpu.alerts if alert.kind != "xid"}
        if gpu.error:
            holding["failed"] = Alert("failed", Severity.ERROR, "failed", gpu.error)
        for kind, alert in holding.items():
            if kind not in self._active:
                yield Event(now.wall, kind, alert.severity, alert.message, self.index)
            self._active[kind] = alert, now
        for kind, (alert, last) in list(self._active.items()):
            idle_link = kind == "pcie_degraded" and (gpu.utilization_pct or 0) < BUSY_PCT
            if kind in holding or gpu.error or idle_link:  # then there is no telling
                continue
            if kind == "failed" or now.steady - last.steady >= _EVENT_COOLDOWN_S:
                del self._active[kind]
                if alert.severity != Severity.INFO:
                    over = f"Over since {format_local_time(last.wall)}: {alert.summary}."
                    yield Event(now.wall, kind, Severity.INFO, over, self.index)
        yield from self._ecc_events(gpu, now)

    def _ecc_events(self, gpu: Gpu, now: _Timestamp) -> Iterator[Event]:
        for key, severity in _ECC_SEVERITIES.items():
            if (count := getattr(gpu, key)) is None:
                continue
            logged, at = self._logged_ecc.setdefault(key, (count, now.steady - _EVENT_COOLDOWN_S))
            if count < logged or (count > logged and now.steady - at >= _EVENT_COOLDOWN_S):
                self._logged_ecc[key] = count, now.steady
                # The first uncorrected errors are logged as their alert.
                if count > logged and (logged or severity == Severity.INFO):
                    noun = f"more {key.removeprefix('ecc_')} memory error"
                    message = f"{format_count(count - logged, noun)}, {count:,} in all."
                    yield Event(now.wall, key, severity, message, self.index)


@dataclass
class _IdleState:
    since: float
    memory: int | None
    logged: bool = False


def is_idle(process: Process, gpu: Gpu | None) -> bool | None:
    """Return whether a process uses nothing of its GPU, or None if that is not known."""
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
        self._gpus: dict[int, _GpuHealth] = {}
        self._idle_states: dict[object, _IdleState] = {}
        self._process_trackers = SpinTracker(), GrowthTracker()

    def _health_of(self, index: int) -> _GpuHealth:
        return self._gpus.get(index) or self._gpus.setdefault(index, _GpuHealth(index))

    def _with_idle_times(self, snapshot: Snapshot, events: list[Event]) -> tuple[Process, ...]:
        gpus = {gpu.index: gpu for gpu in snapshot.gpus}
        now = snapshot.steady_time
        earlier, self._idle_states = self._idle_states, {}
        rows = []
        for process in snapshot.processes:
            idle = is_idle(process, None if process.gpu is None else gpus.get(process.gpu))
            key = process.identity, process.gpu
            memory = process.gpu_memory_bytes
            state = earlier.get(key)
            if not (idle and state and state.memory == memory and state.since <= now):
                state = _IdleState(now, memory)
            if idle is not None:
                self._idle_states[key] = state
                holds = (memory or 0) >= _MIN_IDLE_BYTES and process.type not in _GRAPHICS_TYPES
                long_idle = holds and now - state.since >= self._idle_after_s
                process = replace(process, idle_s=round(now - state.since, 1), long_idle=long_idle)
            if process.long_idle and not state.logged:
                state.logged = True
                event = Event(snapshot.time, "idle_process", Severity.INFO, idle_message(process))
                events.append(replace(event, gpu=process.gpu, pid=process.pid))
            rows.append(process)
        return tuple(rows)

    def annotate(self, snapshot: Snapshot, xids: Iterable[tuple[int, float, int]] = ()) -> Snapshot:
        """Add alerts, events and idle times. Each new Xid is a GPU, a Unix time and a number."""
        events = []
        now = _Timestamp(snapshot.time, snapshot.steady_time)
        for index, at, number in xids:
            recent = self._health_of(index).xids
            # One fault is often announced by every SM.
            if number not in recent or now.steady - recent[number].steady >= 1:
                recent[number] = _Timestamp(at, now.steady)
                events.append(Event(round(at, 3), "xid", *explain_xid(number), index, xid=number))
        alerts: dict[int, list[Alert]] = defaultdict(list)
        for tracker in self._process_trackers:
            processes, found = tracker.annotate(snapshot)
            snapshot = replace(snapshot, processes=processes)
            for index, alert in found.items():
                alerts[index].append(alert)
        gpus = tuple(
            self._health_of(gpu.index).annotate(gpu, now.steady, alerts[gpu.index])
            for gpu in snapshot.gpus
        )
        for gpu in gpus:
            events += self._health_of(gpu.index).events(gpu, now)
        processes = self._with_idle_times(snapshot, events)
        stamped = tuple(replace(event, monotonic_s=snapshot.monotonic_s) for event in events)
        return replace(snapshot, gpus=gpus, processes=processes, events=stamped)
