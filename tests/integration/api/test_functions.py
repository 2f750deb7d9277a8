"""`import gputop`."""

import inspect
import os
import re
import sys
import threading

import pytest

import gputop
from tests.fakes.machine import ROOT, wait_for


def test_the_manuals_example(machine):
    job = machine.running()
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1]
    result = machine.run(
        program=[sys.executable, "-W", "error", "-c", example.replace("711", str(job.pid))]
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "NVIDIA Stand-in 96 86.1" in result.stdout
    assert result.stdout.count("gemm") == 2
    job.finish()


async def test_it_works_inside_a_running_loop_and_leaves_no_thread(machine):
    job = machine.running()
    machine.serve()
    before = threading.active_count()
    assert gputop.snapshot(socket=machine.socket).gpus[0].sm_active_pct == 86.1
    snapshots = gputop.watch(0.1, socket=str(machine.socket))
    first, second = next(snapshots), next(snapshots)
    assert first.time < second.time
    profile = gputop.capture(job.pid, 0.1, socket=machine.socket)
    assert (profile.report.kernels[0].name, profile.file) == ("gemm", None)
    (event,) = next(snapshot.events for snapshot in snapshots if snapshot.events)
    assert (event.kind, event.pid, event.gpu) == ("capture", job.pid, 1)
    snapshots.close()
    wait_for(lambda: threading.active_count() <= before)
    assert not machine.captures.exists()
    job.finish()


def test_a_watch_that_is_left_open_does_not_hold_up_exit(machine):
    script = "import gputop; left = gputop.watch(); print(next(left).gpus[0].index)\ndef f(): pass"
    result = machine.run(program=[sys.executable, "-c", script])
    assert (result.returncode, result.stdout, result.stderr) == (0, "0\n", "")


def test_errors(tmp_path):
    for call, code in (
        (lambda: gputop.load(tmp_path / "absent"), "trace_unreadable"),
        (lambda: gputop.snapshot(socket=tmp_path / "absent"), "no_collector"),
        (lambda: gputop.capture(os.getpid()), "own_process"),
        (lambda: gputop.capture(-1), "no_such_process"),
    ):
        with pytest.raises(gputop.GputopError) as caught:
            call()
        assert caught.value.failure.code == code
    with pytest.raises(ValueError, match="interval_s"):
        gputop.watch(0)


def test_the_api_shows_its_names_and_capture_its_signature():
    assert [getattr(gputop, name).__name__ for name in gputop.__all__] == gputop.__all__
    assert set(gputop.__all__) <= set(dir(gputop))
    assert inspect.isfunction(gputop.capture)
    assert next(iter(inspect.signature(gputop.capture).parameters)) == "pid"


def test_saved_captures_are_listed_with_their_space_and_none_is_deleted(machine):
    assert machine.run("captures").stdout.startswith("0 captures, 0B, in ")
    job = machine.running()
    (saved,) = machine.json("capture", job.pid, "-d", "100ms")["captures"]
    (machine.captures / "cut\x1b.json.gz").write_bytes(b"\x1f\x8b")
    listed = machine.json("captures")
    cut, whole = listed["captures"]
    assert (whole["file"], whole["pid"], whole["command"]) == (saved["file"], job.pid, "./job")
    assert (cut["pid"], cut["size_bytes"]) == (None, 2)
    assert listed["size_bytes"] == os.path.getsize(saved["file"]) + 2
    text = machine.run("captures").stdout
    assert ("2 captures" in text, "\x1b" in text) == (True, False)
    assert len(list(machine.captures.iterdir())) == 2
