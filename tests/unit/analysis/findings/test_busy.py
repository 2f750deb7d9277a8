"""The rules for a busy GPU, on real kernels' names in made-up orders."""

from dataclasses import replace

import numpy as np
import pytest

from gputop.analysis.report import analyse
from gputop.model.capture import Device
from gputop.model.stacks import Frame, Operator, Site, StackTableBuilder
from gputop.model.trace import EventKind
from tests.support.traces import trace

SGEMM = "ampere_sgemm_128x64_nn"
TF32 = "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x64_16x6_nn_align4>(Params)"
BF16 = "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_TNT"
ODD = "cutlass_75_tensorop_bf16_s1688gemm_bf16_128x128_tn_align1"
TORCH = "void at::native::vectorized_elementwise_kernel<4, at::native::{}>(int)".format
ADD, MUL, UPDATE = map(
    TORCH, ("CUDAFunctor_add<float>", "MulFunctor<float>", "addcdiv_cuda_kernel")
)
SOFTMAX = "void softmax_warp_forward<float, float, float, 10, {}, false>(float*)".format
FOREACH = (
    "void at::native::multi_tensor_apply_kernel<at::native::BinaryOpListAlphaFunctor<float>>()"
)
PACKAGES = "/home/ml/.venv/lib/python3.12/site-packages"
MAIN = Frame("main", "/home/ml/train.py", 9)


def run(step, gpu="NVIDIA A100-SXM4-80GB", gap_us=0, sites=None, streams=1):
    """Return the report of ten steps. A step has names and microseconds; `sites` is by name."""
    events, now = [], 0
    for name, length_us in step * 10:
        events += [
            (name, now, length_us * 1000, {"stream": n, "kind": int("Memcpy" in name)})
            for n in range(streams)
        ]
        now += (length_us + gap_us) * 1000
    made = trace(events, devices=(Device(0, name=gpu),))
    if sites:
        table = StackTableBuilder()
        ids = np.array([table.add(sites.get(name, Site())) for name in made.names])
        made = replace(made, stack=ids[made.name], stacks=table.build())
    return analyse(made)


def kinds(*arguments, **options):
    return [finding.kind for finding in run(*arguments, **options).findings]


@pytest.mark.parametrize(
    ("gpu", "gemm", "other", "cure"),
    [
        ("NVIDIA H100 80GB HBM3", SGEMM, ADD, "set_float32_matmul_precision"),
        ("NVIDIA H100 80GB HBM3", SGEMM, "loop_add_fusion", "jax_default_matmul_precision"),
        ("NVIDIA H100 80GB HBM3", SGEMM, "relax", "cublasSetMathMode"),
        ("NVIDIA A100-PCIE-40GB", "implicit_convolve_sgemm", ADD, "cudnn.allow_tf32"),
        ("Tesla V100-SXM2-16GB", "volta_sgemm_64x64_nt", ADD, "torch.float16"),
        ("Tesla T4", "volta_sgemm_64x64_nt", "loop_add_fusion", "jnp.float16"),
        ("NVIDIA GeForce RTX 2080 Ti", "volta_sgemm_64x64_nt", ADD, "torch.float16"),
        ("NVIDIA RTX 2000 Ada Generation", SGEMM, ADD, "torch.bfloat16"),
        ("NVIDIA GeForce RTX 4090", SGEMM, ADD, "torch.bfloat16"),
        ("AMD Instinct MI250X", "Cijk_Alik_Bljk_SB_MT64x16x32_MI16x16x1", ADD, "torch.bfloat16"),
        (None, "volta_sgemm_64x64_nt", ADD, "torch.float16"),
        (None, SGEMM, ADD, "set_float32_matmul_precision"),
    ],
)
def test_the_cure_for_fp32_fits_the_gpu_and_the_framework(gpu, gemm, other, cure):
    (finding,) = run([(gemm, 900), (other, 100)], gpu).findings
    assert (finding.kind, cure in finding.remedy) == ("fp32_matmul", True)
    assert 40 < finding.stake_pct < 70


