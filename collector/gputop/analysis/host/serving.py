"""Tells a server's waits for requests from a job's stalls."""

import re

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.base.units import MILLISECOND
from gputop.model.trace import Array

_MIN_REQUEST_WAIT_NS, _CERTAIN_REQUEST_WAIT_NS = MILLISECOND // 4, 5 * MILLISECOND
_MIN_BURST_LAUNCHES = 5
_MIN_BATCH_BYTES = 1 << 20  # pauses that end with so much input are a data loader's
_SERVER_COMMAND_RE = re.compile(
    r"vllm|sglang|tritonserver|trtllm|tensorrt_llm|llama-server|ollama|text-generation|torchserve"
    r"|uvicorn|gunicorn|\bserver?\b|_server\b",
    re.I,
)
_SERVER_KERNEL_RE = re.compile(r"vllm|flashinfer|sgl_kernel|tensorrt_llm|paged_?attention", re.I)
_TRAINING_KERNEL_RE = re.compile(
    r"backward|_bwd|_bw_|[dw]grad|adam|sgd|optimizer|multi_tensor_apply", re.I
)


def is_training(study: TraceIndex, device: int) -> bool:
    info = study.trace.process_of(device)
    names = (info.command or "", *study.trace.names)
    said = any(
        re.search(r"(^|[\s/_.])(pre)?train(ing|er)?($|[\s_.])", name[:300]) for name in names
    )
    return said or bool(study.name_matches(_TRAINING_KERNEL_RE)[study.devices[device]].any())


def _is_irregular(values: Array) -> bool:
    return bool(len(values) > 1 and values.std() > 0.3 * values.mean())


def _is_bursty(study: TraceIndex, events: Array, long: Array) -> bool:
    """Whether graphs are replayed between pauses in a way that no loop of a job would."""
    trace = study.trace
    graphs = trace.graph[events] != 0
    if not long.any() or 2 * study.length[events[graphs]].sum() <= study.length[events].sum():
        return False
    if np.median(trace.bytes[events[long]]) >= _MIN_BATCH_BYTES:
        return False
    launches = np.cumsum(graphs & study.is_launch_start[events])
    bursts, several = np.diff(launches[long]), np.ptp(trace.graph[events[graphs]]) > 0
    return (
        _is_irregular(study.gap[events[long]])
        or _is_irregular(bursts)
        or bool(launches[-1] >= (2 if several else _MIN_BURST_LAUNCHES) * (long.sum() + 1))
    )


def request_wait_mask(study: TraceIndex, device: int) -> Array | None:
    """For each of a GPU's events, whether the gap before it was one. None if it is no server's."""
    events = study.devices[device]
    gap = study.gap[events]
    # A shorter pause of always the same length is the server's own work between steps.
    shorter = (gap >= _MIN_REQUEST_WAIT_NS) & (gap < _CERTAIN_REQUEST_WAIT_NS)
    long = np.asarray(
        (gap >= _CERTAIN_REQUEST_WAIT_NS)
        | shorter & (shorter.sum() < 3 or _is_irregular(gap[shorter]))
    )
    info = study.trace.process_of(device)
    named = (
        _SERVER_COMMAND_RE.search(info.command or "")
        or study.name_matches(_SERVER_KERNEL_RE)[events].any()
    )
    serves = named or (gap.max() >= _CERTAIN_REQUEST_WAIT_NS and _is_bursty(study, events, long))
    return long if serves and not is_training(study, device) else None
