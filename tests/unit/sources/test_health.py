import pytest
from msgspec.structs import replace

from gputop.model.gpu import Gpu, MetricSource, MigInstance
from gputop.model.snapshot import Process, Snapshot
from gputop.sources.health.alerts import EVENT_KINDS
from gputop.sources.health.tracker import HealthTracker
from gputop.sources.health.xids import explain_xid

BUSY = Gpu(
    0,
    utilization_pct=95,
    sm_active_pct=88.0,
    other_sources=(MetricSource("gpm", ("sm_active_pct",)),),
)
HOLDER = Process(7, 0, gpu_memory_bytes=8 << 30, sm_pct=0, start_ticks=1, type="compute")


class Watcher:
    def __init__(self):
        self.health, self.time, self.events = HealthTracker(600), 1000, []

    def see(self, seconds=1, processes=(), xids=(), **metrics):
        """The last of that many samples."""
        for _ in range(seconds):
            self.time += 1
            gpus = (replace(BUSY, **metrics),)
            self.last = self.health.annotate(
                Snapshot(time=self.time, host="", gpus=gpus, processes=processes),
                [(0, self.time, number) for number in xids],
            )
            self.events += self.last.events
        assert {event.kind for event in self.events} <= set(EVENT_KINDS)
        return [alert.kind for alert in self.last.gpus[0].alerts]


@pytest.fixture
def watcher():
    watcher = Watcher()
    assert watcher.see() == []
    return watcher


def test_busy_with_idle_sms_is_flagged_once_it_lasts(watcher):
    assert watcher.see(sm_active_pct=20.0) == []
    assert watcher.see(2, sm_active_pct=20.0) == ["idle_sms"]
    assert watcher.see(sm_active_pct=20.0, utilization_pct=30) == []
    assert watcher.see(5, sm_active_pct=None) == []
    assert Watcher().see(sm_active_pct=20.0) == ["idle_sms"]  # as with --once


def test_dcgms_lag_is_not_taken_for_idle_sms(watcher):
    lagging = {"sm_active_pct": 0.0, "other_sources": (MetricSource("dcgm", ("sm_active_pct",)),)}
    assert watcher.see(30, **lagging) == []
    assert watcher.see(10, **lagging) == ["idle_sms"]


def test_counters_that_read_zero_on_a_busy_gpu_are_left_out(watcher):
    assert watcher.see(3, sm_active_pct=0.0, dram_active_pct=0.0) == ["stale_figures"]
    assert watcher.last.gpus[0].sm_active_pct is None
    assert watcher.see(3, sm_active_pct=0.0, dram_active_pct=0.6) == ["idle_sms"]  # only copies


def test_a_slow_link_counts_only_under_load(watcher):
    link = {"pcie_generation": 1, "pcie_generation_max": 4}
    assert watcher.see(5, utilization_pct=0, **link) == []
    assert watcher.see(5, performance_state=8, **link) == []
    assert watcher.see(5, **link) == ["pcie_degraded"]
    watcher.see(100, utilization_pct=0, **link)
    assert [event.severity for event in watcher.events] == ["warning"]


def test_a_condition_that_comes_and_goes_is_logged_once_and_its_end_too(watcher):
    for _ in range(20):
        assert watcher.see(throttle_reasons=("thermal slowdown",)) == ["throttled"]
        assert watcher.see(5, throttle_reasons=()) == []
    watcher.see(60)
    assert [(event.kind, event.severity) for event in watcher.events] == [
        ("throttled", "warning"),
        ("throttled", "info"),
    ]


def test_new_memory_errors_and_a_failed_remap(watcher):
    watcher.see(ecc_corrected=5, ecc_uncorrected=0)
    for count in range(6, 100):
        watcher.see(ecc_corrected=count, ecc_uncorrected=0)
    assert watcher.see(ecc_uncorrected=1, row_remap_failed=True) == [
        "ecc_uncorrected",
        "row_remap_failed",
    ]
    assert [event.message.partition(",")[0][:32] for event in watcher.events] == [
        "1 more corrected memory error",
        "60 more corrected memory errors",
        "1 uncorrectable memory error sin",
        "A bad row of memory could not be",
    ]


def test_only_a_link_that_was_up_can_go_down(watcher):
    assert watcher.see(nvlinks_active=8, nvlinks_total=12) == []
    assert watcher.see(nvlinks_active=6, nvlinks_total=12) == ["nvlink_down"]
    assert watcher.events[0].message.startswith("2 NVLinks went down")


def test_an_xids_alert_does_not_go_stale(watcher):
    assert watcher.see(xids=[13, 13, 13, 48]) == ["xid", "xid"]
    assert [(event.xid, event.severity) for event in watcher.events] == [
        (13, "warning"),
        (48, "error"),
    ]
    assert watcher.see(601) == []
    assert "Xid 9999: a driver error" in explain_xid(9999)[1]


def test_a_process_that_holds_memory_while_idle(watcher):
    watcher.see(600, (HOLDER,))
    assert (watcher.last.processes[0].idle_s, watcher.last.processes[0].long_idle) == (599, False)
    watcher.see(100, (HOLDER,))
    assert watcher.last.processes[0].long_idle
    (event,) = watcher.events
    assert event.message == "Process 7 has held 8.0G for 10 min without using the GPU."


@pytest.mark.parametrize(
    ("change", "metrics", "idle_s", "flagged"),
    [
        ({"sm_pct": 3}, {}, 0, False),
        ({"decoder_pct": 40}, {}, 0, False),
        ({"type": "graphics"}, {}, 700, False),
        ({"gpu_memory_bytes": 1 << 20}, {}, 700, False),
        ({"sm_pct": None}, {}, None, None),
        ({"sm_pct": None}, {"utilization_pct": 0}, 700, True),
        (
            {"sm_pct": None, "gpu_instance": 1},
            {"mig_instances": (MigInstance(1, sm_active_pct=0.0),)},
            700,
            True,
        ),
    ],
)
def test_what_counts_as_idle(watcher, change, metrics, idle_s, flagged):
    watcher.see(701, (replace(HOLDER, **change),), **metrics)
    assert (watcher.last.processes[0].idle_s, watcher.last.processes[0].long_idle) == (
        idle_s,
        flagged,
    )
