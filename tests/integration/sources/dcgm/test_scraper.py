"""DCGM's metrics, scraped from dcgm-exporter."""

import http.server
import socket
import threading

import pytest

from gputop.sources.dcgm import notes, scraper
from gputop.sources.dcgm.fallback import open_reader
from gputop.sources.dcgm.fields import DCGM_FIELDS, DcgmReading
from tests.fakes.dcgm import METRICS, uuid
from tests.fakes.machine import ROOT
from tests.support.dcgm_gpus import BOTH, NOW, A, B


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        page = self.server.page.encode()
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", len(page) + self.server.cut)
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *_):
        pass


def line(name, value, gpu=A, labels=""):
    return f'DCGM_FI_{name}{{gpu="5",UUID="{gpu}",modelName="A, {{B}}"{labels}}} {value}\n'


@pytest.fixture
def server():
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.cut = [], 200, 0
        server.page = line("PROF_SM_ACTIVE", "0.500000")
        server.address = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.address}"
        server.handle_error = lambda *_: None  # a client may hang up on a long page
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("spell", [lambda f: f.name, lambda f: f.name_since_4_6 or f.name])
def test_an_exporter_gives_every_metric(server, spell):
    server.page = "# TYPE DCGM_FI_PROF_PCIE_TX_BYTES counter\n"
    for field in DCGM_FIELDS:
        value = METRICS[field.key] / (100 if field.is_ratio else 1)
        server.page += line(f"PROF_{spell(field)}", value) + line(f"PROF_{spell(field)}", 0, B)
    reader = open_reader(server.url)
    reading = reader.read([A])
    assert (reader.name, reading) == ("dcgm-exporter", DcgmReading({(A, None): METRICS}, {}))
    assert type(reading.metrics[A, None]["pcie_tx_bytes_per_s"]) is int
    assert server.requests == [("/metrics", None)]


def test_an_exporters_odd_lines(server):
    server.page = (
        line("PROF_SM_ACTIVE", "NaN")
        + line("PROF_SM_OCCUPANCY", 2**47)
        + line("PROF_PCIE_TX_BYTES", 0x7FFFFFFFFFFFFFF2)
        + line("PROF_PCIE_RX_BYTES", "9" * 400)
        + line("PROF_PCIE_TX_BYTES_TOTAL", 5)
        + line("PROF_PIPE_FP16_ACTIVE", "ERROR - FAILED")
        + line("PROF_PIPE_FP32_ACTIVE", f"0.5 {(NOW - 600) * 1000}")
        + 'DCGM_FI_PROF_PIPE_FP64_ACTIVE{UUID="\n'
        + line("PROF_PIPE_TENSOR_ACTIVE", 0.25)
        + f'dcgm_fi_prof_dram_active{{gpu="0",uuid="{A}"}} 0.125\n'
        + line("PROF_SM_ACTIVE", 0.75, B, ',GPU_I_PROFILE="1g.5gb",GPU_I_ID="13"')
    )
    reading = open_reader(server.url).read([*BOTH, uuid(2)])
    assert reading.metrics == {
        (A, None): {"tensor_active_pct": 25.0, "dram_active_pct": 12.5},
        (B, 13): {"sm_active_pct": 75.0},
    }
    assert "no valid SM_ACTIVE, SM_OCCUPANCY," in reading.notes[A]
    assert "counters file" in reading.notes[A]
    assert "exporter of this host" in reading.notes[uuid(2)]


def test_bug_27_an_exporters_zeros_on_a_busy_gpu_are_stale(server):
    server.page = ""
    for gpu, active in ((A, 0), (B, 0.99)):
        server.page += line("DEV_GPU_UTIL", 100, gpu) + line("PROF_GR_ENGINE_ACTIVE", active, gpu)
        server.page += line("PROF_PIPE_TENSOR_ACTIVE", 0, gpu)
    reading = open_reader(server.url).read(BOTH)
    assert reading.metrics == {(B, None): {"tensor_active_pct": 0.0}}
    assert "Xid" in reading.notes[A]


