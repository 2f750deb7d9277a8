"""Tells a GPU that spins from one that works, and raises an alert when a job looks hung."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from msgspec.structs import replace

from gputop.base.units import format_lower_bound
from gputop.model.gpu import Alert, Gpu, GpuState, Severity
from gputop.model.snapshot import Process, ProcessType, RunState, Snapshot, job_key

HUNG_ALERT_AFTER_S = 60.0
SPINNING_STATES = GpuState.SPINNING, GpuState.POLLING
_MIN_SPIN_UTILIZATION_PCT = 99
_MAX_SPIN_DRAM_PCT = 0.2
_MIN_SPIN_SMS = 0.9  # a kernel that waits holds an SM; tiny kernels and copies leave gaps
_MAX_SPIN_POWER_SHARE = 0.4  # of the limit
_MAX_SPIN_POWER_W = 45  # for a small card, which draws more than that share for nothing
_MAX_QUIET_LINK_BYTES_PER_S = 2_000_000
_MIN_WORKING_CPU_PCT = 20


def _is_computing(gpu: Gpu) -> bool:
    pipes = gpu.tensor_active_pct, gpu.fp16_active_pct, gpu.fp32_active_pct, gpu.fp64_active_pct
    if any(pipes):
        return True
    if gpu.power_w is None or not gpu.power_limit_w:
        return False
    return gpu.power_w > max(_MAX_SPIN_POWER_SHARE * gpu.power_limit_w, _MAX_SPIN_POWER_W)


def classify_gpu(gpu: Gpu) -> GpuState:
    """Return what a whole GPU does, by one sample."""
    if gpu.utilization_pct is None:  # as under MIG
        return GpuState.BUSY
    if gpu.utilization_pct < _MIN_SPIN_UTILIZATION_PCT:
        return GpuState.WORKING if gpu.utilization_pct or gpu.sm_active_pct else GpuState.IDLE
    if gpu.memory_busy_pct or (gpu.dram_active_pct or 0) > _MAX_SPIN_DRAM_PCT or _is_computing(gpu):
        return GpuState.WORKING
    if gpu.sm_active_pct is not None and gpu.sm_count:
        if gpu.sm_active_pct / 100 * gpu.sm_count < _MIN_SPIN_SMS:
            return GpuState.WORKING
    elif None in (gpu.memory_busy_pct, gpu.power_w, gpu.power_limit_w):
        return GpuState.BUSY
    links = gpu.pcie_rx_bytes_per_s, gpu.nvlink_rx_bytes_per_s, gpu.nvlink_tx_bytes_per_s
    has_traffic = sum(filter(None, links)) > _MAX_QUIET_LINK_BYTES_PER_S
    return GpuState.POLLING if has_traffic else GpuState.SPINNING


def classify_process(process: Process, gpu: Gpu, others: Sequence[Process]) -> GpuState:
    """Return what a GPU does for one of its processes. `others` are the rest of them."""
    state = classify_gpu(gpu)
    if state is GpuState.IDLE or not others:
        return state
    if process.sm_pct is None or process.type is ProcessType.MPS:  # its server gets the credit
        return GpuState.BUSY
    if not process.sm_pct:
        return GpuState.IDLE if any(other.sm_pct for other in others) else GpuState.BUSY
    if state is GpuState.WORKING and any(other.sm_pct != 0 for other in others):
        return GpuState.WORKING if process.memory_busy_pct else GpuState.BUSY
    return state


def is_driver_row(row: Process) -> bool:
    return row.type is not None or row.gpu_memory_bytes is not None


def list_driver_rows(snapshot: Snapshot) -> list[Process]:
    """List the driver's own rows. In a container, they may have the host's pids."""
    return list(filter(is_driver_row, snapshot.processes))


def _is_at_work(process: Process, state: GpuState | None) -> bool:
    """Return whether a rank may be doing something for which the others rightly wait."""
    if state in (GpuState.WORKING, GpuState.BUSY):
        return True
    is_saving = process.state is RunState.WAITING_FOR_IO and bool(process.cpu_pct)
    return is_saving or (process.cpu_pct or 0) >= _MIN_WORKING_CPU_PCT


def make_hung_alert(process: Process) -> Alert:
    pid = "" if process.start_ticks is None else f" {process.pid}"
    message = (
        f"It looks hung: for {format_lower_bound(process.spinning_s or 0)} a kernel has run that "
        f"neither computes nor moves data. For the rank and the line: gputop why{pid}"
    )
    return Alert("hung", Severity.WARNING, "looks hung", message)


def _find_families(rows: Sequence[Process]) -> dict[int, Hashable]:
    """Return, by pid, what processes that may be of one job have in common."""
    parents = {row.pid: row.parent_pid for row in rows if not row.rank_group}

    def find(row: Process) -> Hashable:
        if row.start_ticks is None or not is_driver_row(row):  # a container hides who is who
            return None
        if row.rank_group:
            return job_key(row)
        return parents.get(row.parent_pid or 0) or row.parent_pid or row.pid

    return {row.pid: find(row) for row in rows}


class SpinTracker:
    """Follows how long each process's GPU has spun."""

    def __init__(self) -> None:
        self._since: dict[Hashable, float] = {}
        self._worked_at: dict[Hashable, float] = {}  # by job

    def annotate(self, snapshot: Snapshot) -> tuple[tuple[Process, ...], dict[int, Alert]]:
        """Return the processes with `spinning_s` and `looks_hung`, and the alerts by GPU."""
        if not any(classify_gpu(gpu) in SPINNING_STATES for gpu in snapshot.gpus):
            self._since, self._worked_at = {}, {}
            return snapshot.processes, {}
        families = _find_families(snapshot.processes)
        rows = self._time_spins(snapshot, families)
        spinning = [row for row in rows if (row.spinning_s or 0) >= HUNG_ALERT_AFTER_S]
        since = snapshot.steady_time - HUNG_ALERT_AFTER_S
        hung = [row for row in spinning if self._worked_at.get(families[row.pid], since) <= since]
        jobs = set(map(job_key, hung))
        rows = [replace(row, looks_hung=True) if job_key(row) in jobs else row for row in rows]
        return tuple(rows), {row.gpu: make_hung_alert(row) for row in hung if row.gpu is not None}

    def _time_spins(self, snapshot: Snapshot, families: dict[int, Hashable]) -> list[Process]:
        now, gpus = snapshot.steady_time, {gpu.index: gpu for gpu in snapshot.gpus}
        sharers: dict[int | None, list[Process]] = defaultdict(list)
        for process in list_driver_rows(snapshot):
            sharers[process.gpu].append(process)
        earlier, self._since = self._since, {}
        rows, states = [], []
        for process in snapshot.processes:
            state = None
            if process.gpu in gpus and is_driver_row(process):
                others = [other for other in sharers[process.gpu] if other is not process]
                state = classify_process(process, gpus[process.gpu], others)
            if state in SPINNING_STATES:
                key = process.identity, process.gpu
                self._since[key] = min(now, earlier.get(key, now))
                process = replace(process, spinning_s=round(now - self._since[key], 1))
            rows.append(process)
            states.append(state)
        self._note_work(zip(rows, states, strict=True), families, now)
        return rows

    def _note_work(
        self,
        states: Iterable[tuple[Process, GpuState | None]],
        families: dict[int, Hashable],
        now: float,
    ) -> None:
        """A process that waits for its GPU may spin on a CPU, so only the others' use counts."""
        rows = list(states)
        spinners = {row.pid for row, state in rows if state in SPINNING_STATES}
        hidden_spinners = sum(families[pid] is None for pid in spinners)
        self._worked_at = {k: at for k, at in self._worked_at.items() if k in families.values()}
        for row, state in rows:
            if state is GpuState.WORKING or (row.pid not in spinners and _is_at_work(row, state)):
                if state is None and hidden_spinners:  # this may be one of them, by its local pid
                    hidden_spinners -= 1
                else:
                    self._worked_at[families[row.pid]] = now
