"""All the analyses of one trace."""

from msgspec.structs import replace

from gputop.analysis.core.index import TraceIndex, to_us
from gputop.analysis.counters.summary import counter_summary, kernel_counters
from gputop.analysis.findings import run_rules
from gputop.analysis.gpu.copies import copy_rates
from gputop.analysis.gpu.critical_path import critical_path
from gputop.analysis.gpu.graphs import summarise_graphs
from gputop.analysis.gpu.kernels import kernel_totals
from gputop.analysis.gpu.launches import launch_stats, queue_depths
from gputop.analysis.gpu.ranks import collective_totals, rank_waits
from gputop.analysis.gpu.time_split import device_time
from gputop.analysis.host.idle import IdleBreakdown, break_down_idle
from gputop.analysis.host.scopes import kernel_sequences, scope_totals
from gputop.analysis.steps.summary import StepSeries
from gputop.base.units import format_ns, format_pct_of
from gputop.model.report import DeviceTime, Report
from gputop.model.trace import EventKind, Trace


def _notes(
    study: TraceIndex, gpus: list[IdleBreakdown], times: dict[int, DeviceTime], blamed: bool
) -> list[str]:
    """What the findings leave out, so that having none is not taken for more than it is."""
    trace, notes = study.trace, []
    if not gpus:
        return []
    if cause := trace.false_gap_cause:
        return [f"No finding was looked for, because {cause} look like gaps."]
    if waiting := max(gpu.request_ns or 0 for gpu in gpus):
        notes.append(
            f"This looks like a server, so {format_ns(waiting)} of long pauses count as waiting "
            "for requests, not as a fault."
        )
    main = times[study.main_device]
    for us_spent, doing in ((main.idle_us, "idle"), (main.memory_us, "only moving memory")):
        if not blamed and not waiting and (us_spent or 0) > main.span_us / 5:
            part = format_pct_of(us_spent or 0, main.span_us)
            notes.append(f"No known fault explains it, but {main.label} is {doing} for {part}.")
    if not (study.call_row >= 0).any():
        how = "; capture with --api to have them" if trace.info.cupti_version else ""
        notes.append(
            f"With no launch calls recorded, causes are inferred from the GPU's side{how}."
        )
    if not any(device.sm_count for device in trace.info.devices):
        notes.append("Grid sizes were not checked: the trace does not say how many SMs there are.")
    return notes


def _device_time_with_step(study: TraceIndex, device: int, main: StepSeries | None) -> DeviceTime:
    steps = main if device == study.main_device else StepSeries.find(study, device)
    time = device_time(study, device)
    return (
        replace(time, step_us=to_us(steps.lengths.mean()), step_count=steps.count)
        if steps
        else time
    )


def build_report(study: TraceIndex) -> Report:
    trace, host = study.trace, study.trace.host
    kernels, steps, ranks = (
        trace.kind == EventKind.KERNEL,
        StepSeries.find(study),
        rank_waits(study),
    )
    gpus = [break_down_idle(study, device) for device in study.devices]
    times = {device: _device_time_with_step(study, device, steps) for device in study.devices}
    waits = [gpu.request_ns for gpu in gpus if gpu.request_ns is not None]
    findings = [] if trace.false_gap_cause else run_rules(gpus, ranks)
    return Report(
        kernel_count=int(kernels.sum()),
        kernel_time_us=int(study.length[kernels].sum()) / 1000,
        copy_count=int((trace.kind == EventKind.COPY).sum()),
        memset_count=int((trace.kind == EventKind.MEMSET).sum()),
        dropped_count=trace.info.dropped,
        unfinished_count=trace.info.unfinished,
        untimed_count=sum(origin.untimed for _, origin in trace.processes if origin),
        start_ns=study.start_ns,
        kernels=kernel_totals(trace),
        devices=list(times.values()),
        graphs=summarise_graphs(study),
        eager_us=to_us(study.length[trace.graph == 0].sum()),
        request_wait_us=to_us(max(waits)) if waits else None,
        step=steps.summary() if steps else None,
        findings=findings,
        findings_skipped=bool(trace.false_gap_cause),
        warnings=list(trace.info.warnings),
        notes=_notes(study, gpus, times, bool(findings)),
        launches=launch_stats(study),
        queues=queue_depths(study),
        copies=copy_rates(study),
        collectives=collective_totals(study),
        ranks=ranks,
        critical_path=critical_path(study),
        operators=scope_totals(study, EventKind.OPERATOR),
        annotations=scope_totals(study, EventKind.RANGE),
        sequences=kernel_sequences(study),
        counters=kernel_counters(study),
        counter_summary=counter_summary(study),
        api_calls=kernel_totals(host, EventKind.CALL) if host else [],
        ranges=kernel_totals(host, EventKind.RANGE) if host else [],
    )


def analyse(trace: Trace) -> Report:
    return build_report(TraceIndex(trace))
