"""Workers change nothing but the time, and none outlives the reading."""

import gzip
import json
import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from gputop.errors.failure import GputopError
from gputop.formats.chrome.reader import EventReader
from gputop.formats.parallel import limits
from gputop.formats.parallel.pool import WorkerPool
from gputop.formats.read import read
from gputop.linux import cgroups
from tests.support.chrome_files import document, kernel, launch, operator

GIB = 1 << 30


def make_events(count):
    """Return events of about 550 bytes a step, whose names, threads and shapes keep changing."""
    events = []
    for step in range(count):
        ts, tid, inputs = 10 * step + 10, step // 700, [([step // 90 + 1, 8], "float", "")]
        call, work = launch(ts + 1, tid)
        work["args"] |= {"Collective name": f"c{step // 800}"} if step % 50 == 0 else {}
        events += [operator(f"op{step // 300}", ts, 5, tid, step, inputs=inputs), call, work]
        events.append({"ph": "s", "id": step})
    return events


EVENTS = make_events(4000)


@pytest.fixture
def started(monkeypatch):
    """Make small files count as large, on three CPUs. Return the workers' pids."""
    pids, start = [], WorkerPool._start_worker
    monkeypatch.setattr(limits, "MIN_BYTES_PER_READER", 1000)
    monkeypatch.setattr(limits, "_count_cpus", lambda: 3)
    monkeypatch.setattr(WorkerPool, "_start_worker", lambda p: pids.append(start(p)) or pids[-1])
    yield pids
    assert not any(map(psutil.pid_exists, pids))


@pytest.fixture
def ranks(tmp_path):
    for rank in range(2):
        content = document(EVENTS[rank:5000], distributedInfo={"rank": rank})
        (tmp_path / f"rank{rank}.json").write_bytes(content)
    return tmp_path


def describe(trace):
    columns = {key: (each.tobytes(), any(each.strides)) for key, each in trace.columns.items()}
    host = trace.host and describe(trace.host)
    return trace.info, repr(trace.origin), trace.names, trace.stacks, columns, host


def observe(*paths):
    """Return all that a caller sees of a reading."""
    progress = []
    try:
        return list(map(describe, read(paths, progress.append))), progress
    except GputopError as error:
        return error.failure, progress


def observe_on_one_cpu(*paths):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "_count_cpus", lambda: 1)
        return observe(*paths)


def test_a_folder_is_read_as_one_by_one_with_its_warnings_and_log(ranks, started, caplog):
    (ranks / "rank2.json.gz").write_bytes(gzip.compress(document(EVENTS[:900]))[:-200])
    (ranks / "rank3.json").write_bytes((ranks / "rank0.json").read_bytes())
    (ranks / "rank4.json").write_bytes(document([], gputop={"format": 999}))
    (ranks / "rank5.json").write_bytes(document([kernel()], gputopKineto=5))
    (ranks / "notes.txt").write_text("none")
    caplog.set_level(logging.DEBUG, "gputop")
    expected = observe_on_one_cpu(ranks)
    assert not started
    caplog.clear()
    assert observe(ranks) == expected
    assert len(started) == 3
    assert "Cannot read gputopKineto" in caplog.text


def test_a_named_file_fails_in_its_turn_and_a_descriptor_is_the_callers(ranks, started):
    (ranks / "bad").write_bytes(b'{"no": "events"}')
    with (ranks / "rank0.json").open() as file:
        paths = [ranks / f"/dev/fd/{file.fileno()}", ranks / "rank1.json", ranks / "bad"]
        failure, _ = seen = observe(*paths)
        assert seen == observe_on_one_cpu(*paths)
    assert started and failure.message.startswith(f"{ranks}/bad is not a trace")


