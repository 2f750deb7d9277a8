"""What is on the page."""

import asyncio
import re
import time

import pytest
from msgspec.structs import replace

from gputop.errors.failure import make_failure
from gputop.history.events import MAX_LOG_EVENTS
from gputop.model.gpu import ALL_GPU_METRICS, Gpu, MigInstance
from gputop.model.snapshot import ALL_HOST_METRICS, Event, Process, Snapshot
from gputop.service.exporter import cache
from gputop.service.exporter.owners import MAX_OWNERS, OTHER_OWNERS_LABEL
from gputop.service.exporter.series import MAX_LABEL_CHARS, MIG_METRICS
from gputop.sources.dcgm.scraper import ExporterScraper
from gputop.sources.nvml.gpu import NO_XIDS_NOTE
from tests.fakes.host import FIRST_PID, GIB, START
from tests.fakes.machine import ROOT
from tests.support.scraping import INTERVAL_S, numeric_keys, with_everything


def having(**fields):
    return lambda snapshot: replace(snapshot, **fields)


@pytest.mark.parametrize(
    ("struct", "metrics", "otherwise"),
    [
        (Gpu, ALL_GPU_METRICS, {"index"}),
        (MigInstance, MIG_METRICS, {"gpu_instance", "compute_instance", "sm_count"}),
        (Snapshot, ALL_HOST_METRICS, {"schema", "time", "monotonic_s", "recording"}),
    ],
)
def test_every_number_is_exported_or_left_out_on_purpose(struct, metrics, otherwise):
    assert sorted(numeric_keys(struct)) == sorted([*(m.key for m in metrics if m.help), *otherwise])


async def test_the_manual_names_every_metric(node):
    node.xids.append((0, 31))
    names = (await node.tick(with_everything)).names
    manual = (ROOT / "docs/prometheus.md").read_text()
    prefix = r"^(gputop_(gpu|mig|host|job|user)_|DCGM_FI_(DEV|PROF)_)"
    assert len(names) > len(ALL_GPU_METRICS) + len(ALL_HOST_METRICS)
    assert [n for n in names if not re.search(f"`({n}|{re.sub(prefix, '', n)})`", manual)] == []


async def test_each_set_of_names_has_its_own_units(node):
    metrics = {"utilization_pct": 96, "tensor_active_pct": 30.8, "sm_clock_mhz": 1980}
    metrics |= {"memory_used_bytes": 5 * GIB, "memory_reserved_bytes": GIB, "energy_j": 12.345}
    gpu = Gpu(2, "GPU-a", "H200", memory_total_bytes=8 * GIB, vendor="nvidia", pci_bus_id="0:1")
    page = await node.tick(having(gpus=(replace(gpu, **metrics, ecc_enabled=True),)))
    expected = {
        "gputop_gpu_utilization_ratio": 0.96,
        "gputop_gpu_sm_clock_hertz": 1.98e9,
        "gputop_gpu_memory_used_bytes": 5 * GIB,
        "gputop_gpu_energy_joules_total": 12.345,
        "gputop_gpu_ecc_enabled": 1,
        "gputop_host_ram_total_bytes": 512 * GIB,
        "DCGM_FI_DEV_GPU_UTIL": 96,
        "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": 0.308,
        "DCGM_FI_DEV_SM_CLOCK": 1980,
        "DCGM_FI_DEV_FB_USED": 5120,
        "DCGM_FI_DEV_FB_FREE": 2048,
        "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": 12345,
    }
    assert {name: page.values(name) for name in expected} == {n: [v] for n, v in expected.items()}
    assert "# TYPE gputop_gpu_energy_joules_total counter" in page.text
    assert page.find("DCGM_FI_DEV_GPU_UTIL")[0].labels == {
        "gpu": "2",
        "UUID": "GPU-a",
        "pci_bus_id": "0:1",
        "device": "nvidia2",
        "modelName": "H200",
        "Hostname": "node1",
        "hostname": "node1",
        "hpc_job": "81234",
        "DCGM_FI_DRIVER_VERSION": "580.95.05",
    }
    own, theirs = [(await node.scrape(names)).names for names in ("gputop", "dcgm")]
    assert own == {name for name in page.names if name.startswith("gputop_")}
    assert theirs == page.names - own | {"gputop_sample_fresh", "gputop_sample_timestamp_seconds"}


