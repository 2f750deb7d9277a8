import struct
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from gputop.base.units import SECOND
from gputop.errors.failure import GputopError
from gputop.model.capture import Chunk
from gputop.profiler.agent import window_length
from gputop.profiler.agent.shared_memory import TrainingSign
from gputop.profiler.agent.window_length import Iterations, WholeSteps

HOOKED = TrainingSign.HOOKED
FORWARD = HOOKED | TrainingSign.FORWARD
BACKWARD = FORWARD | TrainingSign.BACKWARD
OPENED_NS = 1000 * SECOND


def header(signs=0, steps=0, step_s=1, passes=0, stall_s=0):
    return SimpleNamespace(
        window_start=OPENED_NS,
        training_signs=signs,
        steps=steps,
        first_step_end=OPENED_NS + (stall_s + step_s) * SECOND,
        last_step_end=OPENED_NS + (stall_s + steps * step_s) * SECOND,
        backward_passes=passes,
    )


def events(count, start_s=0):
    start = struct.pack("<q", OPENED_NS + int(start_s * SECOND))
    return [Chunk([], {"kind": bytes(count), "start": start * count})]


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """It stands still unless a test moves it."""
    monkeypatch.setattr(window_length, "time", clock := Mock(**{"monotonic.return_value": 0.0}))
    return clock


@pytest.mark.parametrize(
    ("state", "open_s", "expected"),
    [
        (header(BACKWARD, steps=3, step_s=0.5), 1.59, True),
        (header(BACKWARD, steps=3, step_s=0.5), 1.61, False),
        (header(BACKWARD, steps=2, step_s=6), 9.9, True),
        (header(BACKWARD, steps=2, step_s=6), 10, False),
        (header(BACKWARD, steps=1, passes=7), 5, True),
        (header(HOOKED, steps=1), 0.5, True),
        (header(BACKWARD, passes=8), 0.5, False),
        (header(BACKWARD, steps=2, passes=16), 2, True),
        (header(FORWARD), 2.9, True),
        (header(FORWARD), 3, False),
    ],
)
def test_what_pytorch_shows_comes_before_the_kernels_own_steps(state, open_s, expected):
    assert WholeSteps(lambda chunks: True).needs_more(state, events(9), open_s) is expected


def test_the_kernels_steps_are_not_believed_in_the_first_moments():
    length = WholeSteps(lambda chunks: True)
    assert [length.needs_more(header(), events(9), s) for s in (0.19, 0.2)] == [True, False]


def test_with_no_steps_a_window_ends_once_the_job_is_quiet_or_has_sent_plenty():
    length = WholeSteps(lambda chunks: False)
    polls = (1, 1), (2, 3.5), (2, 6.4), (2, 6.5)
    assert [length.needs_more(header(), events(n), s) for n, s in polls] == [True] * 3 + [False]
    for count, expected in (199_999, True), (200_000, False):
        assert WholeSteps(lambda chunks: False).needs_more(header(), events(count), 1) is expected


@pytest.mark.parametrize(
    ("state", "arrived", "ends_s"),
    [
        (header(), events(9, 1), 1.5),
        (header(), events(9, 0.2), 0.7),
        (header(BACKWARD, steps=4, step_s=0.02, stall_s=0.4), events(0), 0.9),
        (header(BACKWARD, steps=3, step_s=0.5, stall_s=2), events(9, 2), 3.6),
    ],
)
def test_a_window_that_opens_in_a_stall_counts_from_the_first_work(state, arrived, ends_s):
    length, times = WholeSteps(lambda chunks: True), (ends_s - 0.01, ends_s + 0.01)
    assert [length.needs_more(state, arrived, s) for s in times] == [True, False]


@pytest.mark.parametrize(
    ("state", "arrived"),
    [
        (header(), events(9, 0.09)),
        (header(BACKWARD, steps=9, step_s=0.05), events(0)),
        (header(BACKWARD, steps=9, step_s=0.05), events(9, 0.3)),
    ],
)
def test_a_queue_or_late_records_are_not_taken_for_a_stall(state, arrived):
    assert not WholeSteps(lambda chunks: True).needs_more(state, arrived, 0.5)


def test_a_search_waits_for_new_events_and_for_five_times_what_the_last_took(clock):
    searched = []

    def has_steps(chunks):
        searched.append(len(chunks[0].columns["kind"]))
        clock.monotonic.return_value += 0.1
        return False

    length = WholeSteps(has_steps)
    for count, open_s in (1, 1), (2, 1.4), (3, 1.6), (3, 2.5), (4, 2.6):
        assert length.needs_more(header(), events(count), open_s)
    assert searched == [1, 3, 4]


def test_the_wait_for_an_iteration_starts_again_with_each():
    length, polls = Iterations(5, wait_s=2), ((0, 1.9), (1, 2.5), (1, 4.4), (1, 4.5))
    assert [length.needs_more(header(HOOKED, n), [], s) for n, s in polls] == [True] * 3 + [False]


def test_no_wait_is_longer_than_a_window_and_there_is_none_without_pytorch():
    length = Iterations(5, wait_s=600)
    assert [length.needs_more(header(HOOKED), [], s) for s in (59, 60)] == [True, False]
    assert not length.needs_more(header(), [], 0)


def test_an_iteration_lies_between_two_steps():
    length = Iterations(3, wait_s=2)
    assert length.check(header(HOOKED, 4), 711) == []
    assert length.check(header(HOOKED, 3), 711) == ["Only 2 of 3 iterations ended in time."]


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (header(), "no PyTorch"),
        (header(HOOKED), "0 steps in 2 s"),
        (header(HOOKED, 1), "1 step in"),
    ],
)
def test_no_iteration_at_all_fails_with_the_cause(state, cause):
    with pytest.raises(GputopError, match=cause) as raised:
        Iterations(3, wait_s=2).check(state, 711)
    assert raised.value.failure.code == "no_iterations"
