"""`gputop.trace`, which records the GPU work of a `with` block."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from gputop.analysis.report import analyse
from gputop.api.arguments import StrPath
from gputop.api.timing import driver
from gputop.api.timing.recorder import record_this_process
from gputop.api.timing.result import align_rows
from gputop.base.suppress import log_errors
from gputop.base.units import format_count
from gputop.errors.failure import GputopError
from gputop.model.capture import RawCapture
from gputop.model.report import CategorisedKernel, Report
from gputop.model.trace import Trace
from gputop.present.report.tables import kernel_tables
from gputop.present.units import format_us
from gputop.store.captures import save_all
from gputop.store.paths import check_writable

logger = logging.getLogger(__name__)

_MAX_KERNELS_SHOWN = 10
_EMPTY_TRACE_WARNING = "Nothing ran on an NVIDIA GPU inside the block."


class Recording:
    """What ran inside the block. It is filled as the block ends."""

    def __init__(self) -> None:
        self._trace: Trace | None = None
        self.earlier_file: Path | None = None  # where the last save moved an earlier capture

    @property
    def trace(self) -> Trace:
        if self._trace is None:
            raise RuntimeError("a recording is complete only once its with block has ended")
        return self._trace

    @cached_property
    def report(self) -> Report:
        return analyse(self.trace)

    @property
    def kernels(self) -> list[CategorisedKernel]:
        return self.report.kernels

    def save(self, path: StrPath, *, force: bool = False) -> None:
        """Save the trace. A file that is not a capture is replaced only with `force`."""
        check_writable(Path(path), force)
        self._write(Path(path), force)

    def _write(self, path: Path, force: bool) -> None:
        pid = self.trace.info.pid
        raw = RawCapture(self.trace.info, chunks=[])  # they are in the trace already
        saved = save_all({pid: raw}, {pid: path}, traces={pid: self.trace}, force=force)[pid]
        self.earlier_file = saved.file.earlier if saved.file else None
        if saved.error:
            raise GputopError(saved.error)

    def __repr__(self) -> str:
        if self._trace is None:
            return "<an unfinished recording>"
        report = self.report
        (table,) = kernel_tables(report)
        head = f"{format_count(report.kernel_count, 'kernel')}, {format_us(report.kernel_time_us)}"
        rows = [row.cells for row in table.rows[:_MAX_KERNELS_SHOWN]]
        lines = align_rows([table.headings, *rows]) if rows else []
        return "\n".join([head, *lines, *report.warnings])


@contextmanager
def trace(output: StrPath | None = None, *, force: bool = False) -> Iterator[Recording]:
    """Record this process's GPU work, from all its threads. Saved if `output` names a file."""
    if output is not None:
        check_writable(Path(output), force)
    driver.synchronize_all()
    result = Recording()
    with record_this_process() as recorder:
        try:
            yield result
            driver.synchronize_all()
        except BaseException:
            recorder.stop()
            # What ran up to the error may well explain it.
            with log_errors(logger, "read the trace of a failed block", GputopError):
                result._trace = recorder.trace()
            raise
        recorder.stop()
        recorded = recorder.trace()
    result._trace = recorded if len(recorded) else recorded.with_warnings(_EMPTY_TRACE_WARNING)
    if output is not None:
        result._write(Path(output), force)
