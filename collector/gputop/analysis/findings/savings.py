"""What the rules for a busy GPU share: from the time that kernels could save to a fault."""

import re

import numpy as np

from gputop.analysis.core.index import TraceIndex, WorkKind, cached_on_index
from gputop.analysis.core.intervals import IntervalSet
from gputop.analysis.findings.rule import MIN_MENTION_PCT, Fault, share_of_time
from gputop.analysis.gpu.totals import costliest_name_mask
from gputop.analysis.host.idle import break_down_idle
from gputop.analysis.source.where import locate_launches
from gputop.base.arrays import Array
from gputop.base.units import MICROSECOND, format_count, format_pct_of
from gputop.kernels.names import shortest_name
from gputop.model.stacks import Site
from gputop.stacks.activities import describe_frame

ROUNDS_DIFFERENTLY = "Results differ only in rounding."

_MIN_KERNEL_NS = 4 * MICROSECOND  # no cure makes a kernel shorter than this
_MAX_NAME_CHARS = 48
_MAX_SITES_READ = 200


def saved_by_speedup(index: TraceIndex, events: Array, speedup: float | Array) -> Array:
    """Return the time that each of these kernels would save if it ran so many times as fast."""
    return np.asarray(np.maximum(index.duration_ns[events] - _MIN_KERNEL_NS, 0) * (1 - 1 / speedup))


@cached_on_index
def _fraction_gained(index: TraceIndex, device: int) -> float:
    """Return how much of a kernel's saving would shorten the step.

    Kernels that run side by side hide each other. A host that can hardly keep up with the GPU
    would turn the saving into more waiting for launches.
    """
    computes, idle = index.events_doing(device, WorkKind.COMPUTE), break_down_idle(index, device)
    computing_ns = IntervalSet.from_events(index.trace, computes).total
    starved_ns = float(idle.launch_gap_ns.sum()) * idle.untraced_launch_fraction
    unhidden = computing_ns / max(int(index.duration_ns[computes].sum()), 1)
    return unhidden * max(1 - starved_ns / max(computing_ns, 1), 0)


def expected_saving_ns(index: TraceIndex, device: int, saved_ns: Array) -> float:
    """Return what the step would gain if kernels saved these times, or 0 if next to nothing."""
    if share_of_time(index, device, total_ns := float(saved_ns.sum())) < MIN_MENTION_PCT:
        return 0
    return total_ns * _fraction_gained(index, device)


def costliest_sites(index: TraceIndex, events: Array) -> list[tuple[Site, float]]:
    """Return the sites of these events, each with its fraction of their time, costliest first."""
    if index.trace.stack is None or not len(events):
        return []
    times = np.bincount(index.trace.stack[events], index.duration_ns[events] + 1.0)
    top = np.argsort(-times, kind="stable")[:_MAX_SITES_READ].tolist()
    return [(index.trace.stacks[n], times[n] / times.sum()) for n in top if times[n]]


def mostly_from(index: TraceIndex, events: Array, pattern: str) -> bool:
    """Return whether most of these events' time has the pattern in a frame or in its line."""
    return (
        sum(
            fraction
            for site, fraction in costliest_sites(index, events)
            if any(re.search(pattern, f"{describe_frame(f)} {f.text or ''}") for f in site.frames)
        )
        > 0.5
    )


def describe_kernels(index: TraceIndex, device: int, events: Array) -> str:
    """Return a sentence on how much of a GPU's work these kernels are, and which is costliest."""
    durations = index.duration_ns[events]
    all_ns = int(index.duration_ns[index.events_by_device[device]].sum())
    count = len(np.unique(index.trace.name[events]))
    name = shortest_name(index.name_of(events[costliest_name_mask(index, events, durations)][0]))
    name = name if len(name) <= _MAX_NAME_CHARS else f"{name[: _MAX_NAME_CHARS - 3]}..."
    kernels = f"{format_count(count, 'kernel')} ({'most in ' if count > 1 else ''}{name})"
    return f"{format_pct_of(int(durations.sum()), all_ns)} of GPU time, in {kernels}."


def kernel_fault(
    index: TraceIndex,
    device: int,
    events: Array,
    saved_ns: Array,
    *,
    summary: str,
    evidence: list[str],
    remedy: str,
    numerics: str | None,
) -> Fault:
    """Return the fault of these kernels, of which the remedy would save this much each."""
    return Fault(
        stake_ns=expected_saving_ns(index, device, saved_ns),
        example_ns=index.interval_ns(events[saved_ns.argmax()]),
        summary=summary,
        remedy=remedy,
        numerics=numerics,
        evidence=[describe_kernels(index, device, events), *evidence],
        where=locate_launches(index, events, saved_ns),
        kernels=(events, saved_ns),
    )
