"""Usage on simulated weeks, against the answers that follow from their schedules."""

import io

import pytest

from gputop.history.answers.ask import answer
from gputop.history.answers.usage import merge_usage
from gputop.history.store.thinning import Limits
from gputop.model.past import Grouping, PastProcess, UsageQuestion, UsageRow, number_runs
from gputop.model.snapshot import SnapshotFilter
from gputop.present.past.usage import format_usage, write_usage_csv
from tests.support.simulated_past import DAY, HOUR, START, SharedHost, store

GAP = START + 2 * DAY, START + 2 * DAY + 5 * HOUR
WEEK = SharedHost(0, days=7, gaps=[GAP])
INTERVAL_S = 120


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    """The week as it is kept by default, and with nothing finer than hours left."""
    kept, thinned = (tmp_path_factory.mktemp("week") / "h.db" for _ in range(2))
    store(kept, WEEK.snapshots(INTERVAL_S), INTERVAL_S)
    thinned.write_bytes(kept.read_bytes())
    store(thinned, [WEEK.snapshot(WEEK.end + HOUR)], INTERVAL_S, Limits(max_bytes=600_000))
    return {"kept": kept, "thinned": thinned}


def ask(path, since=START, until=WEEK.end, **fields):
    return answer(path, UsageQuestion(since=since, until=until, **fields))[0]


def test_usage_is_right_before_and_after_thinning(weeks):
    one_sample = INTERVAL_S / HOUR
    for path in weeks.values():
        for by in (Grouping.USER, Grouping.GPU):
            for since, until in ((START, WEEK.end), (START + 0.63 * DAY, START + 6.41 * DAY)):
                rows = ask(path, since, until, by=by).rows
                found = {
                    getattr(r, by): [r.gpu_hours, r.idle_gpu_hours, r.energy_kwh] for r in rows
                }
                truth = WEEK.true_usage(since, until, by)
                assert found == {
                    key: pytest.approx(each, rel=0.01, abs=one_sample)
                    for key, each in truth.items()
                }

    by_job = ask(weeks["kept"], by=Grouping.JOB)
    assert by_job.rows == ask(weeks["thinned"], by=Grouping.JOB).rows
    assert len(by_job.rows) == len(WEEK.true_usage(START, WEEK.end, "pid"))

    (coverage,) = by_job.hosts
    assert coverage.gaps == [GAP]
    held = sum(row.gpu_hours for row in by_job.rows)
    assert held + by_job.free_gpu_hours == pytest.approx(2 * (7 * 24 - 5))
    assert ask(weeks["kept"], *GAP).rows == []

    own = ask(weeks["kept"], selection=SnapshotFilter(frozenset([1]), frozenset(["ana"])))
    pids = [run.pid for run in WEEK.runs if (run.gpu, run.user) == (1, "ana")]
    truth = WEEK.true_usage(START, WEEK.end, "pid")
    assert [row.gpu_hours for row in own.rows] == pytest.approx(
        [sum(truth[p][0] for p in pids)], rel=0.01
    )

    twice = merge_usage([by_job, by_job])
    assert [row.gpu_hours for row in twice.rows] == pytest.approx(
        [2 * r.gpu_hours for r in by_job.rows]
    )


def test_a_job_that_is_run_again_is_another_job():
    ranks = [PastProcess(pid=n, rank=n % 2, rank_group="a", started=n) for n in range(4)]
    assert number_runs([*ranks, PastProcess(pid=9)]) == [0, 0, 2, 2, 4]


def test_a_command_is_no_formula_and_an_unknown_figure_no_zero(tmp_path):
    store(path := tmp_path / "h.db", SharedHost(0, days=0.01).snapshots(60), 60)
    usage = ask(path, by=Grouping.JOB)
    usage.rows[:] = [
        UsageRow(pid=7, command="=1+1", gpu_hours=2, idle_gpu_hours=None, energy_kwh=None)
    ]
    write_usage_csv(usage, text := io.StringIO())
    assert text.getvalue().splitlines()[1] == ",,,7,'=1+1,2,,"
    assert "pid 7  (unknown)       2.00           -     -    -  =1+1" in format_usage(usage, 80)
