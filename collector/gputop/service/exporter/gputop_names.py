"""A sample under gputop's own names, which follow Prometheus's conventions."""

from collections.abc import Iterable, Iterator, Sequence

from gputop import __version__
from gputop.model.gpu import ALL_GPU_METRICS, Gpu
from gputop.model.metrics import Metric
from gputop.model.snapshot import ALL_HOST_METRICS, Process, ProcessType, Snapshot
from gputop.service.exporter.owners import owner_series
from gputop.service.exporter.series import MIG_METRICS, Labels, MetricFamily, Series
from gputop.service.exporter.xids import XidCounter
from gputop.sources.nvml.gpu import THROTTLE_REASONS

_INFO = MetricFamily("gputop_info", "The host's name and versions")
_DRIVER_UP = MetricFamily("gputop_driver_up", "1 if the driver answers and has a GPU")
_FAILURE = MetricFamily("gputop_failure", "Why there are no figures, by the failure's code")
_GPU_INFO = MetricFamily("gputop_gpu_info", "What the GPU is")
_MIG_INFO = MetricFamily("gputop_mig_info", "The compute instances")
_FAILED = MetricFamily("gputop_gpu_failed", "1 if the GPU is lost or does not answer")
_ALERT = MetricFamily("gputop_gpu_alert", "Something that is amiss with the GPU now")
_THROTTLED = MetricFamily("gputop_gpu_throttled", "1 if this reason holds its clocks down")
_PROCESSES = MetricFamily("gputop_gpu_processes", "Processes on the GPU")
_HELD_IDLE = MetricFamily("gputop_gpu_held_idle_seconds", "How long it has been held and not used")
# The reasons that a vendor's GPUs can rule out.
_VENDOR_THROTTLE_REASONS = {
    "nvidia": tuple(THROTTLE_REASONS.values()),
    "amd": ("power cap", "thermal slowdown"),
}


def _metric_series(
    row: object, metrics: Iterable[Metric], prefix: str, labels: Labels
) -> Iterator[Series]:
    for metric in metrics:
        if metric.help and (value := metric.value(row)) is not None:
            unit = metric.unit
            name = metric.key.removesuffix(unit.suffix) + unit.prometheus_suffix
            name = metric.exported_as or name
            if metric.is_counter:
                family = MetricFamily(f"gputop_{prefix}_{name}_total", metric.help, "counter")
            else:
                family = MetricFamily(f"gputop_{prefix}_{name}", metric.help)
            yield family, labels, value * unit.prometheus_scale


def _held_idle_s(processes: Sequence[Process]) -> float | None:
    """Return how long a GPU has been held unused. A desktop's processes neither hold nor use it."""
    times = [p.idle_s for p in processes if p.type != ProcessType.GRAPHICS]
    if len(known := [time for time in times if time is not None]) < len(times):
        return None
    return min(known, default=0) if any(process.long_idle for process in processes) else 0


def _status_series(gpu: Gpu, processes: Sequence[Process], labels: Labels) -> Iterator[Series]:
    yield _FAILED, labels, bool(gpu.error)
    for alert in gpu.alerts:
        yield _ALERT, {**labels, "kind": alert.kind, "severity": alert.severity}, 1
    if (reasons := gpu.throttle_reasons) is not None:
        for reason in (*_VENDOR_THROTTLE_REASONS.get(gpu.vendor or "", ()), *reasons):
            yield _THROTTLED, {**labels, "reason": reason}, reason in reasons
    # Unaccounted memory is known only where the driver lists processes.
    if processes or gpu.memory_unaccounted_bytes is not None:
        yield _PROCESSES, labels, len(processes)
        yield _HELD_IDLE, labels, _held_idle_s(processes)


def _mig_series(gpu: Gpu, labels: Labels) -> Iterator[Series]:
    """Yield each instance's series. Compute instances repeat those of their GPU instance."""
    for instance in gpu.mig_instances:
        own_labels = {**labels, "gpu_instance": instance.gpu_instance}
        names = {"compute_instance": instance.compute_instance, "mig_uuid": instance.uuid}
        yield _MIG_INFO, {**own_labels, **names, "profile": instance.profile}, 1
        own_labels = {**labels, **names} if instance.gpu_instance is None else own_labels
        yield from _metric_series(instance, MIG_METRICS, "mig", own_labels)


def gputop_series(snapshot: Snapshot, xids: XidCounter) -> Iterator[Series]:
    versions = {"driver_version": snapshot.driver_version, "cuda_version": snapshot.cuda_version}
    yield _INFO, {"version": __version__, "hostname": snapshot.host or None, **versions}, 1
    # A warning tells of NVIDIA's driver being broken beside another vendor's GPUs.
    yield _DRIVER_UP, {}, bool(snapshot.gpus) and not snapshot.warnings
    if snapshot.error:
        yield _FAILURE, {"code": snapshot.error.code}, 1
    yield from _metric_series(snapshot, ALL_HOST_METRICS, "host", {})
    for gpu in snapshot.gpus:
        labels = {"gpu": gpu.index, "uuid": gpu.uuid}
        facts = {key: getattr(gpu, key) for key in ("vendor", "pci_bus_id", "compute_mode")}
        yield _GPU_INFO, {**labels, "model": gpu.name, **facts}, 1
        processes = [process for process in snapshot.processes if process.gpu == gpu.index]
        yield from _status_series(gpu, processes, labels)
        yield from _metric_series(gpu, ALL_GPU_METRICS, "gpu", labels)
        yield from xids.series(gpu, labels)
        yield from _mig_series(gpu, labels)
    yield from owner_series(snapshot.processes)
