"""The barrier at which the captures of several processes wait for each other."""

import threading
from unittest.mock import Mock

from gputop.base.units import SECOND
from gputop.profiler.agent import session
from gputop.profiler.start_barrier import StartBarrier, max_drain_check_s


def test_it_opens_when_the_last_process_arrives():
    barrier = StartBarrier([1, 2])
    for pid in (1, 1, 3):
        barrier.arrive(pid)
    assert not barrier.wait(0)
    barrier.arrive(2)
    assert barrier.wait(0)


def test_a_gated_one_opens_only_when_told_and_then_waits_for_nobody():
    complete, incomplete = StartBarrier([1], gated=True), StartBarrier([1, 2], gated=True)
    for barrier in (complete, incomplete):
        barrier.arrive(1)
        assert not barrier.wait(0)
        barrier.open()
        assert barrier.wait(0)


def test_one_with_nobody_to_wait_for_is_open():
    assert StartBarrier().wait(0)


def test_the_agents_heartbeat_goes_on_while_it_waits():
    barrier, channel = StartBarrier(gated=True), Mock()
    channel.state.side_effect = lambda: channel.state.call_count == 3 and barrier.open()
    waiting = session.AgentSession(Mock(), channel, threading.Event())
    session._wait_at_barrier(waiting, SECOND, session.CaptureOptions(barrier=barrier, gated=True))
    assert channel.state.call_count == 3


def test_a_longer_window_allows_a_longer_drain_check_up_to_a_limit():
    assert [max_drain_check_s(s * SECOND) for s in (1, 2, 10, 60)] == [8.25, 10.25, 32.25, 32.25]
