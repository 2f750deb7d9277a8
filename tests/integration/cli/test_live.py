import json
import signal

import pytest

from tests.fakes.machine import wait_for


def test_json_has_shares_rates_and_means(machine):
    job = machine.running()
    result = machine.run("capture", job.pid, "--live", "--json", "-n", "3")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["pid"], line["windows"]) for line in lines] == [(job.pid, n) for n in (1, 2, 3)]
    gemm, adam, softmax = lines[-1]["kernels"]
    assert (adam["name"], adam["mean_us"], softmax["mean_us"]) == ("adam_step", 300, 200)
    assert gemm["share_pct"] == pytest.approx(100 * 1100 / 1600, abs=1)
    assert gemm["calls_per_s"] == pytest.approx(2 * adam["calls_per_s"], rel=0.05)
    assert 50 < adam["calls_per_s"] < 5000  # 500, unless a busy host holds the job up
    assert (result.returncode, "CUPTI stays loaded" in result.stderr) == (0, True)
    assert not machine.captures.exists()
    job.finish()


def test_an_idle_job_gets_a_reason_and_an_ended_one_an_end(machine):
    job = machine.job()
    gputop = machine.start("capture", job.pid, "--live")
    assert "0 kernels a second" in gputop.stdout.readline()
    assert "! No kernel was launched" in gputop.stdout.readline()
    job.finish()
    assert "The job ended." in gputop.communicate(timeout=20)[1]
    assert gputop.returncode == 0


def test_ctrl_c_says_that_cupti_was_detached(machine):
    gputop = machine.start("capture", machine.running("steps").pid, "--live")
    assert any("gemm" in line for line in gputop.stdout)
    gputop.send_signal(signal.SIGINT)
    assert "tracer was removed" in gputop.communicate(timeout=20)[1]
    assert gputop.returncode == 130


@pytest.mark.parametrize("way", ["killed", "closed pipe"])
def test_it_stops_when_the_client_goes_away(machine, way):
    machine.serve()
    job = machine.running("steps")
    gputop = machine.start("capture", job.pid, "--live", "--json")
    gputop.stdout.readline()
    assert job.order("subscribed") == 1
    gputop.kill() if way == "killed" else gputop.stdout.close()
    assert gputop.wait(20) == (-9 if way == "killed" else 0)
    assert ("may stay loaded" in gputop.stderr.read()) == (way != "killed")
    assert wait_for(lambda: job.order("finalizes") == 1)
    assert wait_for(lambda: machine.run("capture", job.pid).returncode == 0)


def test_one_failure_does_not_end_the_others(machine):
    job, sleeper = machine.running(), machine.start("60", program=["sleep"])
    result = machine.run("capture", job.pid, sleeper.pid, "--live", "--json", "-n", "1")
    lines = {line["pid"]: line for line in map(json.loads, result.stdout.splitlines())}
    assert (result.returncode, lines[sleeper.pid]["error"]["code"]) == (1, "not_cuda")
    assert lines[job.pid]["kernels"]


def test_doctor_knows_that_they_are_running(machine):
    job = machine.running("steps")
    machine.start("capture", job.pid, "--live").stdout.readline()
    checks = {check["name"]: check for check in machine.json("doctor", job.pid)["checks"]}
    assert checks["attach"]["error"]["code"] == "capture_running"
    assert "attached now" in checks["its CUPTI"]["message"]
