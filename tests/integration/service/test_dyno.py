"""The port for `dyno`."""

import asyncio
import json
import os
import socket
import struct
import time
from pathlib import Path

from gputop.base.units import SECOND
from gputop.model.capture import CaptureTarget
from gputop.profiler.kineto.address import KinetoAddress
from gputop.service.client import connect
from gputop.service.dyno import caller
from gputop.service.dyno.server import listen_for_dyno
from gputop.service.server.kineto_polls import PollServerSupervisor
from gputop.service.server.users import UserPolicy
from tests.fakes import dcgm
from tests.fakes.host import collector_with_a_past
from tests.fakes.machine import wait_for
from tests.support.kineto_jobs import (
    Dyno,
    events_in,
    problems,
    start_fake_kineto,
    start_fake_kineto_on_gpu,
    wait_for_polls,
)


def test_the_five_requests_of_the_real_dyno(machine):
    engine = dcgm.StandIn(machine.folder)
    machine.set("gpm", 0)
    del machine.environment["GPUTOP_DCGM"]
    library = f"--dcgm_lib_path={machine.folder}/libdcgm.so.4"
    dyno = Dyno(machine, "--enable_gpu_monitor", library, "-i", "0.1")
    job = wait_for_polls(start_fake_kineto(machine))
    assert dyno.replay("status") == dyno.replay("status", host="::1") == {"status": 1}
    assert dyno.replay("version")["version"].startswith("gputop ")

    reply = dyno.replay("gputrace")
    assert reply["processesMatched"] == reply["activityProfilersTriggered"] == [job.pid]
    assert "exits while PyTorch is tracing it" in reply["gputop"]["warning"]
    dyno.logged("has written its trace")
    config = events_in(machine.folder / f"trace_{job.pid}.json", "cpu_op")[0]["args"]["config"]
    assert (config["ACTIVITIES_DURATION_MSECS"], job.order("memory")) == ("500", 0)
    assert config["REQUEST_TRACE_ID"]

    def watches():
        verbs = [line.split()[0] for line in engine.log()]
        return verbs.count("watch") - verbs.count("unwatch")

    assert watches() == 1
    assert dyno.replay("dcgm-pause") == {"status": True}
    wait_for(lambda: not watches())
    wait_for(lambda: "paused" in str(machine.json("--once")["gpus"][0]["notes"]))
    assert dyno.replay("dcgm-resume") == {"status": True}
    wait_for(watches)

    assert "spinning" in dyno.replay("memory")["gputop"]["warning"]
    wait_for(lambda: job.order("memory"))


def test_matching(machine):
    dyno = Dyno(machine)
    jobs = [start_fake_kineto(machine, env={"SLURM_JOB_ID": 7}) for _ in range(3)]
    others = [start_fake_kineto(machine, env={"SLURM_JOB_ID": 7}, name="pt_data_worker")]
    others.append(start_fake_kineto(machine, env={"SLURM_JOB_ID": 8}))
    first, second, third = (job.pid for job in map(wait_for_polls, jobs))
    reply = dyno.trace()  # 0 is no wildcard
    assert (reply["processesMatched"], problems(reply)) == ([], {None: "dyno_no_match"})
    assert f"--job-id 7 --pids {first}" in reply["gputop"]["problems"][0]["fix"]
    soon = f"PROFILE_START_TIME={time.time() * 1000 + 6000:.0f}\nACTIVITIES_LOG_FILE=t.json"
    assert dyno.trace(soon, job_id=7, pids=[second])["processesMatched"] == [second]
    reply = dyno.trace(job_id=7, pids=[os.getpid()], process_limit=1)  # their parent
    assert reply["processesMatched"] == [first]
    assert problems(reply) == {second: "capture_running", third: "dyno_over_limit"}
    assert [wait_for_polls(job).order("configs") for job in (*jobs, *others)] == [1, 1, 0, 0, 0]


async def test_dyno_and_clients_share_one_set_of_captured_processes(machine):
    dyno, job = Dyno(machine), wait_for_polls(start_fake_kineto_on_gpu(machine, "2.14.1"))
    stages, target = asyncio.Queue(), CaptureTarget(job.pid)
    async with connect(machine.socket) as client:
        stop = asyncio.Event()
        capture = asyncio.create_task(
            client.capture([target], 60 * SECOND, lambda *s: stages.put_nowait(s), stop=stop)
        )
        await stages.get()
        assert problems(dyno.trace()) == {job.pid: "capture_running"}
        stop.set()
        await capture
        config = f"ACTIVITIES_LOG_FILE={machine.folder}/t.json\nACTIVITIES_DURATION_SECS=50"
        assert dyno.trace(config)["processesMatched"] == [job.pid]
        assert (await client.capture([target], SECOND))[job.pid].code == "capture_running"


