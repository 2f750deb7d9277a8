"""The text of the details page: the notices and fields of a GPU, a process or the host."""

from collections.abc import Iterator
from typing import NamedTuple

from gputop.base import units
from gputop.base.units import format_bytes, format_count, format_int, format_pct, format_used_total
from gputop.errors.warnings import ATTACHED_COST_NOTE
from gputop.model.gpu import GRAPHED_GPU_METRICS, Gpu, MigInstance, Severity
from gputop.model.metrics import Metric
from gputop.model.snapshot import (
    GRAPHED_HOST_METRICS,
    PROCESS_METRICS,
    Process,
    RunState,
    Snapshot,
    idle_message,
)
from gputop.present.monitor.columns import command_or_note, gpu_label, mig_label
from gputop_tui.monitor.history_view import Subject
from gputop_tui.profile.capture.route import supports_kineto

Field = tuple[str, str | None]  # a label and its text; one with no text is left out

_MAX_LISTED_PROCESSES = 8
_UNKNOWN_PID_NOTICE = (
    "The driver gives this pid, but it names no process that gputop can see, so it cannot be "
    "named, traced or signalled. In a container the driver gives the host's pids: run gputop on "
    "the host, or start the container with --pid=host. Otherwise it has ended, or /proc hides it."
)
_KINETO_NOTICE = "It polls for Kineto's requests, so captures go through PyTorch."
_OLD_PYTORCH_NOTICE = "It polls for Kineto's requests, but is sent none: that needs PyTorch 2.14."
_ZOMBIE_NOTICE = (
    "It has ended, but its parent has not collected it, and the driver still holds its memory."
)


class SubjectDetails(NamedTuple):
    title: str
    metrics: tuple[Metric, ...]
    notices: list[tuple[Severity, str]]
    fields: list[Field]


