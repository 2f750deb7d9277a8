"""Who answers a job's polls, where, and for how long."""

import array
import os
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

import gputop
from gputop.errors.failure import GputopError
from gputop.linux.procfs import read_environment
from gputop.profiler.kineto.address import KinetoAddress
from gputop.profiler.kineto.server import sidecar, wire
from gputop.profiler.kineto.server.poll_server import PollServer
from gputop.profiler.kineto.server.poll_socket import PollSocket, Sender
from tests.fakes.machine import FAKES, GPUTOP, wait_for
from tests.support import containers
from tests.support.kineto_jobs import (
    Dyno,
    datagram,
    error_of,
    events_in,
    make_fake_pytorch,
    problems,
    run_capture,
    start_fake_kineto,
    wait_for_polls,
)

STAND_IN = [sys.executable, "-S", str(FAKES / "kineto.py")]


def test_a_private_collector_holds_the_name_only_for_a_capture(machine):
    job = start_fake_kineto(machine)
    machine.list_process(job.pid)
    assert "[Kineto]" in machine.run("--once").stdout
    assert job.order("answered") == 0
    capture = run_capture(machine, job, "-d", "20ms", "--stacks")
    (operator,) = events_in(capture["file"], "cpu_op")
    assert {key for key in operator["args"]["config"] if "PROFILE" in key} == {
        "PROFILE_START_TIME",
        "PROFILE_WITH_STACK",
    }
    assert (capture["report"]["kernel_count"], capture["report"]["devices"][0]["gpu"]) == (1, 1)
    assert [path.name[:16] for path in machine.polls.iterdir()] == ["dynoconfigclient"]


def test_the_abstract_name(machine):
    containers.need_root()
    job = start_fake_kineto(machine, ["unshare", "--net"], {"KINETO_IPC_SOCKET_DIR": None})
    beside = ["nsenter", f"--net=/proc/{job.pid}/ns/net", *GPUTOP]
    del machine.environment["KINETO_IPC_SOCKET_DIR"]
    assert run_capture(machine, job, "--iterations", 1, program=beside)["via"] == "kineto"
    assert b"@dynolog@" not in Path(f"/proc/{job.pid}/net/unix").read_bytes()
    machine.start("serve", program=beside)
    assert (
        run_capture(machine, wait_for_polls(job), "--iterations", 1, program=beside)["via"]
        == "kineto"
    )


def test_ranks_start_together_though_they_poll_apart(machine):
    machine.serve()
    # The server rounds the time between polls to seconds, so keep both far below a half.
    jobs = [wait_for_polls(start_fake_kineto(machine, interval=each)) for each in (0.07, 0.16)]
    captures = machine.json("capture", *(job.pid for job in jobs))["captures"]
    configs = [events_in(each["file"], "cpu_op")[0]["args"]["config"] for each in captures]
    assert configs[0]["PROFILE_START_TIME"] == configs[1]["PROFILE_START_TIME"]


def test_the_file_is_found_inside_a_container(machine):
    containers.need_root()
    machine.serve()
    (private := machine.folder / "private").mkdir()
    job = start_fake_kineto(
        machine, containers.in_container(private), {"KINETO_ONDEMAND_TRACE_DIR": private}
    )
    pid = containers.inner_pid(wait_for_polls(job).pid)
    assert wait_for(lambda: [p["pid"] for p in machine.json("--once")["processes"]]) == [pid]
    (operator,) = events_in(run_capture(machine, pid, "--iterations", 1)["file"], "cpu_op")
    assert operator["args"]["config"]["ACTIVITIES_LOG_FILE"].startswith(f"{private}/")
    assert operator["pid"] == 1


def test_a_folder_spelt_otherwise_gets_no_reply_that_would_abort_the_job(machine):
    machine.serve()
    job = start_fake_kineto(machine, env={"KINETO_IPC_SOCKET_DIR": f"{machine.polls}/"})
    assert error_of(machine, job, "--wait", 1)["code"] == "kineto_not_polling"
    job.finish()


def test_serve_says_when_it_cannot_answer(machine):
    machine.polls.rmdir()
    assert problems(Dyno(machine).trace()) == {None: "kineto_no_socket"}


