"""Hardware counters of real jobs, against known sizes and against Nsight Compute."""

import csv
import json
import os
import subprocess
import time
from contextlib import contextmanager

import pytest

from gputop.profiler.agent.find_cupti import find_bundled
from tests.gpu import rig
from tests.gpu.commands import result, start

JOBS = "roofline", "train", "decode", "jax", "plain", "plain#12", "single", "eager"
GIB = 1 << 30
SUM, ADD, MATMUL = "reduce_kernel", "OnSelf_add<float", "_tst_"
COMPARED = "gpu__time_duration.sum", "dram__bytes_read.sum", "dram__bytes_write.sum"
COMPARED += ("sm__inst_executed_pipe_tensor.sum",)


@contextmanager
def running(job):
    job.order("resume")
    try:
        yield job
    finally:
        job.order("pause")


def shown(capture):
    summary = capture.get("report", {}).get("counter_summary")
    print(summary, capture.get("error"))
    for kernel in capture["report"]["counters"]:
        keys = "name duration_us verdict busiest_unit busiest_pct precision flops_peak_pct"
        print("  ", *(str(kernel[key])[:40] for key in keys.split()), kernel["launch_count"])
    return capture


def measured(job, *options, **keywords):
    with running(job):
        return shown(result(start(job, "300ms", "--counters", *options, **keywords)))


def kernel(capture, name):
    return next(each for each in capture["report"]["counters"] if name in each["raw_name"])


def check_known_kernels(capture):
    assert "error" not in capture
    assert capture["report"]["counter_summary"]["held_us"] <= 2e6
    print("read of 1 GiB:", kernel(capture, SUM)["dram_read_bytes"])
    assert kernel(capture, SUM)["dram_read_bytes"] == pytest.approx(GIB, rel=0.02)
    assert kernel(capture, ADD)["verdict"] == "memory-bound"
    assert kernel(capture, MATMUL)["verdict"] == "compute-bound"


def test_known_kernels_and_nsight_compute(jobs):
    check_known_kernels(capture := measured(jobs["roofline"]))
    assert kernel(capture, MATMUL)["flops"] == pytest.approx(2 * 8192**3, rel=0.05)
    assert kernel(capture, "_hsh_")["flops"] == pytest.approx(2 * 4096**2 * 8192, rel=0.1)
    assert kernel(capture, "sgemm")["verdict"] == "compute-bound"

    command = ["ncu", "--clock-control", "none", "--cache-control", "none", "--csv"]
    command += ["--print-units", "base", "--metrics", ",".join(COMPARED)]
    ran = subprocess.check_output([*command, rig.PYTHON, rig.JOBS / "roofline.py", "5"], text=True)
    rows = list(csv.DictReader(line for line in ran.splitlines() if line.startswith('"')))
    apart = []
    for name in (ADD, "sin_kernel", MATMUL, SUM):
        ours = kernel(capture, name)
        alike = [
            row
            for row in rows
            if name in row["Kernel Name"] and row["Grid Size"] == str(tuple(ours["grid"]))
        ]
        assert alike, ran
        for metric in COMPARED:
            values = [
                float(r["Metric Value"].replace(",", ""))
                for r in alike
                if r["Metric Name"] == metric
            ]
            own, theirs = ours["values"][metric], sum(values[1:]) / len(values[1:])
            print(name, metric, own, theirs, f"{own / theirs - 1:+.1%}" if theirs else "", values)
            # A kernel that writes next to nothing is charged with what L2 happens to write back.
            slack = 0.01 * ours["dram_read_bytes"] * (name == SUM and "write" in metric)
            apart += [(name, metric)] * (own != pytest.approx(theirs, rel=0.05, abs=slack))
    assert not apart


def test_presets_and_named_metrics(jobs):
    job = jobs["roofline"]
    capture = measured(job, "--metrics", "flops,occupancy,cache,lts__t_bytes.sum", "--kernel", ADD)
    (add,) = capture["report"]["counters"]
    assert add["flops"] in (GIB / 4, GIB / 2)  # an add, or a multiply-add
    assert 0 < add["occupancy_pct"] <= 100
    assert 0 <= add["l2_hit_pct"] <= 100
    assert add["values"]["lts__t_bytes.sum"] > 2 * GIB * 0.98
    assert "dram__bytes_read.sum?" in measured(job, "--metrics", "dram__bytes_read")["error"]["fix"]
    refused = measured(job, "--metrics", "sm__throughput.avg.pct_of_peak_sustained_elapsed")
    assert refused["error"]["code"] == "metric_needs_passes"


@pytest.mark.parametrize("name", ["train", "jax", "plain", "eager"])
def test_each_kind_of_job(jobs, name):
    capture = measured(jobs[name])
    if name == "jax" and "error" in capture:  # XLA puts what it can into graphs
        assert capture["error"]["code"] == "counters_only_graphs"
        return
    assert capture["report"]["counter_summary"]["held_us"] <= 2e6
    assert capture["report"]["counters"][0]["verdict"]


def test_cupti_12_agrees_with_cupti_13(jobs):
    environment = os.environ | {"GPUTOP_CUPTI": str(find_bundled()[0][1])}
    old = measured(jobs["plain#12"], "--metrics", "flops", env=environment)
    new = measured(jobs["plain"], "--metrics", "flops")
    for name in ("diffuse", "add_source"):
        for key in ("duration_us", "dram_read_bytes", "dram_peak_pct", "busiest_pct"):
            print(name, key, kernel(old, name)[key], kernel(new, name)[key])
            assert kernel(old, name)[key] == pytest.approx(kernel(new, name)[key], rel=0.05)
        assert kernel(old, name)["flops"] in (None, kernel(new, name)["flops"])


def test_graphs_alone_say_so(jobs):
    assert measured(jobs["decode"])["error"]["code"] == "counters_only_graphs"


def test_two_at_once_leave_one_with_the_cause(jobs):
    with running(jobs["roofline"]) as first, running(jobs["train"]) as second:
        commands = [start(job, "300ms", "--counters") for job in (first, second)]
        captures = [shown(result(command)) for command in commands]
    assert {each["error"]["code"] for each in captures if "error" in each} == {"counters_busy"}


def test_a_long_kernel_costs_no_more_than_the_hold(jobs):
    with running(jobs["single"]) as job:
        gputop = start(job, "100ms", "--counters", "--hold", "1s")
        assert any("reading counters" in line for line in gputop.stderr)
        job.order("spin 5")
        began = time.monotonic()
        capture = shown(result(gputop))
        assert capture["error"]["code"] == "counters_gpu_busy"
        assert capture["report"]["counter_summary"]["held_us"] <= 1e6
        print("answered in", time.monotonic() - began)
        job.order("wait")


def test_a_short_script():
    command = ["gputop", "run", "--capture", "--counters", "--json", "--"]
    ran = subprocess.run(
        [*command, rig.PYTHON, rig.JOBS / "roofline.py", "3"], stdout=subprocess.PIPE, timeout=60
    )
    verdict, line = ran.stdout.splitlines()
    check_known_kernels(capture := shown(json.loads(line)["captures"][0]))
    assert (verdict, ran.returncode) == (b"correct", 0)
    assert [k["calls"] for k in capture["report"]["kernels"] if MATMUL in k["name"]] == [4]


def test_torch_profiler_works_afterwards_and_every_result_is_right(jobs):
    assert int(jobs["train"].order("profile 0.2").split()[1]) > 100
    for job in jobs.values():
        job.finish()