def test_an_exporter_is_scraped_seldom_and_outlived(server, clock):
    source = open_reader(server.url)
    for clock.s in range(100, 110):
        assert source.read([A]).metrics == {(A, None): {"sm_active_pct": 50.0}}
    assert len(server.requests) == 2
    server.status = 503
    for clock.s in range(110, 145):
        assert source.read([A]).metrics == {}
    assert len(server.requests) == 5
    server.status, clock.s = 200, 145
    assert source.read([A]).metrics == {(A, None): {"sm_active_pct": 50.0}}


@pytest.mark.parametrize(
    ("setting", "value", "words"),
    [
        ("status", 302, "HTTP status 302"),
        ("status", 401, "HTTP status 401"),
        ("status", 7, "no valid HTTP answer"),
        ("page", "<html>", "no GPU metrics"),
        pytest.param("page", "#" * (9 << 20), "larger than 8 MiB", id="huge"),
        ("cut", 3, "cut short"),
    ],
)
def test_a_bad_answer_is_named_without_the_password(server, monkeypatch, setting, value, words):
    # Through a proxy, the request would arrive with the whole URL as its path.
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    setattr(server, setting, value)
    reading = open_reader(f"http://user:s%40cret@{server.address}/m?token=t0ken").read([A])
    assert (
        reading.metrics == {} and words in reading.notes[A] and server.address in reading.notes[A]
    )
    assert not any(word in reading.notes[A] for word in ("user", "cret", "t0ken"))
    assert server.requests == [("/m?token=t0ken", "Basic dXNlcjpzQGNyZXQ=")]


def test_https_is_not_spoken_in_the_clear(server):
    assert "SSL" in open_reader(f"https://{server.address}").read([A]).notes[A]
    assert server.requests == []


@pytest.mark.parametrize(("listens", "words"), [(False, "refused"), (True, "takes more than")])
def test_an_exporter_that_is_down_or_silent(monkeypatch, listens, words):
    monkeypatch.setattr(scraper, "_TIMEOUT_S", 0.02 if listens else 3)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        if listens:
            own.listen()
        assert words in open_reader(f"http://127.0.0.1:{own.getsockname()[1]}").read([A]).notes[A]


def test_an_impossible_ratio_of_one_instance_is_unknown_and_noted(machine, server):
    server.page = (ROOT / "tests/data/mig_ratio_over_one.prom").read_text()
    machine.set("mig", 1)
    machine.set("gpm", 0)
    gpu = machine.json("--once", "--dcgm", server.url)["gpus"][0]
    metrics = [(each["sm_active_pct"], each["dram_active_pct"]) for each in gpu["mig_instances"]]
    assert metrics == [(None, 50), (50, 50)]
    assert gpu["notes"][-1] == notes.INVALID_RATIO.format(names="SM_ACTIVE of MIG instance 1")


@pytest.mark.parametrize(
    ("value", "note"),
    [
        *((value, notes.INVALID_RATIO) for value in (1.01, -0.2, 1e13)),
        *((value, notes.INSTANCE_FIELDS_MISSING) for value in ("NaN", 2**47)),
    ],
)
@pytest.mark.parametrize("name", ["SM_OCCUPANCY", "DRAM_ACTIVE"])
def test_a_healthy_instance_hides_no_gap_of_another(server, name, value, note):
    page = (ROOT / "tests/data/mig_ratio_over_one.prom").read_text().replace(" 1.4", " 0.5")
    server.page = page + line(f"PROF_{name}", value, labels=',GPU_I_ID="2"')
    reading = open_reader(server.url).read([A])
    assert [len(reading.metrics[A, instance]) for instance in (1, 2)] == [4, 3]
    assert reading.notes == {A: note.format(names=f"{name} of MIG instance 2")}
