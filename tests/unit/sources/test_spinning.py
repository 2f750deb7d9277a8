import pytest
from msgspec.structs import replace

from gputop.model.gpu import Gpu
from gputop.model.snapshot import Process, Snapshot
from gputop.sources.health.spinning import classify_gpu, classify_process
from gputop.sources.health.tracker import HealthTracker

KEYS = "utilization_pct sm_active_pct dram_active_pct memory_busy_pct fp32_active_pct power_w"
# As an H100 showed the loads of tests/gpu/jobs/stalls.py: those figures, then PCIe's bytes in.
LOADS = {
    "idle": ((0, 0.0, 0.0, 0, 0.0, 119.0), 180_000, "idle"),
    "spin-one": ((100, 0.8, 0.0, 0, 0.0, 120.2), 190_794, "spinning"),
    "spin-some": ((100, 18.2, 0.0, 0, 0.0, 135.7), 11_532, "spinning"),
    "spin-all": ((100, 100.0, 0.0, 0, 0.0, 208.3), 24_461, "spinning"),
    "spin-on-host": ((100, 12.1, 0.0, 0, 0.0, 131.4), 58_749_489, "polling"),
    "long-narrow": ((100, 0.8, 0.0, 0, 0.8, 121.9), 29_353, "working"),
    "long-integer": ((100, 100.0, 0.0, 0, 0.0, 517.6), 10_483, "working"),
    "long-streaming": ((100, 100.0, 85.2, 100, 0.0, 473.5), 10_475, "working"),
    "tiny": ((32, 0.0, 0.0, 0, 0.0, 129.9), 204_370_781, "working"),
    "tiny-graph": ((100, 0.3, 0.0, 0, 0.0, 134.1), 1_243_292, "working"),
    "copies": ((100, 0.0, 1.2, 2, 0.0, 128.4), 44_527_789_069, "working"),
}


def gpu_under(load, index=0):
    figures, received, _ = LOADS[load]
    known = dict(zip(KEYS.split(), figures, strict=True))
    return Gpu(index, sm_count=132, power_limit_w=700, pcie_rx_bytes_per_s=received, **known)


def rank(number, **fields):
    usual = {"sm_pct": 100, "cpu_pct": 100.0, "type": "compute", "rank_group": "g", "uid": 1}
    return Process(70 + number, number, start_ticks=1, **usual | fields)


@pytest.mark.parametrize("load", LOADS)
def test_a_real_load(load):
    assert classify_gpu(gpu_under(load)) == LOADS[load][2]


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ({"memory_busy_pct": 0, "power_w": 85, "power_limit_w": 400}, "spinning"),
        ({"memory_busy_pct": 0, "power_w": 40, "power_limit_w": 70}, "spinning"),
        ({"memory_busy_pct": 0, "power_w": 300, "power_limit_w": 400}, "working"),
        ({"memory_busy_pct": 0}, "busy"),
        ({"power_w": 85, "power_limit_w": 400}, "busy"),
        ({"utilization_pct": None}, "busy"),
    ],
)
def test_a_gpu_with_fewer_figures(figures, expected):
    assert classify_gpu(Gpu(0, **{"utilization_pct": 100} | figures)) == expected


@pytest.mark.parametrize(
    ("load", "own", "other", "expected"),
    [
        ("spin-some", {"sm_pct": 100}, 0, "spinning"),
        ("spin-some", {"sm_pct": 0}, 100, "idle"),
        ("spin-some", {"sm_pct": None}, None, "busy"),
        ("long-streaming", {"sm_pct": 50, "memory_busy_pct": 0}, 50, "busy"),
        ("long-streaming", {"sm_pct": 50, "memory_busy_pct": 20}, 50, "working"),
    ],
)
def test_a_shared_gpu(load, own, other, expected):
    assert classify_process(rank(0, **own), gpu_under(load), [rank(1, sm_pct=other)]) == expected


def watch(*periods):
    """Return the last snapshot and all events, given seconds, rank 1's load and its fields."""
    tracker, now, events = HealthTracker(600), 0, []
    for seconds, load, fields in periods:
        for _ in range(seconds):
            now += 1
            gpus = gpu_under("spin-some"), gpu_under(load, 1)
            processes = rank(0), rank(1, **fields)
            last = tracker.annotate(Snapshot(time=now, host="", gpus=gpus, processes=processes))
            events += [event.kind for event in last.events if event.kind != "idle_sms"]
    return last, events


def test_a_minute_of_spinning_beside_a_rank_at_rest_looks_hung():
    asleep = {"sm_pct": 0, "cpu_pct": 0.0}
    assert watch((60, "idle", asleep))[1] == []
    last, events = watch((90, "idle", asleep))
    (alert,) = last.gpus[0].alerts
    assert (events, alert.kind, "gputop why 70" in alert.message) == (["hung"], "hung", True)
    assert [(p.looks_hung, p.spinning_s) for p in last.processes] == [(True, 89), (True, None)]


@pytest.mark.parametrize(
    "periods",
    [
        [(200, "long-streaming", {})],
        [(200, "idle", {"sm_pct": 0})],  # it writes a checkpoint
        [(50, "idle", {"sm_pct": 0, "cpu_pct": 0.0}), (1, "tiny", {})] * 4,
    ],
)
def test_waiting_for_a_rank_that_is_at_work_does_not(periods):
    assert watch(*periods)[1] == []


def test_another_jobs_work_hides_no_hang():
    last, events = watch((70, "long-streaming", {"rank_group": "other"}))
    assert (events, [p.looks_hung for p in last.processes]) == (["hung"], [True, None])


def is_alerted(*processes):
    tracker, gpus = HealthTracker(600), (gpu_under("spin-some"), gpu_under("idle", 1))
    for now in range(70):
        last = tracker.annotate(Snapshot(time=now, host="", gpus=gpus, processes=processes))
    return "hung" in [alert.kind for alert in last.gpus[0].alerts]


@pytest.mark.parametrize(("parent", "expected"), [(60, False), (70, False), (61, True)])
def test_ranks_without_a_launchers_variables_are_known_by_their_parent(parent, expected):
    spinner = rank(0, rank_group=None, parent_pid=60)
    assert is_alerted(spinner, rank(1, rank_group=None, parent_pid=parent, sm_pct=0)) == expected


@pytest.mark.parametrize("cpu_pct", [0.0, 100.0])
def test_in_a_container_a_rank_at_work_is_one_more_busy_process_than_gpus_that_spin(cpu_pct):
    listed = (Process(900 + n, n, type="compute") for n in range(2))
    local = Process(7, cpu_pct=100.0, start_ticks=1), Process(8, cpu_pct=cpu_pct, start_ticks=1)
    assert is_alerted(*listed, *local) == (not cpu_pct)


def test_one_step_starts_the_minute_again():
    tracker = HealthTracker(600)
    for now in range(200):
        gpu = replace(gpu_under("spin-some"), dram_active_pct=0.0 if now % 50 else 3.0)
        last = tracker.annotate(Snapshot(time=now, host="", gpus=(gpu,), processes=(rank(0),)))
        assert not last.processes[0].looks_hung
