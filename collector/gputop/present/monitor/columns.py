"""The columns of the GPU and process tables, for the screen and for plain text."""

import re
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Any, Generic, TypeVar

from msgspec import Struct

from gputop.base import units
from gputop.base.units import UNKNOWN, format_bytes, format_elapsed, format_int, format_pct
from gputop.model.gpu import ALL_GPU_METRICS, Gpu, MigInstance
from gputop.model.metrics import ColumnSpec, Metric, Show
from gputop.model.snapshot import (
    Process,
    ProcessType,
    RunState,
    format_forecast,
    job_key,
    job_label,
)

Row = TypeVar("Row")

ATTACHED_MARK, SHORT_ATTACHED_MARK = "[tracer on: usually 1-5% slower]", "[tracer on]"
KINETO_MARK = "[Kineto]"
_BRAND_PREFIX = re.compile(r"^(NVIDIA (GeForce )?|GeForce |AMD (Instinct|Radeon) )")
_LONG_FOLDER = re.compile(r"(?<![^ =])/[^ ]{8,}/(?=[^ /])")
_NAME_BY_TITLE = {"SM/mem MHz": "clocks", "PCIe in/out": "pcie", "NVLink in/out": "nvlink"}
_PROCESS_TYPE_LABELS: dict[ProcessType | None, str] = {
    ProcessType.COMPUTE: "C",
    ProcessType.GRAPHICS: "G",
    ProcessType.COMPUTE_AND_GRAPHICS: "C+G",
    ProcessType.MPS: "MPS",
}


class Column(Struct, Generic[Row], frozen=True):
    """A column of a table whose rows are GPUs, processes or hosts."""

    title: str
    description: str
    format: Callable[[Row], str]
    width: int  # enough for any usual value, so that columns hold still
    align_left: bool = False
    bar_fraction: Callable[[Row], float | None] | None = None
    drop_priority: int = 0  # on a narrow screen the highest is left out first; 0 never is
    sort_key: Callable[[Row], float | None] | None = None  # without one, the text is sorted
    show_if: Callable[[Row], bool] | None = None  # unless named, shown only if true of some row

    @property
    def name(self) -> str:
        """What the config file and a filter call it."""
        return _NAME_BY_TITLE.get(self.title, self.title.lower())


def ratio(part: float | None, total: float | None) -> float | None:
    return part / total if part is not None and total else None


def gpu_label(gpu: Gpu) -> str:
    return f"{gpu.index} {_BRAND_PREFIX.sub('', gpu.name or UNKNOWN)}"


def command_or_note(process: Process) -> str:
    return process.command or (f"({process.note})" if process.note else UNKNOWN)


def shorten_paths(command: str) -> str:
    """Leave out the folders of a command's program, and of the long paths after it."""
    program, space, arguments = command.partition(" ")
    name = program.rpartition("/")[2] if program.startswith("/") else program
    return name + space + _LONG_FOLDER.sub("…/", arguments)


def process_state_mark(process: Process) -> str:
    if process.state in (RunState.ZOMBIE, RunState.STOPPED):
        return f"[{process.state}]"
    if process.looks_hung:
        return "[looks hung]"
    if process.memory_full_in_s is not None:
        return f"[{format_forecast(process.memory_full_in_s)}]"
    return f"[idle {units.format_rough_time(process.idle_s or 0)}]" if process.long_idle else ""


def command_with_marks(process: Process) -> str:
    kineto = KINETO_MARK if process.kineto else ""
    attached = ATTACHED_MARK if process.cupti_attached else ""
    marks = filter(None, (process_state_mark(process), kineto, attached))
    return "  ".join((command_or_note(process), *marks))


def format_rank(process: Process) -> str:
    return f"{process.rank}/{process.world_size}" if process.world_size else UNKNOWN


def group_ranks(processes: Sequence[Process]) -> list[Process]:
    """Keep the order, but bring each job's ranks together, in their own order, at its first."""
    jobs: dict[Hashable, list[Process]] = {}
    for number, process in enumerate(processes):
        jobs.setdefault(job_key(process) if process.rank_group else number, []).append(process)
    return [row for rows in jobs.values() for row in sorted(rows, key=lambda row: row.rank or 0)]


def mig_label(instance: MigInstance) -> str:
    return f"MIG {format_int(instance.gpu_instance)} {instance.profile or ''}".rstrip()


def mig_as_gpu(gpu: Gpu, instance: MigInstance) -> Gpu:
    """Return an instance's values as a Gpu, so that the GPU columns can show them."""
    shared = set(instance.__struct_fields__).intersection(gpu.__struct_fields__)
    return Gpu(gpu.index, **{key: getattr(instance, key) for key in shared})


def _format_gpu_and_instance(process: Process) -> str:
    instance = process.gpu_instance
    return format_int(process.gpu) + ("" if instance is None else f":{instance}")


def value_column(
    title: str,
    description: str,
    value: str | Callable[[Row], Any],
    format: Callable[[Any], str],
    width: int,
    **options: Any,
) -> Column[Row]:
    """Make a column that shows and sorts by one number: a field, or a function of the row."""
    read = attrgetter(value) if isinstance(value, str) else value
    return Column(title, description, lambda r: format(read(r)), width, sort_key=read, **options)


def _never(_: object) -> bool:
    return False


