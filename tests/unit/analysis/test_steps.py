"""Finding the step of a job, and the slowest one."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.analysis.report import analyse
from gputop.formats.read import read
from gputop.model.report import KernelDifference
from tests.support.paths import DATA
from tests.support.traces import in_a_row, trace

MODEL = ["embed", *["attention", "mlp"] * 32, "loss"]
TRAINING = [f"k{n}" for n in range(40)]
_RANDOM = random.Random(0)


def find_step(recorded):
    return analyse(recorded).step


def period_and_count(names, **columns):
    step = find_step(trace(in_a_row(names, **columns)))
    return step and (step.period_us, step.count)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ((MODEL * 6)[10:], (66, 5)),
        (MODEL * 3, (66, 3)),
        (MODEL * 2, None),
        (MODEL, None),
        ([f"init{n}" for n in range(9)] + list("abc") * 9, (3, 9)),
        (
            [n for size in "xyxzzyxy" for n in ("ids", *[f"gemm_{size}"] * 9, "loss", "sum")],
            (12, 8),
        ),
        (list("abcdefg") * 2, None),
        (list("aabb") * 9, (4, 9)),
        ((TRAINING * 5 + ["log"]) * 4, (pytest.approx(40.2, abs=0.1), 20)),
        ((TRAINING * 4 + ["adam"]) * 5, (161, 5)),
        ([f"init{n}" for n in range(30)] + [*TRAINING, "adam"] * 8, (41, 8)),
        (_RANDOM.choices("abcdefgh", k=2000), None),
    ],
    ids=[
        *(
            "cut",
            "three",
            "two",
            "one",
            "warm-up",
            "shapes",
            "twice",
            "no anchor runs once",
            "logging",
        ),
        *("accumulation", "start-up", "random"),
    ],
)
def test_what_a_step_is(names, expected):
    assert period_and_count(names) == expected


@given(st.integers(0, 65), st.integers(0, 65), st.integers(5, 12))
def test_the_period_holds_wherever_the_window_falls(head, tail, steps):
    assert period_and_count((MODEL * steps)[head : 66 * steps - tail])[0] == 66


def test_kernels_that_vary_with_shapes_do_not_join_steps():
    shapes = [[f"gemm{n}_{size}" for n in range(4)] for size in "xyz" * 8]
    assert period_and_count([name for varying in shapes for name in TRAINING[:16] + varying]) == (
        20,
        24,
    )


def test_a_step_of_a_real_job_holds_all_its_kernels():
    """tiny_ops has 19 like layers, and a last one of the same size with other kernels."""
    reports = {t.info.command: analyse(t) for t in read([DATA / "captures"])}
    sizes = {job: report.kernel_count / report.step.count for job, report in reports.items()}
    expected = {"python3 train.py": 485, "python3 decode.py": 193, "python3 tiny_ops.py": 60}
    assert sizes == pytest.approx(expected, rel=0.02)


def test_a_graph_launch_is_never_divided():
    events = [
        ("k", 100_000 * launch + 2000 * n, 1000, {"graph": 1, "node": n, "correlation": launch})
        for launch in range(1, 6)
        for n in range(20)
    ]
    assert (find_step(trace(events)).period_us, find_step(trace(events[:20]))) == (100, None)


def steps(count, odd, **lengths_us):
    """Return a trace of steps. `odd` gives one step's number, and what it has at its end."""
    events, now = [], 0
    for number in range(1, count + 1):
        extra = odd[1] if odd[0] == number else {}
        for name, us in (*lengths_us.items(), *extra.items()):
            if name != "idle":
                events.append((name, now, us * 1000))
            now += us * 1000
    return trace(events)


def test_the_slowest_step_and_what_differed():
    step = find_step(steps(9, odd=(4, {"save": 300, "idle": 50, "gemm": 90}), load=10, gemm=90))
    slowest = step.slowest
    assert (step.count, step.median_us) == (9, 100)
    assert (slowest.number, slowest.at_us, slowest.duration_us, slowest.extra_idle_us) == (
        4,
        300,
        540,
        50,
    )
    assert slowest.differences == [
        KernelDifference("save", 300, 1),
        KernelDifference("gemm", 90, 1),
    ]


def test_a_slow_last_step_is_seen():
    slowest = find_step(steps(5, odd=(5, {"b": 70}), **dict.fromkeys("abcde", 10))).slowest
    assert (slowest.number, slowest.duration_us) == (5, 120)


def test_like_layers_are_told_from_steps_by_the_pause_after_them():
    events = [("ab"[n % 2], 1000 * n + 50_000 * (n // 24), 900) for n in range(24 * 6)]
    assert find_step(trace(events)).median_us == 74
