"""Findings about what a GPU does while it is busy."""

import numpy as np

from gputop.analysis.core.index import COMMUNICATION, COMPUTE, TraceIndex
from gputop.analysis.core.intervals import IntervalSet
from gputop.analysis.findings.distributed import (
    find_straggler as find_straggler,  # programs import it from here
)
from gputop.analysis.findings.rule import build_finding
from gputop.analysis.host.idle import IdleBreakdown
from gputop.base.units import MICROSECOND, format_bytes, format_count, format_ns, format_pct_of
from gputop.kernels.names import short_name
from gputop.model.report import Finding
from gputop.model.trace import Array, Trace

_MIN_SMALL_GRID_NS = 20 * MICROSECOND  # a shorter kernel's cost is its launch


def _event_interval(trace: Trace, event: int) -> tuple[int, int]:
    return int(trace.start[event]), int(trace.end[event])


def _exposed_time(stalls: IdleBreakdown, events: Array) -> tuple[int, Array]:
    """The time in which these ran and no compute did: in all, and for each."""
    study, trace = stalls.study, stalls.study.trace
    computes = stalls.events[study.work[stalls.events] == COMPUTE]
    compute, either = (
        IntervalSet.of(trace, computes),
        IntervalSet.of(trace, np.sort(np.append(computes, events))),
    )
    hidden = compute.within(trace.start[events], trace.end[events])
    return either.total - compute.total, study.length[events] - hidden


def _costliest_name_mask(study: TraceIndex, events: Array, costs: Array) -> Array:
    """Those of the name that costs most."""
    names = study.trace.name[events]
    return np.equal(names, np.bincount(names, costs).argmax())


def find_pageable_copy(stalls: IdleBreakdown) -> Finding | None:
    study, trace, copies = stalls.study, stalls.study.trace, stalls.events[stalls.pageable]
    if not len(copies):
        return None
    exposed, each = _exposed_time(stalls, copies)
    ns, moved = int(study.length[copies].sum()), float(trace.bytes[copies].sum(dtype=float))
    worst = int(copies[each.argmax()])
    rate = (
        f", {format_bytes(int(moved / len(copies)))} each at {moved / ns:.1f} GB/s"
        if moved and ns
        else ""
    )
    inward = "HtoD" in trace.names[trace.name[worst]]
    return build_finding(
        stalls,
        "pageable_copy",
        exposed + int(stalls.around_copies.sum()),
        _event_interval(trace, worst),
        what="The GPU waits {share} of the time for copies "
        f"{'from' if inward else 'to'} pageable memory",
        remedy="pin the buffers (pin_memory=True) and copy with non_blocking=True",
        evidence=[
            f"{format_count(len(copies), 'such copy', 'such copies')} took {format_ns(ns)}{rate}.",
            f"No kernel ran during {format_ns(exposed)} of that, and the GPU was idle for "
            f"{format_ns(int(stalls.around_copies.sum()))} more because they held up the host.",
        ],
    )


def find_exposed_communication(stalls: IdleBreakdown, waited_ns: int = 0) -> Finding | None:
    """`waited_ns` is this GPU's wait for a straggler, which has a finding of its own."""
    study, trace, work = stalls.study, stalls.study.trace, stalls.study.work[stalls.events]
    events = stalls.events[work == COMMUNICATION]
    if not len(events) or not (work == COMPUTE).any():
        return None
    exposed, each = _exposed_time(stalls, events)
    total, top = IntervalSet.of(trace, events).total, _costliest_name_mask(study, events, each)
    worst = int(events[(each * top).argmax()])
    evidence = [
        f"Collectives ran for {format_ns(total)}, and compute hid {format_pct_of(total - exposed, total)}.",
        f"The most exposed is {short_name(trace.names[trace.name[worst]])}: "
        f"{format_ns(int(each[top].sum()))} in {format_count(int(top.sum()), 'call')}.",
    ]
    if waited_ns:
        evidence.append(
            f"The time at stake leaves out {format_ns(waited_ns)} of waiting for the straggler."
        )
    if len(study.devices) == 1:
        evidence.append("Some may be a wait for a slower rank: open all ranks' traces together.")
    return build_finding(
        stalls,
        "exposed_communication",
        max(exposed - waited_ns, 0),
        _event_interval(trace, worst),
        what="The GPU does nothing but communicate for {share} of the time",
        remedy="overlap collectives with compute, send less, or do more work for each exchange",
        evidence=evidence,
    )


def find_small_grid(stalls: IdleBreakdown) -> Finding | None:
    """Kernels that ran alone on less than half of the SMs."""
    study, trace = stalls.study, stalls.study.trace
    sms = trace.gpu_of(stalls.device).sm_count
    computes = stalls.events[study.work[stalls.events] == COMPUTE]
    events = computes[study.length[computes] >= _MIN_SMALL_GRID_NS]
    blocks = trace.grid[events].prod(1, float)
    small = (blocks > 0) & (2 * blocks < (sms or 0))
    if not sms or not small.any():
        return None
    events, blocks = events[small], blocks[small]
    reach = np.concatenate(([trace.start[0]], np.maximum.accumulate(trace.end[computes])))
    follows = np.append(trace.start[computes[1:]], reach[-1])
    place = np.searchsorted(computes, events)
    alone = np.minimum(trace.end[events], follows[place]) - np.maximum(
        trace.start[events], reach[place]
    )
    unused = np.maximum(alone, 0) * (1 - blocks / sms)
    top = _costliest_name_mask(study, events, unused)
    worst = int((unused * top).argmax())
    return build_finding(
        stalls,
        "small_grid",
        float(unused.sum()),
        _event_interval(trace, int(events[worst])),
        what="Kernels with too few blocks leave {share} of the GPU's SM time unused",
        remedy="raise the batch size, split their work over more blocks, or run several at once",
        evidence=[
            f"{short_name(trace.names[trace.name[events[worst]]])} ran "
            f"{format_count(int(blocks[worst]), 'block')} on {sms} SMs, for "
            f"{format_ns(int(study.length[events[top]].sum()))} in all."
        ],
    )
