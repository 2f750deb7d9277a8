import ctypes
import http.server
import socket
import threading
import types

import pytest

from gputop.model.dcgm import check_choice
from gputop.model.snapshot import Gpu
from gputop.sources.dcgm import Dcgm, DcgmReading, engine, exporter, library, notes
from gputop.sources.dcgm.fields import FIELDS
from tests.fakes.dcgm import FIGURES, StandIn, build, uuid
from tests.fakes.machine import ROOT

A, B = BOTH = uuid(0), uuid(1)
ALL = {(A, None): FIGURES, (B, None): FIGURES}
NOW = 1_800_000_000
LOCAL = "connect tcp 127.0.0.1:5555"


def without(*prefixes):
    return {key: figure for key, figure in FIGURES.items() if not key.startswith(prefixes)}


@pytest.fixture(autouse=True)
def clock(monkeypatch, tmp_path):
    """Also keeps every test from a real libdcgm."""
    monkeypatch.setattr(library, "SONAMES", [str(tmp_path / name) for name in library.SONAMES])
    clock = types.SimpleNamespace(s=100.0)
    for module in (engine, exporter):
        monkeypatch.setattr(module, "monotonic", lambda: clock.s)
        monkeypatch.setattr(module, "time", lambda: NOW)
    return clock


@pytest.fixture(scope="module")
def libdcgm(tmp_path_factory):
    return build(tmp_path_factory.mktemp("dcgm"))


@pytest.fixture
def fake(libdcgm, tmp_path, request):
    fake = StandIn(tmp_path, libdcgm, getattr(request, "param", 4))
    fake.set("now", NOW)
    return fake


@pytest.mark.parametrize(
    "text",
    [
        *("auto", "off", "watch", "embedded", "node-1.lan:5555", "[::1]:5555", "/run/dcgm.sock"),
        *("http://node", "https://u:p@[::1]:9400/a?b=c"),
    ],
)
def test_choices(text):
    assert check_choice(text) == text


@pytest.mark.parametrize(
    "text",
    [
        *("", "on", "node", "node:0", "node:65536", "node:5555\n", "a.sock", "/a\0", "/" * 108),
        *("ftp://node", "http://", "http://[", "http://u:secret@node:x", "http://a b"),
    ],
)
def test_a_wrong_choice_is_told_the_right_ones(text):
    with pytest.raises(ValueError, match=r"auto, off, watch, embedded, .*HOST:PORT") as error:
        check_choice(text)
    assert "secret" not in str(error.value)


def test_every_field_is_a_key_of_a_gpu_and_in_the_manual():
    page = (ROOT / "docs/metrics.md").read_text()
    assert {field.key for field in FIELDS} == set(FIGURES) <= set(Gpu.__struct_fields__)
    assert [f for f in FIELDS if f"| `{f.key}` | {f.id} | `{f.name}` |" not in page] == []


@pytest.mark.parametrize("fake", [3, 4], indirect=True)
@pytest.mark.parametrize(
    ("choice", "first", "last"),
    [
        ("watch", LOCAL, "disconnect"),
        ("node:5600", "connect tcp node:5600", "disconnect"),
        ("/run/engine", "connect unix /run/engine", "disconnect"),
        ("embedded", "start", "stop"),
    ],
)
def test_figures_are_matched_by_uuid(fake, clock, choice, first, last):
    fake.set("value", 0.25049, gpu=1, field=1002)
    source = Dcgm(choice)
    assert fake.log() == []
    expected = {(A, None): FIGURES, (B, None): FIGURES | {"sm_active_pct": 25.0}}
    for clock.s in (100, 101, 200):
        assert (reading := source.read(BOTH)) == DcgmReading("dcgm", expected)
    assert type(reading.figures[A, None]["pcie_tx_bytes_per_s"]) is int
    source.close()
    source.close()
    assert fake.log() == [first, "watch", "unwatch", last]


def test_the_stand_in_refuses_a_wrong_version_word(fake):
    connect = ctypes.CDLL(library.SONAMES[0]).dcgmConnect_v2
    assert connect(b"node:1", (ctypes.c_uint * 4)(0x01000010), None) == -12


def test_off_and_no_gpus_touch_nothing(fake):
    assert "`--dcgm auto`" in Dcgm("off").read(BOTH).note
    assert Dcgm("watch").read([]) == DcgmReading("dcgm")
    assert fake.log() == []


