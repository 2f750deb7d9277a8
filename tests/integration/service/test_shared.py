"""Root's collector, and two users who are not to reach each other's jobs through it."""

import asyncio
import json
import logging
import shutil
import stat
import struct
import subprocess
import sys
import time
import venv
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path

import msgspec
import psutil
import pytest

import gputop
from gputop.errors.failure import Failure, GputopError
from gputop.linux.privileges import UserRights
from gputop.linux.procfs import parse_status, read_stat
from gputop.model.capture import CaptureStage, CaptureTarget, Recipe
from gputop.model.counters import Counting
from gputop.model.snapshot import Process
from gputop.profiler.kineto.address import TraceRequest
from gputop.service import protocol
from gputop.service.client import connect
from gputop.service.workers.launch import TaskControls, run_as
from gputop.service.workers.tasks import StuckJobTask
from tests.fakes.machine import GPUTOP, ROOT, wait_for
from tests.support.containers import OTHER_USER, USER, as_user
from tests.support.kineto_jobs import Dyno, problems, run_capture, start_fake_kineto, wait_for_polls
from tests.support.other_users import client_of, connect_as

BRIEF = 300_000_000


@pytest.fixture
def node(open_machine):
    open_machine.polls.chmod(0o1777)
    return open_machine


def cuda_job(node, uid, prefix=None):
    job = node.job(prefix=prefix or as_user(uid), SECRET="theirs")
    job.order("steps")
    return job


def process_of(job):
    return Process(job.pid, start_ticks=read_stat(job.pid).start_ticks)


async def refusal(request):
    with pytest.raises(GputopError) as raised:
        await request
    return raised.value.failure.code


async def outcome(client, job, **options):
    return (await client.capture([CaptureTarget(job.pid)], BRIEF, **options))[job.pid]


async def until_listed(client, jobs):
    client.subscribe(0.1)
    while {job.pid for job in jobs} - {row.pid for row in (await client.snapshot()).processes}:
        pass


def worker_status(server):
    (worker,) = psutil.Process(server.pid).children()
    return parse_status(Path(f"/proc/{worker.pid}/status").read_bytes())


@pytest.mark.parametrize("flags", [[], ["--owners-attach"]])
async def test_neither_user_reaches_the_others_jobs_by_any_route(node, flags):
    dyno, users = Dyno(node, *flags), (USER, OTHER_USER)
    jobs = {
        uid: (cuda_job(node, uid), wait_for_polls(start_fake_kineto(node, uid=uid)))
        for uid in users
    }
    for uid, other in (users, users[::-1]):
        async with client_of(node, uid) as client:
            client.subscribe(1)
            assert (await client.snapshot()).gpus[0].power_w == 643.4
            codes = []
            for job in jobs[other]:
                thread = max(job.threads())
                for recipe in (None, Recipe(), Recipe("kineto"), Recipe("agent")):
                    codes.append((await outcome(client, job, recipe=recipe)).code)
                codes.append((await client.capture([CaptureTarget(thread)], BRIEF))[thread].code)
                codes.append(
                    (await client.live([CaptureTarget(job.pid)], BRIEF, print))[job.pid].code
                )
                codes.append(await refusal(client.environment(process_of(job), reveal=True)))
                codes.append(await refusal(client.signal(process_of(job), "KILL")))
        pytorch = jobs[other][1]
        for host in ("127.0.0.1", "::1", "::ffff:127.0.0.1"):
            codes.append(problems(dyno.trace(uid=uid, host=host, pids=[pytorch.pid]))[pytorch.pid])
        with connect_as(node.polls / "gputop", uid) as server:
            order = TraceRequest([pytorch.pid], process_of(pytorch).start_ticks, "A=1\n")
            server.sendall(msgspec.json.encode(order) + b"\n")
            codes.append(json.loads(server.recv(4096))["refusal"]["code"])
        assert set(codes) == {"not_yours"}
    for cuda, pytorch in jobs.values():
        assert wait_for_polls(pytorch).order("configs") == 0
        assert "gputop-agent" not in cuda.threads().values()
        cuda.finish()
    assert dyno.trace(uid=USER)["processesMatched"] == [jobs[USER][1].pid]