async def test_what_is_unknown_is_left_out(node):
    amd = Gpu(1, vendor="amd", source="amdgpu", throttle_reasons=("power cap",))
    gpus = Gpu(0, source="nvml", notes=(NO_XIDS_NOTE,)), amd, Gpu(2, source="nvml", error="lost")
    rows = Process(1, 0, "ana", gpu_memory_bytes=GIB), Process(2, 0, "ana"), Process(3, 0)
    page = await node.tick(lambda _: Snapshot(time=1, host="h", gpus=gpus, processes=rows))
    assert {name.removeprefix("gputop_") for name in page.names} == {
        *("sample_fresh", "sample_timestamp_seconds", "info", "driver_up", "gpu_info"),
        *("gpu_failed", "gpu_throttled", "gpu_processes", "user_processes", "user_gpu_processes"),
    }
    assert page.values("gputop_gpu_failed") == [0, 0, 1]
    assert page.values("gputop_gpu_processes") == [3]
    assert page.values("gputop_gpu_throttled") == [1, 0]
    assert '""' not in page.text and "None" not in page.text


async def test_no_metric_outlives_its_sample_or_the_driver(node, monkeypatch):
    assert [(s.name, s.value) for s in (await node.scrape()).samples] == [
        ("gputop_sample_fresh", 0)
    ]
    page = await node.tick()
    assert page.values("gputop_sample_fresh") == page.values("gputop_driver_up") == [1]
    monkeypatch.setattr(
        cache, "monotonic", lambda: time.monotonic() + INTERVAL_S + cache.MAX_SAMPLE_DELAY_S
    )
    late = await node.scrape()
    assert [sample.value for sample in late.samples] == [0, START + 100]
    page = await node.tick(
        having(gpus=(), processes=(), error=make_failure("driver_error", cause="x"))
    )
    assert (page.values("gputop_sample_fresh"), page.values("gputop_driver_up")) == ([1], [0])
    assert page.values("gputop_failure", code="driver_error") == [1]
    assert not [name for name in page.names if "gpu_" in name.lower()]


async def test_xid_errors_are_counted_from_zero_and_outlast_the_log(node):
    page = await node.tick()
    assert page.values("gputop_gpu_xid_errors_total", gpu=1) == [0, 0, 0]
    assert page.values("DCGM_FI_DEV_XID_ERRORS", gpu=1) == [0]
    for xids in ([31, 13], [31], [79]):
        node.xids += [(1, number) for number in xids]
        await node.advance()
    node.event_log.add([Event(0, "failed", "error", "")] * MAX_LOG_EVENTS)
    assert not any(event.xid for event in node.event_log.after())
    page = await node.tick()
    counts = page.find("gputop_gpu_xid_errors_total", gpu=1)
    assert {s.labels["severity"]: s.value for s in counts} == {"info": 0, "warning": 3, "error": 1}
    times = page.find("gputop_gpu_xid_timestamp_seconds")
    assert {s.labels["xid"]: s.value - START for s in times} == {"13": 200, "31": 300, "79": 400}
    assert page.values("DCGM_FI_DEV_XID_ERRORS", gpu=1, err_code=79) == [79]
    assert page.values("gputop_gpu_alert", gpu=1, kind="xid", severity="warning") == [1]


async def test_throttling_and_held_idle_gpus(node):
    for _ in range(3):
        page = await node.tick()
    assert page.values("gputop_gpu_held_idle_seconds") == [0, 0, 0, 0, 0, 0, 200, 0]
    assert page.values("gputop_user_gpu_idle_seconds", user="chi", gpu=6) == [200]
    held = [s.labels for s in page.find("gputop_gpu_throttled") if s.value]
    assert [(labels["gpu"], labels["reason"]) for labels in held] == [("2", "thermal slowdown")]
    for kind, seconds in (("compute", 0), ("graphics", 200)):
        rows = Process(1, 6, idle_s=200, long_idle=True), Process(2, 6, type=kind, idle_s=0)
        page = await node.tick(having(processes=rows))
        assert page.values("gputop_gpu_held_idle_seconds", gpu=6) == [seconds]