@pytest.mark.parametrize(
    ("odd", "parts_used"),
    [
        (json.dumps(kernel(ts="15", rank=3)), 2),
        ('{"ph": "M", "name": "thread_name", "pid": 9, "tid": 1, "args": {"name": "x"}}', 2),
        ('{"ph": "X", "cat": "kernel", "name": "a"b", "ts": 1, "dur": 1}', 2),
        (json.dumps(kernel(inner=[{"ph": "X", "name": "not an event"}] * 24000)), 1),
        ('{"ph": ' + "[" * 300 + "]" * 300 + "}", 0),
    ],
    ids=["sound", "metadata", "damaged", "a wrong guess", "too deep"],
)
def test_a_file_in_parts_is_read_as_a_whole(tmp_path, started, monkeypatch, odd, parts_used):
    used, extend = [], EventReader.extend
    monkeypatch.setattr(EventReader, "extend", lambda *args: used.append(extend(*args)))
    monkeypatch.setattr(WorkerPool, "hurry", lambda *_: None)
    content = document([*EVENTS[:9500], "@", *EVENTS[9500:]]).replace(b'"@"', odd.encode())
    (path := tmp_path / "t").write_bytes(content)
    assert observe(path) == observe_on_one_cpu(path)
    assert (len(started), len(used)) == (2, parts_used)


def test_what_a_slow_worker_leaves_is_read_by_the_caller(ranks, started):
    assert observe(ranks / "rank0.json") == observe_on_one_cpu(ranks / "rank0.json")
    assert started


def test_small_files_start_no_worker(ranks, monkeypatch):
    monkeypatch.delattr(WorkerPool, "_start_worker")
    assert len(read([ranks])) == 2


def test_files_are_read_here_if_no_worker_can_start(ranks, started, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/nowhere/python")
    assert len(read([ranks])) == 2


def test_cancelling_ends_the_workers_which_give_way_to_a_job(ranks, started):
    def cancel(_):
        if started and os.path.exists(path := f"/proc/{started[0]}/oom_score_adj"):
            with open(path) as file:
                raise KeyboardInterrupt(int(file.read()), psutil.Process(started[0]).nice())

    with pytest.raises(KeyboardInterrupt) as raised:
        read([ranks], cancel)
    assert raised.value.args == (1000, min(os.nice(0) + 5, 19))


def test_a_worker_that_dies_fails_the_reading(ranks, started, monkeypatch):
    def kill_then_submit(*args, submit=WorkerPool.submit):
        os.kill(started[1], signal.SIGKILL)
        return submit(*args)

    monkeypatch.setattr(WorkerPool, "submit", kill_then_submit)
    assert observe(ranks)[0].message == (
        f"Cannot read {ranks}/rank1.json: the process that was reading it was ended by signal 9."
    )


UNGUARDED_SCRIPT = """
import sys, threading
from pathlib import Path
from gputop.formats.parallel import limits
from gputop.formats.read import read

limits.MIN_BYTES_PER_READER, limits._count_cpus = 1000, lambda: 2
with open(__file__ + ".runs", "a") as runs:
    runs.write("x")
pause = lambda _: (print(flush=True), sys.stdin.read())
threading.Thread(target=read, args=([Path(sys.argv[1])], pause)).start()
"""


def test_a_threaded_script_runs_once_and_its_death_ends_the_workers(ranks, tmp_path_factory):
    (script := tmp_path_factory.mktemp("script") / "script.py").write_text(UNGUARDED_SCRIPT)
    (ranks / "signal.py").write_text("raise SystemExit('loaded from the working folder')")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen([sys.executable, script, ranks], cwd=ranks, **pipes) as parent:
        assert parent.stdout.readline()
        workers = parent.children()
        parent.kill()
    assert len(workers) == 2
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            while worker.status() != psutil.STATUS_ZOMBIE:
                psutil.wait_procs([worker], 0.02)
    assert script.with_suffix(".py.runs").read_text() == "x"


@pytest.mark.parametrize(
    ("cpus", "quota", "spare", "expected"),
    [
        (64, None, 99 * GIB, limits.MAX_READERS),
        (3, None, 99 * GIB, 3),
        (64, 0.5, 99 * GIB, 1),
        (64, 2.5, 99 * GIB, 2),
        (64, 10, 99 * GIB, 5),
        (64, None, 7 * GIB, 3),
        (64, None, -5, 1),
    ],
)
def test_readers_follow_the_cpus_and_the_memory(monkeypatch, cpus, quota, spare, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cpus))
    monkeypatch.setattr(cgroups, "read_cpu_quota", lambda _: quota)
    monkeypatch.setattr(limits, "_read_spare_memory", lambda: spare)
    assert limits.count_readers(100, GIB) == expected