def test_no_file_is_announced_that_cannot_come(machine):
    dyno, job = Dyno(machine), wait_for_polls(start_fake_kineto(machine))
    (machine.folder / "train.py").write_text("import torch")
    for config, problem in {
        f"ACTIVITIES_LOG_FILE={machine.folder}/missing/t.json": {job.pid: "kineto_unwritable"},
        f"ACTIVITIES_LOG_FILE={machine.folder}": {job.pid: "kineto_unwritable"},
        f"ACTIVITIES_LOG_FILE={machine.folder}/train.py": {job.pid: "kineto_unwritable"},
        "PROFILE_START_TIME=1000": {job.pid: "kineto_start_past"},
        "ACTIVITIES_LOG_FILE=/tmp/lr=3.json": {None: "bad_request"},
        "ACTIVITIES_LOG_FILE=/tmp/#3.json": {None: "bad_request"},
        "ACTIVITIES_DURATION_MSECS=-1": {None: "bad_request"},
    }.items():
        reply = dyno.trace(config)
        assert (reply["processesMatched"], problems(reply)) == ([], problem)
    assert wait_for_polls(job).order("configs") == 0
    other = wait_for_polls(start_fake_kineto(machine))
    reply = dyno.trace(f"ACTIVITIES_LOG_FILE={machine.folder}/plain")
    assert (reply["processesMatched"], problems(reply)) == (
        [job.pid],
        {other.pid: "dyno_same_file"},
    )
    assert dyno.replay("dcgm-pause")["status"] is False


def test_later_failures_are_logged_and_a_confined_trace_is_brought_home(machine):
    dyno = Dyno(machine)
    ending, confined = (
        wait_for_polls(start_fake_kineto(machine, fault=fault)) for fault in ("ends", "confined")
    )
    dyno.trace(pids=[ending.pid])
    assert f"Process {ending.pid} ended" in dyno.logged("kineto_job_ended")
    dyno.trace(pids=[confined.pid])
    dyno.logged("has written its trace")
    assert events_in(machine.folder / f"trace_{confined.pid}.json", "kernel")
    assert not Path(f"/tmp/libkineto_activities_{confined.pid}.json").exists()
    assert "kineto_job_ended" in str(machine.json("--once")["events"])


def test_a_bad_frame_costs_only_its_sender(machine):
    dyno = Dyno(machine)
    with dyno.dial() as silent, dyno.dial() as huge:
        silent.sendall(b"\x10")
        huge.sendall(struct.pack("=i", 2**31 - 1))
        assert b"at most" in huge.recv(1000)
        dyno.dial().close()
        for body in (b"", b"{", b'{"fn":"other"}', b'{"fn":"dcgmProfPause"}', b"\xff"):
            assert dyno.send(body)["status"].startswith("failed")
        assert dyno.replay("status") == {"status": 1}
    dyno.server.terminate()
    assert (dyno.server.wait(20), dyno.server.stderr.read()) == (0, "")


def test_a_port_that_is_taken(machine):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        reply = machine.run("--json", "serve", f"--port={taken.getsockname()[1]}")
    assert json.loads(reply.stdout)["error"]["code"] == "port_unusable"


def test_use_json_prints_snapshots(machine):
    server = machine.serve("--use_JSON", "--kernel_monitor_reporting_interval_s", "1")
    first, second = (json.loads(server.stdout.readline()) for _ in range(2))
    assert (len(first["gpus"]), second["time"] > first["time"]) == (2, True)


async def test_a_caller_who_is_not_known_may_ask_only_for_the_status(machine, monkeypatch):
    monkeypatch.setattr(caller, "_scan_sockets", lambda: ({}, set()))
    collector = collector_with_a_past(1, 0, 1)
    dyno = Dyno(machine, serve=False)
    supervisor = PollServerSupervisor(KinetoAddress())
    async with listen_for_dyno(collector, supervisor, UserPolicy(), dyno.port, []):
        assert await asyncio.to_thread(dyno.replay, "status") == {"status": 1}
        for name in ("gputrace", "dcgm-pause"):
            reply = await asyncio.to_thread(dyno.replay, name)
            assert problems(reply) == {None: "dyno_unknown_caller"}
    await collector.close()