def test_run_keeps_a_collector_for_as_long_as_the_job_lives(machine):
    (own := machine.folder / "own.conf").write_text("VERBOSE_LOG_LEVEL=1")
    command = [*STAND_IN, f"library={make_fake_pytorch(machine, '2.14.1')}"]
    job = machine.program([*GPUTOP, "run", "--kineto", "--", *command], KINETO_CONFIG=str(own))
    given = read_environment(Path(f"/proc/{job.pid}"))
    folder = Path(given["KINETO_IPC_SOCKET_DIR"])
    assert (given["KINETO_USE_DAEMON"], folder.stat().st_mode & 0o777) == ("1", 0o700)
    assert given["CUDA_INJECTION64_PATH"].endswith("libgputop_agent.so")  # for an old PyTorch
    assert Path(given["KINETO_CONFIG"]).read_text().split() == [
        "VERBOSE_LOG_LEVEL=1",
        "ON_DEMAND_CONFIG_UPDATE_INTERVAL_SECS=1",
    ]
    assert psutil.Process(job.pid).children() == []
    (sidecar_process,) = (
        p for p in psutil.process_iter(["cmdline"]) if str(folder) in (p.info["cmdline"] or ())
    )
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        sidecar_process.send_signal(number)
    assert gputop.capture(
        wait_for_polls(job).pid, recipe=gputop.Recipe(iterations=1)
    ).report.operators
    job.finish()
    wait_for(lambda: not folder.exists())


def test_run_keeps_it_for_a_job_that_its_launcher_leaves_behind(machine):
    launcher = ["sh", "-c", 'exec 3<&0; (sleep 1.5; exec "$@" <&3) &', "sh", *STAND_IN]
    job = machine.program([*GPUTOP, "run", "--kineto", "--", *launcher])
    assert job.process.wait() == 0
    wait_for_polls(job).finish()


def test_run_passes_on_the_status_and_holds_no_pipe(machine):
    result = machine.run("run", "--kineto", "--", "sh", "-c", "echo out; exit 7")
    assert (result.returncode, result.stdout, result.stderr) == (7, "out\n", "")


def test_a_job_is_not_started_without_its_collector(monkeypatch):
    monkeypatch.setattr(sys, "executable", os.devnull)
    with pytest.raises(GputopError) as raised:
        sidecar.start_sidecar({})
    assert raised.value.failure.code == "kineto_no_keeper"


def test_a_host_with_no_gpu_lists_its_pytorch_job_and_captures_it_unnamed(machine):
    machine.set("init", 9)
    job = start_fake_kineto(machine)
    snapshot = machine.json("--once")
    assert (snapshot["gpus"], [p["pid"] for p in snapshot["processes"]]) == ([], [job.pid])
    assert machine.json("capture", "--iterations", 1)["captures"][0]["pid"] == job.pid


def test_bad_datagrams_cost_only_their_sender(machine):
    address = KinetoAddress(str(machine.polls))
    server, job = PollServer(address), wait_for_polls(start_fake_kineto(machine))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.connect(address.poll_socket)
        sender.send(datagram())  # with no address to reply to
        sender.bind(f"{address.folder}/dynoconfigclient-odd")
        before = len(os.listdir("/proc/self/fd"))
        for bad in (b"", b"x" * 60_000, datagram(pids=()), datagram(name=b"\xff" * 32)):
            sender.send(bad)
        sender.sendmsg([b"x"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [0, 1]))])
        for _ in range(600):  # and it reads none of the replies
            sender.send(datagram(pids=(), name=b"ctxt"))
        wait_for_polls(job)
        assert len(os.listdir("/proc/self/fd")) <= before + 1  # one is open during a reply
        assert wire.encode_registration_reply() in (sender.recv(100), sender.recv(100))
    assert job.pid in [poller.pid for poller in server.registry.pollers()]
    server.close()


def test_no_reply_follows_a_link(machine):
    with PollSocket() as ours, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as other:
        other.bind(path := str(machine.folder / "other"))
        os.symlink(path, link := str(machine.folder / "link"))
        sent = [ours.reply(Sender(each, 1, os.geteuid(), 0), b"x") for each in (link, path)]
    assert sent == [False, True]
