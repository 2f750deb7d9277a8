import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.history.series import MAX_ENDED_PROCESSES, History, is_valid_track
from gputop.model.gpu import Gpu
from gputop.model.snapshot import Process, Snapshot

GPU = Gpu(0)


def history_of(samples, processes=lambda _: ()):
    history = History()
    for time, busy in samples:
        history.add(
            Snapshot(
                time=time, host="", gpus=(Gpu(0, utilization_pct=busy),), processes=processes(time)
            )
        )
    return history


def series(history, end, step_s, count):
    return history.track_for(GPU).series("utilization_pct", end, step_s, count)


def test_columns_are_means_and_unknown_stays_unknown():
    history = history_of(enumerate([10, 20, None, 40, 0, 60], 101))
    assert series(history, 106, 1, 8) == [None, None, 10, 20, None, 40, 0, 60]
    assert series(history, 106, 2, 3) == [15, 40, 30]
    assert series(history, 102, 0.5, 2) == [20, 20]
    assert series(History(history.pack()), 106, 2, 3) == [15, 40, 30]


def test_a_late_sample_leaves_no_hole_but_a_break_does():
    assert None not in series(history_of((t, 5) for t in (1, 2, 3.02, 4, 5)), 5, 1, 5)
    history = history_of((t, 5) for t in (1, 2, 3, 9, 10, 11))
    assert series(history, 11, 1, 10) == [5, 5, *[None] * 5, 5, 5, 5]


def test_a_day_is_kept_as_means_and_no_more_than_a_day():
    def size_after(days):
        samples = ((t + 0.5, t // 3600 % 24) for t in range(0, days * 86400, 30))
        history = history_of(samples, lambda _: (Process(100, 0),))
        assert series(history, days * 86400 - 1, 3600, 24) == list(range(24))
        return len(msgspec.msgpack.encode(history.pack()))

    assert size_after(2) == size_after(3) < 400_000


def test_a_new_job_every_hour_does_not_grow_the_history():
    def size_after(days):
        samples = ((t + 0.5, t // 3600 % 24) for t in range(0, days * 86400, 10))
        history = history_of(samples, lambda time: (Process(int(time // 3600) + 1000, 0),))
        return len(msgspec.msgpack.encode(history.pack()))

    assert size_after(2) == size_after(3) < 1_100_000  # most of it is the jobs that ended


def test_a_peak_outlives_its_sample():
    track = history_of((t, 100 if t == 77 else 10) for t in range(1, 9000)).track_for(GPU)
    assert [track.peak("utilization_pct", start, 9000) for start in (0, 300)] == [100, 10]


def test_many_processes_share_a_fixed_allowance():
    processes = tuple(Process(pid, 0, sm_pct=1) for pid in range(2000))
    history = history_of(((t, 1) for t in range(1, 50)), lambda _: processes)
    known = history.track_for(processes[-1]).series("sm_pct", 49, 1, 49)
    assert known[-30:] == [1] * 30
    assert len(msgspec.msgpack.encode(history.pack())) < 3_000_000


@given(st.lists(st.tuples(st.floats(1, 1e5), st.none() | st.integers(0, 100)), min_size=1))
def test_any_clock_gives_metrics_within_those_seen(samples):
    end, last = samples[-1]
    history = history_of(samples)
    assert all(value is None or 0 <= value <= 100 for value in series(history, end, 700, 150))
    assert history.track_for(GPU).last_time == end
    assert last is None or series(history, end, 700, 1) != [None]


def test_the_processes_that_ended_last_keep_their_history():
    def job(number):
        return Process(100 + number, 0, gpu_memory_bytes=number, start_ticks=number)

    count = MAX_ENDED_PROCESSES + 3  # each runs for 20 s
    history = history_of(((t, 1) for t in range(20, 20 * count + 40)), lambda t: (job(t // 20),))
    joined = History(history.pack())
    joined.add(Snapshot(time=20 * count + 40, host="", processes=(job(count + 1),)))
    for each in (history, joined):
        kept = [number for number in range(1, count + 1) if each.track_for(job(number))]
        assert kept == list(range(4, count + 1))
        assert each.track_for(job(4)).series("gpu_memory_bytes", 99, 1, 20) == [4] * 20


def test_a_process_that_comes_back_continues_its_history():
    process = Process(7, 0, sm_pct=5)
    history = history_of(((t, 1) for t in range(1, 40)), lambda t: () if 5 < t < 30 else (process,))
    assert history.track_for(process).first_time == 1
    assert [track.subject for track in history.pack()] == ["host", "gpu 0", "process 7 None 0"]


def test_ended_processes_count_against_the_allowance(monkeypatch):
    monkeypatch.setattr("gputop.history.series._MAX_PROCESS_ROWS", 600)
    ended, crowd = Process(1, 0), tuple(Process(pid, 0) for pid in range(2, 6))
    history = history_of(((t, 1) for t in range(1, 400)), lambda t: (ended,) if t < 300 else crowd)
    rows = [
        len(track.tiers[0].times) // 8 for track in history.pack() if "process" in track.subject
    ]
    assert rows == [600 // 3 // 5] * 5


@pytest.mark.parametrize("subject", ["", "gpu", "gpu None", "process 1 2", "gpu " + "9" * 5000])
def test_a_track_with_a_malformed_subject_is_refused(subject):
    track = history_of([(1, 1)]).pack()[1]
    assert is_valid_track(track)
    assert not is_valid_track(msgspec.structs.replace(track, subject=subject))