def test_a_caller_who_hangs_up_at_once_does_not_pass_for_root(node):
    dyno, job = Dyno(node), wait_for_polls(start_fake_kineto(node, uid=USER))
    body = json.dumps({"fn": "setKinetOnDemandRequest", "config": "", "pids": []}).encode()
    server = psutil.Process(dyno.server.pid)
    server.suspend()
    with dyno.dial(uid=OTHER_USER) as connection:
        connection.sendall(struct.pack("=i", len(body)) + body)
    server.resume()
    dyno.replay("status")
    assert [wait_for_polls(job).order("configs") for _ in range(4)] == [0] * 4


@pytest.mark.parametrize(("flags", "capabilities"), [([], 0), (["--owners-attach"], 1 << 19)])
async def test_an_owner_is_served_by_a_worker_with_only_their_rights(node, flags, capabilities):
    server, seen = node.serve(*flags), []
    job, sibling = cuda_job(node, USER), cuda_job(node, USER)
    async with client_of(node, USER) as client:

        def note(_, stage):
            if stage == CaptureStage.RECORDING:
                seen.append(worker_status(server))

        result = (await client.capture([CaptureTarget(job.pid)], 2 * BRIEF, note))[job.pid]
        assert (bool(result.chunks), result.info.cupti_attached) == (True, False)
        (status,) = seen
        assert status["Uid"].split() == status["Gid"].split() == [str(USER)] * 4
        held = [int(status[f"Cap{kind}"], 16) for kind in ("Eff", "Prm", "Inh", "Amb")]
        assert (held, status["NoNewPrivs"]) == ([capabilities, capabilities, 0, 0], "1")

        drained_ns = time.time_ns() + 1_000_000_000  # both wait for the sibling's kernel
        sibling.order("long 1000")
        both = await client.capture([CaptureTarget(job.pid), CaptureTarget(sibling.pid)], 2 * BRIEF)
        assert min(each.info.start_ns for each in both.values()) > drained_ns
        variables = await client.environment(process_of(job), reveal=True)
        assert ("SECRET", "theirs") in [(each.name, each.value) for each in variables]
        await client.signal(process_of(sibling), "TERM")
    assert sibling.process.wait(20) == -15
    job.finish()


def install_for_root_only(folder):
    """Return a Python that reaches gputop and its dependencies only through a private folder."""
    folder.mkdir(0o700)
    venv.create(folder, symlinks=True)
    (site_packages,) = folder.glob("lib/*/site-packages")
    sources = [Path(gputop.__file__).parents[1], *(p for p in sys.path if p.endswith("-packages"))]
    for number, source in enumerate(sources):
        (link := folder / f"source{number}").symlink_to(source)
        (site_packages / f"{number}.pth").write_text(str(link))
    return folder / "bin/python"


async def test_a_worker_loads_all_its_code_before_it_gives_up_root(node):
    python = install_for_root_only(node.folder / "private")
    server = node.start("serve", program=[python, *GPUTOP[1:]])
    assert "listening" in server.stderr.readline()
    job, pytorch = cuda_job(node, USER), wait_for_polls(start_fake_kineto(node, uid=USER))
    target, stop = CaptureTarget(job.pid), asyncio.Event()
    async with client_of(node, USER) as client:
        plain = await outcome(client, job, api=True)
        counted = await outcome(client, job, counting=Counting())
        live = (await client.live([target], BRIEF, lambda _: stop.set(), stop=stop))[job.pid]
        traced = await outcome(client, pytorch, recipe=Recipe(iterations=1))
        diagnosis = await client.diagnose([job.pid], nccl=True)
    assert [each for each in (plain, counted, live, traced) if isinstance(each, Failure)] == []
    assert plain.chunks and counted.info.counters.kernels and traced.file
    assert live.pid == diagnosis.ranks[0].pid == job.pid
    job.finish()


def test_a_workers_debug_log_joins_the_collectors(node, caplog):
    caplog.set_level(logging.DEBUG, "gputop")
    job = cuda_job(node, USER)
    task = StuckJobTask(1, job.pid, siblings=False)
    (answer,) = run_as(UserRights(OTHER_USER, OTHER_USER), task, TaskControls())
    assert answer.processes[0].pid == job.pid
    line = f"The worker for process {job.pid}: gputop.profiler.host.py_spy: Cannot read"
    assert line in caplog.text