def test_bug_26_the_counters_are_taken_only_on_request(fake):
    source = Dcgm("auto")
    reading = source.read(BOTH)
    assert reading.figures == {}
    assert "`--dcgm watch`" in reading.note and "Nsight Compute" in reading.note
    for field in (1001, 1004, 1005, 1009, 1010):
        fake.set("watched", field=field)
    reading = source.read(BOTH)
    assert reading.figures[A, None] == without("sm", "fp", "nvlink")
    assert "sampling SM_ACTIVE, SM_OCCUPANCY, PIPE_FP32" in reading.note
    fake.set("watched")
    assert source.read(BOTH) == DcgmReading("dcgm", ALL)
    source.close()
    assert fake.log() == [LOCAL, "disconnect"]


@pytest.mark.parametrize("status", [-34, -37])
def test_bug_26_a_profiler_is_named_and_waited_for(fake, clock, status):
    fake.set("refuse", status)
    source = Dcgm("watch")
    for clock.s in range(100, 130):
        reading = source.read(BOTH)
        assert reading.figures == {} and "a profiler or a second DCGM engine" in reading.note
    assert fake.log() == [LOCAL, "refused"]
    for _ in range(70):  # more than the engine has groups
        clock.s += 30
        source.read(BOTH)
    fake.set("refuse", 0)
    clock.s += 30
    assert source.read(BOTH) == DcgmReading("dcgm", ALL)
    source.read([])
    assert fake.log()[-3:] == ["watch", "unwatch", "disconnect"]


def test_bug_27_zeros_on_a_busy_gpu_are_stale(fake):
    for field in range(1001, 1013):
        fake.set("value", 0, gpu=1, field=field)
    source = Dcgm("watch")
    reading = source.read(BOTH)
    assert reading.figures == {(A, None): FIGURES}
    assert list(reading.notes) == [B] and "stale" in reading.note and "Xid" in reading.note
    fake.set("value", 0, gpu=1, field=203)
    assert source.read([B]) == DcgmReading("dcgm", {(B, None): dict.fromkeys(FIGURES, 0)})
    fake.set("value", 96, gpu=1, field=203)
    fake.set("value", 0.02, gpu=1, field=1005)  # busy with copies alone
    assert source.read([B]).figures[B, None]["sm_active_pct"] == 0


@pytest.mark.parametrize(
    ("choice", "good_s", "old_s", "words"),
    [("watch", 9, 11, "stale"), ("auto", 61, 66, "--dcgm watch"), ("watch", -1, -600, "stale")],
)
def test_bug_27_old_samples_are_dropped(fake, choice, good_s, old_s, words):
    fake.set("watched")
    fake.set("age", good_s)
    source = Dcgm(choice)
    assert source.read(BOTH).figures == ALL
    fake.set("age", old_s)
    reading = source.read(BOTH)
    assert reading.figures == {} and words in reading.note


@pytest.mark.parametrize(
    ("key", "number"),
    [*(("blank", n) for n in range(4)), ("status", -14), ("value", -1), ("value", 1e14)],
)
def test_a_sentinel_or_a_bad_status_is_no_figure(fake, key, number):
    for field in (1004, 1009):
        fake.set(key, number, gpu=0, field=field)
    reading = Dcgm("watch").read(BOTH)
    assert reading.figures == ALL | {(A, None): without("tensor", "pcie_tx")}
    assert list(reading.notes) == [A]


@pytest.mark.parametrize(
    ("value", "figure"), [("nan", None), ("inf", None), (1.2, None), (1.0001, 100), (1e-5, 0)]
)
def test_the_range_of_a_ratio(fake, value, figure):
    fake.set("value", value, field=1002)
    assert Dcgm("watch").read([A]).figures[A, None].get("sm_active_pct") == figure


