"""Puts the traces of several hosts on one clock."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from gputop.model.capture import ClockOffset
from gputop.model.trace import Trace


def _shift_earlier(trace: Trace, clock: ClockOffset, by_ns: int) -> Trace:
    info = trace.info
    info = replace(
        info,
        start_ns=info.start_ns - by_ns,
        end_ns=info.end_ns - by_ns,
        host_samples=tuple(replace(s, time_ns=s.time_ns - by_ns) for s in info.host_samples),
        clock=replace(clock, offset_ns=clock.offset_ns - by_ns),
    )

    def moved(part: Trace, host: Trace | None = None) -> Trace:
        start, end = part.start - by_ns, part.end - by_ns
        return dataclasses.replace(part, info=info, start=start, end=end, host=host)

    return moved(trace, moved(trace.host) if trace.host else None)


def align_clocks(traces: Sequence[Trace]) -> list[Trace]:
    """That of the middle host. A difference within the error of measurement is left alone: NTP
    or PTP has then done better than a round trip can."""
    clocks = sorted((t.info.clock for t in traces if t.info.clock), key=lambda c: c.offset_ns)

    def aligned(trace: Trace) -> Trace:
        if not (own := trace.info.clock):
            return trace
        middle = clocks[len(clocks) // 2]
        ahead_ns = own.offset_ns - middle.offset_ns
        sure = own.error_ns + middle.error_ns < abs(ahead_ns) < 1 << 61
        return _shift_earlier(trace, own, ahead_ns) if sure else trace

    return list(map(aligned, traces))
