"""Runs all the analyses of one trace."""

from collections.abc import Iterator

from gputop.analysis.core.index import TraceIndex, rows_of_kind
from gputop.analysis.core.stats import to_us
from gputop.analysis.counters.summary import kernel_counters, summarise_counters
from gputop.analysis.findings import run_rules
from gputop.analysis.gpu import critical_path, graphs, launches, ranks, time_split, totals
from gputop.analysis.gpu.category_totals import categorise_kernels, category_totals
from gputop.analysis.gpu.lost import describe_lost_launches
from gputop.analysis.host.idle import break_down_idle
from gputop.analysis.host.scopes import kernel_sequences, scope_totals
from gputop.analysis.phases.totals import phase_totals
from gputop.analysis.precompute import precompute
from gputop.analysis.source import totals as source
from gputop.analysis.steps.detect import find_steps
from gputop.analysis.steps.layers import find_layers
from gputop.analysis.steps.summary import summarise_steps
from gputop.base.units import format_ns, format_pct_of
from gputop.model.report import DeviceTime, Report
from gputop.model.trace import EventKind, Trace


def _notes(
    index: TraceIndex, main: DeviceTime, request_wait_ns: int | None, has_findings: bool
) -> Iterator[str]:
    """Yield what the findings leave out, so that having none is not taken for more than it is."""
    trace = index.trace
    if cause := trace.false_gap_cause:
        yield f"No finding was looked for, because {cause} look like gaps."
        return
    if request_wait_ns:
        yield (
            f"This looks like a server, so {format_ns(request_wait_ns)} of long pauses count as "
            "waiting for requests, not as a fault."
        )
    elif not has_findings:
        for spent_us, doing in (main.idle_us, "idle"), (main.memory_us, "only moving memory"):
            if spent_us > main.span_us / 5:
                share = format_pct_of(spent_us, main.span_us)
                yield f"No known fault explains it, but {main.label} is {doing} for {share}."
    if not (index.call_row >= 0).any():
        hint = "; capture with --api to have them" if trace.info.cupti_version else ""
        yield f"With no launch calls recorded, causes are inferred from the GPU's side{hint}."
    if not any(device.sm_count for device in trace.info.devices):
        yield "Grid sizes were not checked: the trace does not say how many SMs there are."


def build_report(index: TraceIndex) -> Report:
    trace, host, devices = index.trace, index.trace.host, index.events_by_device
    steps = {device: find_steps(index, device) for device in devices}
    times = {device: time_split.device_time(index, device, steps[device]) for device in devices}
    waits = (break_down_idle(index, device).request_wait_ns for device in devices)
    request_wait_ns = max((ns for ns in waits if ns is not None), default=None)
    findings, minor_findings = ([], []) if trace.false_gap_cause else run_rules(index)
    main_steps, notes = None, []
    if devices:
        main_steps = steps[index.main_device]
        notes = list(_notes(index, times[index.main_device], request_wait_ns, bool(findings)))
    lines = source.line_totals(index)
    return Report(
        kernel_count=int(index.is_kernel.sum()),
        kernel_time_us=int(index.duration_ns[index.is_kernel].sum()) / 1000,
        copy_count=len(rows_of_kind(trace, EventKind.COPY)),
        memset_count=len(rows_of_kind(trace, EventKind.MEMSET)),
        dropped_count=trace.info.dropped,
        unfinished_count=trace.info.unfinished,
        untimed_count=sum(origin.untimed for _, origin in trace.processes if origin),
        start_ns=index.start_ns,
        categories=category_totals(index),
        kernels=categorise_kernels(index),
        devices=list(times.values()),
        graphs=graphs.summarise_graphs(index),
        eager_us=to_us(index.duration_ns[trace.graph == 0].sum()),
        request_wait_us=None if request_wait_ns is None else to_us(request_wait_ns),
        step=summarise_steps(main_steps) if main_steps else None,
        findings=findings,
        minor_findings=minor_findings,
        findings_skipped=bool(trace.false_gap_cause),
        warnings=[*trace.info.warnings, *describe_lost_launches(index)],
        notes=[*notes, *trace.info.notes],
        launches=launches.summarise_launches(index),
        queues=launches.queue_depths(index),
        copies=totals.copy_rates(index),
        collectives=ranks.collective_totals(index),
        ranks=ranks.rank_waits(index),
        critical_path=critical_path.critical_path(index),
        operators=scope_totals(index, EventKind.OPERATOR) or source.operator_totals(index),
        annotations=scope_totals(index, EventKind.RANGE),
        sequences=kernel_sequences(index),
        counters=kernel_counters(index),
        counter_summary=summarise_counters(index),
        gpu_time_us=to_us(index.duration_ns.sum()),
        lines=lines,
        lines_are_exact=not lines or all(info.cupti_version for info, _ in trace.processes),
        modules=source.module_totals(index),
        layers=find_layers(index, index.main_device, main_steps) if devices else [],
        phases=phase_totals(index) if devices else [],
        shapes=source.shape_totals(index),
        api_calls=totals.host_totals(host, EventKind.CALL) if host else [],
        ranges=totals.host_totals(host, EventKind.RANGE) if host else [],
    )


def analyse(trace: Trace) -> Report:
    with precompute(index := TraceIndex(trace)):
        return build_report(index)
