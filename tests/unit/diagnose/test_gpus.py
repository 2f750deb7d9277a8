import pytest

from gputop.diagnose.evidence.gpus import find_gpu
from gputop.model.gpu import Gpu
from gputop.model.snapshot import Process, Snapshot
from tests.fakes import evidence

FIGURES = {"idle": (0, 0), "spinning": (100, 0), "working": (100, 40)}


def snapshot(states, rows):
    gpus = (
        Gpu(n, utilization_pct=FIGURES[state][0], memory_busy_pct=FIGURES[state][1], **power)
        for n, state in enumerate(states.split())
        for power in [{"power_w": 90, "power_limit_w": 400}]
    )
    return Snapshot(time=0, host="", gpus=tuple(gpus), processes=tuple(rows))


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (["idle spinning"] * 2, ("spinning", 1)),
        (["working spinning"] * 2, ("working", 0)),
        (["idle spinning", "idle working"], ("working", 1)),
        (["idle spinning", "idle idle"], ("working", 1)),  # the kernel has ended
    ],
)
def test_the_liveliest_gpu_and_moment_count(samples, expected):
    rows = [Process(700, gpu, start_ticks=1, type="compute") for gpu in range(2)]
    found = find_gpu(evidence.rank(0, 2), [snapshot(states, rows) for states in samples])
    assert (found.state, found.index) == expected


@pytest.mark.parametrize(
    ("states", "make", "expected"),
    [
        ("idle spinning", evidence.spinning, "spinning"),
        ("idle spinning", evidence.stuck, "idle"),
        ("spinning spinning", evidence.stuck, "spinning"),
        ("working working", evidence.spinning, "working"),
        ("working spinning", evidence.spinning, "busy"),
    ],
)
def test_in_a_container_the_hosts_pids_tell_what_they_can(states, make, expected):
    rows = [Process(9000 + gpu, gpu, type="compute") for gpu in range(2)]
    found = find_gpu(make(0, 2, has_context=True), [snapshot(states, rows)])
    assert (found.state, found.index) == (expected, None)
    assert find_gpu(make(0, 2), [snapshot(states, rows)]) is None
