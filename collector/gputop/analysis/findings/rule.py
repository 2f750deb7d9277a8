"""The one shape of a rule: `(TraceIndex, device) -> Finding | None`."""

from collections.abc import Callable
from dataclasses import dataclass

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.core.stats import pct, to_us
from gputop.analysis.host.idle import break_down_idle
from gputop.base.units import format_pct_of
from gputop.model.report import Finding, HostActivity, Location


@dataclass(frozen=True)
class Fault:
    """What a rule's function saw on one GPU, however little it costs."""

    stake_ns: float
    example_ns: tuple[int, int]  # the start and end of an instance, for the timeline to show
    summary: str  # with no full stop; "{share}" stands for the stake's share of the time
    remedy: str  # a clause in lower case, with no full stop
    evidence: list[str]
    where: Location | None = None
    host_activity: HostActivity | None = None


FaultFinder = Callable[[TraceIndex, int], Fault | None]


@dataclass(frozen=True)
class Rule:
    """Looks for one kind of fault on a GPU, and makes a finding of it if it costs enough."""

    kind: str
    title: str
    min_pct: float  # of the GPU's time
    per_gpu: bool  # False if the finding is about the whole job
    find: FaultFinder

    def __call__(self, index: TraceIndex, device: int) -> Finding | None:
        if not (fault := self.find(index, device)):
            return None
        span_ns = break_down_idle(index, device).span_ns
        stake_pct = pct(fault.stake_ns, span_ns)
        if (stake_pct or 0) < self.min_pct:
            return None
        summary = fault.summary.replace("{share}", format_pct_of(fault.stake_ns, span_ns), 1)
        if index.trace.gpu_of(device).shared:
            summary += " (or other processes have their turn: the GPU is shared)"
        return Finding(
            kind=self.kind,
            message=f"{summary}: {fault.remedy}.",
            summary=f"{summary}.",
            remedy=f"{fault.remedy[0].upper()}{fault.remedy[1:]}.",
            evidence=fault.evidence,
            stake_us=to_us(fault.stake_ns),
            stake_pct=stake_pct,
            at_us=index.offset_us(fault.example_ns[0]),
            duration_us=to_us(fault.example_ns[1] - fault.example_ns[0]),
            label=index.labels[device],
            host_activity=fault.host_activity,
            where=fault.where,
        )


def rule(
    kind: str, title: str, *, min_pct: float, per_gpu: bool = True
) -> Callable[[FaultFinder], Rule]:
    """Return a decorator that makes a Rule of a function."""
    return lambda find: Rule(kind, title, min_pct, per_gpu, find)
