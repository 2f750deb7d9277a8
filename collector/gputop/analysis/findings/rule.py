"""Makes a finding of the time that a fault costs one GPU."""

from gputop.analysis.core.index import pct, us
from gputop.analysis.host.idle import Stalls
from gputop.base.units import share
from gputop.model.report import Finding, HostActivity


def finding(
    stalls: Stalls,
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
    what = what.replace("{share}", share(stake_ns, stalls.span_ns), 1)
    if stalls.study.trace.gpu_of(stalls.device).shared:
        what += " (or other processes have their turn: the GPU is shared)"
    return Finding(
        kind,
        f"{what}: {remedy}.",
        f"{remedy[0].upper()}{remedy[1:]}.",
        evidence,
        us(stake_ns),
        pct(stake_ns, stalls.span_ns),
        stalls.study.at_us(place[0]),
        us(place[1] - place[0]),
        stalls.study.labels[stalls.device],
        host_activity,
    )
