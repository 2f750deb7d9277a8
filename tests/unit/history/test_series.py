import msgspec
from hypothesis import given
from hypothesis import strategies as st

from gputop.history.series import MAX_LOG_EVENTS, EventLog, History
from gputop.model.snapshot import Event, Gpu, Process, Snapshot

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
    return history.of(GPU).series("utilization_pct", end, step_s, count)


def test_columns_are_means_and_unknown_stays_unknown():
    history = history_of(enumerate([10, 20, None, 40, 0, 60], 101))
    assert series(history, 106, 1, 8) == [None, None, 10, 20, None, 40, 0, 60]
    assert series(history, 106, 2, 3) == [15, 40, 30]
    assert series(history, 102, 0.5, 2) == [20, 20]
    assert series(History(history.packed()), 106, 2, 3) == [15, 40, 30]


def test_a_late_sample_leaves_no_hole_but_a_break_does():
    assert None not in series(history_of((t, 5) for t in (1, 2, 3.02, 4, 5)), 5, 1, 5)
    history = history_of((t, 5) for t in (1, 2, 3, 9, 10, 11))
    assert series(history, 11, 1, 10) == [5, 5, *[None] * 5, 5, 5, 5]


def test_a_day_is_kept_as_means_and_no_more_than_a_day():
    def size_after(days):
        samples = ((t + 0.5, t // 3600 % 24) for t in range(0, days * 86400, 10))
        # A new job every hour.
        history = history_of(samples, lambda time: (Process(int(time // 3600) % 24 + 100, 0),))
        assert series(history, days * 86400 - 1, 3600, 24) == list(range(24))
        return len(msgspec.msgpack.encode(history.packed()))

    assert size_after(2) == size_after(3) < 400_000


def test_a_peak_outlives_its_sample():
    track = history_of((t, 100 if t == 77 else 10) for t in range(1, 9000)).of(GPU)
    assert [track.peak("utilization_pct", start, 9000) for start in (0, 300)] == [100, 10]


def test_many_processes_share_a_fixed_allowance():
    processes = tuple(Process(pid, 0, sm_pct=1) for pid in range(2000))
    history = history_of(((t, 1) for t in range(1, 50)), lambda _: processes)
    known = history.of(processes[-1]).series("sm_pct", 49, 1, 49)
    assert known[-30:] == [1] * 30
    assert len(msgspec.msgpack.encode(history.packed())) < 3_000_000


@given(st.lists(st.tuples(st.floats(1, 1e5), st.none() | st.integers(0, 100)), min_size=1))
def test_any_clock_gives_figures_within_those_seen(samples):
    end, last = samples[-1]
    history = history_of(samples)
    assert all(value is None or 0 <= value <= 100 for value in series(history, end, 700, 150))
    assert history.of(GPU).last_time == end
    assert last is None or series(history, end, 700, 1) != [None]


def test_routine_events_do_not_push_out_an_error():
    log = EventLog()
    log.add([Event(0, "xid", "error", "")])
    log.add(Event(n, "capture", "info", "") for n in range(3 * MAX_LOG_EVENTS))
    assert (len(log.after()), log.after()[0].kind) == (MAX_LOG_EVENTS, "xid")
    assert [event.time for event in log.after(log.count - 2)] == [2998, 2999]
