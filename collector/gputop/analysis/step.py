"""The job's step: the shortest sequence of kernels that repeats."""

import numpy as np

from gputop.model.report import Step
from gputop.model.trace import KERNEL, Array, Trace

_FEWEST_STEPS = 3
_LEAST_AGREEMENT = 0.9
_ANCHORS = 4
_REPEATS_IN_A_STEP = 8


def _busiest_stream(trace: Trace) -> Array:
    kernels = np.flatnonzero(trace.kind == KERNEL)
    if not len(kernels):
        return kernels
    streams = trace.device[kernels].astype(np.uint64) << np.uint64(32) | trace.stream[kernels]
    _, stream = np.unique(streams, return_inverse=True)
    busiest = np.bincount(stream, (trace.end - trace.start)[kernels]).argmax()
    return np.compress(stream == busiest, kernels)


def _lengths_to_try(tokens: Array) -> list[int]:
    """Distances between runs of the rarest kernels, which a layer's own kernels are not."""
    values, counts = np.unique(tokens, return_counts=True)
    rarest = [
        index for index in np.argsort(counts, kind="stable") if counts[index] >= _FEWEST_STEPS
    ]
    lengths: set[int] = set()
    for anchor in values[rarest[:_ANCHORS]]:
        places = np.flatnonzero(tokens == anchor)[: _REPEATS_IN_A_STEP + 1]
        lengths.update((places[1:] - places[0]).tolist())
    return sorted(length for length in lengths if length * _FEWEST_STEPS <= len(tokens))


def find_step(trace: Trace) -> Step | None:
    events = _busiest_stream(trace)
    # Inside a graph the node tells apart kernels that share a name.
    tokens = trace.node[events] * np.uint64(len(trace.names)) + trace.name[events]
    agreement = {n: float(np.mean(tokens[n:] == tokens[:-n])) for n in _lengths_to_try(tokens)}
    best = max(agreement.values(), default=0)
    if best < _LEAST_AGREEMENT:
        return None
    length = min(n for n, share in agreement.items() if share >= best - 0.001)
    starts = trace.start[events[::length]]
    period_ns = int(starts[-1] - starts[0]) / (len(starts) - 1)
    return Step(round(period_ns / 1000, 3), len(events) // length)
