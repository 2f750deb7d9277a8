"""A collector that is stopped, and a client that is."""

import asyncio
import json
import os
import signal
import socket
import sys
import threading
import time

import pytest

import gputop
from gputop.base.units import SECOND
from gputop.cli.arguments import parse_arguments
from gputop.cli.commands import doctor
from gputop.errors.failure import GputopError
from gputop.model.capture import CaptureStage, CaptureTarget
from gputop.model.gpu import Gpu
from gputop.service import protocol
from gputop.service.client import connect, connection, watchdog
from gputop.sources import local
from gputop.sources.reading import GpuReading
from gputop.sources.timed_call import WorkerThread
from tests.fakes.machine import wait_for
from tests.integration.tui.driver import open_app

QUICK = {"TICK_S": 0.05, "PING_S": 0.1, "STALE_S": 0.4, "TIMEOUT_S": 0.6}
QUICK_GPUTOP = [
    sys.executable,
    "-c",
    "import sys; from gputop.service.client import watchdog; from gputop.cli.main import main; "
    f"vars(watchdog).update({QUICK}); sys.exit(main())",
]


@pytest.fixture
def hurry(monkeypatch):
    """Shortens the timeouts: not sooner than needed, since a busy host would run into them."""

    def shorten():
        for name, seconds in QUICK.items():
            monkeypatch.setattr(watchdog, name, seconds)
        monkeypatch.setattr(connection, "_HELLO_TIMEOUT_S", 0.4)

    for name in ("TICK_S", "PING_S"):
        monkeypatch.setattr(watchdog, name, QUICK[name])
    return shorten


@pytest.fixture
def stop(hurry):
    def suspend(process):
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED)
        hurry()

    return suspend


async def failure_of(awaitable):
    with pytest.raises(GputopError) as raised:
        await awaitable
    return raised.value.failure


async def test_the_screen_says_stale_and_recovers_at_any_interval(machine, stop):
    server = machine.serve()
    async with open_app(socket=machine.socket, interval_s=3600) as user:
        await user.sees("643")
        stop(server)
        await user.sees(f"kill -CONT {server.pid}", "STALE", without=["643", "RAM"])
        server.send_signal(signal.SIGCONT)
        await user.sees("643", without=["STALE"])


def test_streams_say_stale_and_go_on_and_their_recording_replays(machine, stop):
    server = machine.serve()
    forms = {"json": ["--json"], "csv": ["--csv"], "text": ["-n", "9999"]}

    def written(form, suffix):
        return (machine.folder / f"{form}.{suffix}").read_text()

    def all_last_said(words):
        return all(written(form, "err").endswith(words) for form in forms)

    def whole_lines():
        return written("json", "out").split("\n")[:-1]

    for form, flags in forms.items():
        with (
            (machine.folder / f"{form}.out").open("w") as out,
            (machine.folder / f"{form}.err").open("w") as err,
        ):
            machine.start(*flags, "-i", "0.1", program=QUICK_GPUTOP, stdout=out, stderr=err)
    wait_for(lambda: all("Stand-in" in written(form, "out") for form in forms))
    stop(server)
    wait_for(lambda: all_last_said(f"kill -CONT {server.pid}\n"))
    wait_for(lambda: json.loads(whole_lines()[-1])["error"])
    count = len(whole_lines())
    server.send_signal(signal.SIGCONT)
    wait_for(lambda: all_last_said("sending data again.\n") and len(whole_lines()) > count)
    assert "figures are stale" in written("csv", "err")
    lines = whole_lines()[: count + 1]
    before, stale, after = map(json.loads, lines[-3:])
    assert (stale["error"]["code"], stale["gpus"]) == ("collector_silent", [])
    assert (stale["host"], len(after["gpus"])) == (before["host"], 2)
    assert before["monotonic_s"] < stale["monotonic_s"]

    (machine.folder / "saved").write_text("\n".join(lines))
    replayed = machine.run("--replay", "saved", "--json")
    assert (replayed.returncode, len(replayed.stdout.splitlines())) == (0, len(lines))


