"""One moment of a host. Field names are the JSON keys, and None is unknown.

A sample holds no cycle, so `gc=False` spares the garbage collector a fleet's thousands of them.
"""

import time
from collections.abc import Iterable, Mapping

import msgspec

from gputop.base import monotonic
from gputop.base.enums import StrEnum
from gputop.base.units import format_bytes, format_rough_time
from gputop.errors.failure import Failure, GputopError, make_failure


class Severity(StrEnum):
    """How serious an alert or an event is, least first."""

    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class Alert(msgspec.Struct, frozen=True):
    """Something that is amiss with a GPU now."""

    kind: str
    severity: Severity
    summary: str  # a few words, for the GPU's row
    message: str


class Event(msgspec.Struct, frozen=True):
    time: float
    kind: str
    severity: Severity
    message: str
    gpu: int | None = None
    pid: int | None = None
    xid: int | None = None
    monotonic_s: float | None = None

    @property
    def steady_time(self) -> float:
        """Its place among snapshots: see `Snapshot.steady_time`."""
        return self.time if self.monotonic_s is None else self.monotonic_s


class MetricSource(msgspec.Struct, frozen=True, gc=False):
    """Figures that did not come from the GPU's own `source`."""

    source: str
    keys: tuple[str, ...]


class MigInstance(msgspec.Struct, frozen=True):
    gpu_instance: int | None = None
    compute_instance: int | None = None
    uuid: str | None = None
    profile: str | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    sm_active_pct: float | None = None
    sm_occupancy_pct: float | None = None
    tensor_active_pct: float | None = None
    dram_active_pct: float | None = None
    sm_count: int | None = None  # of the compute instance


class Gpu(msgspec.Struct, frozen=True, gc=False):
    index: int
    uuid: str | None = None
    name: str | None = None
    utilization_pct: int | None = None
    sm_active_pct: float | None = None
    sm_occupancy_pct: float | None = None
    tensor_active_pct: float | None = None
    dram_active_pct: float | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    power_w: float | None = None
    power_limit_w: float | None = None
    temperature_c: int | None = None
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    error: str | None = None
    sm_count: int | None = None
    vendor: str | None = None
    pci_bus_id: str | None = None
    fp16_active_pct: float | None = None
    fp32_active_pct: float | None = None
    fp64_active_pct: float | None = None
    memory_busy_pct: int | None = None
    encoder_pct: int | None = None
    decoder_pct: int | None = None
    memory_reserved_bytes: int | None = None
    memory_unaccounted_bytes: int | None = None
    memory_unified: bool | None = None
    energy_j: float | None = None
    fan_pct: int | None = None
    memory_temperature_c: int | None = None
    sm_clock_max_mhz: int | None = None
    performance_state: int | None = None
    throttle_reasons: tuple[str, ...] | None = None
    pcie_tx_bytes_per_s: int | None = None
    pcie_rx_bytes_per_s: int | None = None
    pcie_generation: int | None = None
    pcie_generation_max: int | None = None
    pcie_width: int | None = None
    pcie_width_max: int | None = None
    pcie_replays: int | None = None
    nvlink_tx_bytes_per_s: int | None = None
    nvlink_rx_bytes_per_s: int | None = None
    nvlinks_active: int | None = None
    nvlinks_total: int | None = None
    ecc_enabled: bool | None = None
    ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
    ecc_corrected_lifetime: int | None = None
    ecc_uncorrected_lifetime: int | None = None
    rows_remapped_corrected: int | None = None
    rows_remapped_uncorrected: int | None = None
    memory_repair_pending: bool | None = None
    row_remap_failed: bool | None = None
    compute_mode: str | None = None
    persistence_mode: bool | None = None
    display_active: bool | None = None
    mig_enabled: bool | None = None
    mig_instances: tuple[MigInstance, ...] = ()
    alerts: tuple[Alert, ...] = ()
    notes: tuple[str, ...] = ()  # why figures are missing
    source: str | None = None
    other_sources: tuple[MetricSource, ...] = ()

    def source_of(self, key: str) -> str | None:
        return next((o.source for o in self.other_sources if key in o.keys), self.source)

    def with_metrics(self, source: str, figures: Mapping[str, object]) -> "Gpu":
        if not figures:
            return self
        others = (
            MetricSource(origin.source, tuple(key for key in origin.keys if key not in figures))
            for origin in self.other_sources
        )
        origins = (
            *(origin for origin in others if origin.keys),
            MetricSource(source, tuple(figures)),
        )
        return msgspec.structs.replace(self, **figures, other_sources=origins)

    def with_note(self, note: str | None) -> "Gpu":
        return msgspec.structs.replace(self, notes=(*self.notes, note)) if note else self


