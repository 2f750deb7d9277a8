"""The columns of the GPU and process tables, for the screen and for plain text."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from gputop.model.snapshot import Gpu, Process
from gputop.model.units import UNKNOWN, percent, run_time, size, size_of, whole

Row = TypeVar("Row")

ATTACHED_MARK, SHORT_ATTACHED_MARK = "[CUPTI on: 0-40% slower]", "[CUPTI +0-40%]"


@dataclass(frozen=True)
class Column(Generic[Row]):
    title: str
    meaning: str
    text: Callable[[Row], str]
    width: int  # enough for any usual value, so that columns hold still
    left: bool = False
    fraction: Callable[[Row], float | None] | None = None  # fills a bar
    spare: int = 0  # on a narrow screen the highest is left out first; 0 never is


def ratio(part: float | None, total: float | None) -> float | None:
    return part / total if part is not None and total else None


def gpu_label(gpu: Gpu) -> str:
    return f"{gpu.index} {(gpu.name or UNKNOWN).removeprefix('NVIDIA ').removeprefix('GeForce ')}"


def command_or_note(process: Process) -> str:
    return process.command or (f"({process.note})" if process.note else UNKNOWN)


def command_and_cost(process: Process) -> str:
    return command_or_note(process) + f"  {ATTACHED_MARK}" * bool(process.cupti_attached)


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
    Column(
        "SM", "time in which an SM had work, mean of all", lambda g: percent(g.sm_active_pct), 4
    ),
    Column(
        "Occ",
        "warps resident, of the most that fit",
        lambda gpu: percent(gpu.sm_occupancy_pct),
        4,
        spare=4,
    ),
    Column("Tensor", "tensor cores' activity", lambda g: percent(g.tensor_active_pct), 6, spare=2),
    Column("DRAM", "memory bandwidth in use", lambda g: percent(g.dram_active_pct), 4, spare=3),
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

PROCESS_COLUMNS: tuple[Column[Process], ...] = (
    Column("PID", "process id", lambda process: str(process.pid), 5),
    Column("USER", "its owner", lambda process: process.user or UNKNOWN, 4, left=True, spare=1),
    Column("GPU", "the GPU that this row is about", lambda process: whole(process.gpu), 3),
    Column("MEM", "GPU memory held", lambda process: size(process.gpu_memory_bytes), 5),
    Column("SM", "time in which its kernels ran", lambda process: percent(process.sm_pct), 4),
    Column("CPU", "100% is one core", lambda process: percent(process.cpu_pct), 5, spare=2),
    Column("TIME", "since it started", lambda process: run_time(process.run_time_s), 5, spare=3),
    Column("COMMAND", "its command line", command_and_cost, 7, left=True),
)
