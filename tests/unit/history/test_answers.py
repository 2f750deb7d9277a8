"""The account of a night, its moments, and what `why` takes from it."""

import pytest
from msgspec.structs import replace

from gputop.history.answers import processes
from gputop.history.answers.ask import answer
from gputop.history.series import History, is_valid_track
from gputop.history.store.reader import read_history
from gputop.model.gpu import Gpu
from gputop.model.past import AccountQuestion, MomentQuestion
from gputop.model.snapshot import Process, Snapshot, SnapshotFilter
from gputop.present.past.account import count_plot_points, format_account
from gputop.service.server.diagnosis import _add_standstills
from gputop.service.server.past import StoredPast
from gputop.service.server.users import UserPolicy
from tests.fakes.evidence import spinning
from tests.support import night
from tests.support.simulated_past import HOUR, START, store

END = START + night.LENGTH_S


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    night.store_night(path := tmp_path_factory.mktemp("night") / "h.db", END, 120)
    return path


def account_of(path, *redact, **fields):
    return answer(path, AccountQuestion(**{"since": START, "until": END} | fields), *redact)[0]


def moment_of(path, second, *more, **fields):
    return answer(path, MomentQuestion(START + second, *more, **fields))[0]


def test_the_account_has_plots_jobs_and_events(path):
    account = account_of(path, points=20)
    assert account.gpus[0].utilization_pct == pytest.approx(
        [97] * 4 + [None] + [97] * 3 + [58] * 12, abs=3
    )
    assert account.gaps == [tuple(START + edge for edge in night.GAP)]
    ends = {each.pid: each.ended for each in account.processes if each.ended}
    assert ends == {night.ENDED_PID: START + night.ENDED_AT}
    kinds = [event.kind for event in account.events]
    assert kinds == ["slowdown", "xid", "xid", "memory_peak", "process_ended"]


@pytest.mark.parametrize("width", [60, 80, 200])
def test_its_text_fits_and_folds_repeats(path, width):
    account = account_of(path, points=count_plot_points(width))
    text = format_account(account, width, show_all=False, cut=True, is_remote=False)
    assert max(len(line) for line in text.splitlines() if "gputop" not in line) <= width
    words = " ".join(text.split())
    assert night.SLOW_MESSAGE in words and "(2 times, the last at" in words
    assert "Nothing was recorded for 30 min" in words


@pytest.mark.parametrize(("early_s", "word"), [(0, "running"), (3, "running"), (600, "later")])
def test_a_job_is_running_though_a_sample_came_after_the_question(path, early_s, word):
    account, _ = answer(path, AccountQuestion(since=START, until=END - early_s))
    text = format_account(account, 120, show_all=False, cut=False, is_remote=False)
    assert word in next(line for line in text.splitlines() if "vllm serve" in line)


def test_a_users_account_has_only_their_jobs_and_gpus(path):
    account = account_of(path, selection=SnapshotFilter(users=frozenset(["ben"])))
    assert [(each.user, each.gpus) for each in account.processes] == [("ben", (2,))]
    assert ([gpu.index for gpu in account.gpus], {e.kind for e in account.events}) == ([2], {"xid"})


@pytest.mark.parametrize("hides", [False, True])
def test_another_user_sees_no_more_than_the_live_view_shows(path, hides):
    policy = UserPolicy()
    policy.hides_processes = hides

    def ask(question, uid):
        return answer(path, question, lambda item: policy.redact(item, uid))[0]

    questions = AccountQuestion(since=START, until=END), MomentQuestion(START + night.ENDED_AT + 99)
    for question in questions:
        own, other = (repr(ask(question, uid)) for uid in (1001, 1002))
        assert "fetch_shard" in own and "eval.py" in own
        assert "fetch_shard" not in other and "before=410" not in other
        assert "slowed down by about 41%" in other
        assert ("eval.py" in other, "'ana'" in other) == (not hides, not hides)
    named = replace(questions[0], selection=SnapshotFilter(users=frozenset(["ana"])))
    assert len(ask(named, 1002).processes) == (0 if hides else 2)


def test_a_moment_is_the_nearest_sample_with_its_past(path):
    moment, tracks = answer(path, MomentQuestion(START + night.SLOW_AT + 610))
    assert (moment.is_found, moment.time) == (True, START + night.SLOW_AT + 600)
    assert [event.kind for event in moment.snapshot.events] == ["slowdown"]
    assert all(map(is_valid_track, tracks))
    track = History(tracks).track_for(moment.snapshot.gpus[0])
    assert track.series("utilization_pct", moment.time, 600, 4)[::3] == [97, 58]
    assert moment_of(path, night.LENGTH_S - 100.2).time == END - 100


def test_moving_skips_gaps_and_stops_at_the_ends(path):
    first, last = night.GAP
    assert not moment_of(path, first + 600).is_found
    assert [moment_of(path, first + 600, side).time - START for side in (-1, 1)] == [first, last]
    assert (
        not moment_of(path, -5, -1).is_found and not moment_of(path, night.LENGTH_S + 5, 1).is_found
    )


def test_moving_by_events_visits_each_once(path):
    seconds = [0]
    while (moment := moment_of(path, seconds[-1], 1, to_event=True)).is_found:
        assert moment.snapshot.events[-1].time == moment.time
        seconds.append(moment.time - START)
    assert seconds[1:] == [night.SLOW_AT, night.XID_AT, night.XID_AT + 600, night.ENDED_AT]
    assert moment_of(path, night.XID_AT, -1, to_event=True).time == START + night.SLOW_AT


def test_an_old_end_is_found_by_its_pid(path):
    with read_history(path) as reader:
        assert processes.find_ends(reader, [], END - HOUR) == []
        (event,) = processes.find_ends(reader, [night.ENDED_PID], END - HOUR)
    assert event.process.out_of_memory == "gpu"


@pytest.mark.parametrize(("gap_s", "spinning_s"), [(20, 5000), (600, 1400)])
async def test_a_spin_is_counted_across_a_restart_but_not_across_a_gap(
    tmp_path, monkeypatch, gap_s, spinning_s
):
    monkeypatch.setattr(processes, "read_boot", lambda: "boot")

    def snapshot(second):
        spin = {"spinning_s": 1} if second > 1000 else {}
        row = Process(7, 0, gpu_memory_bytes=1, sm_pct=99, start_ticks=1, run_time_s=second, **spin)
        gpus = (Gpu(0, utilization_pct=99),)
        return Snapshot(time=START + second, host="n", gpus=gpus, processes=(row,))

    for seconds in (range(0, 4001, 10), range(4000 + gap_s, 6001, 10)):
        store(tmp_path / "h.db", map(snapshot, seconds), 10)
    with read_history(tmp_path / "h.db") as reader:
        found = processes.find_standstills(reader, START + 6000, snapshot(6000).processes)
    assert found == {7: (START + 1000, gap_s, spinning_s)}

    ranks = [replace(spinning(0, None, spinning_s=3), pid=7)]
    (rank,) = await _add_standstills(ranks, snapshot(6000), StoredPast(tmp_path / "h.db"))
    assert (rank.gpu.spinning_s, rank.gpu.since_work_s) == (spinning_s, 5000)
