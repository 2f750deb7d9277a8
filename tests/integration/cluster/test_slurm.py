"""Jobs of stand-in ranks on a real Slurm of two nodes."""

import gzip
import json
import re
import shlex
import time
from pathlib import Path

import pytest

from gputop.formats.chrome.saved import load_capture
from gputop.profiler.agent.session import JOB_ENDED_WARNING
from tests.fakes.machine import GPUTOP, wait_for
from tests.support.hta import kernels_by_hta_rank, needs_hta
from tests.support.kineto_jobs import LOOP, events_in, needs_pytorch

FOUR = "-N2", "--ntasks-per-node=2"
BEHIND_NS = 3_000_000_000


@pytest.fixture(scope="module")
def slurm(cluster):
    cluster.start_slurm()
    (cluster.nodes[1].folder / "skew").write_text(str(-BEHIND_NS))
    return cluster


@pytest.fixture(autouse=True)
def head(slurm):
    yield slurm.head
    slurm.head.shell("scancel --user=root --signal=KILL --full; scancel --user=root")
    wait_for(lambda: not slurm.head.shell("squeue -h"))


def lines_of(result):
    return sorted(map(json.loads, result.stdout.splitlines()), key=lambda line: line["host"])


def test_a_job_is_captured_in_one_window_and_its_slow_rank_is_named(slurm, head):
    job = slurm.ranks(["rank 8", "rank 8", "rank 15", "rank 8"], *FOUR)
    for reach in ("srun", "ssh"):
        result = head.json("capture", "--job", job, "--reach", reach, "-o", reach, "-d", "500ms")
        captures = result["captures"]
        ranks = [(capture["rank"], capture["host"]) for capture in captures]
        assert ranks == [(0, "node1"), (1, "node1"), (2, "node2"), (3, "node2")]
        # By the nodes' true clocks, rather than by gputop's reading of them.
        starts = [
            load_capture(Path(c["file"])).info.start_ns + BEHIND_NS * (c["host"] == "node2")
            for c in captures
        ]
        print(f"{reach}: the windows began within {(max(starts) - min(starts)) / 1e6:.1f} ms")
        assert max(starts) - min(starts) < BEHIND_NS / 2
        for host, true_us in zip(result["hosts"], (0, -BEHIND_NS / 1000), strict=True):
            assert abs(host["clock_offset_us"] - true_us) <= host["clock_error_us"]
        assert result["straggler"] == "rank 2"
        devices = result["report"]["devices"]
        assert [round(device["step_us"] / 1000) for device in devices] == [20] * 4
        exposed = [round(100 * d["communication_us"] / d["span_us"], -1) for d in devices]
        assert exposed == [50, 50, pytest.approx(15, abs=5), 50]

    report = head.json("report", "ssh")
    assert report["findings"] == result["report"]["findings"]
    assert max(device["span_us"] for device in report["devices"]) < BEHIND_NS / 1000
    text = head.run("capture", "--job", job).stdout
    text += head.run("report", "ssh").stdout
    for words in ("4 ranks on 2 hosts", "for rank 2", "gemm (15 ms a call", "node2 is 3 s behind"):
        assert words in " ".join(text.split())
    (listed,) = head.json("captures")["captures"]
    assert listed["command"] == f"job {job}: 4 ranks, 2 hosts"
    again = head.json("capture", "--job", job, "-o", "ssh")
    assert again["earlier_folder"] == f"{again['folder']}.1"
    assert head.json("report", "ssh.1")["kernels"] == report["kernels"]
    wait_for(lambda: head.shell(f"squeue -hs -j {job} -o %j").split() == ["bash", "batch"])


@needs_hta
def test_hta_loads_the_folder_of_a_job(slurm, head):
    job = slurm.ranks(["rank 8", "rank 15"], "-N2")
    captures = head.json("capture", "--job", job, "-o", "hta", "-d", "200ms")["captures"]
    kernels = {rank: captures[rank]["report"]["kernel_count"] for rank in (0, 1)}
    assert kernels_by_hta_rank(head.folder / "hta") == kernels


