"""One moment of a host. Field names are the JSON keys, and None is unknown.

A sample holds no cycle, so `gc=False` spares the garbage collector a fleet's thousands of them.
"""

import time
from collections.abc import Hashable, Iterable

import msgspec

from gputop.base import monotonic
from gputop.base.enums import StrEnum
from gputop.base.units import format_bytes, format_rough_time
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.model.ending import EndedProcess
from gputop.model.gpu import Gpu, Severity
from gputop.model.metrics import Metric, select_graphed
from gputop.model.slowdown import Slowdown

MAX_TIMESTAMP_S = 1 << 35  # the year 3058


class Event(msgspec.Struct, frozen=True):
    """A line of the event log: an alert began or ended, or something happened."""

    time: float
    kind: str
    severity: Severity
    message: str
    gpu: int | None = None
    pid: int | None = None
    xid: int | None = None
    monotonic_s: float | None = None
    process: EndedProcess | None = None  # of the kind process_ended
    slowdown: Slowdown | None = None  # of the kind slowdown

    @property
    def steady_time(self) -> float:
        """The time that orders it among snapshots: see `Snapshot.steady_time`."""
        return self.time if self.monotonic_s is None else self.monotonic_s


class ProcessType(StrEnum):
    COMPUTE = "compute"
    GRAPHICS = "graphics"
    COMPUTE_AND_GRAPHICS = "compute+graphics"
    MPS = "mps"


class RunState(StrEnum):
    RUNNING = "running"
    SLEEPING = "sleeping"
    WAITING_FOR_IO = "waiting for I/O"
    STOPPED = "stopped"
    ZOMBIE = "zombie"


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
    type: ProcessType | None = None
    gpu_instance: int | None = None
    compute_instance: int | None = None
    memory_busy_pct: int | None = None
    encoder_pct: int | None = None
    decoder_pct: int | None = None
    ram_bytes: int | None = None
    parent_pid: int | None = None
    state: RunState | None = None
    slurm_job: str | None = None
    container: str | None = None
    pod: str | None = None
    idle_s: float | None = None
    long_idle: bool | None = None
    kineto: bool | None = None  # true if it is seen to poll for Kineto's requests
    pytorch_version: str | None = None  # of such a process
    rank: int | None = None  # in a distributed job, as its environment says
    world_size: int | None = None
    rank_group: str | None = None  # the same for the ranks of one job
    spinning_s: float | None = None  # for which its kernel has neither computed nor moved data
    looks_hung: bool | None = None
    memory_full_in_s: float | None = None  # if its GPU memory keeps growing
    step_ms: float | None = None  # between its optimizer's steps, under `gputop run`

    @property
    def identity(self) -> tuple[int, int | None]:
        return self.pid, self.start_ticks


PROCESS_METRICS = (
    Metric("sm_pct", label="SM"),
    Metric("gpu_memory_bytes", label="GPU memory", colour="cyan"),
    Metric("memory_busy_pct", label="Memory busy", colour="cyan"),
    Metric("cpu_pct", label="CPU", colour="magenta"),
    Metric("ram_bytes", label="RAM", colour="cyan"),
)


def job_key(process: Process) -> Hashable:
    """Return what the ranks of one job have in common. Any other process is a job by itself."""
    return (process.uid, process.rank_group) if process.rank_group else process.pid


def job_label(process: Process) -> str | None:
    return process.slurm_job or process.pod or process.container


def traceable_processes(processes: Iterable[Process]) -> list[Process]:
    """Return each local process once. Kineto's with no GPU count only if there are no others."""
    local = list({p.pid: p for p in processes if p.start_ticks is not None}.values())
    return [process for process in local if process.gpu is not None or not process.kineto] or local


class Snapshot(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One sample of a host, its GPUs and their processes."""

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
    recording: bool = False  # replayed, and not live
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


ALL_HOST_METRICS = (
    Metric("cpu_pct", "Use of all CPUs", "CPU", position=1),
    Metric("cpu_count", "Logical CPUs", exported_as="cpus"),
    Metric("load_average", "Load over a minute", "Load", position=8, top_key="cpu_count"),
    Metric("ram_used_bytes", "RAM in use", "RAM", "cyan", position=2, top_key="ram_total_bytes"),
    Metric("ram_total_bytes", "All of its RAM"),
    Metric("swap_used_bytes", "Swap in use", "Swap", "cyan", 7, top_key="swap_total_bytes"),
    Metric("swap_total_bytes", "All of its swap"),
    Metric("network_rx_bytes_per_s", "Received over the network", "Network in", "blue", position=3),
    Metric("network_tx_bytes_per_s", "Sent over the network", "Network out", "blue", position=5),
    Metric("disk_read_bytes_per_s", "Read from disks", "Disk read", "blue", position=4),
    Metric("disk_write_bytes_per_s", "Written to disks", "Disk write", "blue", position=6),
)
GRAPHED_HOST_METRICS = select_graphed(ALL_HOST_METRICS)


def error_snapshot(error: Exception) -> Snapshot:
    """Return the snapshot that stands in for one lost to a bug in gputop."""
    cause = make_failure("internal_error", cause=repr(error))
    return Snapshot(time=time.time(), monotonic_s=monotonic.now(), host="", error=cause)


class SnapshotFilter(msgspec.Struct, frozen=True):
    """The GPUs and processes that the user asked to see. Empty means all."""

    gpus: frozenset[int] = frozenset()
    users: frozenset[str] = frozenset()
    pids: frozenset[int] = frozenset()

    def find_failure(self, snapshot: Snapshot) -> Failure | None:
        """Return why there is nothing to show, or None."""
        present = [gpu.index for gpu in snapshot.gpus]
        if not snapshot.error and (missing := self.gpus.difference(present)):
            choices = ", ".join(map(str, present))
            return make_failure("no_such_gpu", index=min(missing), choices=choices)
        return snapshot.error

    def keeps_event(self, gpu: int | None, pid: int | None) -> bool:
        is_of_gpu = not self.gpus or gpu is None or gpu in self.gpus
        return is_of_gpu and (not self.pids or pid is None or pid in self.pids)

    def apply(self, snapshot: Snapshot) -> Snapshot:
        """Keep the selected GPUs and processes, with their ancestors and events."""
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
        events = tuple(event for event in snapshot.events if self.keeps_event(event.gpu, event.pid))
        kept = tuple(process for pid, process in ancestors.items() if pid in needed)
        return msgspec.structs.replace(
            snapshot, gpus=gpus, processes=processes, ancestors=kept, events=events
        )


def filter_snapshot(snapshot: Snapshot, selection: SnapshotFilter) -> Snapshot:
    """Apply the filter, or raise GputopError if there is nothing to show."""
    if failure := selection.find_failure(snapshot):
        raise GputopError(failure)
    return selection.apply(snapshot)


def idle_message(process: Process) -> str:
    """Describe an idle process, in the same words for the event log and the screen."""
    held = format_bytes(process.gpu_memory_bytes)
    duration = format_rough_time(process.idle_s or 0)
    return f"Process {process.pid} has held {held} for {duration} without using the GPU."


def format_forecast(seconds: float) -> str:
    """Say when a GPU's memory will be full, in the same words for an alert and the screen."""
    minutes = max(1, round(seconds / 60))
    return (
        f"full in about {minutes} min" if minutes < 120 else f"full in about {minutes / 60:.0f} h"
    )


def unverified_failure(process: Process) -> Failure:
    """Return why nothing can be done to a process whose start time is unknown."""
    return make_failure("unverified_process", pid=process.pid, cause=process.note)
