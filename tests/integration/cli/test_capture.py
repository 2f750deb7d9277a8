import gzip
import json
import signal
from contextlib import closing
from pathlib import Path

import pytest

from gputop.linux.process import ProcessHandle
from gputop.present.capture_text import detach_unknown_message
from gputop.profiler.agent.shared_memory import AgentChannel
from tests.fakes.machine import GPUTOP


def test_json_has_the_file_and_its_report(machine):
    job = machine.running()
    (capture,) = machine.json("capture", job.pid)["captures"]
    report = capture["report"]
    assert capture["pid"] == job.pid
    assert Path(capture["file"]).parent == machine.captures
    assert [kernel["name"] for kernel in report["kernels"]] == ["gemm", "adam_step", "softmax"]
    assert report["kernels"][2]["raw_name"] == "softmax(float*, int)"
    assert (report["schema"], report["step"]["period_us"], report["findings"]) == (1, 2000, [])
    assert 0.8 < report["devices"][0]["busy_us"] / report["devices"][0]["span_us"] < 0.9
    events = json.loads(gzip.decompress(Path(capture["file"]).read_bytes()))["traceEvents"]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    assert len(kernels) == report["kernel_count"]
    assert sum(kernel["dur"] for kernel in kernels) == report["kernel_time_us"]
    job.finish()


def test_text_goes_to_stdout_and_progress_and_cost_to_stderr(machine):
    (machine.folder / "out.json").write_text("given up")
    job = machine.running()
    result = machine.run("capture", job.pid, "-d", "200ms", "-o", "out.json", "--force")
    assert result.returncode == 0
    assert "gemm" in result.stdout
    assert f"Saved {machine.folder}/out.json" in result.stdout
    assert "recording for 200 ms" in result.stderr
    assert "CUPTI stays loaded" in result.stderr
    assert json.loads((machine.folder / "out.json").read_text())["traceEvents"]


def test_several_processes_of_which_one_fails(machine):
    first, second, idle = machine.running(), machine.running(), machine.job()
    pids = [first.pid, idle.pid, second.pid]
    captures = machine.json("capture", *pids, first.pid, "-o", "t.json.gz", status=1)["captures"]
    assert [capture["pid"] for capture in captures] == pids
    assert captures[1].keys() == {"pid", "error"}
    assert captures[1]["error"]["code"] == "no_kernels"
    assert {path.name for path in machine.folder.glob("t.*")} == {
        f"t.{first.pid}.json.gz",
        f"t.{second.pid}.json.gz",
    }


def test_an_unwritable_output_is_found_before_the_attach(machine):
    job = machine.running()
    for output in ("missing/out.json.gz", "lib", "/dev/null"):
        error = machine.json("capture", job.pid, "-o", output, status=1)["error"]
        assert error["code"] == "output_unwritable"
    (machine.folder / "train.py").write_text("import torch")
    error = machine.json("capture", job.pid, "-o", "train.py", status=1)["error"]
    assert error["code"] == "output_exists"
    assert (machine.folder / "train.py").read_text() == "import torch"
    assert "gputop-agent" not in job.threads().values()


def test_a_failed_capture_keeps_the_earlier_file(machine):
    (machine.folder / "out.json.gz").write_text("earlier")
    result = machine.run("capture", machine.job().pid, "-o", "out.json.gz", "--force")
    assert (result.returncode, result.stdout) == (1, "")
    assert "Try a longer window" in result.stderr
    assert (machine.folder / "out.json.gz").read_text() == "earlier"
    assert not list(machine.folder.glob(".*"))


def test_a_broken_or_closed_stderr_does_not_cost_the_capture(machine):
    job = machine.running()
    for redirection in ("2>/dev/full", "2>&-"):
        shell = ["sh", "-c", f'"$@" {redirection}', "sh", *GPUTOP]
        assert machine.json("capture", job.pid, program=shell)["captures"][0]["report"]


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_capture_releases_the_agent(machine, signum):
    job = machine.running()
    gputop = machine.start("capture", job.pid, "-d", "60s")
    assert any("recording" in line for line in gputop.stderr)
    gputop.send_signal(signum)
    assert (gputop.wait(20), gputop.stderr.read()) == (
        128 + signum,
        f"{detach_unknown_message(job.pid)}\n",
    )
    with closing(AgentChannel.find(ProcessHandle(job.pid))) as channel:
        assert channel.header.release == channel.header.request
