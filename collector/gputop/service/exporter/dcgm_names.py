"""A sample under dcgm-exporter's names, labels and units."""

import re
from collections.abc import Iterable, Iterator, Sequence

from gputop.model.gpu import ALL_GPU_METRICS, Gpu, MigInstance
from gputop.model.metrics import Metric
from gputop.model.snapshot import Process, Snapshot
from gputop.service.exporter.series import MIG_METRICS, Labels, MetricFamily, Series, sanitize_label
from gputop.service.exporter.xids import XidCounter, can_report_xids

_NON_MIG_METRICS = [metric for metric in ALL_GPU_METRICS if metric not in MIG_METRICS]
_FB_FREE = MetricFamily("DCGM_FI_DEV_FB_FREE", "Memory that is free, in MiB")
_XID_ERRORS = MetricFamily(
    "DCGM_FI_DEV_XID_ERRORS", "The number of the last Xid error since gputop started"
)


def _to_dcgm_metric(metric: Metric, value: float) -> tuple[MetricFamily, float]:
    if metric.dcgm:
        family = MetricFamily(f"DCGM_FI_PROF_{metric.dcgm.name}", metric.help)
        return family, value * metric.unit.prometheus_scale
    name = f"DCGM_FI_DEV_{metric.dcgm_name}"
    # The library would add _total to the name of a counter.
    kind = "untyped" if metric.is_counter else "gauge"
    if metric.unit.suffix == "_bytes":
        return MetricFamily(name, f"{metric.help}, in MiB"), int(value) >> 20
    if metric.unit.suffix == "_j":
        return MetricFamily(name, f"{metric.help}, in mJ", kind), round(value * 1000)
    return MetricFamily(name, metric.help, kind), value


def _metric_series(row: object, metrics: Iterable[Metric], labels: Labels) -> Iterator[Series]:
    for metric in metrics:
        if (metric.dcgm or metric.dcgm_name) and (value := metric.value(row)) is not None:
            family, value = _to_dcgm_metric(metric, value)
            yield family, labels, value


def _free_mib(row: Gpu | MigInstance) -> int | None:
    if row.memory_total_bytes is None or row.memory_used_bytes is None:
        return None
    # A driver that gives no reserve counts it as used.
    taken = row.memory_used_bytes + (getattr(row, "memory_reserved_bytes", None) or 0)
    return max(0, row.memory_total_bytes - taken) >> 20


def _sole_value(names: Iterable[str | None]) -> str:
    distinct = set(filter(None, names))
    return distinct.pop() if len(distinct) == 1 else ""


def _owner_labels(processes: Sequence[Process]) -> Labels:
    """Label a sole owner only: dcgm-exporter repeats the series for each, which spoils sums."""
    namespace, _, pod = _sole_value(process.pod for process in processes).rpartition("/")
    job = _sole_value(process.slurm_job for process in processes)
    names = {"hpc_job": job, "namespace": namespace, "pod": pod}
    return {key: sanitize_label(name) for key, name in names.items() if name}


def _gpu_series(gpu: Gpu, snapshot: Snapshot, xids: XidCounter) -> Iterator[Series]:
    names = {
        "gpu": gpu.index,
        "UUID": gpu.uuid,
        "pci_bus_id": gpu.pci_bus_id,
        "device": f"nvidia{gpu.index}" if gpu.vendor == "nvidia" else None,
        "modelName": gpu.name,
        # dcgm-exporter has renamed it, and dashboards use either.
        **dict.fromkeys(("Hostname", "hostname"), snapshot.host),
        "DCGM_FI_DRIVER_VERSION": snapshot.driver_version if gpu.vendor == "nvidia" else None,
    }
    processes = [process for process in snapshot.processes if process.gpu == gpu.index]
    labels = {**names, **_owner_labels(processes)}
    instances = [each for each in gpu.mig_instances if each.gpu_instance is not None]
    yield from _metric_series(gpu, _NON_MIG_METRICS if instances else ALL_GPU_METRICS, labels)
    yield _FB_FREE, labels, None if instances else _free_mib(gpu)
    if last := xids.last(gpu):
        yield _XID_ERRORS, {**labels, "err_code": last.xid, "err_msg": last.message}, last.xid
    elif can_report_xids(gpu):
        yield _XID_ERRORS, {**labels, "err_code": 0}, 0
    for instance in instances:
        inside = [process for process in processes if process.gpu_instance == instance.gpu_instance]
        profile = instance.profile and re.sub(r"^\d+c\.", "", instance.profile)
        labels = {**names, "GPU_I_ID": instance.gpu_instance, "GPU_I_PROFILE": profile}
        labels |= _owner_labels(inside)
        yield from _metric_series(instance, MIG_METRICS, labels)
        yield _FB_FREE, labels, _free_mib(instance)


def dcgm_series(snapshot: Snapshot, xids: XidCounter) -> Iterator[Series]:
    for gpu in snapshot.gpus:
        yield from _gpu_series(gpu, snapshot, xids)
