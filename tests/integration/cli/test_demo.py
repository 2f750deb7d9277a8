"""The commands on the demo's made-up host."""

import msgspec
import pytest

from gputop.history.slowdowns.cause import explain
from gputop.model.diff import Diff
from gputop.service.server.demo import jobs


def test_why_judges_each_job_by_the_usual_rules(machine):
    answers = machine.json("why", "--demo")["jobs"]
    verdicts = {min(pid for g in job["groups"] for pid in g["pids"]): job for job in answers}
    assert {pid: job["verdict"] for pid, job in verdicts.items()} == {
        jobs.WAITING_RANK.pid: "hung",
        jobs.SLOW.pid: "slow",
        jobs.NOTEBOOK.pid: "idle",
        jobs.CURED.pid: "healthy",
        jobs.BUSY.pid: "healthy",
    }
    assert [each["rank"] for each in verdicts[jobs.WAITING_RANK.pid]["culprits"]] == [1]


def test_its_slowdown_says_what_its_two_real_captures_show(machine):
    events = machine.json("history", "--demo")["events"]
    (event,) = [each for each in events if each["kind"] == "slowdown"]
    files = event["slowdown"]["before_file"], event["slowdown"]["after_file"]
    steps, cause, _ = explain(msgspec.convert(machine.json("diff", *files), Diff))
    assert event["message"].endswith(f"slowed down: {steps}; {cause}.")


def test_it_is_marked_and_leaves_nothing_behind(machine, tmp_path):
    machine.environment["TMPDIR"] = str(tmp_path)
    result = machine.run("usage", "--demo")
    assert result.stderr.startswith("DEMO") and result.stdout.startswith("demo, ")
    assert machine.json("--demo", "--at", "8h")["gpus"][0]["utilization_pct"] > 80
    assert (list(tmp_path.iterdir()), machine.history.exists()) == ([], False)


@pytest.mark.parametrize("flags", ["-d 2s", "--counters", "--shapes", "--api"])
def test_a_recording_cannot_be_taken_in_another_way(machine, flags):
    error = machine.json("capture", "--demo", jobs.SLOW.pid, *flags.split(), status=2)["error"]
    assert "recordings" in error["message"]


def test_a_saved_capture_opens_by_the_name_that_is_listed(machine):
    for job in (jobs.SLOW, jobs.CURED):
        machine.json("capture", "--demo", job.pid)
    slow, cured = (row.split()[0] for row in machine.run("captures").stdout.splitlines()[1:3])
    assert machine.json("diff", slow, cured)["step"]["verdict"] == "faster"
    (machine.folder / slow).write_text("a file here comes first")
    assert slow in machine.json("report", slow, status=1)["error"]["message"]


def test_its_live_kernels_say_nothing_of_a_tracer(machine):
    result = machine.run("capture", "--demo", jobs.SLOW.pid, "--live", "-n", 1)
    assert ("CALLS/S" in result.stdout, "tracer" in result.stderr) == (True, False)
