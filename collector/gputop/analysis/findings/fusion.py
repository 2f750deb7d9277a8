"""Findings about many kernels that pass over the same memory, where one could do their work."""

from dataclasses import replace

import numpy as np

from gputop.analysis.core.index import TraceIndex, cached_on_index
from gputop.analysis.core.stats import weighted_median
from gputop.analysis.findings import savings
from gputop.analysis.findings.rule import Fault, rule, share_of_time
from gputop.analysis.gpu.attention import find_written_out_attention
from gputop.analysis.gpu.categories import (
    SIMPLE,
    event_categories,
    is_among,
    number_runs,
    unfused_optimizer_kernels,
)
from gputop.analysis.gpu.platform import Framework, find_framework
from gputop.analysis.host.idle import break_down_idle
from gputop.base.arrays import Array
from gputop.base.units import format_count, format_ns
from gputop.kernels.kinds import NameKind
from gputop.model.stacks import Frame
from gputop.stacks.frames import FrameKind, classify_frame

_FUSED_OPTIMIZER_SPEEDUP = 2
_HAVE_FUSED_OPTION = "Adam", "AdamW", "SGD"
_MIN_FUNCTION_PCT = 20
_MIN_MODEL_PCT = 35  # higher, since every eager model has some to fuse
_MAX_FUSED_SAVING = 0.9  # a longer run is likely to span several calls
_FUSED_PASSES = 1.5  # what is left of a run, as a multiple of its longest kernel

# By what the stacks show, and the first that fits.
_ATTENTION_REMEDIES = {
    r"transformers/.*eager_attention": 'load the model with attn_implementation="sdpa"',
    r"multi_head_attention_forward|MultiheadAttention": (
        "call nn.MultiheadAttention with need_weights=False"
    ),
    r"scaled_dot_product_attention": (
        "let scaled_dot_product_attention use a fused kernel: give it 4-D inputs in bfloat16, and "
        "remove any sdpa_kernel(SDPBackend.MATH)"
    ),
}
_ATTENTION_CALLS = {
    Framework.PYTORCH: "torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask)",
    Framework.JAX: 'jax.nn.dot_product_attention(q, k, v, implementation="cudnn")',
    Framework.OTHER: "a fused kernel, such as FlashAttention or cuDNN's",
}


@rule("unfused_attention", "Attention is not fused")
def find_unfused_attention(index: TraceIndex, device: int) -> Fault | None:
    """Count what lies between attention's two products. A fused kernel takes about their time."""
    events, count = find_written_out_attention(index, device)
    saved_ns = index.duration_ns[events]
    if not savings.expected_saving_ns(index, device, saved_ns):
        return None
    remedies = (
        text
        for code, text in _ATTENTION_REMEDIES.items()
        if savings.mostly_from(index, events, code)
    )
    return savings.kernel_fault(
        index,
        device,
        events,
        saved_ns,
        summary="Attention writes out its scores, and passes over them with separate kernels",
        evidence=[
            f"They ran {count:,} times with a softmax, between two matrix products. "
            "A fused kernel needs none of them."
        ],
        remedy=next(remedies, f"replace it with {_ATTENTION_CALLS[find_framework(index, device)]}"),
        numerics="Results differ only in rounding, but the attention weights are not returned.",
    )


def _optimizer_remedy(index: TraceIndex, device: int, events: Array) -> str:
    if find_framework(index, device) != Framework.PYTORCH:
        return "update all parameters in one fused kernel"
    host, rows = index.trace.host, index.host_rows_named(NameKind.OPTIMIZER_RANGE)
    name = None
    if host and len(rows):  # "Optimizer.step#AdamW.step"
        name = host.names[np.bincount(host.name[rows]).argmax()].partition("#")[2].partition(".")[0]
    sites = [site for site, _ in savings.costliest_sites(index, events) if site.frames]
    is_own = sites and classify_frame(sites[0].frames[0]) <= FrameKind.LIBRARY
    if name in _HAVE_FUSED_OPTION and not is_own:
        return f"create the optimizer with torch.optim.{name}(..., fused=True), and no foreach"
    if not name and not is_own:
        return "create the optimizer with fused=True, which Adam, AdamW and SGD take"
    return (
        "use torch.optim's Adam, AdamW or SGD with fused=True if one does the same, or else "
        "optimizer.step = torch.compile(optimizer.step)"
    )


