"""Says why a sound trace shows less than its user hoped for."""

import re
from collections.abc import Iterator

import numpy as np

from gputop.base.units import counted
from gputop.model.capture import KINETO
from gputop.model.counters import FOR_COUNTERS, NO_KINETO_COUNTERS
from gputop.model.trace import CALL, COPY, FRAME, KERNEL, MEMSET, OPERATOR, RANGE, Array, Trace

_NOUNS = {
    COPY: ("copy", "copies"),
    MEMSET: ("memset",),
    CALL: ("runtime call",),
    OPERATOR: ("operator",),
    RANGE: ("annotation",),
    FRAME: ("Python call",),
}
_NAMELESS = re.compile(r"Kernel ?Execution", re.I)


def _calls(trace: Trace, pattern: str) -> Array:
    """Their correlation ids."""
    if not (host := trace.host):
        return np.arange(0)
    return np.compress((host.kind == CALL) & host.named(pattern), host.correlation)


def _contents(trace: Trace) -> list[str]:
    kinds = np.concatenate([part.kind for part in (trace, trace.host) if part is not None])
    counts = np.bincount(kinds, minlength=FRAME + 1).tolist()
    held = [counted(counts[kind], *nouns) for kind, nouns in _NOUNS.items() if counts[kind]]
    ranges = len(trace.origin.counters) if trace.origin else 0
    return held + [counted(ranges, "counter range")] * bool(ranges)


def _likely_cause(trace: Trace) -> str:
    origin = trace.origin
    if origin and origin.counters:
        return (
            "It was recorded in CUPTI's counter mode, which times nothing. For kernel times, "
            "record again without profiler_metrics."
        )
    if NO_KINETO_COUNTERS in trace.info.warnings:
        return "CUPTI's counter mode times nothing."
    if origin and origin.untimed and not len(trace):
        return "Its events have no usable times. Record again, with a newer profiler if you can."
    if len(_calls(trace, "Launch")):
        return (
            "Kernels were launched, but the profiler got no records of them. Another profiler or "
            "DCGM may have held the GPU's tracing, or its CUPTI may be older than the driver; "
            "the job's log has the error."
        )
    if trace.info.via == KINETO:
        return "The job ran none while it was traced; it may use only the CPU."
    cause = "The job ran no kernel while it was traced"
    if not (origin and origin.how_to_record):
        return f"{cause}."
    counters = f" Asking for counters with profiler_metrics also does this; {FOR_COUNTERS}"
    return f"{cause}, or GPU tracing was off: {origin.how_to_record}." + (
        counters if origin.format == "kineto" else ""
    )


def _remarks(trace: Trace) -> Iterator[str]:
    kernels = trace.kind == KERNEL
    if not kernels.any():
        held = ", ".join(_contents(trace))
        holds = f"no kernels, only {held}" if held else "no events"
        yield f"This trace holds {holds}. {_likely_cause(trace)}"
    nameless = [number for number, name in enumerate(trace.names) if _NAMELESS.fullmatch(name)]
    if count := int(np.isin(trace.name[kernels], nameless).sum()):
        yield (
            f"{'All kernels' if count == kernels.sum() else counted(count, 'kernel')} came as "
            '"Kernel Execution", as older ROCm tools name those in HIP graphs. For real names, '
            "record with rocprofv3 --kernel-trace, or with a current rocprofiler-systems or "
            "PyTorch on ROCm 6.1 or later, or turn graphs off (vLLM: --enforce-eager)."
        )
    launches = _calls(trace, "GraphLaunch")
    hidden = int((~np.isin(launches, trace.correlation)).sum()) if len(launches) else 0
    if kernels.any() and hidden > max(2, len(launches) / 10):
        yield (
            f"The kernels of {counted(hidden, 'graph launch', 'graph launches')} were not "
            "recorded, so their time looks idle. gputop capture records every node."
        )


def with_remarks(traces: list[Trace]) -> list[Trace]:
    return [trace.warned(*_remarks(trace)) for trace in traces]
