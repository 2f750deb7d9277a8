"""Puts the traces of several hosts on one clock."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from gputop.model.capture import MAX_TIME_NS, ClockOffset
from gputop.model.trace import Trace

_MAX_SHIFT_NS = MAX_TIME_NS // 2  # so that shifted times still fit their columns


def _shift_to(reference: ClockOffset, trace: Trace) -> Trace:
    if not (clock := trace.info.clock):
        return trace
    ahead_ns = clock.offset_ns - reference.offset_ns
    if not clock.error_ns + reference.error_ns < abs(ahead_ns) < _MAX_SHIFT_NS:
        return trace
    samples = trace.info.host_samples
    info = replace(
        trace.info,
        start_ns=trace.info.start_ns - ahead_ns,
        end_ns=trace.info.end_ns - ahead_ns,
        host_samples=tuple(replace(each, time_ns=each.time_ns - ahead_ns) for each in samples),
        clock=replace(clock, offset_ns=reference.offset_ns),
    )

    def shift(part: Trace, host: Trace | None = None) -> Trace:
        start, end = part.start - ahead_ns, part.end - ahead_ns
        return dataclasses.replace(part, info=info, start=start, end=end, host=host)

    return shift(trace, shift(trace.host) if trace.host else None)


def align_clocks(traces: Sequence[Trace]) -> list[Trace]:
    """Return the traces on the clock of the host with the median offset.

    An offset within its error is left alone: NTP or PTP has then done better than a round trip can.
    """
    clocks = sorted((t.info.clock for t in traces if t.info.clock), key=lambda c: c.offset_ns)
    if not clocks:
        return list(traces)
    return [_shift_to(clocks[len(clocks) // 2], trace) for trace in traces]
