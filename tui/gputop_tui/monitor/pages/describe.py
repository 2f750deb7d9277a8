"""What there is to say of a GPU, a process or the host, besides its graphs."""

from collections.abc import Iterator
from typing import NamedTuple

from gputop.base.units import (
    format_bytes,
    format_count,
    format_elapsed,
    format_energy,
    format_int,
    format_pct,
    format_used_total,
)
from gputop.model.capture import ATTACHED_COST_NOTE
from gputop.model.metrics import GPU_METRICS, HOST_METRICS, PROCESS_METRICS, Metric
from gputop.model.snapshot import (
    Gpu,
    MigInstance,
    Process,
    Severity,
    Snapshot,
    idle_message,
)
from gputop.present.monitor.columns import command_or_note, gpu_label, mig_label
from gputop_tui.past import MetricSubject
from gputop_tui.profile.capture.route import supports_kineto

Fact = tuple[str, str | None]  # one without a text is left out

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
    facts: list[Fact]


def _join_nonempty(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def _if_known(value: object, text: str) -> str | None:
    return None if value is None else text


def _format_on_off(name: str, value: bool | None) -> str | None:
    return _if_known(value, f"{name} {'on' if value else 'off'}")


def _format_pcie(gpu: Gpu) -> str:
    now = f"gen {format_int(gpu.pcie_generation)} x{format_int(gpu.pcie_width)}"
    most = f"at most gen {format_int(gpu.pcie_generation_max)} x{format_int(gpu.pcie_width_max)}"
    replays = format_count(gpu.pcie_replays or 0, "replay")
    return _join_nonempty(
        _if_known(gpu.pcie_width, now),
        _if_known(gpu.pcie_width_max, most),
        _if_known(gpu.pcie_replays, replays),
    )


def _format_error_counts(corrected: int | None, uncorrected: int | None, when: str) -> str | None:
    return _if_known(
        uncorrected, f"{format_int(corrected)} corrected, {uncorrected} uncorrected{when}"
    )


def _format_process_list(processes: list[Process]) -> str:
    shown = (
        f"{p.pid} ({format_bytes(p.gpu_memory_bytes)})" for p in processes[:_MAX_LISTED_PROCESSES]
    )
    more = len(processes) - _MAX_LISTED_PROCESSES
    return _join_nonempty(*shown, more > 0 and f"{more:,} more") or "none"


def _mig_instance_fact(instance: MigInstance, processes: list[Process]) -> Fact:
    place = instance.gpu_instance, instance.compute_instance
    own = [p for p in processes if (p.gpu_instance, p.compute_instance) == place]
    name, _, profile = (
        mig_label(instance).rpartition(" ") if instance.profile else (mig_label(instance), "", "")
    )
    text = _join_nonempty(
        profile,
        format_used_total(instance.memory_used_bytes, instance.memory_total_bytes),
        f"SM {format_pct(instance.sm_active_pct)}",
        f"processes: {_format_process_list(own)}",
        instance.uuid,
    )
    return name, text


def _gpu_facts(gpu: Gpu, processes: list[Process]) -> Iterator[Fact]:
    yield (
        "Memory",
        _join_nonempty(
            _if_known(
                gpu.memory_total_bytes,
                format_used_total(gpu.memory_used_bytes, gpu.memory_total_bytes),
            ),
            gpu.memory_unified and "unified with the host's",
            _if_known(
                gpu.memory_reserved_bytes, f"{format_bytes(gpu.memory_reserved_bytes)} reserved"
            ),
            _if_known(
                gpu.memory_unaccounted_bytes,
                f"{format_bytes(gpu.memory_unaccounted_bytes)} unaccounted",
            ),
        ),
    )
    yield "Processes", None if gpu.error else _format_process_list(processes)
    yield from (_mig_instance_fact(instance, processes) for instance in gpu.mig_instances)
    yield (
        "Power",
        _join_nonempty(
            _if_known(gpu.power_limit_w, f"limit {format_int(gpu.power_limit_w, 'W')}"),
            _if_known(gpu.performance_state, f"state P{gpu.performance_state}"),
        ),
    )
    yield (
        "Energy",
        _if_known(gpu.energy_j, f"{format_energy(gpu.energy_j)} since the driver was loaded"),
    )
    yield (
        "Throttled",
        _if_known(gpu.throttle_reasons, _join_nonempty(*gpu.throttle_reasons or ["no"])),
    )
    yield "PCIe", _format_pcie(gpu)
    yield (
        "NVLink",
        _if_known(gpu.nvlinks_total, f"{gpu.nvlinks_active} of {gpu.nvlinks_total} links up"),
    )
    yield "ECC errors", _format_error_counts(gpu.ecc_corrected, gpu.ecc_uncorrected, "")
    yield (
        "ECC, ever",
        _format_error_counts(gpu.ecc_corrected_lifetime, gpu.ecc_uncorrected_lifetime, ""),
    )
    yield (
        "Remapped",
        _format_error_counts(gpu.rows_remapped_corrected, gpu.rows_remapped_uncorrected, " rows"),
    )
    yield (
        "Modes",
        _join_nonempty(
            _format_on_off("ECC", gpu.ecc_enabled),
            _format_on_off("MIG", gpu.mig_enabled),
            _format_on_off("persistence", gpu.persistence_mode),
            _format_on_off("display", gpu.display_active),
            _if_known(gpu.compute_mode, f"compute {gpu.compute_mode}"),
        ),
    )
    unit = "compute unit" if gpu.vendor == "amd" else "SM"
    yield (
        "Device",
        _join_nonempty(gpu.name, gpu.sm_count and format_count(gpu.sm_count, unit), gpu.pci_bus_id),
    )
    yield "UUID", gpu.uuid
    yield "Source", _if_known(gpu.source, f"{gpu.source}, unless a graph's row names another")
    yield from (("Note", note) for note in gpu.notes)


def _describe_process(process: Process, snapshot: Snapshot) -> SubjectDetails:
    parents = (p for p in (*snapshot.ancestors, *snapshot.processes) if p.pid == process.parent_pid)
    notices = [
        (process.start_ticks is None, Severity.WARNING, _UNKNOWN_PID_NOTICE),
        (process.state == "zombie", Severity.WARNING, _ZOMBIE_NOTICE),
        (process.long_idle, Severity.WARNING, idle_message(process)),
        (
            process.kineto,
            Severity.INFO,
            _KINETO_NOTICE if supports_kineto(process) else _OLD_PYTORCH_NOTICE,
        ),
        (process.cupti_attached, Severity.INFO, f"gputop has CUPTI attached. {ATTACHED_COST_NOTE}"),
    ]
    instance = _if_known(process.gpu_instance, f"MIG instance {process.gpu_instance}")
    facts: list[Fact] = [
        ("Command", command_or_note(process)),
        ("User", process.user),
        ("GPU", _join_nonempty(_if_known(process.gpu, str(process.gpu)), instance, process.type)),
        ("State", process.state),
        ("Running", _if_known(process.run_time_s, format_elapsed(process.run_time_s))),
        ("Idle", format_elapsed(process.idle_s) if process.idle_s else None),
        ("Encoder", format_pct(process.encoder_pct) if process.encoder_pct else None),
        ("Decoder", format_pct(process.decoder_pct) if process.decoder_pct else None),
        ("Slurm job", process.slurm_job),
        ("Container", process.container),
        ("Pod", process.pod),
        ("Parent", next((f"{p.pid} {command_or_note(p)[:200]}" for p in parents), None)),
    ]
    shown = [(severity, text) for holds, severity, text in notices if holds]
    return SubjectDetails(f"Process {process.pid}", PROCESS_METRICS, shown, facts)


def describe_subject(row: MetricSubject, snapshot: Snapshot) -> SubjectDetails:
    if isinstance(row, Process):
        return _describe_process(row, snapshot)
    if isinstance(row, Gpu):
        notices = [(Severity.ERROR, row.error)] if row.error else []
        notices += [(a.severity, a.message) for a in row.alerts if a.kind != "power_cap"]
        facts = _gpu_facts(row, [p for p in snapshot.processes if p.gpu == row.index])
        return SubjectDetails(f"GPU {gpu_label(row)}", GPU_METRICS, notices, list(facts))
    return SubjectDetails(
        f"Host {row.host}",
        HOST_METRICS,
        [(Severity.ERROR, warning) for warning in row.warnings],
        [
            ("Cores", _if_known(row.cpu_count, str(row.cpu_count))),
            ("RAM", format_used_total(row.ram_used_bytes, row.ram_total_bytes)),
            (
                "Swap",
                format_used_total(row.swap_used_bytes, row.swap_total_bytes)
                if row.swap_total_bytes
                else None,
            ),
            ("Driver", row.driver_version),
            ("CUDA", row.cuda_version),
        ],
    )
