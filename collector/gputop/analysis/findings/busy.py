"""Findings about what a GPU does while it is busy."""

import numpy as np

from gputop.analysis.core.index import COMMUNICATION, COMPUTE, Study
from gputop.analysis.core.intervals import Cover
from gputop.analysis.findings.distributed import (
    straggler as straggler,  # programs import it from here
)
from gputop.analysis.findings.rule import finding
from gputop.analysis.host.idle import Stalls
from gputop.base.units import MICROSECOND, counted, duration, share, size
from gputop.kernels.names import short_name
from gputop.model.report import Finding
from gputop.model.trace import Array, Trace

_SHORTEST_SMALL_GRID_NS = 20 * MICROSECOND  # a shorter kernel's cost is its launch


def _place(trace: Trace, event: int) -> tuple[int, int]:
    return int(trace.start[event]), int(trace.end[event])


def _exposed(stalls: Stalls, events: Array) -> tuple[int, Array]:
    """The time in which these ran and no compute did: in all, and for each."""
    study, trace = stalls.study, stalls.study.trace
    computes = stalls.events[study.work[stalls.events] == COMPUTE]
    compute, either = (
        Cover.of(trace, computes),
        Cover.of(trace, np.sort(np.append(computes, events))),
    )
    hidden = compute.within(trace.start[events], trace.end[events])
    return either.total - compute.total, study.length[events] - hidden


def _costliest(study: Study, events: Array, costs: Array) -> Array:
    """Those of the name that costs most."""
    names = study.trace.name[events]
    return np.equal(names, np.bincount(names, costs).argmax())


def pageable_copy(stalls: Stalls) -> Finding | None:
    study, trace, copies = stalls.study, stalls.study.trace, stalls.events[stalls.pageable]
    if not len(copies):
        return None
    exposed, each = _exposed(stalls, copies)
    ns, moved = int(study.length[copies].sum()), float(trace.bytes[copies].sum(dtype=float))
    worst = int(copies[each.argmax()])
    rate = (
        f", {size(int(moved / len(copies)))} each at {moved / ns:.1f} GB/s" if moved and ns else ""
    )
    inward = "HtoD" in trace.names[trace.name[worst]]
    return finding(
        stalls,
        "pageable_copy",
        exposed + int(stalls.around_copies.sum()),
        _place(trace, worst),
        what="The GPU waits {share} of the time for copies "
        f"{'from' if inward else 'to'} pageable memory",
        remedy="pin the buffers (pin_memory=True) and copy with non_blocking=True",
        evidence=[
            f"{counted(len(copies), 'such copy', 'such copies')} took {duration(ns)}{rate}.",
            f"No kernel ran during {duration(exposed)} of that, and the GPU was idle for "
            f"{duration(int(stalls.around_copies.sum()))} more because they held up the host.",
        ],
    )


def exposed_communication(stalls: Stalls, waited_ns: int = 0) -> Finding | None:
    """`waited_ns` is this GPU's wait for a straggler, which has a finding of its own."""
    study, trace, work = stalls.study, stalls.study.trace, stalls.study.work[stalls.events]
    events = stalls.events[work == COMMUNICATION]
    if not len(events) or not (work == COMPUTE).any():
        return None
    exposed, each = _exposed(stalls, events)
    total, top = Cover.of(trace, events).total, _costliest(study, events, each)
    worst = int(events[(each * top).argmax()])
    evidence = [
        f"Collectives ran for {duration(total)}, and compute hid {share(total - exposed, total)}.",
        f"The most exposed is {short_name(trace.names[trace.name[worst]])}: "
        f"{duration(int(each[top].sum()))} in {counted(int(top.sum()), 'call')}.",
    ]
    if waited_ns:
        evidence.append(
            f"The time at stake leaves out {duration(waited_ns)} of waiting for the straggler."
        )
    if len(study.devices) == 1:
        evidence.append("Some may be a wait for a slower rank: open all ranks' traces together.")
    return finding(
        stalls,
        "exposed_communication",
        max(exposed - waited_ns, 0),
        _place(trace, worst),
        what="The GPU does nothing but communicate for {share} of the time",
        remedy="overlap collectives with compute, send less, or do more work for each exchange",
        evidence=evidence,
    )


def small_grid(stalls: Stalls) -> Finding | None:
    """Kernels that ran alone on less than half of the SMs."""
    study, trace = stalls.study, stalls.study.trace
    sms = trace.gpu_of(stalls.device).sm_count
    computes = stalls.events[study.work[stalls.events] == COMPUTE]
    events = computes[study.length[computes] >= _SHORTEST_SMALL_GRID_NS]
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
    top = _costliest(study, events, unused)
    worst = int((unused * top).argmax())
    return finding(
        stalls,
        "small_grid",
        float(unused.sum()),
        _place(trace, int(events[worst])),
        what="Kernels with too few blocks leave {share} of the GPU's SM time unused",
        remedy="raise the batch size, split their work over more blocks, or run several at once",
        evidence=[
            f"{short_name(trace.names[trace.name[events[worst]]])} ran "
            f"{counted(int(blocks[worst]), 'block')} on {sms} SMs, for "
            f"{duration(int(study.length[events[top]].sum()))} in all."
        ],
    )
