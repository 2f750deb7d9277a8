import subprocess
from contextlib import ExitStack

import pytest

from gputop.linux import cgroups, procfs
from gputop.model.gpu import Gpu, Severity
from gputop.model.snapshot import Event, Process, Snapshot
from gputop.sources.processes import endings
from tests.fakes.machine import wait_for

GIB = 1 << 30


class Watcher:
    """Shows a real process to a tracker, on a made-up GPU of 80 GiB."""

    def __init__(self, child):
        self.child, self.tracker, self.now = child, endings.EndingTracker(), 0
        self.start_ticks = procfs.read_stat(child.pid).start_ticks

    def see(self, held_gib, other_gib=0, events=()):
        self.now += 1
        rows = [Process(9, 0, "ben", gpu_memory_bytes=other_gib * GIB)]
        if held_gib is not None:
            known = {"run_time_s": 3600.0 + self.now, "start_ticks": self.start_ticks}
            rows.append(Process(self.child.pid, 0, gpu_memory_bytes=held_gib * GIB, **known))
        used = ((held_gib or 0) + other_gib) * GIB
        gpus = (Gpu(0, memory_used_bytes=used, memory_total_bytes=80 * GIB),)
        snapshot = Snapshot(time=self.now, host="", gpus=gpus, processes=tuple(rows), events=events)
        return self.tracker.find_events(snapshot)

    def end(self):
        self.child.kill()
        self.child.wait()
        (event,) = self.see(None)
        assert self.see(None) == []
        return event


@pytest.fixture
def watcher(tmp_path, monkeypatch):
    for name in ("vmstat", "memory.events"):
        (tmp_path / name).write_text("oom_kill 2\n")
    monkeypatch.setattr(endings, "HOST_OOM_FILE", tmp_path / "vmstat")
    monkeypatch.setattr(cgroups, "find_oom_file", lambda _: tmp_path / "memory.events")
    with ExitStack() as stack:
        child = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        yield Watcher(child)


def test_an_end_has_the_run_time_the_peak_the_last_minutes_and_the_neighbours(watcher):
    assert not any(watcher.see(held, 5) for held in [30] + [20] * 599)
    event = watcher.end()
    assert event.message == f"Process {watcher.child.pid} ended after 70 min, with a peak of 30.0G."
    process = event.process
    assert (event.kind, event.severity, event.gpu) == ("process_ended", "info", 0)
    assert (process.run_time_s, process.peak_gpu_memory_bytes) == (4200, 30 * GIB)
    times = [sample.before_end_s for sample in process.last_minutes]
    assert times == sorted(set(times), reverse=True) and 280 < times[0] < 330 and times[-1] == 1
    assert [(each.pid, each.user) for each in process.neighbours] == [(9, "ben")]


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([(n, 0) for n in range(60, 80)], "gpu"),
        ([(n, 0) for n in (50, 62, 74)], "gpu"),
        ([(n, 0) for n in (70, 79, 3)], "gpu"),  # it was seen while it freed its memory
        ([(20, 0)] * 30 + [(20, 59)], "gpu"),
        ([(None, 78), (1, 78)], "gpu"),
        ([(20, 50), (20, 59), (20, 0)], None),  # it was its neighbour that ran out
        ([(79, 0)] * 60, None),  # a server takes it all at the start
        ([(n, 0) for n in (1, 1, 50)], None),
        ([(78, 0), (79, 0)] + [(None, 0)] * 30, None),  # it went on without the GPU
    ],
)
def test_only_a_gpu_that_has_just_filled_is_out_of_memory(watcher, samples, expected):
    assert not any(watcher.see(*sample) for sample in samples)
    event = watcher.end()
    assert event.process.out_of_memory == expected
    assert ("Probably out of memory" in event.message) == bool(expected)


def test_a_clean_exit_is_never_out_of_memory(watcher):
    watcher.see(70), watcher.see(79)
    watcher.child.stdin.close()
    wait_for(lambda: procfs.read_stat(watcher.child.pid).state == "Z")
    (event,) = watcher.see(None)
    assert (event.process.exit_status, event.process.out_of_memory) == (0, None)


@pytest.mark.parametrize(
    ("own_count", "later_s", "expected"), [(3, 0, "host"), (2, 0, None), (3, 30, None)]
)
def test_a_kill_for_ram_counts_if_it_is_in_its_cgroup_and_at_its_end(
    watcher, tmp_path, own_count, later_s, expected
):
    watcher.see(5)
    (tmp_path / "vmstat").write_text("oom_kill 3\n")
    (tmp_path / "memory.events").write_text(f"oom_kill {own_count}\n")
    assert not any(watcher.see(5) for _ in range(later_s))
    assert watcher.end().process.out_of_memory == expected


def test_only_a_recent_xid_of_its_own_gpu_is_named(watcher):
    def xid(number, gpu):
        return (Event(watcher.now, "xid", Severity.ERROR, "", gpu, xid=number),)

    watcher.see(5, events=xid(13, 0))
    assert not any(watcher.see(5) for _ in range(200))
    watcher.see(5, events=xid(79, 1) + xid(31, 0))
    assert watcher.end().message.endswith("Its GPU reported Xid 31 just before.")