@rule("unfused_optimizer", "The optimizer is not fused")
def find_unfused_optimizer(index: TraceIndex, device: int) -> Fault | None:
    is_unfused = unfused_optimizer_kernels(index, device)
    if not len(events := index.events_by_device[device][is_unfused]):
        return None
    idle = break_down_idle(index, device)
    waiting_ns = float(idle.launch_gap_ns[is_unfused].sum()) * idle.untraced_launch_fraction
    evidence = [
        f"They ran {format_count(len(events), 'time')}. One fused pass takes about half as long."
    ]
    if share_of_time(index, device, waiting_ns) >= 1:
        evidence.append(f"The GPU also waited {format_ns(waiting_ns)} for their launches.")
    fault = savings.kernel_fault(
        index,
        device,
        events,
        index.duration_ns[events] * (1 - 1 / _FUSED_OPTIMIZER_SPEEDUP),
        summary="The optimizer passes over its weights once for each operation",
        evidence=evidence,
        remedy=_optimizer_remedy(index, device, events),
        numerics=savings.ROUNDS_DIFFERENTLY,
    )
    return replace(fault, stake_ns=fault.stake_ns + waiting_ns)


@cached_on_index
def _functions_by_site(index: TraceIndex) -> tuple[Array, list[Frame | None]]:
    """Number the innermost function with code of its own at each site. 0 is for none."""
    table = index.trace.stacks
    numbers: dict[Frame | None, int] = {None: 0}
    functions = [
        Frame(frame.function, frame.file, None)
        if classify_frame(frame) <= FrameKind.LIBRARY
        else None
        for frame in table.frames
    ]
    innermost = (
        next(filter(None, map(functions.__getitem__, s.frames)), None) for s in table.sites
    )
    by_site = [numbers.setdefault(function, len(numbers)) for function in innermost]
    return np.array([0, *by_site]), list(numbers)


def _saved_by_fusing(index: TraceIndex, events: Array, runs: Array) -> Array:
    """Return each kernel's part of what would be saved if those of each run were one."""
    durations = index.duration_ns[events]
    firsts = np.flatnonzero(np.diff(runs, prepend=-1))
    totals, longest = np.add.reduceat(durations, firsts), np.maximum.reduceat(durations, firsts)
    fractions = np.clip(1 - _FUSED_PASSES * longest / np.maximum(totals, 1), 0, _MAX_FUSED_SAVING)
    return np.asarray(durations * np.repeat(fractions, np.diff(firsts, append=len(runs))))


def _find_fusible(index: TraceIndex, device: int) -> tuple[Array, Array]:
    """Return PyTorch's simple kernels that no other rule counts, and their runs' numbers."""
    events = index.events_by_device[device]
    events = events[index.is_kernel[events]]
    events = events[np.argsort(index.trace.stream[events], kind="stable")]
    is_fusible = is_among(event_categories(index)[events], SIMPLE)
    is_fusible &= index.has_name(NameKind.FUSIBLE)[events]
    is_fusible &= ~np.isin(events, find_written_out_attention(index, device)[0])
    new_streams = np.cumsum(np.diff(index.trace.stream[events], prepend=0) != 0)
    return events[is_fusible], (number_runs(is_fusible) + new_streams)[is_fusible]


def _compile_remedy(function: Frame | None) -> str:
    if not function or classify_frame(function) != FrameKind.USER:
        return "compile the model, with model = torch.compile(model)"
    if (name := function.function.rpartition("<locals>.")[2]) == "main" or "<" in name:
        return "move those lines into a function, and put @torch.compile above it"
    return f"put @torch.compile above {name}"


def _find_main_function(
    index: TraceIndex, events: Array, saved_ns: Array
) -> tuple[Frame | None, Array]:
    """Return the function with most to save, if it has a stack, and which of the events are its."""
    if index.trace.stack is None:
        return None, np.zeros(len(events), bool)
    by_site, functions = _functions_by_site(index)
    numbers = by_site[index.trace.stack[events]]
    top = int(np.bincount(numbers, saved_ns).argmax())
    return functions[top], numbers == top


@rule("unfused_elementwise", "Elementwise work is not fused", min_pct=_MIN_MODEL_PCT)
def find_unfused_elementwise(index: TraceIndex, device: int) -> Fault | None:
    """Find runs of elementwise kernels: in one function if that has most, or in the whole model."""
    events, runs = _find_fusible(index, device)
    if not len(events):
        return None
    saved_ns = _saved_by_fusing(index, events, runs)
    if not savings.expected_saving_ns(index, device, saved_ns):
        return None
    function, in_function = _find_main_function(index, events, saved_ns)
    function_ns = (
        _saved_by_fusing(index, events[in_function], runs[in_function])
        if function
        else saved_ns[:0]
    )
    if is_one_function := 2 * function_ns.sum() > saved_ns.sum():
        events, runs, saved_ns = events[in_function], runs[in_function], function_ns
    length = weighted_median(np.bincount(runs)[runs], saved_ns)
    fault = savings.kernel_fault(
        index,
        device,
        events,
        saved_ns,
        summary="Simple operations each read and write whole tensors, one after another",
        evidence=[f"They come in runs of about {length:,}, which a compiler can join."],
        remedy=_compile_remedy(function if is_one_function else None),
        numerics="Results differ only in rounding. The first call compiles, as does a new shape.",
    )
    return replace(fault, min_pct=_MIN_FUNCTION_PCT) if is_one_function else fault
