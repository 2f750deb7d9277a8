import json
import os
import subprocess
from dataclasses import replace
from functools import cache

import pytest

from gputop.analysis.report import analyse
from gputop.formats.chrome.writer import save_trace
from gputop.formats.read import read
from gputop.model.combined import combined
from tests.support.corpus import TRACES, needs_corpus
from tests.support.hta import needs_hta
from tests.support.paths import DATA

EXPECTED = json.loads((TRACES / "expected.json").read_text()) if TRACES.is_dir() else {}
# The corpus counts ROCm's copy and fill kernels as kernels, and gputop does not.
REFILED = {
    "jax_mi300_conv_derived.trace.json.gz": {
        "kernel_count": 200,
        "memcpy_count": 35,
        "kernel_total_us": 27573.556,
    },
    "rocprofv3_results.json.gz": {"kernel_count": 37549, "kernel_total_us": 4418642.151},
    # Nor does it know the graphs that were launched before a trace began.
    "cuda_a100_graphs_nccl.json.gz": {"graph_kernel_count": 148},
}


@cache
def report(name):
    return analyse(combined(read([TRACES / name])))


def on_the_gpu_alone(name):
    (trace,) = read([TRACES / f"{name}.json.gz"])
    return analyse(replace(trace, host=None, stack=None))


@needs_corpus
def test_every_trace_has_its_totals_listed():
    files = {str(path.relative_to(TRACES)) for path in TRACES.rglob("*") if path.is_file()}
    assert files - set(EXPECTED) == {"MANIFEST.tsv", "expected.json", "inflate.py", "oracle.py"}


@needs_corpus
@pytest.mark.parametrize("name", EXPECTED)
def test_totals(name):
    found = report(name)
    totals = {
        "kernel_count": found.kernel_count,
        "kernel_total_us": found.kernel_time_us,
        "memcpy_count": found.copy_count,
        "memset_count": found.memset_count,
        "top_kernels": [
            {"name": k.raw_name, "calls": k.calls, "total_us": k.total_us}
            for k in found.kernels[:3]
        ],
        "devices": {
            str(d.device): {"span_us": d.span_us, "busy_us": d.busy_us} for d in found.devices
        },
        "graph_launch_calls": sum(c.calls for c in found.api_calls if "GraphLaunch" in c.name),
        "graph_kernel_count": sum(graph.kernel_count for graph in found.graphs),
        "skipped_gpu_events": found.untimed_count,
    }
    assert {key: totals[key] for key in EXPECTED[name]} == EXPECTED[name] | REFILED.get(name, {})
    for device in found.devices:
        kinds = device.compute_us + device.communication_us + device.memory_us + device.idle_us
        assert kinds == pytest.approx(device.span_us)


@needs_corpus
def test_a_hip_graph_shows_its_kernels_by_name():
    (graph,) = report("rocm_vllm_full_graph.json.gz").graphs
    names = [node.name for node in graph.nodes]
    assert (graph.launches, len(names)) == (1, 421)
    assert names[3:5] == ["rotary_embedding_kernel", "reshape_and_cache_flash_kernel"]
    assert names.count("_matmul_ogs_NNT_bf16xbf16xmxfp4_16x128x256x1_swiglu") == 24


@needs_corpus
@pytest.mark.parametrize(
    "name", ["cuda_a100_ddp_nccl_ns", "diff_control_a100", "old_kineto_2021_resnet50"]
)
def test_the_step_is_the_same_with_and_without_the_annotations(name):
    found = report(f"{name}.json.gz")
    steps = next(scope for scope in found.annotations if scope.name == "ProfilerStep")
    for step in found.step, on_the_gpu_alone(name).step:
        assert step.count == steps.calls
        assert step.period_us == pytest.approx(steps.host_us / steps.calls, rel=0.03)


@needs_corpus
@pytest.mark.parametrize("name", ["cuda_h100_bert", "rocm_vllm_full_graph", "rocm_mi250_toy"])
def test_the_layers_of_one_step_are_no_steps(name):
    assert report(f"{name}.json.gz").step.count == 1
    assert on_the_gpu_alone(name).step is None


@needs_corpus
def test_an_iteration_of_vllm_has_its_phase_and_its_layers():
    found = report("rocm_vllm_full_graph.json.gz")
    assert [(p.name, p.batch_size, p.tokens) for p in found.phases] == [("decode", 32, 32)]
    assert [run.count for run in found.layers] == [12]  # pairs, as two kinds of attention alternate


@needs_corpus
@pytest.mark.parametrize("name", EXPECTED)
def test_short_names_are_distinct(name):
    kernels = report(name).kernels
    assert len({kernel.name for kernel in kernels}) == len(kernels)


@needs_corpus
def test_a_folder_of_ranks_names_the_straggler():
    found = report("dlrm_8rank")
    assert [device.rank for device in found.devices] == list(range(8))
    assert [f.label for f in found.findings if f.kind == "straggler"] == ["rank 7"]


@needs_corpus
def test_collectives_of_one_kernel_are_told_apart():
    found = report("rocm_merged_4rank_rccl.json.gz")
    assert {total.name for total in found.collectives} == {"allreduce", "broadcast"}
    assert [finding.kind for finding in found.findings] == ["straggler"]


@needs_corpus
def test_counter_ranges_are_no_timings():
    found = report("cuda_a100_cupti_counters.json.gz")
    assert "counter mode" in found.warnings[0]
    assert sum(each.calls for each in found.counters) == 77
    assert all(each.operator for each in found.counters)


@needs_corpus
def test_python_frames_give_lines_modules_and_rates():
    found = report("cuda_h100_bert.json.gz")
    assert [(line.function, line.line, line.share_pct) for line in found.lines] == [
        ("run_on_input", 28, 100)
    ]
    assert (found.modules[0].name, found.modules[0].layers[0].name) == (
        "BertSdpaSelfAttention",
        "Linear",
    )
    head = next(each for each in found.shapes if (512, 30522) in each.shapes)
    assert (head.operator, head.dtype, head.calls) == ("aten::addmm", "bfloat16", 1)
    assert head.tflops == pytest.approx(2 * 141 * 512 * 30522 / head.gpu_us / 1e6, rel=1e-3)


@needs_corpus
def test_backward_kernels_have_the_line_of_the_forward_pass():
    line = report("old_kineto_2021_resnet50.json.gz").lines[0]
    assert (line.file, line.line) == ("resnet50_profiler_api.py", 46)
    assert line.share_pct > 90 and line.backward_us > 1.5 * line.forward_us


@needs_hta
@pytest.mark.parametrize(
    "capture", sorted(DATA.glob("captures/*.json.gz")), ids=lambda path: path.name
)
def test_holistic_trace_analysis_agrees_on_our_own_captures(tmp_path, capture):
    save_trace(*read([capture]), tmp_path / capture.name)
    script = (
        "import sys; from hta.trace_analysis import TraceAnalysis\n"
        "trace = TraceAnalysis(trace_dir=sys.argv[1]).t; events = trace.get_trace(0)\n"
        "kernels = events[events.cat == trace.symbol_table.get_sym_id_map()['kernel']]\n"
        "print(len(kernels), kernels.dur.sum())"
    )
    command = [os.environ["GPUTOP_TEST_HTA"], "-c", script, tmp_path]
    output = subprocess.check_output(command, env=os.environ | {"HTA_DISABLE_NS_ROUNDING": "1"})
    ours, (count, total) = analyse(*read([capture])), output.split()[-2:]
    assert (int(count), round(float(total), 3)) == (ours.kernel_count, ours.kernel_time_us)