class Process(msgspec.Struct, frozen=True, gc=False):
    """A process on one GPU; one that uses several has a row for each."""

    pid: int
    gpu: int | None = None
    user: str | None = None
    command: str | None = None
    gpu_memory_bytes: int | None = None
    sm_pct: int | None = None
    cpu_pct: float | None = None
    run_time_s: float | None = None
    uid: int | None = None
    # With the pid, this names one process for good. None: the pid is not known to be a local one.
    start_ticks: int | None = None
    note: str | None = None
    cupti_attached: bool | None = None  # by gputop, now or for good
    type: str | None = None
    gpu_instance: int | None = None
    compute_instance: int | None = None
    memory_busy_pct: int | None = None
    encoder_pct: int | None = None
    decoder_pct: int | None = None
    ram_bytes: int | None = None
    parent_pid: int | None = None
    state: str | None = None
    slurm_job: str | None = None
    container: str | None = None
    pod: str | None = None
    idle_s: float | None = None
    long_idle: bool | None = None
    kineto: bool | None = None  # true if it is seen to poll for Kineto's requests
    pytorch_version: str | None = None  # of such a process
    rank: int | None = None  # in a distributed job, as its environment says

    @property
    def identity(self) -> tuple[int, int | None]:
        return self.pid, self.start_ticks


def traceable_processes(processes: Iterable[Process]) -> list[Process]:
    """Each local one once. PyTorch's pollers with no GPU count only where there are no others."""
    local = list({p.pid: p for p in processes if p.start_ticks is not None}.values())
    return [process for process in local if process.gpu is not None or not process.kineto] or local


class Snapshot(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    schema: int = 1
    time: float
    host: str
    driver_version: str | None = None
    cuda_version: str | None = None
    cpu_pct: float | None = None
    ram_used_bytes: int | None = None
    ram_total_bytes: int | None = None
    gpus: tuple[Gpu, ...] = ()
    processes: tuple[Process, ...] = ()
    recording: bool = False
    error: Failure | None = None
    cpu_count: int | None = None
    load_average: float | None = None
    swap_used_bytes: int | None = None
    swap_total_bytes: int | None = None
    network_rx_bytes_per_s: int | None = None
    network_tx_bytes_per_s: int | None = None
    disk_read_bytes_per_s: int | None = None
    disk_write_bytes_per_s: int | None = None
    ancestors: tuple[Process, ...] = ()
    events: tuple[Event, ...] = ()  # since the last snapshot that its reader was given
    warnings: tuple[str, ...] = ()
    monotonic_s: float | None = None  # as `time`, but unmoved when the host's clock is set

    @property
    def steady_time(self) -> float:
        """The time to take durations from. Some recordings hold only the wall clock's."""
        return self.time if self.monotonic_s is None else self.monotonic_s


def error_snapshot(error: Exception) -> Snapshot:
    """In place of one that a fault of gputop's own has cost."""
    cause = make_failure("internal_error", cause=repr(error))
    return Snapshot(time=time.time(), monotonic_s=monotonic.now(), host="", error=cause)


class SnapshotFilter(msgspec.Struct, frozen=True):
    """The GPUs and processes that the user asked to see. Empty means all."""

    gpus: frozenset[int] = frozenset()
    users: frozenset[str] = frozenset()
    pids: frozenset[int] = frozenset()

    def find_failure(self, snapshot: Snapshot) -> Failure | None:
        """Why there is nothing to show, if so."""
        present = [gpu.index for gpu in snapshot.gpus]
        if not snapshot.error and (missing := self.gpus.difference(present)):
            return make_failure(
                "no_such_gpu", index=min(missing), choices=", ".join(map(str, present))
            )
        return snapshot.error

    def of(self, snapshot: Snapshot) -> Snapshot:
        if not (self.gpus or self.users or self.pids):
            return snapshot
        gpus = tuple(gpu for gpu in snapshot.gpus if not self.gpus or gpu.index in self.gpus)
        processes = tuple(
            process
            for process in snapshot.processes
            if (not self.gpus or process.gpu is None or process.gpu in self.gpus)
            and (not self.users or process.user in self.users)
            and (not self.pids or process.pid in self.pids)
        )
        ancestors = {process.pid: process for process in snapshot.ancestors}
        others = {p.pid: p for p in snapshot.processes} | ancestors
        needed: set[int] = set()
        for process in processes:
            while (parent := others.get(process.parent_pid or 0)) and parent.pid not in needed:
                needed.add(parent.pid)
                process = parent
        events = tuple(
            event
            for event in snapshot.events
            if (not self.gpus or event.gpu is None or event.gpu in self.gpus)
            and (not self.pids or event.pid is None or event.pid in self.pids)
        )
        return msgspec.structs.replace(
            snapshot,
            gpus=gpus,
            processes=processes,
            ancestors=tuple(process for pid, process in ancestors.items() if pid in needed),
            events=events,
        )


def filter_snapshot(snapshot: Snapshot, selection: SnapshotFilter) -> Snapshot:
    """Raises if there is nothing to show."""
    if fault := selection.find_failure(snapshot):
        raise GputopError(fault)
    return selection.of(snapshot)


def idle_message(process: Process) -> str:
    held, time = format_bytes(process.gpu_memory_bytes), format_rough_time(process.idle_s or 0)
    return f"Process {process.pid} has held {held} for {time} without using the GPU."
