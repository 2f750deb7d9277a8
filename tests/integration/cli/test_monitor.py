import json
import signal
import sys

import pytest


def test_a_plain_table_when_stdout_is_no_terminal(machine):
    job = machine.job("--lr", "3e-4")
    result = machine.run()
    assert (result.returncode, result.stderr) == (0, "")
    rows = [line.split() for line in result.stdout.splitlines()]
    assert ["0", "Stand-in", "96%", "-", "-", "-", "-", "5.0/80.0G", "643/700W"] in (
        row[:9] for row in rows
    )
    assert any(row[:1] == [str(job.pid)] and row[-3:] == ["./job", "--lr", "3e-4"] for row in rows)


@pytest.mark.parametrize("extra", [[], ["--window", "300ms"]])
def test_count_gives_that_many_distinct_lines(machine, extra):
    lines = machine.run("--json", "-n", 3, "-i", "0.2", *extra).stdout.splitlines()
    snapshots = [json.loads(line) for line in lines]
    assert len({snapshot["time"] for snapshot in snapshots}) == 3
    assert (snapshots[0]["gpus"][0]["sm_active_pct"] is None) == (not extra)
    assert snapshots[2]["gpus"][0]["sm_active_pct"] == 86.1


def test_filters(machine):
    first, second = machine.job(), machine.job(listed=False)
    machine.list_process(second.pid, gpu=0)

    def pids(*flags):
        return {p["pid"] for p in machine.json("-1", *flags)["processes"]} & {first.pid, second.pid}

    assert [gpu["index"] for gpu in machine.json("-1", "-g", "1")["gpus"]] == [1]
    assert pids("-g", "1") == {first.pid}
    assert pids("-p", second.pid) == {second.pid}
    for both in ([first.pid, second.pid], [first.pid, "-p", second.pid]):
        assert pids("-p", *both) == {first.pid, second.pid}
    assert [gpu["index"] for gpu in machine.json("-g", 0, 1, "-1")["gpus"]] == [0, 1]
    assert pids("-u", "no-such-user") == set()
    assert machine.json("-1", "-g", "0,7", status=1)["error"]["code"] == "no_such_gpu"


def test_from_cron(machine):
    machine.job("模型")
    # Only what points at the stand-ins.
    bare = {key: machine.environment[key] for key in ("LD_LIBRARY_PATH", "GPUTOP_RUNTIME_DIR")}
    assert machine.json("--once", env=bare)["gpus"]
    result = machine.run(env=bare | {"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stderr) == (0, "")
    assert "./job \\u6a21\\u578b" in result.stdout


@pytest.mark.parametrize("interval", ["0.1", "3600"])
def test_a_closed_pipe_ends_it_quietly(machine, interval):
    gputop = machine.start("--json", "-i", interval)
    assert json.loads(gputop.stdout.readline())["gpus"]
    gputop.stdout.close()
    assert (gputop.wait(20), gputop.stderr.read()) == (0, "")


def test_ctrl_c_ends_it_quietly(machine):
    gputop = machine.start("--json")
    gputop.stdout.readline()
    gputop.send_signal(signal.SIGINT)
    assert (gputop.wait(20), gputop.stderr.read()) == (130, "")


def test_a_full_disk_is_reported(machine):
    with open("/dev/full", "w") as full:
        result = machine.run("--json", stdout=full)
    assert result.returncode == 1
    assert "No space left" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    ["-i 0", "-i nan", "-n 0", "-g x", "-1 -n 2", "--window soon", "--demo --socket x", "view",
     "capture -d 500", "capture -d 0", "capture abc", "capture 0", "--readonly capture",
     "--speed 2", "--replay x -i 2", "--dcgm x", "--dcgm off --socket x"],
)  # fmt: skip
def test_wrong_usage(machine, arguments):
    result = machine.run(*arguments.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert "error:" in result.stderr


def test_a_command_after_a_list_is_not_taken_for_a_number(machine):
    assert "--pid: does not go with capture" in machine.run("-p", 1, "capture").stderr


def test_headless_use_loads_neither_textual_nor_numpy(machine):
    result = machine.run("--once", program=[sys.executable, "-X", "importtime", "-m", "gputop"])
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "pynvml" in loaded
    assert not loaded & {"textual", "rich", "numpy"}


def test_the_demo_says_that_it_is_a_recording(machine):
    assert machine.json("--demo", "--once")["recording"] is True
    assert machine.run("--demo").stdout.startswith("RECORDING")
