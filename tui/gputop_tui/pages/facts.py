"""What there is to say of a GPU, a process or the host, besides its graphs."""

from collections.abc import Iterator
from typing import NamedTuple

from gputop.base.units import counted, energy, percent, run_time, size, size_of, whole
from gputop.model.capture import ATTACHED_COST
from gputop.model.metrics import GPU_METRICS, HOST_METRICS, PROCESS_METRICS, Metric
from gputop.model.snapshot import (
    ERROR,
    INFO,
    WARNING,
    Gpu,
    MigInstance,
    Process,
    Snapshot,
    idle_message,
)
from gputop.present.monitor.columns import command_or_note, gpu_label, instance_label
from gputop_tui.past import Subject
from gputop_tui.routes import traces_itself

Fact = tuple[str, str | None]  # one without a text is left out

_MOST_PROCESSES = 8
_UNNAMED = (
    "The driver gives this pid, but it names no process that gputop can see, so it cannot be "
    "named, traced or signalled. In a container the driver gives the host's pids: run gputop on "
    "the host, or start the container with --pid=host. Otherwise it has ended, or /proc hides it."
)
_BY_PYTORCH = "It polls for Kineto's requests, so captures go through PyTorch."
_NOT_BY_PYTORCH = "It polls for Kineto's requests, but is sent none: that needs PyTorch 2.14."
_ZOMBIE = (
    "It has ended, but its parent has not collected it, and the driver still holds its memory."
)


class Description(NamedTuple):
    title: str
    metrics: tuple[Metric, ...]
    notices: list[tuple[str, str]]  # a severity, and a text
    facts: list[Fact]


