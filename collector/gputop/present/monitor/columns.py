"""The columns of the GPU and process tables, for the screen and for plain text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Generic, TypeVar

from gputop.base.units import (
    UNKNOWN,
    format_bytes,
    format_elapsed,
    format_energy,
    format_int,
    format_pct,
    format_rough_time,
    format_used_total,
)
from gputop.model.snapshot import Gpu, MigInstance, Process

Row = TypeVar("Row")

ATTACHED_MARK, SHORT_ATTACHED_MARK = "[CUPTI on: 0-40% slower]", "[CUPTI +0-40%]"
KINETO_MARK = "[Kineto]"
_BRAND_PREFIX = re.compile(r"^(NVIDIA (GeForce )?|GeForce |AMD (Instinct|Radeon) )")
_NAME_BY_TITLE = {"SM/mem MHz": "clocks", "PCIe in/out": "pcie", "NVLink in/out": "nvlink"}
_PROCESS_TYPE_LABELS = {"compute": "C", "graphics": "G", "compute+graphics": "C+G", "mps": "MPS"}


@dataclass(frozen=True)
class Column(Generic[Row]):
    title: str
    meaning: str
    text: Callable[[Row], str]
    width: int  # enough for any usual value, so that columns hold still
    left: bool = False
    fraction: Callable[[Row], float | None] | None = None  # fills a bar
    drop_priority: int = 0  # on a narrow screen the highest is left out first; 0 never is
    value: Callable[[Row], float | None] | None = None  # to sort by, in place of the text
    wanted: Callable[[Row], bool] | None = None  # shown unasked only if some row wants it

    @property
    def name(self) -> str:
        """In the config and in a filter."""
        return _NAME_BY_TITLE.get(self.title, self.title.lower())


def ratio(part: float | None, total: float | None) -> float | None:
    return part / total if part is not None and total else None


def gpu_label(gpu: Gpu) -> str:
    return f"{gpu.index} {_BRAND_PREFIX.sub('', gpu.name or UNKNOWN)}"


def command_or_note(process: Process) -> str:
    return process.command or (f"({process.note})" if process.note else UNKNOWN)


def process_state_mark(process: Process) -> str:
    if process.state in ("zombie", "stopped"):
        return f"[{process.state}]"
    return f"[idle {format_rough_time(process.idle_s or 0)}]" * bool(process.long_idle)


def command_with_marks(process: Process) -> str:
    marks = (
        process_state_mark(process),
        KINETO_MARK * bool(process.kineto),
        ATTACHED_MARK * bool(process.cupti_attached),
    )
    return "  ".join((command_or_note(process), *filter(None, marks)))


def job_label(process: Process) -> str | None:
    return process.slurm_job or process.pod or process.container


def mig_label(instance: MigInstance) -> str:
    return f"MIG {format_int(instance.gpu_instance)} {instance.profile or ''}".rstrip()


def mig_as_gpu(gpu: Gpu, instance: MigInstance) -> Gpu:
    """For the GPU columns."""
    shared = set(instance.__struct_fields__).intersection(gpu.__struct_fields__)
    return Gpu(gpu.index, **{key: getattr(instance, key) for key in shared})


def _format_gpu_and_instance(process: Process) -> str:
    instance = process.gpu_instance
    return format_int(process.gpu) + ("" if instance is None else f":{instance}")


def _field_column(
    title: str, meaning: str, key: str, text: Callable[[Any], str], width: int, **more: Any
) -> Column[Any]:
    value = attrgetter(key)
    return Column(title, meaning, lambda row: text(value(row)), width, value=value, **more)


def _traffic_column(link: str, title: str, drop_priority: int) -> Column[Gpu]:
    rates = attrgetter(f"{link}_rx_bytes_per_s", f"{link}_tx_bytes_per_s")
    return Column(
        f"{title} in/out",
        "bytes a second",
        lambda gpu: UNKNOWN if None in rates(gpu) else "/".join(map(format_bytes, rates(gpu))),
        max(11, len(title) + 7),
        drop_priority=drop_priority,
        wanted=lambda gpu: None not in rates(gpu),
    )


def _never(_: object) -> bool:
    return False


def _format_power(gpu: Gpu) -> str:
    if gpu.power_limit_w is None:
        return format_int(gpu.power_w, "W")
    return f"{format_int(gpu.power_w)}/{gpu.power_limit_w:.0f}W"


BASE_GPU_COLUMNS: tuple[Column[Gpu], ...] = (
    Column("GPU", "index and model", gpu_label, 3, left=True),
    Column(
        "Util",
        "time in which any kernel ran, however small",
        lambda gpu: format_pct(gpu.utilization_pct),
        4,
        fraction=lambda gpu: ratio(gpu.utilization_pct, 100),
    ),
    _field_column(
        "SM", "time in which an SM had work, mean of all", "sm_active_pct", format_pct, 4
    ),
    _field_column(
        "Occ",
        "warps resident, of the most that fit",
        "sm_occupancy_pct",
        format_pct,
        4,
        drop_priority=4,
    ),
    _field_column(
        "Tensor", "tensor cores' activity", "tensor_active_pct", format_pct, 6, drop_priority=2
    ),
    _field_column(
        "DRAM", "memory bandwidth in use", "dram_active_pct", format_pct, 4, drop_priority=3
    ),
    Column(
        "Memory",
        "used and total, as nvidia-smi counts them",
        lambda gpu: format_used_total(gpu.memory_used_bytes, gpu.memory_total_bytes),
        10,
        fraction=lambda gpu: ratio(gpu.memory_used_bytes, gpu.memory_total_bytes),
    ),
    Column("Power", "draw and limit", _format_power, 8, drop_priority=1),
    Column(
        "Temp",
        "core temperature",
        lambda gpu: format_int(gpu.temperature_c, "C"),
        4,
        drop_priority=1,
    ),
    Column(
        "SM/mem MHz",
        "SM and memory clocks",
        lambda gpu: f"{format_int(gpu.sm_clock_mhz)}/{format_int(gpu.memory_clock_mhz)}",
        10,
        drop_priority=5,
    ),
)
ALL_GPU_COLUMNS: tuple[Column[Gpu], ...] = (
    *BASE_GPU_COLUMNS,
    _field_column("Fan", "fan speed", "fan_pct", format_pct, 4, drop_priority=4,
            wanted=lambda gpu: gpu.fan_pct is not None),
    _traffic_column("pcie", "PCIe", 6),
    _traffic_column("nvlink", "NVLink", 7),
    _field_column("Enc", "video encoder", "encoder_pct", format_pct, 4, drop_priority=8, wanted=_never),
    _field_column("Dec", "video decoder", "decoder_pct", format_pct, 4, drop_priority=8, wanted=_never),
    _field_column("FP16", "16-bit float units", "fp16_active_pct", format_pct, 4, drop_priority=8, wanted=_never),
    _field_column("FP32", "32-bit float units", "fp32_active_pct", format_pct, 4, drop_priority=8, wanted=_never),
    _field_column("FP64", "64-bit float units", "fp64_active_pct", format_pct, 4, drop_priority=8, wanted=_never),
    _field_column("Energy", "since the driver was loaded", "energy_j", format_energy, 9, drop_priority=8, wanted=_never),
)  # fmt: skip

BASE_PROCESS_COLUMNS: tuple[Column[Process], ...] = (
    _field_column("PID", "process id", "pid", str, 5),
    Column(
        "USER", "its owner", lambda process: process.user or UNKNOWN, 4, left=True, drop_priority=1
    ),
    Column(
        "GPU", "its GPU, and MIG instance", _format_gpu_and_instance, 3, value=attrgetter("gpu")
    ),
    _field_column("MEM", "GPU memory held", "gpu_memory_bytes", format_bytes, 5),
    _field_column("SM", "time in which its kernels ran", "sm_pct", format_pct, 4),
    _field_column("CPU", "100% is one core", "cpu_pct", format_pct, 5, drop_priority=2),
    _field_column("TIME", "since it started", "run_time_s", format_elapsed, 5, drop_priority=5),
    Column("COMMAND", "its command line", command_with_marks, 7, left=True),
)
ALL_PROCESS_COLUMNS: tuple[Column[Process], ...] = (
    *BASE_PROCESS_COLUMNS[:3],
    Column("TYPE", "Compute, Graphics, or a client of MPS",
           lambda process: _PROCESS_TYPE_LABELS.get(process.type or "", UNKNOWN), 4, left=True, drop_priority=4,
           wanted=lambda process: process.type not in (None, "compute")),
    *BASE_PROCESS_COLUMNS[3:5],
    _field_column("MEMBUSY", "time in which it read or wrote GPU memory", "memory_busy_pct", format_pct, 7,
            drop_priority=7, wanted=_never),
    _field_column("ENC", "video encoder", "encoder_pct", format_pct, 4, drop_priority=7, wanted=_never),
    _field_column("DEC", "video decoder", "decoder_pct", format_pct, 4, drop_priority=7, wanted=_never),
    BASE_PROCESS_COLUMNS[5],
    _field_column("RAM", "resident host memory", "ram_bytes", format_bytes, 5, drop_priority=6,
            wanted=lambda process: process.ram_bytes is not None),
    BASE_PROCESS_COLUMNS[6],
    _field_column("IDLE", "since it was last seen to use the GPU", "idle_s", format_elapsed, 5, drop_priority=7,
            wanted=_never),
    Column("JOB", "its Slurm job, else its pod, else its container",
           lambda process: job_label(process) or UNKNOWN, 5, left=True, drop_priority=3,
           wanted=lambda process: bool(job_label(process))),
    BASE_PROCESS_COLUMNS[7],
)  # fmt: skip


def select_columns(
    columns: Sequence[Column[Row]], names: Sequence[str], rows: Sequence[Row]
) -> list[Column[Row]]:
    """Those that the user named, in that order, or else those that the rows call for."""
    if names:
        return [
            column for name in dict.fromkeys(names) for column in columns if column.name == name
        ]
    return [column for column in columns if not column.wanted or any(map(column.wanted, rows))]
