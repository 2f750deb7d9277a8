"""Says why a valid trace shows less than its user hoped for."""

from collections.abc import Iterator

import numpy as np

from gputop.base.arrays import Array
from gputop.base.units import format_count
from gputop.kernels.kinds import NameKind, name_pattern
from gputop.model.capture import CaptureRoute
from gputop.model.trace import EventKind, Trace, TraceFormat

_COUNTERS_HINT = "PyTorch's public builds record none. To measure them: gputop capture --counters"
NO_KINETO_COUNTERS_NOTE = (
    f"This trace asked for hardware counters, and holds none. {_COUNTERS_HINT}"
)
_NOUNS = {
    EventKind.COPY: ("copy", "copies"),
    EventKind.MEMSET: ("memset",),
    EventKind.CALL: ("runtime call",),
    EventKind.OPERATOR: ("operator",),
    EventKind.RANGE: ("annotation",),
    EventKind.FRAME: ("Python call",),
}


def _call_correlation_ids(trace: Trace, kind: NameKind) -> Array:
    if not (host := trace.host):
        return np.arange(0)
    is_match = (host.kind == EventKind.CALL) & host.name_matches(name_pattern(kind))
    return np.compress(is_match, host.correlation)


def _describe_contents(trace: Trace) -> list[str]:
    kinds = np.concatenate([part.kind for part in (trace, trace.host) if part is not None])
    counts = np.bincount(kinds, minlength=EventKind.FRAME + 1).tolist()
    held = [format_count(counts[kind], *noun) for kind, noun in _NOUNS.items() if counts[kind]]
    if trace.origin and trace.origin.counters:
        held.append(format_count(len(trace.origin.counters), "counter range"))
    return held


def _explain_no_kernels(trace: Trace) -> str:
    origin = trace.origin
    if origin and origin.counters:
        return (
            "It was recorded in CUPTI's counter mode, which times nothing. For kernel times, "
            "record again without profiler_metrics."
        )
    if NO_KINETO_COUNTERS_NOTE in trace.info.warnings:
        return "CUPTI's counter mode times nothing."
    if origin and origin.untimed and not len(trace):
        return "Its events have no usable times. Record again, with a newer profiler if you can."
    if len(_call_correlation_ids(trace, NameKind.ANY_LAUNCH_CALL)):
        return (
            "Kernels were launched, but the profiler got no records of them. Another profiler or "
            "DCGM may have held the GPU's tracing, or its CUPTI may be older than the driver; "
            "the job's log has the error."
        )
    if trace.info.via == CaptureRoute.KINETO:
        return "The job ran none while it was traced; it may use only the CPU."
    cause = "The job ran no kernel while it was traced"
    if not (origin and origin.how_to_record):
        return f"{cause}."
    advice = f"{cause}, or GPU tracing was off: {origin.how_to_record}."
    if origin.format == TraceFormat.KINETO:
        advice += f" Asking for counters with profiler_metrics also does this; {_COUNTERS_HINT}"
    return advice


def _hints(trace: Trace) -> Iterator[str]:
    kernels = trace.kind == EventKind.KERNEL
    if not kernels.any():
        held = ", ".join(_describe_contents(trace))
        holds = f"no kernels, only {held}" if held else "no events"
        yield f"This trace holds {holds}. {_explain_no_kernels(trace)}"
    if count := int((kernels & trace.name_matches(name_pattern(NameKind.UNNAMED))).sum()):
        yield (
            f"{'All kernels' if count == kernels.sum() else format_count(count, 'kernel')} came as "
            '"Kernel Execution", as older ROCm tools name those in HIP graphs. For real names, '
            "record with rocprofv3 --kernel-trace, or with a current rocprofiler-systems or "
            "PyTorch on ROCm 6.1 or later, or turn graphs off (vLLM: --enforce-eager)."
        )
    launches = _call_correlation_ids(trace, NameKind.ANY_GRAPH_LAUNCH_CALL)
    hidden = int((~np.isin(launches, trace.correlation)).sum()) if len(launches) else 0
    if kernels.any() and hidden > max(2, len(launches) / 10):
        yield (
            f"The kernels of {format_count(hidden, 'graph launch', 'graph launches')} were not "
            "recorded, so their time looks idle. gputop capture records every node."
        )


def add_hints(trace: Trace) -> Trace:
    """Return the trace with a warning for each reason that it shows less than it might."""
    return trace.with_warnings(*_hints(trace))
