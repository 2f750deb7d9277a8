"""`with gputop.trace() as t:`"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from gputop.analysis.report import analyse
from gputop.api.timing import driver
from gputop.api.timing.recorder import recording
from gputop.api.timing.result import aligned
from gputop.base.units import counted
from gputop.errors.failure import GputopError
from gputop.formats.chrome.writer import save
from gputop.formats.files import check_writable
from gputop.model.report import KernelTotal, Report
from gputop.model.trace import Trace
from gputop.present.report.tables import kernel_tables, time

_KERNELS_SHOWN = 10
_NOTHING = "Nothing ran on an NVIDIA GPU inside the block."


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
    def kernels(self) -> list[KernelTotal]:
        return self.report.kernels

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Save the trace. A file that is not a capture is replaced only with `force`."""
        check_writable(Path(path), force)
        self._write(Path(path), force)

    def _write(self, path: Path, force: bool) -> None:
        saved = save(self.trace, path, force=force)
        self.earlier_file = saved.earlier
        if saved.error:
            raise GputopError(saved.error)

    def __repr__(self) -> str:
        if self._trace is None:
            return "<an unfinished recording>"
        report, (table,) = self.report, kernel_tables(self.report)
        head = f"{counted(report.kernel_count, 'kernel')}, {time(report.kernel_time_us)}"
        rows = [row.cells for row in table.rows[:_KERNELS_SHOWN]]
        return "\n".join([head, *aligned([table.head, *rows] if rows else []), *report.warnings])


@contextmanager
def trace(
    output: str | os.PathLike[str] | None = None, *, force: bool = False
) -> Iterator[Recording]:
    """Record this process's GPU work, from all its threads. Saved if `output` names a file."""
    if output is not None:
        check_writable(Path(output), force)
    driver.synchronize_all()
    result = Recording()
    with recording() as recorder:
        try:
            yield result
            driver.synchronize_all()
        except BaseException:
            recorder.stop()
            with suppress(GputopError):  # what ran up to the error may well explain it
                result._trace = recorder.trace()
            raise
        recorder.stop()
        recorded = recorder.trace()
    result._trace = recorded if len(recorded) else recorded.warned(_NOTHING)
    if output is not None:
        result._write(Path(output), force)
