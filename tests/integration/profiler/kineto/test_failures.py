"""Why no trace came, against the stand-in client."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gputop.errors.failure import GputopError
from gputop.linux.process import ProcessHandle
from gputop.model.capture import (
    CaptureInfo,
    CaptureStage,
    CaptureTarget,
    Recipe,
)
from gputop.profiler.kineto.address import KinetoAddress, TraceRequest
from gputop.profiler.kineto.client import trace, tracking
from gputop.profiler.kineto.client.connection import RequestConnection, has_poll_server
from gputop.profiler.kineto.server import registry
from gputop.profiler.kineto.server.poll_server import PollServer
from tests.support import containers
from tests.support.kineto_jobs import error_of, start_fake_kineto, wait_for_polls

# the stand-in's fault, the iterations asked for, and the cause
FAULTS = [
    ("cancels", None, "kineto_cancelled"),
    ("late", None, "kineto_missed_start"),
    ("unwritable", None, "kineto_unwritable"),
    ("full", None, "kineto_unwritable"),
    ("deaf", None, "kineto_ignored"),
    ("deaf", 1, "kineto_not_stepping"),
    ("stalls", 1, "kineto_stalled"),
    ("late", 1, "kineto_never_stepped"),
    ("empty", None, "kineto_empty"),
    ("ends", None, "kineto_job_ended"),
    ("dies-slowly", None, "kineto_job_ended"),
    ("stalls", None, "kineto_cancelled"),  # its own profiler stays open
    ("silent", None, "kineto_not_polling"),
    ("late-once", None, None),
    ("empty-once", None, None),
    ("confined", None, None),
]


@pytest.fixture
def server(machine):
    server = PollServer(KinetoAddress(str(machine.polls)))
    yield server
    server.close()


def capture_items(job, cancelled=None, **recipe):
    recipe = Recipe(**{"wait_s": 2} | recipe)
    return trace.capture(
        CaptureTarget(job.pid), recipe, 10**7, None, None, cancelled or threading.Event()
    )


def failure_code(job, **recipe):
    try:
        assert isinstance([*capture_items(job, **recipe)][-1], CaptureInfo)
    except GputopError as error:
        return error.failure.code
    return None


def test_each_fault_has_its_failure_and_nothing_is_left(machine, server, monkeypatch):
    monkeypatch.setattr(tracking, "_IDLE_GRACE_S", 1.0)
    (traces := machine.folder / "traces").mkdir()
    env = {"KINETO_ONDEMAND_TRACE_DIR": traces}
    jobs = [start_fake_kineto(machine, env=env, fault=fault) for fault, _, _ in FAULTS]
    with ThreadPoolExecutor(len(jobs)) as pool:
        causes = pool.map(lambda job, row: failure_code(job, iterations=row[1]), jobs, FAULTS)
        assert list(causes) == [code for _, _, code in FAULTS]
    assert list(traces.iterdir()) == []
    stalled = jobs[[fault for fault, _, _ in FAULTS].index("stalls")]
    assert failure_code(stalled, wait_s=1) == "kineto_stalled"  # and not its own profiler


def test_a_request_that_is_withdrawn_is_never_delivered(machine, server):
    job, cancelled = start_fake_kineto(machine), threading.Event()
    job.order("profile")
    stages = capture_items(wait_for_polls(job), cancelled)
    assert next(stages) in (CaptureStage.POLLING, "held")
    assert failure_code(job) == "capture_running"
    cancelled.set()
    assert list(stages) == []
    assert machine.json("doctor", job.pid, status=1)["checks"][-2]["error"]["code"] == (
        "kineto_own_profiler"
    )
    job.order("unprofile")
    assert wait_for_polls(job).order("configs") == 0


def test_the_poll_during_import_gets_no_request(machine, monkeypatch):
    monkeypatch.setattr(registry, "_REPLY_TIMEOUT_S", 10)  # so that the first poll is answered
    job = start_fake_kineto(machine, interval=0.5)
    assert CaptureStage.WARMING in capture_items(job)
    assert job.order("first") > 1


def test_a_job_without_the_variable(machine):
    job = machine.job()
    assert error_of(machine, job, "--via", "kineto")["code"] == "kineto_off"
    job.finish()


def test_a_job_that_is_not_pytorch_keeps_the_agent_despite_the_variable(machine):
    job = machine.job(KINETO_USE_DAEMON="1")
    for order in ("context", "train"):
        job.order(order)
    assert machine.json("doctor", job.pid)["ok"]
    assert machine.json("capture", job.pid)["captures"][0]["via"] == "agent"


@pytest.mark.parametrize("name", ["pt_elastic", "pt_data_worker"])
def test_launchers_and_loaders_are_skipped_unless_insisted_on(machine, server, name):
    job = start_fake_kineto(machine, name=name)
    assert failure_code(job) == "kineto_no_model"
    assert machine.json("--once")["processes"] == []
    assert failure_code(job, via="kineto", iterations=1) is None


def test_a_forked_child_is_sent_to_its_parent(machine):
    job = start_fake_kineto(machine)
    error = error_of(machine, job.order("fork"))
    assert ("forked" in error["message"], f"capture {job.pid}" in error["fix"]) == (True, True)
    assert [p["pid"] for p in machine.json("--once")["processes"] if p["kineto"]] == [job.pid]


def test_another_network_namespace_is_named(machine):
    containers.need_root()
    job = start_fake_kineto(machine, ["unshare", "--net"], {"KINETO_IPC_SOCKET_DIR": None})
    assert "another network namespace" in error_of(machine, job)["message"]


@pytest.mark.parametrize("folder", ["/nowhere", "/tmp/a=b", "relative"])
def test_a_trace_folder_that_cannot_serve(machine, folder):
    assert (
        failure_code(start_fake_kineto(machine, env={"KINETO_ONDEMAND_TRACE_DIR": folder}))
        == "kineto_unwritable"
    )


def test_a_socket_file_that_another_gputop_removes_meanwhile_is_bound_again(machine, monkeypatch):
    job, bind, removed = ProcessHandle(start_fake_kineto(machine).pid), socket.socket.bind, []

    def bind_and_lose_once(self, path):
        bind(self, path)
        if not removed:
            removed.append(os.unlink(path))

    monkeypatch.setattr(socket.socket, "bind", bind_and_lose_once)
    address = KinetoAddress(str(machine.polls))
    with closing(RequestConnection(job, address, TraceRequest([job.pid], 0, ""))) as connection:
        connection.open()
        assert (len(removed), has_poll_server(job, address)) == (1, True)


def test_a_real_dynolog_is_left_alone_and_followed_when_it_goes(machine):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as dynolog:
        dynolog.bind(str(machine.polls / "dynolog"))
        job, server = start_fake_kineto(machine), machine.serve()
        assert "left it alone" in server.stderr.readline()
        assert error_of(machine, job)["code"] == "kineto_name_taken"
        checks = machine.json("doctor", job.pid, status=1)["checks"]
        assert [c["error"]["code"] for c in checks if c["status"] == "failed"] == [
            "kineto_name_taken"
        ]
        assert dynolog.recv(100)[8:11] == b"req"
    assert "answering PyTorch" in server.stderr.readline()
    assert wait_for_polls(job).order("configs") == 0


def test_a_trace_past_the_limit_is_refused(machine, monkeypatch):
    monkeypatch.setattr(trace, "MAX_KINETO_TRACE_BYTES", 10)
    assert failure_code(start_fake_kineto(machine), iterations=1) == "trace_too_large"
