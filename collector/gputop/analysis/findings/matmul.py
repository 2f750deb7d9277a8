"""Findings about matrix products and convolutions that miss the GPU's fast kernels."""

from typing import NamedTuple

import numpy as np

from gputop.analysis.core.index import TraceIndex, cached_on_index
from gputop.analysis.findings import savings
from gputop.analysis.findings.rule import Fault, rule
from gputop.analysis.gpu.categories import (
    event_categories,
    is_among,
    map_kernel_names,
)
from gputop.analysis.gpu.platform import Framework, Generation, find_framework, find_generation
from gputop.base.arrays import Array
from gputop.kernels.kinds import NameKind
from gputop.kernels.precision import read_alignment, read_arithmetic
from gputop.model.report import Category

_PRODUCTS = Category.MATMUL, Category.CONVOLUTION
_MAX_TF32_FRACTION = 0.1  # of the time in fp32; with more, TF32 is already allowed
_ALIGNED_BYTES = 16
_BYTES_BY_PRECISION = {"fp16": 2, "bf16": 2, "tf32": 4}
_MAX_SIZES_NAMED = 3


class _Cure(NamedTuple):
    precision: str
    speedup: float  # about half of what the peak rates promise


_FP32_CURES = {
    Generation.FP16_ONLY: _Cure("float16", 3),
    Generation.GRAPHICS: _Cure("bfloat16", 2),
    Generation.AMPERE: _Cure("TF32", 4),
    Generation.HOPPER: _Cure("TF32", 4),
    Generation.INSTINCT: _Cure("bfloat16", 4),
}
_NUMERICS = {
    "TF32": "TF32 keeps 10 bits of each input's mantissa; training seldom notices.",
    "bfloat16": "bfloat16 keeps 7 bits of each input's mantissa, so check the accuracy.",
    "float16": "float16 keeps 10 bits of mantissa and overflows at 65,504, so check the accuracy.",
}


@cached_on_index
def _has_precision(index: TraceIndex, precision: str) -> Array:
    return map_kernel_names(
        index, lambda name: read_arithmetic(name).precision == precision, bool, _PRODUCTS
    )


def _products(index: TraceIndex, device: int, category: Category, precision: str) -> Array:
    events = index.events_by_device[device]
    events = events[_has_precision(index, precision)[events]]
    is_convolution = is_among(event_categories(index)[events], [Category.CONVOLUTION])
    return np.compress(is_convolution == (category == Category.CONVOLUTION), events)


def _fp32_products(index: TraceIndex, device: int, category: Category, cure: _Cure) -> Array:
    """Return the kernels in fp32 that the cure would change."""
    events = _products(index, device, category, "fp32")
    events = events[~index.has_name(NameKind.MEMORY_BOUND_PRODUCT)[events]]
    tf32_ns = index.duration_ns[_products(index, device, category, "tf32")].sum()
    is_allowed = tf32_ns > _MAX_TF32_FRACTION * index.duration_ns[events].sum()
    return events[:0] if is_allowed and cure.precision == "TF32" else events


def _fp32_remedy(
    framework: Framework, precision: str, has_matmuls: bool, has_convolutions: bool
) -> str:
    if framework == Framework.PYTORCH and precision == "TF32" and not has_matmuls:
        return (
            "set torch.backends.cudnn.allow_tf32 = True if the job turns it off. If not, use "
            'torch.autocast("cuda", torch.bfloat16), which keeps 7 bits of mantissa'
        )
    if framework == Framework.PYTORCH and precision == "TF32":
        settings = ['torch.set_float32_matmul_precision("high")']
        settings += ["torch.backends.cudnn.allow_tf32 = True"] if has_convolutions else []
        return f"allow TF32 at the start, with {' and '.join(settings)}"
    if framework == Framework.PYTORCH:
        scaler = ", with torch.amp.GradScaler() to train" if precision == "float16" else ""
        return f'run the forward pass under torch.autocast("cuda", torch.{precision}){scaler}'
    if framework == Framework.JAX and precision == "TF32":
        return 'allow TF32 with jax.config.update("jax_default_matmul_precision", "tensorfloat32")'
    if framework == Framework.JAX:
        return f"cast their inputs with .astype(jnp.{precision})"
    if precision == "TF32":
        return "allow TF32; in cuBLAS, with cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH)"
    return f"give them their inputs in {precision}"


