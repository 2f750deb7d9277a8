"""`gputop serve` on a real socket."""

import asyncio
import os
import signal
import socket
import stat
import struct

import msgspec
import pytest

from gputop.errors.codes import FAILURES
from gputop.errors.failure import GputopError
from gputop.model.capture import CaptureStage, CaptureTarget
from gputop.model.trace import Trace
from gputop.service import protocol
from gputop.service.client import connect

SECOND = 10**9


def test_the_socket_is_private_and_goes_with_the_collector(machine):
    server = machine.serve("--private")
    assert stat.S_IMODE(machine.socket.stat().st_mode) == 0o600
    assert stat.S_IMODE(machine.socket.parent.stat().st_mode) == 0o700
    server.terminate()
    assert server.wait(20) == 0
    assert not machine.socket.exists()
    assert server.stderr.read() == ""


def test_gputop_uses_a_running_collector_and_else_its_own(machine):
    server = machine.serve()
    machine.json("--once", "--socket", machine.socket)
    (machine.folder / "lib/libnvidia-ml.so.1").rename(machine.folder / "hidden")
    assert len(machine.json("--once")["gpus"]) == 2
    server.kill()
    server.wait()
    assert machine.json("--once", "--socket", machine.socket, status=1)["error"]["code"] == (
        "no_collector"
    )
    machine.install_driver("nvml")
    assert len(machine.json("--once")["gpus"]) == 2


def test_a_second_collector_is_refused_and_a_stale_socket_is_replaced(machine):
    server = machine.serve()
    second = machine.run("serve")
    assert second.returncode == 1
    assert "already running" in second.stderr
    assert FAILURES["socket_unusable"][1] in second.stderr
    server.kill()
    server.wait()
    machine.serve()
    assert machine.json("--once", "--socket", machine.socket)["gpus"]


def test_a_file_at_the_sockets_path_is_kept(machine):
    (machine.folder / "notes").write_text("mine")
    assert machine.run("serve", "--socket", "notes").returncode == 1
    assert (machine.folder / "notes").read_text() == "mine"


def test_a_folder_that_others_can_change_is_refused(machine):
    machine.socket.parent.mkdir()
    machine.socket.parent.chmod(0o777)
    result = machine.run("serve")
    assert result.returncode == 1
    assert "open to another user" in result.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to be another user")
async def test_another_user_is_refused_at_both_ends(machine):
    machine.serve("--private")
    for path in (machine.folder, machine.socket.parent, machine.socket):
        path.chmod(0o777)
    with socket.socket(socket.AF_UNIX) as stranger, socket.socket(socket.AF_UNIX) as impostor:
        os.seteuid(65534)
        try:
            stranger.connect(str(machine.socket))
            impostor.bind(str(machine.folder / "theirs"))
            impostor.listen()
        finally:
            os.seteuid(0)
        assert stranger.recv(100) == b""
        with pytest.raises(GputopError) as raised:
            async with connect(machine.folder / "theirs"):
                pass
    assert raised.value.failure.code == "untrusted_socket"


def test_a_hung_gpu_does_not_hold_up_the_collectors_exit(machine):
    machine.set("hang", 1)
    server = machine.serve()
    assert machine.json("--once")["gpus"][0]["error"]
    server.send_signal(signal.SIGINT)
    assert server.wait(20) == 0


async def test_many_clients_each_get_samples(machine):
    machine.serve()

    async def follow():
        async with connect(machine.socket) as client:
            client.subscribe(0.1)
            return [(await client.snapshot()).time for _ in range(3)]

    for times in await asyncio.gather(*(follow() for _ in range(50))):
        assert times == sorted(set(times))


