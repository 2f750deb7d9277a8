"""All the analyses of one trace."""

from gputop.analysis.busy import device_times
from gputop.analysis.findings import findings
from gputop.analysis.graphs import graphs
from gputop.analysis.kernels import kernel_totals
from gputop.analysis.step import find_step
from gputop.model.report import Report
from gputop.model.trace import CALL, COPY, KERNEL, MEMSET, RANGE, Trace


def analyse(trace: Trace) -> Report:
    kernels = trace.kind == KERNEL
    return Report(
        kernel_count=int(kernels.sum()),
        kernel_time_us=int((trace.end - trace.start)[kernels].sum()) / 1000,
        copy_count=int((trace.kind == COPY).sum()),
        memset_count=int((trace.kind == MEMSET).sum()),
        dropped_count=trace.info.dropped,
        unfinished_count=trace.info.unfinished,
        kernels=kernel_totals(trace),
        devices=device_times(trace),
        graphs=graphs(trace),
        step=find_step(trace),
        findings=findings(trace),
        warnings=list(trace.info.warnings),
        api_calls=kernel_totals(trace.host, CALL) if trace.host else [],
        ranges=kernel_totals(trace.host, RANGE) if trace.host else [],
    )
