"""A history that is locked, damaged, shared or of another release keeps all that it can."""

import itertools
import random
import shutil
import sqlite3
import stat
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from gputop.base import monotonic
from gputop.errors.failure import GputopError
from gputop.history.answers.ask import answer
from gputop.history.store import database, location
from gputop.history.store.recorder import Recorder
from gputop.history.store.thinning import Limits
from gputop.model.past import AccountQuestion
from tests.fakes.host import snapshot_at
from tests.support.night import LENGTH_S, store_night


class Writer:
    """A recorder with no thread, whose clock starts now and moves a second with each sample."""

    def __init__(self, path, start=None):
        self.reports = []
        self.recorder = Recorder(path, Limits(), 1, lambda _, text: self.reports.append(text))
        self.times = itertools.count(start or round(time.time()) + 1)

    def record(self, count):
        for at in itertools.islice(self.times, count):
            self.recorder.add_snapshot(replace(snapshot_at(0, 1, 1), time=at, monotonic_s=at))
        self.recorder.flush()


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_TIMEOUT_S", 0.01)
    return tmp_path / "history/host.db"


def account_of(path):
    return answer(path, AccountQuestion(since=0, until=time.time() + 9999, trim=True))[0]


def failure_of(path):
    with pytest.raises(GputopError) as raised:
        account_of(path)
    return raised.value.failure


def test_its_files_are_private_even_in_a_folder_that_was_not(path):
    path.parent.mkdir(mode=0o755)
    Writer(path).record(3)
    modes = {stat.S_IMODE(each.stat().st_mode) for each in path.parent.iterdir()}
    assert (modes, stat.S_IMODE(path.parent.stat().st_mode)) == ({0o600}, 0o700)


def test_hosts_that_share_a_home_have_a_file_each(monkeypatch):
    paths = []
    for name in ("node1", "node2", "../odd"):
        monkeypatch.setattr("socket.gethostname", lambda name=name: name)
        paths.append(location.history_path())
    for each, count in zip(paths[:2], (3, 8), strict=True):
        Writer(each).record(count)
    assert [account_of(each).recorded_s for each in paths[:2]] == [2, 7]
    assert {each.parent for each in paths} == {paths[0].parent}
    failure = failure_of(paths[2])
    assert failure.code == "no_history" and "node1, node2" in failure.message


@pytest.mark.parametrize(
    ("uid", "variables", "expected"),
    [
        (54321, {"HOME": "/home/a"}, "/home/a/.local/state/gputop"),
        (54321, {"HOME": "/home/a", "XDG_STATE_HOME": "/s"}, "/s/gputop"),
        (54321, {}, "/.local/state/gputop"),
        (0, {"XDG_STATE_HOME": "/s"}, "/var/lib/gputop"),
        (0, {"GPUTOP_STATE_DIR": "/t"}, "/t"),
    ],
)
def test_where_it_is_kept(monkeypatch, uid, variables, expected):
    with monkeypatch.context() as patch:
        patch.setattr("os.environ", variables)
        for name in ("os.getuid", "os.geteuid"):
            patch.setattr(name, lambda: uid)
        patch.setattr("os.access", lambda *_: True)
        assert str(location.history_path().parents[1]) == expected


def test_what_comes_while_it_is_locked_is_written_afterwards(path):
    (writer := Writer(path)).record(5)
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        writer.record(20), writer.record(20)
        assert failure_of(path).code == "history_unreadable"
    writer.record(1)
    assert account_of(path).recorded_s == 45
    assert ["locked" in writer.reports[0], *writer.reports[1:]] == [
        True,
        "History is being written again.",
    ]


def test_of_two_collectors_one_writes_and_the_other_takes_over(path, monkeypatch):
    start = round(time.time()) + 1
    first, second = Writer(path, start), Writer(path, start)
    first.record(10), second.record(10), first.record(10), second.record(8)
    assert second.recorder.is_standing_by and "Another collector" in second.reports[0]
    first.recorder.close()
    monkeypatch.setattr(monotonic, "now", lambda: start + 19.5)
    second.record(1), second.record(11)
    assert account_of(path).recorded_s == 19 + 9


def test_a_folder_that_is_deleted_is_made_again(path):
    (writer := Writer(path)).record(5)
    shutil.rmtree(path.parent)
    writer.record(5)
    assert (account_of(path).recorded_s, writer.reports) == (5, [])


def test_a_clock_that_leaps_years_ahead_deletes_nothing(path):
    (writer := Writer(path)).record(100)
    at = next(writer.times)
    writer.recorder.add_snapshot(replace(snapshot_at(0, 1, 1), time=at + 1e8, monotonic_s=at + 70))
    writer.recorder.flush()
    assert account_of(path).recorded_s == 99


def test_a_clock_that_is_years_ahead_as_collectors_start_deletes_nothing(path):
    (writer := Writer(path)).record(100)
    for restart in range(2):
        writer.recorder.close()
        (writer := Writer(path, round(time.time()) + 10**8 + 1000 * restart)).record(100)
        assert account_of(path).recorded_s == 99


def test_what_expired_while_no_collector_ran_goes_after_an_hour(path):
    (writer := Writer(path)).record(100)
    writer.recorder.close()
    start = round(time.time()) + 30 * 86400
    writer = Writer(path, start)
    for ran_s, recorded_s in (0, 99), (3500, 99), (3600, 0):
        writer.times = itertools.count(start + ran_s)
        writer.record(1)
        assert account_of(path).recorded_s == recorded_s


def test_a_newer_releases_file_is_left_alone(path):
    (writer := Writer(path)).record(3)
    writer.recorder.close()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA user_version = {database.SCHEMA_VERSION + 1}")
    content = path.read_bytes()
    (writer := Writer(path)).record(3)
    assert "newer gputop" in writer.reports[0] and path.read_bytes() == content
    assert failure_of(path).code == "history_too_new"


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    store_night(path := tmp_path_factory.mktemp("night") / "h.db", interval_s=300)
    return path.read_bytes()


def overwrite_pages(content, seed):
    rng, damaged = random.Random(seed), bytearray(content)
    for page in rng.sample(range(14, len(content) // 4096), 3):
        damaged[page * 4096 : (page + 1) * 4096] = rng.randbytes(4096)
    return bytes(damaged)


@pytest.mark.parametrize(
    ("damage", "least_share"),
    [
        *((lambda content, n=n: overwrite_pages(content, n), 0.7) for n in range(6)),
        (lambda content: content[: len(content) * 9 // 10], 0),
        (lambda content: b"not a database" * 1000, 0),
    ],
)
def test_a_damaged_file_is_kept_and_what_can_be_read_is_used(path, night, damage, least_share):
    path.parent.mkdir()
    path.write_bytes(damaged := damage(night))
    try:
        assert account_of(path).recorded_s <= LENGTH_S
    except GputopError as error:
        assert error.failure.code == "history_damaged"
    (writer := Writer(path)).record(20)
    assert "was damaged" in writer.reports[0]
    assert path.with_suffix(".damaged.1").read_bytes() == damaged
    account = account_of(path)
    assert least_share * LENGTH_S + 19 <= account.recorded_s <= LENGTH_S
    assert sum(each.gpu_hours for each in account.processes) * 3600 <= 4 * account.recorded_s
