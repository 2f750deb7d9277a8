"""A sample under gputop's own names, which follow Prometheus's conventions."""

from collections.abc import Iterator, Sequence

from gputop import __version__
from gputop.model.snapshot import Gpu, Process, Snapshot
from gputop.service.exporter.figures import GPU_FIGURES, HOST_FIGURES, MIG_FIGURES, figures_of
from gputop.service.exporter.owners import owner_series
from gputop.service.exporter.series import Family, Labels, Series
from gputop.service.exporter.xids import Xids
from gputop.sources.nvml.gpu import THROTTLE_REASONS

_INFO = Family("gputop_info", "The host's name and versions")
_DRIVER_UP = Family("gputop_driver_up", "1 if the driver answers and has a GPU")
_FAILURE = Family("gputop_failure", "Why there are no figures, by the failure's code")
_GPU_INFO = Family("gputop_gpu_info", "What the GPU is")
_MIG_INFO = Family("gputop_mig_info", "The compute instances")
_FAILED = Family("gputop_gpu_failed", "1 if the GPU is lost or does not answer")
_ALERT = Family("gputop_gpu_alert", "Something that is amiss with the GPU now")
_THROTTLED = Family("gputop_gpu_throttled", "1 if this reason holds its clocks down")
_PROCESSES = Family("gputop_gpu_processes", "Processes on the GPU")
_HELD_IDLE = Family("gputop_gpu_held_idle_seconds", "How long it has been held and not used")
# The reasons that a vendor's GPUs can rule out.
_REASONS = {"nvidia": tuple(THROTTLE_REASONS.values()), "amd": ("power cap", "thermal slowdown")}


def _held_idle_s(processes: Sequence[Process]) -> float | None:
    """A desktop's processes neither hold a GPU nor put it to use."""
    times = [p.idle_s for p in processes if p.type != "graphics"]
    if len(known := [time for time in times if time is not None]) < len(times):
        return None
    return min(known, default=0) if any(process.long_idle for process in processes) else 0


def _state(gpu: Gpu, processes: Sequence[Process], labels: Labels) -> Iterator[Series]:
    yield _FAILED, labels, bool(gpu.error)
    for alert in gpu.alerts:
        yield _ALERT, {**labels, "kind": alert.kind, "severity": alert.severity}, 1
    if (reasons := gpu.throttle_reasons) is not None:
        for reason in (*_REASONS.get(gpu.vendor or "", ()), *reasons):
            yield _THROTTLED, {**labels, "reason": reason}, reason in reasons
    # Unaccounted memory is known only where the driver lists processes.
    if processes or gpu.memory_unaccounted_bytes is not None:
        yield _PROCESSES, labels, len(processes)
        yield _HELD_IDLE, labels, _held_idle_s(processes)


def _instances(gpu: Gpu, labels: Labels) -> Iterator[Series]:
    """Compute instances share the figures of their GPU instance, which so come out once."""
    for instance in gpu.mig_instances:
        place = {**labels, "gpu_instance": instance.gpu_instance}
        names = {"compute_instance": instance.compute_instance, "mig_uuid": instance.uuid}
        yield _MIG_INFO, {**place, **names, "profile": instance.profile}, 1
        place = {**labels, **names} if instance.gpu_instance is None else place
        yield from figures_of(instance, MIG_FIGURES, "mig", place)


def own_series(snapshot: Snapshot, xids: Xids) -> Iterator[Series]:
    versions = {"driver_version": snapshot.driver_version, "cuda_version": snapshot.cuda_version}
    yield _INFO, {"version": __version__, "hostname": snapshot.host or None, **versions}, 1
    # A warning tells of NVIDIA's driver being broken beside another vendor's GPUs.
    yield _DRIVER_UP, {}, bool(snapshot.gpus) and not snapshot.warnings
    if snapshot.error:
        yield _FAILURE, {"code": snapshot.error.code}, 1
    yield from figures_of(snapshot, HOST_FIGURES, "host", {})
    for gpu in snapshot.gpus:
        labels = {"gpu": gpu.index, "uuid": gpu.uuid}
        facts = {key: getattr(gpu, key) for key in ("vendor", "pci_bus_id", "compute_mode")}
        yield _GPU_INFO, {**labels, "model": gpu.name, **facts}, 1
        yield from _state(gpu, [p for p in snapshot.processes if p.gpu == gpu.index], labels)
        yield from figures_of(gpu, GPU_FIGURES, "gpu", labels)
        yield from xids.series(gpu, labels)
        yield from _instances(gpu, labels)
    yield from owner_series(snapshot.processes)
