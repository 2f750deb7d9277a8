"""The rules, on captures of real jobs and on the public traces."""

from dataclasses import replace

import pytest

from benchmarks.findings.case import discover_cases
from gputop.analysis.report import analyse
from gputop.formats.read import read
from gputop.model.combined import combined
from tests.support.corpus import TRACES, needs_corpus
from tests.support.paths import DATA

CASES = discover_cases()
# job: what its cure was measured to save, in percent, and a part of that cure
BUSY = {
    "vit_inference_in_fp32": (73, 'set_float32_matmul_precision("high")'),
    "gpt2_with_its_vocabulary": (40, "pad_to_multiple_of=64"),
    "llama_with_eager_attention": (54, 'attn_implementation="sdpa"'),
    "llama_with_one_tensor_at_a_time": (13, "AdamW(..., fused=True)"),
    "vgg_inference_channels_first": (27, "torch.channels_last)"),
    "mlp_with_gelu_written_out": (63, "@torch.compile above gelu"),
}
IDLE = {
    "resnet_loading_in_the_loop": (89, "num_workers=8"),
    "llama_saving_pretrained": (86, "Save less often"),
    "resnet_with_a_heap_of_records": (59, "gc.set_threshold"),
    "llama_emptying_the_cache": (18, "empty_cache() out of the loop"),
    "bert_recompiling_for_each_length": (92, "dynamic=True"),
    "bert_inference_with_half_a_core": (42, "Raise the limit"),
    "electra_compressing_an_index": (79, "Raise the limit"),
    "llama_building_masks_in_python": (84, "on whole tensors"),
    "llama_waiting_for_rewards": (67, "Find out"),
}


def load(name):
    return combined(read([DATA / "faults" / f"{name}.json.gz"]))


@pytest.mark.parametrize("name", BUSY | IDLE)
def test_the_top_finding_has_the_fault_its_line_its_cure_and_its_gain(name):
    (gain_pct, cure), case = (BUSY | IDLE)[name], CASES[name]
    top, *others = analyse(load(name)).findings
    assert (top.kind, top.cause) == (case.kind, case.cause)
    assert top.where.text in case.faulty_lines()
    assert cure in top.remedy
    assert gain_pct / 2 <= top.stake_pct <= 2 * gain_pct
    assert sum(finding.stake_pct for finding in (top, *others)) <= 100
    assert bool(top.numerics) == (name in BUSY)
    assert ("DataLoader" in top.remedy) == (case.cause == "data_loading")


@pytest.mark.parametrize("name", BUSY)
def test_kernels_names_and_order_are_enough_for_a_busy_gpu(name):
    whole = load(name)
    top, bare = (
        analyse(each).findings[0] for each in (whole, replace(whole, host=None, stack=None))
    )
    assert (bare.kind, bare.where) == (top.kind, None)
    assert bare.stake_pct == pytest.approx(top.stake_pct, rel=0.25)


@pytest.mark.parametrize("name", ["tuned_llama", "decoder_with_graphs"])
def test_a_tuned_job_has_no_finding(name):
    assert analyse(load(name)).findings == []


def test_a_sync_inside_a_library_is_not_blamed_on_an_item_of_the_users():
    _, sync = analyse(load("gpt2_with_its_vocabulary")).findings
    assert (sync.kind, "find_packed_sequence_indices" in sync.remedy) == ("host_sync", True)


def test_copies_that_throttling_stretched_are_not_blamed_on_pageable_memory():
    """Two took over 60 ms. With the limit lifted, none takes 2 ms."""
    (finding,) = analyse(load("electra_compressing_an_index")).findings
    assert finding.cause == "cpu_throttling"


def test_categories_add_up_and_follow_the_operator():
    report = analyse(load("llama_with_one_tensor_at_a_time"))
    shares = {total.category: total.share_pct for total in report.categories}
    assert sum(total.total_us for total in report.categories) == pytest.approx(report.gpu_time_us)
    assert shares["optimizer"] > shares["elementwise"]
    (update,) = (kernel for kernel in report.kernels if "addcdiv" in kernel.name)
    (arithmetic, *_) = report.categories[0].precisions
    assert update.category == "optimizer"
    assert (arithmetic.precision, arithmetic.tensor_cores) == ("bf16", True)


@needs_corpus
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cuda_a100_graphs_nccl.json.gz", ["stalled_queue", "exposed_communication"]),
        ("nsys_h100_2gpu.sqlite", ["exposed_copy"]),
        ("old_kineto_2021_resnet50.json.gz", ["fp32_matmul"]),
        ("rocm_vllm_full_graph.json.gz", []),
        ("dlrm_8rank", ["straggler"]),
    ],
)
def test_public_traces(name, expected):
    report = analyse(combined(read([TRACES / name])))
    assert [finding.kind for finding in report.findings][: len(expected) or None] == expected
    assert not any("TF32" in finding.remedy for finding in report.findings)  # two are of V100s
    assert sum(finding.stake_pct for finding in report.findings) <= 100
    assert sum(kernel.share_pct for kernel in report.kernels if kernel.category == "other") < 10
