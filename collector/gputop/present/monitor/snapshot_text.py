"""A snapshot as a plain table."""

from collections.abc import Sequence

from gputop.base.units import UNKNOWN, format_local_time
from gputop.model.config import ColumnsConfig
from gputop.model.gpu import Gpu, Severity
from gputop.model.snapshot import Process, Snapshot
from gputop.present.layout.align import align_columns, escape_for_stdout
from gputop.present.monitor.columns import (
    ALL_GPU_COLUMNS,
    ALL_PROCESS_COLUMNS,
    gpu_label,
    mig_as_gpu,
    mig_label,
    select_columns,
)


def _format_table(rows: list[list[str]], align_left: list[bool]) -> list[str]:
    return align_columns([[escape_for_stdout(cell) for cell in row] for row in rows], align_left)


def _format_gpus(gpus: Sequence[Gpu], names: Sequence[str]) -> list[str]:
    # With no rows to go by, only the columns that are always shown are selected.
    columns = select_columns(ALL_GPU_COLUMNS, ["gpu", *names] if names else (), rows=())
    rows = [[column.title for column in columns]]
    for gpu in gpus:
        rows.append([gpu_label(gpu), gpu.error] if gpu.error else [c.format(gpu) for c in columns])
        for instance in gpu.mig_instances:
            cells = (column.format(mig_as_gpu(gpu, instance)) for column in columns[1:])
            rows.append([f"  {mig_label(instance)}", *cells])
    return _format_table(rows, [column.align_left for column in columns])


def _format_processes(processes: Sequence[Process], names: Sequence[str]) -> list[str]:
    if not processes:
        return ["No GPU processes to show."]
    columns = [
        column
        for column in select_columns(ALL_PROCESS_COLUMNS, names, processes)
        if names or not column.show_if or column.name == "job"
    ]
    rows = [[c.title for c in columns], *([c.format(p) for c in columns] for p in processes)]
    return _format_table(rows, [column.align_left for column in columns])


def format_snapshot(snapshot: Snapshot, columns: ColumnsConfig | None = None) -> str:
    columns = columns or ColumnsConfig()
    title = [
        *(["RECORDING"] if snapshot.recording else []),
        snapshot.host,
        f"driver {snapshot.driver_version or UNKNOWN}",
        f"CUDA {snapshot.cuda_version or UNKNOWN}",
        format_local_time(snapshot.time, dated=True),
    ]
    alerts = [
        f"{'' if alert.severity == Severity.INFO else '! '}GPU {gpu.index}: {alert.message}"
        for gpu in snapshot.gpus
        for alert in gpu.alerts
    ]
    no_gpu = f"! {snapshot.error.message}" if snapshot.error else "No GPU was found."
    parts = (
        ["  ".join(title)],
        _format_gpus(snapshot.gpus, columns.gpu) if snapshot.gpus else [no_gpu],
        [*(f"! {warning}" for warning in snapshot.warnings), *alerts],
        _format_processes(snapshot.processes, columns.process),
    )
    return "\n\n".join("\n".join(lines) for lines in parts if lines)