async def test_what_was_given_up_is_not_done_once_the_collector_resumes(machine, stop):
    server, job = machine.serve(), machine.running()
    async with connect(machine.socket) as client:
        client.subscribe(0.1)
        while not (rows := [p for p in (await client.snapshot()).processes if p.pid == job.pid]):
            pass
        results = await client.capture(
            [CaptureTarget(job.pid)],
            60 * SECOND,
            lambda _, stage: stage == CaptureStage.RECORDING and stop(server),
        )
        assert results[job.pid].code == "collector_silent"
        for request in (client.signal(rows[0], "KILL"), client.history(), client.snapshot()):
            assert (await failure_of(request)).code == "collector_silent"
        server.send_signal(signal.SIGCONT)
        assert (await client.snapshot(60)).gpus
        while job.order("subscribed"):
            await asyncio.sleep(0.02)
    job.finish()


def test_the_api_and_doctor_name_a_stopped_collector(machine, monkeypatch, capsys, stop):
    server = machine.serve()
    watching = gputop.watch(0.1, window_s=0, socket=machine.socket)
    assert next(watching).gpus
    stop(server)
    for call in (lambda: list(watching), lambda: gputop.snapshot(socket=machine.socket)):
        with pytest.raises(GputopError) as raised:
            call()
        assert raised.value.failure.code == "collector_silent"
        assert raised.value.failure.fix.endswith(f"kill -CONT {server.pid}")
    monkeypatch.setenv("GPUTOP_RUNTIME_DIR", str(machine.socket.parent))
    doctor.run(parse_arguments(["doctor", "--json"]))
    (check,) = (
        c for c in json.loads(capsys.readouterr().out)["checks"] if c["name"] == "collector"
    )
    assert (check["status"], check["error"]["code"]) == ("warning", "collector_silent")


async def test_a_full_queue_of_connections_is_a_collector_that_does_not_answer(machine):
    path = machine.folder / "full"
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as waiting:
        server.bind(str(path))
        server.listen(0)
        waiting.connect(str(path))
        assert (await failure_of(connect(path).__aenter__())).code == "collector_silent"


async def test_neither_a_long_interval_nor_our_own_suspension_is_silence(
    machine, hurry, monkeypatch
):
    machine.serve()
    async with connect(machine.socket) as client:
        client.subscribe(3.5)
        await client.snapshot()
        monkeypatch.setattr(watchdog, "STALE_S", 1.5)
        warnings = []
        waiting = asyncio.create_task(client.snapshot_or_warn(warnings.append))
        await asyncio.sleep(0)
        time.sleep(1.6)  # holds up the whole loop, as Ctrl-Z would
        assert ((await waiting).error, warnings) == (None, [])


async def test_a_collector_that_answers_but_never_samples_is_stale(machine, monkeypatch, hurry):
    hurry()
    monkeypatch.setattr(watchdog, "MAX_SAMPLE_DELAY_S", 0.1)
    pings = []

    async def serve(reader, writer):
        writer.write(protocol.encode_frame(protocol.make_hello()))
        while await reader.read(1 << 10):
            pings.append(writer.write(protocol.encode_frame(protocol.Answer(0))))
        writer.close()

    path = machine.folder / "idle"
    async with await asyncio.start_unix_server(serve, path), connect(path) as client:
        client.subscribe(0.1)
        assert (await failure_of(client.snapshot())).code == "collector_silent"
    assert len(pings) > 2


async def test_a_read_that_was_stopped_with_the_collector_is_no_failed_gpu(monkeypatch):
    monkeypatch.setattr(local, "_RETRY_TIMEOUT_S", 20)
    resumed = threading.Event()

    class Card:
        def read(self):
            resumed.wait()
            return GpuReading(Gpu(0), ())

        def failed(self, cause):
            return GpuReading(Gpu(0, error=cause), None)

    thread = WorkerThread("test")
    watched = local._TimedGpuReader(Card(), thread)
    watched.timed_call.start(watched.gpu.read)
    watched.timed_call._pending.started_at -= 60
    asyncio.get_running_loop().call_later(0.02, resumed.set)
    assert (await watched.read()).gpu.error is None
    thread.close()
