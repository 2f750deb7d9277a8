"""The port, and the flag that opens it."""

import asyncio
import gzip
import json
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from gputop.cli.arguments import parse_arguments
from gputop.errors.failure import GputopError
from gputop.service.exporter import cache, http
from tests.fakes.machine import wait_for
from tests.support.scraping import exporting, fetch, free_port, scrape


@pytest.mark.parametrize(
    ("text", "address"),
    [(":9400", ("", 9400)), ("node-1.lab:80", ("node-1.lab", 80)), ("[::1]:1", ("::1", 1))],
)
def test_an_address(text, address):
    assert parse_arguments(["serve", "--prometheus", text]).prometheus == address


@pytest.mark.parametrize(
    ("words", "said"),
    [
        *((text, "is not HOST:PORT") for text in ("9400", "::1:9400", "[]:1", "http://a:1")),
        *((text, "is not a port") for text in ("a:", ":0", ":65536", ":http")),
        (":9400 --stdio", "does not go with --stdio"),
    ],
)
def test_an_address_that_is_refused(capsys, words, said):
    with pytest.raises(SystemExit):
        parse_arguments(["serve", "--prometheus", *words.split()])
    assert said in capsys.readouterr().err


async def refusal(*address, **options):
    with pytest.raises(GputopError) as caught:
        async with exporting(*address, **options):
            pass
    assert caught.value.failure.code == "port_unusable"
    return f"{caught.value.failure.message} {caught.value.failure.fix}"


async def test_a_port_that_cannot_be_had_says_why(node):
    assert "in use. Stop what has that port" in await refusal("127.0.0.1", node.port)
    assert "is not this host. Give --prometheus" in await refusal("192.0.2.1", 9400)
    assert "has no address" in await refusal("a..b", 9400)


@pytest.mark.parametrize("host", ["", "127.0.0.1"])
async def test_gputop_will_not_read_its_own_page_as_dcgms(host):
    port = free_port()
    assert "--dcgm another" in await refusal(host, port, dcgm=f"http://localhost:{port}/metrics")
    async with exporting("127.0.0.1", port, dcgm=f"http://127.0.0.2:{port}") as node:
        assert "DCGM_FI_DEV_GPU_UTIL" in (await node.tick()).names


async def test_only_metrics_are_served(node):
    page = (await node.tick()).text.encode()

    async def ask(*request, **headers):
        return await asyncio.to_thread(fetch, node.port, *request, **headers)

    for target, method, status in (
        ("/", "GET", 404),
        ("/metrics/../capture", "GET", 404),
        ("/metrics", "POST", 405),
        ("/metrics?names=pids", "GET", 400),
    ):
        response, body = await ask(target, method)
        assert (response.status, len(body.splitlines())) == (status, 1)
    response, _ = await ask("/metrics", "HEAD")
    assert int(response.headers["Content-Length"]) == len(page)
    assert gzip.decompress((await ask(**{"Accept-Encoding": "br, gzip"}))[1]) == page
    assert (await ask(**{"Accept-Encoding": "gzip;q=0"}))[1] == page
    for request in (b"\x16\x03\xff\r\n\r\n", b"GET /" + b"a" * http.MAX_REQUEST_BYTES * 2):
        reader, writer = await asyncio.open_connection("127.0.0.1", node.port)
        writer.write(request)
        assert await reader.readline() == b"HTTP/1.1 400 Bad Request\r\n"
        writer.close()


async def test_scrapes_take_no_sample_and_share_one_page(node, monkeypatch):
    made, render = [], cache.format_metrics
    monkeypatch.setattr(cache, "format_metrics", lambda series: made.append(1) or render(series))
    monkeypatch.setattr(node.sampler, "fresh_snapshot", None)
    await node.tick()
    replies = await asyncio.gather(*(asyncio.to_thread(fetch, node.port) for _ in range(20)))
    assert (len({body for _, body in replies}), node.samples, len(made)) == (1, 1, 1)


async def test_silent_clients_make_room(node):
    count = http.MAX_CLIENTS + 20
    clients = [await asyncio.open_connection("127.0.0.1", node.port) for _ in range(count)]
    assert "gputop_gpu_power_watts" in (await node.tick()).names
    assert [reader.at_eof() for reader, _ in clients] == [True] * 21 + [False] * (count - 21)
    for _, writer in clients:
        writer.close()


async def test_a_client_that_does_not_read_or_write_is_dropped(node, monkeypatch):
    size = 32 << 20  # more than the kernel holds
    monkeypatch.setattr(node.cache, "render", lambda *_: bytes(size))
    assert len((await asyncio.to_thread(fetch, node.port))[1]) == size
    monkeypatch.setattr(http, "REQUEST_TIMEOUT_S", 0.2)
    with ExitStack() as stack:
        deaf, mute = (
            stack.enter_context(socket.create_connection(("127.0.0.1", node.port), 20))
            for _ in range(2)
        )
        deaf.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        assert await asyncio.to_thread(mute.recv, 1) == b""
        with deaf.makefile("rb") as rest:
            assert len(await asyncio.to_thread(rest.read)) < size


def test_the_library_loads_only_with_the_flag():
    code = "import sys, gputop.cli.commands.serve.main; print('prometheus_client' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_command_from_the_driver_to_the_page(machine):
    port, job = free_port(), machine.job(SLURM_JOB_ID="81234")
    machine.environment["NODE_NAME"] = "node7"
    server = machine.serve("--prometheus", f"127.0.0.1:{port}", "-i", "0.1")
    wait_for(lambda: scrape(port).values("gputop_job_gpu_memory_bytes", name=81234) == [3 << 30])
    assert len(scrape(port).find("DCGM_FI_DEV_GPU_TEMP", Hostname="node7")) == 2
    second = ("--socket", machine.folder / "s", "--prometheus", f"127.0.0.1:{port}")
    assert (
        "--prometheus" in json.loads(machine.run("--json", "serve", *second).stdout)["error"]["fix"]
    )
    machine.set("xid", 79, gpu=1, item=0)
    wait_for(lambda: scrape(port).values("DCGM_FI_DEV_XID_ERRORS") == [0, 79])
    machine.set("hang", 1, gpu=1)
    wait_for(lambda: scrape(port).values("gputop_gpu_failed") == [0, 1])
    page = scrape(port)
    assert [s.labels["gpu"] for s in page.find("gputop_gpu_power_watts")] == ["0"]
    assert page.values("gputop_gpu_xid_errors_total", gpu=1, severity="error") == [1]
    with socket.create_connection(("127.0.0.1", port)):
        server.terminate()
        assert (server.communicate(timeout=20), server.returncode) == (("", ""), 0)
    job.finish()