@pytest.mark.parametrize(
    "message",
    [
        struct.pack(">I", 2**31),
        struct.pack(">I", 3) + b"\xc1\xc1\xc1",
        protocol.encode_frame(protocol.Hello(1, "")),
        protocol.encode_frame(protocol.Subscribe(0)),
        protocol.encode_frame(protocol.Subscribe(float("nan"))),
        protocol.encode_frame(protocol.StartCapture(1, [], SECOND)),
        protocol.encode_frame(protocol.StartCapture(1, [CaptureTarget(2**22 + 1)], 61 * SECOND)),
        protocol.encode_frame(protocol.StartLive(1, [CaptureTarget(2**22 + 1)], SECOND)),
    ],
)
async def test_a_bad_request_costs_only_its_sender(machine, message):
    machine.serve()
    reader, writer = await asyncio.open_unix_connection(machine.socket)
    writer.write(message)
    assert (await protocol.read_reply(reader)).protocol == protocol.PROTOCOL_VERSION
    assert (await protocol.read_reply(reader)).error.code == "bad_request"
    writer.close()
    assert machine.json("--once", "--socket", machine.socket)["gpus"]


async def test_a_capture_streams_over_the_socket_and_can_be_cancelled(machine):
    machine.serve()
    job = machine.job()
    recording = asyncio.Event()

    def on_stage(pid, stage):
        if stage == CaptureStage.RECORDING:
            job.order("burst 40000")
            if recording.is_set():
                job.finish()  # which ends the second window
            recording.set()

    async with connect(machine.socket) as client, connect(machine.socket) as other:
        client.subscribe(1)
        await client.snapshot()
        long = asyncio.create_task(client.capture([CaptureTarget(job.pid)], 60 * SECOND, on_stage))
        await recording.wait()
        assert (await other.capture([CaptureTarget(job.pid)], SECOND))[
            job.pid
        ].code == "capture_running"
        long.cancel()
        while job.order("subscribed"):
            await asyncio.sleep(0.05)
        while True:  # the agent is let go before the collector has wound its capture up
            outcomes = await other.capture([CaptureTarget(job.pid)], 60 * SECOND, on_stage)
            if getattr(captured := outcomes[job.pid], "code", None) != "capture_running":
                break
    assert len(captured.chunks) > 1
    assert len(Trace.from_chunks(captured.info, captured.chunks)) == 40000
    assert (captured.info.devices[0].gpu, captured.info.devices[0].name) == (1, "NVIDIA Stand-in")


async def test_a_collector_that_dies_in_a_capture_is_reported(machine):
    server, job = machine.serve(), machine.job()
    async with connect(machine.socket) as client:
        results = await client.capture(
            [CaptureTarget(job.pid)],
            60 * SECOND,
            lambda _, stage: stage == CaptureStage.RECORDING and server.kill(),
        )
        assert results[job.pid].code == "collector_lost"
        with pytest.raises(GputopError):
            await client.snapshot()
    job.finish()


@pytest.mark.parametrize(
    ("difference", "words"),
    [
        ({"protocol": 2}, "protocol 2"),
        ({"version": "9"}, "gputop 9"),
        ({"features": ("api", "live", "history", "control", "kineto")}, "another build"),
    ],
)
async def test_a_collector_with_another_greeting_is_refused(machine, difference, words):
    def greet(reader, writer):
        hello = msgspec.structs.replace(protocol.make_hello(), **difference)
        writer.write(protocol.encode_frame(hello))
        writer.close()

    async with await asyncio.start_unix_server(greet, machine.folder / "other"):
        with pytest.raises(GputopError, match=words) as raised:
            async with connect(machine.folder / "other"):
                pass
    assert raised.value.failure.code == "protocol_mismatch"
    assert "Restart gputop serve" in raised.value.failure.fix


def test_a_program_that_knows_only_the_documented_messages(machine):
    machine.serve()
    with socket.socket(socket.AF_UNIX) as raw:
        raw.connect(str(machine.socket))
        body = msgspec.msgpack.encode({"type": "subscribe", "interval_s": 1, "later_key": 0})
        raw.sendall(struct.pack(">I", len(body)) + body)
        with raw.makefile("rb") as stream:
            hello, sample = (
                msgspec.msgpack.decode(stream.read(struct.unpack(">I", stream.read(4))[0]))
                for _ in range(2)
            )
    assert (hello["type"], hello["protocol"]) == ("hello", 1)
    assert (sample["type"], sample["snapshot"]["gpus"][0]["power_w"]) == ("sample", 643.4)


async def test_the_demo_has_no_capture_of_another_process():
    async with connect(demo=True) as client:
        assert (await client.capture([CaptureTarget(1)], SECOND))[1].code == "not_recorded"
