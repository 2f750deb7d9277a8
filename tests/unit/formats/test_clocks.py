"""Traces of hosts whose clocks differ."""

import pytest
from msgspec.structs import replace

from gputop.formats.clocks import align_clocks
from gputop.model.capture import CaptureInfo, ClockOffset, RawCapture
from gputop.store.captures import parse_capture
from tests.fakes.fleet import chunk

NOW = 10**18


def trace(ahead_ns, error_ns):
    start, info = NOW + ahead_ns, CaptureInfo(pid=7, start_ns=NOW + ahead_ns, end_ns=NOW * 2)
    info = replace(info, clock=error_ns and ClockOffset(ahead_ns, error_ns))
    return parse_capture(RawCapture(info, [chunk(start=start, end=start + 5)]))


@pytest.mark.parametrize(
    ("clocks", "starts"),
    [
        ([(-3000, 10), (50, 10), (9000, 10)], [50, 50, 50]),
        ([(0, 100), (150, 100), (9000, 100)], [0, 150, 150]),  # the first is within the error
        ([(700, None), (20, 1)], [700, 20]),
    ],
)
def test_traces_go_on_the_middle_hosts_clock_once(clocks, starts):
    moved = align_clocks([trace(*clock) for clock in clocks])
    for traces in (moved, align_clocks(moved)):
        assert [t.info.start_ns - NOW for t in traces] == starts
        assert [(t.start[0] - NOW, t.end[0] - NOW) for t in traces] == [(s, s + 5) for s in starts]