@pytest.mark.parametrize(
    ("key", "number", "words"),
    [
        ("blank", 0, "dcgmi profile --resume"),
        ("blank", 2, "cannot profile this GPU"),
        ("blank", 3, "as root"),
        ("refuse", -29, "as root"),
        ("refuse", -54, "paused"),
        ("refuse", -6, "cannot profile this GPU"),
        ("refuse", -999, "status -999"),
        ("lacks", 1, "cannot profile this GPU"),
        ("dcgmProfGetSupportedMetricGroups", -33, "profiling module is not loaded"),
        ("dcgmProfGetSupportedMetricGroups", -36, "cannot profile this GPU"),
        ("dcgmConnect_v2", -12, "one release of DCGM"),
        ("dcgmGetAllSupportedDevices", -56, "without the NVIDIA driver"),
        ("dcgmEntitiesGetLatestValues", -11, "stopped answering"),
        ("count", 0, "no GPU with this UUID"),
        ("down", 1, "No DCGM host engine answers at 127.0.0.1:5555"),
    ],
)
def test_each_cause_has_its_note(fake, key, number, words):
    fake.set(key, number)
    reading = Dcgm("watch").read(BOTH)
    assert reading.figures == {} and words in reading.note
    assert reading.notes == dict.fromkeys(BOTH, reading.note)


def test_a_library_that_is_installed_later_is_found(libdcgm, tmp_path, clock):
    source = Dcgm("watch")
    assert "Install datacenter-gpu-manager" in source.read(BOTH).note
    StandIn(tmp_path, libdcgm).set("now", NOW)
    clock.s += 1
    assert source.read(BOTH).figures == ALL


def test_unlike_gpus_each_give_what_they_can(fake, clock):
    fake.set("count", 5)
    for gpu in range(5):
        fake.set("model", gpu, gpu=gpu)
    fake.set("refuse", -36, gpu=0)
    fake.set("one_pass", gpu=1)
    for field in (1011, 1012):
        fake.set("lacks", gpu=2, field=field)
        fake.set("refuse", -6, gpu=3, field=field)
    source = Dcgm("watch")
    for clock.s in (100, 200):
        reading = source.read([uuid(gpu) for gpu in range(5)])
        assert reading.figures == {
            (uuid(1), None): without("fp16", "fp64"),
            (uuid(2), None): without("nvlink"),
            (uuid(3), None): without("nvlink"),
            (uuid(4), None): FIGURES,
        }
        assert set(reading.notes) == {A, B} and "cannot profile" in reading.note
        assert "no valid PIPE_FP16_ACTIVE, PIPE_FP64_ACTIVE for" in reading.notes[B]
    assert source.read([uuid(4)]) == DcgmReading("dcgm", {(uuid(4), None): FIGURES})


def test_mig_instances_have_nvml_ids_and_may_change(fake, clock):
    fake.set("instances", 1, gpu=0)
    source = Dcgm("watch")
    half = {
        "sm_active_pct": 43.1,
        "sm_occupancy_pct": 21.0,
        "tensor_active_pct": 15.4,
        "dram_active_pct": 18.0,
    }
    assert source.read(BOTH) == DcgmReading("dcgm", ALL | {(A, 7): half})
    fake.set("count", 16)
    fake.set("instances", 7)
    clock.s += 30
    reading = source.read([uuid(gpu) for gpu in range(16)])
    assert len(reading.figures) == 16 * 8 and reading.note is None
    assert reading.figures[uuid(15), 9]["dram_active_pct"] == 9.0


def test_a_restarted_engine_is_watched_again(fake, clock):
    source = Dcgm("watch")
    source.read(BOTH)
    fake.set("boot", 1)
    reading = source.read(BOTH)
    assert reading.figures == {} and "reconnects" in reading.note
    clock.s += 1
    assert source.read(BOTH) == DcgmReading("dcgm", ALL)
    assert fake.log() == [LOCAL, "watch", "disconnect", LOCAL, "watch"]


def test_a_missing_engine_is_tried_ever_less_often(fake, clock):
    fake.set("down")
    source = Dcgm("watch")
    for clock.s in range(100, 400):
        assert "No DCGM host engine" in source.read(BOTH).note
    assert fake.log() == [LOCAL] * 10  # after 0, 1, 3, 7, 15, 31, 63, 123, 183 and 243 s
    fake.set("down", 0)
    clock.s += 4
    assert source.read(BOTH).figures == ALL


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