def _join(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


def _if_known(value: object, text: str) -> str | None:
    return None if value is None else text


def _format_on_off(name: str, value: bool | None) -> str | None:
    return _if_known(value, f"{name} {'on' if value else 'off'}")


def _format_errors(corrected: int | None, uncorrected: int | None, unit: str = "") -> str | None:
    text = f"{format_int(corrected)} corrected, {uncorrected} uncorrected{unit}"
    return _if_known(uncorrected, text)


def _format_memory(gpu: Gpu) -> str:
    total = gpu.memory_total_bytes
    reserved = gpu.memory_reserved_bytes
    unaccounted = gpu.memory_unaccounted_bytes
    return _join(
        _if_known(total, format_used_total(gpu.memory_used_bytes, total)),
        "unified with the host's" if gpu.memory_unified else None,
        _if_known(reserved, f"{format_bytes(reserved)} reserved"),
        _if_known(unaccounted, f"{format_bytes(unaccounted)} unaccounted"),
    )


def _format_pcie(gpu: Gpu) -> str:
    link = f"gen {format_int(gpu.pcie_generation)} x{format_int(gpu.pcie_width)}"
    max_link = f"gen {format_int(gpu.pcie_generation_max)} x{format_int(gpu.pcie_width_max)}"
    return _join(
        _if_known(gpu.pcie_width, link),
        _if_known(gpu.pcie_width_max, f"at most {max_link}"),
        _if_known(gpu.pcie_replays, format_count(gpu.pcie_replays or 0, "replay")),
    )


def _format_modes(gpu: Gpu) -> str:
    return _join(
        _format_on_off("ECC", gpu.ecc_enabled),
        _format_on_off("MIG", gpu.mig_enabled),
        _format_on_off("persistence", gpu.persistence_mode),
        _format_on_off("display", gpu.display_active),
        _if_known(gpu.compute_mode, f"compute {gpu.compute_mode}"),
    )


def _format_processes(processes: list[Process]) -> str:
    listed = processes[:_MAX_LISTED_PROCESSES]
    parts = [f"{process.pid} ({format_bytes(process.gpu_memory_bytes)})" for process in listed]
    more = len(processes) - len(listed)
    return _join(*parts, f"{more:,} more" if more else None) or "none"


def _mig_field(instance: MigInstance, processes: list[Process]) -> Field:
    ids = instance.gpu_instance, instance.compute_instance
    inside = [p for p in processes if (p.gpu_instance, p.compute_instance) == ids]
    name, profile = mig_label(instance), ""
    if instance.profile:
        name, _, profile = name.rpartition(" ")
    return name, _join(
        profile,
        format_used_total(instance.memory_used_bytes, instance.memory_total_bytes),
        f"SM {format_pct(instance.sm_active_pct)}",
        f"processes: {_format_processes(inside)}",
        instance.uuid,
    )


def _gpu_fields(gpu: Gpu, processes: list[Process]) -> Iterator[Field]:
    yield "Memory", _format_memory(gpu)
    yield "Processes", None if gpu.error else _format_processes(processes)
    yield from (_mig_field(instance, processes) for instance in gpu.mig_instances)
    limit = _if_known(gpu.power_limit_w, f"limit {format_int(gpu.power_limit_w, 'W')}")
    yield "Power", _join(limit, _if_known(gpu.performance_state, f"state P{gpu.performance_state}"))
    if gpu.energy_j is not None:
        yield "Energy", f"{units.format_energy(gpu.energy_j)} since the driver was loaded"
    yield "Throttled", _if_known(gpu.throttle_reasons, _join(*gpu.throttle_reasons or ["no"]))
    yield "PCIe", _format_pcie(gpu)
    if gpu.nvlinks_total is not None:
        yield "NVLink", f"{gpu.nvlinks_active} of {gpu.nvlinks_total} links up"
    yield "ECC errors", _format_errors(gpu.ecc_corrected, gpu.ecc_uncorrected)
    yield "ECC, ever", _format_errors(gpu.ecc_corrected_lifetime, gpu.ecc_uncorrected_lifetime)
    remapped = gpu.rows_remapped_corrected, gpu.rows_remapped_uncorrected
    yield "Remapped", _format_errors(*remapped, " rows")
    yield "Modes", _format_modes(gpu)
    unit = "compute unit" if gpu.vendor == "amd" else "SM"
    sm_count = format_count(gpu.sm_count, unit) if gpu.sm_count else None
    yield "Device", _join(gpu.name, sm_count, gpu.pci_bus_id)
    yield "UUID", gpu.uuid
    yield "Source", _if_known(gpu.source, f"{gpu.source}, unless a graph's row names another")
    yield from (("Note", note) for note in gpu.notes)


def _describe_gpu(gpu: Gpu, snapshot: Snapshot) -> SubjectDetails:
    notices = [(Severity.ERROR, gpu.error)] if gpu.error else []
    notices += [(a.severity, a.message) for a in gpu.alerts if a.kind != "power_cap"]
    fields = _gpu_fields(gpu, [p for p in snapshot.processes if p.gpu == gpu.index])
    return SubjectDetails(f"GPU {gpu_label(gpu)}", GRAPHED_GPU_METRICS, notices, list(fields))


def _describe_process(process: Process, snapshot: Snapshot) -> SubjectDetails:
    kineto_notice = _KINETO_NOTICE if supports_kineto(process) else _OLD_PYTORCH_NOTICE
    possible_notices = [
        (process.start_ticks is None, Severity.WARNING, _UNKNOWN_PID_NOTICE),
        (process.state == RunState.ZOMBIE, Severity.WARNING, _ZOMBIE_NOTICE),
        (process.long_idle, Severity.WARNING, idle_message(process)),
        (process.kineto, Severity.INFO, kineto_notice),
        (
            process.cupti_attached,
            Severity.INFO,
            f"NVIDIA's tracer, CUPTI, is in it. {ATTACHED_COST_NOTE}",
        ),
    ]
    notices = [(severity, text) for applies, severity, text in possible_notices if applies]
    kinds = {"hung": process.looks_hung, "memory_growing": process.memory_full_in_s is not None}
    alerts = (alert for gpu in snapshot.gpus if gpu.index == process.gpu for alert in gpu.alerts)
    notices[:0] = [(alert.severity, alert.message) for alert in alerts if kinds.get(alert.kind)]
    instance = _if_known(process.gpu_instance, f"MIG instance {process.gpu_instance}")
    parents = (p for p in (*snapshot.ancestors, *snapshot.processes) if p.pid == process.parent_pid)
    fields: list[Field] = [
        ("Command", command_or_note(process)),
        ("User", process.user),
        ("GPU", _join(_if_known(process.gpu, str(process.gpu)), instance, process.type)),
        ("Rank", _if_known(process.world_size, f"{process.rank} of {process.world_size}")),
        ("State", process.state),
        ("Running", _if_known(process.run_time_s, units.format_elapsed(process.run_time_s))),
        ("Idle", units.format_elapsed(process.idle_s) if process.idle_s else None),
        ("Encoder", format_pct(process.encoder_pct) if process.encoder_pct else None),
        ("Decoder", format_pct(process.decoder_pct) if process.decoder_pct else None),
        ("Slurm job", process.slurm_job),
        ("Container", process.container),
        ("Pod", process.pod),
        ("Parent", next((f"{p.pid} {command_or_note(p)[:200]}" for p in parents), None)),
    ]
    return SubjectDetails(f"Process {process.pid}", PROCESS_METRICS, notices, fields)


def _describe_host(host: Snapshot) -> SubjectDetails:
    swap = format_used_total(host.swap_used_bytes, host.swap_total_bytes)
    fields: list[Field] = [
        ("Cores", _if_known(host.cpu_count, str(host.cpu_count))),
        ("RAM", format_used_total(host.ram_used_bytes, host.ram_total_bytes)),
        ("Swap", swap if host.swap_total_bytes else None),
        ("Driver", host.driver_version),
        ("CUDA", host.cuda_version),
    ]
    notices = [(Severity.ERROR, warning) for warning in host.warnings]
    return SubjectDetails(f"Host {host.host}", GRAPHED_HOST_METRICS, notices, fields)


def describe_subject(subject: Subject, snapshot: Snapshot) -> SubjectDetails:
    match subject:
        case Process():
            return _describe_process(subject, snapshot)
        case Gpu():
            return _describe_gpu(subject, snapshot)
        case Snapshot():
            return _describe_host(subject)
