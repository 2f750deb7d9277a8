"""Counters through the agent. The stand-in CUPTI aborts the job on a replay, a second launch in a
range, a communication kernel, and a start beside a graph's capture or a long kernel."""

import shutil
import threading

import pytest

from gputop.analysis.report import analyse
from gputop.model.counters import Counting
from gputop.profiler.agent import find_cupti
from gputop.profiler.counters import capture as counter_capture
from gputop.profiler.counters import permission
from tests.fakes.machine import wait_for
from tests.support.tracing import trace_of


@pytest.fixture(autouse=True)
def short_launch_timeout(monkeypatch):
    monkeypatch.setattr(counter_capture, "MIN_LAUNCH_TIMEOUT_S", 1.0)


def capture_counters(job, *metrics, kernel=None, hold_s=2.0, **options):
    trace = trace_of(job, seconds=0.1, counting=Counting(metrics, kernel, hold_s), **options)
    assert len(trace), "the capture is kept whatever becomes of the counters"
    return trace


def error_of(job, *metrics, **options):
    run = capture_counters(job, *metrics, **options).info.counters
    assert not run.kernels
    assert run.error.fix
    assert job.order("counting") == 0
    return run.error


def test_the_top_kernels_get_rates_and_verdicts_and_the_counters_are_given_back(machine):
    job = machine.running()
    trace = capture_counters(job)
    gemm, adam, softmax = analyse(trace).counters
    assert (gemm.name, gemm.verdict, gemm.precision) == ("gemm", "compute-bound", "BF16 tensor")
    assert (gemm.flops_per_s, gemm.flops_peak_pct, gemm.flops_per_byte) == (8e14, 80, 2000)
    assert (softmax.verdict, softmax.dram_bytes_per_s) == ("memory-bound", 3.6e12)
    assert (softmax.dram_peak_pct, softmax.flops) == (90, None)
    assert (adam.verdict, adam.grid, adam.block) == ("latency-bound", (4, 16, 32), (256, 2, 1))
    assert "counters" in trace.info.lasting_cost
    assert (job.order("counting"), job.order("subscribed"), job.order("finalizes")) == (0, 0, 0)
    assert len(analyse(capture_counters(job, kernel="^softmax$")).counters) == 1
    job.finish()


def test_metrics_that_need_several_passes_together_are_spread_over_launches(machine):
    job = machine.running()
    trace = capture_counters(
        job, "flops", "occupancy", "cache", "lts__t_sectors_lookup_hit.sum", hold_s=5
    )
    softmax = analyse(trace).counters[-1]
    assert (softmax.l2_hit_pct, softmax.occupancy_pct, softmax.flops) == (25, 85, 360e6)
    assert (softmax.flops_per_byte, softmax.peak_flops_per_s) == (0.5, 64e12)
    assert softmax.launch_count > 3
    job.finish()


def test_with_cupti_12_rates_are_of_the_kernel_and_not_of_the_range_around_it(machine):
    job = machine.job(FAKE_CUPTI_VERSION="28")
    job.order("train")
    report = analyse(capture_counters(job, "flops"))
    gemm, _, softmax = report.counters
    assert (gemm.duration_us, gemm.busiest_pct, gemm.flops_per_s) == (500, 80, 8e14)
    assert (softmax.dram_peak_pct, softmax.flops) == (90, None)
    assert any("did not instrument" in note for note in report.counter_summary.notes)
    job.finish()


def test_other_threads_graphs_and_collectives_stay_out_of_the_range(machine):
    job = machine.job()
    for name in ("gemm", "softmax", "ncclDevKernel_AllReduce", "graph_step"):
        job.order(f"repeat {name}")
    run = capture_counters(job).info.counters
    assert {kernel.name for kernel in run.kernels} == {"gemm", "softmax"}
    assert any("inside CUDA graphs" in note for note in run.notes)
    assert any("Communication" in note for note in run.notes)
    for pattern, code in (
        ("nccl", "counters_only_communication"),
        ("graph_", "counters_only_graphs"),
        ("conv", "no_such_kernel"),
    ):
        assert error_of(job, kernel=pattern).code == code
    job.finish()


def test_a_metric_that_is_unknown_or_needs_a_replay_is_refused(machine):
    job = machine.running()
    for wrong, right in (
        ("dram__byte_read.sum", "dram__bytes_read.sum"),
        ("dram__bytes_read", "dram__bytes_read.sum"),
    ):
        error = error_of(job, wrong)
        assert (error.code, error.fix.split()[3].rstrip("?")) == ("unknown_metric", right)
    assert "needs 2 passes" in error_of(job, "lts__t_sector_hit_rate.pct").message
    job.finish()


