"""Counters in commands and files. counters.json.gz is of tests/gpu/jobs/train.py on an H100."""

import gzip
import json

import pytest

import gputop
from tests.support.corpus import TRACES, needs_corpus
from tests.support.paths import DATA

TRAIN = DATA / "counters.json.gz"


def test_capture_states_the_hold_first_and_the_saved_file_gives_the_same_figures(machine):
    job = machine.running()
    ran = machine.run(
        "capture", job.pid, "-d", "100ms", "--counters", "--hold", "1.5s", "-o", "c.json", "--json"
    )
    assert "at most 1.5 s" in ran.stderr.splitlines()[0]
    report = json.loads(ran.stdout)["captures"][0]["report"]
    assert report["counters"][0]["verdict"] == "compute-bound"
    assert machine.json("report", "c.json")["counters"] == report["counters"]

    failed = machine.run(
        "capture", job.pid, "-d", "50ms", "--counters", "--kernel", "conv", "-o", "c.json"
    )
    assert (failed.returncode, "Saved" in failed.stdout) == (1, True)
    assert "No kernel of process" in failed.stderr
    assert "The busiest are: gemm" in machine.run("report", "c.json").stdout
    job.finish()


def test_a_real_capture_has_the_h100s_peaks_and_a_roofline(machine):
    report = gputop.load(TRAIN).report
    verdicts = {each.name.split("_")[0]: each.verdict for each in report.counters}
    assert (verdicts["nvjet"], verdicts["vectorized"]) == ("compute-bound", "memory-bound")
    top = report.counters[0]
    assert top.peak_dram_bytes_per_s == pytest.approx(3.35e12, rel=0.01)
    assert top.flops_peak_pct == pytest.approx(top.busiest_pct, abs=1)
    text = machine.run("report", TRAIN, "--ascii").stdout
    assert text.isascii()
    assert "DRAM 3.35 TB/s" in text
    assert "several sizes of problem" in " ".join(text.split())


@needs_corpus
def test_a_kineto_trace_that_asked_for_counters_and_has_none_says_so(machine):
    source = TRACES / "cuda_a100_cupti_counters.json.gz"
    text = machine.run("report", source).stdout
    assert "in aten::addmm" in text
    assert "peak is unknown" in text
    trace = json.loads(gzip.decompress(source.read_bytes()))
    trace["traceEvents"] = [
        e for e in trace["traceEvents"] if e.get("cat") != "cuda_profiler_range"
    ]
    (machine.folder / "empty.json").write_text(json.dumps(trace))
    warning = machine.json("report", "empty.json")["warnings"][0]
    assert "asked for hardware counters" in warning
    assert "--counters" in warning
