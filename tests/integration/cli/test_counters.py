"""Counters in commands and files. counters.json.gz is of tests/gpu/jobs/train.py on an H100."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gputop
from gputop.analysis.counters.roofline import derive_metrics
from gputop.cli.arguments import parse_arguments
from gputop.model.report import KernelCounters
from gputop.present.report.roofline_plot import RooflinePlot
from tests.integration.cli.test_run import script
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


def test_a_short_script_has_its_first_launches_measured(machine):
    command = "sh", "-c", script(machine, "burst 2", "named once")
    ran = machine.run(
        "run", "--capture", "--counters", "--metrics", "cache", "--json", "--", *command
    )
    report = json.loads(ran.stdout.splitlines()[-1])["captures"][0]["report"]
    assert (ran.returncode, report["kernel_count"]) == (0, 3)
    assert {each["name"] for each in report["counters"]} == {"gemm", "softmax", "once"}
    text = machine.run("report", next(machine.captures.iterdir())).stdout
    assert "Not every kernel has the figures of the preset cache" in text
    assert "the holds for counters look like gaps" in text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--kernel gemm", "--kernel needs --counters"),
        ("--counters --kernel (", "not a regular expression"),
        ("--counters --metrics FLOP", "Did you mean flops?"),
        ("--counters --metrics a,,b", "neither a preset"),
        ("--counters --hold 1m", "from 0.5 to 30 s"),
        ("--counters --live", "needs the agent"),
    ],
)
def test_wrong_usage_is_refused_before_any_attach(arguments, words, capsys):
    with pytest.raises(SystemExit) as raised:
        parse_arguments(["capture", *arguments.split()])
    assert raised.value.code == 2
    assert words in capsys.readouterr().err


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


def test_without_a_peak_there_are_rates_but_no_share_or_verdict():
    values = {
        "gpu__time_duration.sum": 1e3,
        "dram__bytes_read.sum": 2e6,
        "dram__bytes_write.sum": 0,
    }
    found = derive_metrics(values)
    assert (found["dram_bytes_per_s"], found["dram_peak_pct"]) == (2e12, None)
    assert (found.get("verdict"), found["flops"]) == (None, None)


FIGURE = st.floats(1e-6, 1e18)


@given(
    st.lists(
        st.tuples(FIGURE, FIGURE, st.none() | FIGURE, st.none() | FIGURE), min_size=1, max_size=4
    ),
    st.integers(50, 300),
)
def test_the_plot_fits_its_width_and_shows_every_kernel(points, width):
    keys = "flops_per_byte", "flops_per_s", "peak_flops_per_s", "peak_dram_bytes_per_s"
    kernels = {
        mark: KernelCounters(
            "k", None, 1, 1, {}, precision="FP32", **dict(zip(keys, point, strict=True))
        )
        for mark, point in zip("WXYZ", points, strict=False)
    }
    lines = RooflinePlot(kernels).lines(width)
    assert max(map(len, lines)) <= width
    assert all(mark in "".join(lines) or "*" in "".join(lines) for mark in kernels)