@pytest.mark.parametrize(
    ("variables", "code"),
    [
        ({"FAKE_COUNTERS_START": "35"}, "counters_restricted"),
        ({"FAKE_COUNTERS_START": "26"}, "counters_busy"),
        ({"FAKE_COUNTERS_START": "27", "FAKE_GPU": "H100 MIG 1g.10gb"}, "counters_mig"),
        ({"FAKE_COUNTERS_HOST": "46"}, "counters_old_cupti"),
        ({"FAKE_COUNTERS_BLANK": "1"}, "counters_unreadable"),
        ({"FAKE_CUPTI_CALLBACK": "999"}, "cupti_error"),
        ({"FAKE_CUPTI_CALLBACK": "1"}, "cupti_error"),
    ],
)
def test_a_refusal_has_its_cause(machine, variables, code, monkeypatch, tmp_path):
    monkeypatch.setattr(permission, "DRIVER_PARAMS_PATH", tmp_path / "none")
    job = machine.job(**variables)
    job.order("train")
    assert error_of(job).code == code
    job.finish()


def test_a_job_without_the_right_is_told_so_whatever_cupti_says(machine, monkeypatch, tmp_path):
    monkeypatch.setattr(permission, "DRIVER_PARAMS_PATH", tmp_path / "params")
    permission.DRIVER_PARAMS_PATH.write_text("RmProfilingAdminOnly: 1\n")
    monkeypatch.setattr(permission, "_PROFILING_CAPABILITIES", 0)
    job = machine.job(FAKE_COUNTERS_START="999")
    job.order("train")
    assert error_of(job).code == "counters_restricted"


def test_an_old_driver_or_half_a_cupti_is_named(machine, monkeypatch):
    monkeypatch.setattr(find_cupti, "find_nvperf_host", lambda _: "")
    shutil.copy(machine.built / "libcupti.so.13", machine.folder)
    for first, code in (
        (machine.built / "old-driver", "counters_old_driver"),
        (machine.folder, "counters_no_library"),
    ):
        job = machine.job(LD_LIBRARY_PATH=f"{first}:{machine.built}")
        job.order("train")
        assert error_of(job).code == code
        job.finish()


def test_a_kernel_that_does_not_come_again_or_is_too_long_says_so(machine):
    job = machine.job()
    assert error_of(job, during=lambda: job.order("burst 4")).code == "kernels_not_launched"
    long = {"during": lambda: job.order("long 250"), "on_counting": lambda: job.order("steps")}
    assert error_of(job, hold_s=0.5, **long).code == "hold_too_short"
    job.finish()


def test_nothing_is_measured_while_a_graph_is_being_built(machine):
    job, done = machine.running(), threading.Event()

    def build():
        while not done.wait(0.01):
            job.order("node")

    thread = threading.Thread(target=build)
    thread.start()
    try:  # a builder that a busy host holds up for 0.25 s seems to have finished
        error = wait_for(lambda: capture_counters(job).info.counters.error, 60)
    finally:
        done.set()
        thread.join()
    assert error.code == "counters_graph_building"
    job.finish()


def test_the_hold_is_a_budget(machine):
    job = machine.job(FAKE_COUNTERS_MS="150")
    job.order("train")
    run = capture_counters(job, hold_s=0.5).info.counters
    assert 1 <= sum(len(kernel.launches) for kernel in run.kernels) <= 3
    assert any("--hold" in note for note in run.notes)
    job.finish()


def test_a_kernel_that_never_ends_costs_no_more_than_the_hold(machine):
    job = machine.running()
    error = error_of(job, hold_s=0.5, on_counting=lambda: job.order("long 60000"))
    assert error.code == "counters_gpu_busy"
    job.finish()


def once_counting(job, *orders):
    """A thread that gives the orders as soon as the profiler holds the counters."""

    def give():
        wait_for(lambda: job.order("counting"))
        for order in orders:
            job.order(order)

    return threading.Thread(target=give)


@pytest.mark.parametrize("orders", [["begin", "sleep 100", "end"], ["destroy"]])
def test_the_counters_are_given_back_before_a_graphs_capture_or_a_contexts_end(machine, orders):
    job = machine.job(FAKE_COUNTERS_MS="20")
    job.order("train")
    thread = once_counting(job, *orders)
    run = capture_counters(job, on_counting=thread.start).info.counters
    thread.join()
    assert len(run.kernels) == 3
    job.finish()


def test_a_graph_whose_capture_began_in_the_window_is_not_spoiled(machine):
    job = machine.running()
    error = error_of(
        job, during=lambda: (job.order("instantiate"), job.order("sleep 60"), job.order("begin"))
    )
    assert error.code == "counters_graph_building"
    job.order("end")
    job.finish()


def test_a_longer_hold_waits_out_a_longer_queue(machine):
    job = machine.running()
    run = capture_counters(job, hold_s=5, on_counting=lambda: job.order("long 1800")).info.counters
    assert len(run.kernels) == 3
    job.finish()


def test_a_job_that_exits_while_it_is_measured_exits_cleanly(machine):
    job = machine.job(FAKE_COUNTERS_MS="50")
    job.order("train")
    thread = threading.Thread(
        target=lambda: (wait_for(lambda: job.order("counting")), job.send("exit 0"))
    )
    assert capture_counters(job, on_counting=thread.start).info.counters.held_ns > 0
    thread.join()
    assert job.process.wait(20) == 0


def test_a_job_that_exits_in_the_window_keeps_its_capture(machine):
    job = machine.job()
    run = capture_counters(
        job, during=lambda: (job.order("burst 4"), job.send("exit 0"))
    ).info.counters
    assert run.error.code == "counters_interrupted"
