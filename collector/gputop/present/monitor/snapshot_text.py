"""A snapshot as a plain table."""

from collections.abc import Sequence

from gputop.base.units import UNKNOWN, local_time
from gputop.model.config import Columns
from gputop.model.snapshot import INFO, Gpu, Process, Snapshot
from gputop.present.monitor.columns import (
    ALL_GPU_COLUMNS,
    ALL_PROCESS_COLUMNS,
    GPU_COLUMNS,
    PROCESS_COLUMNS,
    chosen_columns,
    gpu_label,
    instance_label,
    instance_row,
)
from gputop.present.table import as_printed, table


def _table(rows: list[list[str]], left: list[bool]) -> list[str]:
    return table([[as_printed(cell) for cell in row] for row in rows], left)


def _gpu_lines(gpus: Sequence[Gpu], names: Sequence[str]) -> list[str]:
    columns = chosen_columns(ALL_GPU_COLUMNS, ["gpu", *names], gpus) if names else GPU_COLUMNS
    rows = [[column.title for column in columns]]
    for gpu in gpus:
        rows.append([gpu_label(gpu), gpu.error] if gpu.error else [c.text(gpu) for c in columns])
        for instance in gpu.mig_instances:
            figures = (column.text(instance_row(gpu, instance)) for column in columns[1:])
            rows.append([f"  {instance_label(instance)}", *figures])
    return _table(rows, [column.left for column in columns])


def _process_lines(processes: Sequence[Process], names: Sequence[str]) -> list[str]:
    if not processes:
        return ["No GPU processes to show."]
    columns = [
        column
        for column in chosen_columns(ALL_PROCESS_COLUMNS, names, processes)
        if names or column in PROCESS_COLUMNS or column.name == "job"
    ]
    rows = [[c.title for c in columns], *([c.text(p) for c in columns] for p in processes)]
    return _table(rows, [column.left for column in columns])


def as_text(snapshot: Snapshot, columns: Columns | None = None) -> str:
    columns = columns or Columns()
    title = [
        *(["RECORDING"] if snapshot.recording else []),
        snapshot.host,
        f"driver {snapshot.driver_version or UNKNOWN}",
        f"CUDA {snapshot.cuda_version or UNKNOWN}",
        local_time(snapshot.time, dated=True),
    ]
    alerts = [
        f"{'! ' * (a.severity != INFO)}GPU {gpu.index}: {a.message}"
        for gpu in snapshot.gpus
        for a in gpu.alerts
    ]
    none = f"! {snapshot.error.message}" if snapshot.error else "No GPU was found."
    parts = (
        ["  ".join(title)],
        _gpu_lines(snapshot.gpus, columns.gpu) if snapshot.gpus else [none],
        [*(f"! {warning}" for warning in snapshot.warnings), *alerts],
        _process_lines(snapshot.processes, columns.process),
    )
    return "\n\n".join("\n".join(lines) for lines in parts if lines)
