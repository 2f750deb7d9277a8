"""`serve`, `history`, `usage`, `--at` and `why`, as a user runs them."""

import gzip
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from gputop.model.past import Account, AccountQuestion
from tests.fakes.machine import GPUTOP, ROOT, wait_for
from tests.support import containers, night
from tests.support.containers import OTHER_USER, USER, as_user
from tests.support.killed_collectors import check_history, kill_collectors
from tests.support.other_users import client_of

RELEASED = ROOT / "tests/data/history-1"


def error_of(machine, *arguments, status=1):
    return machine.json(*arguments, status=status)["error"]


def test_with_no_history_each_command_says_how_to_start_one(machine):
    for arguments in (("history",), ("usage",), ("--at", "2h")):
        error = error_of(machine, *arguments)
        assert error["code"] == "no_history" and "gputop serve --detach" in error["fix"]
    assert not machine.history.parent.exists()
    assert error_of(machine, "usage", "--file", "missing.db")["code"] == "no_such_history"


def test_a_collector_that_has_just_started_or_samples_seldom_leaves_no_gap(machine):
    job = machine.job()
    machine.serve("-i", "60")
    wait_for(lambda: "only just begun" in machine.run("usage").stdout)
    account = machine.json("history", "--since", "10s")
    assert account["until"] == account["stored"][1] and account["processes"][0]["pid"] == job.pid
    assert machine.json("--at", "now")["gpus"]
    assert error_of(machine, "history", "-g", "9")["code"] == "no_such_gpu"
    assert "No process matches" in machine.run("history", "-u", "nobody").stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ("history", "--since", "1h", "--until", "2h"),
        ("usage", "--since", "soon"),
        ("--at", "2h", "--count", "2"),
        ("serve", "--keep", "14"),
        ("serve", "--max-size", "1K"),
        ("serve", "--keep", "0", "--capture-on", "slowdown"),
    ],
)
def test_wrong_usage(machine, arguments):
    assert machine.run(*arguments).returncode == 2


def test_a_detached_collector_remembers_a_job_and_its_end(machine):
    job = machine.job("--token", "hunter2hunter2")
    started = machine.run("serve", "--detach", "-i", "0.2")  # it returns, so the pipes are closed
    pid = int(started.stdout.split("process ")[1].split(".")[0])
    assert os.getsid(pid) == pid and "gputop serve --stop" in started.stdout
    assert "already running" in machine.run("serve", "--detach").stderr
    job.finish()
    wait_for(lambda: "process_ended" in machine.run("--once", "--json").stdout)
    assert machine.run("serve", "--stop").returncode == 0
    assert "not_serving" in machine.run("--json", "serve", "--stop").stdout

    (process,) = machine.json("history")["processes"]
    assert (process["pid"], process["peak_gpu_memory_bytes"]) == (job.pid, 3 << 30)
    assert process["started"] < process["ended"] and process["command"].startswith("./job --token")
    assert all(b"hunter2" not in path.read_bytes() for path in machine.history.parent.iterdir())
    assert machine.json("why", job.pid)["verdict"] == "ended"
    assert machine.json("--at", process["first_seen"])["processes"][0]["pid"] == job.pid
    assert error_of(machine, "--at", "3h")["code"] == "not_recorded_then"


def test_stop_signals_nobody_elses_collector(open_machine):
    server = open_machine.serve()
    code = "import os, sys, gputop.cli.commands.serve.main, gputop.cli.main as m; "
    code += f"import gputop.cli.commands.serve.dynolog_flags, shutil; os.setuid({USER}); "
    program = [GPUTOP[0], "-c", code + "sys.exit(m.main(['--json', 'serve', '--stop']))"]
    result = open_machine.run(program=program)
    assert json.loads(result.stdout)["error"]["code"] == "not_stopped" and server.poll() is None


def test_keep_0_writes_nothing(machine):
    with machine.serve("--keep", "0") as server:
        machine.json("--once")
        server.terminate()
    assert not machine.history.parent.exists()


def test_killed_collectors_leave_a_whole_history(built, tmp_path_factory):
    """benchmarks/history.py kills 200. These write all the time, so a kill often meets a write."""
    hasty = "import sys, gputop.history.store.recorder as r, gputop.cli.main as m; "
    program = [GPUTOP[0], "-c", hasty + "r.FLUSH_INTERVAL_S = 0.001; sys.exit(m.main())"]
    assert kill_collectors(tmp_path_factory.mktemp("k"), built, 6, 0.6, program, "0.1")


def test_a_disk_that_fills_stops_neither_the_monitor_nor_the_history(machine):
    containers.need_root()
    (state := machine.folder / "state").mkdir()
    script = f'mount -t tmpfs -o size=2m tmpfs {state} && exec "$@"'
    program = ["unshare", "--mount", "sh", "-c", script, "sh", *GPUTOP]
    server = machine.start("serve", "-i", "0.2", program=program)
    assert "listening" in server.stderr.readline()
    filler = Path(f"/proc/{server.pid}/root{state}/filler")
    wait_for(lambda: machine.run("usage").returncode == 0)
    subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=4k"], capture_output=True)
    assert "disk is full" in server.stderr.readline()
    assert machine.json("--once")["gpus"]
    stored_s = machine.json("history")["recorded_s"]
    filler.unlink()
    assert "being written again" in server.stderr.readline()
    account = machine.json("history")
    assert account["recorded_s"] > stored_s and not account["gaps"]


async def test_users_read_roots_history_only_through_its_collector(open_machine):
    start = night.store_night(open_machine.history, interval_s=300)
    open_machine.serve()
    question = AccountQuestion(since=start, until=start + night.LENGTH_S)
    for uid, sees_line in ((1001, True), (OTHER_USER, False)):
        async with client_of(open_machine, uid) as client:
            account, _ = await client.ask_past(question, Account)
        assert ("fetch_shard" in repr(account), "vllm serve" in repr(account)) == (sees_line, True)
    assert open_machine.run(open_machine.history, program=[*as_user(USER), "cat"]).returncode


def test_the_first_version_of_the_history_still_opens(machine):
    """Keys may be added, but none lost or changed. A collector then adds to it."""
    machine.history.parent.mkdir(parents=True)
    machine.history.write_bytes(gzip.decompress((RELEASED / "history.db.gz").read_bytes()))

    def check(prefix=""):
        for command, expected in json.loads((RELEASED / "expected.json").read_text()).items():
            if command.startswith(prefix):
                assert_within(expected, machine.json(*command.split()))

    def assert_within(expected, found):
        if isinstance(expected, dict):
            for key, value in expected.items():
                assert key == "stored" or assert_within(value, found[key])
        elif isinstance(expected, list):
            assert all(assert_within(*pair) for pair in zip(expected, found, strict=True))
        else:
            assert found == expected
        return True

    check()
    began = time.time()
    with machine.serve("--keep", "99y") as server:
        machine.json("--once")
        server.send_signal(signal.SIGTERM)
    assert check_history(machine.history).stored[1] > began
    check("usage")  # its single samples are now thinned away
