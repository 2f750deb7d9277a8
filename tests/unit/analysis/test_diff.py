"""Comparing two traces."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.analysis.diff import diff
from tests.support.traces import in_a_row, trace


def steps(count, seed=0, noise=0.0, **lengths_us):
    """Return a trace of steps in which each kernel's length varies by the fraction `noise`."""
    rng, events, now = random.Random(seed), [], 0
    for _ in range(count):
        for name, us in lengths_us.items():
            length = round(us * 1000 * (1 + rng.gauss(0, noise)))
            events.append((name, now, length))
            now += length
    return trace(events)


def verdicts(before, after):
    return {change.name: change.verdict for change in diff(before, after).kernels}


def test_diff_is_per_step_whatever_the_lengths_of_the_traces():
    before = steps(8, 1, 0.01, load=10, gemm=100, norm=50, old=5)
    after = steps(30, 2, 0.01, load=10, gemm=130, norm=30, fused=4)
    assert verdicts(before, after) == {
        "gemm": "slower",
        "norm": "faster",
        "old": "missing",
        "fused": "new",
        "load": "same",
    }
    result = diff(before, after)
    assert (result.per, result.step.verdict, result.idle.verdict) == ("step", "slower", "same")
    assert result.kernels[0].change_us == pytest.approx(30, abs=2)


@given(st.integers(0, 999), st.integers(5, 40), st.sampled_from([0.01, 0.2]))
def test_noise_is_no_change(seed, count, noise):
    before, after = (steps(count, seed + n * 1000, noise, a=10, b=100) for n in range(2))
    assert set(verdicts(before, after).values()) == {"same"}


def test_without_steps_calls_are_compared_and_one_call_proves_nothing():
    before, after = steps(1, a=10, b=5), steps(1, a=20, b=5)
    assert (diff(before, after).per, verdicts(before, after)) == (
        "call",
        {"a": "unsure", "b": "same"},
    )


def test_without_steps_a_count_that_is_out_of_line_is_a_change():
    before, after = trace(in_a_row("abc")), trace(in_a_row("abcccc"))
    assert verdicts(before, after) == {"a": "same", "b": "same", "c": "more_calls"}


def test_names_match_however_they_were_demangled():
    ours = [f"void k<f()::'lambda{n}'(float), A<B<int>>>(int)" for n in ("", "0")]
    theirs = [f"void k<f()::{{lambda(float)#{n}}}, A<B<int> > >(int)" for n in (1, 2)]
    changes = diff(trace(in_a_row(ours * 5)), trace(in_a_row(theirs * 5))).kernels
    assert [change.verdict for change in changes] == ["same", "same"]