async def test_owners_attach_does_not_reach_an_owners_privileged_process(node):
    node.serve("--owners-attach")
    other_group = ["setpriv", f"--reuid={USER}", "--regid=1", "--clear-groups"]
    jobs = [cuda_job(node, USER, prefix) for prefix in (as_user(USER, True), other_group)]
    async with client_of(node, USER) as client:
        for job in jobs:
            assert (await outcome(client, job)).code == "privileged_process"
            assert "gputop-agent" not in job.threads().values()
        assert await refusal(client.environment(process_of(jobs[0]))) == "not_yours"
        undumpable = start_fake_kineto(node, uid=USER, fault="undumpable")
        assert (await outcome(client, undumpable, recipe=Recipe())).code == "privileged_process"
        (seen,) = (await client.diagnose([undumpable.pid])).ranks
        assert (seen.thread.frames, "privileges that you lack" in seen.note) == ((), True)


def test_the_client_writes_the_trace_and_root_follows_no_path_of_a_users(node):
    dyno = Dyno(node)
    (roots := node.folder / "roots").mkdir(0o755)
    user = [*as_user(USER, reading_all=True), *GPUTOP]
    job = wait_for_polls(start_fake_kineto(node, uid=USER))
    capture = run_capture(node, job, "--iterations", 1, "-o", "own.json", program=user)
    assert Path(capture["file"]).stat().st_uid == USER
    reply = dyno.trace(f"ACTIVITIES_LOG_FILE={roots}/t.json")  # even though root asks
    assert problems(reply) == {job.pid: "kineto_unwritable"}
    job = start_fake_kineto(node, env={"KINETO_ONDEMAND_TRACE_DIR": roots}, uid=USER)
    assert run_capture(node, job, status=1)["error"]["code"] == "kineto_unwritable"
    assert list(roots.iterdir()) == []


async def test_limits_bind_a_user_but_not_the_rest(node):
    node.serve()
    with ExitStack() as stack:
        held = [stack.enter_context(connect_as(node.socket, USER)) for _ in range(33)]
        first = [msgspec.msgpack.decode(each.recv(4096)[4:]) for each in held]
        assert [message["type"] for message in first] == ["hello"] * 32 + ["refused"]
        assert first[-1]["error"]["code"] == "too_many"
        async with client_of(node, OTHER_USER) as client, connect(node.socket):
            idlers = [node.start(60, program=[*as_user(OTHER_USER), "sleep"]) for _ in range(17)]
            wait_for(lambda: all(psutil.Process(each.pid).name() == "sleep" for each in idlers))
            results = await client.capture([CaptureTarget(each.pid) for each in idlers], BRIEF)
            assert [each.code for each in results.values()] == ["not_cuda"] * 16 + ["too_many"]
            assert (await outcome(client, idlers[-1])).code == "not_cuda"


def test_one_users_idle_connections_leave_dyno_to_the_rest(node):
    dyno = Dyno(node)
    with ExitStack() as stack:
        held = [stack.enter_context(dyno.dial(uid=USER)) for _ in range(400)]
        assert b"too_many" in held[-1].recv(4096)
        assert dyno.replay("status") == dyno.replay("status", uid=OTHER_USER) == {"status": 1}


async def test_a_worker_that_is_killed_is_reported_and_the_job_runs_on(node):
    server, job = node.serve(), cuda_job(node, USER)

    def kill(_, stage):
        if stage == CaptureStage.RECORDING:
            psutil.Process(server.pid).children()[0].kill()

    async with client_of(node, USER) as client:
        results = await client.capture([CaptureTarget(job.pid)], 30 * BRIEF, kill)
    assert results[job.pid].code == "worker_failed"
    job.finish()


async def test_where_proc_hides_processes_so_does_gputop(node):
    hiding = 'mount -t proc -o hidepid=2 proc /proc && exec "$@"'
    jobs = cuda_job(node, USER), cuda_job(node, OTHER_USER)
    server = node.start("serve", program=["unshare", "--mount", "sh", "-c", hiding, "sh", *GPUTOP])
    assert "for all users" in server.stderr.readline()
    async with client_of(node, USER) as client:
        client.subscribe(1)
        snapshot = await client.snapshot()
        hidden = await client.diagnose([jobs[1].pid])
        jobs[1].finish()
        after = await client.diagnose([jobs[1].pid])
    shown = {p.pid: (p.command, p.gpu_memory_bytes) for p in snapshot.processes}
    assert shown == {jobs[0].pid: ("./job", 3 << 30), jobs[1].pid: (None, 3 << 30)}
    assert snapshot.ancestors == ()
    assert hidden.unknown_pids == (jobs[1].pid,) and hidden.ranks == ()
    (end,) = after.ended
    assert (end.pid, end.process.command, end.process.uid) == (jobs[1].pid, None, None)


