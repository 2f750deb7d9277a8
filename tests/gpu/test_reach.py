"""Jobs that plain ptrace from the same place would not reach."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.fakes.machine import wait_for
from tests.gpu.commands import events, gputop_json, result, saved, serving, start
from tests.gpu.rig import JOBS, PYTHON, Job, paused_jobs
from tests.support import containers
from tests.support.containers import OTHER_USER, USER, WITHOUT_SYS_PTRACE, as_user


def running(name, prefix):
    job = Job(name, prefix)
    assert job.answer() == "ready"
    return job


def test_a_short_script_is_recorded_whole_with_its_ranges(tmp_path):
    command = ["gputop", "run", "--capture", "--api", "--json", "-o", tmp_path / "short.json.gz"]
    output = subprocess.check_output([*command, "--", PYTHON, JOBS / "short.py"], text=True)
    own, ours = output.splitlines()
    (capture,) = json.loads(ours)["captures"]
    report = capture["report"]
    print(report["kernels"], report["ranges"], report["api_calls"], report["devices"])
    assert (own, report["kernel_count"], report["warnings"]) == ("finished", 101, [])
    assert {r["name"]: r["calls"] for r in report["ranges"]} == {"step": 50, "forward": 50}
    assert report["devices"][0]["gpu"] == 0


def test_a_delay_and_a_plain_program(tmp_path):
    command = ["gputop", "run", "--capture", "--delay", "2s", "-d", "200ms"]
    began = time.time_ns()
    job = running("plain", [*command, "-o", str(tmp_path / "late.json.gz"), "--"])
    time.sleep(2.5)
    job.finish()
    info = saved({"file": tmp_path / "late.json.gz"})["gputop"]["capture"]
    assert info["start_ns"] > began + 2e9


def test_under_run_no_ptrace_is_needed_and_torch_profiler_still_works(built):
    job = running("eager", ["gputop", "run", "--"])
    assert gputop_json("--once", "-p", job.pid)["processes"][0]["cupti_attached"] is False
    capture = result(start(job, "200ms", prefix=[built / "no_ptrace"]))
    assert capture["report"]["kernel_count"] > 0
    assert capture["cupti_attached"] is False
    assert int(job.order("profile 0.05").split()[1]) > 0
    job.finish()


def test_torchrun_offers_its_ranks_which_share_a_time_axis():
    launch = [
        PYTHON,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    with subprocess.Popen(["gputop", "run", "--", *launch, JOBS / "short.py", "8"]) as torchrun:

        def ranks():
            error = result(start(torchrun, "100ms"))["error"]
            return len(error.get("processes", ())) == 2 and error

        error = wait_for(ranks, 60)
        time.sleep(1.5)
        assert error["code"] == "launcher"
        captures = gputop_json(*error["fix"].partition("gputop ")[2].split())["captures"]
    assert torchrun.returncode == 0
    files = [saved(capture) for capture in captures]
    first, second = (file["gputop"]["capture"]["start_ns"] for file in files)
    print(f"the windows opened {abs(first - second) / 1e6:.1f} ms apart")
    assert abs(first - second) < 50e6
    assert files[0]["baseTimeNanoseconds"] == files[1]["baseTimeNanoseconds"]
    assert all(events(capture, "user_annotation") for capture in captures)


def test_from_the_host_into_a_container_with_another_user_and_glibc_and_no_cupti():
    containers.need_root()
    if not containers.GLIBC:
        pytest.skip("set GPUTOP_TEST_GLIBC")
    toolkits = {path.resolve() for path in Path("/usr/local").glob("cuda*")}
    loader = containers.on_other_glibc(*os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    job = running(
        "shared", [*containers.in_container(sys.prefix, *toolkits), *as_user(USER), *loader]
    )
    inner = SimpleNamespace(pid=containers.inner_pid(job.pid))
    for _ in range(2):
        capture = result(start(inner, "200ms"))
        assert [kernel["name"] for kernel in capture["report"]["kernels"]] == ["count"]
    maps = Path(f"/proc/{inner.pid}/maps").read_text()
    assert "memfd:gputop-cupti" in maps
    assert f"{containers.GLIBC}/libc" in maps
    print(saved(capture)["gputop"]["capture"])
    job.finish()


@pytest.mark.parametrize("prefix", [as_user(USER), WITHOUT_SYS_PTRACE], ids=["user", "container"])
def test_without_sys_ptrace_ones_own_job_is_traced_and_anothers_is_not(machine, prefix):
    containers.need_root()
    os.chmod(machine.folder, 0o777)
    own, foreign = running("shared", prefix), running("shared", as_user(OTHER_USER))
    output = "-o", str(machine.folder / "own.json.gz")
    assert result(start(own, "200ms", *output, prefix=prefix))["report"]["kernel_count"] > 0
    error = result(start(foreign, "200ms", *output, prefix=prefix))["error"]
    print(error)
    assert error["code"] == "not_permitted"
    own.finish()
    foreign.finish()


def test_a_user_captures_through_roots_collector_and_another_cannot():
    containers.need_root()
    with serving(), paused_jobs("single", prefix=as_user(USER)) as jobs:
        job, file = jobs["single"], f"/tmp/gputop-test-{os.getpid()}.json"
        job.order("resume")
        shared = "--socket", os.path.join(os.environ["GPUTOP_RUNTIME_DIR"], "collector.sock")
        mine, theirs = (
            result(start(job, "200ms", "-o", f"{file}.{uid}", *shared, prefix=as_user(uid, True)))
            for uid in (USER, OTHER_USER)
        )
        print(json.dumps(theirs))
        assert (mine["report"]["kernel_count"] > 100, mine["cupti_attached"]) == (True, False)
        assert (os.stat(mine["file"]).st_uid, theirs["error"]["code"]) == (USER, "not_yours")
        os.unlink(mine["file"])
        job.finish()
