"""Findings about copies between the host and the GPU."""

from gputop.analysis.core.index import TraceIndex, WorkKind
from gputop.analysis.findings.rule import Fault, rule
from gputop.analysis.gpu.time_split import exposed_time
from gputop.analysis.host.causes import launched_for_cause
from gputop.analysis.host.idle import break_down_idle, throttled_copy_ns
from gputop.analysis.source.where import locate_launches
from gputop.base.arrays import Array
from gputop.base.units import format_bytes, format_count, format_ns
from gputop.kernels.kinds import NameKind, has_kind


def _counted_first(index: TraceIndex, device: int) -> tuple[Array, Array]:
    """Return the events whose time other rules count: collectives, and a checkpoint's copies."""
    events = index.events_by_device[device]
    return index.events_doing(device, WorkKind.COMMUNICATION), events[
        launched_for_cause(index, device)
    ]


def _describe_copies(index: TraceIndex, copies: Array) -> str:
    total_ns = int(index.duration_ns[copies].sum())
    took = f"{format_count(len(copies), 'such copy', 'such copies')} took {format_ns(total_ns)}"
    if total_ns and (size := float(index.trace.bytes[copies].sum(dtype=float))):
        took += f", {format_bytes(int(size / len(copies)))} each at {size / total_ns:.1f} GB/s"
    return f"{took}."


@rule("pageable_copy", "Pageable copies", min_pct=5)
def find_pageable_copy(index: TraceIndex, device: int) -> Fault | None:
    events = index.events_by_device[device]
    is_copy = index.is_pageable_copy[events] & ~launched_for_cause(index, device)
    if not len(copies := events[is_copy]):
        return None
    exposed_ns, exposed_each = exposed_time(index, device, copies, *_counted_first(index, device))
    held_ns = throttled_copy_ns(index, device)[is_copy]
    idle_ns = int(break_down_idle(index, device).copy_gap_ns.sum())
    worst = int(copies[(exposed_each - held_ns).argmax()])
    direction = "from" if has_kind(index.name_of(worst), NameKind.HTOD) else "to"
    evidence = [
        _describe_copies(index, copies),
        f"No kernel ran during {format_ns(exposed_ns)} of that, and the GPU was idle for "
        f"{format_ns(idle_ns)} more because they held up the host.",
    ]
    if throttled_ns := int(held_ns.sum()):
        evidence.append(f"The estimate leaves out {format_ns(throttled_ns)} of CPU throttling.")
    return Fault(
        stake_ns=max(exposed_ns - throttled_ns, 0) + idle_ns,
        example_ns=index.interval_ns(worst),
        summary=f"The GPU waits {{share}} of the time for copies {direction} pageable memory",
        remedy="pin the buffers (pin_memory=True) and copy with non_blocking=True",
        evidence=evidence,
        where=locate_launches(index, copies, index.duration_ns[copies] - held_ns),
    )


@rule("exposed_copy", "Waiting for copies", min_pct=15, is_limit=True)
def find_exposed_copy(index: TraceIndex, device: int) -> Fault | None:
    """Find copies over the host's link that no kernel hides, though their memory is pinned."""
    events = index.events_by_device[device]
    crosses = index.has_name(NameKind.HTOD, NameKind.DTOH, NameKind.ROCM_COPY)[events]
    crosses &= ~index.has_name(NameKind.PAGEABLE, NameKind.ROCM_DTOD)[events]
    if not len(
        copies := events[crosses & ~index.is_kernel[events] & ~launched_for_cause(index, device)]
    ):
        return None
    counted = *_counted_first(index, device), events[index.is_pageable_copy[events]]
    exposed_ns, exposed_each = exposed_time(index, device, copies, *counted)
    worst = int(copies[exposed_each.argmax()])
    direction = (
        "from" if has_kind(index.name_of(worst), NameKind.DTOH, NameKind.ROCM_DTOH) else "to"
    )
    computing_ns = index.duration_ns[index.events_doing(device, WorkKind.COMPUTE)].sum()
    remedy = "copy on a second stream while the kernels run, or copy less, as in a narrower type"
    if exposed_ns > 2 * computing_ns:  # overlap could hide no more than the kernels' time
        remedy = "copy less: keep on the GPU what is used again, or send it in a narrower type"
    return Fault(
        stake_ns=exposed_ns,
        example_ns=index.interval_ns(worst),
        summary=f"For {{share}} of the time data is copied {direction} the GPU and no kernel runs",
        remedy=remedy,
        evidence=[_describe_copies(index, copies)],
        where=locate_launches(index, copies, exposed_each),
    )
