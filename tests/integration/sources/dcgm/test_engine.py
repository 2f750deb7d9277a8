"""Metrics from a stand-in host engine."""

import pytest

from gputop.model.gpu import Gpu
from gputop.sources.dcgm import notes
from gputop.sources.dcgm.fallback import DcgmFallback, open_reader
from gputop.sources.dcgm.fields import DCGM_FIELDS, DcgmReading
from gputop.sources.timed_call import run_without_loop
from tests.fakes.dcgm import METRICS, StandIn, build, uuid
from tests.fakes.machine import ROOT
from tests.support.dcgm_gpus import ALL, BOTH, NOW, A, B, without

LOCAL = "connect tcp 127.0.0.1:5555"


@pytest.fixture(scope="module")
def libdcgm(tmp_path_factory):
    return build(tmp_path_factory.mktemp("dcgm"))


@pytest.fixture
def fake(libdcgm, tmp_path, request):
    fake = StandIn(tmp_path, libdcgm, getattr(request, "param", 4))
    fake.set("now", NOW)
    return fake


def test_every_field_is_a_key_of_a_gpu_and_in_the_manual():
    page = (ROOT / "docs/hardware.md").read_text()
    assert {field.key for field in DCGM_FIELDS} == set(METRICS) <= set(Gpu.__struct_fields__)
    assert [f for f in DCGM_FIELDS if f"| `{f.key}` | {f.id} | `{f.name}` |" not in page] == []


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
def test_metrics_are_matched_by_uuid(fake, clock, choice, first, last):
    fake.set("value", 0.25049, gpu=1, field=1002)
    source = open_reader(choice)
    assert fake.log() == []
    expected = {(A, None): METRICS, (B, None): METRICS | {"sm_active_pct": 25.0}}
    for clock.s in (100, 101, 200):
        assert (reading := source.read(BOTH)) == DcgmReading(expected, {})
    assert type(reading.metrics[A, None]["pcie_tx_bytes_per_s"]) is int
    source.close()
    source.close()
    assert fake.log() == [first, "watch", "unwatch", last]


def test_off_and_no_gpus_touch_nothing(fake):
    (gpu,) = run_without_loop(DcgmFallback("off").fill_in([Gpu(0, A)], {0}))
    assert "`--dcgm auto`" in gpu.notes[0]
    assert open_reader("watch").read([]) == DcgmReading({}, {})
    assert fake.log() == []


def test_bug_26_the_counters_are_taken_only_on_request(fake):
    source = open_reader("auto")
    reading = source.read(BOTH)
    assert reading.metrics == {}
    assert "`--dcgm watch`" in reading.notes[A] and "Nsight Compute" in reading.notes[A]
    for field in (1001, 1004, 1005, 1009, 1010):
        fake.set("watched", field=field)
    reading = source.read(BOTH)
    assert reading.metrics[A, None] == without("sm", "fp", "nvlink")
    assert "sampling SM_ACTIVE, SM_OCCUPANCY, PIPE_FP32" in reading.notes[A]
    fake.set("watched")
    assert source.read(BOTH) == DcgmReading(ALL, {})
    source.close()
    assert fake.log() == [LOCAL, "disconnect"]


@pytest.mark.parametrize("status", [-34, -37])
def test_bug_26_a_profiler_is_named_and_waited_for(fake, clock, status):
    fake.set("refuse", status)
    source = open_reader("watch")
    for clock.s in range(100, 130):
        reading = source.read(BOTH)
        assert reading.metrics == {} and "a profiler or a second DCGM engine" in reading.notes[A]
    assert fake.log() == [LOCAL, "refused"]
    for _ in range(70):  # more than the engine has groups
        clock.s += 30
        source.read(BOTH)
    fake.set("refuse", 0)
    clock.s += 30
    assert source.read(BOTH) == DcgmReading(ALL, {})
    source.read([])
    assert fake.log()[-3:] == ["watch", "unwatch", "disconnect"]


def test_bug_27_zeros_on_a_busy_gpu_are_stale(fake):
    for field in range(1001, 1013):
        fake.set("value", 0, gpu=1, field=field)
    source = open_reader("watch")
    reading = source.read(BOTH)
    assert reading.metrics == {(A, None): METRICS}
    assert list(reading.notes) == [B] and "stale" in reading.notes[B] and "Xid" in reading.notes[B]
    fake.set("value", 0, gpu=1, field=203)
    assert source.read([B]) == DcgmReading({(B, None): dict.fromkeys(METRICS, 0)}, {})
    fake.set("value", 96, gpu=1, field=203)
    fake.set("value", 0.02, gpu=1, field=1005)  # busy with copies alone
    assert source.read([B]).metrics[B, None]["sm_active_pct"] == 0


@pytest.mark.parametrize(
    ("choice", "good_s", "old_s", "words"),
    [("watch", 9, 11, "stale"), ("auto", 61, 66, "--dcgm watch"), ("watch", -1, -600, "stale")],
)
def test_bug_27_old_samples_are_dropped(fake, choice, good_s, old_s, words):
    fake.set("watched")
    fake.set("age", good_s)
    source = open_reader(choice)
    assert source.read(BOTH).metrics == ALL
    fake.set("age", old_s)
    reading = source.read(BOTH)
    assert reading.metrics == {} and words in reading.notes[A]