@rule("fp32_matmul", "Matrix products in fp32")
def find_fp32_matmul(index: TraceIndex, device: int) -> Fault | None:
    if not _has_precision(index, "fp32")[index.events_by_device[device]].any():
        return None
    generation = find_generation(index, device)
    if not generation or not (cure := _FP32_CURES.get(generation)):
        return None
    matmuls, convolutions = (_fp32_products(index, device, each, cure) for each in _PRODUCTS)
    events = np.append(matmuls, convolutions)
    saved_ns = savings.saved_by_speedup(index, events, cure.speedup)
    if not savings.expected_saving_ns(index, device, saved_ns):
        return None
    has_both = len(matmuls) and len(convolutions)
    what = "Matrix products" if len(matmuls) else "Convolutions"
    how = (
        "the slowest type for them" if generation == Generation.INSTINCT else "without tensor cores"
    )
    framework = find_framework(index, device)
    return savings.kernel_fault(
        index,
        device,
        events,
        saved_ns,
        summary=f"{what}{' and convolutions' if has_both else ''} run in fp32, {how}",
        evidence=[
            f"In {cure.precision} they should run about {cure.speedup:g} times as fast here."
        ],
        remedy=_fp32_remedy(framework, cure.precision, len(matmuls) > 0, len(convolutions) > 0),
        numerics=_NUMERICS[cure.precision],
    )


def _misalignment(name: str) -> int:
    """Return how many times narrower a tensor-core kernel's loads are than they could be, or 0."""
    precision, uses_tensor_cores = read_arithmetic(name)
    size, alignment = _BYTES_BY_PRECISION.get(precision or ""), read_alignment(name)
    if not (uses_tensor_cores and size and alignment):
        return 0
    return _ALIGNED_BYTES // (size * alignment) if size * alignment < _ALIGNED_BYTES else 0


@cached_on_index
def _misalignments(index: TraceIndex) -> Array:
    return map_kernel_names(index, _misalignment, np.uint8, [Category.MATMUL])


def _describe_odd_sizes(index: TraceIndex, events: Array) -> list[str]:
    shapes = (
        site.operator and site.operator.shapes for site, _ in savings.costliest_sites(index, events)
    )
    sizes = (size for each in shapes for shape in each or () for size in shape[-2:])
    if odd := list(dict.fromkeys(size for size in sizes if size % 8 and size > 1)):
        pairs = (f"{size:,} (pad to {size + -size % 8:,})" for size in odd[:_MAX_SIZES_NAMED])
        return [f"The sizes at fault: {', '.join(pairs)}."]
    return ["A capture with --shapes names the size."]


@rule("unaligned_matmul", "Unaligned matrix sizes")
def find_unaligned_matmul(index: TraceIndex, device: int) -> Fault | None:
    events = index.events_by_device[device]
    narrowing = _misalignments(index)[events]
    events, narrowing = events[narrowing > 0], narrowing[narrowing > 0]
    # From Hopper on, an unaligned product also falls back to an earlier generation's kernel.
    is_hopper = len(events) and find_generation(index, device) == Generation.HOPPER
    speedups = (1 + narrowing / 8) * (2 if is_hopper else 1)
    saved_ns = savings.saved_by_speedup(index, events, speedups)
    if not savings.expected_saving_ns(index, device, saved_ns):
        return None
    remedy = "round the layer's width, or whichever size is odd there, up to a multiple of 8"
    if savings.mostly_from(
        index, events, r"transformers/.*(lm_head|embed_out)\(|LMPredictionHead\.forward"
    ):
        remedy = "pad the vocabulary: model.resize_token_embeddings(pad_to_multiple_of=64)"
    speedup = index.duration_ns[events].sum() / (index.duration_ns[events] / speedups).sum()
    return savings.kernel_fault(
        index,
        device,
        events,
        saved_ns,
        summary="Matrix products use slow kernels, since a size is not a multiple of 8",
        evidence=[
            f"Aligned, they should run about {speedup:.2g} times as fast.",
            *_describe_odd_sizes(index, events),
        ],
        remedy=remedy,
        numerics="That adds weights. Mask padded outputs wherever they could be chosen.",
    )