def _metric_column(metric: Metric, spec: ColumnSpec) -> Column[Gpu]:
    read = attrgetter(metric.key)
    show_if = {Show.IF_KNOWN: lambda gpu: read(gpu) is not None, Show.NEVER: _never}
    return value_column(
        spec.title,
        spec.description,
        read,
        metric.unit.format,
        max(spec.width, len(spec.title)),
        bar_fraction=(lambda gpu: ratio(read(gpu), 100)) if spec.has_bar else None,
        drop_priority=spec.drop_priority,
        show_if=show_if.get(spec.show),
    )


def _traffic_column(link: str, title: str, drop_priority: int) -> Column[Gpu]:
    rates = attrgetter(f"{link}_rx_bytes_per_s", f"{link}_tx_bytes_per_s")
    return Column(
        f"{title} in/out",
        "bytes a second",
        lambda gpu: UNKNOWN if None in rates(gpu) else "/".join(map(format_bytes, rates(gpu))),
        max(11, len(title) + 7),
        drop_priority=drop_priority,
        show_if=lambda gpu: None not in rates(gpu),
    )


def _format_power(gpu: Gpu) -> str:
    if gpu.power_limit_w is None:
        return format_int(gpu.power_w, "W")
    return f"{format_int(gpu.power_w)}/{gpu.power_limit_w:.0f}W"


# Each with its position. Those that show a single metric are declared with that metric.
_GPU_COLUMNS: list[tuple[int, Column[Gpu]]] = [
    (0, Column("GPU", "index and model", gpu_label, 3, align_left=True)),
    (6, Column("Memory", "used and total, as nvidia-smi counts them",
        lambda gpu: units.format_used_total(gpu.memory_used_bytes, gpu.memory_total_bytes), 10,
        bar_fraction=lambda gpu: ratio(gpu.memory_used_bytes, gpu.memory_total_bytes))),
    (7, Column("Power", "draw and limit", _format_power, 8, drop_priority=1)),
    (9, Column("SM/mem MHz", "SM and memory clocks",
        lambda gpu: f"{format_int(gpu.sm_clock_mhz)}/{format_int(gpu.memory_clock_mhz)}", 10,
        drop_priority=5)),
    (11, _traffic_column("pcie", "PCIe", drop_priority=6)),
    (12, _traffic_column("nvlink", "NVLink", drop_priority=7)),
    *((m.column.position, _metric_column(m, m.column)) for m in ALL_GPU_METRICS if m.column),
]  # fmt: skip
ALL_GPU_COLUMNS = tuple(column for _, column in sorted(_GPU_COLUMNS, key=lambda pair: pair[0]))

ALL_PROCESS_COLUMNS: tuple[Column[Process], ...] = (
    value_column("PID", "process id", "pid", str, 5),
    Column("USER", "its owner", lambda process: process.user or UNKNOWN, 4,
        align_left=True, drop_priority=1),
    Column("GPU", "its GPU, and MIG instance", _format_gpu_and_instance, 3,
        sort_key=attrgetter("gpu")),
    Column("RANK", "its rank in a distributed job, and the number of ranks", format_rank, 4,
        drop_priority=1, sort_key=lambda process: process.rank if process.world_size else None,
        show_if=lambda process: bool(process.world_size)),
    Column("TYPE", "Compute, Graphics, or a client of MPS",
        lambda process: _PROCESS_TYPE_LABELS.get(process.type, UNKNOWN), 4, align_left=True,
        drop_priority=4, show_if=lambda process: process.type not in (None, ProcessType.COMPUTE)),
    value_column("MEM", "GPU memory held", "gpu_memory_bytes", format_bytes, 5),
    value_column("SM", "share of the time in which its kernels ran", "sm_pct", format_pct, 4),
    value_column("STEP", "time between its optimizer's steps, under gputop run", "step_ms",
        lambda ms: UNKNOWN if ms is None else units.format_ns(ms * units.MILLISECOND), 7,
        drop_priority=1, show_if=lambda process: process.step_ms is not None),
    value_column("MEMBUSY", "time in which it read or wrote GPU memory", "memory_busy_pct",
        format_pct, 7, drop_priority=7, show_if=_never),
    value_column("ENC", "video encoder", "encoder_pct", format_pct, 4,
        drop_priority=7, show_if=_never),
    value_column("DEC", "video decoder", "decoder_pct", format_pct, 4,
        drop_priority=7, show_if=_never),
    value_column("CPU", "100% is one core", "cpu_pct", format_pct, 5, drop_priority=2),
    value_column("RAM", "resident host memory", "ram_bytes", format_bytes, 5,
        drop_priority=6, show_if=lambda process: process.ram_bytes is not None),
    value_column("TIME", "since it started", "run_time_s", format_elapsed, 5, drop_priority=5),
    value_column("IDLE", "since it was last seen to use the GPU", "idle_s", format_elapsed, 5,
        drop_priority=7, show_if=_never),
    Column("JOB", "its Slurm job, else its pod, else its container",
        lambda process: job_label(process) or UNKNOWN, 5, align_left=True,
        drop_priority=3, show_if=lambda process: bool(job_label(process))),
    Column("COMMAND", "its command line", command_with_marks, 7, align_left=True),
)  # fmt: skip


def select_columns(
    columns: Sequence[Column[Row]], names: Sequence[str], rows: Sequence[Row]
) -> list[Column[Row]]:
    """Return those that the user named, in that order, or else those that the rows call for."""
    if names:
        return [each for name in dict.fromkeys(names) for each in columns if each.name == name]
    return [column for column in columns if not column.show_if or any(map(column.show_if, rows))]