@pytest.mark.parametrize(
    ("key", "number"),
    [*(("blank", n) for n in range(4)), ("status", -14), ("value", -1), ("value", 1e14)],
)
def test_a_sentinel_or_a_bad_status_is_no_metric(fake, key, number):
    for field in (1004, 1009):
        fake.set(key, number, gpu=0, field=field)
    reading = open_reader("watch").read(BOTH)
    assert reading.metrics == ALL | {(A, None): without("tensor", "pcie_tx")}
    assert list(reading.notes) == [A]


@pytest.mark.parametrize(
    ("value", "metric"), [("nan", None), ("inf", None), (1.2, None), (1.0001, 100), (1e-5, 0)]
)
def test_the_range_of_a_ratio(fake, value, metric):
    fake.set("value", value, field=1002)
    assert open_reader("watch").read([A]).metrics[A, None].get("sm_active_pct") == metric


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
    reading = open_reader("watch").read(BOTH)
    assert reading.metrics == {} and words in reading.notes[A]
    assert reading.notes == dict.fromkeys(BOTH, reading.notes[A])


def test_a_library_that_is_installed_later_is_found(libdcgm, tmp_path, clock):
    source = open_reader("watch")
    assert "Install datacenter-gpu-manager" in source.read(BOTH).notes[A]
    StandIn(tmp_path, libdcgm).set("now", NOW)
    clock.s += 1
    assert source.read(BOTH).metrics == ALL


def test_unlike_gpus_each_give_what_they_can(fake, clock):
    fake.set("count", 5)
    for gpu in range(5):
        fake.set("model", gpu, gpu=gpu)
    fake.set("refuse", -36, gpu=0)
    fake.set("one_pass", gpu=1)
    for field in (1011, 1012):
        fake.set("lacks", gpu=2, field=field)
        fake.set("refuse", -6, gpu=3, field=field)
    source = open_reader("watch")
    for clock.s in (100, 200):
        reading = source.read([uuid(gpu) for gpu in range(5)])
        assert reading.metrics == {
            (uuid(1), None): without("fp16", "fp64"),
            (uuid(2), None): without("nvlink"),
            (uuid(3), None): without("nvlink"),
            (uuid(4), None): METRICS,
        }
        assert set(reading.notes) == {A, B} and "cannot profile" in reading.notes[A]
        assert "no valid PIPE_FP16_ACTIVE, PIPE_FP64_ACTIVE for" in reading.notes[B]
    assert source.read([uuid(4)]) == DcgmReading({(uuid(4), None): METRICS}, {})


def test_mig_instances_have_nvml_ids_and_may_change(fake, clock):
    fake.set("instances", 1, gpu=0)
    source = open_reader("watch")
    half = {
        "sm_active_pct": 43.1,
        "sm_occupancy_pct": 21.0,
        "tensor_active_pct": 15.4,
        "dram_active_pct": 18.0,
    }
    assert source.read(BOTH) == DcgmReading(ALL | {(A, 7): half}, {})
    fake.set("count", 16)
    fake.set("instances", 7)
    clock.s += 30
    reading = source.read([uuid(gpu) for gpu in range(16)])
    assert len(reading.metrics) == 16 * 8 and not reading.notes
    assert reading.metrics[uuid(15), 9]["dram_active_pct"] == 9.0


def test_a_restarted_engine_is_watched_again(fake, clock):
    source = open_reader("watch")
    source.read(BOTH)
    fake.set("boot", 1)
    reading = source.read(BOTH)
    assert reading.metrics == {} and "reconnects" in reading.notes[A]
    clock.s += 1
    assert source.read(BOTH) == DcgmReading(ALL, {})
    assert fake.log() == [LOCAL, "watch", "disconnect", LOCAL, "watch"]


def test_a_missing_engine_is_tried_ever_less_often(fake, clock):
    fake.set("down")
    source = open_reader("watch")
    for clock.s in range(100, 400):
        assert "No DCGM host engine" in source.read(BOTH).notes[A]
    assert fake.log() == [LOCAL] * 10  # after 0, 1, 3, 7, 15, 31, 63, 123, 183 and 243 s
    fake.set("down", 0)
    clock.s += 4
    assert source.read(BOTH).metrics == ALL


def test_an_engines_impossible_ratios_are_named(fake):
    fake.set("instances", 2, gpu=0)
    fake.set("value", 2.4, field=1002)
    reading = open_reader("watch").read(BOTH)
    assert [reading.metrics[A, id_].get("sm_active_pct") for id_ in (7, 8)] == [None, 80]
    assert reading.notes == {
        A: notes.INVALID_RATIO.format(names="SM_ACTIVE and SM_ACTIVE of MIG instance 7"),
        B: notes.INVALID_RATIO.format(names="SM_ACTIVE"),
    }