@pytest.mark.parametrize("flags", [[], ["--owners-attach"]])
async def test_a_user_is_told_of_only_their_own_stacks(node, flags):
    node.serve(*flags)
    own, theirs = (start_fake_kineto(node, uid=uid) for uid in (USER, OTHER_USER))
    listed = [cuda_job(node, uid) for uid in (USER, OTHER_USER)]
    async with client_of(node, USER) as client:
        await until_listed(client, listed)
        unnamed = await client.diagnose()
        seen = {rank.pid: rank for rank in (await client.diagnose([own.pid, theirs.pid])).ranks}
    # Their own poller is a job too, from its first poll on.
    assert {rank.pid for rank in unnamed.ranks} - {own.pid} == {listed[0].pid}
    assert seen[theirs.pid].thread.frames == ()
    assert "Only its owner or root may read its stacks" in seen[theirs.pid].note
    assert "owner" not in (seen[own.pid].note or "")


def test_the_socket_of_root_is_open_even_in_a_folder_that_a_private_collector_left(node):
    node.socket.parent.mkdir(0o700)
    node.serve()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (node.socket, node.socket.parent)]
    assert modes == [0o666, 0o755]


def test_other_addresses_are_served_only_with_dyno_remote(node):
    """In a network namespace of the test's own."""
    if not shutil.which("ip"):
        pytest.skip("needs ip")
    script = "ip link set lo up && ip address add 10.0.0.1/24 dev lo && exec sleep 60"
    network = node.start("--net", "sh", "-c", script, program=["unshare"])
    wait_for(lambda: psutil.Process(network.pid).name() == "sleep")
    inside = ["nsenter", f"--net=/proc/{network.pid}/ns/net"]
    job, config = start_fake_kineto(node, uid=USER), f"ACTIVITIES_LOG_FILE={node.folder}/t.json"
    body = json.dumps({"fn": "setKinetOnDemandRequest", "config": config, "pids": [job.pid]})

    def ask(uid):
        script = (
            "import os, socket, sys, encodings.idna; os.seteuid(int(sys.argv[1]));"
            "c = socket.create_connection(('10.0.0.1', 1778), 20);"
            "c.sendall(len(b := sys.argv[2].encode()).to_bytes(4, sys.byteorder) + b);"
            "print(c.makefile('rb').read()[4:].decode())"
        )
        return node.run("-c", script, uid, body, program=[*inside, GPUTOP[0]])

    server = node.start("serve", "--enable_ipc_monitor", program=[*inside, *GPUTOP])
    wait_for_polls(job)
    assert "refused" in ask(USER).stderr
    server.terminate()
    server.wait()
    node.start("serve", "--port=1778", "--dyno-remote", "10.0.0.0/24", program=[*inside, *GPUTOP])
    wait_for_polls(job)
    assert problems(json.loads(ask(OTHER_USER).stdout)) == {job.pid: "not_yours"}
    assert json.loads(ask(USER).stdout)["processesMatched"] == [job.pid]


def test_a_stream_goes_on_across_a_restart(machine):
    server = machine.serve()
    stream = machine.start("--json", "-i", "0.1")
    stream.stdout.readline()
    server.kill()
    server.wait()
    machine.list_process(pid := machine.job().pid)
    machine.serve()
    assert any(f'"pid":{pid}' in line for line in stream.stdout)


async def test_a_collector_of_another_protocol_is_passed_over_with_the_reason(machine):
    def greet(reader, writer):
        writer.write(protocol.encode_frame(protocol.Hello(protocol.PROTOCOL_VERSION + 1, "9")))
        writer.close()

    machine.socket.parent.mkdir()
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(await asyncio.start_unix_server(greet, machine.socket))
        result = await asyncio.to_thread(machine.run, "--once")
    assert (result.returncode, "speaks protocol 2" in result.stderr) == (0, True)


def test_the_systemd_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    unit = (ROOT / "deploy/gputop.service").read_text()
    assert "gputop serve" in unit
    (path := tmp_path / "gputop.service").write_text(
        unit.replace("/opt/gputop/bin/gputop", "/bin/sh")
    )
    result = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
