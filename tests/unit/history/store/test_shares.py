"""How one GPU is divided among its processes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.history.store.shares import divide_gpu
from gputop.model.gpu import Gpu, MigInstance
from gputop.model.snapshot import Process, ProcessType

BUSY = Gpu(0, utilization_pct=90, memory_total_bytes=80)


def row(pid, memory=10, sm=None, **fields):
    return Process(
        pid, 0, gpu_memory_bytes=memory, sm_pct=sm, **{"type": ProcessType.COMPUTE} | fields
    )


def divide(gpu, *rows):
    return {s.process.pid: (s.time, s.energy, s.is_idle) for s in divide_gpu(gpu, rows)}


def test_hours_go_by_memory_and_energy_by_work():
    assert divide(BUSY, row(1, 60, 0), row(2, 20, 90)) == {1: (0.75, 0, True), 2: (0.25, 1, False)}


def test_what_is_not_measured_is_not_idle():
    assert divide(BUSY, row(1, None), row(2, None)) == dict.fromkeys((1, 2), (0.5, 0.5, None))
    assert divide(Gpu(0), row(1)) == {1: (1, 1, None)}


def test_a_process_alone_is_judged_by_its_gpu_whose_figures_come_sooner():
    assert divide(BUSY, row(1, sm=0))[1][2] is False
    assert divide(Gpu(0, utilization_pct=0), row(1, sm=90))[1][2] is True


def test_a_hung_job_is_idle_though_its_gpu_is_full():
    assert divide(BUSY, row(1, sm=100, looks_hung=True))[1][2] is True


def test_a_display_server_at_rest_holds_nothing():
    assert divide(BUSY, row(1, sm=0, type=ProcessType.GRAPHICS)) == {}


def test_in_a_container_a_process_counts_by_the_drivers_row_alone():
    assert list(divide(BUSY, row(900), Process(5, 0, start_ticks=1))) == [900]


def test_a_mig_instance_is_its_share_of_the_gpu():
    instances = tuple(MigInstance(n, memory_total_bytes=size) for n, size in ((1, 10), (2, 40)))
    gpu = Gpu(0, memory_total_bytes=80, mig_instances=instances)
    rows = row(1, 1, gpu_instance=1), row(2, 3, gpu_instance=2), row(3, 1, gpu_instance=2)
    assert [share[0] for share in divide(gpu, *rows).values()] == [0.125, 0.375, 0.125]


@given(st.lists(st.tuples(*[st.none() | st.integers(0, 100)] * 2), min_size=1, max_size=6))
def test_a_shared_gpu_counts_once(figures):
    shares = divide(BUSY, *(row(pid, *each) for pid, each in enumerate(figures))).values()
    assert [sum(share[n] for share in shares) for n in (0, 1)] == pytest.approx([1, 1])