@pytest.mark.parametrize(
    ("step", "gpu"),
    [
        ([("maxwell_sgemm_128x64_nn", 900)], "Tesla P100-PCIE-16GB"),
        ([("volta_sgemm_64x64_nt", 900)], "NVIDIA GeForce GTX 1660"),
        ([("my_sgemm", 900)], "Unheard Of"),
        ([("Cijk_Alik_Bljk_SB_MT64x16x32_MI16x16x1", 900)], "AMD Radeon RX 7900 XTX"),
        ([(SGEMM, 600), (TF32, 400)], "NVIDIA A100"),
        ([(SGEMM, 4)], "NVIDIA A100"),
        ([("void gemv2T_kernel_val<int, int, float, float>(float)", 900)], "NVIDIA A100"),
        ([("ampere_dgemm_128x64_nn", 900)], "NVIDIA A100"),
    ],
    ids=[
        "Pascal",
        "no tensor cores",
        "unknown GPU",
        "Radeon",
        "TF32 is on",
        "tiny",
        "vector",
        "fp64",
    ],
)
def test_fp32_is_no_finding_where_no_cure_is_known_to_help(step, gpu):
    assert kinds(step, gpu) == []


def test_a_saving_counts_less_if_other_kernels_hide_it_or_the_host_cannot_keep_up():
    alone, beside = (run([(SGEMM, 900)], streams=n).findings[0].stake_pct for n in (1, 2))
    assert beside == pytest.approx(alone) and alone < 100
    assert kinds([(SGEMM, 200)] * 5, gap_us=250) == ["launch_bound"]


def test_alignment_is_judged_by_the_width_of_the_type():
    assert (
        kinds([(ODD, 900)])
        == kinds([(TF32.replace("align4", "align1"), 900)])
        == ["unaligned_matmul"]
    )
    assert kinds([(TF32, 900)]) == kinds([(ODD.replace("align1", "align8"), 900)]) == []
    assert kinds([(ODD.replace("align1", "align16"), 900)]) == []


def test_shapes_name_the_size_to_pad():
    site = Site((MAIN,), Operator("aten::mm", ((8192, 768), (768, 50257)), "bfloat16"))
    (finding,) = run([(ODD, 900)], sites={ODD: site}).findings
    assert finding.evidence[-1] == "The sizes at fault: 50,257 (pad to 50,264)."


def attention(softmax):
    return [(BF16, 100), (MUL, 200), (softmax, 100), (ADD, 200), (BF16, 100), ("norm_kernel", 300)]


def test_attentions_gain_is_all_between_its_products_and_is_not_counted_again():
    (finding,) = run(attention(SOFTMAX("false"))).findings
    assert (finding.kind, finding.stake_pct) == ("unfused_attention", pytest.approx(50))


def test_a_loss_or_a_softmax_between_linear_layers_is_no_attention():
    assert kinds(attention(SOFTMAX("true"))) == []
    assert kinds([(BF16, 100), (SOFTMAX("false"), 300), (TF32, 100), ("norm_kernel", 9)]) == []
    linear = {BF16: Site((MAIN,), Operator("aten::addmm"))}
    assert kinds(attention(SOFTMAX("false")), sites=linear) == []


@pytest.mark.parametrize(
    ("inner", "cure"),
    [
        (
            Frame("multi_head_attention_forward", f"{PACKAGES}/torch/nn/functional.py", 1),
            "need_weights=False",
        ),
        (
            Frame("f", "/home/ml/m.py", 1, text="F.scaled_dot_product_attention(q, k, v)"),
            "4-D inputs",
        ),
        (Frame("f", "/home/ml/m.py", 1, text="w = s.softmax(-1)"), "Replace it with torch"),
    ],
)
def test_the_cure_for_attention_fits_the_code(inner, cure):
    sites = dict.fromkeys((MUL, ADD, SOFTMAX("false")), Site((inner, MAIN)))
    assert cure in run(attention(SOFTMAX("false")), sites=sites).findings[0].remedy


def test_adam_is_known_by_its_cycle_and_a_model_with_one_such_kernel_is_not():
    cycle = [(ADD, 50), (MUL, 50), (UPDATE, 50)]
    assert kinds([(BF16, 900), *cycle * 6]) == ["unfused_optimizer"]
    assert kinds([(BF16, 900), *cycle] * 6) == []


STEP = Frame("wrapper", f"{PACKAGES}/torch/optim/optimizer.py", 1)


