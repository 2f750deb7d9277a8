"""All the analyses of one trace."""

from msgspec.structs import replace

from gputop.analysis.core.index import Study, us
from gputop.analysis.counters.summary import counter_summary, counters
from gputop.analysis.findings import findings_of
from gputop.analysis.gpu.copies import copy_rates
from gputop.analysis.gpu.critical_path import critical_path
from gputop.analysis.gpu.graphs import graphs_of
from gputop.analysis.gpu.kernels import kernel_totals
from gputop.analysis.gpu.launches import launch_times, queues
from gputop.analysis.gpu.ranks import collectives, rank_waits
from gputop.analysis.gpu.time_split import device_time
from gputop.analysis.host.idle import Stalls, stalls
from gputop.analysis.host.scopes import scopes, sequences
from gputop.analysis.steps.summary import Steps
from gputop.base.units import duration, share
from gputop.model.report import DeviceTime, Report
from gputop.model.trace import CALL, COPY, KERNEL, MEMSET, OPERATOR, RANGE, Trace


def _notes(
    study: Study, gpus: list[Stalls], times: dict[int, DeviceTime], blamed: bool
) -> list[str]:
    """What the findings leave out, so that having none is not taken for more than it is."""
    trace, notes = study.trace, []
    if not gpus:
        return []
    if cause := trace.false_gaps:
        return [f"No finding was looked for, because {cause} look like gaps."]
    if waiting := max(gpu.request_ns or 0 for gpu in gpus):
        notes.append(
            f"This looks like a server, so {duration(waiting)} of long pauses count as waiting "
            "for requests, not as a fault."
        )
    main = times[study.main_device]
    for us_spent, doing in ((main.idle_us, "idle"), (main.memory_us, "only moving memory")):
        if not blamed and not waiting and (us_spent or 0) > main.span_us / 5:
            part = share(us_spent or 0, main.span_us)
            notes.append(f"No known fault explains it, but {main.label} is {doing} for {part}.")
    if not (study.call >= 0).any():
        how = "; capture with --api to have them" if trace.info.cupti_version else ""
        notes.append(
            f"With no launch calls recorded, causes are inferred from the GPU's side{how}."
        )
    if not any(device.sm_count for device in trace.info.devices):
        notes.append("Grid sizes were not checked: the trace does not say how many SMs there are.")
    return notes


def _with_step(study: Study, device: int, main: Steps | None) -> DeviceTime:
    steps = main if device == study.main_device else Steps.find(study, device)
    time = device_time(study, device)
    return (
        replace(time, step_us=us(steps.lengths.mean()), step_count=steps.count) if steps else time
    )


def report_of(study: Study) -> Report:
    trace, host = study.trace, study.trace.host
    kernels, steps, ranks = trace.kind == KERNEL, Steps.find(study), rank_waits(study)
    gpus = [stalls(study, device) for device in study.devices]
    times = {device: _with_step(study, device, steps) for device in study.devices}
    waits = [gpu.request_ns for gpu in gpus if gpu.request_ns is not None]
    findings = [] if trace.false_gaps else findings_of(gpus, ranks)
    return Report(
        kernel_count=int(kernels.sum()),
        kernel_time_us=int(study.length[kernels].sum()) / 1000,
        copy_count=int((trace.kind == COPY).sum()),
        memset_count=int((trace.kind == MEMSET).sum()),
        dropped_count=trace.info.dropped,
        unfinished_count=trace.info.unfinished,
        untimed_count=sum(origin.untimed for _, origin in trace.processes if origin),
        start_ns=study.start_ns,
        kernels=kernel_totals(trace),
        devices=list(times.values()),
        graphs=graphs_of(study),
        eager_us=us(study.length[trace.graph == 0].sum()),
        request_wait_us=us(max(waits)) if waits else None,
        step=steps.summary() if steps else None,
        findings=findings,
        findings_skipped=bool(trace.false_gaps),
        warnings=list(trace.info.warnings),
        notes=_notes(study, gpus, times, bool(findings)),
        launches=launch_times(study),
        queues=queues(study),
        copies=copy_rates(study),
        collectives=collectives(study),
        ranks=ranks,
        critical_path=critical_path(study),
        operators=scopes(study, OPERATOR),
        annotations=scopes(study, RANGE),
        sequences=sequences(study),
        counters=counters(study),
        counter_summary=counter_summary(study),
        api_calls=kernel_totals(host, CALL) if host else [],
        ranges=kernel_totals(host, RANGE) if host else [],
    )


def analyse(trace: Trace) -> Report:
    return report_of(Study(trace))