async def test_mig_instances_are_counted_once(node):
    page = await node.tick(with_everything)
    assert page.values("gputop_mig_memory_used_bytes", gpu=3) == [GIB, GIB]
    assert len(page.find("gputop_mig_info")) == 3
    used = [s.labels for s in page.find("DCGM_FI_DEV_FB_USED", gpu=3)]
    assert [(u["GPU_I_ID"], u["GPU_I_PROFILE"], u.get("hpc_job")) for u in used] == [
        ("1", "3g.40gb", None),
        ("2", "3g.40gb", "81234"),
    ]
    assert len(page.find("DCGM_FI_DEV_POWER_USAGE", gpu=3)) == 1


async def test_a_job_is_the_sum_of_its_processes(node):
    row = Process(1, 0, "ana", "x", GIB, 40, 150.0, slurm_job="7", pod="lab/a")
    rows = row, replace(row, gpu=1), replace(row, pid=2), replace(row, pid=3, gpu=1, slurm_job="8")
    rows += (replace(row, pid=4, gpu=2, slurm_job=None),)
    page = await node.tick(having(processes=rows))
    job = {"kind": "slurm", "name": "7", "user": "ana"}
    assert page.values("gputop_job_gpu_memory_bytes", **job) == [2 * GIB, GIB]
    assert page.values("gputop_job_gpu_utilization_ratio", **job) == [0.8, 0.4]
    assert page.values("gputop_job_cpu_cores", **job) == [3]  # process 1 counts once
    assert page.values("gputop_job_processes", kind="pod", name="lab/a") == [1]
    assert page.values("gputop_user_processes", user="ana") == [4]
    used = [s.labels for s in page.find("DCGM_FI_DEV_FB_USED", namespace="lab", pod="a")]
    assert [labels.get("hpc_job") for labels in used] == ["7", None, None]


async def test_jobs_and_users_are_bounded_and_nothing_is_lost(node):
    def crowd(count):
        odd = [OTHER_OWNERS_LABEL, "_other_", 'a"\\\n{b}', "x" * 300 + "1", "x" * 300 + "2"]
        names = [*odd, *map(str, range(count - len(odd)))]
        rows = (
            Process(FIRST_PID + n, 0, name, "--key=secret", n, start_ticks=n, slurm_job=name)
            for n, name in enumerate(names)
        )
        return having(processes=tuple(rows)[::-1])

    few, page = await node.tick(crowd(MAX_OWNERS + 1)), await node.tick(crowd(3000))
    assert [(s.name, s.labels) for s in few.samples if "_job_" in s.name] == [
        (s.name, s.labels) for s in page.samples if "_job_" in s.name
    ]
    for what in ("job", "user"):
        held = page.values(f"gputop_{what}_gpu_memory_bytes")
        assert (len(held), sum(held)) == (MAX_OWNERS + 1, sum(range(3000)))
        assert page.values(f"gputop_{what}_processes", user=OTHER_OWNERS_LABEL) == [
            3000 - MAX_OWNERS
        ]
    assert max(len(text) for s in page.samples for text in s.labels.values()) == MAX_LABEL_CHARS
    assert "secret" not in page.text and str(FIRST_PID) not in page.text
    assert not {"job", "instance", "pid"} & {key for s in page.samples for key in s.labels}


async def test_where_proc_hides_processes_no_owner_is_named(node):
    node.policy.hides_processes = True
    rows = tuple(Process(uid, 0, "ana", uid=uid, slurm_job="81234", pod="a/b") for uid in (0, 1000))
    page = await node.tick(having(processes=rows))
    assert page.values("gputop_gpu_processes", gpu=0) == [2]
    assert not re.search("ana|81234|pod=|gputop_(job|user)_", page.text)


async def test_another_gputop_reads_our_page_as_a_dcgm_exporters(node):
    await node.tick(with_everything)
    whole, split = (node.sampler.latest.gpus[index] for index in (0, 3))
    exporter = ExporterScraper(f"http://127.0.0.1:{node.port}")
    metrics, causes = await asyncio.to_thread(exporter.read, [whole.uuid, split.uuid])
    assert (causes, len(metrics[whole.uuid, None])) == ({}, 11)
    assert metrics[whole.uuid, None].items() <= {k: getattr(whole, k) for k in dir(whole)}.items()
    assert metrics[split.uuid, 2]["sm_active_pct"] == 25
