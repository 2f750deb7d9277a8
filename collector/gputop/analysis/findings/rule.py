"""Makes a finding of the time that a fault costs one GPU."""

from gputop.analysis.core.index import pct, to_us
from gputop.analysis.host.idle import IdleBreakdown
from gputop.base.units import format_pct_of
from gputop.model.report import Finding, HostActivity


def build_finding(
    stalls: IdleBreakdown,
    kind: str,
    stake_ns: float,
    place: tuple[int, int],
    *,
    what: str,
    remedy: str,
    evidence: list[str],
    host_activity: HostActivity | None = None,
) -> Finding:
    """`{share}` in `what` stands for the share of the time that is at stake."""
    what = what.replace("{share}", format_pct_of(stake_ns, stalls.span_ns), 1)
    if stalls.study.trace.gpu_of(stalls.device).shared:
        what += " (or other processes have their turn: the GPU is shared)"
    return Finding(
        kind,
        f"{what}: {remedy}.",
        f"{remedy[0].upper()}{remedy[1:]}.",
        evidence,
        to_us(stake_ns),
        pct(stake_ns, stalls.span_ns),
        stalls.study.at_us(place[0]),
        to_us(place[1] - place[0]),
        stalls.study.labels[stalls.device],
        host_activity,
        f"{what}.",
    )
