"""Describes a call of a PyTorch operator from its inputs: shapes, data type and FLOPs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gputop.model.stacks import Operator


@dataclass(frozen=True)
class TensorInput:
    shape: tuple[int, ...]
    dtype: str | None  # as in torch, such as "bfloat16"


# None stands for any other input, and for one that was not recorded.
Input = TensorInput | int | tuple[int, ...] | None
_FlopCounter = Callable[[Sequence[Input]], float]

_MAX_FLOPS = 1e30


def _shape(value: Input) -> tuple[int, ...]:
    if not isinstance(value, TensorInput):
        raise ValueError("not a tensor")
    return value.shape


def _numbers(value: Input, count: int) -> tuple[int, ...]:
    """Return a list of integers, where one may stand for all."""
    if not isinstance(value, tuple):
        raise ValueError("not a list")
    return value * count if len(value) == 1 else value


def _flag(value: Input) -> bool:
    if not isinstance(value, int):
        raise ValueError("not a flag")
    return bool(value)


def _matmul(first: int) -> _FlopCounter:
    def count(inputs: Sequence[Input]) -> float:
        return 2 * math.prod(_shape(inputs[first])) * _shape(inputs[first + 1])[-1]

    return count


def _convolution(stride: int, padding: int, dilation: int) -> _FlopCounter:
    def count(inputs: Sequence[Input]) -> float:
        (batch, _, *sizes), weight = _shape(inputs[0]), _shape(inputs[1])
        settings = (_numbers(inputs[n], len(sizes)) for n in (stride, padding, dilation))
        outputs = math.prod(
            (size + 2 * pad - spread * (kernel - 1) - 1) // step + 1
            for size, kernel, step, pad, spread in zip(sizes, weight[2:], *settings, strict=True)
        )
        return 2 * batch * outputs * math.prod(weight)

    return count


def _convolution_backward(inputs: Sequence[Input]) -> float:
    is_transposed, wanted = _flag(inputs[7]), _numbers(inputs[10], 3)
    batch, _, *sizes = _shape(inputs[1 if is_transposed else 0])
    return 2 * batch * math.prod(sizes) * math.prod(_shape(inputs[2])) * sum(wanted[:2])


def _attention(
    query: int, causal: int, length_axis: int, window: int | None = None
) -> _FlopCounter:
    """Count as FlashAttention does: 2 products forward, 5 backward, and half of each if causal.

    Backward operators take the gradient first, so that their query is the second input.
    """

    def count(inputs: Sequence[Input]) -> float:
        queries, keys, values = (_shape(inputs[query + n]) for n in range(3))
        windows = inputs[window : window + 1] if window else ()  # older releases have none
        if len(queries) != 4 or any(size not in (None, -1) for size in windows):
            raise ValueError("packed sequences, or a sliding window")
        is_halved = _flag(inputs[causal]) and queries[length_axis] == keys[length_axis]
        widths = 3 * queries[3] + 2 * values[3] if query else queries[3] + values[3]
        return widths * math.prod(queries[:3]) * keys[length_axis] * (1 if is_halved else 2)

    return count


# The innermost operators, which are those that launch. Numbers are places in their arguments.
_FLOP_COUNTERS: dict[str, _FlopCounter] = {
    **dict.fromkeys(("aten::mm", "aten::bmm", "aten::_scaled_mm", "aten::_int_mm"), _matmul(0)),
    **dict.fromkeys(("aten::addmm", "aten::baddbmm", "aten::_addmm_activation"), _matmul(1)),
    "aten::cudnn_convolution": _convolution(stride=3, padding=2, dilation=4),
    "aten::miopen_convolution": _convolution(stride=4, padding=3, dilation=5),
    "aten::convolution_backward": _convolution_backward,
    "aten::_flash_attention_forward": _attention(0, causal=8, length_axis=1, window=11),
    "aten::_flash_attention_backward": _attention(1, causal=11, length_axis=1, window=15),
    "aten::_efficient_attention_forward": _attention(0, causal=9, length_axis=1, window=13),
    "aten::_efficient_attention_backward": _attention(1, causal=14, length_axis=1, window=18),
    "aten::_cudnn_attention_forward": _attention(0, causal=10, length_axis=2),
    "aten::_cudnn_attention_backward": _attention(1, causal=14, length_axis=2),
    "aten::_scaled_dot_product_cudnn_attention": _attention(0, causal=6, length_axis=2),
    "aten::_scaled_dot_product_cudnn_attention_backward": _attention(1, causal=14, length_axis=2),
}


def count_flops(name: str, inputs: Sequence[Input]) -> float | None:
    """Return the FLOPs of a matrix product, a convolution or attention, if its inputs show them."""
    try:
        flops = _FLOP_COUNTERS[name](inputs)
    except (LookupError, ValueError, ArithmeticError):
        return None
    return float(flops) if 0 < flops <= _MAX_FLOPS else None


def describe_call(name: str, inputs: Sequence[Input]) -> Operator:
    """Describe a call whose inputs were recorded. Its type is that of its first tensor."""
    tensors = [value for value in inputs if isinstance(value, TensorInput)]
    shapes = tuple(tensor.shape for tensor in tensors)
    return Operator(name, shapes, tensors[0].dtype if tensors else None, count_flops(name, inputs))
