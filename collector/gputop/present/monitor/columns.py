"""The columns of the GPU and process tables, for the screen and for plain text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Generic, TypeVar

from gputop.base.units import UNKNOWN, energy, percent, run_time, size, size_of, span, whole
from gputop.model.snapshot import Gpu, MigInstance, Process

Row = TypeVar("Row")

ATTACHED_MARK, SHORT_ATTACHED_MARK = "[CUPTI on: 0-40% slower]", "[CUPTI +0-40%]"
KINETO_MARK = "[Kineto]"
_BRAND = re.compile(r"^(NVIDIA (GeForce )?|GeForce |AMD (Instinct|Radeon) )")
_NAMES = {"SM/mem MHz": "clocks", "PCIe in/out": "pcie", "NVLink in/out": "nvlink"}
_TYPES = {"compute": "C", "graphics": "G", "compute+graphics": "C+G", "mps": "MPS"}


@dataclass(frozen=True)
class Column(Generic[Row]):
    title: str
    meaning: str
    text: Callable[[Row], str]
    width: int  # enough for any usual value, so that columns hold still
    left: bool = False
    fraction: Callable[[Row], float | None] | None = None  # fills a bar
    spare: int = 0  # on a narrow screen the highest is left out first; 0 never is
    value: Callable[[Row], float | None] | None = None  # to sort by, in place of the text
    wanted: Callable[[Row], bool] | None = None  # shown unasked only if some row wants it

    @property
    def name(self) -> str:
        """In the config and in a filter."""
        return _NAMES.get(self.title, self.title.lower())


def ratio(part: float | None, total: float | None) -> float | None:
    return part / total if part is not None and total else None


def gpu_label(gpu: Gpu) -> str:
    return f"{gpu.index} {_BRAND.sub('', gpu.name or UNKNOWN)}"


def command_or_note(process: Process) -> str:
    return process.command or (f"({process.note})" if process.note else UNKNOWN)


def flag(process: Process) -> str:
    if process.state in ("zombie", "stopped"):
        return f"[{process.state}]"
    return f"[idle {span(process.idle_s or 0)}]" * bool(process.long_idle)


def command_and_cost(process: Process) -> str:
    marks = (
        flag(process),
        KINETO_MARK * bool(process.kineto),
        ATTACHED_MARK * bool(process.cupti_attached),
    )
    return "  ".join((command_or_note(process), *filter(None, marks)))


def job_of(process: Process) -> str | None:
    return process.slurm_job or process.pod or process.container


def instance_label(instance: MigInstance) -> str:
    return f"MIG {whole(instance.gpu_instance)} {instance.profile or ''}".rstrip()


def instance_row(gpu: Gpu, instance: MigInstance) -> Gpu:
    """For the GPU columns."""
    shared = set(instance.__struct_fields__).intersection(gpu.__struct_fields__)
    return Gpu(gpu.index, **{key: getattr(instance, key) for key in shared})


def _gpu_and_instance(process: Process) -> str:
    instance = process.gpu_instance
    return whole(process.gpu) + ("" if instance is None else f":{instance}")


def _figure(
    title: str, meaning: str, key: str, text: Callable[[Any], str], width: int, **more: Any
) -> Column[Any]:
    value = attrgetter(key)
    return Column(title, meaning, lambda row: text(value(row)), width, value=value, **more)


def _traffic(link: str, title: str, spare: int) -> Column[Gpu]:
    rates = attrgetter(f"{link}_rx_bytes_per_s", f"{link}_tx_bytes_per_s")
    return Column(
        f"{title} in/out",
        "bytes a second",
        lambda gpu: UNKNOWN if None in rates(gpu) else "/".join(map(size, rates(gpu))),
        max(11, len(title) + 7),
        spare=spare,
        wanted=lambda gpu: None not in rates(gpu),
    )


def _never(_: object) -> bool:
    return False


def _power(gpu: Gpu) -> str:
    if gpu.power_limit_w is None:
        return whole(gpu.power_w, "W")
    return f"{whole(gpu.power_w)}/{gpu.power_limit_w:.0f}W"


GPU_COLUMNS: tuple[Column[Gpu], ...] = (
    Column("GPU", "index and model", gpu_label, 3, left=True),
    Column(
        "Util",
        "time in which any kernel ran, however small",
        lambda gpu: percent(gpu.utilization_pct),
        4,
        fraction=lambda gpu: ratio(gpu.utilization_pct, 100),
    ),
    _figure("SM", "time in which an SM had work, mean of all", "sm_active_pct", percent, 4),
    _figure("Occ", "warps resident, of the most that fit", "sm_occupancy_pct", percent, 4, spare=4),
    _figure("Tensor", "tensor cores' activity", "tensor_active_pct", percent, 6, spare=2),
    _figure("DRAM", "memory bandwidth in use", "dram_active_pct", percent, 4, spare=3),
    Column(
        "Memory",
        "used and total, as nvidia-smi counts them",
        lambda gpu: size_of(gpu.memory_used_bytes, gpu.memory_total_bytes),
        10,
        fraction=lambda gpu: ratio(gpu.memory_used_bytes, gpu.memory_total_bytes),
    ),
    Column("Power", "draw and limit", _power, 8, spare=1),
    Column("Temp", "core temperature", lambda gpu: whole(gpu.temperature_c, "C"), 4, spare=1),
    Column(
        "SM/mem MHz",
        "SM and memory clocks",
        lambda gpu: f"{whole(gpu.sm_clock_mhz)}/{whole(gpu.memory_clock_mhz)}",
        10,
        spare=5,
    ),
)
ALL_GPU_COLUMNS: tuple[Column[Gpu], ...] = (
    *GPU_COLUMNS,
    _figure("Fan", "fan speed", "fan_pct", percent, 4, spare=4,
            wanted=lambda gpu: gpu.fan_pct is not None),
    _traffic("pcie", "PCIe", 6),
    _traffic("nvlink", "NVLink", 7),
    _figure("Enc", "video encoder", "encoder_pct", percent, 4, spare=8, wanted=_never),
    _figure("Dec", "video decoder", "decoder_pct", percent, 4, spare=8, wanted=_never),
    _figure("FP16", "16-bit float units", "fp16_active_pct", percent, 4, spare=8, wanted=_never),
    _figure("FP32", "32-bit float units", "fp32_active_pct", percent, 4, spare=8, wanted=_never),
    _figure("FP64", "64-bit float units", "fp64_active_pct", percent, 4, spare=8, wanted=_never),
    _figure("Energy", "since the driver was loaded", "energy_j", energy, 9, spare=8, wanted=_never),
)  # fmt: skip

PROCESS_COLUMNS: tuple[Column[Process], ...] = (
    _figure("PID", "process id", "pid", str, 5),
    Column("USER", "its owner", lambda process: process.user or UNKNOWN, 4, left=True, spare=1),
    Column("GPU", "its GPU, and MIG instance", _gpu_and_instance, 3, value=attrgetter("gpu")),
    _figure("MEM", "GPU memory held", "gpu_memory_bytes", size, 5),
    _figure("SM", "time in which its kernels ran", "sm_pct", percent, 4),
    _figure("CPU", "100% is one core", "cpu_pct", percent, 5, spare=2),
    _figure("TIME", "since it started", "run_time_s", run_time, 5, spare=5),
    Column("COMMAND", "its command line", command_and_cost, 7, left=True),
)
ALL_PROCESS_COLUMNS: tuple[Column[Process], ...] = (
    *PROCESS_COLUMNS[:3],
    Column("TYPE", "Compute, Graphics, or a client of MPS",
           lambda process: _TYPES.get(process.type or "", UNKNOWN), 4, left=True, spare=4,
           wanted=lambda process: process.type not in (None, "compute")),
    *PROCESS_COLUMNS[3:5],
    _figure("MEMBUSY", "time in which it read or wrote GPU memory", "memory_busy_pct", percent, 7,
            spare=7, wanted=_never),
    _figure("ENC", "video encoder", "encoder_pct", percent, 4, spare=7, wanted=_never),
    _figure("DEC", "video decoder", "decoder_pct", percent, 4, spare=7, wanted=_never),
    PROCESS_COLUMNS[5],
    _figure("RAM", "resident host memory", "ram_bytes", size, 5, spare=6,
            wanted=lambda process: process.ram_bytes is not None),
    PROCESS_COLUMNS[6],
    _figure("IDLE", "since it was last seen to use the GPU", "idle_s", run_time, 5, spare=7,
            wanted=_never),
    Column("JOB", "its Slurm job, else its pod, else its container",
           lambda process: job_of(process) or UNKNOWN, 5, left=True, spare=3,
           wanted=lambda process: bool(job_of(process))),
    PROCESS_COLUMNS[7],
)  # fmt: skip


def chosen_columns(
    columns: Sequence[Column[Row]], names: Sequence[str], rows: Sequence[Row]
) -> list[Column[Row]]:
    """Those that the user named, in that order, or else those that the rows call for."""
    if names:
        return [
            column for name in dict.fromkeys(names) for column in columns if column.name == name
        ]
    return [column for column in columns if not column.wanted or any(map(column.wanted, rows))]