@needs_pytorch
def test_real_pytorch_ranks_trace_themselves_in_one_window(slurm, head):
    for node in slurm.nodes:
        node.forget_processes()
    rank = shlex.join([*GPUTOP, "run", "--kineto", "--", *LOOP, "infer"])
    rank = f"exec {rank} < <(echo check; exec sleep 600) >>/run/node/started"
    job = slurm.submit(shlex.join(["srun", "bash", "-c", rank]), "-N2")
    wait_for(lambda: all((node.folder / "started").read_text() for node in slurm.nodes[:2]), 60)
    captures = head.json("capture", "--job", job, "-o", "pytorch")["captures"]
    assert [(c["rank"], c["via"]) for c in captures] == [(0, "kineto"), (1, "kineto")]
    starts = []  # by PyTorch's own account, on the true clock
    for capture, behind_ns in zip(captures, (0, BEHIND_NS), strict=True):
        trace = json.loads(gzip.decompress(Path(capture["file"]).read_bytes()))
        first_us = min(event["ts"] for event in events_in(capture["file"], "cpu_op"))
        starts.append(trace["baseTimeNanoseconds"] + round(first_us * 1000) + behind_ns)
    print(f"the first operators came within {abs(starts[0] - starts[1]) / 1e6:.1f} ms")
    assert abs(starts[0] - starts[1]) < BEHIND_NS / 2


def test_failed_ranks_are_listed_and_the_others_kept(slurm, head):
    job = slurm.ranks(["rank 8", "check", "rank 8", "rank -7"], *FOUR)
    result = head.run("capture", "--job", job, "-o", "some", "-d", "2s")
    assert (result.returncode, "3 of 4 ranks" in result.stdout) == (1, True)
    assert "for rank 3" in result.stdout
    assert "Not captured: rank 1" in result.stdout
    assert "On node1: " in result.stderr
    assert "Meanwhile its GPU was idle" in result.stdout
    assert "not captured: rank 1 (node1 pid" in result.stderr
    index = json.loads((head.folder / "some/job.index").read_text())
    files = {capture["file"] for capture in index["captures"]} - {None}
    assert {path.name for path in (head.folder / "some").iterdir()} == {"job.index", *files}
    assert (len(files), index["captures"][1]["error"]["code"]) == (3, "no_kernels")
    assert any("Not captured: rank 1" in w for w in head.json("report", "some")["warnings"])


def test_an_array_is_watched_and_captured_whole_or_by_task(slurm, head):
    job = slurm.ranks(["rank 8", "rank 9"], "--array=0-1", "--nodelist=node1")
    tasks = lines_of(head.run("--job", job, "--json", "-1"))
    ids = {process["slurm_job"] for task in tasks for process in task["processes"]}
    assert ([len(task["processes"]) for task in tasks], len(ids)) == ([1, 1], 2)
    (one,) = lines_of(head.run("--job", f"{job}_0", "--json", "-1"))
    assert ([gpu["index"] for gpu in one["gpus"]], len(one["processes"])) == ([0], 1)
    assert f"node1 {job}_1" in head.run("--job", job).stdout
    captures = head.json("capture", "--job", job)["captures"]
    assert [(c["rank"], c["report"]["kernel_count"] > 50) for c in captures] == [(None, True)] * 2
    assert {capture["task"] for capture in captures} == {f"{job}_0", f"{job}_1"}


def test_a_job_that_waits_has_no_gpu_process_or_is_gone(slurm, head):
    def code(*words):
        return head.json(*words, status=1)["error"]["code"]

    job = slurm.submit("sleep 100", "--hold")
    assert code("capture", "--job", job) == "job_not_running"
    assert code("--job", "999999", "-1") == "no_such_job"
    assert not [*head.captures.glob(f"*job{job}*")]

    head.shell(f"scontrol release {job}")
    wait_for(lambda: head.shell(f"squeue -hj {job} -o %T") == "RUNNING")
    (entry,) = head.json("capture", "--job", job, status=1)["captures"]
    assert entry["error"]["code"] == "no_ranks"

    stream = head.start("--job", job, "--json", "-i", "0.2")
    assert json.loads(stream.stdout.readline())["gpus"]
    head.shell(f"scancel {job}")
    assert f"Job {job} is over" in stream.communicate(timeout=60)[1]
    assert stream.returncode == 0