@pytest.mark.parametrize("spell", [lambda f: f.name, lambda f: f.new_name or f.name])
def test_an_exporter_gives_every_figure(server, spell):
    server.page = "# TYPE DCGM_FI_PROF_PCIE_TX_BYTES counter\n"
    for field in FIELDS:
        value = FIGURES[field.key] / (100 if field.is_ratio else 1)
        server.page += line(f"PROF_{spell(field)}", value) + line(f"PROF_{spell(field)}", 0, B)
    reading = Dcgm(server.url).read([A])
    assert reading == DcgmReading("dcgm-exporter", {(A, None): FIGURES})
    assert type(reading.figures[A, None]["pcie_tx_bytes_per_s"]) is int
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
    reading = Dcgm(server.url).read([*BOTH, uuid(2)])
    assert reading.figures == {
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
    reading = Dcgm(server.url).read(BOTH)
    assert reading.figures == {(B, None): {"tensor_active_pct": 0.0}}
    assert "Xid" in reading.note


def test_an_exporter_is_scraped_seldom_and_outlived(server, clock):
    source = Dcgm(server.url)
    for clock.s in range(100, 110):
        assert source.read([A]).figures == {(A, None): {"sm_active_pct": 50.0}}
    assert len(server.requests) == 2
    server.status = 503
    for clock.s in range(110, 145):
        assert source.read([A]).figures == {}
    assert len(server.requests) == 5
    server.status, clock.s = 200, 145
    assert source.read([A]).figures == {(A, None): {"sm_active_pct": 50.0}}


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
    reading = Dcgm(f"http://user:s%40cret@{server.address}/m?token=t0ken").read([A])
    assert reading.figures == {} and words in reading.note and server.address in reading.note
    assert not any(word in reading.note for word in ("user", "cret", "t0ken"))
    assert server.requests == [("/m?token=t0ken", "Basic dXNlcjpzQGNyZXQ=")]


def test_https_is_not_spoken_in_the_clear(server):
    assert "SSL" in Dcgm(f"https://{server.address}").read([A]).note
    assert server.requests == []


@pytest.mark.parametrize(("listens", "words"), [(False, "refused"), (True, "takes more than")])
def test_an_exporter_that_is_down_or_silent(monkeypatch, listens, words):
    monkeypatch.setattr(exporter, "_TIMEOUT_S", 0.02 if listens else 3)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        if listens:
            own.listen()
        assert words in Dcgm(f"http://127.0.0.1:{own.getsockname()[1]}").read([A]).note


def test_an_impossible_ratio_of_one_instance_is_unknown_and_noted(machine, server):
    server.page = (ROOT / "tests/sources/mig_ratio_over_one.prom").read_text()
    machine.set("mig", 1)
    machine.set("gpm", 0)
    gpu = machine.json("--once", "--dcgm", server.url)["gpus"][0]
    figures = [(each["sm_active_pct"], each["dram_active_pct"]) for each in gpu["mig_instances"]]
    assert figures == [(None, 50), (50, 50)]
    assert gpu["notes"][-1] == notes.IMPOSSIBLE.format(figures="SM_ACTIVE of MIG instance 1")


@pytest.mark.parametrize(
    ("value", "note"),
    [
        *((value, notes.IMPOSSIBLE) for value in (1.01, -0.2, 1e13)),
        *((value, notes.INSTANCE_LACKS) for value in ("NaN", 2**47)),
    ],
)
@pytest.mark.parametrize("name", ["SM_OCCUPANCY", "DRAM_ACTIVE"])
def test_a_sound_instance_hides_no_gap_of_another(server, name, value, note):
    page = (ROOT / "tests/sources/mig_ratio_over_one.prom").read_text().replace(" 1.4", " 0.5")
    server.page = page + line(f"PROF_{name}", value, labels=',GPU_I_ID="2"')
    reading = Dcgm(server.url).read([A])
    assert [len(reading.figures[A, instance]) for instance in (1, 2)] == [4, 3]
    assert reading.notes == {A: note.format(figures=f"{name} of MIG instance 2")}


def test_an_engines_impossible_ratios_are_named(fake):
    fake.set("instances", 2, gpu=0)
    fake.set("value", 2.4, field=1002)
    reading = Dcgm("watch").read(BOTH)
    assert [reading.figures[A, id_].get("sm_active_pct") for id_ in (7, 8)] == [None, 80]
    assert reading.notes == {
        A: notes.IMPOSSIBLE.format(figures="SM_ACTIVE and SM_ACTIVE of MIG instance 7"),
        B: notes.IMPOSSIBLE.format(figures="SM_ACTIVE"),
    }