@pytest.mark.parametrize(
    ("inner", "category", "cure"),
    [
        ((STEP,), "optimizer", "fused=True"),
        (
            (Frame("Lion.step", "/home/ml/lion.py", 5), STEP),
            "optimizer",
            "torch.compile(optimizer.step)",
        ),
        (
            (Frame("loss", "/home/ml/m.py", 5), Frame("closure", "/home/ml/m.py", 7), STEP),
            "elementwise",
            None,
        ),
        (
            (Frame("clip_grad_norm_", f"{PACKAGES}/torch/nn/utils/clip_grad.py", 5),),
            "elementwise",
            None,
        ),
    ],
    ids=["PyTorch's", "the user's", "a closure", "clipping"],
)
def test_the_stack_says_what_is_the_optimizers(inner, category, cure):
    report = run([(BF16, 400), (FOREACH, 600)], sites={FOREACH: Site((*inner, MAIN))})
    assert report.categories[0].category == category
    assert [cure in finding.remedy for finding in report.findings] == ([True] if cure else [])


def test_kernels_that_a_compiler_made_are_not_sent_to_it_again():
    assert kinds([(BF16, 100), *[(ADD, 100)] * 9]) == ["unfused_elementwise"]
    assert kinds([(BF16, 100), *[("triton_poi_fused_add_0", 100)] * 9]) == []
    assert kinds([(BF16, 100), *[("loop_add_fusion", 100)] * 9]) == []
    assert kinds([(BF16, 100), (ADD, 900)]) == []


def test_a_small_grid_gets_only_what_another_cure_would_leave():
    events = [(SGEMM, n * 500_000, 500_000, {"grid": (8, 1, 1)}) for n in range(40)]
    fp32, grids = analyse(trace(events, devices=(Device(0, name="H200", sm_count=132),))).findings
    assert (fp32.kind, grids.kind) == ("fp32_matmul", "small_grid")
    assert 95 < fp32.stake_pct + grids.stake_pct < 100


def test_copies_beside_a_collective_or_each_other_count_once():
    def step(start):
        yield BF16, start, 1_000_000
        yield "ncclKernel_AllGather", start + 1_000_000, 3_000_000, {"stream": 8}
        for stream, (memory, ms) in enumerate((("Pageable", 6), ("Pinned", 9))):
            columns = {"stream": stream, "kind": EventKind.COPY}
            yield f"Memcpy HtoD ({memory} -> Device)", start + 1_000_000, ms * 1_000_000, columns

    report = analyse(trace([event for n in range(9) for event in step(n * 10_000_000)]))
    assert [finding.stake_pct for finding in report.findings] == [30, 30, 30]


def test_a_softmax_whose_result_goes_to_the_host_is_no_attention():
    step = [(MUL, 50), (BF16, 100), (SOFTMAX("false"), 200), ("Memcpy DtoH (Device -> Pinned)", 2)]
    assert kinds(step) == []


def test_only_the_output_layer_is_told_to_pad_the_vocabulary():
    def remedy(text):
        frame = Frame(
            "T5.forward", f"{PACKAGES}/transformers/models/t5/modeling_t5.py", 1, text=text
        )
        return run([(ODD, 900)], sites={ODD: Site((frame, MAIN))}).findings[0].remedy

    assert "vocabulary" in remedy("logits = self.lm_head(x)")
    assert "vocabulary" not in remedy("outputs = self.decoder(")


@pytest.mark.parametrize(("layer", "cure"), [("1", "unsqueeze"), ("2", "last)"), ("3", "last_3d)")])
def test_the_layout_fits_the_convolutions_dimensions(layer, cure):
    frame = Frame(f"Conv{layer}d._conv_forward", f"{PACKAGES}/torch/nn/modules/conv.py", 1)
    sites = {"nchwToNhwcKernel": Site((frame, MAIN))}
    assert cure in run([("nchwToNhwcKernel", 900), (ADD, 9)], sites=sites).findings[0].remedy


def test_a_lambda_is_not_told_to_take_a_decorator():
    sites = {ADD: Site((Frame("main.<locals>.<lambda>", MAIN.file, 3), MAIN))}
    assert "into a function" in run([(BF16, 9), *[(ADD, 100)] * 9], sites=sites).findings[0].remedy