def test_a_job_that_is_cancelled_in_the_window_leaves_its_traces(slurm, head):
    job = slurm.ranks(["rank 8", "rank 8"], "-N2")
    gputop = head.start("capture", "--job", job, "--reach", "srun", "-d", "20s", "--json")
    assert any("recording" in line for line in gputop.stderr)
    time.sleep(0.7)  # the length of the window, in which each rank takes about 35 steps
    head.shell(f"scancel {job}")
    captures = json.loads(gputop.communicate(timeout=60)[0])["captures"]
    assert [capture.get("error") for capture in captures] == [None, None]
    assert all(JOB_ENDED_WARNING in capture["report"]["warnings"] for capture in captures)


def test_a_job_that_is_watched_keeps_a_clean_record(slurm, head):
    job = slurm.submit(f"until [ -e {slurm.folder}/end ]; do sleep 0.1; done")
    wait_for(lambda: head.shell(f"squeue -hj {job} -o %T") == "RUNNING")
    error = head.json("--job", job, "--reach", "srun", "--remote", "/absent", "-1")["error"]
    assert (error["code"], "/absent" in error["message"]) == ("host_lacks_gputop", True)
    assert head.start("--job", job, "--json").stdout.readline()
    (slurm.folder / "end").touch()
    wait_for(lambda: not head.shell("squeue -h"))
    record = head.shell(f"scontrol -d show job {job}").split()
    assert {"JobState=COMPLETED", "ExitCode=0:0", "DerivedExitCode=0:0"} <= set(record)


def test_ssh_serves_where_srun_is_refused(slurm, head):
    job = slurm.ranks(["rank 8"], "-N1")
    (folder := head.folder / "bin").mkdir()
    (folder / "srun").write_text('#!/bin/sh\nshift; exec /usr/bin/srun --jobid=999999 "$@"')
    (folder / "srun").chmod(0o755)
    environment = head.environment | {"PATH": f"{folder}:{head.environment['PATH']}"}
    refused, served = (
        head.json("--job", job, "-1", *shlex.split(more), env=environment)
        for more in ("--reach srun", "")
    )
    assert (refused["error"]["code"], len(served["processes"])) == ("step_refused", 1)


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ("--gpus=7", [3, 4]),
        ("--ntasks=3 --gpus-per-task=1", [1, 2]),
        ("--gres=gpu:1 --exclusive", [4, 4]),
    ],
)
def test_a_step_gets_all_of_the_jobs_gpus_on_its_node(slurm, head, options, counts):
    """The job's own step holds them, and gputop is run from within another allocation."""
    (remote := slurm.folder / "remote").write_text(
        '#!/bin/sh\necho "gputop: $SLURM_STEP_GPUS" >&2; exit 1'
    )
    remote.chmod(0o755)
    job = slurm.submit("srun sleep 100", "-N2", *options.split())
    wait_for(lambda: "sleep" in head.shell(f"squeue -hs -j {job} -o %j"))
    inherited = {"SLURM_GPUS": "9", "SLURM_GPUS_PER_TASK": "9", "SLURM_STEP_GRES": "none"}
    words = "--job", job, "--reach", "srun", "--remote", str(remote), "--json", "-1"
    result = head.run(*words, env=head.environment | inherited)
    messages = [line["error"]["message"] for line in lines_of(result)]
    seen = [re.fullmatch(r".* could not run gputop: ([0-9,]+)\.", each) for each in messages]
    assert all(seen), messages
    assert sorted(len(gpus[1].split(",")) for gpus in seen) == counts
