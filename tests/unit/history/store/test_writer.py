"""What is stored stays exact as it is summed up and thinned."""

import sqlite3
from array import array
from contextlib import closing

import pytest
from msgspec.structs import replace

from gputop.history.answers.ask import answer
from gputop.history.store.reader import read_history
from gputop.history.store.summary import KEYS, merge, read_values
from gputop.history.store.thinning import Limits
from gputop.model.gpu import Gpu
from gputop.model.past import AccountQuestion, UsageQuestion
from gputop.model.snapshot import Process, Snapshot
from tests.support.simulated_past import DAY, GIB, HOUR, START, SharedHost, store


def sample(second, used=GIB, busy=50, **fields):
    gpu = Gpu(0, utilization_pct=busy, memory_used_bytes=used, memory_total_bytes=80 * GIB)
    row = Process(7, 0, "ana", gpu_memory_bytes=used, start_ticks=1)
    return Snapshot(**{"time": START + second, "host": "n"} | fields, gpus=(gpu,), processes=(row,))


def count_rows(path):
    with closing(sqlite3.connect(path)) as connection:
        return dict(connection.execute("SELECT tier, count(*) FROM periods GROUP BY tier"))


def held_s(path, since=0, until=START + 99 * DAY):
    usage, _ = answer(path, UsageQuestion(since=since, until=until))
    return round(3600 * sum(row.gpu_hours for row in usage.rows))


def test_a_peak_of_one_second_outlasts_its_samples(tmp_path):
    seconds = *range(400), *range(420, 3 * DAY, 600)
    peak = 79 * GIB + (3 << 20)
    spiked = (sample(n, peak if n == 123 else GIB, 100 if n == 77 else None) for n in seconds)
    store(path := tmp_path / "h.db", spiked, 600)
    with read_history(path) as reader:
        assert not reader.list_rows(0, 0, START + DAY, 9) + reader.list_rows(1, 0, START + HOUR, 9)
        values = array("f", read_values(merge(list(reader.read_periods(0, START + DAY))), "gpu 0"))
    column = KEYS["gpu"].index("utilization_pct")
    assert (values[column], values[column + len(KEYS["gpu"])]) == (100, 100)  # unknown is not 0
    account, _ = answer(path, AccountQuestion(since=START, until=START + 3 * DAY))
    (gpu,), (process,), (event,) = account.gpus, account.processes, account.events
    assert (gpu.peak_memory_bytes, gpu.peak_memory_time) == (peak, START + 123)
    assert (process.peak_gpu_memory_bytes, event.kind, event.time) == (
        peak,
        "memory_peak",
        START + 123,
    )


def test_figures_that_a_release_stored_in_another_order_are_read_by_name(tmp_path):
    store(path := tmp_path / "h.db", map(sample, range(3)))
    with read_history(path) as reader:
        (period, *_) = reader.read_periods(0, START + 9)
    period.keys = {"gpu": ("gone", "utilization_pct")}
    period.figures["gpu 0"].values = array("f", [1, 2, 3, 4]).tobytes()
    values = array("f", read_values(period, "gpu 0"))
    assert [value for value in values if value == value] == [2, 4]


def test_age_bounds_it_and_a_restart_remembers_the_limit(tmp_path):
    path = tmp_path / "h.db"
    store(path, (sample(n) for n in range(0, 20 * DAY, 1800)), 1800, Limits(keep_s=30 * DAY))
    store(path, [sample(20 * DAY)], 1800)
    assert held_s(path) == 20 * DAY - 1800
    store(path, [sample(20 * DAY + 1)], 1800, Limits(keep_s=DAY))
    assert DAY - HOUR <= held_s(path) <= DAY + HOUR


def test_size_bounds_it_and_detail_goes_before_any_hour(tmp_path):
    host, path = SharedHost(1, days=2), tmp_path / "h.db"
    store(path, host.snapshots(120), 120)
    before, size = held_s(path), path.stat().st_size
    store(path, [host.snapshot(host.end + HOUR)], 120, Limits(max_bytes=size // 4))
    assert path.stat().st_size <= size // 4
    assert held_s(path) == before
    store(path, [host.snapshot(host.end + 2 * HOUR)], 120, Limits(max_bytes=size // 25))
    assert path.stat().st_size <= size // 25
    assert 0 < held_s(path) < before
    assert held_s(path, since=host.end - HOUR) > 0


@pytest.mark.parametrize("leap_s", [-HOUR, -20, 20, HOUR])
def test_setting_the_clock_neither_adds_time_nor_loses_any(tmp_path, leap_s):
    samples = (sample(n + leap_s * (n > 500), monotonic_s=START + n) for n in range(0, 1001, 5))
    store(path := tmp_path / "h.db", samples, 5, batch=3)
    assert held_s(path) == 1000


def test_an_hour_that_two_collectors_share_is_one_row(tmp_path):
    path = tmp_path / "h.db"
    for seconds in (range(10, 1000, 10), range(2000, 3700, 10)):
        store(path, map(sample, seconds), 10)
    assert (count_rows(path)[3], held_s(path)) == (1, 980 + 1690)
    account, _ = answer(path, AccountQuestion(since=START + 10, until=START + 3690))
    assert account.gaps == [(START + 990, START + 2000)]


def test_a_process_that_the_driver_lists_after_its_end_stays_its_owners(tmp_path):
    ghost = replace(sample(3), processes=(Process(7, 0, gpu_memory_bytes=GIB, note="ended"),))
    store(path := tmp_path / "h.db", [*map(sample, range(3)), ghost])
    usage, _ = answer(path, UsageQuestion(since=0, until=START + 9))
    assert [row.user for row in usage.rows] == ["ana"]