def _joined(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def _of(value: object, text: str) -> str | None:
    return None if value is None else text


def _switch(name: str, value: bool | None) -> str | None:
    return _of(value, f"{name} {'on' if value else 'off'}")


def _pcie(gpu: Gpu) -> str:
    now = f"gen {whole(gpu.pcie_generation)} x{whole(gpu.pcie_width)}"
    most = f"at most gen {whole(gpu.pcie_generation_max)} x{whole(gpu.pcie_width_max)}"
    replays = counted(gpu.pcie_replays or 0, "replay")
    return _joined(
        _of(gpu.pcie_width, now), _of(gpu.pcie_width_max, most), _of(gpu.pcie_replays, replays)
    )


def _errors(corrected: int | None, uncorrected: int | None, when: str) -> str | None:
    return _of(uncorrected, f"{whole(corrected)} corrected, {uncorrected} uncorrected{when}")


def _listed(processes: list[Process]) -> str:
    shown = (f"{p.pid} ({size(p.gpu_memory_bytes)})" for p in processes[:_MOST_PROCESSES])
    more = len(processes) - _MOST_PROCESSES
    return _joined(*shown, more > 0 and f"{more:,} more") or "none"


def _instance(instance: MigInstance, processes: list[Process]) -> Fact:
    place = instance.gpu_instance, instance.compute_instance
    own = [p for p in processes if (p.gpu_instance, p.compute_instance) == place]
    name, _, profile = (
        instance_label(instance).rpartition(" ")
        if instance.profile
        else (instance_label(instance), "", "")
    )
    text = _joined(
        profile,
        size_of(instance.memory_used_bytes, instance.memory_total_bytes),
        f"SM {percent(instance.sm_active_pct)}",
        f"processes: {_listed(own)}",
        instance.uuid,
    )
    return name, text


def _gpu_facts(gpu: Gpu, processes: list[Process]) -> Iterator[Fact]:
    yield (
        "Memory",
        _joined(
            _of(gpu.memory_total_bytes, size_of(gpu.memory_used_bytes, gpu.memory_total_bytes)),
            gpu.memory_unified and "unified with the host's",
            _of(gpu.memory_reserved_bytes, f"{size(gpu.memory_reserved_bytes)} reserved"),
            _of(gpu.memory_unaccounted_bytes, f"{size(gpu.memory_unaccounted_bytes)} unaccounted"),
        ),
    )
    yield "Processes", None if gpu.error else _listed(processes)
    yield from (_instance(instance, processes) for instance in gpu.mig_instances)
    yield (
        "Power",
        _joined(
            _of(gpu.power_limit_w, f"limit {whole(gpu.power_limit_w, 'W')}"),
            _of(gpu.performance_state, f"state P{gpu.performance_state}"),
        ),
    )
    yield "Energy", _of(gpu.energy_j, f"{energy(gpu.energy_j)} since the driver was loaded")
    yield "Throttled", _of(gpu.throttle_reasons, _joined(*gpu.throttle_reasons or ["no"]))
    yield "PCIe", _pcie(gpu)
    yield "NVLink", _of(gpu.nvlinks_total, f"{gpu.nvlinks_active} of {gpu.nvlinks_total} links up")
    yield "ECC errors", _errors(gpu.ecc_corrected, gpu.ecc_uncorrected, "")
    yield "ECC, ever", _errors(gpu.ecc_corrected_lifetime, gpu.ecc_uncorrected_lifetime, "")
    yield "Remapped", _errors(gpu.rows_remapped_corrected, gpu.rows_remapped_uncorrected, " rows")
    yield (
        "Modes",
        _joined(
            _switch("ECC", gpu.ecc_enabled),
            _switch("MIG", gpu.mig_enabled),
            _switch("persistence", gpu.persistence_mode),
            _switch("display", gpu.display_active),
            _of(gpu.compute_mode, f"compute {gpu.compute_mode}"),
        ),
    )
    unit = "compute unit" if gpu.vendor == "amd" else "SM"
    yield "Device", _joined(gpu.name, gpu.sm_count and counted(gpu.sm_count, unit), gpu.pci_bus_id)
    yield "UUID", gpu.uuid
    yield "Source", _of(gpu.source, f"{gpu.source}, unless a graph's row names another")
    yield from (("Note", note) for note in gpu.notes)


def _process(process: Process, snapshot: Snapshot) -> Description:
    parents = (p for p in (*snapshot.ancestors, *snapshot.processes) if p.pid == process.parent_pid)
    notices = [
        (process.start_ticks is None, WARNING, _UNNAMED),
        (process.state == "zombie", WARNING, _ZOMBIE),
        (process.long_idle, WARNING, idle_message(process)),
        (process.kineto, INFO, _BY_PYTORCH if traces_itself(process) else _NOT_BY_PYTORCH),
        (process.cupti_attached, INFO, f"gputop has CUPTI attached. {ATTACHED_COST}"),
    ]
    instance = _of(process.gpu_instance, f"MIG instance {process.gpu_instance}")
    facts: list[Fact] = [
        ("Command", command_or_note(process)),
        ("User", process.user),
        ("GPU", _joined(_of(process.gpu, str(process.gpu)), instance, process.type)),
        ("State", process.state),
        ("Running", _of(process.run_time_s, run_time(process.run_time_s))),
        ("Idle", run_time(process.idle_s) if process.idle_s else None),
        ("Encoder", percent(process.encoder_pct) if process.encoder_pct else None),
        ("Decoder", percent(process.decoder_pct) if process.decoder_pct else None),
        ("Slurm job", process.slurm_job),
        ("Container", process.container),
        ("Pod", process.pod),
        ("Parent", next((f"{p.pid} {command_or_note(p)[:200]}" for p in parents), None)),
    ]
    shown = [(severity, text) for holds, severity, text in notices if holds]
    return Description(f"Process {process.pid}", PROCESS_METRICS, shown, facts)


def describe(row: Subject, snapshot: Snapshot) -> Description:
    if isinstance(row, Process):
        return _process(row, snapshot)
    if isinstance(row, Gpu):
        notices = [(ERROR, row.error)] if row.error else []
        notices += [(a.severity, a.message) for a in row.alerts if a.kind != "power_cap"]
        facts = _gpu_facts(row, [p for p in snapshot.processes if p.gpu == row.index])
        return Description(f"GPU {gpu_label(row)}", GPU_METRICS, notices, list(facts))
    return Description(
        f"Host {row.host}",
        HOST_METRICS,
        [(ERROR, warning) for warning in row.warnings],
        [
            ("Cores", _of(row.cpu_count, str(row.cpu_count))),
            ("RAM", size_of(row.ram_used_bytes, row.ram_total_bytes)),
            (
                "Swap",
                size_of(row.swap_used_bytes, row.swap_total_bytes)
                if row.swap_total_bytes
                else None,
            ),
            ("Driver", row.driver_version),
            ("CUDA", row.cuda_version),
        ],
    )
