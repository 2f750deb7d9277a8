"""A snapshot as a plain table."""

from collections.abc import Sequence
from typing import Any

from gputop.base.units import UNKNOWN, format_local_time
from gputop.model.config import ColumnsConfig
from gputop.model.gpu import Gpu, Severity
from gputop.model.snapshot import Process, Snapshot
from gputop.present.layout.align import align_columns, escape_for_stdout
from gputop.present.monitor import columns


def _format_table(shown: Sequence[columns.Column[Any]], rows: list[list[str]]) -> list[str]:
    rows = [[column.title for column in shown], *rows]
    escaped = [[escape_for_stdout(cell) for cell in row] for row in rows]
    return align_columns(escaped, [column.align_left for column in shown])


def _format_gpus(gpus: Sequence[Gpu], names: Sequence[str]) -> list[str]:
    # With no rows to go by, only the columns that are always shown are selected.
    shown = columns.select_columns(columns.ALL_GPU_COLUMNS, ["gpu", *names] if names else (), ())
    rows = []
    for gpu in gpus:
        cells = [gpu.error] if gpu.error else [column.format(gpu) for column in shown[1:]]
        rows.append([columns.gpu_label(gpu), *cells])
        for instance in gpu.mig_instances:
            cells = [column.format(columns.mig_as_gpu(gpu, instance)) for column in shown[1:]]
            rows.append([f"  {columns.mig_label(instance)}", *cells])
    return _format_table(shown, rows)


def _format_processes(processes: Sequence[Process], names: Sequence[str]) -> list[str]:
    if not processes:
        return ["No GPU processes to show."]
    shown = columns.select_columns(columns.ALL_PROCESS_COLUMNS, names, processes)
    if not names:  # of the optional columns, plain text shows only these unasked
        shown = [
            column
            for column in shown
            if not column.show_if or column.name in ("rank", "step", "job")
        ]
    processes = columns.group_ranks(processes)
    return _format_table(shown, [[column.format(row) for column in shown] for row in processes])


def format_snapshot(
    snapshot: Snapshot, config: ColumnsConfig | None = None, not_live: str = "RECORDING"
) -> str:
    """`not_live` heads a snapshot that is not of this host as it is now."""
    config = config or ColumnsConfig()
    title = [
        *([not_live] if snapshot.recording else []),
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
        _format_gpus(snapshot.gpus, config.gpu) if snapshot.gpus else [no_gpu],
        [*(f"! {warning}" for warning in snapshot.warnings), *alerts],
        _format_processes(snapshot.processes, config.process),
    )
    return "\n\n".join("\n".join(lines) for lines in parts if lines)
