import json
import signal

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

    def pids(snapshot):
        return {process["pid"] for process in snapshot["processes"]} & {first.pid, second.pid}

    of_one_gpu = machine.json("-1", "-g", 1)
    assert ([gpu["index"] for gpu in of_one_gpu["gpus"]], pids(of_one_gpu)) == ([1], {first.pid})
    assert pids(machine.json("-1", "-p", second.pid)) == {second.pid}
    of_both = machine.json("-g", 0, 1, "-p", first.pid, second.pid, "-1")
    assert (len(of_both["gpus"]), pids(of_both)) == (2, {first.pid, second.pid})
    assert pids(machine.json("-1", "-u", "no-such-user")) == set()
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


def test_the_demo_says_that_it_is_a_recording(machine):
    assert machine.json("--demo", "--once")["recording"] is True
    assert machine.run("--demo").stdout.startswith("DEMO")


def test_the_default_file_is_read_and_a_named_file_must_exist(machine):
    job = machine.job(SLURM_JOB_ID="7")
    machine.configure("[columns]\ngpu = ['fan', 'energy']\nprocess = ['type', 'pid']")
    rows = [line.split() for line in machine.run("-p", job.pid).stdout.splitlines()]
    assert ["0", "Stand-in", "55%", "2.0kWh"] in rows
    assert ["C", str(job.pid)] in rows
    assert machine.json("--config", "absent.toml", status=1)["error"]["code"] == "bad_config"
